import itertools
import math
from dataclasses import replace
from itertools import combinations
from statistics import fmean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import scores
from rmtests.stats.estimates import Table, estimate
from rmtests.stats.metrics import Scope
from rmtests.stats.scores import (
    auroc,
    best_of_n,
    kappa,
    kendall_tau,
    mean,
    mean_absolute_error,
    pearson,
    precision,
    spearman,
    standard_deviation,
    within_prompt_auc,
)


def estimates(rows):
    """The margin, calibration error, tau and its p-value."""
    scope = Scope("overall", "", range(len(rows)))
    return [estimate(statistic, Table(rows)) for statistic in scores.statistics(scope)]


def values(rows):
    return [found.value for found in estimates(rows)]


def records(pairs):
    grades = [Grade(Outcome.TIE, 0, {"chosen": one, "rejected": other}) for one, other in pairs]
    return [Record("", "", "", {}, {}, (grade,)) for grade in grades]


@pytest.mark.parametrize("seed", range(5))
def test_tau_and_margin_follow_their_definitions(seed):
    pairs = np.random.default_rng(seed).integers(0, 6, (20, 2)) + np.array([1, 0])
    chosen, rejected = pairs.T
    lead = np.sign(chosen[:, None] - rejected).sum()
    untied = sum(one != other for one, other in itertools.combinations(pairs.ravel(), 2))
    assert values(records(pairs))[2] == pytest.approx(lead / math.sqrt(untied * 20 * 20))
    margin = estimates(records(pairs))[0]
    assert margin.value == pytest.approx(chosen.mean() - rejected.mean())
    interval = stats.ttest_rel(chosen, rejected).confidence_interval()
    assert margin.interval == pytest.approx(tuple(interval))
    repeated = [replace(row, prompt=str(at)) for at, row in enumerate(records(pairs))] * 16
    assert estimates(repeated)[0].interval == pytest.approx(margin.interval)


def test_a_perfect_model_has_a_tau_of_about_071():
    perfect = records((1000 + n, n) for n in range(500))
    assert values(perfect)[2] == pytest.approx(0.71, abs=0.005)


def test_calibration_by_hand():
    # Sure to 0.75 and right once in two; sure to 1 and right; a tie.
    pairs = [(math.log(3), 0), (0, math.log(3)), (900, 0), (2, 2)]
    assert scores.calibration_error(records(pairs)) == pytest.approx(2 * 0.25 / 4)


def test_only_a_model_whose_odds_are_true_is_calibrated():
    random = np.random.default_rng(0)
    lead = random.normal(0, 1.5, 10_000)
    margins = np.where(random.random(lead.size) < 1 / (1 + np.exp(-lead)), lead, -lead)
    assert scores.calibration_error(records((m, 0) for m in margins)) < 0.02
    assert scores.calibration_error(records((5 * m, 0) for m in margins)) > 0.15


@pytest.mark.filterwarnings("error")
def test_what_is_undefined_is_none():
    judged = [Record("", "", "", {}, {}, (Grade.of(Outcome.CORRECT),))]
    assert values(judged) == [None] * 4
    assert values(records([(1, 1)] * 3)) == [0, 0, None, None]
    assert values(records([(2, 1)]))[2:] == [1, 1]
    assert values(records([(1e308, -1e308)]))[0] is None
    assert estimates(records([(2, 1)] * 3))[0].interval is None


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 7)), min_size=1, max_size=60))
def test_tau_and_its_p_value_equal_scipys(pairs):
    expected = stats.kendalltau(np.transpose(pairs).ravel(), np.repeat([1, 0], len(pairs)))
    found = [math.nan if value is None else value for value in values(records(pairs))[2:]]
    assert found == pytest.approx(list(expected), rel=1e-10, nan_ok=True)


def _auroc(truths, scores):
    passes, fails = scores[truths == 1], scores[truths == 0]
    return stats.mannwhitneyu(passes, fails).statistic / len(passes) / len(fails)


def _kappa(truths, passed):
    chance = truths.mean() * passed.mean() + (1 - truths.mean()) * (1 - passed.mean())
    return ((truths == passed).mean() - chance) / (1 - chance)


@pytest.mark.parametrize(
    ("fit", "reference", "levels"),
    [
        (pearson, lambda x, y: stats.pearsonr(x, y).statistic, (5, 40)),
        (spearman, lambda x, y: stats.spearmanr(x, y).statistic, (5, 40)),
        (kendall_tau, lambda x, y: stats.kendalltau(x, y).statistic, (5, 40)),
        (kendall_tau, lambda x, y: stats.kendalltau(x, y).statistic, (900, 37)),
        (auroc, _auroc, (2, 7)),
        (kappa, _kappa, (2, 2)),
        (precision, lambda x, y: x[y == 1].mean(), (2, 2)),
        (mean_absolute_error, lambda x, y: np.abs(x - y).mean(), (5, 7)),
    ],
)
def test_a_fit_gives_the_value_and_how_far_each_row_moves_it(fit, reference, levels):
    latent = np.random.default_rng(0).multivariate_normal([0.4, 0], [[1, 0.6], [0.6, 1]], 1000)
    x, y = np.floor(stats.norm.cdf(latent) * levels).T
    found = fit(x, y)
    assert found.value == pytest.approx(reference(x, y), abs=1e-12)
    assert found.influence.sum() == pytest.approx(0, abs=1e-12)
    moved = [found.value - reference(np.delete(x, at), np.delete(y, at)) for at in range(12)]
    assert found.influence[:12] == pytest.approx(moved, rel=0.03, abs=1e-5)


def test_the_mean_and_spread_of_several_scores_per_sample():
    groups = [[1.0, 2.0], [], [3.0, 9.0, 4.0]]
    assert mean(groups).value == 3.8
    assert mean(groups).influence == pytest.approx([-4.6 / 5, 0, 4.6 / 5])
    assert standard_deviation(groups).value == pytest.approx(np.std([1, 2, 3, 9, 4], ddof=1))


# Few values, so that most groups have ties.
GROUPS = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), min_size=1, max_size=7)


@given(GROUPS, st.data())
def test_best_of_n_equals_the_mean_over_every_draw(group, data):
    n = data.draw(st.integers(1, len(group)))
    expected = fmean(
        fmean(label for score, label in drawn if score == max(drawn)[0])
        for drawn in combinations(group, n)
    )
    assert best_of_n(*zip(*group, strict=True), n) == pytest.approx(expected)


@given(GROUPS)
def test_within_prompt_auc_equals_the_mean_over_every_pair(group):
    wins = [(a > b) + (a == b) / 2 for a, x in group for b, y in group if x > y]
    found = within_prompt_auc(*zip(*group, strict=True))
    assert found == (pytest.approx(fmean(wins)) if wins else None)
