"""Sequential tests: bounds on a whole run's metrics, from its first prompts in a random order.

A look is an interim analysis. The bounds hold at all looks at once, so a run may stop at the first
that decides it. A table has the samples so far, and a metric all planned ones, in that order.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Literal, cast

import numpy as np

from rmtests.core.samples import Record
from rmtests.core.text import digest
from rmtests.stats.estimates import Column, Table
from rmtests.stats.gates import FEW_SAMPLES, Gate, Quantity, verdict_of
from rmtests.stats.intervals import Clusters, Floats, as_fractions, clopper_pearson
from rmtests.stats.metrics import Bounds, Metric, Statistic, Term, grouped
from rmtests.stats.paired import Paired, critical_z, limits_of
from rmtests.stats.readings import COUNTS, Readings
from rmtests.stats.regression import Family

# The chance that a run's early decisions are not all those of the whole run.
DISAGREEMENT = 0.05
# The distance from a threshold, as a fraction of the range, for which the first bets are best.
_TUNED_DISTANCE = 0.1
_MAX_BET = 0.9


def random_order(records: Sequence[Record], seed: int) -> list[int]:
    """The records' positions, shuffled by prompt. A prompt comes when its first sample does.

    So its chance to be next is its fraction of the samples left, which the bounds rely on.
    """
    shuffled = sorted(range(len(records)), key=lambda at: digest("early", seed, records[at].id))
    return [at for own in grouped(shuffled, lambda at: records[at].prompt or at) for at in own]


def looks(planned: Table) -> list[int]:
    """After how many samples to look: at 30 prompts, at each further 10%, and at the end."""
    ends = np.cumsum(np.bincount(Clusters(planned.prompts).index)).tolist()
    counts = [min(FEW_SAMPLES, len(ends))]
    while counts[-1] < len(ends):
        counts.append(min(len(ends), counts[-1] + max(4, counts[-1] // 10)))
    return [ends[count - 1] for count in counts]


def prompt_sizes(records: Sequence[Record], planned: Sequence[Record]) -> Floats:
    """For each record, how many of the planned samples have its prompt."""
    sizes = Counter(record.prompt for record in planned)
    return np.array([sizes[record.prompt] if record.prompt else 1 for record in records], float)


def samples_to_request(look: int, concurrency: int, questions_per_sample: float) -> int:
    """How many samples to ask for while waiting for a look: enough to keep the calls going."""
    return look + max(math.ceil(concurrency / questions_per_sample), look // 10)


def lower_bound(
    seen: Floats, population: float, alpha: float, sizes: Floats | None = None
) -> float:
    """A lower bound on the mean of `population` values from 0 to 1, given the first of them.

    This is an empirical Bernstein confidence sequence for sampling without replacement. Each bet
    depends only on earlier values, which makes the bound valid at any time. With `sizes`, each seen
    value is the mean of that many values, and was drawn with a chance in proportion to its size.
    """
    if not len(seen):
        return 0.0
    sizes = np.ones(len(seen)) if sizes is None else sizes
    drawn, totals = np.arange(1, len(seen) + 1), seen * sizes
    squared_errors = (seen - (0.5 + _sums_before(seen)) / drawn) ** 2
    variances = (0.25 + _sums_before(squared_errors)) / drawn
    evidence = -math.log(alpha)
    distances = np.minimum(_TUNED_DISTANCE, np.sqrt(2 * variances * evidence / drawn))
    bets = np.minimum(_MAX_BET, distances / (variances + distances))
    left = population - _sums_before(sizes)
    gains = bets * (seen + _sums_before(totals) / left) + squared_errors * (np.log1p(-bets) + bets)
    bounds = (np.cumsum(gains) - evidence) / np.cumsum(bets * population / left)
    certain = float(totals.sum()) / population
    return min(max(certain, float(bounds.max())), certain + 1 - float(sizes.sum()) / population)


def _sums_before(values: Floats) -> Floats:
    return np.cumsum(values) - values


class _OrderedTerm:
    """A term of the whole run. `sizes` is as `prompt_sizes` gives it for the table's records."""

    def __init__(self, term: Term, planned: Table, sizes: Floats) -> None:
        self._members = np.sort(np.asarray(term.members, dtype=int))
        self.term = replace(term, members=cast(Sequence[int], self._members))
        self.prompts = planned.prompts[self._members]
        self.clusters = Clusters(self.prompts)
        self._sizes = sizes[self.clusters.prompts]
        # A prompt is drawn by all of its samples, of which this term has at most this fraction.
        self._max_fraction = float((np.bincount(self.clusters.index) / self._sizes).max())

    def seen(self, table: Table, look: int | None = None) -> Column:
        count = int(self._members.searchsorted(look or len(table.complete)))
        return table.column(replace(self.term, members=self.term.members[:count]))

    def lower_bound(self, fractions: Floats, alpha: float) -> float:
        """A lower bound on the term's mean, given its first samples' values from 0 to 1."""
        totals = np.bincount(self.clusters.index[: len(fractions)], fractions)
        sizes, population = self._sizes[: len(totals)], float(self._sizes.sum())
        bound = lower_bound(totals / sizes / self._max_fraction, population, alpha, sizes)
        return min(1.0, bound * (self._max_fraction * population / len(self._members)))


