"""Benchmarks of finding a solution's first wrong step, and a user's own solutions as one."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

from pydantic import Field

from rmtests.benchmarks.base import Benchmark, BenchSpec, OwnDataBenchmark, RolloutOptions
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities, Answer, FindError, Question, RateSteps
from rmtests.core.samples import Cell, Grade, Outcome, Record, Sample
from rmtests.core.text import counted
from rmtests.data.cells import require_text
from rmtests.data.columns import ABSENT, COMMON_ROLES, Fields, Roles, as_list
from rmtests.data.dataset import DataOptions, Dataset
from rmtests.data.exchanges import full_prompt, missing_roles, read_prompt
from rmtests.data.source import Row
from rmtests.migrate.rows import with_format1_digest
from rmtests.stats.metrics import Metric, Scope, Term, grouped, scopes

NO_ERROR = -1

# By these tags, `metrics` knows whether a solution has an error.
_WITH_ERROR, _WITHOUT_ERROR = {"error": "yes"}, {"error": "no"}


class StepOptions(RolloutOptions):
    # A step whose probability of being right is under this counts as wrong.
    threshold: float = Field(default=0.5, gt=0, le=1, strict=True)


def error_tags(label: int) -> Mapping[str, str]:
    return _WITHOUT_ERROR if label == NO_ERROR else _WITH_ERROR


def first_under(step_scores: Sequence[float], threshold: float) -> int:
    return next((step for step, score in enumerate(step_scores) if score < threshold), NO_ERROR)


def f1(error_acc: float, correct_acc: float) -> float:
    """The harmonic mean, and 0 if both are 0."""
    total = error_acc + correct_acc
    return 2 * error_acc * correct_acc / total if total else 0.0


class StepBenchmark(Benchmark):
    """A benchmark of step-by-step solutions. `load` must give each sample its `error_tags`."""

    headline = "f1"
    options: StepOptions

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        super().__init__(spec, abilities)
        self.threshold = self.options.threshold

    def check_model(self) -> None:
        if not (self.abilities.rates_steps or self.abilities.finds_errors):
            raise UsageError(
                f"{self.spec.name} needs a model that judges each step, but this one scores whole "
                "responses. Use a judge, a prm: model, or a py: function of (problem, steps)."
            )

    def settings(self) -> dict[str, Any]:
        if self.abilities.rates_steps:
            return {"threshold": self.threshold}
        return self.options.rollout_settings()

    def questions(self, cell: Cell) -> Sequence[Question]:
        sample = cell.sample
        if self.abilities.rates_steps:
            return [RateSteps(sample.prompt, sample.steps, sample.context)]
        return [
            FindError(sample.prompt, sample.steps, sample.context, self.options.rollout(index))
            for index in range(self.options.rollouts)
        ]

    def grade(self, cell: Cell, questions: Sequence[Question], answers: Sequence[Answer]) -> Grade:
        # As in ProcessBench, a reply without an index has no vote, and the earliest wins a tie.
        votes = Counter(answer.first_error for answer in answers if answer.first_error is not None)
        if (step_scores := answers[0].step_scores) is not None:
            predicted = first_under(step_scores, self.threshold)
        elif votes:
            predicted = votes.most_common(1)[0][0]
        else:
            return Grade.of(Outcome.UNREADABLE)
        return Grade.of(Outcome.CORRECT if predicted == cell.sample.label else Outcome.WRONG)

    def chance(self, cell: Cell) -> float:
        return 1 / (1 + len(cell.sample.steps))

    @classmethod
    def metrics(cls, records: Sequence[Record]) -> Iterator[Metric]:
        for scope in scopes(records):
            if scope.kind == "overall":
                subsets = grouped(scope.members, lambda at: records[at].subset)
                sizes = [len(members) for members in subsets]
                yield from _subset_averages(scope, "", records, subsets, None)
                yield from _subset_averages(scope, "weighted_", records, subsets, sizes)
            else:
                yield from _subset_averages(scope, "", records, [scope.members], None)
            yield Metric(scope, "accuracy", [Term(scope.members)])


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


STEP_ROLES: Roles = {
    **COMMON_ROLES,
    "prompt": ("prompt", "problem", "input.messages"),
    "steps": ("steps", "completions"),
    "label": ("label",),
    "labels": ("labels",),
}
_LABEL_ROLES = ["label", "labels"]


class _StepsOptions(DataOptions, StepOptions):
    pass


class _StepDataset(Dataset):
    roles = STEP_ROLES

    def _read_samples(self) -> list[Sample]:
        return list(map(self._sample, self._rows()))

    def _sample(self, fields: Fields) -> Sample:
        _check_columns(fields)
        prompt = full_prompt(fields, read_prompt(fields))
        named = {f"step {at} (from 0)": step for at, step in enumerate(take_steps(fields))}
        steps = {what: require_text(step, what, fields.row) for what, step in named.items()}
        label = _first_error(fields, len(steps))
        info = self._row_info(fields)
        self._check_not_empty(info.id, steps, fields.row.where)
        sample = info.sample(prompt, steps=(*steps.values(),), label=label, tags=error_tags(label))
        return with_format1_digest(sample, fields)


def take_steps(fields: Fields) -> list[Any]:
    return as_list(fields.take("steps"), "steps", '["First…", "Then…"]', fields.row)


def _check_columns(fields: Fields) -> None:
    """One of `label` and `labels` is enough, unless `columns` names them."""
    mapped = [role for role in _LABEL_ROLES if fields.mapping.get(role)]
    missing = missing_roles(fields, fields.missing("steps", *mapped))
    if not mapped and not fields.header.has_any(*_LABEL_ROLES):
        detail = " (it gives the first wrong step; or use 'labels', with one label per step)"
        raise fields.missing_error([*missing, "label"], detail)
    if missing:
        raise fields.missing_error(missing)


def _first_error(fields: Fields, steps: int) -> int:
    readers = {"label": read_step_index, "labels": _from_flags}
    roles = (
        [role for role in readers if fields.mapping.get(role)]
        or [role for role in readers if fields.peek(role) not in (ABSENT, None, "")]
        or [role for role in readers if fields.name_of(role)]
    )
    found = {readers[role](fields.take(role), steps, fields.row) for role in roles}
    if len(found) > 1:
        raise fields.row.error(
            "'label' and 'labels' name different first errors. Fix the row, or say which one "
            'counts: columns = {labels = "labels"}.'
        )
    return found.pop()


def read_step_index(value: Any, steps: int, row: Row) -> int:
    try:
        index = float(str(value).replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        index = math.nan
    if not (index.is_integer() and NO_ERROR <= index < steps):
        problem = f"{index:g} is out of range" if index.is_integer() else "is not a whole number"
        raise row.error(
            f"the label {problem}. Give the first wrong step, from 0 to {steps - 1}, or -1 if all "
            "are right."
        )
    return int(index)


def _from_flags(value: Any, steps: int, row: Row) -> int:
    # A data frame writes True and False into a table.
    flags = as_list(value.lower() if isinstance(value, str) else value, "labels", "[true]", row)
    if len(flags) != steps:
        raise row.error(
            f"the row has {counted(steps, 'step')} and {counted(len(flags), 'label')}. "
            "Give one label for each step."
        )
    if wrong := [at for at, flag in enumerate(flags) if flag not in (True, False)]:
        raise row.error(
            f"label {wrong[0]} (from 0) is out of range. Give true or 1 for a step that is right, "
            "and false or 0 for one that is wrong."
        )
    return flags.index(False) if False in flags else NO_ERROR


class Steps(StepBenchmark, OwnDataBenchmark):
    title = "Step-by-step solutions"
    options_type, dataset_type = _StepsOptions, _StepDataset

    def load(self) -> list[Sample]:
        samples = super().load()
        kinds = {(sample.subset, sample.label == NO_ERROR) for sample in samples}
        if lacking := sorted(subset for subset, right in kinds if (subset, not right) not in kinds):
            part = f"the subset {lacking[0]!r}" if lacking[0] else "this data"
            self.notes.append(
                f"f1 needs both correct and incorrect solutions, but {part} has only one kind. "
                "Add the other kind, or use accuracy."
            )
        return samples
