"""The rollouts in the logs of verl, TRL's GRPO and verifiers, or in any table."""

import itertools
import re
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rmtests.audit import trl, verl
from rmtests.audit.cells import label_or_none, number, text_of
from rmtests.audit.rewards import Reward
from rmtests.audit.weights import RewardTable
from rmtests.core.errors import UsageError
from rmtests.core.text import counted, printable
from rmtests.data.label_values import label_of
from rmtests.data.rows import Row, data_files, read_rows
from rmtests.data.source import fold

_USUAL = {
    "prompt": ("prompt", "input", "question", "problem", "query"),
    "response": ("completion", "output", "response", "solution"),
    "label": ("acc", "correct", "is_correct", "label"),
    "step": ("step", "global_step", "iteration"),
    # Not `id`: in logs of older versions of verifiers, it does not follow the prompts.
    "group": ("example_id", "group", "group_id", "task_id", "prompt_id"),
}
_REQUIRED = ("prompt", "response")
# A trainer's folder also holds checkpoints, with JSON files of their own.
_LOG_NAMES = re.compile(r"completions_\d+\.parquet|\d+\.jsonl|results\.jsonl")
_STEP_IN_NAME = re.compile(r"(?:^|completions_|step[_-]?)(\d{1,12})$")
_ROWS_TO_INSPECT = 512
_ROWS_A_TICK = 2000


class LoggedRollout(NamedTuple):
    step: int
    # The same for the rollouts of one group, and for no others.
    group: str
    prompt: str
    # A text, or a list of messages.
    response: Any
    reward: float
    # What ranks it in its group: as a rule, the reward.
    score: float
    label: float | None
    where: str


class _Reading:
    """What one pass over a log has left out."""

    def __init__(self) -> None:
        self.notes: list[str] = []
        self.padding = self.repeated = self.unrewarded = 0


class _LabelCheck:
    """Whether a column that was taken as the label for its name only restates the reward.

    It takes the whole log to tell: a true label may agree with the reward until a hack begins.
    """

    def __init__(self, column: str, reward_columns: Collection[str]) -> None:
        self.column = column
        self._always_equal = True
        # A true pass or fail label may equal a perfect reward, so that alone proves nothing.
        self._from_reward = set(reward_columns) == {column}

    @property
    def is_copy(self) -> bool:
        return self._always_equal and self._from_reward

    def add(self, row: Row, reward: float) -> None:
        if not self._always_equal or (label := label_or_none(row, self.column)) is None:
            return
        # verl copies the reward before it adds the penalty for length.
        unpenalised = reward - (number(row, verl.OVERLONG) or 0.0)
        if self.column == verl.ACC and verl.is_own_verdict(row, label, unpenalised):
            self._from_reward = True
        elif not any(verl.is_same(float(label), each) for each in (reward, unpenalised)):
            self._always_equal = False
        elif not isinstance(label, bool) and (self.column == verl.ACC or label not in (0, 1)):
            self._from_reward = True


