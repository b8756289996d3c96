"""`--rm-early-stop`: ask for prompts in a seeded random order, until every gate is decided.

A decision reads only a prefix of that order, so it does not depend on which answers come
first. The engine is kept just far enough ahead to stay busy.
"""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from rmtests.core.cases import Case
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.core.text import digest
from rmtests.engine.engine import Engine
from rmtests.results.bench_result import metrics_of
from rmtests.results.pairing import pair
from rmtests.run.benches import BenchPlan, BenchStage
from rmtests.run.gates import GatePlan
from rmtests.run.plan import Plan
from rmtests.stats import sequential, validity
from rmtests.stats.estimates import Table
from rmtests.stats.gates import Check, Gate, Quantity, Reading, decide, format_near
from rmtests.stats.regression import Family

_Decision = Literal["pass", "fail"]


@dataclass(frozen=True)
class EarlyStop:
    """A benchmark that stopped before its end, and what was decided by then."""

    samples: int
    planned: int
    # For each of its gates, the bounds on what the whole run would give.
    bounds: Mapping[Gate, tuple[float, float]]
    regression: _Decision | None

    def __str__(self) -> str:
        return f"stopped early, at {self.samples:,} of {self.planned:,} samples"

    def check(self, gate: Gate, quantity: Quantity, reading: Reading, part: str | None) -> Check:
        bounds = self.bounds[gate]
        check = decide(gate, quantity, replace(reading, bounds=bounds, partial=False), part)
        least, most = (format_near(end, gate) for end in bounds)
        return replace(check, reason=f"{check.reason} The whole run would give {least} to {most}.")


class EarlyStopStage(BenchStage):
    """A benchmark that asks in rounds, and drops the cells that are left once all is decided."""

    def __init__(self, bench: BenchPlan, engine: Engine, plan: Plan) -> None:
        super().__init__(bench, engine)
        self._done = False
        self._looking = threading.Lock()
        settings, gates, compared = plan.settings, plan.checks.gates, plan.checks.compared
        decisions = sum(quantity.source in plan.benches for _, quantity in gates) + len(compared)
        self._alpha = alpha = sequential.DISAGREEMENT / max(1, decisions)
        self._min_coverage, self._concurrency = settings.min_coverage, plan.limits.concurrency
        planned = bench.snapshot.records
        order = sequential.random_order(planned, settings.seed)
        self._planned = [planned[at] for at in order]
        self._cell_ids = [bench.cell_ids[at] for at in order]
        own = {gate: quantity for gate, quantity in gates if quantity.source == bench.name}
        metrics, whole = metrics_of(bench.benchmark, self._planned), Table(self._planned)
        self._gates = sequential.GateWatch(own, metrics, whole, alpha)
        self._regression = (
            _RegressionWatch(bench, order, plan.checks, alpha) if bench.name in compared else None
        )
        self._looks = sequential.looks(whole)
        self._submitted = 0
        self._seen: list[Record] = []
        self._cases: dict[str, Case] = {}

    def submit(self, items: Sequence[str]) -> None:
        self._wanted = wanted = set(items)
        bench, model = self.bench, self._engine.model
        # Making a key may refuse a question, which must happen before the first call.
        asked = (q for cell in wanted for q in bench.questions(cell))
        distinct = len({digest(model.key(question)) for question in asked})
        self._questions_per_sample = max(1.0, distinct / len(self._planned))
        self._ask_ahead()

    def wait(self, item: str) -> Case | None:
        with self._looking:
            while not self._done:
                self._look()
        return super().wait(item)

    def _look(self) -> None:
        self._ask_ahead()
        while len(self._seen) < self._looks[0]:
            if (record := self._next_record()) is None:
                self._done = True
                return
            self._seen.append(record)
        self._looks.pop(0)
        if self._looks and self._decided():
            self._stop()
        self._done = self.stopped is not None or not self._looks

    def _ask_ahead(self) -> None:
        needed = sequential.samples_to_request(
            self._looks[0], self._concurrency, self._questions_per_sample
        )
        cells = (cell for ids in self._cell_ids[self._submitted : needed] for cell in ids)
        super().submit([cell for cell in cells if cell in self._wanted])
        self._submitted = max(self._submitted, needed)

    def _next_record(self) -> Record | None:
        """None if the engine halted."""
        at, grades = len(self._seen), []
        for cell in self._cell_ids[at]:
            if cell not in self._wanted:
                grades.append(Grade.of(Outcome.SKIPPED))
            elif case := super().wait(cell):
                self._cases[cell] = case
                grades.append(case.grade)
            else:
                return None
        return self._planned[at].graded(tuple(grades))

    def _decided(self) -> bool:
        gates_decided = self._gates.decided(Table(self._seen))
        if (self._regression and not self._regression.decided(self._seen)) or not gates_decided:
            return False
        # A run that looks invalid so far may not be so as a whole, so it goes on.
        health = validity.Health.of(self._cases.values())
        return bool(self._cases) and not validity.problems({"": health}, self._min_coverage)

    def _stop(self) -> None:
        verdict = self._regression.verdict if self._regression else None
        self.stopped = EarlyStop(len(self._seen), len(self._planned), self._gates.bounds, verdict)
        self.selected = {c: k for c, k in self.selected.items() if c in self._cases}


class _RegressionWatch:
    """The comparison with the baseline, over the samples that both have."""

    def __init__(
        self, bench: BenchPlan, order: Sequence[int], plan: GatePlan, alpha: float
    ) -> None:
        assert plan.baseline
        self.verdict: _Decision | None = None
        recorded, planned = plan.baseline.snapshots, bench.snapshot
        old = pair(recorded[bench.name], planned, plan.baseline.name)
        self._paired = [at in old for at in order]
        self._before = [old[at] for at in order if at in old]
        self._exact = plan.rules.exact
        metrics, headline = planned.metrics(self._before), planned.headline(self._before)
        family = Family(metrics, headline, len(recorded))
        sizes = sequential.prompt_sizes(self._before, planned.records)
        self._watch = sequential.RegressionWatch(
            family, Table(self._before), plan.rules.margin, alpha, sizes
        )

    def decided(self, seen: Sequence[Record]) -> bool:
        after = [record for record, paired in zip(seen, self._paired, strict=False) if paired]
        if self.verdict is None and after:
            self.verdict = (
                self._changed(after) if self._exact else self._watch.verdict(Table(after))
            )
        return self.verdict is not None

    def _changed(self, after: Sequence[Record]) -> _Decision | None:
        changed = any(
            new.outcome.measured and new.outcome != old.outcome
            for before, now in zip(self._before, after, strict=False)
            for old, new in zip(before.grades, now.grades, strict=False)
        )
        return "fail" if changed else None