class GateWatch:
    """Decides a benchmark's gates early. `planned` is the whole run, whose grades are not read."""

    def __init__(
        self,
        gates: Mapping[Gate, Quantity],
        metrics: Iterable[Metric | Statistic],
        planned: Table,
        alpha: float,
    ) -> None:
        # For each decided gate, bounds on the value that the whole run would give.
        self.bounds: dict[Gate, Bounds] = {}
        self._open, self._alpha = list(gates.items()), alpha
        self._readings = Readings(metrics, planned)
        # The samples at each look so far, and at how many of them the last open gate was tried.
        self._looks: list[int] = []
        self._tried = 0
        sizes = np.bincount(planned.prompts)[planned.prompts].astype(float)
        self._terms = {
            gate: [_OrderedTerm(term, planned, sizes) for term in metric.terms]
            for gate, quantity in gates.items()
            if isinstance(metric := self._readings.metric(quantity), Metric) and not quantity.change
        }

    def decided(self, seen: Table) -> bool:
        """Whether all gates are decided. A gate on a `Statistic` or on a change never is.

        One open gate keeps the run going, so only the last is tried. Once that is decided, the next
        is tried at all looks so far.
        """
        self._looks.append(len(seen.complete))
        while self._open and self._tried < len(self._looks):
            gate, quantity = self._open[-1]
            bounds = self._bounds(gate, quantity, seen, self._looks[self._tried])
            self._tried += 1
            if bounds and verdict_of(gate, bounds) != "invalid":
                self.bounds[gate], self._tried = bounds, 0
                self._open.pop()
        return not self._open

    def _bounds(self, gate: Gate, quantity: Quantity, seen: Table, look: int) -> Bounds | None:
        """Bounds on the quantity at one look. They hold for all outcomes of missing cells."""
        if quantity.figure in COUNTS:
            members = self._readings.counted_members(quantity)
            if quantity.figure == "total_samples":
                return len(members), len(members)
            reached = [position for position in members if position < look]
            complete = seen.count_complete(reached)
            return complete, complete + len(members) - len(reached)
        if gate not in self._terms:
            return None
        lows, highs, alpha = [], [], self._alpha / len(self._terms[gate])
        for each in self._terms[gate]:
            column, limits = each.seen(seen, look), each.term.limits
            if limits is None or np.isnan(column.worst).any():
                return None
            # Only the bound on the threshold's side can decide wrongly, so each gets all of alpha.
            low = each.lower_bound(as_fractions(column.worst, limits), alpha)
            high = 1 - each.lower_bound(1 - as_fractions(column.best, limits), alpha)
            # No interval of the whole run is wider than that of a coin toss for each prompt.
            lower, upper = (
                clopper_pearson(x, each.clusters.effective, limits) for x in sorted((low, high))
            )
            lows.append(lower.low if quantity.end == "low" else lower.value)
            highs.append(upper.high if quantity.end == "high" else upper.value)
        combine = cast(Metric, self._readings.metric(quantity)).combine
        return combine(lows), combine(highs)


