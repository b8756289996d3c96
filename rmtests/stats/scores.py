"""Statistics of scores: against labels, between the two sides of pairs, and within a group."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Sequence
from functools import partial
from itertools import chain, groupby
from operator import itemgetter
from statistics import fmean

import numpy as np

from rmtests.core.samples import Record
from rmtests.stats.intervals import Floats, Ints, Mask
from rmtests.stats.metrics import (
    CORRELATION,
    FRACTION,
    UNBOUNDED,
    Bounds,
    Fit,
    Scope,
    Statistic,
    UndefinedError,
)

# Scores that agree in this many digits are tied, so that a rounding error never picks a winner.
DIGITS = 12
TOLERANCE = 10.0**-DIGITS
# Any two points lie on a line.
_MIN_SAMPLES_TO_CORRELATE = 3
_CONFIDENCE_BINS = 10
NEEDS_BOTH_LABELS = "it needs both passes and fails among the labels."


def with_ties_exact(scores: Floats) -> Floats:
    """Scores that differ by a rounding error all become the lowest of them. NaN stays."""
    order = np.argsort(scores)
    rising = scores[order]
    starts = np.ones(len(scores), bool)
    starts[1:] = ~(np.diff(rising) <= TOLERANCE * np.maximum(abs(rising[1:]), abs(rising[:-1])))
    merged = np.empty(len(scores))
    merged[order] = rising[starts][np.cumsum(starts) - 1]
    return merged


def average_ranks(values: Floats) -> Floats:
    """Ranks from 1, where equal values share their mean rank."""
    return total_below(values, np.ones(len(values))) + 0.5


def total_below(values: Floats, amounts: Floats) -> Floats:
    """For each value, the total amount of all lower values plus half that of equal ones."""
    index = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(index, amounts)
    return np.asarray(np.cumsum(totals) - totals / 2, float)[index]


def tie_sizes(values: Floats) -> Floats:
    """How often each distinct value occurs."""
    return np.unique(values, return_counts=True)[1].astype(float)


def untied_pairs(sizes: Floats) -> float:
    """The number of pairs of different values, from `tie_sizes`."""
    return float(sizes.sum() ** 2 - sizes @ sizes) / 2


# Statistics of arrays. Each gives its influence function too, from which its interval follows in
# one pass, where a bootstrap would take hundreds. Each raises `UndefinedError` if it has no value.


def mean(samples: Sequence[Sequence[float]]) -> Fit:
    """The mean of all numbers, where each sample gives any number of them."""
    values = _pooled(samples)
    return _fit_by_sample(values.mean(), values - values.mean(), samples)


def standard_deviation(samples: Sequence[Sequence[float]]) -> Fit:
    """The standard deviation of all numbers, where each sample gives any number of them."""
    values = _pooled(samples)
    if len(values) < 2:
        raise UndefinedError("it needs at least 2 scores.")
    value, squares = values.std(ddof=1), (values - values.mean()) ** 2
    return _fit_by_sample(value, (squares - squares.mean()) / (2 * value or 1), samples)


def _pooled(samples: Sequence[Sequence[float]]) -> Floats:
    values = np.fromiter(chain.from_iterable(samples), float)
    if not len(values):
        raise UndefinedError("there are no scores.")
    return values


def _fit_by_sample(value: float, deviations: Floats, samples: Sequence[Sequence[float]]) -> Fit:
    sizes = np.fromiter(map(len, samples), int)
    influence = np.bincount(np.repeat(np.arange(len(sizes)), sizes), deviations, len(sizes))
    return Fit(value, influence / len(deviations), sizes / len(deviations))


def mean_of_rows(values: Floats, rows: Mask) -> Fit:
    value, weights = float(values[rows].mean()), rows / rows.sum()
    return Fit(value, (values - value) * weights, weights)


def precision(labels: Floats, passed: Floats) -> Fit:
    if not passed.any():
        raise UndefinedError("the model passed no response.")
    return mean_of_rows(labels, passed == 1)


def kappa(labels: Floats, passed: Floats) -> Fit:
    """Cohen's kappa between two arrays of 0 and 1."""
    count, p, q = len(labels), labels.mean(), passed.mean()
    agreed, beyond_chance = labels == passed, p * (1 - q) + (1 - p) * q
    if not 0 < p < 1:
        raise UndefinedError(NEEDS_BOTH_LABELS)
    value = 1 - (1 - agreed.mean()) / beyond_chance
    on_chance = (2 * q - 1) * (labels - p) + (2 * p - 1) * (passed - q)
    influence = (agreed - agreed.mean() - (1 - value) * on_chance) / (count * beyond_chance)
    # With a rare class, one error moves kappa as far as it would among fewer, balanced rows.
    weights = np.full(count, 1 / (count * math.sqrt(min(4 * p * (1 - p), 2 * beyond_chance))))
    return Fit(value, influence, weights)


