"""ProcessBench: finding the first wrong step of a solution to a maths problem."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from math import inf, nextafter
from pathlib import Path
from typing import Any

from pydantic import Field

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.published import PublishedBenchmark, PublishedOptions, match_name
from rmtests.benchmarks.steps import (
    NO_ERROR,
    StepBenchmark,
    StepOptions,
    error_tags,
    f1,
    read_step_index,
)
from rmtests.core.errors import UsageError
from rmtests.core.messages import user_turn
from rmtests.core.options import Schema
from rmtests.core.questions import Abilities, Answer, Context, Question, RateSteps
from rmtests.core.samples import Record, Sample
from rmtests.data.downloads import download_pinned_split
from rmtests.data.rows import Row

_COMMIT = "3bdcd5371ed567559a78f559c01c13a6deee7604"
_SUBSETS = ("gsm8k", "math", "olympiadbench", "omnimath")
_TUNING_SUBSET = "gsm8k"


class ProcessBenchOptions(PublishedOptions, StepOptions):
    # Use the threshold with the best F1 on gsm8k, as the paper does.
    tune_threshold: bool = False


class _Solution(Schema):
    id: str
    problem: str
    steps: list[str] = Field(min_length=1)
    label: Any


class ProcessBench(StepBenchmark, PublishedBenchmark):
    title = "ProcessBench"
    columns = tuple(_Solution.model_fields)
    options_type = ProcessBenchOptions
    options: ProcessBenchOptions
    clone_folders = ("dataset",)

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        if self.options.tune_threshold and "threshold" in spec.options:
            raise UsageError(f"{spec.name}: set threshold or tune_threshold, not both.")
        self._tunes = self.options.tune_threshold and abilities.rates_steps
        self._tuning_samples: list[Sample] = []
        self._awaits_tuning = self._tunes

    def settings(self) -> dict[str, Any]:
        return {"tune_threshold": True} if self._tunes else super().settings()

    def download(self) -> list[Path]:
        splits = (
            download_pinned_split("Qwen/ProcessBench", split=subset, commit=_COMMIT)
            for subset in _SUBSETS
        )
        return [file for files in splits for file in files]

    def load(self) -> list[Sample]:
        samples = super().load()
        present = [name for name in _SUBSETS if any(sample.subset == name for sample in samples)]
        if len(present) < len(_SUBSETS):
            self.notes.append(
                f"The data holds only {' and '.join(present)}, so the overall metrics are not the "
                "paper's, which average all four subsets."
            )
        if not self._tunes:
            return samples
        self._tuning_samples = [sample for sample in samples if sample.subset == _TUNING_SUBSET]
        if len({sample.label == NO_ERROR for sample in self._tuning_samples}) < 2:
            raise UsageError(
                f"{self.spec.name}: tune_threshold needs gsm8k solutions with and without an "
                "error. Give a folder that holds gsm8k too, or set threshold."
            )
        self.notes.append(
            f"The threshold is tuned on all {len(self._tuning_samples):,} gsm8k solutions, so the "
            "gsm8k metrics are optimistic."
        )
        return samples

    def sample(self, row: Row, file: Path) -> Sample:
        solution = row.parse(_Solution)
        name, _, number = solution.id.partition("-")
        subset = match_name(_SUBSETS, name, row, "subset (the start of an id such as gsm8k-0)")
        prompt, steps = user_turn(solution.problem), tuple(solution.steps)
        label = read_step_index(solution.label, len(steps), row)
        id, tags = f"{subset}-{number}", error_tags(label)
        return Sample(id, prompt, steps=steps, label=label, context=Context(subset), tags=tags)

    def tuning_questions(self) -> Sequence[Question]:
        return [RateSteps(each.prompt, each.steps, each.context) for each in self._tuning_samples]

    def tune(self, answers: Sequence[Answer]) -> None:
        if self._tuning_samples:
            self.threshold = best_threshold(self._tuning_samples, answers)
            self._awaits_tuning = False

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        present = {record.subset for record in records}
        result["averaged_subsets"] = [name for name in _SUBSETS if name in present]
        if self.abilities.rates_steps:
            # A merge does not tune, and keeps the threshold of its shards.
            result["threshold"] = result.get("threshold") if self._awaits_tuning else self.threshold


def best_threshold(samples: Sequence[Sample], answers: Sequence[Answer]) -> float:
    """The middle of the range of thresholds with the best F1; of equal ones, the nearest to 0.5."""
    totals = Counter(sample.label == NO_ERROR for sample in samples)
    # A solution is right for the thresholds in one range, so one sweep over the ends tries all.
    changes: dict[float, Counter[bool]] = {0.0: Counter(), 1.0: Counter()}
    for sample, answer in zip(samples, answers, strict=True):
        above, up_to = _correct_threshold_range(sample, answer)
        if above < up_to:
            changes.setdefault(above, Counter())[sample.label == NO_ERROR] += 1
            changes.setdefault(up_to, Counter())[sample.label == NO_ERROR] -= 1
    right: Counter[bool] = Counter()
    candidates = []
    for low, high in pairwise(sorted(changes)):
        right.update(changes[low])
        # Between neighbouring floats there is no middle.
        middle = max((low + high) / 2, nextafter(low, inf))
        score = f1(right[False] / totals[False], right[True] / totals[True])
        candidates.append((score, -abs(middle - 0.5), middle))
    return max(candidates)[-1]


def _correct_threshold_range(sample: Sample, answer: Answer) -> tuple[float, float]:
    """The thresholds (above, up to] for which the predicted step equals the label."""
    scores = answer.step_scores
    if scores is None or sample.label is None:
        return 0.0, 0.0
    if sample.label == NO_ERROR:
        return 0.0, min(scores)
    return scores[sample.label], min(scores[: sample.label], default=1.0)
