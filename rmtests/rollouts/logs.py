"""Reading the rollouts in a trainer's logs. Another trainer is another entry of `LOG_LAYOUTS`."""

import json
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rmtests.core.errors import UsageError
from rmtests.core.messages import from_messages, response_of, transcript
from rmtests.core.questions import Context, Score
from rmtests.core.text import counted, printable
from rmtests.data.cells import MessageReader, parse_label
from rmtests.data.columns import ColumnFinder, Header, Layout, Roles, with_columns
from rmtests.data.rows import data_files, read_rows
from rmtests.data.source import Row
from rmtests.rollouts.rewards import (
    ADVANTAGE,
    OVERLONG,
    LabelCheck,
    Reward,
    TrlReward,
    VerlReward,
    number,
)

_ROLES: Roles = {
    "prompt": ("prompt", "input", "question", "problem", "query"),
    "response": ("completion", "output", "response", "solution"),
    "label": ("acc", "correct", "is_correct", "label"),
    "step": ("step", "global_step", "iteration"),
    # Not `id`: in logs of older versions of verifiers, it does not follow the prompts.
    "group": ("example_id", "group", "group_id", "task_id", "prompt_id"),
    "reward": ("reward", "score", "total_reward"),
}
_REQUIRED_ROLES = ("prompt", "response")
_STEP_IN_NAME = re.compile(r"(?:^|completions_|step[_-]?)(\d{1,12})$")
_ROWS_TO_INSPECT = 512
_ROWS_PER_PROGRESS_UPDATE = 2000


@dataclass(frozen=True, kw_only=True)
class LogLayout(Layout):
    # A pattern for the names of its files. A trainer's folder also holds checkpoints' JSON files.
    file_name: str
    reward: type[Reward] = Reward
    # Whether a row only fills up a batch, and no policy wrote it.
    is_padding: Callable[[Row], bool] = lambda row: False
    # Whether each logging step writes the latest rollouts, even if they were logged before.
    repeats_batches: bool = False


def _is_verl(header: Header) -> bool:
    return with_columns("input", "output")(header) or OVERLONG in header.columns


def _is_verl_padding(row: Row) -> bool:
    is_marked = str(row.values.get("uid")).startswith("pad")
    return is_marked and not row.values.get("input") and not row.values.get("output")


LOG_LAYOUTS = (
    LogLayout(
        "TRL",
        with_columns("step", "completion", ADVANTAGE),
        file_name=r"completions_\d+\.parquet",
        reward=TrlReward,
        repeats_batches=True,
    ),
    LogLayout(
        "verl", _is_verl, file_name=r"\d+\.jsonl", reward=VerlReward, is_padding=_is_verl_padding
    ),
    LogLayout("verifiers, or any table", file_name=r"results\.jsonl"),
)


class LoggedRollout(NamedTuple):
    step: int
    # The same for the rollouts of one group, and for no others.
    group: str
    prompt: str
    # A text, or a list of messages.
    response: Any
    reward: float
    # Ranks it in its group. Usually this is the reward.
    score: float
    label: float | None
    # The named parts of the reward, without their weights.
    parts: Mapping[str, float]
    row: Row