def auroc(labels: Floats, scores: Floats) -> Fit:
    """The fraction of (pass, fail) pairs that are in the right order. A tie counts half."""
    passes, fails = labels.sum(), (1 - labels).sum()
    if not passes or not fails:
        raise UndefinedError(NEEDS_BOTH_LABELS)
    # DeLong's placements: the fraction of the other class against which each row is in order.
    in_order = np.where(
        labels, total_below(scores, 1 - labels) / fails, total_below(-scores, labels) / passes
    )
    value, weights = in_order @ labels / passes, np.where(labels, 1 / passes, 1 / fails)
    return Fit(value, (in_order - value) * weights, weights)


def mean_absolute_error(labels: Floats, scores: Floats) -> Fit:
    errors = np.abs(scores - labels)
    return Fit(errors.mean(), (errors - errors.mean()) / len(errors))


def pearson(labels: Floats, scores: Floats) -> Fit:
    _check_spread(labels, scores)
    x, y = ((side - side.mean()) / side.std() for side in (labels, scores))
    value = np.clip((x * y).mean(), -1, 1)
    return Fit(value, (x * y - value * (x**2 + y**2) / 2) / len(x))


def spearman(labels: Floats, scores: Floats) -> Fit:
    ranks = average_ranks(labels), average_ranks(scores)
    value, influence, _ = pearson(*ranks)
    x, y = ((side - side.mean()) / side.std() for side in ranks)
    for own, other, side in ((x, y, ranks[0]), (y, x, ranks[1])):
        # A row also raises the rank of each row above it.
        shift = total_below(-side, other - value * own) / (len(side) * side.std())
        influence = influence + shift - shift.mean()
    return Fit(value, influence)


def kendall_tau(labels: Floats, scores: Floats) -> Fit:
    """Kendall's tau-b."""
    _check_spread(labels, scores)
    x, y = (np.unique(side, return_inverse=True)[1] for side in (labels, scores))
    # For each row, the number of rows that it is not tied with.
    untied_x, untied_y = (len(side) - np.bincount(side)[side] for side in (x, y))
    lead = _concordance(*sorted((x, y), key=np.max))
    pairs = math.sqrt(float(untied_x.sum()) * float(untied_y.sum()))
    value = lead.sum() / pairs
    return Fit(
        value, 2 * lead / pairs - value * (untied_x / untied_x.sum() + untied_y / untied_y.sum())
    )


def _check_spread(labels: Floats, scores: Floats) -> None:
    if len(labels) < _MIN_SAMPLES_TO_CORRELATE:
        raise UndefinedError(f"it needs at least {_MIN_SAMPLES_TO_CORRELATE} samples.")
    for name, side in (("labels", labels), ("scores", scores)):
        if side.min() == side.max():
            raise UndefinedError(f"the {name} are all the same.")


def _concordance(x: Ints, y: Ints) -> Floats:
    """For each row, its concordant minus its discordant pairs. Both arrays are ranks from 0.

    scipy gives only the sum. Each pair is counted at the highest bit in which its `x` differ.
    """
    lead, width = np.zeros(len(x)), int(y.max()) + 1
    for bit in range(int(x.max()).bit_length()):
        order = np.argsort((x >> bit) * width + y)
        half, own = x[order] >> bit, y[order]
        find, other = (half * width + own).searchsorted, (half ^ 1) * width
        below, above = find(other + own) - find(other), find(other + width) - find(other + own + 1)
        lead[order] += np.where(half & 1, below - above, above - below)
    return lead


# Bounds on those statistics, for all values of the missing scores. A missing score is NaN, and lies
# within `scale`. Each function raises `UndefinedError` if the known scores give no bounds.


def spearman_bounds(labels: Floats, scores: Floats, _scale: Bounds) -> Bounds:
    # The numerator is a sum over pairs: half their distance in label rank, signed by their order.
    known, ranks = ~np.isnan(scores), average_ranks(labels)
    order = average_ranks(scores[known])
    total = float((order - order.mean()) @ ranks[known])
    unknown = (_sum_of_distances(ranks) - _sum_of_distances(ranks[known])) / 2
    count = float(len(labels))
    spreads = [(count**3 - (ties**3).sum()) / 12 for ties in _extreme_ties(scores)]
    return _correlation_bounds(total, unknown, count * ranks.var(), spreads)


