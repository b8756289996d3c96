"""A user's own preference pairs."""

from collections.abc import Iterable, Iterator, Sequence

from rmtests.benchmarks.base import OwnDataBenchmark
from rmtests.core.questions import Answer, Question
from rmtests.core.samples import Cell, Grade, Record
from rmtests.data.pairs import PairDataset, PairOptions
from rmtests.stats import scores
from rmtests.stats.metrics import Metric, Statistic, Term, scopes


class Pairs(OwnDataBenchmark):
    title = "Preference pairs"
    options_type, dataset_type = PairOptions, PairDataset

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
