"""From records to a metric's value and interval, and to its bounds if cells are missing."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import chain, compress, pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats.intervals import (
    Clusters,
    Floats,
    Interval,
    Ints,
    Mask,
    as_fractions,
    bounded_interval,
    clopper_pearson,
    combined_interval,
    effective_size,
    log_interval,
    mean_interval,
    student_interval,
)
from rmtests.stats.metrics import Bounds, Fit, Metric, Statistic, Term, UndefinedError, why_null

_MISSING = frozenset(outcome for outcome in Outcome if not outcome.measured)
# A jackknife leaves out this many groups of prompts in turn, which keeps its time linear.
_MAX_JACKKNIFE_GROUPS = 50


class Column(NamedTuple):
    """A term's value for each of its samples, or NaN where a sample gives none."""

    # NaN if any cell of the sample is missing, also one that the term does not read.
    values: Floats
    # With the missing cells at their worst and at their best.
    worst: Floats
    best: Floats


class Table:
    """Records as arrays. A method's `members` are positions in `records`."""

    def __init__(self, records: Sequence[Record]) -> None:
        self.records = records
        self._columns: dict[object, tuple[Floats, Floats]] = {}

    @cached_property
    def complete(self) -> Mask:
        """For each sample, whether none of its cells is missing."""
        _, owners, missing = _flatten([record.grades for record in self.records])
        return np.asarray(np.bincount(owners[missing], minlength=len(self.records)) == 0)

    @cached_property
    def prompts(self) -> Ints:
        """For each sample, the position of the first sample with the same prompt."""
        first: dict[str, int] = {}
        numbered = enumerate(record.prompt for record in self.records)
        return np.array([first.setdefault(p, at) if p else at for at, p in numbered], int)

    def column(self, term: Term) -> Column:
        key = (None if term.cells is None else tuple(term.cells), term.measure, term.limits)
        if key not in self._columns:
            self._columns[key] = _worst_and_best(self.records, term)
        members = _as_array(term.members)
        worst, best = (side[members] for side in self._columns[key])
        return Column(np.where(self.complete[members], worst, np.nan), worst, best)

    def complete_members(self, members: Sequence[int]) -> Ints:
        positions = _as_array(members)
        return positions.compress(self.complete[positions])

    def count_complete(self, members: Sequence[int]) -> int:
        return len(self.complete_members(members))

    def count_prompts(self, members: Sequence[int]) -> int:
        """The number of distinct prompts among the complete members."""
        return Clusters(self.prompts[self.complete_members(members)]).count

    def prompts_of(self, members: Sequence[int]) -> Ints:
        return self.prompts.take(_as_array(members))

    def clusters(self, term: Term, values: Floats) -> Clusters:
        """The term's members by prompt, without those whose value is NaN."""
        return Clusters(self.prompts_of(term.members)[~np.isnan(values)])

    def canonical_order(self) -> Ints:
        """Each sample's rank by its content, which does not depend on the order of the rows."""
        keys = [record.prompt or record.digest for record in self.records]
        return np.argsort(np.argsort(keys, kind="stable"))


def _as_array(members: Sequence[int]) -> Ints:
    if isinstance(members, range):  # numpy would convert it number by number.
        return np.arange(members.start, members.stop, members.step)
    return np.asarray(members, dtype=int)


def _flatten(samples: Sequence[Sequence[Grade]]) -> tuple[list[Grade], Ints, Mask]:
    """All grades in one list, with the position of each one's sample and whether it is missing."""
    grades = list(chain.from_iterable(samples))
    owners = np.repeat(np.arange(len(samples)), np.fromiter(map(len, samples), int))
    return grades, owners, np.array([grade.outcome in _MISSING for grade in grades], bool)


def _worst_and_best(records: Sequence[Record], term: Term) -> tuple[Floats, Floats]:
    """Each record's mean over the term's cells, with its missing cells at each of the limits."""
    samples: Sequence[Sequence[Grade]] = [record.grades for record in records]
    if term.cells is not None:
        samples = [[grades[at] for at in term.cells] for grades in samples]
    grades, owners, missing = _flatten(samples)
    if term.measure is None:
        values = np.array([grade.credit for grade in grades], float)
    else:
        values = np.array([grade.measures.get(term.measure, np.nan) for grade in grades], float)
    known = ~(missing | np.isnan(values))
    counts, gaps = (np.bincount(owners[kind], minlength=len(records)) for kind in (known, missing))
    # Exact sums, so that the same values in other cells do not look like a change.
    flat, ends = values[known].tolist(), [0, *np.cumsum(counts).tolist()]
    totals = np.array([math.fsum(flat[start:end]) for start, end in pairwise(ends)])
    cells = np.where(counts + gaps > 0, counts + gaps, np.nan)
    if term.limits is None:
        cells[gaps > 0] = np.nan
    worst, best = term.limits or (0.0, 0.0)
    return (totals + gaps * worst) / cells, (totals + gaps * best) / cells


