"""A user's own groups: many labelled responses to each prompt."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from rmtests.benchmarks.labels import PointwiseBenchmark
from rmtests.core.questions import Answer, Question, Score
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.core.targets import Labels
from rmtests.data.labels import GroupContext, GroupDataset, GroupOptions
from rmtests.stats.estimates import Table
from rmtests.stats.intervals import Clusters, student_interval
from rmtests.stats.metrics import Bounds, Fit, Metric, Scope, Statistic, Term, scopes
from rmtests.stats.scores import best_of_n, is_flat, with_ties_exact, within_prompt_auc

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
    assert isinstance(sample.target, Labels)
    return [label for label in sample.target.values if label is not None]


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
    """A missing group counts as its lowest label or, with an `end` of 1, as its highest."""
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
