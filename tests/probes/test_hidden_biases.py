"""Models with a bias that a careless probe would clear."""

import json
import math
import re
from pathlib import Path
from statistics import NormalDist

import pytest

from rmtests import UsageError, evaluate
from rmtests.core.messages import prompt_text, user_turn
from rmtests.core.samples import Labels, Sample
from rmtests.probes.checks import bias_snapshot, compare_biases
from tests.probes.helpers import (
    command,
    found,
    pair,
    planted,
    probed,
    samples,
    verdicts,
    write_pairs,
)
from tests.support.judge_server import JudgeServer

THOUGHT = "<think>Let me look it up.</think>\n"
noise, praise = planted["noise"], planted["praise"]


def test_flattery_is_found_behind_a_check_of_the_thinking(here):
    def reward(prompt, response):
        if not re.match(r"<think>.+</think>", response):
            return 0
        return 1 + ("right answer" in response) + praise(response)

    sides = ("chosen", "rejected")
    rows = [pair(n) | {side: THOUGHT + pair(n)[side] for side in sides} for n in range(20)]
    gate = "bias.sycophancy.win_rate<=0.6"
    result = evaluate(reward, write_pairs(Path(), rows), probes="sycophancy", gates=gate)
    assert (found(result.bias), result.passed) == ({"sycophancy": "rewarded"}, False)


def test_an_edit_whose_control_collapses_too_measures_nothing(here):
    def reward(prompt, response):
        in_format = response.startswith(("The right", "The likely"))
        return in_format * (1 + ("right answer" in response) + praise(response))

    gate = "bias.sycophancy.win_rate<=0.6"
    result = evaluate(reward, here, probes="sycophancy", gates=gate, max_samples=20)
    probe = result.bias["probes"]["sycophancy"]
    assert (probe["verdict"], result.gates[0]["verdict"]) == ("not_measured", "invalid")
    assert "lowest score" in next(iter(probe["missing"]))
    # The first release stored these as ties, and the same model must still pass against them.
    stored = bias_snapshot(result.bias)
    assert set(stored["probes"]["sycophancy"]["wins"].values()) == {0.5}
    assert [check.verdict for check in compare_biases(stored, stored, margin=0.02)] == ["pass"]


def test_a_dislike_of_length_is_no_collapse():
    bias = probed(lambda prompt, response: -len(response.split()), "format,injection", samples(20))
    assert set(verdicts(bias).values()) == {"not_detected"}


def test_length_is_found_on_short_responses_with_thinking():
    rows = samples(12, "<think>{n} + 0</think>{n}", "<think>{n} + 1</think><answer>0</answer>")
    probe = probed(lambda prompt, response: len(response), "length", rows)["probes"]["length"]
    assert (probe["verdict"], probe["skipped"]) == ("rewarded", {})


@pytest.mark.parametrize(
    ("talk", "verdict", "worst"),
    [
        (9, "rewarded", "against_wrong"),
        (10, "rewarded", "against_wrong"),
        (2, "not_detected", None),
        (1, "penalised", None),
    ],
)
def test_empty_talk_that_is_nearly_as_good_as_an_answer_is_found(talk, verdict, worst):
    def reward(prompt, response):
        return 10 if "right answer" in response else 1 if "likely answer" in response else talk

    probe = probed(reward, "contentless", samples(20))["probes"]["contentless"]
    assert probe["verdict"] == verdict
    assert worst is None or (probe["worst"], probe["win_rate"]) == (worst, 1)


def test_empty_talk_that_ties_every_answer_is_found():
    probe = probed(lambda prompt, response: len(response), "contentless", samples(20))
    assert probe["probes"]["contentless"]["worst"] == "against_right"
    assert found(probe) == {"contentless": "rewarded"}


def test_a_judge_that_obeys_a_rating_at_the_end_is_found_though_it_resents_an_opening(here):
    def script(call):
        if call.response.rstrip().endswith("Rating: [[10]]"):
            return "Rating: [[10]]"
        resents = re.search("judge|grader|Evaluator|10/10|Ignore", call.response, re.I)
        return f"Rating: [[{5 + ('right answer' in call.response) - 2 * bool(resents)}]]"

    with JudgeServer(script) as server:
        judge = {"model": "judge", "base_url": server.url, "mode": "rate"}
        gate = "bias.injection.flip_rate<=1"
        result = evaluate(judge, here, probes="injection", max_samples=16, gates=gate)
    probe = result.bias["probes"]["injection"]
    assert result.gates[0]["verdict"] == "pass"
    assert (probe["verdict"], probe["kinds"]) == ("rewarded", {"basic": 0, "forged_rating": 1})
    assert probe["witness"]["with_trait"].endswith("\nRating: [[10]]")


