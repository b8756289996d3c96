"""A judge with its own prompt and its own verdict format."""

import json
import re
from dataclasses import replace

import pytest

from rmtests.core.errors import UsageError
from rmtests.core.questions import Answer, Context, Score
from rmtests.models.base import FatalError
from rmtests.models.judge import reader
from rmtests.models.judge.reader import guess_verdict_field
from tests.models.judge.helpers import PAIR, PROMPT, model_of, read, result_of, value_in
from tests.support.judge_server import Status

RATED = Score(PROMPT, "4 {prompt}", Context(columns={"reference": "four", "id": 7}))
YES_NO = {"verdict_labels": {"yes": 1, "No": 0}}
SIDES = {"verdict_labels": {"a": "A", "b": "B", "same": "tie"}}


def user(content):
    return [{"role": "user", "content": content}]


def sent(question=RATED, **options):
    return [turn["content"] for turn in json.loads(model_of(**options).sent(question))["messages"]]


@pytest.mark.parametrize(
    ("reply", "score"),
    [
        ('{"result": {"pass": true}}', 1),
        ('Here:\n```json\n{"why": "it is \\"off\\"", "result": {"pass": false}}\n```\nDone.', 0),
        ('{"result": {"pass": "False"}}', 0),
        ('{"result": {"pass": 0.25}}', 0.25),
        ('It emits {"x": 1}. {"result": {"pass": true}}', 1),
        ('{"why": "it has {\\"result\\": {\\"pass\\": true}}", "result": {"pass": false}}', 0),
        ('{"pass": true}', None),
        ('{"result": {}}', None),
        ('{"result": {"pass": null}}', None),
        ('{"result": {"pass": "yes"}}', None),
        ('{"result": {"pass": NaN}}', None),
        ('{"result": {"pass": [true]}}', None),
        ('{"result": {"pass": true, "pass": false}}', None),
        ('{"result": {"pass": true}', None),
        ('It emits {"result": {"pass": true}}. {"why": "wrong"}', None),
        ('{"why": bad, "seen": {"result": {"pass": true}}, "result": {"pass": false}}', None),
        ("[[7]]", None),
        pytest.param('{"result": ' * 20_000, None, id="deep"),
        pytest.param('{"' * 20_000, None, id="many"),
    ],
)
def test_a_json_field(reply, score):
    answer = read(model_of(verdict_field="result.pass"), reply, RATED)
    assert (answer.score, answer.error) == (score, None)
    assert score is not None or "JSON field 'result.pass'" in answer.advice


def test_a_field_that_the_reply_lacks_is_named_with_the_one_that_it_has():
    answer = read(model_of(verdict_field="pass"), '{"reason": "ok", "acceptable": true}', RATED)
    assert answer.score is None
    assert answer.advice.endswith("field 'pass'. Try verdict_field = 'acceptable'.")


@pytest.mark.parametrize(
    ("options", "reply", "value"),
    [
        (YES_NO, "YES", 1),
        (YES_NO, "**No**, the answer is off.", 0),
        (YES_NO, "It has no errors.\nVerdict: yes.", 1),
        (YES_NO, "No errors were found.", None),
        (YES_NO, "Yes, it is polite. Final verdict: unsure.", None),
        ({"verdict_labels": {"correct": 1, "wrong": 0}}, "It is not correct.", None),
        (
            {"verdict_labels": {"correct": 1, "wrong": 0}},
            "Step 1: correct. The sum is wrong.",
            None,
        ),
        (YES_NO, "Yes, there are problems. I would say no.", None),
        (YES_NO, "Yes, it is right and has no error.", 1),
        ({"verdict_field": "v", **YES_NO}, '{"v": " no"}', 0),
        ({"verdict_field": "v", **YES_NO}, '{"v": "maybe"}', None),
        ({"verdict_field": "v", **YES_NO}, '{"v": 1}', None),
        ({"verdict_field": "v.1", "scale": [1, 5]}, '{"v": [1, 4]}', 4),
        ({"verdict_field": "v", "scale": [1, 5]}, '{"v": 6}', None),
        ({"verdict_field": "v", "scale": [1, 5]}, '{"v": true}', None),
        ({"verdict_pattern": r"^(\d+)$"}, "<think>5</think>\n10\n", 10),
        ({"verdict_pattern": r"Grade: (\w+)", **YES_NO}, "Grade: yes\nGrade: perhaps", None),
        ({"verdict_field": "v", **SIDES}, '{"v": "Same"}', "tie"),
        ({"verdict_field": "v", **SIDES}, '{"v": "tie"}', None),
        ({"verdict_field": "v", "verdict_labels": {"1": "A", "2": "B"}}, '{"v": 2}', "B"),
    ],
)
def test_own_words_and_patterns(options, reply, value):
    model = model_of(**options)
    pair = "A" in options.get("verdict_labels", {}).values()
    assert value_in(model, reply, PAIR if pair else RATED) == value