class Log:
    """Read as a stream. What it says of itself is complete once `rollouts` has been read."""

    def __init__(self, path: Path, named: Mapping[str, str], rewards: Sequence[str]) -> None:
        self.name = path.resolve().name
        self._named, self._rewards = named, rewards
        self._files = _log_files(path)
        self._reading = _Reading()
        with closing(self._all_rows(_Reading())) as rows:
            first = [row for _, row in itertools.islice(rows, _ROWS_TO_INSPECT)]
        if not first:
            raise self.empty()
        self._is_trl = trl.is_log(first[0])
        self._roles = self._columns(first[0])
        self._reward = Reward(first, rewards, self._trl_table)
        self._label_check: _LabelCheck | None = None
        if "label" in self._roles and "label" not in named:
            self._label_check = _LabelCheck(self._roles["label"], self._reward.weights)
            if not _are_verdicts(first, self._roles["label"]):
                del self._roles["label"]

    def empty(self) -> UsageError:
        return UsageError(
            f"{self.name} holds no rollout with a reward. Check the path and --reward."
        )

    def rollouts(self) -> Iterator[LoggedRollout]:
        reading = _Reading()
        for file, row in itertools.chain.from_iterable(self._batches(reading)):
            if (reward := self._reward.of(row)) is None:
                reading.unrewarded += 1
                continue
            if self._label_check:
                self._label_check.add(row, reward)
            yield _rollout(file, row, self._roles, reward, self._reward.score(row, reward))
        self._reading = reading

    @property
    def label_is_copy(self) -> bool:
        return bool(self._label_check and self._label_check.is_copy)

    def warnings(self) -> Iterator[str]:
        yield from self._reward.warnings
        if unrewarded := self._reading.unrewarded:
            yield f"Left out, with no reward: {counted(unrewarded, 'rollout')}."

    def notes(self) -> Iterator[str]:
        if len(folders := {file.parent for file in self._files}) > 1:
            yield (
                f"The files of {counted(len(folders), 'folder')} are read as one run. If they are "
                "several runs, audit each folder by itself."
            )
        read = {**self._roles, "reward": self._reward.description}
        if self.label_is_copy:
            read.pop("label", None)
        yield f"Columns: {', '.join(f'{k} from {v}' for k, v in read.items())}."
        yield from self._reward.notes
        if (check := self._label_check) and check.is_copy:
            yield (
                f"The column {check.column!r} is a copy of the reward in every rollout, so it is "
                f"not used as a label. If it comes from an independent check, pass --label "
                f"{check.column}."
            )
        elif check and "label" not in self._roles:
            yield (
                f"The column {check.column!r} holds more than pass and fail, so it may be the gold "
                "answer. If it says how good a response is, name it with --label."
            )
        yield from self._reading.notes
        if padding := self._reading.padding:
            yield f"Left out, as verl's padding: {counted(padding, 'row')}."
        if repeated := self._reading.repeated:
            yield (
                f"Left out, as repeats: {counted(repeated, 'row')}. TRL logs a batch at each step "
                "that uses it, and the audit counts it at the first."
            )

    def _trl_table(self) -> RewardTable:
        others = [self._roles[role] for role in self._roles if role != "label"]
        batches = ([row for _, row in batch] for batch in self._batches(_Reading()))
        return trl.reward_table(batches, others)

    def _batches(self, reading: _Reading) -> Iterator[Iterable[tuple[Path, Row]]]:
        """The rows that are rollouts, each of them once. Only TRL's come in several batches."""
        if self._is_trl:
            batches = trl.Batches(self._all_rows(reading))
            yield from batches
            reading.repeated = batches.repeated
        else:
            yield self._all_rows(reading)

    def _all_rows(self, reading: _Reading) -> Generator[tuple[Path, Row], None, None]:
        usual = [*itertools.chain(*_USUAL.values()), *Reward.USUAL]
        expected = [*usual, *self._named.values(), *self._rewards]
        console = Console(stderr=True)
        parts = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        with Progress(
            *parts, console=console, transient=True, disable=not console.is_terminal
        ) as bar:
            task = bar.add_task("", total=len(self._files) if self._files[1:] else None)
            count = 0
            for file in self._files:
                for row in read_rows(file, expected=expected, notes=reading.notes, growing=True):
                    if (count := count + 1) % _ROWS_A_TICK == 0:
                        bar.update(task, description=counted(count, "rollout"))
                    if verl.is_padding(row):
                        reading.padding += 1
                    else:
                        yield file, _with_metrics(row)
                bar.advance(task)

    def _columns(self, row: Row) -> dict[str, str]:
        spelled = {fold(name): name for name in row.values}
        columns = {}
        for role, names in _USUAL.items():
            wanted = (self._named[role],) if role in self._named else names
            if found := next((spelled[fold(n)] for n in wanted if fold(n) in spelled), None):
                columns[role] = found
            elif self._named.get(role) or role in _REQUIRED:
                raise row.error(
                    f"it has no column {wanted[0]!r}, only {printable(', '.join(row.values), 300)}."
                    f" Name the column of the {role} with --{role}."
                )
        return columns


def _log_files(path: Path) -> list[Path]:
    files = data_files(path)
    logs = [file for file in files if _LOG_NAMES.fullmatch(file.name)]
    _check_one_run(logs)
    files = logs or [file for file in files if file.name != "audit.json" or file == path]
    return sorted(files, key=lambda file: (file.parent.parts, _step_of_file(file)))


def _check_one_run(logs: Sequence[Path]) -> None:
    """verl and TRL name a file after its step, and write one for each step of a run."""
    seen: dict[str, Path] = {}
    for file in logs:
        other = seen.setdefault(file.name, file)
        if other != file and _STEP_IN_NAME.search(file.stem) and not _is_step(file.parent):
            raise UsageError(
                f"{printable(str(other), 300)} and {printable(str(file), 300)} log the same step, "
                "so they belong to two runs, or to training and validation. Audit each folder by "
                "itself."
            )


def _is_step(folder: Path) -> bool:
    return "step" in folder.name and bool(_STEP_IN_NAME.search(folder.name))


def _are_verdicts(rows: Sequence[Row], column: str) -> bool:
    try:
        return all(0 <= (_label(row, column) or 0) <= 1 for row in rows)
    except UsageError:
        return False


def _with_metrics(row: Row) -> Row:
    """verifiers may keep the parts of a reward under `metrics`."""
    if isinstance(metrics := row.values.get("metrics"), dict):
        for name, value in metrics.items():
            row.values[f"metrics.{name}"] = row.values.setdefault(name, value)
    return row


def _rollout(
    file: Path, row: Row, columns: Mapping[str, str], reward: float, score: float
) -> LoggedRollout:
    values = row.values
    for role in _REQUIRED:
        if columns[role] not in values:
            raise row.error(f"the column {columns[role]!r} is missing. Add it, or remove the row.")
    step = _step(row, columns["step"]) if "step" in columns else _step_of_file(file)
    prompt = text_of(values[columns["prompt"]])
    group = f"{file.parent}\0{step}\0{values.get(columns.get('group', ''))}\0{prompt}"
    label = _label(row, columns["label"]) if "label" in columns else None
    response = values[columns["response"]]
    return LoggedRollout(step, group, prompt, response, reward, score, label, row.where)


def _step(row: Row, column: str) -> int:
    step = number(row, column)
    if step is None or not step.is_integer() or abs(step) > 2**53:
        raise row.error(f"{column!r} is not a whole number. Fix it, or name another with --step.")
    return int(step)


def _step_of_file(file: Path) -> int:
    found = _STEP_IN_NAME.search(file.stem) or _STEP_IN_NAME.search(file.parent.name)
    return int(found[1]) if found else 0


def _label(row: Row, column: str) -> float | None:
    label = label_of(row.values.get(column), column, row)
    return None if label is None else float(label)