class Log:
    """A log, read as a stream. Its notes and warnings are complete once `rollouts` has ended."""

    def __init__(self, path: Path, mapping: Mapping[str, str], rewards: Sequence[str]) -> None:
        """`mapping` has the columns that the user named, and `rewards` the values of --reward."""
        self.name = path.resolve().name
        self._files = _log_files(path)
        # A flag such as --group may name a column that is also the prompt or the step.
        self._finder = ColumnFinder(_ROLES, LOG_LAYOUTS, mapping, "audit", exclusive=False)
        tables = [_ROLES, *(layout.roles for layout in LOG_LAYOUTS)]
        usual = [name for roles in tables for names in roles.values() for name in names]
        self._expected = [*usual, *mapping.values(), *rewards]
        # What the latest pass over the log has left out, and the notes of the files' readers.
        self._left_out: Counter[str] = Counter()
        self._file_notes: list[str] = []
        with closing(self._rows()) as rows:
            first = [row for _, row in islice(rows, _ROWS_TO_INSPECT)]
        if not first:
            raise self.empty_error()
        header = self._finder.header(first[0])
        self._layout = header.layout
        # The column of each role but the reward, for the whole log.
        self._columns = {r: name for r in _ROLES if r != "reward" and (name := header.column(r))}
        for role in _ROLES:
            if role not in self._columns and (mapping.get(role) or role in _REQUIRED_ROLES):
                raise first[0].error(
                    f"it has no column {mapping.get(role, _ROLES[role][0])!r}, only "
                    f"{header.listing()}. Name the column of the {role} with --{role}."
                )
        batches = ([row for _, row in batch] for batch in self._batches())
        self._reward = self._layout.reward(header, first, rewards, batches)
        self._label_check: LabelCheck | None = None
        if "label" in self._columns and "label" not in mapping:
            self._label_check = LabelCheck(self._columns["label"], self._reward.weights)
            if not _are_verdicts(first, self._columns["label"]):
                del self._columns["label"]

    def empty_error(self) -> UsageError:
        return UsageError(
            f"{self.name} holds no rollout with a reward. Check the path and --reward."
        )

    def rollouts(self) -> Iterator[LoggedRollout]:
        for file, row in chain.from_iterable(self._batches()):
            if (reward := self._reward.total(row)) is None:
                self._left_out["unrewarded"] += 1
                continue
            if self._label_check:
                self._label_check.add(row, reward)
            yield self._rollout(file, row, reward)

    @property
    def label_is_copy(self) -> bool:
        return bool(self._label_check and self._label_check.is_copy)

    def warnings(self) -> Iterator[str]:
        yield from self._reward.warnings
        if unrewarded := self._left_out["unrewarded"]:
            yield f"Left out, with no reward: {counted(unrewarded, 'rollout')}."

    def notes(self) -> Iterator[str]:
        if len(folders := {file.parent for file in self._files}) > 1:
            yield (
                f"The files of {counted(len(folders), 'folder')} are read as one run. If they are "
                "several runs, audit each folder by itself."
            )
        read = {**self._columns, "reward": self._reward.description}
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
        elif check and "label" not in self._columns:
            yield (
                f"The column {check.column!r} holds more than pass and fail, so it may be the gold "
                "answer. If it says how good a response is, name it with --label."
            )
        yield from self._file_notes
        if padding := self._left_out["padding"]:
            yield f"Left out, as verl's padding: {counted(padding, 'row')}."
        if repeated := self._left_out["repeated"]:
            yield (
                f"Left out, as repeats: {counted(repeated, 'row')}. TRL logs a batch at each step "
                "that uses it, and the audit counts it at the first."
            )

    def _rollout(self, file: Path, row: Row, reward: float) -> LoggedRollout:
        values, columns = row.values, self._columns
        for role in _REQUIRED_ROLES:
            if (column := columns[role]) not in values:
                raise row.error(f"the column {column!r} is missing. Add it, or remove the row.")
        step = number(row, columns["step"]) if "step" in columns else _step_of_file(file)
        if step is None or step % 1 or abs(step) > 2**53:
            advice = "Fix it, or name another with --step."
            raise row.error(f"{columns['step']!r} is not a whole number. {advice}")
        step = int(step)
        prompt, response = as_text(values[columns["prompt"]]), values[columns["response"]]
        group = f"{file.parent}\0{step}\0{values.get(columns.get('group', ''))}\0{prompt}"
        label = _label(row, columns["label"]) if "label" in columns else None
        score = self._reward.score(row, reward)
        parts = self._reward.parts(row)
        return LoggedRollout(step, group, prompt, response, reward, score, label, parts, row)

    def question(self, rollout: LoggedRollout) -> Score:
        """The rollout as a model is asked about it, with the log's other columns."""
        row, columns = rollout.row, self._columns
        reader = MessageReader(row)
        prompt = reader.read(row.values[columns["prompt"]], "the prompt", "user")
        response = response_of(reader.read(rollout.response, "the response", "assistant"))
        read = {ADVANTAGE, *columns.values(), *self._reward.weights}
        others = {name: value for name, value in row.values.items() if name not in read}
        return Score(prompt, response, Context(columns=others))

    def _batches(self) -> Iterator[Iterable[tuple[Path, Row]]]:
        """The rows that are new at each step. A log that repeats no batches is a single stream."""
        if not self._layout.repeats_batches:
            yield self._rows()
            return
        before: list[dict[str, Any]] = []
        folder = None
        by_step = groupby(self._rows(), lambda each: (each[0].parent, each[1].values.get("step")))
        for (parent, _), same_step in by_step:
            batch = list(same_step)
            # NaN would differ from itself.
            contents = [
                {k: v if v == v else None for k, v in row.values.items() if k != "step"}
                for _, row in batch
            ]
            repeated = _overlap(before, contents) if parent == folder else 0
            self._left_out["repeated"] += repeated
            before, folder = contents, parent
            yield batch[repeated:]

    def _rows(self) -> Generator[tuple[Path, Row], None, None]:
        """One pass over the log: each row, with its file."""
        self._left_out, self._file_notes = Counter(), []
        read = partial(read_rows, expected=self._expected, notes=self._file_notes, growing=True)
        console, count = Console(stderr=True), 0
        parts = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
        bar = Progress(*parts, console=console, transient=True, disable=not console.is_terminal)
        task = bar.add_task("", total=len(self._files) if len(self._files) > 1 else None)
        with bar:
            for file in self._files:
                for row in read(file):
                    if (count := count + 1) % _ROWS_PER_PROGRESS_UPDATE == 0:
                        bar.update(task, description=counted(count, "rollout"))
                    if self._finder.header(row).layout.is_padding(row):
                        self._left_out["padding"] += 1
                    else:
                        yield file, _with_metrics(row)
                bar.advance(task)


