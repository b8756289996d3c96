"""One benchmark of a run: its planned cells, and asking and grading them."""

import threading
from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from rmtests.benchmarks import preference
from rmtests.benchmarks.base import Benchmark
from rmtests.core.cases import Case, CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities, Answer, Question, Score, in_groups
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.core.text import digest
from rmtests.data.labels import GroupContext
from rmtests.engine.engine import Engine
from rmtests.models.base import Model
from rmtests.models.combined import Combined
from rmtests.results.bench_result import ALONE, WITHOUT, scores_of
from rmtests.results.pairing import columns_digest
from rmtests.results.snapshot import Snapshot
from rmtests.run.sampling import Draw, Shard

if TYPE_CHECKING:
    from rmtests.run.early_stop import EarlyStop

_APPLIES_IN_PART = (
    "The function returned None for some responses of the row, and a score for others. Return "
    "None only for a row that it does not apply to, and a low score for a bad response."
)


class BenchPlan:
    """A benchmark with its drawn samples and their cells. Nothing in the run changes it."""

    def __init__(self, benchmark: Benchmark, draw: Draw, shard: Shard | None, model: Model) -> None:
        self.benchmark, self.name = benchmark, benchmark.spec.name
        self.draw, self.lost = draw, draw.lost
        self._model = model
        by_sample = [benchmark.cells(sample) for sample in draw.samples]
        self.cells = {cell.id: cell for cells in by_sample for cell in cells}
        if len(self.cells) < sum(map(len, by_sample)):
            raise UsageError(f"{self.name} has cells that share an id. Make the ids unique.")
        self.cell_ids = [[cell.id for cell in cells] for cells in by_sample]
        own = shard.sample_ids(draw.samples, benchmark.spec.seed) if shard else None
        # The cells that get a test: all but those of other shards.
        self.own_cells = [c.id for c in self.cells.values() if own is None or c.sample.id in own]

    @cached_property
    def snapshot(self) -> Snapshot:
        """Every planned sample, with all its cells skipped."""
        records = list(map(self._skipped_record, self.draw.samples, self.cell_ids))
        kind, settings = self.benchmark.spec.kind, self.benchmark.settings()
        part, seen = self.draw.subsample, self.draw.seen
        return Snapshot(self.name, kind, {}, settings, part, records, self.cell_ids, seen=seen)

    def questions(self, cell: str) -> Sequence[Question]:
        if self._model.takes_groups:
            return self._grouped_questions[cell]
        return self.benchmark.questions(self.cells[cell])

    @cached_property
    def _grouped_questions(self) -> dict[str, list[Question]]:
        """A group has all responses to its prompt, whichever of their cells are selected."""
        by_cell = {id: self.benchmark.questions(cell) for id, cell in self.cells.items()}
        names: list[tuple[object, object]] = []
        for cell, asked in by_cell.items():
            sample, copies = self.cells[cell].sample, Counter[str]()
            # `groups` says itself which responses belong together.
            stands_alone = isinstance(sample.context, GroupContext) or not sample.prompt_digest()
            for question in asked:
                copies[text := getattr(question, "response", "")] += 1
                group = question.prompt, question.context.criterion, stands_alone and sample.id
                names.append((group, (sample.id, text, copies[text])))
        grouped = iter(in_groups([q for asked in by_cell.values() for q in asked], names))
        return {cell: list(islice(grouped, len(asked))) for cell, asked in by_cell.items()}

    def data_digest(self) -> str:
        return digest(sorted(record.digest for record in self.snapshot.records))

    def records(
        self, grades: Mapping[str, Grade], scores: Mapping[str, tuple[float, ...]]
    ) -> list[Record]:
        """Every planned sample, with grades by cell id and scores by sample id.

        A cell without a grade is skipped.
        """
        skipped = Grade.of(Outcome.SKIPPED)
        return [
            record.graded(
                tuple([grades.get(cell, skipped) for cell in cells]), scores.get(record.id, ())
            )
            for record, cells in zip(self.snapshot.records, self.cell_ids, strict=True)
        ]

    def reference_records(self, cases: Iterable[Case]) -> dict[str, list[Record]]:
        """How chance and the length rule do on the cells that were measured, where they apply."""
        cells = [case.cell for case in cases if case.grade.outcome.measured]
        grades = {"chance": self._grades_by_chance(cells), "length": self._grades_by_length(cells)}
        return {rule: self.records(found, {}) for rule, found in grades.items() if found}

    def part_records(self, model: Model, cases: Sequence[Case]) -> dict[str, list[Record]]:
        """For several models as one: how each part does alone, and how the others do without it."""
        if not isinstance(model, Combined):
            return {}
        found = {}
        measured = [case for case in cases if case.grade.outcome.measured]
        for part in range(len(model.weights_by_name())):
            for way, answer_of in ((ALONE, model.alone), (WITHOUT, model.without)):
                regraded = []
                for case in measured:
                    answers = list(map(partial(answer_of, part), case.questions, case.answers))
                    regraded.append(self.grade(case.cell, case.questions, answers))
                grades = {case.cell.id: case.grade for case in regraded}
                found[f"{way}{part}"] = self.records(grades, scores_of(regraded))
        return found

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Case:
        if error := _first_error(answers):
            return Case.unscored(cell, error, questions, answers)
        if not all(answer.applies for answer in answers):
            if any(answer.applies for answer in answers):
                return Case.unscored(cell, _APPLIES_IN_PART, questions, answers)
            return Case(cell, Grade.of(Outcome.INAPPLICABLE), questions, answers)
        grade = self.benchmark.grade(cell, questions, answers)
        if preference.hidden_by_truncation(cell, grade, answers):
            return Case.unscored(cell, preference.TRUNCATED_TIE, questions, answers)
        return Case.graded(cell, grade, questions, answers)

    def columns_used(self, case: Case, gold: Collection[str]) -> dict[str, Any]:
        """The `gold` columns, and those that the model gets. Any other may be private."""
        columns = case.cell.sample.context.columns
        if not (columns and case.questions):
            return {}
        read = self._model.columns(case.questions[0].context)
        # By identity, since a model may get a column under another name, or inside an object.
        given = {id(each) for value in read.values() for each in _with_members(value)}
        return {
            name: value
            for name, value in columns.items()
            if name in gold or any(id(each) in given for each in _with_members(value))
        }

    def _skipped_record(self, sample: Sample, cell_ids: Sequence[str]) -> Record:
        try:
            columns = columns_digest(self._model.columns(sample.context))
        except UsageError:
            columns = ""  # A missing column is an error only if the sample is selected.
        return Record(
            sample.id,
            sample.content_digest(),
            sample.subset,
            sample.slices,
            sample.tags,
            (Grade.of(Outcome.SKIPPED),) * len(cell_ids),
            sample.prompt_digest(),
            sample.earlier_digest,
            columns,
        )

    def _grades_by_chance(self, cells: Sequence[Cell]) -> dict[str, Grade]:
        credits = {cell.id: self.benchmark.chance(cell) for cell in cells}
        grades = {one: Grade(Outcome.TIE, one) for one in set(credits.values()) if one is not None}
        return {cell: grades[one] for cell, one in credits.items() if one is not None}

    def _grades_by_length(self, cells: Sequence[Cell]) -> dict[str, Grade]:
        scalar = self.benchmark.asking(Abilities(scores=True))
        try:
            scalar.check_model()
        except UsageError:
            return {}
        grades = {}
        for cell in cells:
            asked = scalar.questions(cell)
            lengths = [Answer(score=float(len(q.response))) for q in asked if isinstance(q, Score)]
            grades[cell.id] = scalar.grade(cell, asked, lengths)
        return grades


