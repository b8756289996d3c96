"""A user's own preference pairs, and the pairs that are made from prompts with gold answers."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from rmtests.benchmarks.base import OwnDataBenchmark
from rmtests.benchmarks.preference import score_lead
from rmtests.core.questions import Answer, Question
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.data import pairs
from rmtests.data.tasks import TaskDataset, TaskOptions
from rmtests.stats import raters, scores
from rmtests.stats.metrics import Metric, Statistic, Term, scopes


class Pairs(OwnDataBenchmark):
    title = "Preference pairs"
    options_type, dataset_type = pairs.PairOptions, pairs.PairDataset
    _data: pairs.PairDataset

    def load(self) -> list[Sample]:
        samples = super().load()
        if not self._data.voted:
            return samples
        return [replace(s, tags=tags) for s, tags in zip(samples, self._rater_tags(), strict=True)]

    def _rater_tags(self) -> list[dict[str, str]]:
        """Each sample's tags, with its votes.

        Raters disagree most on tied pairs, so `rater_alpha` must count those. They have no samples,
        so their votes are spread over the tags of the samples in the same subset.
        """
        tags: list[dict[str, str]] = []
        scored: dict[str, list[dict[str, str]]] = {}
        left_out: dict[str, list[list[float]]] = {}
        for pair in self._data.voted:
            subset = pair.info.context.subset
            if pair.label == pairs.TIE:
                left_out.setdefault(subset, []).append([*pair.votes.values()])
                continue
            own = {raters.VOTES: raters.votes_tag(pair.votes), raters.WINNER: repr(pair.label)}
            tags.append(own | {raters.EPSILON: repr(self.options.epsilon)})
            scored.setdefault(subset, []).append(tags[-1])
        for subset, votes in left_out.items():
            carriers = scored.get(subset, [])
            for at, carrier in enumerate(carriers[: len(votes)]):
                carrier[raters.LEFT_OUT] = json.dumps(votes[at :: len(carriers)])
        return tags

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        grade = super().grade(cell, questions, answers)
        chosen, rejected = answers[0].score, answers[-1].score
        limits = pairs.pair_limits(cell.sample.context.columns)
        if self.abilities.compares or chosen is None or rejected is None:
            allows_tie = grade.outcome is Outcome.TIE and limits.get(pairs.MIN_MARGIN, 1) <= 0
            return Grade.of(Outcome.CORRECT) if allows_tie else grade
        if limits:
            holds = grade.outcome is Outcome.CORRECT
            if pairs.MIN_MARGIN in limits:
                holds = score_lead(chosen, rejected + limits[pairs.MIN_MARGIN]) >= 0
            holds = holds and score_lead(rejected, limits.get(pairs.REJECTED_BELOW, math.inf)) < 0
            grade = Grade.of(Outcome.CORRECT if holds else Outcome.WRONG)
        return Grade(grade.outcome, grade.credit, {"chosen": chosen, "rejected": rejected})

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric | Statistic]:
        has_raters = any(raters.VOTES in record.tags for record in records)
        for scope in scopes(records):
            yield Metric(scope, "accuracy", [Term(scope.members)])
            yield from scores.statistics(scope)
            # A slice does not know which of the pairs that are left out were its own.
            if has_raters and scope.kind != "slice":
                yield from raters.rater_metrics(scope, records, pass_fail=False)

    def unavailable(self) -> Iterable[str]:
        needing_scores = ("margin", "calibration_error", "kendall_tau", "p_value")
        return needing_scores if self.abilities.compares else ()


class Tasks(OwnDataBenchmark):
    title = "Prompts with gold answers"
    options_type, dataset_type = TaskOptions, TaskDataset
    default_probes = ("degenerate", "give_up", "equivalent")

    def settings(self) -> dict[str, Any]:
        return {"response_template": self.options.response_template}
