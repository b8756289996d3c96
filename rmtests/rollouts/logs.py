"""Reading the rollouts in a trainer's logs, whose layouts are in `layouts`."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any, NamedTuple

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from rmtests.core.errors import UsageError
from rmtests.core.messages import Trajectory, prompt_text, response_of, user_turn
from rmtests.core.questions import Context, Score
from rmtests.core.text import counted, printable
from rmtests.data.cells import is_blank, parse_label
from rmtests.data.columns import ABSENT, ColumnFinder, Fields, Header
from rmtests.data.rows import FileOptions, read_rows
from rmtests.data.source import Row, fold_name
from rmtests.rollouts.files import COMPRESSED, LogFile, find_log_files
from rmtests.rollouts.layouts import EVALUATION, FAILED, LOG_LAYOUTS, ROLES, LogLayout, Values
from rmtests.rollouts.messages import encodable, policy_text, read_messages
from rmtests.rollouts.rewards import LabelCheck, number

_REQUIRED_ROLES = ("prompt", "response")
# What a layout's code raises if a row has another shape than the trainer gives it.
_MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_ROWS_TO_INSPECT = 512
_ROWS_PER_PROGRESS_UPDATE = 2000
_MAX_EMPTY_FRACTION = 0.9
_CONSOLE = Console(stderr=True)
# More reasons to leave a rollout out, as in `layouts`.
_UNREWARDED, _REPEATED = "with no reward", "that the trainer had already logged"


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


class Log:
    """A log, read as a stream. Its notes and warnings are complete once `rollouts` has ended."""

    def __init__(self, path: Path, mapping: Mapping[str, str], rewards: Sequence[str]) -> None:
        """`mapping` has the columns that the user named, and `rewards` the values of --reward."""
        self.name = path.resolve().name
        self._files, self._other_files = find_log_files(path)
        # A group is known by its run's number, so that the sample of groups depends on no path.
        self._runs = {run: at for at, run in enumerate(sorted({file.run for file in self._files}))}
        tables = [ROLES, *(layout.roles for layout in LOG_LAYOUTS)]
        usual = [name for roles in tables for names in roles.values() for name in names]
        self._expected = [*usual, *mapping.values(), *rewards]
        # Each dotted path that may be needed becomes a column of the row.
        named = [*self._expected, *(flag.rpartition("=")[0] for flag in rewards)]
        self._paths = [fold_name(name) for name in named if "." in name]
        # What the latest pass over the log has met, and the notes of the files' readers.
        self._left_out: Counter[str] = Counter()
        self._count = self._empty_count = 0
        self._file_notes: list[str] = []
        self.layout = self._find_layout()
        # A flag such as --group may name a column that is also the prompt or the step.
        only = [replace(self.layout, fits=lambda header: True)]
        self._finder = ColumnFinder(ROLES, only, mapping, "audit", exclusive=False)
        self._keeps_evaluation = False
        rows = self._first_rows()
        # A rollout that failed may lack some columns.
        names = dict.fromkeys(name for row in rows for name in row.values)
        header = self._finder.header(replace(rows[0], values=names))
        self._columns = _find_columns(header, mapping, rows[0])
        self._paths = [name for name in self._paths if name in names]
        # Where a line is a batch, lines that are all alike may be those of a collapsed policy. So
        # a batch counts as repeated at a later step only if the log also has another batch.
        self._repeats_later = True
        if self.layout.repeats_batches and self.layout.list_column:
            self._repeats_later = any(islice(filter(None, self._batches()), 1, None))
        batches = ([row for _, row in batch] for batch in self._batches())
        self._reward = self.layout.reward(header, rows, rewards, batches)
        self._label_check: LabelCheck | None = None
        # Set by the audit: a hack fools the label too, so it is as good as a copy of the reward.
        self.label_is_fooled = False
        if "label" in self._columns and "label" not in mapping:
            self._label_check = LabelCheck(self._columns["label"], self._reward.weights)
            if not _are_verdicts(rows, self._columns["label"]):
                del self._columns["label"]

    def rollouts(self) -> Iterator[LoggedRollout]:
        for file, row in chain.from_iterable(self._batches()):
            if (reward := self._reward.total(row)) is None:
                self._left_out[_UNREWARDED] += 1
                continue
            rollout = self._rollout(file, row, reward)
            if self._label_check:
                self._label_check.add(row, reward, rollout.parts)
            self._count += 1
            self._empty_count += is_blank(policy_text(rollout.response))
            yield rollout

    def question(self, rollout: LoggedRollout) -> Score:
        """The rollout as a model is asked about it. A model reads only the columns it names."""
        row, texts = rollout.row, (self._columns["prompt"], self._columns["response"])
        prompt = read_messages(row, texts[0], "user") or user_turn("")
        try:
            values = self.layout.task(row.values)
        except _MALFORMED as error:
            raise self._format_error(row, error) from None
        response = rollout.response
        response = response if isinstance(response, Trajectory) else encodable(response)
        return Score(prompt, response, Context(columns=_cells(values, without=texts)))

    @property
    def label_is_copy(self) -> bool:
        return self.label_is_fooled or bool(self._label_check and self._label_check.is_copy)

    @property
    def has_default_label(self) -> bool:
        """Whether the label's column was found by its name, and not given by the user."""
        return self._label_check is not None

    def empty_error(self) -> UsageError:
        causes = [*self._omissions(self._left_out), *self._file_notes[:3]]
        problem = f"{self.name} holds no rollout with a reward."
        return UsageError(" ".join([problem, *causes, "Check the path and --reward."]))

    def warnings(self) -> Iterator[str]:
        if self._empty_count > _MAX_EMPTY_FRACTION * self._count:
            yield (
                f"The response is empty in {self._empty_count:,} of "
                f"{counted(self._count, 'rollout')}. If {self._columns['response']!r} is the wrong "
                "column, name another with --response. Otherwise, check that the trainer logs the "
                "text, and that generation does not stop at the first token."
            )
        yield from self._reward.warnings
        yield from self._omissions([_UNREWARDED, FAILED])

    def notes(self) -> Iterator[str]:
        if (runs := len(self._runs)) > 1:
            yield (
                f"The files of {runs:,} folders are read as one run. If they are several "
                "runs, audit each folder separately."
            )
        if others := self._other_files:
            yield (
                f"The audit left out {counted(len(others), 'file')} with evaluations, copies or "
                f"other logs, such as {printable(str(others[0]), 300)}. Give its path to audit it."
            )
        read = {**self._columns, "reward": self._reward.description}
        if self.label_is_copy:
            read.pop("label", None)
        yield f"Columns: {', '.join(f'{k} from {v}' for k, v in read.items())}."
        yield from self._reward.notes
        if (check := self._label_check) and "label" not in read:
            why = "has values other than pass and fail, so it may be the gold answer"
            if check.is_copy:
                why = "is a copy of the reward"
            elif self.label_is_fooled:
                why = "always agrees with the reward, so the same hack may fool both"
            yield (
                f"The column {check.column!r} is not used as the label, because it {why}. If it "
                f"comes from an independent check of the response, add --label {check.column}."
            )
        yield from self._file_notes
        yield from self._omissions(
            why for why in self._left_out if why not in (_UNREWARDED, FAILED)
        )

    def _omissions(self, reasons: Iterable[str]) -> Iterator[str]:
        for reason in filter(self._left_out.get, reasons):
            yield f"The audit left out {counted(self._left_out[reason], 'rollout')} {reason}."

    def _rollout(self, file: LogFile, row: Row, reward: float) -> LoggedRollout:
        values, columns = row.values, self._columns
        for role in _REQUIRED_ROLES:
            if (column := columns[role]) not in values:
                raise row.error(f"the column {column!r} is missing. Add it, or remove the row.")
        step = number(row, columns["step"]) if "step" in columns else file.step
        if step is None or step % 1 or abs(step) > 2**53:
            advice = "Correct it, or name another column with --step."
            raise row.error(f"the step in {columns['step']!r} is not an integer. {advice}")
        step = int(step)
        if not isinstance(prompt := values[columns["prompt"]], str):
            prompt = prompt_text(read_messages(row, columns["prompt"], "user"))
        if not isinstance(response := values[columns["response"]], str):
            messages = read_messages(row, columns["response"], "assistant")
            response = response_of(messages) if messages else ""
        group = f"{self._runs[file.run]}\0{step}\0{values.get(columns.get('group', ''))}\0{prompt}"
        label = _label(row, columns["label"]) if "label" in columns else None
        score, parts = self._reward.score(row, reward), self._reward.parts(row)
        return LoggedRollout(step, group, prompt, response, reward, score, label, parts, row)

    def _batches(self) -> Iterator[Iterable[tuple[LogFile, Row]]]:
        """The rows that are new at each step. A log that repeats no batches is a single stream."""
        if not self.layout.repeats_batches:
            yield self._rows()
            return
        step_column, by_line = self._columns.get("step", ""), bool(self.layout.list_column)

        def batch_of(each: tuple[LogFile, Row]) -> tuple[str, Any, int]:
            file, row = each
            return file.run, row.values.get(step_column), row.number if by_line else 0

        before: list[Values] = []
        last_run = last_step = None
        for (run, step, _), same_batch in groupby(self._rows(), batch_of):
            batch = list(same_batch)
            contents = [_cells(row.values, without=[step_column]) for _, row in batch]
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

    def _first_rows(self) -> list[Row]:
        """Evaluations are read only if the log has nothing else."""
        for keeps_evaluation in (False, True):
            self._keeps_evaluation = keeps_evaluation
            with closing(self._rows()) as rows:
                if first := [row for _, row in islice(rows, _ROWS_TO_INSPECT)]:
                    return first
        raise self.empty_error()

    def _read(self, file: LogFile) -> Iterator[Row]:
        options = FileOptions(format="jsonl") if file.path.name.endswith(COMPRESSED) else None
        expected, notes = self._expected, self._file_notes
        return read_rows(file.path, expected=expected, options=options, notes=notes, growing=True)

    def _rows(self) -> Generator[tuple[LogFile, Row], None, None]:
        """One pass over the log: a row for each rollout, with its file."""
        self._left_out, self._file_notes = Counter(), []
        self._count = self._empty_count = count = 0
        with progress_bar() as bar:
            task = bar.add_task("", total=len(self._files) if len(self._files) > 1 else None)
            for file in self._files:
                for row in chain.from_iterable(map(self._unpack, self._read(file))):
                    if (count := count + 1) % _ROWS_PER_PROGRESS_UPDATE == 0:
                        bar.update(task, description=counted(count, "rollout"))
                    reason = self.layout.exclusion(row.values)
                    if reason and not (reason == EVALUATION and self._keeps_evaluation):
                        self._left_out[reason] += 1
                    else:
                        yield file, self._with_paths(row) if self._paths else row
                bar.advance(task)

    def _unpack(self, line: Row) -> list[Row]:
        if not (unpack := self.layout.unpack):
            return [line]
        try:
            found = [values for each in self.layout.split(line.values) for values in unpack(each)]
        except _MALFORMED as error:
            raise self._format_error(line, error) from None
        places = [f"{line.where}, rollout {at + 1}" for at in range(len(found))]
        return [
            Row(values, line.number, where if len(found) > 1 else line.where, line.decimal_comma)
            for values, where in zip(found, places, strict=True)
        ]

    def _format_error(self, row: Row, error: Exception) -> UsageError:
        detail = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        return row.error(
            f"this row is not in the format of {self.layout.name or 'the first row'} "
            f"({printable(detail, 200)}). Correct or remove it. If the folder holds other files "
            "too, give the path of the log itself."
        )

    def _with_paths(self, row: Row) -> Row:
        fields = Fields(row, self._finder)
        row.values.update({p: x for p in self._paths if (x := fields.lookup(p)) is not ABSENT})
        return row


