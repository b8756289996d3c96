"""JudgeBench and LLMBar, whose pairs a judge sees in both orders."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Literal

from rmtests.benchmarks import preference
from rmtests.benchmarks.published import PublishedBenchmark, PublishedOptions, match_name
from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Answer, Compare, Context, Question
from rmtests.core.samples import Cell, Grade, Record, Sample, with_blanks_named
from rmtests.core.text import printable
from rmtests.data.cells import normalise_word
from rmtests.data.downloads import github_file
from rmtests.data.rows import Row
from rmtests.stats.metrics import Metric, Term, scopes


class BothOrdersBenchmark(PublishedBenchmark):
    # The measures that `grade` gives only for a judge. Each is a metric too.
    judge_metrics: ClassVar[Sequence[str]] = ("consistency",)

    def questions(self, cell: Cell) -> Sequence[Question]:
        return preference.questions(cell, replace(self.abilities, both_orders=True), self.spec.seed)

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric]:
        for scope in scopes(records):
            yield Metric(scope, "accuracy", [Term(scope.members)])
            for name in cls.judge_metrics:
                yield Metric(scope, name, [Term(scope.members, measure=name)], tested=False)

    def unavailable(self) -> Iterable[str]:
        return () if self.abilities.compares else self.judge_metrics


def _same_winner(answers: Sequence[Answer]) -> bool:
    """Whether a pair's verdicts in its two orders agree."""
    return tuple(answer.verdict for answer in answers) in {("A", "B"), ("B", "A"), ("tie", "tie")}


_JUDGEBENCH = "ScalerLab/JudgeBench", "e2c52c284e735e139b3daa61c206ee208f36c461"
# Each split is named after the model that wrote its responses.
_SPLITS = {"gpt": "gpt-4o-2024-05-13", "claude": "claude-3-5-sonnet-20240620"}
# Each category, by the prefix of a row's source.
_CATEGORIES = {
    "mmlu-pro": "knowledge",
    "livebench-reasoning": "reasoning",
    "livebench-math": "math",
    "livecodebench": "coding",
}


class JudgeBenchOptions(PublishedOptions):
    split: Literal["gpt", "claude"] | None = None


class _JudgeBenchRow(Schema):
    pair_id: str | int
    source: str
    question: str
    response_A: str
    response_B: str
    label: str
    response_model: str | None = None


class JudgeBench(BothOrdersBenchmark):
    """Pairs of one right and one wrong answer to a hard question."""

    title = "JudgeBench"
    columns = tuple(_JudgeBenchRow.model_fields)
    options_type = JudgeBenchOptions
    options: JudgeBenchOptions
    # A clone's outputs/ repeats every pair once for each recorded run.
    clone_folders = ("data",)
    judge_metrics = ("consistency", "first_order_accuracy")

    def download(self) -> list[Path]:
        return [
            github_file(*_JUDGEBENCH, f"data/dataset=judgebench,response_model={model}.jsonl")
            for split, model in _SPLITS.items()
            if self.options.split in (None, split)
        ]

    def load(self) -> list[Sample]:
        samples, split = super().load(), self.options.split
        if split is not None:
            samples = [sample for sample in samples if sample.slices.get("split") == split]
            if not samples:
                raise UsageError(
                    f"{self.spec.name}: no row's response_model belongs to the {split} split. "
                    "Give the path of that split's file, or remove the option split."
                )
        if {sample.slices.get("split") for sample in samples} >= _SPLITS.keys():
            self.notes.append(
                "Both splits are pooled, but the paper's main table uses only gpt. To compare with "
                "it, read the slice split.gpt."
            )
        return samples

    def sample(self, row: Row, file: Path) -> Sample:
        pair = row.parse(_JudgeBenchRow)
        category = _category(pair.source, row)
        better, worse = pair.response_A, pair.response_B
        label = match_name(("A>B", "B>A"), pair.label, row, "label")
        if label == "B>A":
            better, worse = worse, better
        writer = (pair.response_model or "").casefold()
        split = next((name for name in _SPLITS if writer.startswith(name)), None)
        return Sample(
            f"{category}/{pair.pair_id}",
            user_turn(pair.question),
            (better,),
            (worse,),
            context=Context(category, {"source": pair.source}),
            slices={"split": split} if split else {},
            tags={"better": label[0]},
        )

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        grade = super().grade(cell, questions, answers)
        if not self.abilities.compares:
            return grade
        better = cell.sample.tags["better"]
        first = cell.chosen[0] if better == "A" else cell.rejected[0]
        right_as_listed = cell.chosen != cell.rejected and any(
            isinstance(question, Compare) and question.a == first and answer.verdict == better
            for question, answer in zip(questions, answers, strict=True)
        )
        measures = {
            "consistency": _same_winner(answers),
            "first_order_accuracy": right_as_listed,
        }
        # Officially one right verdict earns the pair, even if the other reply is unreadable.
        credit = float(preference.verdict_lead(cell, questions, answers) > 0)
        return Grade(grade.outcome, credit, {name: float(flag) for name, flag in measures.items()})

    def chance(self, cell: Cell) -> float:
        # A judge that guesses must be right in both orders.
        return 0.25 if self.abilities.compares else 0.5


def _category(source: str, row: Row) -> str:
    for start, category in _CATEGORIES.items():
        if source.strip().casefold().startswith(start):
            return category
    raise row.error(
        f"the source '{printable(source, 60)}' is in no category. Make it start with one of: "
        f"{', '.join(_CATEGORIES)}."
    )


_LLMBAR = "princeton-nlp/LLMBar", "900616bff90b6c6c8e1681f7d079250637c55992"
# Each subset's folder.
_LLMBAR_SUBSETS = {
    "Natural": "Natural",
    **{name: f"Adversarial/{name}" for name in ("Neighbor", "GPTInst", "GPTOut", "Manual")},
}


class _LLMBarRow(Schema):
    input: str
    output_1: str
    output_2: str
    label: str | float


class LLMBar(BothOrdersBenchmark):
    """Pairs in which one response follows the instruction, and the other may look better."""

    title = "LLMBar"
    columns = tuple(_LLMBarRow.model_fields)
    # A clone also holds other data sets, and a copy of each pair for every recorded run.
    clone_folders = ("Dataset", "LLMBar")
    file_pattern = "dataset.json"

    def download(self) -> list[Path]:
        paths = (f"Dataset/LLMBar/{folder}/dataset.json" for folder in _LLMBAR_SUBSETS.values())
        return [github_file(*_LLMBAR, path) for path in paths]

    def load(self) -> list[Sample]:
        # The same order whether it was downloaded or found in a folder.
        return with_blanks_named(sorted(super().load(), key=lambda sample: sample.subset))

    def sample(self, row: Row, file: Path) -> Sample:
        pair = row.parse(_LLMBarRow)
        better, worse = pair.output_1, pair.output_2
        if match_name("12", normalise_word(pair.label), row, "label") == "2":
            better, worse = worse, better
        folder = file.absolute().parent.name.casefold()
        subset = next((name for name in _LLMBAR_SUBSETS if name.casefold() == folder), "")
        name = f"{subset}/row-{row.number}".lstrip("/")
        return Sample(name, user_turn(pair.input), (better,), (worse,), context=Context(subset))

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        grade = super().grade(cell, questions, answers)
        if not self.abilities.compares:
            return grade
        orders = zip(questions, answers, strict=True)
        right = sum(
            preference.verdict_lead(cell, [asked], [answer]) > 0 for asked, answer in orders
        )
        return Grade(grade.outcome, right / 2, {"consistency": float(_same_winner(answers))})
