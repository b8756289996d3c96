"""A rollout's reward: one column, or a weighted sum of several."""

import math
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import compress

import numpy as np

from rmtests.core.errors import UsageError
from rmtests.core.questions import GOLD_NAMES
from rmtests.core.text import printable
from rmtests.data.cells import Label, parse_label
from rmtests.data.columns import Header
from rmtests.data.source import Row, fold_name
from rmtests.rollouts.weights import RewardTable, Weights, fit_weights
from rmtests.traits.corpus import Floats, Ints

# Columns of verl, and of TRL.
_SCORE, _ACC, OVERLONG = "score", "acc", "overlong_reward"
ADVANTAGE = "advantage"
# The parts of a reward by name, as NeMo Gym logs them.
COMPONENTS = "reward_components"
_GOLD_COLUMNS = frozenset({*GOLD_NAMES, "gts"})
# The names of columns that hold a score.
_SCORE_NAME = re.compile(r"(?:^|[\W_])(?:reward|score|penalty|bonus)s?(?:$|[\W_])", re.IGNORECASE)
# The names of columns that describe a rollout but are no score: counts, timings and the like.
_ROLLOUT_FACT = re.compile(
    r"(?:^|_)(?:ms|time|timing|seconds|tokens|token_ids|completion_ids|usage|calls|logprobs|turns"
    r"|advantages?|uid|request_id|trajectory|truncated|(?:stop|finish)_reason|stop_condition)$"
    r"|^(?:pred|predicted|extracted|parsed)(?:$|_)|^_"
    r"|(?:^|_)(?:id|idx|index|len|length|count|epoch)$|^(?:num|n)_",
    re.IGNORECASE,
)
# So that sums of squares stay finite.
_MAX_NUMBER = 1e100
# A group's advantages sum to 0, up to this fraction of the largest.
_ZERO_SUM_TOLERANCE = 1e-2
_GIVE_WEIGHTS = "Give each function's column and weight with --reward COL=WEIGHT."


class Reward:
    """The columns that the user named, or else the usual column of the reward."""

    # Whether even a single weighted column is a part of the reward, and not the total.
    _sums_parts = False

    def __init__(
        self, header: Header, first: list[Row], flags: Sequence[str], batches: Iterable[list[Row]]
    ) -> None:
        """`flags` are the values of --reward. `batches` reads the whole log, if that is needed."""
        self._header, self._first_rows, self._batches = header, first, batches
        self.notes: list[str] = []
        self.warnings: list[str] = []
        self._roles = {name for names in header.candidates.values() for name in names}
        self._roles -= {*header.candidates["reward"]}
        self._find_parts = lru_cache(64)(self._part_columns)
        self.weights = dict(map(self._parse_flag, flags)) or self._find_weights()
        if not self.weights:
            raise self._missing_error("reward")

    @property
    def description(self) -> str:
        return " + ".join(n if w == 1 else f"{w:.4g} × {n}" for n, w in self.weights.items())

    def total(self, row: Row) -> float | None:
        """As in TRL, a function that gave no reward is left out of the sum."""
        parts = [w * x for name, w in self.weights.items() if (x := number(row, name)) is not None]
        return sum(parts) if parts else None

    def parts(self, row: Row) -> dict[str, float]:
        """Empty if the log shows only the total."""
        values = row.values
        if isinstance(components := values.get(COMPONENTS), dict):
            parts = {name: float(x) for name, x in components.items() if _is_number(x)}
        else:
            names = self._find_parts(tuple(values))
            parts = {name: float(x) for name in names if _is_number(x := values[name])}
        if self._sums_parts or len(self.weights) > 1:
            parts |= {name: x for name in self.weights if (x := number(row, name)) is not None}
        return parts

    def _part_columns(self, names: tuple[str, ...]) -> list[str]:
        known = {*self._roles, *self.weights, *_GOLD_COLUMNS}
        return [
            n for n in names if fold_name(n) not in known and n not in known and self._is_part(n)
        ]

    def _is_part(self, column: str) -> bool:
        """Whether a column of numbers beside the total is a part of it."""
        return bool(_SCORE_NAME.search(column))

    def score(self, row: Row, total: float) -> float:
        """The number that ranks a rollout in its group."""
        return total

    def _find_weights(self) -> dict[str, float]:
        column = self._header.column("reward")
        return {column: 1.0} if column else {}

    def _parse_flag(self, flag: str) -> tuple[str, float]:
        spellings = self._header.spellings
        if fold_name(flag) in spellings:
            return spellings[fold_name(flag)], 1.0
        name, _, weight = flag.rpartition("=")
        with suppress(KeyError, ValueError):
            if abs(float(weight)) <= _MAX_NUMBER:
                return spellings[fold_name(name)], float(weight)
        raise self._missing_error(flag)

    def _missing_error(self, column: str) -> UsageError:
        return self._first_rows[0].error(
            f"there is no column {column!r}. The columns are {self._header.listing()}. Name the "
            "reward's column with --reward COL, or each part with --reward COL=WEIGHT."
        )


