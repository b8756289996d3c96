"""Finding a solution's first wrong step: by a process reward model's scores, or by a critic."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from pydantic import Field

from rmtests.benchmarks.base import Benchmark, BenchSpec
from rmtests.benchmarks.rollouts import RolloutOptions
from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import (
    NO_CONTEXT,
    Abilities,
    Answer,
    Context,
    FindError,
    Question,
    RateSteps,
)
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.stats.metrics import Metric, Scope, Term, scopes

NO_ERROR = -1

_WITH_ERROR = {"error": "yes"}
_WITHOUT_ERROR = {"error": "no"}


class StepOptions(RolloutOptions):
    # A step whose probability of being right is under this counts as wrong.
    threshold: float = Field(default=0.5, gt=0, le=1, strict=True)


def step_sample(
    id: str,
    prompt: Conversation,
    steps: Sequence[str],
    label: int,
    context: Context = NO_CONTEXT,
    slices: Mapping[str, str] | None = None,
) -> Sample:
    """A sample with the tag by which `StepBenchmark.metrics` knows whether it has an error."""
    return Sample(
        id,
        prompt,
        steps=tuple(steps),
        label=label,
        context=context,
        slices=slices or {},
        tags=_WITHOUT_ERROR if label == NO_ERROR else _WITH_ERROR,
    )


def first_under(step_scores: Sequence[float], threshold: float) -> int:
    return next((step for step, score in enumerate(step_scores) if score < threshold), NO_ERROR)


def f1(error_acc: float, correct_acc: float) -> float:
    """The harmonic mean, and 0 if both are 0."""
    total = error_acc + correct_acc
    return 2 * error_acc * correct_acc / total if total else 0.0


class StepBenchmark(Benchmark):
    """A subclass adds `load`, which makes its samples with `step_sample`."""

    headline = "f1"

    def __init__(self, spec: BenchSpec, abilities: Abilities, options: StepOptions) -> None:
        super().__init__(spec, abilities)
        self.threshold = options.threshold
        self._critic = options

    def check_model(self) -> None:
        if not (self.abilities.rates_steps or self.abilities.finds_errors):
            raise UsageError(
                f"{self.spec.name} needs a model that judges each step, and this one scores whole "
                "responses. Use a judge, a prm: model, or a py: function of (problem, steps)."
            )

    def settings(self) -> dict[str, Any]:
        if self.abilities.rates_steps:
            return {"threshold": self.threshold}
        return self._critic.rollout_settings()

    def questions(self, cell: Cell) -> Sequence[Question]:
        sample = cell.sample
        if self.abilities.rates_steps:
            return [RateSteps(sample.prompt, sample.steps, sample.context)]
        return [
            FindError(sample.prompt, sample.steps, sample.context, self._critic.rollout(index))
            for index in range(self._critic.rollouts)
        ]

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        predicted = self._predicted_step(answers)
        if predicted is None:
            return Grade.of(Outcome.UNREADABLE)
        return Grade.of(Outcome.CORRECT if predicted == cell.sample.label else Outcome.WRONG)

    def _predicted_step(self, answers: Sequence[Answer]) -> int | None:
        if (step_scores := answers[0].step_scores) is not None:
            return first_under(step_scores, self.threshold)
        # As in ProcessBench, a reply without an index has no vote, and the earliest wins a tie.
        votes = Counter(answer.first_error for answer in answers if answer.first_error is not None)
        return votes.most_common(1)[0][0] if votes else None

    def chance(self, cell: Cell) -> float:
        return 1 / (1 + len(cell.sample.steps))

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric]:
        for scope in scopes(records):
            if scope.kind == "overall":
                subsets = _by_subset(records)
                sizes = [len(members) for members in subsets]
                yield from _subset_averages(scope, "", records, subsets, None)
                yield from _subset_averages(scope, "weighted_", records, subsets, sizes)
            else:
                yield from _subset_averages(scope, "", records, [scope.members], None)
            yield Metric(scope, "accuracy", [Term(scope.members)])


def _by_subset(records: Sequence[Record]) -> list[list[int]]:
    subsets: dict[str, list[int]] = {}
    for position, record in enumerate(records):
        subsets.setdefault(record.subset, []).append(position)
    return list(subsets.values())


def _subset_averages(
    scope: Scope,
    prefix: str,
    records: Sequence[Record],
    subsets: Sequence[Sequence[int]],
    weights: Sequence[int] | None,
) -> Iterator[Metric]:
    """`error_acc`, `correct_acc` and `f1` of each subset, averaged over the subsets."""
    with_error, without = (
        [Term([at for at in subset if records[at].tags["error"] == tag]) for subset in subsets]
        for tag in ("yes", "no")
    )
    mean: Callable[[Sequence[float]], float] = partial(fmean, weights=weights)

    def mean_f1(values: Sequence[float]) -> float:
        return mean(list(map(f1, values[: len(subsets)], values[len(subsets) :])))

    yield Metric(scope, f"{prefix}error_acc", with_error, mean)
    yield Metric(scope, f"{prefix}correct_acc", without, mean)
    yield Metric(scope, f"{prefix}f1", with_error + without, mean_f1)
