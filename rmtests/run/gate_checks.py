"""Deciding each gate of a finished run, and the check against chance."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from rmtests.core.samples import Outcome, Record
from rmtests.core.text import counted
from rmtests.probes.checks import check_gate
from rmtests.results.bench_result import metrics_of
from rmtests.results.comparison import Side
from rmtests.results.document import BenchResult
from rmtests.results.pairing import pair, part_compared, shortfall
from rmtests.run.gates import GatePlan
from rmtests.run.measurement import BenchmarkRun, Run
from rmtests.stats.estimates import Table, estimate, value_of
from rmtests.stats.gates import COST, Check, Gate, Quantity, decide
from rmtests.stats.metrics import Metric, Statistic, headline_of
from rmtests.stats.readings import Readings, read_cost
from rmtests.stats.validity import MAX_TIES


def gate_checks(run: Run, plan: GatePlan, results: Mapping[str, BenchResult]) -> Iterator[Check]:
    benches = {
        name: _BenchGates(bench, plan.baseline, results[name]["part"])
        for name, bench in run.benches.items()
    }
    for gate, quantity in plan.gates:
        if quantity == COST:
            yield decide(gate, quantity, read_cost(run.usage["cost"]))
        elif quantity.source in benches:
            yield benches[quantity.source].check(gate, quantity)
        else:
            yield check_gate(run.bias, gate, quantity, [each for _, each in plan.gates])
    for name in plan.unchecked:
        if failure := _below_chance(run.benches[name]):
            yield failure


def _below_chance(bench: BenchmarkRun) -> Check | None:
    """A failure if a metric's whole interval is below chance, whatever the missing cells are."""
    name, outcomes = bench.snapshot.benchmark, bench.health.outcomes
    # After an early stop, the samples that were reached are a random draw.
    kept = [at for at, r in enumerate(bench.snapshot.records) if not (bench.stop and r.skipped)]
    records = [bench.snapshot.records[at] for at in kept]
    by_chance = bench.references.get("chance")
    guesses = [by_chance[at] for at in kept] if by_chance else []
    metrics = list(bench.benchmark.metrics(records))
    # A tie is no worse than a guess, unless the model tells hardly any responses apart.
    mostly_ties = outcomes[Outcome.TIE] >= MAX_TIES * bench.health.selected
    lenient = list(map(_with_ties_guessed, records, guesses)) if guesses else records
    readings = Readings(metrics, Table(records if mostly_ties else lenient))
    question = "Is the sign of the scores inverted, or are the verdicts or the labels swapped?"
    if mostly_ties:
        ties = counted(outcomes[Outcome.TIE], "cell")
        question = f"The model ties on {ties}. Does it read the responses?"
    for metric, chance in _chance_levels(metrics, bench.benchmark.headline, guesses):
        bounds = readings.read(Quantity(name, "", "overall", metric.name, "high")).bounds
        if bounds and bounds[1] < chance:
            found = estimate(metric, Table(records))
            value, low, high, guess = (
                format(number, ".1%" if metric.share else ".3g")
                for number in (found.value or 0.0, *(found.interval or bounds), chance)
            )
            reason = (
                f"{metric.name} is {value} (95% interval {low} to {high}), below the {guess} of a "
                f"random guess. {question} If you expect this result, add a gate on "
                f"{name}.{metric.name}, which replaces this check."
            )
            details = {"benchmark": name, "value": found.value, "interval": found.interval}
            return Check(f"{name}.above_chance", "fail", reason, True, details)
    return None


def _chance_levels(
    metrics: Sequence[Metric | Statistic], preferred: str, guesses: Sequence[Record]
) -> Iterator[tuple[Metric | Statistic, float]]:
    """Chance for the headline, and for `auroc`, which shows an inversion at any threshold."""
    headline = headline_of(metrics, preferred)
    for metric in metrics:
        if metric.scope.kind == "overall" and metric.name in (headline, "auroc"):
            chance = value_of(metric, Table(guesses)) if guesses else metric.chance
            # An extension that grades in its own way may not have said what chance is.
            if chance is not None and chance < 1 and not metric.lower_is_better:
                yield metric, chance


def _with_ties_guessed(record: Record, guess: Record) -> Record:
    grades = (
        replace(own, credit=max(own.credit, other.credit)) if own.outcome is Outcome.TIE else own
        for own, other in zip(record.grades, guess.grades, strict=True)
    )
    return replace(record, grades=tuple(grades))


class _BenchGates:
    def __init__(self, bench: BenchmarkRun, baseline: Side | None, part: str | None) -> None:
        self._bench, self._baseline, self._part = bench, baseline, part

    def check(self, gate: Gate, quantity: Quantity) -> Check:
        if quantity.change and self._changes:
            readings, part, why_invalid = self._changes
            check = decide(gate, quantity, readings.read(quantity), part)
        else:
            decider, why_invalid = self._bench.stop.check if self._bench.stop else decide, None
            check = decider(gate, quantity, self._levels.read(quantity), self._part)
        if not check.fails and (why := why_invalid or self._meaningless.get(quantity.figure)):
            return replace(check, verdict="invalid", reason=why, fails=True)
        return check

    @cached_property
    def _meaningless(self) -> Mapping[str, str]:
        return self._bench.benchmark.meaningless(self._bench.snapshot.records)

    @cached_property
    def _levels(self) -> Readings:
        records = self._bench.snapshot.records
        return Readings(metrics_of(self._bench.benchmark, records), Table(records))

    @cached_property
    def _changes(self) -> tuple[Readings, str | None, str | None] | None:
        """The readings on the paired samples, which samples those are, and why they are too few."""
        new, baseline = self._bench.snapshot, self._baseline
        if baseline is None or (before := baseline.snapshots.get(new.benchmark)) is None:
            return None
        old = pair(before, new, baseline.name)
        records = [new.records[position] for position in old]
        metrics = metrics_of(self._bench.benchmark, records)
        readings = Readings(metrics, Table(records), Table([*old.values()]))
        part = part_compared(before, new, old) or self._part
        return readings, part, shortfall(before, new, old, baseline.name)