class Estimate(NamedTuple):
    value: float | None
    interval: Bounds | None
    # The number of complete samples that it is computed from, and of their prompts.
    samples: int
    prompts: int
    # Why it has no value, as the end of a sentence.
    null_because: str | None = None


def value_of(metric: Metric | Statistic, table: Table) -> float | None:
    """The metric's value over the complete samples, without the cost of an interval."""
    if isinstance(metric, Statistic):
        try:
            return _fit_complete(metric, table).value
        except UndefinedError:
            return None
    columns = [_without_nan(table.column(term).values).tolist() for term in metric.terms]
    if not columns or not all(columns):
        return None
    return float(metric.combine(list(map(fmean, columns))))


def estimate(metric: Metric | Statistic, table: Table) -> Estimate:
    """The metric's value and interval over the complete samples."""
    if isinstance(metric, Statistic):
        return _estimate_statistic(metric, table)
    columns = [(term, table.column(term).values) for term in metric.terms]
    clusters = [table.clusters(term, values) for term, values in columns]
    prompts = Clusters(np.concatenate([each.prompts for each in clusters] or [np.arange(0)]))
    counts = sum(each.samples for each in clusters), prompts.count
    if not clusters or not all(each.samples for each in clusters):
        why = why_null(metric) or "too few samples were scored."
        return Estimate(None, None, *counts, why)
    terms = [
        mean_interval(_without_nan(values), term.limits, each)
        for (term, values), each in zip(columns, clusters, strict=True)
    ]
    value, low, high = map(float, combined_interval(terms, clusters, metric.combine))
    return Estimate(value if math.isfinite(value) else None, _finite((low, high)), *counts)


def _estimate_statistic(statistic: Statistic, table: Table) -> Estimate:
    members = statistic.scope.members
    counts = table.count_complete(members), table.count_prompts(members)
    try:
        fitted = _fit_complete(statistic, table)
    except UndefinedError as why:
        return Estimate(None, None, *counts, str(why))
    return Estimate(fitted.value, _finite(fitted.interval()), *counts)


class FittedStatistic:
    """A statistic on some records. Raises `UndefinedError` if it has no value on them."""

    def __init__(self, statistic: Statistic, records: Sequence[Record], prompts: Ints) -> None:
        if not records:
            raise UndefinedError("no sample was scored.")
        self.statistic, self.records, self.prompts = statistic, records, prompts
        # `fit` is None if `compute` gave a plain number. The influence then comes from a jackknife.
        self.value, self.fit = _compute(statistic, records)

    def influence(self) -> tuple[Floats, Clusters]:
        """How far each record moves the value. Raises `UndefinedError` if that is not known."""
        if self.fit is not None:
            return self.fit.influence, Clusters(self.prompts, self.fit.weights)
        groups = Clusters(self.prompts).merged(_MAX_JACKKNIFE_GROUPS)
        if groups.count < 2:
            raise UndefinedError("it needs more than one prompt.")
        without = [
            _compute(self.statistic, list(compress(self.records, groups.index != group)))[0]
            for group in range(groups.count)
        ]
        moved = (self.value - np.array(without)) * (1 - groups.weights)
        moved -= moved.sum() * groups.weights
        return (moved / np.bincount(groups.index))[groups.index], groups

    def weights(self) -> Floats:
        """Each record's weight in the value. They add up to 1."""
        weights = self.fit.weights if self.fit else None
        weights = np.ones(len(self.records)) if weights is None else weights
        return np.asarray(weights / weights.sum())

    @np.errstate(all="ignore")
    def interval(self) -> Bounds | None:
        method, limits = self.statistic.interval, self.statistic.limits
        if method != "auto":
            return method(self.records) if callable(method) else None
        try:
            influence, clusters = self.influence()
        except UndefinedError:
            return None
        if self.statistic.bounded:
            return bounded_interval(self.value, influence, clusters, limits)[1:]
        if not influence.any():  # Equal values give no estimate of their spread.
            return None
        unbounded_interval = log_interval if limits[0] == 0 else student_interval
        return unbounded_interval(self.value, influence, clusters)[1:]


@np.errstate(all="ignore")
def _compute(statistic: Statistic, records: Sequence[Record]) -> tuple[float, Fit | None]:
    found = statistic.compute(records)
    value, fit = (found.value, found) if isinstance(found, Fit) else (found, None)
    if value is None or not math.isfinite(value):
        raise UndefinedError("it is undefined on these samples.")
    return float(value), fit


def _fit_complete(statistic: Statistic, table: Table) -> FittedStatistic:
    if why := why_null(statistic):
        raise UndefinedError(why)
    members = table.complete_members(statistic.scope.members)
    records = [table.records[at] for at in members.tolist()]
    return FittedStatistic(statistic, records, table.prompts[members])


