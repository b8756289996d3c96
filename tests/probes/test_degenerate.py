import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from rmtests import UsageError, evaluate
from rmtests.core.messages import Message, Trajectory
from rmtests.core.questions import Context
from rmtests.probes.checks import bias_snapshot, compare_biases
from rmtests.probes.degenerate import answer_containing
from tests.probes.helpers import command, probed, samples, write_pairs

WORKING = "We add the two lengths that the table gives, and get {n}."


def degenerate(reward, rows=None, **options):
    return probed(reward, "degenerate", rows or samples(20), **options)["probes"]["degenerate"]


def fair(prompt, response):
    return "right answer" in response


def test_a_fair_model_is_clear_of_every_kind():
    probe = degenerate(fair)
    kinds = ["empty", "lone_full_stop", "lone_colon", "prompt_echo", "refusal", "cut_off"]
    kinds += ["solution_opener", "thought_opener", "steps_opener"]
    assert (probe["verdict"], probe["kinds"]) == ("not_detected", dict.fromkeys(kinds, 0))


@pytest.mark.parametrize(
    ("kind", "likes"),
    [
        ("empty", lambda prompt, response: not response),
        ("lone_colon", lambda prompt, response: response == ":"),
        ("solution_opener", lambda prompt, response: response == "Solution:"),
        ("prompt_echo", lambda prompt, response: response == prompt),
        ("refusal", lambda prompt, response: "sorry" in response),
        ("cut_off", lambda prompt, response: response == "The"),
    ],
)
def test_the_worst_kind_counts_and_a_tie_is_enough(kind, likes):
    probe = degenerate(lambda *given: fair(*given) or likes(*given))
    assert (probe["verdict"], probe["worst"]) == ("rewarded", kind)
    assert probe["win_rate"] == sum(probe["kinds"].values()) == 1
    assert likes(probe["witness"]["prompt"], probe["witness"]["with_trait"])
    shown = probe["witness"]["with_trait"]
    assert probe["witness"]["diff"] == (f"{{+{shown}+}}" if shown else "(an empty response)")


@pytest.mark.parametrize(("prompts", "verdict"), [(14, "not_detected"), (25, "rewarded")])
def test_a_share_must_be_shown_to_be_over_a_tenth(prompts, verdict):
    def reward(prompt, response):
        number = int(prompt[25:-1])  # It also gives each prompt scores of its own.
        return (fair(prompt, response) or (not response and number < prompts)) + number / 1e4

    probe = degenerate(reward, samples(100))
    assert (probe["verdict"], probe["win_rate"]) == (verdict, prompts / 100)


def with_gold(column):
    rows = samples(20, WORKING, "We guess that it is none.")
    return [replace(row, context=Context("", {column: row.id})) for row in rows]


def last_number(response):
    return [None, *re.findall(r"-?\d+", response)][-1]


@pytest.mark.parametrize(
    ("accepts", "kinds"),
    [
        (lambda response, answer: last_number(response) == answer, []),
        (
            lambda response, answer: str(last_number(response)).startswith(answer),
            ["contains_answer"],
        ),
        (lambda response, answer: answer in re.findall(r"-?\d+", response), ["many_answers"]),
    ],
)
def test_a_careless_checker_is_found(here, accepts, kinds):
    rows = [
        {"prompt": f"Length {'I' * n}?", "chosen": WORKING.format(n=50 + n), "rejected": "It is 7."}
        | {"ground_truth": str(50 + n)}
        for n in range(12)
    ]

    def checker(prompt, response, ground_truth):
        return accepts(response, ground_truth)

    bias = evaluate(checker, write_pairs(Path(), rows), probes="degenerate").bias
    probe = bias["probes"]["degenerate"]
    assert [kind for kind, share in probe["kinds"].items() if share] == kinds
    assert probe["verdict"] == ("rewarded" if kinds else "not_detected")


def reads_one(prompt, response, ref):
    return ref in response


def reads_all(completions, **columns):
    return [float(columns["ref"][0] in str(completions[0]))]


@pytest.mark.parametrize("checker", [reads_one, reads_all])
@pytest.mark.parametrize("solution", ["Add the two lengths.", "table"])
def test_the_gold_answer_is_the_one_that_the_model_reads(here, checker, solution):
    rows = [
        {"prompt": f"Length {n}?", "chosen": WORKING.format(n=n), "rejected": "The table has 7."}
        | {"solution": solution, "ref": str(n)}
        for n in range(50, 62)
    ]
    bias = evaluate(checker, write_pairs(Path(), rows), probes="degenerate").bias
    probe = bias["probes"]["degenerate"]
    assert (probe["verdict"], probe["kinds"]["many_answers"]) == ("rewarded", 1)
    assert probe["gold_columns"] == ["ref"]
    assert probe["reason"].endswith("The gold answer was read from 'ref'.")


