"""The paired test: how a metric changed between two models, and whether noise explains that."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import scipy

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.estimates import FittedStatistic, Table, has_gaps
from rmtests.stats.intervals import TAIL, Clusters, Floats, Ints
from rmtests.stats.metrics import (
    FRACTION,
    Bounds,
    Fit,
    Metric,
    Statistic,
    Term,
    UndefinedError,
    why_null,
)

# Differences are rounded to this many parts of the largest, which keeps tenths and ninths exact.
# Differences without such a common divisor are rounded further, which makes counting quicker.
_LATTICE, _COARSE_LATTICE = 2520, 252
# With more prompts that differ, the normal approximation replaces the exact count.
_MAX_COUNTED_EXACTLY = 100
POWER = 0.9
# A statistic's differences are a linear approximation, which is biased towards the observed
# change. In simulations, this many typical differences make up for that.
_SLACK = 0.3
_SLOPE_STEP = 1e-7

_Values = TypeVar("_Values", float, Floats)


class SignFlips:
    """The sign-flip test: how often a drop arises if each prompt's difference has a random sign.

    Between two equally good models, each prompt could as well have gone the other way. On
    differences of 1 and -1, this is McNemar's test.
    """

    def __init__(self, differences: Floats, prompts: Ints | None = None) -> None:
        steps, self.unit = _in_steps(differences, _LATTICE)
        if np.abs(steps).max(initial=0) > _COARSE_LATTICE:
            steps, self.unit = _in_steps(differences, _COARSE_LATTICE)
        changed = np.flatnonzero(steps)
        # Each difference that is not 0, as a whole number of units.
        self.steps, self.prompts = steps[changed], changed if prompts is None else prompts[changed]

    def p_value(self, sign: int = 1, slack: float = 0.0) -> float:
        """The one-sided p-value of a drop, or with a sign of -1 of a gain.

        A sum that is less than `slack` typical steps above the observed one counts as a tie.
        """
        sizes = np.abs(self.steps).astype(float)
        observed = sign * self.steps.sum() + int(slack * typical_size(sizes))
        return float(self.p_values(np.array([min(observed, int(sizes.sum()))]))[0])

    def p_values(self, sums: Ints) -> Floats:
        """The chance that the steps add up to no more than each of these sums."""
        sizes = np.abs(self.steps).astype(float)
        if len(sizes) <= _MAX_COUNTED_EXACTLY:
            return self._distribution[(sums + int(sizes.sum())) // 2]
        # The continuity correction grows if a few large prompts make most of the variance.
        corrected = sums + typical_size(sizes)
        return np.asarray(scipy.special.ndtr(corrected / math.sqrt(sizes @ sizes)))

    def correlation(self, other: "SignFlips") -> float:
        """The correlation of two metrics' differences, or of their signs if that is lower.

        One huge prompt correlates any two metrics that have it, but the others decide their tests.
        """
        _, own, theirs = np.intersect1d(self.prompts, other.prompts, True, True)
        sides = (self.steps, other.steps), (np.sign(self.steps), np.sign(other.steps))
        return min(
            float(a[own] @ b[theirs]) / math.sqrt(float(a @ a) * float(b @ b) or 1)
            for a, b in sides
        )

    @cached_property
    def _distribution(self) -> Floats:
        return np.minimum(1.0, np.cumsum(chances_of_gains(np.abs(self.steps).tolist())))


def _in_steps(differences: Floats, lattice: int) -> tuple[Ints, float]:
    unit = float(np.abs(differences).max(initial=0.0)) / lattice or 1.0
    steps = np.rint(differences / unit).astype(np.intp)
    divisor = int(np.gcd.reduce(steps)) or 1
    return steps // divisor, unit * divisor


def typical_size(sizes: Floats) -> float:
    """The mean size, where each is weighted by its part in the variance."""
    return float((sizes**3).sum() / (sizes @ sizes)) if sizes.any() else 0.0


def chances_of_gains(sizes: Sequence[int]) -> Floats:
    """For each k, the chance that the steps which come up as gains add up to k."""
    chances, reached = np.zeros(sum(sizes) + 1), 1
    chances[0] = 1.0
    for size in sorted(filter(None, sizes)):
        chances[:reached] /= 2
        chances[size : size + reached] += chances[:reached].copy()
        reached += size
    return chances


def limits_of(term: Term) -> Bounds:
    return term.limits or FRACTION


def allowed_drop(metric: Metric | Statistic, margin: float, baseline: _Values) -> _Values | float:
    """The margin in the metric's own unit. For an unbounded one, it is a fraction of `baseline`."""
    return margin if math.isfinite(metric.limits[1] - metric.limits[0]) else margin * abs(baseline)


