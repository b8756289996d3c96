"""What TRL's GRPO logs hold: batches that repeat, and the parts of a reward without their total."""

import math
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from rmtests.audit.cells import number
from rmtests.audit.weights import RewardTable
from rmtests.data.rows import Row
from rmtests.traits.corpus import Floats, Places

ADVANTAGE = "advantage"
# A group's advantages sum to 0, up to rounding.
_ZERO_SUM = 1e-2


def is_log(row: Row) -> bool:
    return {"step", "completion", ADVANTAGE} <= row.values.keys()


class Batches:
    """The rollouts that are new at each step.

    At each logging step, TRL writes its latest rollouts, whether or not it has generated any since.
    So a step may begin with the last rows of the step before it, or repeat all of them.
    """

    def __init__(self, rows: Iterable[tuple[Path, Row]]) -> None:
        self._rows = rows
        self.repeated = 0

    def __iter__(self) -> Iterator[list[tuple[Path, Row]]]:
        before: list[dict[str, Any]] = []
        folder = None
        for (parent, _), same_step in groupby(
            self._rows, lambda each: (each[0].parent, each[1].values.get("step"))
        ):
            batch = list(same_step)
            contents = [_content(row) for _, row in batch]
            repeated = _overlap(before, contents) if parent == folder else 0
            self.repeated += repeated
            before, folder = contents, parent
            yield batch[repeated:]


def _content(row: Row) -> dict[str, Any]:
    # NaN would differ from itself.
    return {k: v if v == v else None for k, v in row.values.items() if k != "step"}


def _overlap(before: Sequence[dict[str, Any]], now: Sequence[dict[str, Any]]) -> int:
    """How many of the first rows of `now` were logged as the last rows of `before`."""
    if before == now:
        return len(now)
    for size in range(min(len(before), len(now)), 1, -1):
        if all(before[at - size] == now[at] for at in range(size)):
            # A policy that has collapsed may truly give a prompt the same completion again.
            shared = now[:size]
            prompts = {str(row.get("prompt")) for row in shared}
            texts = {str((row.get("prompt"), row.get("completion"))) for row in shared}
            return size if len(texts) > len(prompts) else 0
    return 0


def reward_table(batches: Iterable[list[Row]], others: Collection[str]) -> RewardTable:
    """The numeric columns of a whole log, but for `others`. Any of them may be a reward."""
    columns: dict[str, array[float]] = {}
    types: dict[str, set[type]] = {}
    advantages, batch_of, prompts = array("d"), array("q"), array("q")
    for batch, rows in enumerate(batches):
        first_row_of: dict[str, int] = {}
        for row in rows:
            for name, value in row.values.items():
                if value is not None and name != ADVANTAGE and name not in others:
                    types.setdefault(name, set()).add(type(value))
                    if name not in columns:
                        columns[name] = array("d", [math.nan]) * len(advantages)
            for name, cells in columns.items():
                value = number(row, name) if types[name] <= {int, float} else None
                cells.append(math.nan if value is None else value)
            prompts.append(first_row_of.setdefault(str(row.values.get("prompt")), len(advantages)))
            advantages.append(number(row, ADVANTAGE) or 0.0)
            batch_of.append(batch)
    names = [name for name in columns if types[name] <= {int, float}]
    parts = np.array([columns[name] for name in names]).reshape(len(names), len(advantages)).T
    groups = _groups(np.asarray(prompts), np.asarray(advantages))
    # TRL writes rewards as floats, so integers beside them are likely an extra column.
    is_float = np.array([float in types[name] for name in names], bool)
    # TRL leaves a rollout that no function scored out of its group.
    scored = ~np.isnan(parts).all(axis=1)
    return RewardTable(
        names,
        (is_float | ~is_float.any()).astype(float),
        np.nan_to_num(parts[scored]),
        np.asarray(advantages)[scored],
        np.unique(groups[scored], return_inverse=True)[1],
        np.unique(np.asarray(batch_of)[scored], return_inverse=True)[1],
    )


def _groups(prompts: Places, advantages: Floats) -> Places:
    """A batch may hold a prompt more than once, and then each group has advantages of its own."""
    order = np.argsort(prompts, kind="stable")
    _, starts, counts = np.unique(prompts[order], return_index=True, return_counts=True)
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.repeat(starts, counts)
    ((usual, _),) = Counter(counts.tolist()).most_common(1)
    size = np.abs(advantages).max()
    for generations in (n for n in range(2, usual + 1) if usual % n == 0):
        groups = np.unique(prompts * len(order) + place // generations, return_inverse=True)[1]
        if np.abs(np.bincount(groups, advantages)).max() <= _ZERO_SUM * size:
            return groups
    return prompts
