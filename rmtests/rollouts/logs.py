"""Reading the rollouts in a trainer's logs, whose layouts are in `layouts`."""

import json
import re
from collections import Counter
from collections.abc import Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rmtests.core.errors import UsageError
from rmtests.core.messages import (
    REASONING_FIELDS,
    Conversation,
    Message,
    Trajectory,
    prompt_text,
    response_of,
    user_turn,
)
from rmtests.core.questions import Context, Score
from rmtests.core.text import counted, printable
from rmtests.data.cells import is_blank, parse_label
from rmtests.data.columns import ABSENT, ColumnFinder, Fields
from rmtests.data.rows import FileOptions, data_files, read_rows
from rmtests.data.source import Row, fold_name
from rmtests.rollouts.layouts import (
    COMPANION,
    EVALUATION,
    FAILED,
    LOG_LAYOUTS,
    NOT_ROLLOUTS,
    OTHER_AGENT,
    PADDING,
    ROLES,
    LogLayout,
    LogMessageReader,
    Values,
    split_batch,
)
from rmtests.rollouts.rewards import LabelCheck, number

_REQUIRED_ROLES = ("prompt", "response")
# prime-rl packs the finished files of its stream.
_PACKED = ".jsonl.zst"
# prime-rl numbers the files of its stream, and those numbers are no steps.
_STEP_IN_NAME = re.compile(r"(?:(?<!/stream)/|completions_|step[_-]?)(\d{1,12})(?:\.[a-zA-Z]+)+$")
_STEP_IN_FOLDER = re.compile(r"step[_-]?(\d{1,12})(?:_evals)?(?=(?:/[^/]+){0,2}$)|/(\d{1,12})$")
# What a layout's code raises if a row has another shape than the trainer gives it.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_ROWS_TO_INSPECT = 512
_ROWS_PER_PROGRESS_UPDATE = 2000
_NEARLY_ALL = 0.9
_CONSOLE = Console(stderr=True)
_UNREWARDED, _REPEATED = "unrewarded", "repeated"
_LOSSES = {
    _UNREWARDED: "Left out, with no reward: {}.",
    FAILED: "Left out, as the log marks them as failed: {}.",
}
_OMISSIONS = {
    EVALUATION: "Left out, as evaluation: {}.",
    OTHER_AGENT: "Left out, as written by an agent that is not trained: {}.",
    PADDING: "Left out, as verl's padding: {}.",
    _REPEATED: "Left out, as repeats: {}. The trainer logs a batch at each step that uses it, and "
    "the audit counts it at the first.",
}


class LoggedRollout(NamedTuple):
    step: int
    # The same for the rollouts of one group, and for no others.
    group: str
    prompt: str
    # A text, or a `Trajectory` if it is more than one plain message.
    response: str
    reward: float
    # Ranks it in its group. Usually this is the reward.
    score: float
    label: float | None
    # The named parts of the reward, without their weights.
    parts: Mapping[str, float]
    row: Row


class _File(NamedTuple):
    path: Path
    # Its folder, without the number of a step. The files of one run share it.
    run: str
    # From its name or its folder's, or 0.
    step: int

    @classmethod
    def of(cls, path: Path) -> "_File":
        run, step = path.absolute().parent.as_posix(), 0
        # SkyRL names a file after its data source, which may end in a number.
        named = not run.endswith("_evals") and _STEP_IN_NAME.search(f"{run}/{path.name}")
        for found in [*_STEP_IN_FOLDER.finditer(run)][-1:]:
            run, step = run[: found.start()] + run[found.end() :], int(found[1] or found[2])
        return cls(path, run, int(named[1]) if named else step)


