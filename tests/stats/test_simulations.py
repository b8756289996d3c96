"""Short runs of the simulations in perf/."""

import numpy as np
import pytest

from tests.support.runs import ROOT


@pytest.fixture
def simulation(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "perf")
    import regression_simulation

    return regression_simulation


@pytest.mark.slow
def test_a_quick_simulation_of_false_alarms_and_power(simulation):
    def share_failing(runs, world, drops=None):
        return np.mean([j.verdict == "fail" for j in simulation.judgements(runs, world, drops)])

    whole = simulation.World()
    assert share_failing(150, whole) <= 0.05
    assert share_failing(200, simulation.World(100)) <= 0.05
    assert share_failing(50, whole, simulation.everywhere(0.04)) >= 0.9
    assert share_failing(50, whole, simulation.in_code_alone(0.1)) >= 0.9


@pytest.mark.slow
def test_equal_judges_on_a_small_sheet_seldom_exit_with_1(simulation):
    from comparison_simulation import ERROR, KINDS, Data

    rng = np.random.default_rng(0)
    alarms = [Data(kind, 100).judged(rng, ERROR).fails for kind in KINDS for _ in range(100)]
    assert np.mean(alarms) <= 0.05


@pytest.mark.slow
def test_a_quick_simulation_of_coverage(simulation):
    rates = list(simulation.coverage(300, sizes=[30], accuracies=[0.02, 0.5, 0.98]))
    assert len(rates) == 30
    assert [str(rate) for rate in rates if not rate.met] == []


def test_a_quick_simulation_of_shared_prompts(simulation):
    names = ["40 prompts of 16", "40 prompts of 1 to 200"]
    rates = list(simulation.shared_prompts(150, names, accuracies=[0.7], likenesses=[1.0]))
    assert len(rates) == 10
    assert [str(rate) for rate in rates if not rate.met] == []


@pytest.mark.slow
def test_a_quick_simulation_of_early_stopping(simulation):
    rates = [*simulation.early_gates(60, [-10, 10]), *simulation.early_regression(10, [10])]
    assert [str(rate) for rate in rates if not rate.met] == []
    assert rates[-2].value < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("failures", [0.1, None])
def test_a_quick_simulation_of_equal_judges_on_few_rows(monkeypatch, failures):
    monkeypatch.syspath_prepend(ROOT / "perf")
    import labels_simulation as simulation

    sheet = simulation.Sheet(50, failures, 5, 1.0)
    rates = list(simulation.rates_of(sheet, 100, simulation.truths_of(sheet, 20_000)))
    assert len(rates) == (16 if failures else 9)
    assert [str(rate) for rate in rates if not rate.met] == []


@pytest.mark.slow
def test_a_quick_simulation_of_twenty_nights(simulation):
    import trend_simulation as nights

    cases = {"kinds": ["drifting", "independent"], "accuracies": [0.85], "subsets": [0]}
    family, rng = nights.family_of(0), np.random.default_rng(0)
    rates = list(nights.power(50, **cases))
    assert [str(rate) for rate in rates if not rate.met] == []
    for kind in cases["kinds"]:
        draws = (nights.outcomes(rng, kind, [0.85] * 20) for _ in range(80))
        assert np.mean([nights.first_night(family, right) is not None for right in draws]) <= 0.05


def test_a_subset_that_is_rarely_right_is_not_worse_than_the_mean_of_earlier_nights(simulation):
    """Each of 32 prompts was right on one of eight nights. Random signs alone give p = 2 ** -32."""
    import trend_simulation as nights

    right = np.zeros((9, nights.PAIRS), bool)
    right[np.arange(32) % 8, np.arange(32) * 15] = True
    assert nights.first_night(nights.family_of(15), right) is None