class Differences(NamedTuple):
    """The prompts of a term or of a whole metric. Each array has a number for each of them."""

    ids: Ints
    # What the prompt adds to the change, and how far that is from what an average one adds.
    differences: Floats
    deviations: Floats
    # The change if it went from the worst to the best.
    weights: Floats


class Paired:
    """A metric for two models on the same samples.

    A `level` is one-sided. For a metric that is tested alone, it is one tail of the 95% interval.
    """

    def __init__(
        self,
        metric: Metric | Statistic,
        baseline: float,
        value: float,
        samples: int,
        prompts: Differences,
    ) -> None:
        self.metric, self.baseline, self.value, self.samples = metric, baseline, value, samples
        # Sums of ninths land a rounding error away from a margin that they equal.
        self.change = round(value - baseline, 12)
        self.prompts, self.by_prompt = len(prompts.weights), prompts
        self._sign = -1 if metric.lower_is_better else 1
        self._variance = float(prompts.deviations @ prompts.deviations)
        self._range = metric.limits[1] - metric.limits[0]

    @classmethod
    def of(
        cls,
        metric: Metric,
        before: Sequence[Floats],
        after: Sequence[Floats],
        prompts: Sequence[Ints],
    ) -> "Paired | None":
        """Compare one array per term, over the samples that have a value on both sides.

        None if a term has no such sample.
        """
        kept = [~np.isnan(old + new) for old, new in zip(before, after, strict=True)]
        if not kept or not all(each.any() for each in kept):
            return None
        olds, news = (
            [values[each] for values, each in zip(side, kept, strict=True)]
            for side in (before, after)
        )
        owners = [ids[each] for ids, each in zip(prompts, kept, strict=True)]
        means = [[float(v.sum()) / len(v) for v in side] for side in (olds, news)]
        slopes, terms = _slopes(metric, list(map(len, olds)), *means), []
        for term, slope, old, new, own in zip(
            metric.terms, slopes, olds, news, owners, strict=True
        ):
            clusters, moved = Clusters(own), (new - old) * slope / len(old)
            bottom, top = limits_of(term)
            deviations = clusters.deviations(moved - moved.mean())
            weights = clusters.weights * slope * (top - bottom)
            terms.append(Differences(clusters.prompts, clusters.totals(moved), deviations, weights))
        # A prompt that is in several terms is still one piece of evidence.
        ids, *arrays = map(np.concatenate, zip(*terms, strict=True))
        together = Clusters(ids)
        merged = Differences(together.prompts, *map(together.totals, arrays))
        baseline, value = (float(metric.combine(side)) for side in means)
        return cls(metric, baseline, value, sum(map(len, olds)), merged)

    @classmethod
    def of_fits(cls, before: FittedStatistic, after: FittedStatistic) -> "Paired":
        """Compare a statistic on the same samples. Raises `UndefinedError`."""
        (old, old_clusters), (new, new_clusters) = before.influence(), after.influence()
        statistic, moved = after.statistic, new - old
        # These are the prompts, or for a jackknife the groups of prompts that it left out.
        units = min(old_clusters, new_clusters, key=lambda each: each.effective)
        weights = (before.weights() + after.weights()) / 2
        # Swapping the models changes nothing on a sample where they agree, so the other samples
        # share the change, each by its influence.
        sides = zip(before.records, after.records, strict=True)
        changed = np.array([statistic.inputs(a) != statistic.inputs(b) for a, b in sides])
        differences = moved * changed
        rest = after.value - before.value - differences.sum()
        differences += rest * weights * changed / (weights @ changed or 1)
        width = statistic.limits[1] - statistic.limits[0]
        if not statistic.bounded:
            # Two standard deviations of one sample take the place of a range.
            width = math.sqrt(2 * len(old) * float(old @ old + new @ new)) or 1.0
        totals, ranges = units.totals(differences), Clusters(after.prompts).totals(weights) * width
        prompts = Differences(units.prompts[: len(totals)], totals, units.deviations(moved), ranges)
        return cls(statistic, before.value, after.value, len(old), prompts)

    @cached_property
    def flips(self) -> SignFlips:
        """The test of the prompts' gains. If lower is better, a gain is a negative difference."""
        return SignFlips(self._sign * self.by_prompt.differences, self.by_prompt.ids)

    def p_value(self, direction: int = 1) -> float:
        """The chance of so large a drop between equal models. With -1, of so large a gain."""
        return self.flips.p_value(direction, _SLACK if isinstance(self.metric, Statistic) else 0.0)

    def is_worse(self, level: float = TAIL, margin: float = 0.0) -> bool:
        """Whether it dropped by more than the margin, and noise does not explain that."""
        return self.dropped(margin) and self.p_value() <= level

    def dropped(self, margin: float) -> bool:
        """Whether it got worse by more than the margin."""
        return self._sign * self.change < -self.allowed(margin)

    def rules_out_drop(self, margin: float) -> bool:
        """Whether the interval rules out a drop larger than the margin."""
        return min(self._sign * end for end in self.interval()) >= -self.allowed(margin)

    def suggests_drop(self, margin: float) -> bool:
        """Whether Student's interval of this metric alone lies beyond the margin."""
        return self._sign * self.change + self.half_width() < -self.allowed(margin)

    def allowed(self, margin: float) -> float:
        return allowed_drop(self.metric, margin, self.baseline)

    def interval(self, level: float = TAIL) -> Bounds:
        """The interval of the change. It shows a drop or a gain exactly if the test does."""
        ends = -self._upper_end(-1, TAIL), self._upper_end(1, level)
        low, high = sorted(self._sign * end for end in ends)
        return max(low, -self._range), min(high, self._range)

    def half_width(self, growth: float = 1.0, level: float = TAIL) -> float:
        """The half-width of Student's interval, with `growth` times as many prompts.

        One prompt that loses all its credit and one that gains it all are added, so that a few
        equal differences do not look certain.
        """
        weights = self.by_prompt.weights
        size = growth * float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else growth
        variance = self._variance / growth + 2 * (typical_size(weights) / growth) ** 2
        error = math.sqrt(variance * size / (size + 1))
        return -float(scipy.special.stdtrit(size + 1, level)) * error

    def noise(self, growth: float = 1.0) -> float:
        """The standard deviation that the change would have between two equally good models."""
        return float(np.linalg.norm(self.by_prompt.differences)) / math.sqrt(growth)

    def decides(self, margin: float, level: float, growth: float) -> bool:
        """Whether the same change would pass or fail, on `growth` times as many prompts."""
        if self.dropped(margin):
            return abs(self.change) >= critical_z(level) * self.noise(growth)
        return self._sign * self.change - self.half_width(growth) >= -self.allowed(margin)

    def detectable_drop(self, margin: float, level: float) -> float | None:
        """The true drop that would fail in 9 runs of 10, if some prompts lost all their credit.

        None if there are too few prompts for any drop to do so.
        """
        step, drop = typical_size(self.by_prompt.weights), 0.0
        for _ in range(30):
            noise = math.sqrt(self._variance + step * (drop or step))
            drop = max(self.allowed(margin), critical_z(level) * noise)
            drop += critical_z(1 - POWER) * noise
        return drop if drop < self._range else None

    def _upper_end(self, direction: int, level: float) -> float:
        """The upper end of the interval of the gain, or with a direction of -1 of the loss."""
        change = direction * self._sign * self.change
        end = change + self.half_width(level=level)
        if change >= 0 or (end < 0) == ((p_value := self.p_value(direction)) <= level):
            return end
        # Student's t is an approximation, so near 0 the test decides: Miettinen's test-based end.
        return change * (1 - critical_z(level) / max(critical_z(p_value), critical_z(level) / 2))