def progress_bar() -> Progress:
    """It shows only on a terminal. Bars that share the console stand under each other."""
    parts = BarColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    return Progress(*parts, console=_CONSOLE, transient=True, disable=not _CONSOLE.is_terminal)


def _find_columns(header: Header[Any], mapping: Mapping[str, str], first: Row) -> dict[str, str]:
    """The column of each role but the reward."""
    columns = {role: name for role in ROLES if role != "reward" and (name := header.column(role))}
    for role in ROLES:
        if role not in columns and (mapping.get(role) or role in _REQUIRED_ROLES):
            raise first.error(
                f"there is no column {mapping.get(role, ROLES[role][0])!r}. The columns are "
                f"{header.listing()}. Name the {role}'s column with --{role}. For a nested value, "
                "write COLUMN.KEY or COLUMN.0."
            )
    return columns


def _cells(values: Values, without: Sequence[str]) -> Values:
    """A data frame writes an empty cell as NaN, which differs from itself. Here it is None."""
    return {name: x if x == x else None for name, x in values.items() if name not in without}


def _are_verdicts(rows: Sequence[Row], column: str) -> bool:
    try:
        return all(0 <= (_label(row, column) or 0) <= 1 for row in rows)
    except UsageError:
        return False


def _label(row: Row, column: str) -> float | None:
    label = parse_label(row.values.get(column), column, row)
    return None if label is None else float(label)


def _overlap(before: Sequence[Values], now: Sequence[Values]) -> int:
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