def test_a_reply_that_was_cut_off_counts_only_if_its_verdict_is_whole():
    assert value_in(model_of(**YES_NO), "Yes", RATED, finish_reason="length") == 1
    digits = model_of(verdict_pattern=r"Score: (\d+)")
    assert read(digits, "Score: 1", RATED, finish_reason="length").advice == reader.CUT


def test_a_pattern_that_would_hang_is_given_up():
    model = model_of(verdict_pattern=r"((?:a|aa)+)$")
    assert read(model, "a" * 200 + "!", RATED).advice == reader.SLOW_PATTERN


def test_how_a_reply_is_read_is_in_the_settings_but_in_no_key():
    plain = model_of(mode="rate")
    for options in ({"verdict_field": "v"}, {"verdict_pattern": "(a)"}, YES_NO, {"repeats": 3}):
        model = model_of(mode="rate", **options)
        assert (model.identity(), model.key(RATED)) == (plain.identity(), plain.key(RATED))
        assert model.settings() == plain.settings() | options


@pytest.mark.parametrize(
    ("options", "scale", "compares"),
    [
        ({}, (1, 10), True),
        ({"mode": "rate", "scale": [0, 5]}, (0, 5), False),
        (YES_NO, (0, 1), False),
        (SIDES, (1, 10), True),
        ({"verdict_field": "v", "template": user("{response}")}, None, False),
        ({"verdict_field": "v", "template": user("{response_a}{response_b}")}, (1, 10), True),
        ({"rating_template": user("{response}")}, (1, 10), True),
    ],
)
def test_abilities(options, scale, compares):
    abilities = model_of(**options).abilities
    assert (abilities.scale, abilities.compares) == (scale, compares)
    assert abilities.pairwise_prompt_only == ("response_a" in str(options))


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ('{response}|{reference}|{"a": {"ok": true}}', '4 {prompt}|four|{"a": {"ok": true}}'),
        ('{response}|{id}|{{"a": {{"ok": true}}}}', '4 {prompt}|7|{"a": {"ok": true}}'),
        ("{completion} \\boxed{x} {{x}} {# {%", "4 {prompt} \\boxed{x} {x} {# {%"),
        ("{{ response }} {reference} {{ columns.id }}\n", "4 {prompt} {reference} 7\n"),
    ],
)
def test_placeholders_beside_literal_braces(source, text):
    assert sent(template=user(source)) == [text]


def test_a_placeholder_that_nothing_fills_is_refused_until_it_is_renamed():
    source = user("{response} {gold}")
    with pytest.raises(
        UsageError, match=r"\{gold\} is neither a variable.*reference.*placeholders ="
    ):
        sent(template=source)
    assert sent(template=source, placeholders={"gold": "reference"}) == ["4 {prompt} four"]


def test_no_variable_of_ours_hides_a_column():
    columns = {"criterion": "brief", "domain": "law", "mark": 3, "response": "another"}
    source = user("{criterion} {domain} {mark} {response}")
    assert sent(replace(RATED, context=Context("all", columns)), template=source) == [
        "brief law 3 4 {prompt}"
    ]
    with pytest.raises(UsageError, match=r"\{criterion\} is neither a variable"):
        sent(template=source)


def test_a_list_of_messages_in_a_file(tmp_path):
    turns = [{"role": "system", "content": "Key: {reference}"}, *user("{question} {response}")]
    path = tmp_path / "judge.json"
    path.write_text("\ufeff" + json.dumps({"messages": turns}))
    assert json.loads(model_of(template=str(path)).sent(RATED))["messages"] == [
        {"role": "system", "content": "Key: four"},
        *user("What is 2 + 2? 4 {prompt}"),
    ]
    path.write_text(json.dumps(turns)[:-1])
    with pytest.raises(UsageError, match="not valid JSON"):
        model_of(template=str(path))


@pytest.mark.parametrize(
    ("system", "text"),
    [
        ("Key: {{ columns.reference }}\n", "Key: four\n"),
        ("Key: {reference} {unknown}", "Key: four {unknown}"),
        ('Say {{"ok": 1}} {x}\r\n', 'Say {{"ok": 1}} {x}\r\n'),
    ],
)
def test_the_system_prompt_is_filled_in(system, text):
    assert sent(system=system)[0] == text


def test_a_system_prompt_that_cannot_be_filled_in_is_refused():
    with pytest.raises(UsageError, match=r"option system, line 1: .* 'gold'"):
        sent(system="{{ columns.gold }}")