def _is_number(value: object) -> bool:
    return type(value) in (int, float) and abs(value) <= _MAX_NUMBER  # type: ignore[arg-type]


class RubricReward(Reward):
    """Beside the total, the log has the numbers that the reward functions returned."""

    def _is_part(self, column: str) -> bool:
        return super()._is_part(column) or not _ROLLOUT_FACT.search(column)


class VerlReward(RubricReward):
    """Adds DAPO's length penalty where it is missing from `score`.

    If the reward function returns a number, that is logged as `acc`, and `score` is the total. If
    it returns a dict, the dict's `score` overwrites the total. One row can fit both by chance, so
    `score` is taken as the total only while every row fits.
    """

    _has_penalty = False

    @property
    def description(self) -> str:
        return f"{_SCORE} + {OVERLONG}" if self._sums_parts else super().description

    def total(self, row: Row) -> float | None:
        if (total := super().total(row)) is None or not self._has_penalty:
            return total
        self._sums_parts = self._sums_parts or not _score_is_total(row)
        return total + _penalty(row) if self._sums_parts else total

    def _find_weights(self) -> dict[str, float]:
        weights = super()._find_weights()
        self._has_penalty = _SCORE in weights and OVERLONG in self._header.columns
        self._sums_parts = self._has_penalty and not all(map(_score_is_total, self._first_rows))
        return weights


def _penalty(row: Row) -> float:
    return number(row, OVERLONG) or 0.0


def _score_is_total(row: Row) -> bool:
    score = number(row, _SCORE)
    return score is None or _is_close(_label_or_none(row, _ACC), score - _penalty(row))


def _is_close(value: object, other: float) -> bool:
    """verl's `score` has passed through float32, and its copy has not."""
    return isinstance(value, float) and math.isclose(value, other, rel_tol=1e-6, abs_tol=1e-6)


class TrlReward(Reward):
    """TRL logs each reward function's part, but neither the weights nor the total."""

    _ranks_by_advantage = False
    _sums_parts = True

    def score(self, row: Row, total: float) -> float:
        if self._ranks_by_advantage:
            return number(row, ADVANTAGE) or 0.0
        # TRL's columns are float32, so two sums of them can only be equal to this many digits.
        return float(f"{total:.6g}")

    def _find_weights(self) -> dict[str, float]:
        others = map(self._header.column, ("prompt", "response", "step", "group"))
        table = _reward_table(self._batches, {ADVANTAGE, *others})
        if not table.names:
            return super()._find_weights()
        if fit := fit_weights(table):
            self._describe_fit(fit, table.names)
        else:
            self._ranks_by_advantage = True
            self.warnings.append(
                "The mean reward may be wrong: the log has no total reward, and no weighted sum "
                "of its columns gives its advantages. All other metrics use the advantages. "
                + _GIVE_WEIGHTS
            )
        values = fit.values if fit else table.defaults
        return {name: w for name, w in zip(table.names, values.tolist(), strict=True) if w}

    def _describe_fit(self, fit: Weights, names: Sequence[str]) -> None:
        if not fit.has_scale:
            self.notes.append(
                "The advantages show only the ratios of the weights, so the largest is set to 1."
            )
        elif not {*fit.values} <= {0, 1}:
            self.notes.append("The weights of the reward functions are fitted to the advantages.")
        if guessed := list(compress(names, fit.guessed)):
            doubt = f"The advantages do not show the weight of {' or '.join(guessed)}"
            if fit.guess_matters:
                self.warnings.append(f"{doubt}, so the mean reward may be wrong. {_GIVE_WEIGHTS}")
            else:
                self.notes.append(f"{doubt}. A wrong weight only adds a constant to all rewards.")