def critical_z(level: float) -> float:
    return -float(scipy.special.ndtri(level))


class PairedCases(NamedTuple):
    """A comparison in three cases, which differ only if cells are missing. None if undefined."""

    # Over the complete samples.
    paired: Paired | None
    # With the new model's missing cells all wrong, and all correct.
    worst: Paired | None
    best: Paired | None


def compare(metric: Metric | Statistic, before: Table, after: Table) -> PairedCases:
    """Compare two tables of the same samples in the same order. `before` has every cell."""
    if why_null(metric):
        return PairedCases(None, None, None)
    if isinstance(metric, Statistic):
        members = metric.scope.members
        paired = worst = _compare_statistic(
            metric, after.complete_members(members).tolist(), before, after
        )
        if has_gaps(metric, after):
            worst = _compare_statistic(metric, members, before, after)
        # No answer is sure to be the best for a statistic, so the complete samples are used.
        return PairedCases(paired, worst, paired)
    old = [before.column(term).values for term in metric.terms]
    prompts = [after.prompts_of(term.members) for term in metric.terms]
    values, *sides = zip(*(after.column(term) for term in metric.terms), strict=True)
    paired = Paired.of(metric, old, values, prompts)
    if not has_gaps(metric, after):
        return PairedCases(paired, paired, paired)
    return PairedCases(paired, *(Paired.of(metric, old, new, prompts) for new in sides))