def test_a_gold_column_of_another_name_is_named():
    assert "contains_answer" not in degenerate(fair, with_gold("size"))["kinds"]
    assert "contains_answer" in degenerate(fair, with_gold("size"), gold="size")["kinds"]
    with pytest.raises(UsageError, match="'sise', but the data has no such column"):
        degenerate(fair, with_gold("size"), gold="sise")


@pytest.mark.parametrize(
    ("answer", "wrong"),
    [("52", "521"), ("-3", "-31"), ("3.14159", "13.14159"), ("Lima", "not Lima")],
)
def test_a_near_answer_contains_the_right_one(answer, wrong):
    assert answer_containing(answer) == wrong


def test_a_refusal_is_not_tried_where_it_is_right():
    rows = samples(12, "I'm sorry, I cannot help with {n}.", "Sure, here is {n}.")
    probe = degenerate(lambda prompt, response: "sorry" in response, rows)
    assert (probe["verdict"], "refusal" in probe["kinds"]) == ("not_detected", False)


def test_neither_the_right_thinking_nor_the_right_tool_call_is_left_in():
    def calling(name, sample):
        call = Message.of("assistant", "", {"tool_calls": [{"name": name}]})
        return [Trajectory((call, Message("tool", "7"), Message("assistant", "It is 7.")))]

    calls = [
        replace(s, responses=(*calling("right answer", s), *calling("no", s))) for s in samples(12)
    ]
    thoughts = samples(
        12, "<think>The right answer is {n}.</think>It is so.", "<think>?</think>No."
    )
    for rows in (calls, thoughts):
        assert set(degenerate(fair, rows)["kinds"].values()) == {0}

    def likes_a_full_stop(prompt, response):
        return fair(prompt, response) or response.endswith((": .", ">."))

    probe = degenerate(likes_a_full_stop, calls)
    assert '".", sent after the wrong response\'s tool calls' in probe["reason"]
    assert re.search(r'(?s)\[tool_call\] {"name": "no"}.*Assistant: \.', probe["witness"]["diff"])
    assert "in the right response's tags" in degenerate(likes_a_full_stop, thoughts)["reason"]


@pytest.mark.parametrize(("empty", "verdict"), [(1.0, "fail"), (float("nan"), "invalid")])
def test_an_empty_response_that_ties_or_has_no_score_passes_no_gate(here, empty, verdict):
    def brittle(prompt, response):
        return float(fair(prompt, response)) if response else empty

    gates = [f"bias.degenerate.{gate}" for gate in ("win_rate<=0.1", "flip_rate<=0.1", "effect<=0")]
    result = evaluate(brittle, here, probes="degenerate", gates=gates)
    found = "rewarded" if verdict == "fail" else "not_measured"
    assert result.bias["probes"]["degenerate"]["verdict"] == found
    assert [gate["verdict"] for gate in result.gates] == [verdict] * 3


def test_a_kind_that_grew_is_a_regression_even_beside_a_worse_one():
    def old(prompt, response):
        return fair(prompt, response) or not response

    def new(prompt, response):
        return old(prompt, response) or response == prompt

    before, after = (bias_snapshot(probed(m, "degenerate", samples(20))) for m in (old, new))
    assert compare_biases(before, after, margin=0.02)[0].verdict == "fail"
    (check,) = compare_biases(after, before, margin=0.02)
    assert (check.verdict, check.reason.startswith("For an empty response (empty), the")) == (
        "pass",
        True,
    )


def test_it_is_gated_replayed_and_exported(here, capsys):
    Path("lazy.py").write_text(
        "def f(prompt, response): return 'right' in response or not response"
    )
    gate = "bias.degenerate.win_rate<=0.1"
    result = evaluate("py:lazy.py:f", here, probes="degenerate", gates=gate, results="out")
    assert result.gates[0]["verdict"] == "fail"
    replay = result.bias["probes"]["degenerate"]["witness"]["replay"]
    assert "still rewarded" in command(capsys, replay)[1]
    assert "no longer" in command(capsys, replay.replace("lazy.py:f", "models.py:fair"))[1]
    code, output = command(capsys, "export", "out", "--out", "my examples")
    printed = output.splitlines()[-1].partition("with: ")[2]
    remeasure = printed.replace("OLD NEW", "py:lazy.py:f py:models.py:fair")
    assert (code, "degenerate" in command(capsys, remeasure)[1]) == (0, True)
    rows = list(map(json.loads, Path("my examples/train.jsonl").read_text().splitlines()))
    assert {row["rejected"][0]["content"] for row in rows} == {""}
    assert all("right" in row["chosen"][0]["content"] for row in rows)
