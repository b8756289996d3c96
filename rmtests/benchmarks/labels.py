"""A user's own responses with people's labels: single ones, and groups that share a prompt."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from statistics import median
from typing import Any, Self

import numpy as np

from rmtests.benchmarks.base import BenchSpec, OwnDataBenchmark
from rmtests.benchmarks.preference import score_lead
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities, Answer, Question, Score
from rmtests.core.samples import Cell, Grade, Labels, Outcome, Record, Sample
from rmtests.data.labels import GroupContext, GroupDataset, GroupOptions, LabelDataset, LabelOptions
from rmtests.stats import labels as agreement
from rmtests.stats import raters
from rmtests.stats.estimates import Table
from rmtests.stats.intervals import Clusters, student_interval
from rmtests.stats.labels import PASSED, PICKED, SCORE, UNLABELLED, corrected_pass_rate
from rmtests.stats.metrics import Bounds, Fit, Metric, Scope, Statistic, Term, scopes
from rmtests.stats.scores import best_of_n, is_flat, with_ties_exact, within_prompt_auc

# A rating's test passes if it is off by at most this fraction of the labels' range. On a scale
# of 1 to 5, that is half a point.
_TOLERANCE = 1 / 8
_THRESHOLD_METRICS = (
    *("balanced_accuracy", "accuracy", "tpr", "tnr", "precision", "kappa", "pass_rate"),
    *("corrected_pass_rate", "alt_test_winning_rate", "alt_test_advantage"),
)


def check_pointwise(name: str, abilities: Abilities) -> None:
    if not abilities.scores or abilities.pairwise_prompt_only:
        raise UsageError(
            f"{name} needs a score for each response, but this model gives none. If it is a "
            "pairwise judge, give it a template that shows one response."
        )


class PointwiseBenchmark(OwnDataBenchmark):
    """A benchmark that asks for a score for each response."""

    def check_model(self) -> None:
        check_pointwise(self.spec.name, self.abilities)

    def cells(self, sample: Sample) -> list[Cell]:
        return [Cell(sample.id, sample)]

    def chance(self, cell: Cell) -> None:
        """There is no chance level: most of these metrics need a score, and a guess has none."""

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        super().extend_result(result, records)
        # With these, `rmtests review` reads the data again.
        options = {key: value for key, value in self.spec.options.items() if key != "rows"}
        if "path" in options:
            options["path"] = str(options["path"]).removeprefix(f"{self.spec.folder}{os.sep}")
        result["data_options"] = options


class LabelledResponses(PointwiseBenchmark):
    title = "Labelled responses"
    headline = "balanced_accuracy"
    options_type, dataset_type = LabelOptions, LabelDataset
    options: LabelOptions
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
                f"{self.spec.name}: `threshold` needs pass or fail labels, but these labels are on "
                "a scale. Remove it, or map the labels to pass and fail with `label_values`."
            )
        known: dict[str, set[float]] = {}
        for sample in samples:
            if (label := _target(sample).values[0]) is not None:
                known.setdefault(self._criterion(sample), set()).add(label)
        self._tolerances = {name: _TOLERANCE * (max(own) - min(own)) for name, own in known.items()}
        self._median_length = median(len(sample.responses[0]) for sample in samples)
        return [replace(sample, tags=self._tags(sample)) for sample in samples]

    def asking(self, abilities: Abilities) -> Self:
        """This benchmark for the length baseline, which passes the longer half of the responses."""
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
        unlabelled = next(
            filter(None, (r.tags.get(UNLABELLED) or r.tags.get(PICKED) for r in records)), None
        )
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
        """The sample's criterion among `criteria`, each of which may have its own scale."""
        return sample.subset if self.options.has_criteria else ""

    def _tags(self, sample: Sample) -> dict[str, str]:
        target = _target(sample)
        (label,), (votes,) = target.values, target.votes or ({},)
        if label is None and not votes:
            return {UNLABELLED: self.options.unlabelled or ""}
        tags = {}
        if label is not None:
            tags[agreement.LABEL] = agreement.label_tag(label, pass_fail=target.pass_fail)
        if "picked" in target.reviews:
            tags[PICKED] = self.options.unlabelled or ""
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


_AUC, _FLAT = "within_prompt_auc", "flat_groups"
_NO_PAIRS = "no group has responses with different labels."
_ALL_SINGLE = "no group has more than one response."