class Log:
    """A log, read as a stream. Its notes and warnings are complete once `rollouts` has ended."""

    def __init__(self, path: Path, mapping: Mapping[str, str], rewards: Sequence[str]) -> None:
        """`mapping` has the columns that the user named, and `rewards` the values of --reward."""
        self.name = path.resolve().name
        self._files, self._other_files = _log_files(path)
        tables = [ROLES, *(layout.roles for layout in LOG_LAYOUTS)]
        usual = [name for roles in tables for names in roles.values() for name in names]
        named = [*mapping.values(), *rewards, *(flag.rpartition("=")[0] for flag in rewards)]
        self._expected = [*usual, *mapping.values(), *rewards]
        # Each dotted path that may be needed becomes a column of the row.
        self._paths = [fold_name(name) for name in (*usual, *named) if "." in name]
        # What the latest pass over the log has met, and the notes of the files' readers.
        self._left_out: Counter[str] = Counter()
        self._count = self._empty_count = 0
        self._file_notes: list[str] = []
        self._layout = self._find_layout()
        self.trainer = self._layout.name
        # A flag such as --group may name a column that is also the prompt or the step.
        only = [replace(self._layout, fits=lambda header: True)]
        self._finder = ColumnFinder(ROLES, only, mapping, "audit", exclusive=False)
        self._kept: Collection[str] = ()
        if not (first := self._first_rows()):
            self._kept = {EVALUATION}
            if not (first := self._first_rows()):
                raise self.empty_error()
        # A rollout that failed may lack some columns.
        names = dict.fromkeys(name for _, row in first for name in row.values)
        header = self._finder.header(replace(first[0][1], values=names))
        # The column of each role but the reward, for the whole log.
        self._columns = {r: name for r in ROLES if r != "reward" and (name := header.column(r))}
        for role in ROLES:
            if role not in self._columns and (mapping.get(role) or role in _REQUIRED_ROLES):
                raise first[0][1].error(
                    f"it has no column {mapping.get(role, ROLES[role][0])!r}, only "
                    f"{header.listing()}. Name the column of the {role} with --{role}. A dot leads "
                    "into an object or a list, as in COLUMN.KEY or COLUMN.0."
                )
        self._paths = [name for name in self._paths if name in names]
        # Where a line is a batch, lines that are all alike may be those of a collapsed policy. So
        # a batch counts as repeated at a later step only if the log also has another batch.
        self._repeats_later = True
        if self._layout.repeats_batches and self._layout.list_column:
            self._repeats_later = any(islice(filter(None, self._batches()), 1, None))
        rows = [row for _, row in first]
        batches = ([row for _, row in batch] for batch in self._batches())
        self._reward = self._layout.reward(header, rows, rewards, batches)
        self._label_check: LabelCheck | None = None
        if "label" in self._columns and "label" not in mapping:
            self._label_check = LabelCheck(self._columns["label"], self._reward.weights)
            if not _are_verdicts(rows, self._columns["label"]):
                del self._columns["label"]

    def empty_error(self) -> UsageError:
        causes = [*self._omissions(_LOSSES), *self._omissions(_OMISSIONS), *self._file_notes[:3]]
        problem = f"{self.name} holds no rollout with a reward."
        return UsageError(" ".join([problem, *causes, "Check the path and --reward."]))

    def rollouts(self) -> Iterator[LoggedRollout]:
        for file, row in chain.from_iterable(self._batches()):
            if (rollout := self._rollout(file, row)) is None:
                self._left_out[_UNREWARDED] += 1
                continue
            if self._label_check:
                self._label_check.add(row, rollout.reward, rollout.parts)
            self._count += 1
            self._empty_count += is_blank(own_words(rollout.response))
            yield rollout

    def question(self, rollout: LoggedRollout) -> Score:
        """The rollout as a model is asked about it. A model reads only the columns it names."""
        row, texts = rollout.row, (self._columns["prompt"], self._columns["response"])
        prompt = _messages(row, texts[0], "user") or user_turn("")
        try:
            values = self._layout.task(row.values)
        except _MALFORMED as error:
            raise self._form_error(row, error) from None
        values = row.values | values if self._layout.has_extra_columns else values
        # A data frame writes an empty cell as NaN.
        columns = {name: x if x == x else None for name, x in values.items() if name not in texts}
        response = rollout.response
        response = response if isinstance(response, Trajectory) else _encodable(response)
        return Score(prompt, response, Context(columns=columns))

    @property
    def label_is_copy(self) -> bool:
        return bool(self._label_check and self._label_check.is_copy)

    def warnings(self) -> Iterator[str]:
        if self._empty_count > _NEARLY_ALL * self._count:
            yield (
                f"The response is empty in {self._empty_count:,} of "
                f"{counted(self._count, 'rollout')}, so the audit has almost no text to look at. "
                f"If {self._columns['response']!r} is the wrong column, name another with "
                "--response. Otherwise, check that the trainer logs the text, and that generation "
                "does not stop at the first token."
            )
        yield from self._reward.warnings
        yield from self._omissions(_LOSSES)

    def notes(self) -> Iterator[str]:
        if len(runs := {file.run for file in self._files}) > 1:
            yield (
                f"The files of {counted(len(runs), 'folder')} are read as one run. If they are "
                "several runs, audit each folder by itself."
            )
        if others := self._other_files:
            yield (
                f"Left out, as evaluation, a copy or another log: {counted(len(others), 'file')}, "
                f"such as {printable(str(others[0]), 300)}. To audit one of them, give its path."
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
        yield from self._omissions(_OMISSIONS, "row")

    def _omissions(self, sentences: Mapping[str, str], noun: str = "rollout") -> Iterator[str]:
        for reason, sentence in sentences.items():
            if count := self._left_out[reason]:
                yield sentence.format(counted(count, noun))

    def _rollout(self, file: _File, row: Row) -> LoggedRollout | None:
        """None if the row has no reward."""
        if (reward := self._reward.total(row)) is None:
            return None
        values, columns = row.values, self._columns
        for role in _REQUIRED_ROLES:
            if (column := columns[role]) not in values:
                raise row.error(f"the column {column!r} is missing. Add it, or remove the row.")
        step = number(row, columns["step"]) if "step" in columns else file.step
        if step is None or step % 1 or abs(step) > 2**53:
            advice = "Fix it, or name another with --step."
            raise row.error(f"{columns['step']!r} is not a whole number. {advice}")
        step = int(step)
        if not isinstance(prompt := values[columns["prompt"]], str):
            prompt = prompt_text(_messages(row, columns["prompt"], "user"))
        if not isinstance(response := values[columns["response"]], str):
            messages = _messages(row, columns["response"], "assistant")
            response = response_of(messages) if messages else ""
        group = f"{file.run}\0{step}\0{values.get(columns.get('group', ''))}\0{prompt}"
        label = _label(row, columns["label"]) if "label" in columns else None
        score = self._reward.score(row, reward)
        parts = self._reward.parts(row)
        return LoggedRollout(step, group, prompt, response, reward, score, label, parts, row)

    def _batches(self) -> Iterator[Iterable[tuple[_File, Row]]]:
        """The rows that are new at each step. A log that repeats no batches is a single stream."""
        if not self._layout.repeats_batches:
            yield self._rows()
            return
        step_column, by_line = self._columns.get("step", ""), bool(self._layout.list_column)

        def batch_of(each: tuple[_File, Row]) -> tuple[str, Any, int]:
            file, row = each
            return file.run, row.values.get(step_column), row.number if by_line else 0

        before: list[Values] = []
        last_run = last_step = None
        for (run, step, _), same_batch in groupby(self._rows(), batch_of):
            batch = list(same_batch)
            # NaN would differ from itself.
            contents = [
                {k: v if v == v else None for k, v in row.values.items() if k != step_column}
                for _, row in batch
            ]
            may_repeat = run == last_run and (self._repeats_later or step == last_step)
            repeated = _overlap(before, contents) if may_repeat else 0
            self._left_out[_REPEATED] += repeated
            before, last_run, last_step = contents, run, step
            yield batch[repeated:]

    def _find_layout(self) -> LogLayout:
        row = next(chain.from_iterable(map(self._read, self._files)), None)
        if row is None:
            raise self.empty_error()
        header = ColumnFinder(ROLES, LOG_LAYOUTS, {}, "audit").header(row)
        return next(
            layout
            for layout in LOG_LAYOUTS
            if layout.fits(header)
            and (not layout.list_column or isinstance(row.values[layout.list_column], list))
        )

    def _first_rows(self) -> list[tuple[_File, Row]]:
        with closing(self._rows()) as rows:
            return list(islice(rows, _ROWS_TO_INSPECT))

    def _read(self, file: _File) -> Iterator[Row]:
        options = FileOptions(format="jsonl") if file.path.name.endswith(_PACKED) else None
        expected, notes = self._expected, self._file_notes
        return read_rows(file.path, expected=expected, options=options, notes=notes, growing=True)

    def _rows(self) -> Generator[tuple[_File, Row], None, None]:
        """One pass over the log: a row for each rollout, with its file."""
        self._left_out, self._file_notes = Counter(), []
        self._count = self._empty_count = 0
        layout, bar, count = self._layout, progress_bar(), 0
        task = bar.add_task("", total=len(self._files) if len(self._files) > 1 else None)
        with bar:
            for file in self._files:
                rows = self._read(file)
                for row in chain.from_iterable(map(self._unpack, rows)) if layout.unpack else rows:
                    if (count := count + 1) % _ROWS_PER_PROGRESS_UPDATE == 0:
                        bar.update(task, description=counted(count, "rollout"))
                    if (reason := layout.exclusion(row.values)) and reason not in self._kept:
                        self._left_out[reason] += 1
                    else:
                        yield file, self._with_paths(row) if self._paths else row
                bar.advance(task)

    def _unpack(self, line: Row) -> list[Row]:
        layout = self._layout
        assert layout.unpack
        try:
            batch = split_batch(line.values, layout.list_column)
            found = [values for each in batch for values in layout.unpack(each)]
        except _MALFORMED as error:
            raise self._form_error(line, error) from None
        places = [f"{line.where}, rollout {at + 1}" for at in range(len(found))]
        return [
            Row(values, line.number, where if len(found) > 1 else line.where, line.decimal_comma)
            for values, where in zip(found, places, strict=True)
        ]

    def _form_error(self, row: Row, error: Exception) -> UsageError:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        return row.error(
            f"it is not in the form that {self._layout.name or 'the first row'} has "
            f"({printable(detail, 200)}). Fix or remove it. If the folder holds other files too, "
            "give the path of the log itself."
        )

    def _with_paths(self, row: Row) -> Row:
        fields = Fields(row, self._finder)
        row.values.update({p: x for p in self._paths if (x := fields.lookup(p)) is not ABSENT})
        return row


def progress_bar() -> Progress:
    """It shows only on a terminal. Bars that share the console stand under each other."""
    parts = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    return Progress(*parts, console=_CONSOLE, transient=True, disable=not _CONSOLE.is_terminal)


def _log_files(path: Path) -> tuple[list[_File], list[Path]]:
    """The files to read, in order, and the other logs that the folder holds."""
    files, others = data_files(path, (_PACKED,)), []
    if path.is_dir():
        names = {file.absolute().as_posix(): file for file in files}
        names = {
            name: file
            for name, file in names.items()
            if not NOT_ROLLOUTS.search(name)
            and not (COMPANION.search(name) and COMPANION.sub(".jsonl", name) in names)
        }
        patterns = [layout.file_name for layout in LOG_LAYOUTS if layout.file_name]
        patterns += [pattern for layout in LOG_LAYOUTS for pattern in layout.other_files]
        matches = [
            [
                file
                for name, file in names.items()
                if re.search(rf"/(?:{each})(?:\.gz|\.zst)?$", name)
            ]
            for each in patterns
        ]
        files = next(filter(None, matches), list(names.values()))
        others = sorted({*chain.from_iterable(matches)} - {*files})
        # verl, TRL and NeMo-RL name a file after its step, and write one for each step of a run.
        seen: dict[str, Path] = {}
        for file in files if any(matches) else ():
            other, folder = seen.setdefault(file.name, file), file.parent.name
            in_step_folder = "step" in folder and _STEP_IN_FOLDER.search(folder)
            if (
                other != file
                and _STEP_IN_NAME.search(f"/{folder}/{file.name}")
                and not in_step_folder
            ):
                raise UsageError(
                    f"{printable(str(other), 300)} and {printable(str(file), 300)} log the same "
                    "step, so they belong to two runs, or to training and validation. Audit each "
                    "folder by itself."
                )
    return sorted(map(_File.of, files), key=lambda file: (file.run, file.step)), others


def _are_verdicts(rows: Sequence[Row], column: str) -> bool:
    try:
        return all(0 <= (_label(row, column) or 0) <= 1 for row in rows)
    except UsageError:
        return False


def _label(row: Row, column: str) -> float | None:
    label = parse_label(row.values.get(column), column, row)
    return None if label is None else float(label)


def _messages(row: Row, column: str, role: str) -> Conversation:
    """A value that is neither a text nor messages is read as its JSON."""
    if isinstance(value := row.values[column], str):
        return (Message(role, _encodable(value)),)
    with suppress(UsageError):
        return LogMessageReader(row).read(value, column, role)
    text = _encodable(json.dumps(value, ensure_ascii=False, default=str))
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, dict) and item.keys() & {"role", "messages"} for item in items):
        return LogMessageReader(row).read(json.loads(text), f"the column {column!r}", role)
    return (Message(role, text),)


def _encodable(text: str) -> str:
    """A policy or a tool may write half of a character, and that is no fault of the log."""
    return text if text.isascii() else text.encode(errors="replace").decode()


def own_words(response: str) -> str:
    """What the policy wrote, with no names or ids, and nothing that a tool wrote."""
    if not isinstance(response, Trajectory):
        return response
    own = (text for turn in response.messages if turn.role == "assistant" for text in _words(turn))
    return "\n\n".join(t if isinstance(t, str) else json.dumps(t, ensure_ascii=False) for t in own)


def _words(message: Message) -> Iterator[Any]:
    details = message.details
    yield from filter(None, [*map(details.get, REASONING_FIELDS), message.content])
    for call in details.get("tool_calls", ()):
        match call:
            case {"function": {"name": name, "arguments": arguments}}:
                yield f"{name}({arguments})"
            case _:
                yield call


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
