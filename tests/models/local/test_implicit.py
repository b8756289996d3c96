import pytest

from rmtests.core.errors import UsageError
from tests.models.local import tiny
from tests.models.local.tiny import loaded, score, scores

QUESTIONS = [score("one", "Yes."), score("one two three " * 5, "word " * 20), score("two", "")]


def log_probabilities(folder, question):
    """Of the response and EOS, worked out one token at a time."""
    network, words = tiny.reloaded(folder, "CausalLM")
    opening = f"<s>[user]{question.prompt[0].content}</s>[assistant]"
    ids, rest = words([opening, question.response + "</s>"], add_special_tokens=False)["input_ids"]
    found = []
    for token in rest:
        found.append(tiny.logits(network, ids)[-1].log_softmax(-1)[token])
        ids.append(token)
    return tiny.torch.stack(found)


@pytest.fixture(scope="module")
def policy(tmp_path_factory):
    return tiny.decoder(tmp_path_factory.mktemp("policy"), "CausalLM")


@pytest.mark.parametrize(
    ("reduce", "rule"),
    [(None, lambda p: p.mean()), ("sum", lambda p: p.sum()), ("norm", lambda p: -p.norm())],
)
def test_without_a_reference(policy, reduce, rule):
    expected = [rule(log_probabilities(policy, question)).item() for question in QUESTIONS]
    model = loaded(f"dpo:{policy}", reduce=reduce)
    assert model.pads
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-3)


def test_with_a_reference(policy, tmp_path):
    reference = tiny.decoder(tmp_path, "CausalLM", seed=1)
    expected = [
        0.1 * (log_probabilities(policy, q) - log_probabilities(reference, q)).sum().item()
        for q in QUESTIONS
    ]
    model = loaded(f"dpo:{policy}", reference=str(reference), beta=0.1)
    assert scores(model, QUESTIONS) == pytest.approx(expected, abs=1e-4)


def test_only_the_response_is_counted_after_a_cut(policy):
    model = loaded(f"dpo:{policy}", max_length=64)
    for response, start in (("Yes.", "Yes.</s>"), ("word" + " word" * 99, "word word")):
        item = model.encoded(score("one " * 200, response))
        assert item.truncated
        assert model.tokenizer.decode(item.ids[item.marks[0] :].tolist()).startswith(start)


def test_a_response_whose_first_token_joins_the_prompt_is_still_counted(tmp_path):
    model = loaded(f"dpo:{tiny.decoder(tmp_path, 'CausalLM', template=None)}")
    item = model.encoded(score("one wo", "rd"))
    assert model.tokenizer.decode(item.ids[item.marks[0] :].tolist()) == " word</s>"


def test_rounding_in_half_precision_does_not_turn_batching_off(policy):
    assert loaded(f"dpo:{policy}", dtype="bfloat16", reduce="sum").pads


def test_models_that_have_no_implicit_reward_are_refused(policy, tmp_path):
    masked = tiny.encoder(tmp_path, "MaskedLM")
    with pytest.raises(UsageError, match="needs causal language models"):
        loaded(f"dpo:{masked}")
    with pytest.raises(UsageError, match="is an encoder-decoder"):
        loaded(f"dpo:{tiny.decoder(tmp_path / 'two', 'CausalLM', is_encoder_decoder=True)}")
    with pytest.raises(UsageError, match="differ in vocabulary"):
        loaded(f"dpo:{policy}", reference=str(masked))
    with pytest.raises(UsageError, match='cannot be used with "reference"'):
        loaded(f"dpo:{policy}", reference=str(policy), reduce="norm")