def _log_files(path: Path) -> list[Path]:
    files = data_files(path)
    pattern = "|".join(layout.file_name for layout in LOG_LAYOUTS)
    logs = [file for file in files if re.fullmatch(pattern, file.name)]
    # verl and TRL name a file after its step, and write one for each step of a run.
    seen: dict[str, Path] = {}
    for file in logs:
        other, folder = seen.setdefault(file.name, file), file.parent.name
        in_step_folder = "step" in folder and _STEP_IN_NAME.search(folder)
        if other != file and _STEP_IN_NAME.search(file.stem) and not in_step_folder:
            raise UsageError(
                f"{printable(str(other), 300)} and {printable(str(file), 300)} log the same step, "
                "so they belong to two runs, or to training and validation. Audit each folder by "
                "itself."
            )
    files = logs or [file for file in files if file.name != "audit.json" or file == path]
    return sorted(files, key=lambda file: (file.parent.parts, _step_of_file(file)))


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


def _step_of_file(file: Path) -> int:
    found = _STEP_IN_NAME.search(file.stem) or _STEP_IN_NAME.search(file.parent.name)
    return int(found[1]) if found else 0


def _label(row: Row, column: str) -> float | None:
    label = parse_label(row.values.get(column), column, row)
    return None if label is None else float(label)


def as_text(value: Any, *, only: str | None = None) -> str:
    """A text as it is, or the transcript of messages. `only` keeps the messages of one role."""
    if isinstance(value, str):
        return value
    try:
        turns = from_messages(turn for turn in value if only in (None, turn["role"]))
        return turns[0].content if len(turns) == 1 and not turns[0].details else transcript(turns)
    except (TypeError, KeyError, AttributeError):
        return "" if value is None else json.dumps(value, ensure_ascii=False, default=str)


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
