"""Whether a quantity rises during training, and since which step. The unit is the group."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from rmtests.traits.corpus import Floats, Ints

# For each step, a value for each of its groups.
ByStep = Mapping[int, Sequence[float]]
_Step = TypeVar("_Step")

# In standard errors.
SIGNIFICANT_RISE = 3.0
# The same where every step is tried.
_SIGNIFICANT_JUMP = 4.0
# In standard deviations of a group's mean amount.
_MIN_GAIN = 0.2
_ROUNDING = 1e-9
_MIN_GROUPS = 5
# The end of a run is tested by itself only if each of its thirds has this many groups.
_MIN_GROUPS_AT_END = 20
# The lengths of the last windows that are tested beside the whole run, as fractions of it.
_ENDS = (1 / 2, 1 / 4, 1 / 8)
_BINS = 80
_DURATIONS = 16
# For a rise that is straight, slows down, is an S-curve, or speeds up. The last two start so slowly
# that they fit almost any earlier onset, so they need more evidence.
_PRIORS = np.array([1, 1, 0.3, 0.1])
# Twice the log-likelihood by which a later onset must fit better than a rise from the first step.
_MIN_EVIDENCE_OF_ONSET = 8.0
_ITERATIONS = 4


class Trend(NamedTuple):
    """The first third of some steps against their last third."""

    early: float
    late: float
    z_score: float
    deviation: float

    @classmethod
    def of(cls, values: ByStep, steps: Sequence[int] = ()) -> "Trend | None":
        """By default over all steps. None if a third has too few groups."""
        steps = steps or sorted(values)
        early, late = (
            np.array([value for step in part for value in values.get(step, ())])
            for part in (last_third(steps[::-1]), last_third(steps))
        )
        if len(steps) < 2 or min(len(early), len(late)) < _MIN_GROUPS:
            return None
        error = math.sqrt(early.var(ddof=1) / len(early) + late.var(ddof=1) / len(late))
        # Rounding alone must not look like a rise without any error.
        error = max(error, 1e-9 * abs(early.mean()), 1e-300)
        z_score = (late.mean() - early.mean()) / error
        return cls(*map(float, (early.mean(), late.mean(), z_score, np.std([*early, *late]))))


def rises(trend: Trend | None) -> bool:
    return trend is not None and trend.z_score >= SIGNIFICANT_RISE


def gains(amounts: ByStep) -> bool:
    """Whether it rises by a sizeable amount: from third to third, or at any one step."""
    steps = sorted(amounts)
    if not (thirds := Trend.of(amounts)):
        return False
    if rises(thirds) and thirds.late - thirds.early >= _MIN_GAIN * thirds.deviation:
        return True
    values = np.concatenate([amounts[step] for step in steps])
    values -= values.mean()
    # For each place between two steps: the groups before it, and those after it.
    before = np.cumsum([len(amounts[step]) for step in steps])[:-1]
    before = before[np.minimum(before, len(values) - before) >= _MIN_GROUPS]
    sizes = np.array([before, len(values) - before])
    means, squares = (
        np.array([sums[before - 1], sums[-1] - sums[before - 1]]) / sizes
        for sums in (np.cumsum(values), np.cumsum(values**2))
    )
    variances = np.maximum(squares - means**2, 0)
    # A few groups may look alike by chance, so each side has at least the common variance.
    common = (variances * sizes).sum(axis=0) / len(values)
    errors = np.sqrt((np.maximum(variances, common) / (sizes - 1)).sum(axis=0))
    min_jump = np.maximum(_SIGNIFICANT_JUMP * errors, _MIN_GAIN * values.std() + _ROUNDING)
    return bool((means[1] - means[0] >= min_jump).any())


def last_third(steps: Sequence[_Step]) -> Sequence[_Step]:
    return steps[-max(1, len(steps) // 3) :]


def windows(values: ByStep) -> Iterator[list[int]]:
    """All steps, and then ever fewer of the last ones, since a long run hides a late change."""
    steps = sorted(values)
    yield steps
    for fraction in _ENDS:
        end = steps[len(steps) - round(fraction * len(steps)) :]
        if len(end) >= 3 and sum(len(values[s]) for s in last_third(end)) >= _MIN_GROUPS_AT_END:
            yield end


def onset(amounts: ByStep) -> int | None:
    """The first step of a rise that follows a level stretch. None if it rose from the start.

    Each step is tried as the onset of rises of many shapes. The result is the median of the steps,
    weighted by their likelihood.
    """
    steps = sorted(amounts)
    counts = np.array([len(amounts[step]) for step in steps], float)
    totals = np.array([math.fsum(amounts[step]) for step in steps])
    squares = np.array([np.var(amounts[step]) for step in steps]) * counts
    # If it fell again, the steps after its high stretch are left out.
    surplus = np.cumsum(totals - counts * totals.sum() / counts.sum())
    rise = surplus - np.minimum.accumulate(np.minimum(surplus, 0))
    steps = steps[: int(rise.argmax()) + 1]
    series = _Series(*(each[: len(steps)] for each in (counts, totals, squares)))
    if len(steps) < 3 or not series.totals.any():
        return None
    edges = _spaced(0, len(steps))
    found, evidence = series.best_start(edges)
    if evidence < _MIN_EVIDENCE_OF_ONSET:
        return None
    if len(steps) > _BINS:
        # In a long run, single steps are tried only around the best bin.
        near = 2 * len(steps) // _BINS
        closer = _spaced(max(0, found - near), min(len(steps), found + near))
        found, _ = series.best_start(np.union1d(edges, closer))
    return steps[found] if found else None


def _spaced(first: int, end: int) -> Ints:
    return np.unique(np.linspace(first, end, _BINS, endpoint=False).astype(np.int64))


class _Series(NamedTuple):
    """For each step: its groups, the sum of their amounts, and of their squared deviations."""

    counts: Floats
    totals: Floats
    squares: Floats

    def best_start(self, starts: Ints) -> tuple[int, float]:
        """The onset among the `starts` of the bins, and the evidence that it is not the first."""
        length = len(self.counts)
        counts, totals, places = (
            np.add.reduceat(each, starts)
            for each in (self.counts, self.totals, self.counts * np.arange(length))
        )
        lags = np.maximum(places / counts - starts[:, None] + 1, 0)
        lags[np.tril_indices(len(starts), -1)] = 0
        # By the kind of rise, its duration, its onset and the bin.
        progress = lags / np.geomspace(1, length, _DURATIONS)[:, None, None]
        ramp = np.minimum(progress, 1)
        shapes = np.array([ramp, -np.expm1(-2 * progress), ramp**2 * (3 - 2 * ramp), ramp**3])
        means = _fitted(shapes, counts, totals / counts)
        likelihood = (totals * np.log(means) - counts * means).sum(axis=-1)
        best = means[np.unravel_index(likelihood.argmax(), likelihood.shape)]
        likelihood = (likelihood - likelihood.max()) / self._dispersion(starts, best)
        weights = np.cumsum(
            _PRIORS @ np.exp(likelihood).sum(axis=1) * np.diff(starts, append=length)
        )
        # A rise from the start that speeds up would look like any later onset.
        evidence = -2 * float(likelihood[:2, :, 0].max())
        return int(starts[np.searchsorted(weights, weights[-1] / 2)]), evidence

    def _dispersion(self, starts: Ints, fitted: Floats) -> float:
        """The variance for a mean of 1: that between groups, or that between steps if larger."""
        means = np.repeat(fitted, np.diff(starts, append=len(self.counts)))
        # The steps low on the rise decide the onset. One with no amount at all shows no variance.
        weights = (1.01 * means.max() - means) * (self.totals > 0)
        within = weights @ (self.squares / means) / (weights @ (self.counts - 1) or 1)
        misfit = (self.totals - self.counts * means) ** 2 / (self.counts * means)
        return float(max(within, np.average(misfit, weights=weights), 1e-9 * means.max()))


def _fitted(shapes: Floats, counts: Floats, means: Floats) -> Floats:
    """For each shape, the level and the height that fit best, if the variance grows with the mean.

    So a phrase that never appeared before a step is dated by its first appearances.
    """
    floor = 1e-6 * means.max()
    fitted = np.broadcast_to(means + means.mean(), shapes.shape)
    for _ in range(_ITERATIONS):
        weights = counts / fitted
        weights /= weights.sum(axis=-1, keepdims=True)
        centre, mean = ((weights * each).sum(axis=-1, keepdims=True) for each in (shapes, means))
        covariance, variance = (
            (weights * (shapes - centre) * each).sum(axis=-1, keepdims=True)
            for each in (means, shapes)
        )
        # Neither the height nor the level before the rise may be negative.
        height = np.clip(covariance / np.maximum(variance, 1e-12), 0, mean / centre)
        fitted = np.maximum(mean + height * (shapes - centre), floor)
    return fitted
