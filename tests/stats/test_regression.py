import itertools
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st
from scipy import stats

from rmtests.benchmarks.rmbench import RMBench
from rmtests.benchmarks.steps import f1
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.estimates import Table
from rmtests.stats.metrics import Metric, Scope, Term
from rmtests.stats.paired import Paired, SignFlips
from rmtests.stats.regression import FALSE_ALARMS, Family, Rules, check_regression, joint_level

SIGNS = {"+": Outcome.CORRECT, "-": Outcome.WRONG, "!": Outcome.UNSCORED}


def records(rows):
    return [
        Record(str(n), "", ("chat", "code")[n % 2], {}, {}, tuple(Grade.of(SIGNS[s]) for s in row))
        for n, row in enumerate(rows)
    ]


def sign_flip_p_value(differences):
    return SignFlips(differences).p_value()


def judged(before, after):
    family = Family(RMBench.metrics(records(after)), "overall_acc")
    return check_regression(family, Table(records(before)), Table(records(after)), Rules())


@pytest.mark.parametrize(("lost", "gained"), [(3, 0), (9, 1), (30, 18), (5, 5), (0, 4)])
def test_on_single_cells_the_test_is_mcnemars(lost, gained):
    differences = np.array([-1.0] * lost + [1.0] * gained + [0.0] * 50)
    expected = stats.binomtest(gained, lost + gained, alternative="less").pvalue
    assert sign_flip_p_value(differences) == pytest.approx(expected)


def test_many_differences_get_nearly_the_exact_p_value():
    expected = stats.binomtest(120, 280, alternative="less").pvalue
    found = sign_flip_p_value(np.array([-1.0] * 160 + [1.0] * 120))
    assert found == pytest.approx(expected, rel=0.02)


@given(st.lists(st.integers(-9, 9), min_size=1, max_size=9))
def test_the_p_value_counts_every_way_of_flipping_signs(ninths):
    flips = itertools.product((1, -1), repeat=len(ninths))
    expected = np.mean([np.dot(signs, ninths) <= sum(ninths) for signs in flips])
    assert sign_flip_p_value(np.array(ninths) / 9) == pytest.approx(expected)


def test_nine_cells_of_one_sample_are_one_piece_of_evidence():
    right = ["+" * 9] * 40
    assert judged(right, ["-" * 9] * 2 + right[2:]).verdict == "inconclusive"
    assert judged(right, ["-" + "+" * 8] * 18 + right[18:]).verdict == "fail"


@hypothesis_settings(max_examples=60)
@given(st.integers(0, 2**32), st.floats(0.5, 1), st.floats(0, 0.3))
def test_missing_cells_never_excuse_a_failure_and_never_make_one(seed, accuracy, missing):
    rng = np.random.default_rng(seed)
    before, after = (np.where(rng.random((30, 9)) < p, "+", "-") for p in (0.8, accuracy))
    # A model that crashes where it would have been wrong is the hardest case.
    hidden = np.where((after == "-") & (rng.random(after.shape) < 3 * missing), "!", after)
    whole, partial = judged(before, after), judged(before, hidden)
    if whole.verdict == "fail":
        assert partial.verdict in ("fail", "invalid")
    if partial.verdict == "fail":
        assert whole.verdict == "fail"
    assert partial.fails >= whole.fails


def test_a_family_shares_its_false_alarms_among_metrics_and_benchmarks():
    metrics = list(RMBench.metrics(records(["+" * 9] * 4)))
    for benchmarks in (1, 4):
        family = Family(metrics, "overall_acc", benchmarks)
        total = sum(map(family.min_level, family.metrics))
        assert total == pytest.approx(FALSE_ALARMS / benchmarks)
    assert FALSE_ALARMS < 0.05


def test_metrics_that_move_together_or_hardly_move_use_up_no_false_alarms():
    rng, order = np.random.default_rng(0), np.arange(4000)

    def level(tests):
        return joint_level(tests, [0.0] * len(tests), [None] * len(tests), 0.04, order)

    apart = [SignFlips(rng.normal(size=100), order[at:2000:20]) for at in range(20)]
    tiny = [SignFlips(np.ones(2), order[at : at + 2]) for at in range(0, 200, 2)]
    assert level(apart) == pytest.approx(0.04 / 20, rel=0.5)
    assert level(apart[:1] * 20) == level(apart[:1]) == pytest.approx(0.04, rel=0.4)
    assert level(apart[:1] + tiny) == pytest.approx(0.04, rel=0.4)


def test_metrics_that_share_only_a_huge_prompt_are_not_one_test():
    first, second = (np.concatenate([[75.0], np.roll([1.0, 0.0] * 40, at)]) for at in (0, 1))
    assert SignFlips(first).correlation(SignFlips(second)) < 0.1
    assert SignFlips(first).correlation(SignFlips(3 * first)) == pytest.approx(1)


def test_a_few_large_prompts_among_many_small_ones_are_little_evidence():
    differences = np.concatenate([np.full(4, -100.0), np.tile([1.0, -1.0], 100)])
    assert sign_flip_p_value(differences) == pytest.approx(0.05, abs=0.02)


@hypothesis_settings(max_examples=40)
@given(st.integers(0, 2**32), st.integers(4, 60), st.floats(0, 0.3), st.floats(0, 0.1))
def test_each_interval_agrees_with_its_verdict_in_any_order_of_rows(seed, count, lost, gained):
    rng = np.random.default_rng(seed)
    before = rng.random((count, 9)) < 0.7
    after = before ^ (rng.random(before.shape) < np.where(before, lost, gained))
    sides = [
        [replace(record, digest=record.id) for record in records(np.where(side, "+", "-"))]
        for side in (before, after)
    ]

    def findings(old, new):
        family = Family(RMBench.metrics(new), "overall_acc")
        found = check_regression(family, Table(old), Table(new), Rules()).findings
        return {(each.metric.scope.name, each.metric.name): each for each in found}

    backwards = findings(*(side[::-1] for side in sides))
    for place, found in findings(*sides).items():
        low, high = found.interval
        assert low <= found.paired.change <= high
        assert (found.verdict == "fail") == (high < 0 and found.paired.change < -0.02)
        assert found.verdict == "fail" or (found.verdict == "pass") == (low >= -0.02)
        assert backwards[place].interval == pytest.approx(found.interval)


def test_a_harmonic_mean_follows_its_weaker_term():
    metric = Metric(Scope("overall", "", []), "f1", [Term([]), Term([])], lambda v: f1(*v))
    weak, strong = np.repeat([1.0, 0.0], [20, 80]), np.ones(100)
    after, prompts = [np.repeat([1.0, 0.0], [5, 95]), strong], np.arange(200).reshape(2, 100)
    paired = Paired.of(metric, [weak, strong], after, prompts)
    low, high = paired.interval()
    assert paired.change == pytest.approx(f1(0.05, 1) - f1(0.2, 1))
    assert low < paired.change < high < 0
    assert paired.p_value() == pytest.approx(0.5**15)
