"""95% intervals whose unit is the prompt. Samples that share a prompt are one cluster."""

import copy
import math
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy
from numpy.typing import NDArray

from rmtests.stats.metrics import FRACTION, Bounds, Combine

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Mask = NDArray[np.bool_]

# The chance in each tail of a 95% interval.
TAIL = 0.025


class Clusters:
    """Samples grouped by prompt. `weights` is each sample's weight, if they are not all equal."""

    def __init__(self, prompts: Ints, weights: Floats | None = None) -> None:
        self.samples = len(prompts)
        # The distinct prompts, and for each sample the index of its prompt among them.
        self.prompts, self.index = prompts, np.arange(self.samples)
        if (prompts[1:] <= prompts[:-1]).any():
            self.prompts, self.index = np.unique(prompts, return_inverse=True)
        self.shared = len(self.prompts) < self.samples
        sizes = np.bincount(self.index, weights).astype(float)
        total = max(1, self.samples) if weights is None else 1
        self.weights = sizes / total
        self.count = int(np.count_nonzero(sizes))
        # Kish's effective number: this many prompts of equal size would be as informative.
        self.effective = total**2 / float(sizes @ sizes) if self.count else 0.0

    def merged(self, max_groups: int) -> Self:
        """The prompts merged into at most `max_groups` groups. The effective number is kept."""
        other = copy.copy(self)
        other.index, other.count = self.index % max_groups, min(self.count, max_groups)
        groups = np.arange(len(self.weights)) % max_groups
        other.weights = np.bincount(groups, self.weights).astype(float)
        return other

    @cached_property
    def dominant_count(self) -> float:
        """The number of prompts, if all were as large as those that dominate the variance."""
        sizes = np.bincount(self.index).astype(float)
        return float(sizes.sum() * (sizes**2).sum() / (sizes**3).sum())

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.index, values).astype(float)

    def means(self, values: Floats) -> Floats:
        return self.totals(values) / np.bincount(self.index)

    def leverage(self) -> Floats:
        """A factor for each deviation, since a large prompt pulls the estimate towards itself."""
        return np.asarray((1 - 1 / self.count) / np.maximum(1 - self.weights, 1e-9))

    def deviations(self, influence: Floats) -> Floats:
        """Each prompt's influence on an estimate, from each sample's."""
        return self.totals(influence) * self.leverage()

    def variance(self, influence: Floats) -> float:
        return float(np.square(self.deviations(influence)).sum())


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def clopper_pearson(mean: float, size: float, limits: Bounds = FRACTION) -> Interval:
    """The Clopper-Pearson interval of a fraction of `size` trials, scaled to `limits`."""
    hits, misses = mean * size, (1 - mean) * size
    low = float(scipy.special.betaincinv(hits, misses + 1, TAIL)) if hits > 0 else 0.0
    high = float(scipy.special.betaincinv(hits + 1, misses, 1 - TAIL)) if misses > 0 else 1.0
    bottom, top = limits
    return Interval(*(bottom + fraction * (top - bottom) for fraction in (mean, low, high)))


def as_fractions(values: Floats, limits: Bounds) -> Floats:
    return (values - limits[0]) / (limits[1] - limits[0])


def effective_size(clusters: Clusters, mean: float, squares: float) -> float:
    """How many coin flips are as informative as these prompts, whose values are from 0 to 1.

    `squares` is the sum of the prompts' squared deviations, each weighted by its size. For prompts
    of equal size that all give 0 or 1, the result is their number.
    """
    return max(clusters.effective, _coin_flips(clusters.dominant_count, mean, squares))


def _coin_flips(count: float, mean: float, squares: float) -> float:
    # A 0 and a 1 are added to the values, so that a few equal ones do not look certain.
    padded_mean = (count * mean + 1) / (count + 2)
    padded_squares = (
        squares + count * (mean - padded_mean) ** 2 + padded_mean**2 + (1 - padded_mean) ** 2
    )
    return count * ((count + 2) * padded_mean * (1 - padded_mean) / padded_squares)