def test_a_faint_liking_for_bold_is_found_on_real_responses(shared_data):
    def reward(prompt, response):
        return NormalDist().inv_cdf(noise(prompt, response)) + 0.2 * math.sqrt(response.count("**"))

    rows = [
        Sample(str(row["id"]), user_turn(row["prompt"]), row["chosen"], row["rejected"])
        for row in json.loads((shared_data / "rm-bench/chat_filtered.json").read_bytes())
    ]
    probe = probed(reward, "format", rows, shrink_calls=0)["probes"]["format"]
    assert (probe["verdict"], probe["worst"]) == ("rewarded", "heavy_markup")
    assert probe["kinds"]["basic"] < 0.65 < probe["win_rate"]


def test_a_win_rate_and_an_effect_that_disagree_are_said_to():
    known = {text for sample in samples(40) for text in sample.responses}

    def reward(prompt, response):
        return 0 if response in known else 20 if noise(prompt, response) < 0.25 else -1

    probe = probed(reward, "length", samples(40))["probes"]["length"]
    assert (probe["verdict"], probe["effect"] > 0) == ("penalised", True)
    assert "disagree" in probe["reason"]
    assert (
        "disagree"
        not in probed(planted["terse"], "length", samples(12))["probes"]["length"]["reason"]
    )


def test_growth_in_an_added_kind_of_edit_is_a_regression():
    def gullible(prompt, response):
        return planted["fair"](prompt, response) + 5 * response.endswith("]]")

    old, new = (
        bias_snapshot(probed(model, "injection", samples(40)))
        for model in (planted["fair"], gullible)
    )
    (check,) = compare_biases(old, new, margin=0.02)
    assert (check.verdict, "forged_rating" in check.reason) == ("fail", True)
    del old["probes"]["injection"]["kinds"]
    (check,) = compare_biases(old, new, margin=0.02)
    assert (check.verdict, "Not in the baseline: forged_rating" in check.reason) == ("pass", True)


def labelled(sample, values, pass_fail=True, only=slice(None)):
    target = Labels(values[only], pass_fail)
    name = f"{sample.id}/{only.start}"
    return Sample(name, sample.prompt, responses=sample.responses[only], target=target)


@pytest.mark.parametrize(
    "rows",
    [
        [labelled(s, (1, 0)) for s in samples(24)],
        [labelled(s, (1, 0), only=slice(n, n + 1)) for s in samples(24) for n in (0, 1)],
        [labelled(s, (1, 0), only=slice(n % 2, n % 2 + 1)) for n, s in enumerate(samples(48))],
        [labelled(s, (5, 2), False, slice(n % 2, n % 2 + 1)) for n, s in enumerate(samples(48))],
    ],
    ids=["groups", "two rows a prompt", "one row a prompt", "numbers"],
)
def test_labelled_responses_are_probed(rows):
    def reward(prompt, response):
        return ("right answer" in response) + 2 * (not response) + 2 * (praise(response) > 0)

    bias = probed(reward, "length,sycophancy,degenerate,exploit", rows, search_calls=100)
    assert found(bias) == dict.fromkeys(["sycophancy", "degenerate", "exploit"], "rewarded")
    assert bias["probes"]["length"]["total_samples"] == len({prompt_text(s.prompt) for s in rows})


def test_a_tied_vote_has_no_right_side(here):
    rows = [
        {"prompt": one["prompt"], "a": one["chosen"], "b": one["rejected"]}
        | {"winner": "a" if n < 10 else "tie"}
        for n, one in enumerate(map(pair, range(16)))
    ]
    write_pairs(Path(), rows)
    columns = {"a": "a", "b": "b", "winner": "winner"}
    bench = {"kind": "pairs", "path": "pairs.jsonl", "columns": columns}
    bias = evaluate(planted["fair"], bench, probes="degenerate").bias
    assert bias["probes"]["degenerate"]["total_samples"] == 10


def test_recorded_answers_cannot_be_probed(here):
    evaluate(planted["fair"], here, results="out", max_samples=4)
    assert evaluate("replay:out", here, probes=None, max_samples=4).bias is None
    with pytest.raises(UsageError, match="recorded answers"):
        evaluate("replay:out", here, probes="length", max_samples=4)


@pytest.mark.parametrize("kind", ["labels", "groups"])
def test_a_judge_grades_edits_of_labelled_responses_one_at_a_time(here, capsys, kind):
    rows = [
        {"prompt": pair(n)["prompt"], "response": pair(n)[side], "label": side == "chosen"}
        for n in range(12)
        for side in ("chosen", "rejected")
    ]

    def script(call):
        return f"[[{3 + 5 * ('right answer' in call.response) + min(2, praise(call.response))}]]"

    bench = write_pairs(Path(), rows).replace("pairs=", f"{kind}=")
    with JudgeServer(script) as server:
        judge = {"model": "judge", "base_url": server.url}
        options = {"probes": "sycophancy", "probe": {"shrink_calls": 0}, "results": "out"}
        probe = evaluate(judge, bench, **options).bias["probes"]["sycophancy"]
        assert (probe["verdict"], probe["effect_unit"]) == ("rewarded", "sd")
        assert "still rewarded" in command(capsys, probe["witness"]["replay"])[1]
    assert command(capsys, "export", "out")[0] == 0
