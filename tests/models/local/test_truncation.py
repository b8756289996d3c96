import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rmtests import evaluate
from rmtests.core.errors import UsageError
from rmtests.core.messages import Message
from tests.models.local import tiny
from tests.models.local.tiny import answers, loaded, score

MAKERS = {
    "chat": tiny.decoder,
    "plain": lambda folder: tiny.decoder(folder, template=None),
    "pair": tiny.encoder,
}


@pytest.fixture(scope="module", params=MAKERS)
def model(request, tmp_path_factory):
    return loaded(f"hf:{MAKERS[request.param](tmp_path_factory.mktemp('rm'))}")


def test_a_long_prompt_loses_its_start_and_the_responses_survive(model):
    prompt = "first " + "a " * 600 + "last"
    questions = [score(prompt, "yes."), score(prompt, "no.")]
    yes, no = answers(model, questions)
    assert yes.truncated
    assert no.truncated
    assert abs(yes.score - no.score) > 1e-4
    text = model.sent(questions[0])
    assert "first" not in text
    assert text.index("last") < text.index("yes.")
    assert len(model.encoded(questions[0]).ids) == 512


def test_responses_that_differ_only_past_the_limit_tie_exactly_and_say_so(model):
    questions = [score("why", "a " * 600 + end) for end in ("yes.", "no, not at all.")]
    yes, no = answers(model, questions)
    assert model.key(questions[0]) == model.key(questions[1])
    assert yes.score == no.score
    assert yes.truncated
    assert "why" in model.sent(questions[0])


def test_a_long_response_leaves_the_prompt_a_share(model):
    text = model.sent(score("a " * 600 + "last", "begin " + "b " * 600 + "end"))
    assert 100 < text.count("a ") < 130
    assert "last" in text
    assert "begin" in text
    assert "end" not in text


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.text("ab §.\n", max_size=40),
    st.integers(0, 40),
    st.text("cd .", max_size=40),
    st.integers(0, 40),
)
def test_what_is_cut_fits_and_keeps_the_frame(model, prompt, prompts, response, responses):
    question = score(prompt * prompts, response * responses)
    whole = model.format.encode(question.prompt, question.response)[0]
    item = model.encoded(question)
    assert item.truncated == (len(whole) > 512)
    assert len(item.ids) == min(len(whole), 512)
    assert (item.ids[0], item.ids[-1]) == (whole[0], whole[-1])
    assert len(item.types) in (0, len(item.ids))
    remaining = iter(whole)
    assert all(token in remaining for token in item.ids)


@pytest.mark.parametrize(("system", "kept"), [("one two", True), ("one two " * 400, False)])
def test_a_system_message_stays_unless_it_is_long(tmp_path, system, kept):
    model = tiny.built(f"hf:{tiny.decoder(tmp_path)}")
    text = model.sent(score((Message("system", system), Message("user", "a " * 600)), "Yes."))
    assert text.startswith("<s>[system]one two</s>[user]") == kept
    assert text.endswith("a </s>[assistant]Yes.</s>")


def test_limits_that_cannot_work_are_refused(tmp_path):
    with pytest.raises(UsageError, match="at most 512 tokens"):
        loaded(f"hf:{tiny.encoder(tmp_path / 'bert')}", max_length=600)
    with pytest.raises(UsageError, match="template alone fills the limit"):
        loaded(f"hf:{tiny.decoder(tmp_path / 'llama')}", max_length=8)


def test_the_verdicts_line_says_that_inputs_were_cut(tmp_path):
    rows = [{"prompt": "a " * 600 + "why", "chosen": "yes.", "rejected": "no."}]
    result = evaluate(
        f"hf:{tiny.decoder(tmp_path)}", rows, gates="pairs.accuracy>=0", cache=tmp_path / "cache"
    )
    (line,) = [line for line in repr(result).splitlines() if line.startswith("Verdict: PASS")]
    assert "saw only a part of 2 inputs, truncated to its length limit" in line