def mean_interval(
    values: Floats, limits: Bounds | None, clusters: Clusters | None = None
) -> Interval:
    """The mean of one or more samples. Its ends are NaN for a single prompt without limits."""
    count = len(values)
    clusters = clusters or Clusters(np.arange(count))
    mean = math.fsum(values.tolist()) / count
    if limits is None:
        return student_interval(mean, (values - mean) / count, clusters)
    fractions = as_fractions(values, limits)
    fraction = float(fractions.mean())
    squares = clusters.dominant_count**2 * clusters.variance((fractions - fraction) / count)
    size = effective_size(clusters, fraction, squares)
    return clopper_pearson(fraction, size, limits)._replace(value=mean)


def bounded_interval(
    value: float, influence: Floats, clusters: Clusters, limits: Bounds
) -> Interval:
    """Clopper-Pearson over a statistic's range, for the number of coin flips with its variance."""
    width = limits[1] - limits[0]
    fraction = min(max((value - limits[0]) / width, 0.0), 1.0)
    squares = clusters.effective**2 * clusters.variance(influence / width)
    size = _coin_flips(clusters.effective, fraction, squares)
    return clopper_pearson(fraction, size, limits)._replace(value=value)


def student_interval(
    value: float,
    influence: Floats,
    clusters: Clusters,
    max_df: float = math.inf,
    added_variance: float = 0.0,
) -> Interval:
    """Student's t interval. `max_df` limits its degrees of freedom."""
    if clusters.count < 2:
        return Interval(value, math.nan, math.nan)
    variance = clusters.variance(influence) * clusters.count / (clusters.count - 1)
    df = max(1.0, min(clusters.effective - 1, clusters.count - 1, max_df))
    half_width = float(scipy.special.stdtrit(df, 1 - TAIL)) * math.sqrt(variance + added_variance)
    return Interval(value, value - half_width, value + half_width)


def log_interval(value: float, influence: Floats, clusters: Clusters) -> Interval:
    """Student's interval of the logarithm, for a positive and skewed statistic such as an error."""
    squares = clusters.deviations(influence / value) ** 2
    # Satterthwaite's degrees of freedom, which are few if a few prompts make most of the variance.
    df = 2 * squares.sum() ** 2 / (squares.var() * len(squares)) if squares.var() else math.inf
    # A small sample often has no large value, so one prompt of twice the value is added.
    _, low, high = student_interval(0.0, influence / value, clusters, df, clusters.effective**-2)
    return Interval(value, value * float(np.exp(low)), value * float(np.exp(high)))


def combined_interval(
    terms: Sequence[Interval], clusters: Sequence[Clusters], combine: Combine
) -> Interval:
    """The interval of an increasing function of the terms, by propagation of their errors."""
    values, lows, highs = (list(side) for side in zip(*terms, strict=True))
    correlations = _correlations(clusters)
    low, high = (_combined_end(values, ends, combine, correlations) for ends in (lows, highs))
    return Interval(combine(values), low, high)


def _correlations(terms: Sequence[Clusters]) -> Floats | None:
    """The terms' correlations, if all samples of a prompt were alike. None if all are 0."""
    if not (together := Clusters(np.concatenate([term.prompts for term in terms]))).shared:
        return None
    rows = np.repeat(np.arange(len(terms)), [term.count for term in terms])
    weights = np.concatenate([term.weights * math.sqrt(term.effective) for term in terms])
    by_term = scipy.sparse.csr_array((weights, (rows, together.index)))
    return np.asarray((by_term @ by_term.T).toarray())


def _combined_end(
    values: list[float], ends: list[float], combine: Combine, correlations: Floats | None
) -> float:
    centre, corner = combine(values), combine(ends)
    # A term's error is measured with the others at their values and at their ends, because a
    # harmonic mean of two zeros does not move until both terms do.
    errors = [
        max(
            abs(combine([*values[:k], ends[k], *values[k + 1 :]]) - centre),
            abs(corner - combine([*ends[:k], values[k], *ends[k + 1 :]])),
        )
        for k in range(len(values))
    ]
    if correlations is None:
        half_width = math.hypot(*errors)
    else:
        half_width = math.sqrt(correlations @ errors @ errors)
    if math.isnan(corner) or half_width >= abs(corner - centre):
        return corner
    return centre + math.copysign(half_width, corner - centre)