class RegressionWatch:
    """Decides a comparison early, against a baseline whose every sample is known.

    `sizes` is `prompt_sizes` of the baseline's records.
    """

    def __init__(
        self, family: Family, before: Table, margin: float, alpha: float, sizes: Floats
    ) -> None:
        self._changes = [
            _Change(metric, before, sizes, margin, family)
            for metric in family.metrics
            if isinstance(metric, Metric)
        ]
        self._headline = next((c for c in self._changes if c.metric is family.headline), None)
        # A `Statistic` has no bounds, so nothing rules out that it will fail.
        self._can_pass = len(self._changes) == len(family.metrics)
        self._alpha = alpha

    def verdict(self, after: Table) -> Literal["pass", "fail"] | None:
        """The verdict that the whole run would reach. None if it is too early to say."""
        if any(change.will_fail(after, self._alpha) for change in self._changes):
            return "fail"
        # A pass needs all bounds to hold (an intersection-union test), so each gets all of alpha.
        if not (self._can_pass and self._headline and self._headline.will_pass(after, self._alpha)):
            return None
        return "pass" if all(c.cannot_fail(after, self._alpha) for c in self._changes) else None


class _Change:
    """One metric's change from the baseline, as far as the samples so far show it."""

    def __init__(
        self, metric: Metric, before: Table, sizes: Floats, margin: float, family: Family
    ) -> None:
        self.metric = metric
        self._margin, self._alpha_fraction = margin, family.min_level(metric) / family.false_alarms
        # The whole run's level is not known yet, so each decision allows for the worst one.
        self._max_z, self._min_z = map(critical_z, (family.min_level(metric), family.max_level))
        self._terms = [_OrderedTerm(term, before, sizes) for term in metric.terms]
        self._whole = [before.column(each.term).values for each in self._terms]
        self._samples = sum(map(len, self._whole))

    def will_fail(self, after: Table, alpha: float) -> bool:
        if self._samples < self._max_z**2:  # No drop in so few samples is beyond noise.
            return False
        new = [term.seen(after).best for term in self._terms]
        if not self._dropped(new) or (best := self._paired(new)) is None:
            return False
        threshold = -max(self._margin, self._max_z * best.noise(self._samples / best.samples))
        alpha *= self._alpha_fraction
        return best.change < threshold and self._bound(new, alpha, upper=True) < threshold

    def will_pass(self, after: Table, alpha: float) -> bool:
        new = [term.seen(after).worst for term in self._terms]
        if (worst := self._paired(new)) is None:
            return False
        threshold = worst.half_width(self._samples / worst.samples) - self._margin
        return worst.change >= threshold and self._bound(new, alpha, upper=False) >= threshold

    def cannot_fail(self, after: Table, alpha: float) -> bool:
        new = [term.seen(after).worst for term in self._terms]
        # The prompts to come can only add to the noise that has been seen.
        worst = self._paired(new)
        noise = worst.noise() * worst.samples / self._samples if worst else 0.0
        return self._bound(new, alpha, upper=False) >= -max(self._margin, self._min_z * noise)

    def _dropped(self, new: Sequence[Floats]) -> bool:
        """Whether the samples so far show a drop. This is much quicker than a bound."""
        if not all(map(len, new)):
            return False
        before, after = ([v.sum() / len(v) for v in side] for side in (self._old(new), new))
        return self.metric.combine(after) < self.metric.combine(before) - self._margin

    def _old(self, new: Sequence[Floats]) -> list[Floats]:
        """The baseline's values for the samples so far."""
        return [whole[: len(seen)] for whole, seen in zip(self._whole, new, strict=True)]

    def _paired(self, new: Sequence[Floats]) -> Paired | None:
        prompts = [term.prompts[: len(seen)] for term, seen in zip(self._terms, new, strict=True)]
        return Paired.of(self.metric, self._old(new), new, prompts)

    def _bound(self, new: Sequence[Floats], alpha: float, *, upper: bool) -> float:
        """A bound on the whole run's change."""
        sign, ends = -1 if upper else 1, []
        for each, whole, seen in zip(self._terms, self._whole, new, strict=True):
            if np.isnan(whole).any() or np.isnan(seen).any():
                return -sign * math.inf
            bottom, top = limits_of(each.term)
            width = top - bottom
            fractions = as_fractions(sign * (seen - whole[: len(seen)]), (-width, width))
            change = (2 * each.lower_bound(fractions, alpha / len(new)) - 1) * width
            ends.append(min(max(float(whole.mean()) + sign * change, bottom), top))
        combine = self.metric.combine
        return combine(ends) - combine([float(whole.mean()) for whole in self._whole])