def kendall_tau_bounds(labels: Floats, scores: Floats, _scale: Bounds = UNBOUNDED) -> Bounds:
    known = ~np.isnan(scores)
    by_label, known_by_label, known_by_score = (
        untied_pairs(tie_sizes(values)) for values in (labels, labels[known], scores[known])
    )
    tau = kendall_tau(labels[known], scores[known]).value
    total = tau * math.sqrt(known_by_label * known_by_score)
    spreads = [untied_pairs(ties) for ties in _extreme_ties(scores)]
    return _correlation_bounds(total, by_label - known_by_label, by_label, spreads)


def pearson_bounds(labels: Floats, scores: Floats, scale: Bounds) -> Bounds:
    known, centred = ~np.isnan(scores), labels - labels.mean()
    (lowest, highest), centre = _finite_scale(scale), scores[known].mean()
    total = float(centred @ np.where(known, scores, (lowest + highest) / 2))
    unknown = np.abs(centred[~known]).sum() * (highest - lowest) / 2
    min_spread = float(np.square(scores[known] - centre).sum())
    max_spread = min_spread + (~known).sum() * max(centre - lowest, highest - centre) ** 2
    return _correlation_bounds(total, unknown, float(centred @ centred), [min_spread, max_spread])


def mean_absolute_error_bounds(labels: Floats, scores: Floats, scale: Bounds) -> Bounds:
    nearest = np.clip(labels, *_finite_scale(scale))
    farthest = np.where(labels > sum(scale) / 2, *scale)
    best, worst = (np.where(np.isnan(scores), fill, scores) for fill in (nearest, farthest))
    return float(np.abs(best - labels).mean()), float(np.abs(worst - labels).mean())


def _finite_scale(scale: Bounds) -> Bounds:
    if not math.isfinite(scale[1] - scale[0]):
        raise UndefinedError("a missing score could be of any size.")
    return scale


def _correlation_bounds(
    total: float, unknown: float, label_spread: float, score_spreads: list[float]
) -> Bounds:
    """Bounds on a correlation whose numerator is within `unknown` of `total`."""
    if min(label_spread, *score_spreads) <= 0:
        raise UndefinedError("the scores could all be the same.")
    ends = [
        end / math.sqrt(label_spread * spread)
        for end in (total - unknown, total + unknown)
        for spread in score_spreads
    ]
    return max(-1.0, min(ends)), min(1.0, max(ends))


def _extreme_ties(scores: Floats) -> list[Floats]:
    """The sizes of the ties if no missing score is tied, and if all join the largest tie."""
    sizes, missing = np.sort(tie_sizes(scores[~np.isnan(scores)])), np.isnan(scores).sum()
    return [np.append(sizes, np.ones(missing)), np.append(sizes[:-1], sizes[-1] + missing)]


def _sum_of_distances(values: Floats) -> float:
    return float(np.sort(values) @ (2 * np.arange(len(values)) - len(values) + 1))


def statistics(scope: Scope) -> list[Statistic]:
    """The statistics of pairs. They read the measures `chosen` and `rejected`."""
    fraction = partial(Statistic, scope, interval=None, limits=FRACTION, percentage=False)
    return [
        Statistic(scope, "margin", _margin),
        fraction("calibration_error", calibration_error, bounds=_calibration_bounds),
        Statistic(
            scope, "kendall_tau", _pooled_tau, None, limits=CORRELATION, bounds=_pooled_tau_bounds
        ),
        fraction("p_value", _pooled_tau_p_value),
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


def within_prompt_auc(scores: Sequence[float | None], labels: Sequence[float]) -> float | None:
    """The fraction of differently labelled pairs that are in the right order. A tie counts half.

    A pair that lacks a score is wrong. None if all labels are equal.
    """
    lower: list[float] = []
    right, pairs, seen = 0.0, 0, 0
    by_label = sorted(zip(labels, scores, strict=True), key=itemgetter(0))
    for _, equals in groupby(by_label, itemgetter(0)):
        block = [score for _, score in equals]
        known = [score for score in block if score is not None]
        right += sum(bisect_left(lower, score) + bisect_right(lower, score) for score in known) / 2
        pairs += seen * len(block)
        seen += len(block)
        for score in known:
            insort(lower, score)
    return right / pairs if pairs else None


def best_of_n(scores: Sequence[float], labels: Sequence[float], n: int) -> float:
    """The expected label of the top-scored of n responses, drawn without replacement."""
    draws, below, parts = math.comb(len(scores), n), 0, []
    for _, tied in groupby(sorted(zip(scores, labels, strict=True)), itemgetter(0)):
        block = [label for _, label in tied]
        wins = math.comb(below + len(block), n) - math.comb(below, n)
        parts.append(wins / draws * fmean(block))
        below += len(block)
    return math.fsum(parts)


def is_flat(scores: Sequence[float]) -> bool:
    """Whether all scores are equal, so that GRPO gets no gradient from the group."""
    return min(scores) == max(scores)
