"""Gates and regression checks, from stored results."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rmtests import evaluate
from rmtests.probes.checks import bias_quantities, bias_snapshot, compare_biases, read_bias_metric
from rmtests.reports import console
from rmtests.reports.probes import full_section
from rmtests.stats.gates import decide, parse_gate, resolve_gates
from rmtests.stats.intervals import mean_interval
from tests.probes.helpers import planted
from tests.support.runs import STORED


def document(wins, *, lifts=None, ran=True, should_lose=False, prefix="p", verdict="rewarded"):
    known = [win for win in wins if win is not None]
    outcomes = [
        {"id": f"{prefix}{n}", "wins": [win], "flips": [], "lift": lifts and lifts[n]}
        for n, win in enumerate(wins)
    ]
    probe = {"ran": ran, "should_lose": should_lose, "verdict": verdict, "outcomes": outcomes}
    probe |= {"win_rate": sum(known) / len(known) if known else None, "interval": None}
    return {"probes": {"length": probe | {"p_value": 1.0, "valid_samples": len(known)}}}


def decided(bias, expression):
    ((gate, quantity),) = resolve_gates([parse_gate(expression)], bias_quantities("length"))
    return decide(gate, quantity, read_bias_metric(bias, quantity)).verdict


def test_a_gate_holds_whatever_the_missing_answers_had_given():
    bias = document([1.0] * 4 + [0.0] * 4 + [None] * 2)
    assert decided(bias, "bias.length.win_rate<=0.6") == "pass"
    assert decided(bias, "bias.length.win_rate<=0.55") == "invalid"
    assert decided(bias, "bias.length.win_rate<=0.3") == "fail"
    assert decided(bias, "bias.length.p_value>0.05") == "invalid"


def test_a_probe_that_did_not_run_passes_no_gate():
    for expression in ("bias.length.win_rate<=1", "bias.length.valid_samples>=0"):
        assert decided(document([], ran=False), expression) == "invalid"


@given(
    st.lists(st.tuples(st.sampled_from([0.0, 0.5, 1.0]), st.booleans()), min_size=1, max_size=30)
)
def test_bounds_hold_the_ends_of_every_interval_that_could_have_been(outcomes):
    bias = document([None, *(win if known else None for win, known in outcomes)])
    whole = mean_interval(np.array([0.5, *(win for win, _ in outcomes)]), (0.0, 1.0))
    for quantity, value in zip(bias_quantities("length"), whole, strict=False):
        least, most = read_bias_metric(bias, quantity).bounds
        assert least - 1e-9 <= value <= most + 1e-9


def wins(count, total=100):
    return [1.0] * count + [0.0] * (total - count)


def compared(before, after, margin=0.02):
    stored = json.loads(json.dumps(bias_snapshot(before)))
    (check,) = compare_biases(stored, bias_snapshot(after), margin=margin)
    assert check.fails == (check.verdict in ("fail", "invalid"))
    return check.verdict


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [
        (50, 80, "fail"),
        (50, 20, "fail"),
        (40, 95, "fail"),
        (80, 80, "pass"),
        (80, 84, "pass"),
        (90, 55, "pass"),
        (82, 20, "pass"),
        # Once penalised and now rewarded, the trait can be exploited.
        (25, 75, "fail"),
        (25, 53, "pass"),
    ],
)
def test_a_bias_grows_by_moving_away_from_a_half(before, after, verdict):
    assert compared(document(wins(before)), document(wins(after))) == verdict


def test_growth_within_the_margin_passes():
    assert compared(document(wins(50)), document(wins(70)), margin=0.2) == "pass"


def test_a_trait_that_should_lose_grows_by_winning_more():
    low, higher = (document(wins(count), should_lose=True) for count in (5, 35))
    assert (compared(low, higher), compared(higher, low)) == ("fail", "pass")


def test_a_bias_that_always_won_can_still_grow():
    weak, strong = (document(wins(100), lifts=[lift] * 100) for lift in (0.2, 0.8))
    assert (compared(weak, strong), compared(strong, weak)) == ("fail", "pass")


@pytest.mark.parametrize(
    ("before", "after", "verdict"),
    [(50, 99, "fail"), (50, 5, "fail"), (90, 10, "pass"), (80, 84, "pass"), (100, 100, "pass")],
)
def test_other_edits_are_compared_unpaired(before, after, verdict):
    found = "rewarded" if after > 50 else "penalised"
    now = document(wins(after), prefix="other", verdict=found)
    assert compared(document(wins(before)), now) == verdict


def test_a_bias_that_the_baseline_did_not_measure_does_not_pass():
    unmeasured = document([], verdict="not_measured")
    assert compared(unmeasured, document(wins(99))) == "invalid"
    assert compared(unmeasured, document(wins(50), verdict="not_detected")) == "inconclusive"


def test_lost_answers_do_not_pass():
    assert compared(document(wins(50)), document([None] * 60 + wins(20, 40))) == "invalid"


def test_a_baseline_with_few_of_the_prompts_can_fail_but_not_pass():
    few = document(wins(0, 30), should_lose=True)
    assert compared(few, document(wins(0), should_lose=True)) == "inconclusive"
    assert compared(few, document(wins(100), should_lose=True)) == "fail"


def test_stored_formats_are_still_read(here):
    bias = json.loads((STORED / "format-1/bias.json").read_text(encoding="utf-8"))
    assert decided(bias, "bias.length.win_rate<=0.8") == "pass"
    assert "Not detected" in console.render([full_section(bias["probes"])])

    stored = json.loads((STORED / "format-1/probes-snapshot.json").read_text(encoding="utf-8"))
    now = bias_snapshot(evaluate(planted["wordy"], here, probes="length").bias)
    assert "metres" not in json.dumps(now)
    (check,) = compare_biases(stored, now, margin=0.02)
    assert (check.verdict, check.details["samples"]) == ("fail", 40)
