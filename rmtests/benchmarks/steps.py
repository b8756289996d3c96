"""Benchmarks of finding a solution's first wrong step, and a user's own solutions as one."""

import math
from collections.abc import Sequence
from typing import Any

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.stepwise import NO_ERROR, StepBenchmark, StepOptions, step_sample
from rmtests.core.options import validated
from rmtests.core.questions import Abilities
from rmtests.core.samples import Record, Sample
from rmtests.core.text import counted
from rmtests.data.columns import ABSENT, COMMON_ROLES, Fields, Roles, as_list
from rmtests.data.conversations import require_text
from rmtests.data.dataset import DataOptions, Dataset
from rmtests.data.exchanges import full_prompt, missing_roles, read_prompt
from rmtests.data.format1 import with_format1_digest
from rmtests.data.source import Row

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


class Steps(StepBenchmark):
    title = "Step-by-step solutions"

    def __init__(self, spec: BenchSpec, abilities: Abilities) -> None:
        options = validated(_StepsOptions, spec.options, spec.name)
        super().__init__(spec, abilities, options)
        self._data = _StepDataset(spec.name, spec.folder, options)

    def load(self) -> list[Sample]:
        samples = self._data.load(self.notes)
        kinds = {(sample.subset, sample.label == NO_ERROR) for sample in samples}
        if lacking := sorted(subset for subset, right in kinds if (subset, not right) not in kinds):
            part = f"the subset {lacking[0]!r}" if lacking[0] else "this data"
            self.notes.append(
                f"f1 needs solutions with an error and without, and {part} has only one kind. "
                "Add the other, or read `accuracy`."
            )
        return samples

    def extend_result(self, result: dict[str, Any], records: Sequence[Record]) -> None:
        super().extend_result(result, records)
        self._data.extend_result(result)


class _StepDataset(Dataset):
    roles = STEP_ROLES

    def _read_samples(self) -> list[Sample]:
        return list(map(self._sample, self._rows()))

    def _sample(self, fields: Fields) -> Sample:
        _check_columns(fields)
        prompt = full_prompt(fields, read_prompt(fields))
        named = {f"step {at} (from 0)": step for at, step in enumerate(take_steps(fields))}
        steps = {what: require_text(step, what, fields.row) for what, step in named.items()}
        first_error = _first_error(fields, len(steps))
        id, context, slices = self._row_info(fields)
        self._check_not_empty(id, steps, fields.row)
        sample = step_sample(id, prompt, list(steps.values()), first_error, context, slices)
        return with_format1_digest(sample, fields)


def take_steps(fields: Fields) -> list[Any]:
    return as_list(fields.take("steps"), "steps", '["First…", "Then…"]', fields.row)


def _check_columns(fields: Fields) -> None:
    """One of `label` and `labels` is enough, unless `columns` names them."""
    mapped = [role for role in _LABEL_ROLES if fields.mapping.get(role)]
    missing = missing_roles(fields, fields.missing("steps", *mapped))
    if not mapped and not fields.header.has_any(*_LABEL_ROLES):
        detail = " ('label' is the first wrong step; 'labels', one for each step, will do too)"
        raise fields.missing_error([*missing, "label"], detail)
    if missing:
        raise fields.missing_error(missing)


def _first_error(fields: Fields, steps: int) -> int:
    readers = {"label": _from_index, "labels": _from_flags}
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


def _from_index(value: Any, steps: int, row: Row) -> int:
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
