import json
from dataclasses import replace

import pytest

from rmtests.core.errors import UsageError
from rmtests.core.questions import Context, FindError, Score
from rmtests.models.spec import build_model, parse_spec
from tests.models.judge.helpers import PAIR, PROMPT, answer_of, model_of

BOTH = "A: {{ response_a }}\nB: {{ response_b }}\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "judge.j2"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def shown(model, question=PAIR):
    return json.loads(model.sent(question))["messages"][-1]["content"]


def test_a_template_sees_the_domain_and_the_columns(saved):
    source = "{{ domain }} {{ columns.language }} {{ messages[0].role }} {{ question }}\n" + BOTH
    model = model_of(template=saved(source))
    question = replace(PAIR, a="{{ prompt }}\r\n", context=Context("math", {"language": "en"}))
    assert shown(model, question) == "math en user What is 2 + 2?\nA: {{ prompt }}\r\n\nB: It is 4."
    other_domain = replace(question, context=replace(question.context, subset="code"))
    assert model.key(question) != model.key(other_domain)


@pytest.mark.parametrize("content", ["\ufeff" + BOTH, BOTH.replace("\n", "\r\n"), BOTH.rstrip()])
def test_how_a_template_was_saved_changes_nothing(saved, content):
    clean, other = model_of(template=saved(BOTH)), model_of(template=saved(content))
    assert (other.key(PAIR), other.settings()) == (clean.key(PAIR), clean.settings())


def test_an_edit_changes_the_key_and_the_settings(saved):
    old, new = model_of(template=saved(BOTH)), model_of(template=saved(BOTH + "Think."))
    assert old.key(PAIR) != new.key(PAIR)
    assert old.settings() != new.settings()


def test_a_path_in_the_config_starts_at_the_config(saved, tmp_path):
    saved(BOTH)
    spec = parse_spec("prod", named={"prod": {"template": "judge.j2"}}, config_folder=tmp_path)
    assert shown(build_model(spec)) == "A: 5\nB: It is 4."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (" \n", ": the template is empty"),
        (BOTH + "{% if domain %}", r", line 3: Unexpected end of template"),
        (BOTH + "{{ prompt | nothing }}", r", line 3: No filter named"),
        (BOTH + "\n{{ promt }}", r", line 4: there is no variable 'promt'. Did you mean 'prompt'"),
        (BOTH + "{% include 'other' %}", ", line 3: a template cannot load another"),
        ("{{ response_a }} {# {{ response_b }} #}", ": the template does not show response_b"),
        ("{response_a} {other}", ": the template does not show response_b.*placeholders ="),
        ('[{"role": "user"}]', ': message 1 must have only "role" and "content"'),
        (BOTH.encode("utf-16"), ": the template is not UTF-8"),
        (BOTH + "x" * 2**18, ": the template is over 256 KiB"),
        (BOTH + "{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", ": the template is nested too"),
    ],
    ids=lambda value: ascii(value[-24:]),
)
def test_a_bad_template_is_refused_at_once(saved, content, message):
    with pytest.raises(UsageError, match=rf"judge\.j2{message}"):
        model_of(template=saved(content))


@pytest.mark.parametrize("name", ["missing.j2", ".", "Judge {{ response_a }}\n" * 100, "\0"])
def test_a_template_that_is_no_file(tmp_path, name):
    with pytest.raises(UsageError, match="Give the path of a text file"):
        model_of(template=str(tmp_path / name))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{{ response_b }} {{ columns.answer }}", "line 2: .* no attribute 'answer'"),
        ("{{ response_b.__class__.__name__ }}", "line 2: .* unsafe"),
        ("{{ response_b }} {{ columns.clear() }}", "line 2: .* unsafe"),
        ("{{ response_b | length }}", "does not show response_b"),
        (
            "{% if domain == 'code' %}{{ response_b }}{% endif %}",
            "response_b for .* 'math'.*branch",
        ),
    ],
)
def test_what_depends_on_the_data_is_found_before_any_call(saved, line, message):
    model = model_of(template=saved("{{ response_a }}\n" + line))
    with pytest.raises(UsageError, match=message):
        model.key(replace(PAIR, context=Context("math")))


def test_templates_for_the_other_questions(saved):
    rated, steps = Score(PROMPT, "4"), FindError(PROMPT, ("a", "b"))
    rating = saved("{{ response | tojson }} of {{ highest }}")
    assert shown(model_of(rating_template=rating), rated) == '"4" of 10'
    assert shown(model_of(mode="rate", template=rating), rated) == '"4" of 10'
    assert shown(model_of(critic_template=saved("{{ steps | join('+') }}")), steps) == "a+b"
    stories = model_of(stories_template=saved(BOTH))
    assert shown(stories, replace(PAIR, style="stories")) == "A: 5\nB: It is 4." != shown(stories)


@pytest.mark.parametrize("reply", ["[[B]]", "\\boxed{2, 3}"])
def test_a_users_pairwise_template_judges_stories_too(saved, server, reply):
    server.script = lambda call: reply
    model = model_of(server=server, template=saved(BOTH))
    assert answer_of(model, replace(PAIR, style="stories")).verdict == "B"
    assert server.calls[0].text == "A: 5\nB: It is 4."
