"""Statistics of scores: against labels, between the two sides of pairs, and within a group."""

import math
from collections.abc import Sequence

import numpy as np

from rmtests.core.samples import Record
from rmtests.stats.clusters import Floats
from rmtests.stats.fits import kendall_tau_bounds, mean
from rmtests.stats.metrics import CORRELATION, FRACTION, Bounds, Fit, Scope, Statistic
from rmtests.stats.ties import average_ranks, tie_sizes, untied_pairs

_CONFIDENCE_BINS = 10


def statistics(scope: Scope) -> list[Statistic]:
    """The statistics of pairs. They read the measures `chosen` and `rejected`."""
    return [
        Statistic(scope, "margin", _margin),
        Statistic(
            scope,
            "calibration_error",
            calibration_error,
            interval=None,
            limits=FRACTION,
            percentage=False,
            bounds=_calibration_bounds,
        ),
        Statistic(
            scope, "kendall_tau", _pooled_tau, None, limits=CORRELATION, bounds=_pooled_tau_bounds
        ),
        Statistic(scope, "p_value", _pooled_tau_p_value, None, limits=FRACTION, percentage=False),
    ]


def _pair_scores(records: Sequence[Record]) -> tuple[Floats, Floats]:
    """The scores of the chosen responses, and of the rejected ones."""
    pairs = [g.measures for record in records for g in record.grades if "chosen" in g.measures]
    chosen, rejected = ([pair[side] for pair in pairs] for side in ("chosen", "rejected"))
    return np.array(chosen, float), np.array(rejected, float)


def _count_missing(records: Sequence[Record]) -> int:
    return sum(not grade.outcome.measured for record in records for grade in record.grades)


def _margin(records: Sequence[Record]) -> Fit:
    margins = [
        [g.measures["chosen"] - g.measures["rejected"] for g in r.grades if "chosen" in g.measures]
        for r in records
    ]
    return mean(margins)


@np.errstate(all="ignore")
def calibration_error(records: Sequence[Record]) -> float | None:
    """Expected calibration error, where the sigmoid of a margin is the model's confidence.

    That is what the Bradley–Terry loss trains it to be. A tie is a coin toss, and half right.
    """
    margins = np.subtract(*_pair_scores(records))
    if not margins.size:
        return None
    confidence = 1 / (1 + np.exp(-np.abs(margins)))
    right = (np.sign(margins) + 1) / 2
    bins = np.minimum((confidence * _CONFIDENCE_BINS).astype(int), _CONFIDENCE_BINS - 1)
    return float(np.abs(np.bincount(bins, weights=confidence - right)).sum() / margins.size)


def _calibration_bounds(records: Sequence[Record]) -> Bounds:
    # One pair moves the sum of the bins' errors by 1 at most.
    known, missing = len(_pair_scores(records)[0]), _count_missing(records)
    total = (calibration_error(records) or 0.0) * known
    return max(0.0, total - missing) / (known + missing), (total + missing) / (known + missing)


def _pooled_tau(records: Sequence[Record]) -> float | None:
    """Kendall's tau-b between all scores, and labels of 1 for chosen and 0 for rejected."""
    scores = np.concatenate(_pair_scores(records))
    pairs, untied = len(scores) // 2, untied_pairs(tie_sizes(scores))
    if not untied:
        return None
    return 2 * _excess_rank_sum(average_ranks(scores)) / (pairs * math.sqrt(untied))


def _pooled_tau_p_value(records: Sequence[Record]) -> float | None:
    """The two-sided p-value of tau. With two labels, its test is the Mann-Whitney U test."""
    ranks = average_ranks(np.concatenate(_pair_scores(records)))
    pairs = len(ranks) // 2
    if not pairs or ranks.min() == ranks.max():
        return None
    if pairs == 1:  # The exact value, since both orders of two scores are equally extreme.
        return 1.0
    variance = pairs**2 * ranks.var() / (len(ranks) - 1)
    return math.erfc(abs(_excess_rank_sum(ranks)) / math.sqrt(2 * variance))


def _excess_rank_sum(ranks: Floats) -> float:
    """How far the ranks of the first half, the chosen responses, add up to more than by chance."""
    return float(ranks[: len(ranks) // 2].sum() - ranks.sum() / 2)


def _pooled_tau_bounds(records: Sequence[Record]) -> Bounds:
    missing = np.full(_count_missing(records), np.nan)
    chosen, rejected = (np.append(side, missing) for side in _pair_scores(records))
    return kendall_tau_bounds(np.repeat([1.0, 0.0], len(chosen)), np.append(chosen, rejected))