class Groups(PointwiseBenchmark):
    title = "Groups of responses"
    headline = _AUC
    options_type, dataset_type = GroupOptions, GroupDataset

    def load(self) -> list[Sample]:
        return [replace(sample, tags=group_tags(sample)) for sample in super().load()]

    def questions(self, cell: Cell) -> Sequence[Question]:
        sample = cell.sample
        assert isinstance(sample.context, GroupContext)
        asked = zip(sample.responses, sample.context.by_response, strict=True)
        return [Score(sample.prompt, response, context) for response, context in asked]

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        """Correct if the top-scored response has the group's best label. The credit is its AUC."""
        labels = _labels(cell.sample)
        merged = with_ties_exact(np.array([answer.score for answer in answers], float)).tolist()
        scores = [None if math.isnan(score) else score for score in merged]
        orders, auc = _worst_case_scores(scores, labels), within_prompt_auc(scores, labels)
        # Unreadable ratings give no gradient either.
        flat = is_flat([score for score in scores if score is not None] or [0.0])
        measures = {_FLAT: float(flat)} | ({} if auc is None else {_AUC: auc})
        for name, n in _draw_sizes(len(labels)).items():
            measures[f"best_of_{name}"] = min(best_of_n(order, labels, n) for order in orders)
            measures[f"oracle_of_{name}"] = best_of_n(labels, labels, n)
        outcome = Outcome.UNREADABLE if None in scores else _outcome(orders[0], labels)
        return Grade(outcome, 1.0 if auc is None else auc, measures)

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric | Statistic]:
        sizes = _draw_sizes(min(map(_group_size, records)))
        ends = [label for record in records for label in _min_max_label(record)]
        limits = min(0.0, *ends), max(1.0, *ends)
        for scope in scopes(records):
            mixed = [at for at in scope.members if len({*_min_max_label(records[at])}) > 1]
            yield Metric(
                scope, _AUC, [Term(mixed, measure=_AUC)], null_because=_NO_PAIRS, chance=0.5
            )
            for picker in ("best", "oracle"):
                for size in sizes:
                    yield _mean_label_metric(scope, f"{picker}_of_{size}", limits, picker == "best")
            several = [at for at in scope.members if _group_size(records[at]) > 1]
            flat = Term(several, measure=_FLAT)
            yield Metric(scope, _FLAT, [flat], tested=False, null_because=_ALL_SINGLE)

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        super().extend_result(result, records)
        result["turns_down_after"] = _peak_n([record for record in records if record.complete])


def _labels(sample: Sample) -> list[float]:
    return [label for label in _target(sample).values if label is not None]


def group_tags(sample: Sample) -> dict[str, str]:
    labels = _labels(sample)
    return {"responses": str(len(labels)), "labels": f"{min(labels)!r} {max(labels)!r}"}


def _group_size(record: Record) -> int:
    return int(record.tags["responses"])


def _min_max_label(record: Record) -> list[float]:
    return [float(label) for label in record.tags["labels"].split()]


def _draw_sizes(responses: int) -> dict[str, int]:
    """Each n of best-of-n by its name: the powers of 2, and the whole group."""
    return {str(2**power): 2**power for power in range(responses.bit_length())} | {"all": responses}


def _worst_case_scores(
    scores: Sequence[float | None], labels: Sequence[float]
) -> list[list[float]]:
    """The scores, with unreadable ratings where they may do most harm.

    An unreadable response is ranked first if it has the worst label, and last if it has the best.
    Any other is tried at both ends.
    """
    worst, best = min(labels), max(labels)
    tops = [{worst}, {*labels} - {best}] if None in scores else [{worst}]
    return [
        [
            (math.inf if label in top else -math.inf) if score is None else score
            for score, label in zip(scores, labels, strict=True)
        ]
        for top in tops
    ]


def _outcome(scores: Sequence[float], labels: Sequence[float]) -> Outcome:
    top, best = max(scores), max(labels)
    picks = {label == best for score, label in zip(scores, labels, strict=True) if score == top}
    if len(picks) > 1:
        return Outcome.TIE
    return Outcome.CORRECT if True in picks else Outcome.WRONG


def _mean_label_metric(scope: Scope, name: str, limits: Bounds, tested: bool) -> Metric | Statistic:
    if limits == (0, 1):
        return Metric(scope, name, [Term(scope.members, measure=name)], tested=tested)
    fit, bounds = partial(_fit_mean, name), partial(_mean_bounds, name)
    return Statistic(scope, name, fit, limits=limits, tested=tested, measures=[name], bounds=bounds)


def _mean_bounds(measure: str, records: Sequence[Record]) -> Bounds:
    return _fit_mean(measure, records, 0).value, _fit_mean(measure, records, 1).value


def _fit_mean(measure: str, records: Sequence[Record], end: int = 0) -> Fit:
    """The mean. A missing group counts as its lowest label, or its highest if `end` is 1."""
    values = np.array([r.grades[0].measures.get(measure, _min_max_label(r)[end]) for r in records])
    return Fit(float(values.mean()), (values - values.mean()) / len(values))


def _peak_n(records: Sequence[Record]) -> int | None:
    """The n at which the curve is highest, if whole groups give significantly less."""
    if not records:
        return None
    sizes = _draw_sizes(min(map(_group_size, records)))
    curve = {size: _fit_mean(f"best_of_{size}", records) for size in sizes}
    peak = max(curve, key=lambda size: curve[size].value)
    top, end = curve[peak], curve["all"]
    prompts = Clusters(Table(records).prompts)
    drop = student_interval(top.value - end.value, top.influence - end.influence, prompts)
    return sizes[peak] if round(drop.low, 9) > 0 else None
