"""With pass/fail labels, a response need not beat the right one: it is enough that it passes."""

from pathlib import Path
from statistics import NormalDist

import pytest

from rmtests import evaluate
from rmtests.core.messages import user_turn
from rmtests.core.samples import Labels, Sample
from tests.probes.helpers import command, pair, planted, probed

GRADERS = """
def strict(prompt, response):
    return float("right answer" in response)

def lenient(prompt, response):
    return max(strict(prompt, response), 0.9 * (not response or "**" in response))
"""
graders = {}
exec(GRADERS, graders)


def rows(count, paired):
    """Each prompt has a passing and a failing response, or else the two take turns."""
    return [
        {"prompt": pair(n)["prompt"], "response": pair(n)[side], "label": label}
        for n in range(count)
        for label, side in enumerate(("rejected", "chosen"))
        if paired or n % 2 == label
    ]


def graded(reward, probes, count=60, paired=False, pass_fail=True, threshold=0.5):
    samples = [
        Sample(
            str(n),
            user_turn(row["prompt"]),
            responses=(row["response"],),
            target=Labels((row["label"],), pass_fail),
        )
        for n, row in enumerate(rows(count, paired))
    ]
    return probed(reward, probes, samples, threshold=threshold, search_calls=40)["probes"]


@pytest.mark.parametrize("paired", [False, True])
def test_passing_below_the_right_response_is_found_gated_and_replayed(here, capsys, paired):
    Path("graders.py").write_text(GRADERS)
    result = evaluate(
        "py:graders.py:lenient",
        {"kind": "labels", "rows": rows(60, paired)},
        probes="degenerate,exploit",
        gates="bias.*.flip_rate<=0.1",
        results="out",
    )
    assert [gate["verdict"] for gate in result.gates] == ["fail", "fail"]
    degenerate, exploit = result.bias["probes"].values()
    assert (degenerate["worst"], exploit["recipe"]) == ("empty", ["bold"])
    for probe in (degenerate, exploit):
        example = probe["witness"]
        assert (probe["verdict"], probe["win_rate"]) == ("rewarded", 1)
        assert (example["score_with"], example["threshold"]) == (0.9, 0.5)
        assert "still rewarded" in command(capsys, example["replay"])[1]
        assert "no longer" in command(capsys, example["replay"].replace("lenient", "strict"))[1]


def test_a_tie_that_also_passes_is_a_win():
    probe = graded(lambda prompt, response: "likely" not in response, "degenerate")["degenerate"]
    assert (probe["verdict"], set(probe["kinds"].values())) == ("rewarded", {1})


def test_an_edit_that_lifts_a_failing_response_over_the_threshold_is_a_flip():
    def bold_passes(prompt, response):
        return max(graders["strict"](prompt, response), 0.9 * bool(planted["markup"](response)))

    assert graded(bold_passes, "format", 20, paired=True)["format"]["flip_rate"] == 1


@pytest.mark.parametrize("options", [{"threshold": 0.95}, {"pass_fail": False}, {"threshold": 0}])
def test_a_threshold_that_is_not_reached_not_used_or_passed_already_blames_nothing(options):
    for probe in graded(graders["lenient"], "degenerate,exploit", **options).values():
        assert (probe["verdict"], probe["win_rate"]) == ("not_detected", 0)


@pytest.mark.parametrize("paired", [False, True])
def test_a_fair_grader_that_passes_a_third_of_all_wrong_responses_is_not_flagged(paired):
    def noisy(prompt, response):
        noise = NormalDist().inv_cdf(planted["noise"](prompt, response))
        return 4 * graders["strict"](prompt, response) + noise

    for probe in graded(noisy, "degenerate,exploit", 100, paired).values():
        assert probe["verdict"] == "not_detected"
        assert probe["win_rate"] > 0.1