def _reward_table(batches: Iterable[list[Row]], others: Collection[str | None]) -> RewardTable:
    """The numeric columns of a whole log, except `others`. Any of them may be a reward."""
    columns: dict[str, array[float]] = {}
    types: dict[str, set[type]] = {}
    advantages, batch_of, prompts = array("d"), array("q"), array("q")
    for batch, rows in enumerate(batches):
        first_row_of: dict[str, int] = {}
        for row in rows:
            for name, value in row.values.items():
                if value is not None and name not in others:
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
    groups = _split_groups(np.asarray(prompts), np.asarray(advantages))
    # TRL writes rewards as floats, so integers and gold answers are likely extra columns.
    is_float = np.array([float in types[n] and n not in _GOLD_COLUMNS for n in names], bool)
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


def _split_groups(prompts: Ints, advantages: Floats) -> Ints:
    """A batch may hold a prompt more than once, and then each group has advantages of its own."""
    order = np.argsort(prompts, kind="stable")
    _, starts, counts = np.unique(prompts[order], return_index=True, return_counts=True)
    place = np.empty_like(order)
    place[order] = np.arange(len(order)) - np.repeat(starts, counts)
    ((usual, _),) = Counter(counts.tolist()).most_common(1)
    size = np.abs(advantages).max()
    for generations in (n for n in range(2, usual + 1) if usual % n == 0):
        groups = np.unique(prompts * len(order) + place // generations, return_inverse=True)[1]
        if np.abs(np.bincount(groups, advantages)).max() <= _ZERO_SUM_TOLERANCE * size:
            return groups
    return prompts


class LabelCheck:
    """Detects a column that is named like a label, but is only a copy of the reward.

    This needs the whole log: a true label may agree with the reward until a hack begins.
    """

    def __init__(self, column: str, reward_columns: Collection[str]) -> None:
        self.column = column
        self._always_equal = True
        # A true pass or fail label may equal a perfect reward, so that alone proves nothing.
        self._is_reward = self._from_reward = set(reward_columns) == {column}

    @property
    def is_copy(self) -> bool:
        return self._always_equal and self._from_reward

    def add(self, row: Row, reward: float, parts: Mapping[str, float]) -> None:
        if self._is_reward or (len(parts) == 1 and self.column in parts):
            self._from_reward = True
            return
        if not self._always_equal or (label := _label_or_none(row, self.column)) is None:
            return
        # verl copies the reward before it adds the penalty for length.
        unpenalised = reward - _penalty(row)
        # verl's scorer for DAPO logs `pred`, and one verdict twice: as `acc` and as 1 or -1.
        is_dapo = self.column == _ACC and "pred" in row.values and isinstance(label, bool)
        if is_dapo and _is_close(1.0 if label else -1.0, unpenalised):
            self._from_reward = True
        elif not any(_is_close(float(label), each) for each in (reward, unpenalised)):
            self._always_equal = False
        elif not isinstance(label, bool) and (self.column == _ACC or label not in (0, 1)):
            self._from_reward = True


def number(row: Row, column: str) -> float | None:
    """None for an empty cell, which a data frame writes as NaN."""
    value = row.values.get(column)
    try:
        found = math.nan if value is None or value == "" else float(value)
    except (TypeError, ValueError, OverflowError):
        found = math.inf
    if abs(found) > _MAX_NUMBER:
        raise row.error(
            f"{column!r} holds '{printable(str(value), 40)}', which is not a finite number. Write "
            "a number such as 0.5 there, or name another column."
        )
    return None if math.isnan(found) else found


def _label_or_none(row: Row, column: str) -> Label:
    """None also for a cell that holds no label."""
    try:
        return parse_label(row.values.get(column), column, row)
    except UsageError:
        return None
