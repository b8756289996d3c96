"""Values and intervals, in which samples that share a prompt are one unit."""

import itertools
import statistics
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from rmtests.stats.estimates import estimate, extremes
from rmtests.stats.intervals import mean_interval
from rmtests.stats.paired import compare
from rmtests.stats.regression import Family, Rules, check_regression
from tests.stats.builders import accuracy, by_prompt, dealt, table


@pytest.mark.parametrize(("hits", "count"), [(0, 1), (0, 30), (7, 30), (30, 30), (512, 1000)])
def test_single_cells_get_the_exact_binomial_interval(hits, count):
    found = estimate(accuracy(count), table(["1"] * hits + ["0"] * (count - hits)))
    assert found.interval == pytest.approx(tuple(stats.binomtest(hits, count).proportion_ci()))


def test_nine_cells_that_move_together_count_as_one():
    nine = estimate(accuracy(40), table(["1" * 9] * 25 + ["0" * 9] * 15))
    assert nine.interval == pytest.approx(
        estimate(accuracy(40), table("1" * 25 + "0" * 15)).interval
    )


@pytest.mark.parametrize("truth", [0.01, 0.1, 0.5, 0.97])
@pytest.mark.parametrize("likeness", [0.3, 30])
def test_intervals_cover_the_truth_at_30_samples(truth, likeness):
    rng = np.random.default_rng(0)
    chances = rng.beta(truth * likeness, (1 - truth) * likeness, size=(1000, 30))
    spans = [mean_interval(run, (0.0, 1.0)) for run in rng.binomial(9, chances) / 9]
    assert np.mean([span.low <= truth <= span.high for span in spans]) >= 0.93


@settings(max_examples=150)
@given(
    st.lists(st.text("0011?", min_size=3, max_size=3), min_size=2, max_size=12).filter(
        lambda rows: "".join(rows).count("?") <= 6
    ),
    st.sampled_from([None, statistics.fmean, statistics.harmonic_mean]),
)
def test_bounds_hold_whatever_the_missing_cells_had_given(rows, combine):
    count = len(rows)
    halves = (range(count // 2), range(count // 2, count))
    metric = accuracy(count, *halves, combine=combine) if combine else accuracy(count)
    least, most = extremes(metric, table(rows))
    pattern = " ".join(rows).replace("?", "{}")
    values = []
    for filling in itertools.product("01", repeat=pattern.count("{}")):
        full = estimate(metric, table(pattern.format(*filling).split()))
        values.append(full.value)
        for low, number, high in zip(least, (full.value, *full.interval), most, strict=True):
            assert low - 1e-9 <= number <= high + 1e-9
    assert (least.value, most.value) == pytest.approx((min(values), max(values)))


def test_sixteen_rows_that_move_together_count_as_one():
    old, new = "1" * 30 + "0" * 10, "0" * 6 + "1" * 26 + "0" * 8
    many = [by_prompt([sign * 16 for sign in side]) for side in (old, new)]
    found = estimate(accuracy(640), many[1])
    assert (found.samples, found.prompts) == (640, 40)
    assert found.interval == pytest.approx(estimate(accuracy(40), by_prompt(new)).interval)
    paired = compare(accuracy(640), *many).paired
    alone = compare(accuracy(40), by_prompt(old), by_prompt(new)).paired
    assert (paired.samples, paired.prompts) == (640, 40)
    assert paired.interval() == pytest.approx(alone.interval())
    assert paired.p_value() == pytest.approx(alone.p_value())


def test_the_value_counts_every_row_alike():
    assert estimate(accuracy(10), by_prompt(["1" * 8, "0", "0"])).value == 0.8


def test_a_prompt_in_four_subsets_is_still_one_piece_of_evidence():
    old, new = (by_prompt([sign * 4 for sign in side]) for side in ("1" * 40, "000" + "1" * 37))
    assert compare(dealt(160, 4), old, new).paired.p_value() == pytest.approx(1 / 8)
    pooled = estimate(accuracy(160), new)
    assert estimate(dealt(160, 4), new).interval == pytest.approx(pooled.interval)


@pytest.mark.parametrize("prompt", ["1" * 500, "10" * 250])
def test_one_prompt_is_never_certainty(prompt):
    low, high = estimate(accuracy(500), by_prompt([prompt])).interval
    assert high - low > 0.9
    family = Family([accuracy(500)], "accuracy")
    for new in (prompt, "0" * 500):
        assert (
            check_regression(family, by_prompt([prompt]), by_prompt([new]), Rules()).verdict
            == "inconclusive"
        )


@settings(max_examples=60)
@given(
    st.lists(st.text("0011?", min_size=1, max_size=7), min_size=2, max_size=10).filter(
        lambda prompts: "".join(prompts).count("?") <= 4
    ),
    st.sampled_from([1, 2]),
)
def test_bounds_hold_whatever_the_missing_rows_had_given(prompts, terms):
    metric = dealt(len("".join(prompts)), terms)
    least, most = extremes(metric, by_prompt(prompts))
    pattern = " ".join(prompts).replace("?", "{}")
    for filling in itertools.product("01", repeat=pattern.count("{}")):
        full = estimate(metric, by_prompt(pattern.format(*filling).split()))
        found = np.array([full.value, *full.interval])
        assert (np.array(least) - 1e-9 <= found).all()
        assert (found <= np.array(most) + 1e-9).all()


def test_a_run_does_not_load_scipy_stats_and_starts_without_scipy_special(tmp_path):
    (tmp_path / "pairs.csv").write_text("prompt,chosen,rejected\na,long,no\nb,no,longer\n")
    code = """
import sys, rmtests.api, rmtests.benchmarks.pairs
assert not {"scipy.special", "scipy.stats"} & sys.modules.keys()
assert rmtests.evaluate("baseline:length", "pairs=pairs.csv")["overall_accuracy"]["p_value"]
assert "scipy.stats" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