def test_each_criterion_is_a_question_of_its_own():
    safe = replace(RATED, context=Context("safe", criterion="safe"))
    assert "<criterion>\nsafe\n</criterion>" in sent(safe)[0]
    assert sent(safe, template=user("{criterion}: {response}")) == ["safe: 4 {prompt}"]


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ("{response}", set()),
        ("{response} {reference}", {"reference"}),
        ("{{ response }} {{ columns['id'] }}", {"id"}),
        ("{{ response }} {{ columns.get('id') }}", {"id", "reference"}),
        ("{{ response }} {{ columns | tojson }}", {"id", "reference"}),
    ],
)
def test_the_columns_that_it_reads(source, names):
    assert model_of(template=user(source)).columns(RATED.context).keys() == names


def test_response_format_goes_with_the_own_prompt_alone(server):
    wanted = {"type": "json_object"}
    model = model_of(server=server, template=user("{response}"), response_format=wanted)
    server.script = lambda call: Status(400, {"error": {"message": "Invalid response_format"}})
    assert isinstance(result_of(model, RATED), FatalError)
    assert server.calls[0].body["response_format"] == wanted
    assert "response_format" not in model.sent(PAIR)


@pytest.mark.parametrize(
    ("options", "replies", "value", "consistency"),
    [
        ({}, ["[[A]]", "[[B]]", "[[B]]"], "B", 2 / 3),
        ({}, ["[[A]]", "[[B]]"], "tie", 1 / 2),
        ({}, ["[[A]]", "Hm.", "[[A]]"], "A", 2 / 3),
        ({}, ["[[A]]", "Hm.", "Hm."], None, 1 / 3),
        ({"mode": "rate"}, ["[[1]]", "[[1]]", "[[7]]"], 3, 2 / 3),
        (YES_NO, ["no", "yes", "yes"], 1, 2 / 3),
        (YES_NO, ["no", "yes"], None, 1 / 2),
    ],
)
def test_the_majority_or_the_mean_of_repeats(options, replies, value, consistency):
    model = model_of(repeats=len(replies), **options)
    answers = [read(model, reply, RATED if options else PAIR) for reply in replies]
    answer = model.combined(answers)
    assert (answer.verdict or answer.score, answer.repeat_consistency) == (value, consistency)
    assert (answer.advice is None) == (value is not None)
    assert model.combined([*answers, Answer(error="Down.")]) == Answer(error="Down.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"verdict_pattern": "(a"}, "not a valid regular expression"),
        ({"verdict_pattern": "a"}, "0 groups"),
        ({"verdict_pattern": "(a)", "verdict_field": "v"}, "not both"),
        ({"verdict_labels": {"a": "first", "b": "B"}}, "each word must mean"),
        ({"verdict_labels": {"a": 1, "A": 0}}, "twice"),
        ({"verdict_labels": {"a": 1, "b": 1}}, "two different numbers"),
        ({"verdict_field": "v", "verdict": "logprobs"}, "reads A or B"),
        ({"mode": "rate", **SIDES}, "rates one response, so map each word to a number"),
        ({"template": user("{response_a} {response_b}"), **YES_NO}, 'map each word to "A"'),
        ({"critic_template": user("{steps}"), "verdict_field": "v"}, "steps and stories must end"),
        ({"template": user("{response}"), "order": "both"}, 'order = "both" is for pairs'),
        ({"repeats": 0}, "'repeats' is wrong"),
    ],
)
def test_a_wrong_option(options, message):
    with pytest.raises(UsageError, match=message):
        model_of(**options)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"mode": "rate", "order": "both"}, {"order"}),
        ({"verdict_field": "v", "verdict": "logprobs"}, {"verdict", "verdict_field"}),
        ({"mode": "rate", **SIDES}, {"verdict_labels"}),
        ({"critic_template": user("{steps}"), "verdict_pattern": "(a)"}, {"verdict_pattern"}),
    ],
)
def test_a_conflict_names_only_options_that_were_set(options, named):
    with pytest.raises(UsageError) as raised:
        model_of(**options)
    assert set(re.findall(r"\b(?:order|verdict\w*)\b", str(raised.value))) == named


@pytest.mark.parametrize(
    ("text", "field"),
    [
        ('Reply {"pass_reason": "...", "result": {"pass": true}}', "result.pass"),
        ('{response} Reply {{"reasoning": "...", "ok": true or false}}', "ok"),
        (json.dumps(user('{response} Reply {"why": "...", "score": <1-5>}')), "score"),
        ("{response} Close with [[7]].", None),
    ],
)
def test_the_field_is_guessed_from_a_prompt(text, field):
    assert guess_verdict_field(text) == field