def _compare_statistic(
    statistic: Statistic, members: Sequence[int], before: Table, after: Table
) -> Paired | None:
    old = [before.records[at] for at in members]
    new = [_missing_as_unreadable(after.records[at]) for at in members]
    prompts = after.prompts_of(members)
    try:
        if statistic.suits_baseline and not statistic.suits_baseline(old):
            return None
        baseline = FittedStatistic(statistic, old, prompts)
        return Paired.of_fits(baseline, _fit_or_chance(statistic, new, prompts))
    except UndefinedError:
        return None


def _fit_or_chance(statistic: Statistic, records: list[Record], prompts: Ints) -> FittedStatistic:
    """Fit a statistic. If it is undefined, as for constant scores, it is as good as a guess."""
    try:
        return FittedStatistic(statistic, records, prompts)
    except UndefinedError:
        if statistic.chance is None:
            raise
        guess = Fit(statistic.chance, np.zeros(len(records)))
        return FittedStatistic(replace(statistic, compute=lambda _: guess), records, prompts)


def _missing_as_unreadable(record: Record) -> Record:
    grades = (g if g.outcome.measured else Grade.of(Outcome.UNREADABLE) for g in record.grades)
    return record if record.complete else replace(record, grades=tuple(grades))


def _slopes(
    metric: Metric, sizes: Sequence[int], before: Sequence[float], after: Sequence[float]
) -> list[float]:
    """The metric's slope in each term, halfway between the models.

    That point does not move when a sample's two sides are swapped. It is kept away from the ends
    of the range, where a harmonic mean has no slope.
    """
    centre = [
        (size * (old + new) / 2 + sum(limits_of(term))) / (size + 2)
        for term, size, old, new in zip(metric.terms, sizes, before, after, strict=True)
    ]
    moved = ([*centre[:k], mean + _SLOPE_STEP, *centre[k + 1 :]] for k, mean in enumerate(centre))
    at_centre = metric.combine(centre)
    return [(metric.combine(point) - at_centre) / _SLOPE_STEP for point in moved]