def has_gaps(metric: Metric | Statistic, table: Table) -> bool:
    """Whether any sample of the metric has a missing cell."""
    return any(table.count_complete(term.members) < len(term.members) for term in metric.terms)


def extremes(metric: Metric | Statistic, table: Table) -> tuple[Interval, Interval] | None:
    """Lower and upper bounds on the value and on each end of its interval.

    They hold for all outcomes of the missing cells. None for a metric that has no such bounds.
    """
    if why_null(metric):
        return None
    if isinstance(metric, Statistic):
        return _statistic_extremes(metric, table)
    clusters = [table.clusters(term, table.column(term).worst) for term in metric.terms]
    terms = [_term_extremes(*each, table) for each in zip(metric.terms, clusters, strict=True)]
    if None in terms:
        return None
    corners = list(zip(*filter(None, terms), strict=True))
    if metric.combine is not fmean:
        # Only for a plain mean are the combined ends sure to rise with each term's. For any
        # other function, they lie between the value and all terms at their ends.
        worst, best = (
            Interval(*map(metric.combine, zip(*corners[i], strict=True))) for i in (0, 2)
        )
        return worst._replace(high=worst.value), best._replace(low=best.value)
    worst_wide, worst_narrow, best_wide, best_narrow = (
        combined_interval(corner, clusters, fmean) for corner in corners
    )
    return worst_wide._replace(high=worst_narrow.high), best_wide._replace(low=best_narrow.low)


def _term_extremes(term: Term, clusters: Clusters, table: Table) -> list[Interval] | None:
    """The widest and the narrowest interval of the term's worst case, and then of its best."""
    if term.limits is None or not clusters.samples:
        return None
    _, *sides = table.column(term)
    lows, highs = (as_fractions(_without_nan(side), term.limits) for side in sides)
    worst, best = float(lows.mean()), float(highs.mean())

    # An interval's width depends on the spread of the prompts, so that is bounded too.
    lows, highs = clusters.means(lows), clusters.means(highs)
    weights = (clusters.dominant_count * clusters.weights * clusters.leverage()) ** 2
    known = np.where(lows == highs, weights, 0.0)
    min_squares = float(known @ (lows - known @ lows / (known.sum() or 1)) ** 2)
    # With equal weights, no centre gives a smaller sum of squares than the true mean does.
    top, bottom = (best, worst) if clusters.shared else ((worst + best) / 2,) * 2
    max_squares = float(weights @ np.maximum(top - lows, highs - bottom) ** 2)
    means = (worst, best, min(max(0.5, worst), best))
    min_size = min(effective_size(clusters, mean, max_squares) for mean in means)
    max_size = max(effective_size(clusters, mean, min_squares) for mean in means)
    return [
        clopper_pearson(mean, size, term.limits)
        for mean in (worst, best)
        for size in (min_size, max_size)
    ]


def statistic_bounds(statistic: Metric | Statistic, table: Table) -> Bounds | None:
    """A `Statistic`'s own bounds, over all outcomes of the missing cells. None if it has none."""
    if isinstance(statistic, Metric) or statistic.bounds is None:
        return None
    try:
        return statistic.bounds([table.records[at] for at in statistic.scope.members])
    except UndefinedError:
        return None


def _statistic_extremes(statistic: Statistic, table: Table) -> tuple[Interval, Interval] | None:
    """The interval of the complete samples, shifted to each bound of the value.

    The missing samples also change the interval's width: by less than they can move the value, and
    by their fraction of the samples.
    """
    found, bounds = _estimate_statistic(statistic, table), statistic_bounds(statistic, table)
    if found.value is None or bounds is None:
        return None
    # Other kinds of interval may move in jumps, so their ends have no bounds.
    is_smooth = statistic.interval == "auto" and statistic.bounded
    low, high = found.interval if found.interval and is_smooth else (math.nan, math.nan)
    (worst, best), value, total = bounds, found.value, len(statistic.scope.members)
    # A wide interval comes from few samples, as for a precision if the model passes few rows.
    per_sample = max(1 / total, (high - low) / (statistic.limits[1] - statistic.limits[0]))
    missing = min(1.0, (total - found.samples) * per_sample)
    slack = max(best, value) - min(worst, value) + missing * (high - low)
    down, up = worst - value - slack, best - value + slack
    return Interval(worst, low + down, high + down), Interval(best, low + up, high + up)


def _without_nan(values: Floats) -> Floats:
    return np.asarray(values[~np.isnan(values)])


def _finite(ends: Bounds | None) -> Bounds | None:
    return (float(ends[0]), float(ends[1])) if ends and math.isfinite(ends[1] - ends[0]) else None