def _with_members(value: Any) -> list[Any]:
    return [value, *value.values()] if isinstance(value, Mapping) else [value]


def stored_options(benchmark: Benchmark) -> dict[str, Any]:
    """The benchmark's options, with data that was passed in memory emptied."""
    return {key: [] if key == "rows" else value for key, value in benchmark.spec.options.items()}


class BenchStage:
    """A benchmark during a run: it asks the questions of its cells, and grades the answers."""

    def __init__(self, bench: BenchPlan, engine: Engine) -> None:
        self.bench = bench
        # The selected cells, with the engine's keys to their answers.
        self.selected: dict[str, list[str]] = {}
        self.stopped: EarlyStop | None = None
        self._engine, self._benchmark = engine, bench.benchmark
        self._asked: dict[str, Sequence[Question]] = {}
        self._graded: dict[str, Case] = {}
        self._lines: dict[str, CaseLine] = {}
        self._tuning_keys: list[str] = []
        self._tuned = False
        self._tuning_lock = threading.Lock()

    def submit(self, items: Sequence[str]) -> None:
        """Queue the questions of these cells. May raise `UsageError`, before any call."""
        if not items:
            return
        bench, engine = self.bench, self._engine
        self._tuning_keys = engine.submit(self._benchmark.tuning_questions(), bench.name)
        self._asked |= {cell: bench.questions(cell) for cell in items}
        keys = iter(engine.submit((q for cell in items for q in self._asked[cell]), bench.name))
        self.selected |= {cell: [next(keys) for _ in self._asked[cell]] for cell in items}

    def wait(self, item: str) -> Case | None:
        """The cell's case, or None if it will get no answer."""
        if item in self.selected and item not in self._graded:
            answers = self._engine.wait(self.selected[item])
            tuning = [] if self._tuned else self._engine.wait(self._tuning_keys)
            if answers is not None and tuning is not None:
                self._graded[item] = self._grade(self.bench.cells[item], answers, tuning)
        return self._graded.get(item)

    def line(self, case: Case, gold: Collection[str] = ()) -> CaseLine:
        """The case's line of cases.jsonl. Its test, the traits and the files share one."""
        cell = case.cell.id
        if gold or case is not self._graded.get(cell):
            return case.as_json(self.bench.name, self.bench.columns_used(case, gold))
        if cell not in self._lines:
            self._lines[cell] = case.as_json(self.bench.name, self.bench.columns_used(case, ()))
        return self._lines[cell]

    def unscored_lines(self) -> Iterator[CaseLine]:
        """The lines of the selected cells as they are before any answer."""
        cells = (cell for cell in self.bench.cells.values() if cell.id in self.selected)
        return (Case.unscored(cell, "").as_json(self.bench.name) for cell in cells)

    def is_ready(self, cell_id: str) -> bool:
        """Whether its answers are in. The first `wait` may still block, as for tuning."""
        return self._engine.is_settled(self.selected.get(cell_id, ()))

    def cases(self, reached: Container[str], why_not_reached: str) -> list[Case]:
        """Every selected cell, in the benchmark's order.

        A cell counts only if its test was `reached`, however far ahead of the tests the engine is.
        """
        return [
            self._graded[cell.id] if cell.id in reached else Case.unscored(cell, why_not_reached)
            for cell in self.bench.cells.values()
            if cell.id in self.selected
        ]

    def cost_per_1000_rows(self, cases: Sequence[Case]) -> float | None:
        cells = [case.cell for case in cases if case.grade.outcome.measured]
        cost = self._engine.cost_of(key for cell in cells for key in self.selected[cell.id])
        if cost is None or not cells:
            return None
        # A row with several criteria is several samples.
        rows = {(cell.sample.prompt, cell.sample.responses, cell.sample.steps) for cell in cells}
        return round(1000 * cost / len(rows), 9)

    def _grade(self, cell: Cell, answers: list[Answer], tuning: list[Answer]) -> Case:
        questions = self._asked[cell.id]
        if error := _first_error(answers) or self._tune(tuning):
            return Case.unscored(cell, error, questions, answers)
        return self.bench.grade(cell, questions, answers)

    def _tune(self, answers: list[Answer]) -> str | None:
        """Tune once. If that cannot be done, say why."""
        with self._tuning_lock:
            if self._tuned:
                return None
            if error := _first_error(answers):
                return f"The threshold cannot be tuned, because an answer is missing: {error}"
            if answers:
                self._benchmark.tune(answers)
            self._tuned = True
            return None


def _first_error(answers: Sequence[Answer]) -> str | None:
    return next((answer.error for answer in answers if answer.error is not None), None)
