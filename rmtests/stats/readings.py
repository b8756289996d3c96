"""A benchmark's metrics, and the run's cost, as quantities that gates can read."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

from rmtests.stats.estimates import Table, estimate, extremes, has_gaps, statistic_bounds
from rmtests.stats.gates import ENDS, Quantity, Reading
from rmtests.stats.metrics import Metric, Statistic, compared_measures, counted_scopes, why_null
from rmtests.stats.paired import Paired, compare

COUNTS = ("valid_samples", "total_samples")
NO_PRICE = (
    "the model's price is not known. Set the model option `price`. A function can return its "
    "`cost` instead."
)
_NO_BASELINE = "there is no baseline to compare with. Name one with --rm-baseline."
_NO_INTERVAL = "the samples are too few or too alike for an interval."
_NOT_DRAWN = "--rm-max-samples leaves none of its samples in the run. Raise that limit."


def quantities(
    source: str,
    metrics: Iterable[Metric | Statistic],
    unavailable: Collection[str] = (),
    lost: Iterable[tuple[str, str]] = (),
    *,
    compared: bool = False,
) -> list[Quantity]:
    """All quantities of a benchmark that a gate can name.

    `lost` has the kind and name of each scope that is not in the subsample. `compared` says whether
    the benchmark has a baseline.
    """
    metrics = list(metrics)
    stored = compared_measures(metrics)
    found: list[Quantity] = []
    for metric in metrics:
        why = (
            "this kind of model does not have this metric." if metric.name in unavailable else None
        )
        why = why or why_null(metric)
        why_no_change = why or _why_no_change(metric, stored, compared)
        found += _metric_quantities(source, metric, why, why_no_change)
    scopes = dict.fromkeys((metric.scope.kind, metric.scope.name) for metric in metrics)
    found += [Quantity(source, name, kind, c) for kind, name in scopes for c in COUNTS]
    # A lost scope gets null quantities, so that a gate with `*` cannot pass by leaving it out.
    overall = [quantity for quantity in found if quantity.scope_kind == "overall"]
    return found + [
        replace(quantity, scope_kind=kind, scope=scope, null_because=_NOT_DRAWN)
        for kind, scope in lost
        for quantity in overall
    ]


def _why_no_change(metric: Metric | Statistic, stored: set[str], compared: bool) -> str | None:
    if isinstance(metric, Metric):
        is_stored = all(term.measure in stored for term in metric.terms if term.measure)
    else:
        is_stored = metric.tested or bool(metric.measures)
    if not is_stored:
        return "a baseline does not store the scores that it needs."
    return None if compared else _NO_BASELINE


def _metric_quantities(
    source: str, metric: Metric | Statistic, why: str | None, why_no_change: str | None
) -> Iterator[Quantity]:
    place = (source, metric.scope.name, metric.scope.kind, metric.name)
    low, high = metric.limits
    for end in ENDS if isinstance(metric, Metric) or metric.interval else ("",):
        yield Quantity(*place, end, metric.share, why, least=low, most=high)
    low, high = low - high, high - low
    for end in ENDS:
        yield Quantity(*place, end, metric.share, why_no_change, change=True, least=low, most=high)


class Readings:
    """The values of a benchmark's quantities. A `.change` needs `before`, on the same samples."""

    def __init__(
        self, metrics: Iterable[Metric | Statistic], table: Table, before: Table | None = None
    ) -> None:
        self._metrics: dict[tuple[str, ...], Metric | Statistic] = {
            (metric.scope.kind, metric.scope.name, metric.name): metric for metric in metrics
        }
        self._scopes = counted_scopes(self._metrics.values())
        self._table, self._before = table, before

    def metric(self, quantity: Quantity) -> Metric | Statistic | None:
        return self._metrics.get((quantity.scope_kind, quantity.scope, quantity.figure))

    def counted_members(self, quantity: Quantity) -> Sequence[int]:
        """The samples that one of `COUNTS` is about."""
        scopes = self._scopes[quantity.scope_kind, quantity.scope]
        return scopes[COUNTS.index(quantity.figure)].members

    def read(self, quantity: Quantity) -> Reading:
        if quantity.figure in COUNTS:
            # A count is exact even if cells are missing, since its purpose is to notice them.
            members, is_total = self.counted_members(quantity), quantity.figure == "total_samples"
            count = len(members) if is_total else self._table.count_complete(members)
            return Reading(count, None, len(members), (count, count))
        metric, end = self.metric(quantity), ENDS.index(quantity.end)
        if metric is None:
            return Reading(
                None, None, 0, None, null_because="the baseline has none of its samples."
            )
        if not quantity.change:
            return _read_value(metric, end, self._table)
        if self._before is None:
            return Reading(None, None, 0, None, null_because=_NO_BASELINE)
        return _read_change(metric, end, self._before, self._table)


def read_cost(cost: float | None) -> Reading:
    if cost is None:
        return Reading(None, None, None, None, null_because=NO_PRICE)
    return Reading(cost, None, None, (cost, cost))


def _read_value(metric: Metric | Statistic, end: int, table: Table) -> Reading:
    found = estimate(metric, table)
    value = (found.value, *(found.interval or (None, None)))[end]
    bounds = None if value is None else (value, value)
    if partial := has_gaps(metric, table):
        cases = extremes(metric, table)
        low, high = (float(case[end]) for case in cases) if cases else (math.nan, math.nan)
        bounds = None if math.isnan(low + high) else (low, high)
    why = found.null_because or (_NO_INTERVAL if value is None else None)
    return Reading(value, found.interval, found.samples, bounds, partial, found.prompts, why)


def _read_change(metric: Metric | Statistic, end: int, before: Table, after: Table) -> Reading:
    def value(case: Paired) -> float:
        return (case.change, *case.interval())[end]

    paired, worst, best = compare(metric, before, after)
    partial, bounds = has_gaps(metric, after), None
    if worst and best and (not partial or all(term.limits for term in metric.terms)):
        bounds = min(value(worst), value(best)), max(value(worst), value(best))
    elif worst and not end and (levels := statistic_bounds(metric, after)):
        bounds = levels[0] - worst.baseline, levels[1] - worst.baseline
    if paired is None:
        why = "the metric is undefined for the baseline or for the new model."
        return Reading(None, None, 0, bounds, partial, null_because=why)
    return Reading(
        value(paired), paired.interval(), paired.samples, bounds, partial, paired.prompts
    )
