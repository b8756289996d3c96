"""Statistics of arrays. Each gives its influence function too, from which its interval follows in
one pass, where a bootstrap would take hundreds. Each raises `UndefinedError` if it has no value.
"""

import math
from collections.abc import Sequence
from itertools import chain

import numpy as np

from rmtests.stats.clusters import Floats, Ints
from rmtests.stats.metrics import UNBOUNDED, Bounds, Fit, UndefinedError
from rmtests.stats.ties import average_ranks, tie_sizes, total_below, untied_pairs

# Any two points lie on a line.
_MIN_SAMPLES_TO_CORRELATE = 3
NEEDS_BOTH_LABELS = "it needs both passes and fails among the labels."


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


def precision(labels: Floats, passed: Floats) -> Fit:
    if not passed.any():
        raise UndefinedError("the model passed no response.")
    value, weights = labels @ passed / passed.sum(), passed / passed.sum()
    return Fit(value, (labels - value) * weights, weights)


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


# Bounds on those statistics, whatever the missing scores had been. A missing score is NaN, and lies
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
