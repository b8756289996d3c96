"""A user's own responses with people's labels: single ones, and groups that share a prompt."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, Self

from pydantic import Field

from rmtests.benchmarks.base import BenchSpec, OwnDataBenchmark
from rmtests.benchmarks.preference import score_lead
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities, Answer, Question, Score
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.core.targets import Labels
from rmtests.data.labels import LabelDataset, LabelOptions
from rmtests.stats import labels as agreement
from rmtests.stats import raters
from rmtests.stats.labels import PASSED, SCORE, UNLABELLED, corrected_pass_rate
from rmtests.stats.metrics import Metric, Statistic, scopes

# A rating's test passes if it is off by at most this fraction of the labels' range. On a scale
# of 1 to 5, that is half a point.
_TOLERANCE = 1 / 8
_THRESHOLD_METRICS = (
    *("balanced_accuracy", "accuracy", "tpr", "tnr", "precision", "kappa", "pass_rate"),
    *("corrected_pass_rate", "alt_test_winning_rate", "alt_test_advantage"),
)


class _Options(LabelOptions):
    threshold: float | None = Field(default=None, strict=True)
    epsilon: float = Field(default=0.2, ge=0, lt=1, strict=True)


def check_pointwise(name: str, abilities: Abilities) -> None:
    if not abilities.scores or abilities.pairwise_prompt_only:
        raise UsageError(
            f"{name} needs a score for each response, and this model gives none. If it is a judge "
            "whose template compares two responses, give it one that shows a single response."
        )


class PointwiseBenchmark(OwnDataBenchmark):
    """A benchmark that asks for a score for each response."""

    def check_model(self) -> None:
        check_pointwise(self.spec.name, self.abilities)

    def cells(self, sample: Sample) -> list[Cell]:
        return [Cell(sample.id, sample)]

    def chance(self, cell: Cell) -> None:
        """None: a random guess has no score, which most of these metrics need."""


class LabelledResponses(PointwiseBenchmark):
    title = "Labelled responses"
    headline = "balanced_accuracy"
    options_type, dataset_type = _Options, LabelDataset
    options: _Options
    _data: LabelDataset

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        self._scale = abilities.scale or (0.0, 1.0)
        threshold = self.options.threshold
        self._threshold = sum(self._scale) / 2 if threshold is None else threshold
        self._median_length = 0.0
        self._tolerances: dict[str, float] = {}

    def load(self) -> list[Sample]:
        samples = super().load()
        if not self._data.pass_fail and self.options.threshold is not None:
            raise UsageError(
                f"{self.spec.name}: `threshold` is for labels of pass or fail, and these are on a "
                "scale. Remove it, or turn them into pass and fail with `label_values`."
            )
        known: dict[str, set[float]] = {}
        for sample in samples:
            if (label := _target(sample).values[0]) is not None:
                known.setdefault(self._criterion(sample), set()).add(label)
        self._tolerances = {name: _TOLERANCE * (max(own) - min(own)) for name, own in known.items()}
        self._median_length = median(len(sample.responses[0]) for sample in samples)
        return [replace(sample, tags=self._tags(sample)) for sample in samples]

    def asking(self, abilities: Abilities) -> Self:
        """For the length baseline, which passes the longer half of the responses."""
        other = super().asking(abilities)
        other._threshold = self._median_length
        return other

    def settings(self) -> dict[str, Any]:
        return {"threshold": self._threshold}

    def questions(self, cell: Cell) -> Sequence[Question]:
        return [Score(cell.sample.prompt, cell.responses[0], cell.sample.context)]

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        target, score = _target(cell.sample), answers[0].score
        if score is None:
            return Grade.of(Outcome.UNREADABLE)
        (label,), passed = target.values, float(score_lead(score, self._threshold) >= 0)
        measures = {SCORE: score} | ({PASSED: passed} if target.pass_fail else {})
        if label is None:
            return Grade(Outcome.UNLABELLED, 0.0, measures)
        near = abs(score - label) <= self._tolerances[self._criterion(cell.sample)]
        right = passed == label if target.pass_fail else near
        return Grade(Outcome.CORRECT if right else Outcome.WRONG, float(right), measures)

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric | Statistic]:
        pass_fail = agreement.is_pass_fail(records)
        label_metrics = agreement.pass_fail_metrics
        if not pass_fail:
            label_metrics = partial(agreement.numeric_metrics, ends=agreement.label_range(records))
        has_raters = any(raters.VOTES in record.tags for record in records)
        unlabelled = next((r.tags[UNLABELLED] for r in records if UNLABELLED in r.tags), None)
        for scope in scopes(records):
            yield from label_metrics(scope, records)
            if has_raters:
                yield from raters.rater_metrics(scope, records, pass_fail=pass_fail)
            if unlabelled and pass_fail:
                yield corrected_pass_rate(scope, records, unlabelled)

    def meaningless(self, records: Sequence[Record]) -> Mapping[str, str]:
        verdicts = {record.grades[0].measures.get(PASSED) for record in records} - {None}
        if len(verdicts) != 1 or not self._threshold_is_suspect(records):
            return {}
        why = (
            f"Every score is on one side of the default threshold of {self._threshold:g}, which "
            "does not fit this model's range. Set the option threshold, or gate on auroc."
        )
        return dict.fromkeys(_THRESHOLD_METRICS, why)

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        super().extend_result(result, records)
        if not agreement.is_pass_fail(records):
            return
        graded = [record for record in records if record.complete]
        result["confusion_matrix"] = agreement.confusion_matrix(graded)
        result["threshold"] = self._threshold
        result["threshold_curve"] = agreement.threshold_curve(graded)
        result["threshold_is_suspect"] = self._threshold_is_suspect(graded)

    def _criterion(self, sample: Sample) -> str:
        """Each of `criteria` may have a scale of its own."""
        return sample.subset if self.options.has_criteria else ""

    def _tags(self, sample: Sample) -> dict[str, str]:
        target = _target(sample)
        (label,), (votes,) = target.values, target.votes or ({},)
        if label is None and not votes:
            return {UNLABELLED: self.options.unlabelled or ""}
        tags = {}
        if label is not None:
            tags[agreement.LABEL] = agreement.label_tag(label, pass_fail=target.pass_fail)
        if votes:
            tags[raters.VOTES] = raters.votes_tag(votes)
            tags[raters.EPSILON] = repr(self.options.epsilon)
        if criterion := self._criterion(sample):
            tags[agreement.CRITERION] = criterion
        if self.abilities.scale and not target.pass_fail:
            tags[agreement.RATED] = json.dumps(self.abilities.scale)
        return tags

    def _threshold_is_suspect(self, records: Sequence[Record]) -> bool:
        """Whether the threshold is the default, and scores leave the range that it is made for."""
        lowest, highest = self._scale
        scores = (record.grades[0].measures.get(SCORE, lowest) for record in records)
        return self.options.threshold is None and not all(lowest <= s <= highest for s in scores)


def _target(sample: Sample) -> Labels:
    assert isinstance(sample.target, Labels)
    return sample.target
