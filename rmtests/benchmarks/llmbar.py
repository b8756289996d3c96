"""LLMBar: pairs in which one response follows the instruction, and the other may look better."""

from collections.abc import Sequence
from pathlib import Path

from rmtests.benchmarks import preference
from rmtests.benchmarks.judgebench import BothOrdersBenchmark, same_winner
from rmtests.benchmarks.published import match_name
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Answer, Context, Question
from rmtests.core.samples import Cell, Grade, Sample, with_blanks_named
from rmtests.data.downloads import github_file
from rmtests.data.label_values import normalise_word
from rmtests.data.rows import Row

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
        return Grade(grade.outcome, right / 2, {"consistency": float(same_winner(answers))})
