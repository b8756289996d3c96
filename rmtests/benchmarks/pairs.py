"""A user's own preference pairs."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from rmtests.benchmarks.base import Benchmark, BenchSpec
from rmtests.core.options import validated
from rmtests.core.questions import Abilities, Answer, Question
from rmtests.core.samples import Cell, Grade, Record, Sample
from rmtests.data.pairs import PairDataset, PairOptions
from rmtests.stats import scores
from rmtests.stats.metrics import Metric, Statistic, Term, scopes


class Pairs(Benchmark):
    title = "Preference pairs"

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        options = validated(PairOptions, spec.options, spec.name)
        self._data = PairDataset(spec.name, spec.folder, options)

    def load(self) -> list[Sample]:
        return self._data.load(self.notes)

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        grade = super().grade(cell, questions, answers)
        chosen, rejected = answers[0].score, answers[-1].score
        if self.abilities.compares or chosen is None or rejected is None:
            return grade
        return Grade(grade.outcome, grade.credit, {"chosen": chosen, "rejected": rejected})

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric | Statistic]:
        for scope in scopes(records):
            yield Metric(scope, "accuracy", [Term(scope.members)])
            yield from scores.statistics(scope)

    def unavailable(self) -> Iterable[str]:
        needing_scores = ("margin", "calibration_error", "kendall_tau", "p_value")
        return needing_scores if self.abilities.compares else ()

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        self._data.extend_result(result)
