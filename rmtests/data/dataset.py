"""A user's data set: its source, the ids, subsets and slices of its rows, and its faults."""

import os
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.questions import NO_CONTEXT, Context
from rmtests.core.samples import BLANK, Labels, MissingPrompt, Preference, Sample, with_blanks_named
from rmtests.core.text import counted, digest, printable
from rmtests.data.cells import EMPTY_TEXT, is_blank
from rmtests.data.columns import ABSENT, COMMON_ROLES, ColumnFinder, Fields, Layout, Roles
from rmtests.data.rows import data_files, memory_rows, read_rows
from rmtests.data.source import FileOptions, Row, fold_name

_MAX_CATEGORIES = 1000
_MAX_CATEGORY_LENGTH = 200
_MAX_ID_LENGTH = 100
_MAX_EXAMPLES = 3
_OPTIONAL_ROLES = ("input", "system", "history", "tools", "id", "subset", "criterion")
_RESPONSE_COLUMNS = {"chosen", "steps", "completions"}
# Faults that lower or inflate a metric whatever the model does.
_FAULT_NOTES = {
    "duplicate_rows": "Duplicates of an earlier row: {}. Each counts again in the metrics.",
    "contradictory_rows": "Contradictory labels: {}. The same texts are labelled in another way "
    "elsewhere, so no model can get them all right.",
    "identical_responses": "Identical responses: {}. Neither can win, so these are never correct.",
    "empty_rows": "Empty responses or steps: {}, scored as they are.",
    "unanswered_rows": "A response and its label are both blank: {}. That response is left out.",
    "overruled_votes": "The final label differs from the raters' votes: {}. The final label is "
    "used.",
    "corrected_labels": "Labels that a review corrected: {}. It looked mostly where the model "
    "disagreed, so errors that the model shares remain, and its agreement and any "
    "corrected_pass_rate lean its way.",
    "picked_rows": "Rows that a review picked for labelling: {}. They are no random draw, so "
    "corrected_pass_rate counts them as unlabelled. In the other metrics they are hard cases.",
}


def is_note_on_repeats(note: str) -> bool:
    """Whether it reports duplicate rows, contradictory labels or identical responses."""
    return note.startswith(
        tuple(_FAULT_NOTES[fault].partition("{")[0] for fault in _find_faults([]))
    )


class DataOptions(FileOptions):
    path: Path | None = None
    # A list of dicts, a DataFrame or a `Dataset`, in place of a path.
    rows: Any = pydantic.Field(None, repr=False, exclude=True)
    # A data set on the Hugging Face Hub, in place of a path.
    dataset: str | None = None
    config: str | None = None
    split: str | None = None
    revision: str = "main"
    columns: dict[str, str | list[str]] = pydantic.Field(default_factory=dict)
    slices: list[str] = pydantic.Field(default_factory=list)
    allow_empty: bool = False

    @pydantic.field_validator("path", mode="before")
    @classmethod
    def _is_not_empty(cls, path: object) -> object:
        # An unset variable must not turn into every file of the current folder.
        if path == "":
            raise ValueError("it should name a file or folder")
        return path

    @pydantic.model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if sum(source is not None for source in (self.path, self.dataset, self.rows)) != 1:
            raise ValueError(
                "Give either `path`, as in --rm-bench pairs=FILE, or `dataset`, a name on the Hub, "
                "or, from Python, `rows`"
            )
        if not self.dataset and self.model_fields_set & {"config", "split", "revision"}:
            raise ValueError(
                "`config`, `split` and `revision` are for a `dataset` on the Hub. Remove them, and "
                "let `path` name the split's own file or folder"
            )
        return self


class RowInfo(NamedTuple):
    """The parts of a row beside its texts and labels."""

    id: str
    context: Context
    slices: dict[str, str]


class Dataset(ABC):
    """The reader of one kind of data. A kind gives its roles, its layouts and `_read_samples`."""

    roles: ClassVar[Roles] = COMMON_ROLES
    layouts: ClassVar[Sequence[Layout]] = (Layout("any"),)

    def __init__(
        self, name: str, folder: Path, options: DataOptions, more_columns: Iterable[str] = ()
    ) -> None:
        """A relative path starts at `folder`. `more_columns` are those that other options name."""
        self._name = name
        self._folder = folder
        self._source = options
        self._finder = ColumnFinder(self.roles, self.layouts, options.columns, name)
        self._expected = self._finder.expected(*options.slices, *more_columns)
        subset = str(options.columns.get("subset", "subset"))
        self._subsets = Categories(subset, 'To ignore it, set columns = {subset = ""}.')
        self._slices = [
            Categories(column, "Slice by a coarser column.")
            for column in dict.fromkeys(options.slices)
        ]
        self._notes: list[str] = []
        # The ids of the rows with each fault of `_FAULT_NOTES`.
        self._faults: dict[str, list[str]] = {"empty_rows": []}
        # For the result file.
        self._fault_counts: dict[str, int] = {}
        self._read_as: dict[str, str] = {}
        self._unread_columns: dict[str, None] = {}
        self._unread_keys: set[str] = set()

    def load(self, notes: list[str]) -> list[Sample]:
        """The samples, each with a unique id. `notes` gains all that was found in the data."""
        self._notes = notes
        samples, repeated_ids = _with_unique_ids(self._read_samples())
        samples = with_blanks_named(list(map(self._as_unit, samples)))
        if unnamed := [sample.subset for sample in samples if sample.default_subset]:
            notes.append(f"No subset: {counted(len(unnamed), 'row')}, put in {unnamed[0]!r}.")
        for fault, ids in (_find_faults(samples) | self._faults).items():
            self._fault_counts[fault] = len(ids)
            if ids:
                examples = ids if len(ids) <= _MAX_EXAMPLES else [*ids[:_MAX_EXAMPLES], "…"]
                rows = f"{counted(len(ids), 'row')} ({', '.join(examples)})"
                notes.append(_FAULT_NOTES[fault].format(rows))
        if repeated_ids:
            rows = counted(repeated_ids, "row")
            notes.append(f"Ids used before: {rows}, numbered ~2, ~3 and so on.")
        for categories in (self._subsets, *self._slices):
            notes += categories.notes()
        notes.append(self._columns_note())
        return samples

    def extend_result(self, result: dict[str, Any]) -> None:
        if self._fault_counts:
            result["data_quality"] = self._fault_counts
            result["columns"] = {"read": self._read_as, "left_aside": list(self._unread_columns)}

    @abstractmethod
    def _read_samples(self) -> list[Sample]:
        """For each of `_rows`: take its texts and labels, and then get its `_row_info`."""

    def _as_unit(self, sample: Sample, group: str = "") -> Sample:
        """Without a prompt, only samples of one group, or else with the same texts, are a unit."""
        if not self._finder.lacks_prompt or isinstance(sample.prompt, MissingPrompt):
            return sample
        if any(turn.content for turn in sample.prompt if turn.role != "system"):
            return sample
        unit = digest(group or sorted([*sample.responses, *sample.steps]))[:12]
        return replace(sample, prompt=MissingPrompt.of(sample.prompt, unit))

    def _error(self, problem_and_remedy: str) -> UsageError:
        return UsageError(f"{self._name}: {problem_and_remedy}")

    def _rows(self) -> Iterator[Fields]:
        # A row may lack such a column, but if all do, its name is wrong.
        unseen = [role for role in _OPTIONAL_ROLES if self._source.columns.get(role)]
        for id_prefix, row in self._source_rows(self._expected):
            fields = Fields(row, self._finder, f"{id_prefix}row-{row.number}")
            yield fields
            unseen = unseen and fields.missing(*unseen)
            self._read_as |= fields.read_as
            self._unread_columns |= dict.fromkeys(fields.unread_columns())
            self._unread_keys |= fields.messages.unread_keys
        if unseen:
            raise fields.missing_error(unseen, " from every row")
        lists = {role: fields.listed(role) for role in self._source.columns}
        for option, names in (lists | {"slices": tuple(self._source.slices)}).items():
            self._check_were_read(option, names, fields)

    def _check_were_read(self, option: str, columns: Iterable[str], last_row: Fields) -> None:
        if absent := [name for name in columns if fold_name(name) not in self._read_as]:
            remedy = f"Name only these in `{option}`."
            raise last_row.absence_error(absent, " from every row", remedy)

    def _row_info(self, fields: Fields) -> RowInfo:
        row = fields.row
        given_id = fields.read("id")
        subset = self._subsets.add(fields.read("subset"), row)
        slices = {}
        for categories in self._slices:
            column = fold_name(categories.column)
            if (value := fields.lookup(column)) is not ABSENT:
                fields.read_column(column, "slice")
            slices[categories.column] = categories.add(value, row) or BLANK
        id = as_name(given_id, "id", row) or fields.default_id
        columns = fields.other_columns()
        context = Context(subset, columns) if subset or columns else NO_CONTEXT
        return RowInfo(f"{subset}/{id}" if subset else id, context, slices)

    def _check_not_empty(self, id: str, texts: Mapping[str, str], row: Row) -> None:
        """Each text is under the name that an error gives it."""
        for what, text in texts.items():
            if is_blank(text):
                if not self._source.allow_empty:
                    raise row.error(EMPTY_TEXT.format(what))
                self._faults["empty_rows"].append(printable(id, _MAX_ID_LENGTH))
                return

    def _columns_note(self) -> str:
        lists = {
            "Columns read": [
                name if name == role else f"{name} as {role}"
                for name, role in self._read_as.items()
            ],
            "Left aside from the conversation": list(self._unread_columns),
            "Keys beside messages left aside": sorted(self._unread_keys),
        }
        joined = {title: printable(", ".join(names), 400) for title, names in lists.items()}
        return " ".join(f"{title}: {names}." for title, names in joined.items() if names)

    def rows_as_saved(self) -> Iterator[Row]:
        """With each column's name as the file spells it."""
        return (row for _, row in self._source_rows(()))

    def _source_rows(self, expected: Sequence[str]) -> Iterator[tuple[str, Row]]:
        """Each row, with a prefix for its id that tells its file from the others."""
        options, notes = self._source, self._notes
        if options.rows is not None:
            rows = memory_rows(options.rows, f"The rows of {self._name}", expected)
            yield from (("", row) for row in rows)
            return
        if options.path is not None:
            files = data_files(self._folder / os.path.expanduser(options.path))  # noqa: PTH111
        else:
            from rmtests.data.downloads import download_split

            repo = options.dataset or ""
            commit, files = download_split(repo, options.split, options.config, options.revision)
            notes.append(f"{repo} at commit {commit[:12]}. For another, set `revision` to its id.")
        if len(files) > 1:
            names = printable(", ".join(file.name for file in files), 200)
            notes.append(f"{counted(len(files), 'file')} were read as one data set: {names}.")
        root, likely = Path(os.path.commonpath(files)), [*self._finder.likely(), *self._expected]
        for file in files:
            prefix = f"{file.relative_to(root).as_posix()}/" if len(files) > 1 else ""
            rows = read_rows(file, expected=expected, likely=likely, options=options, notes=notes)
            for row in rows:
                if row.number == 1:
                    _check_is_one_row(row)
                yield prefix, row


def _check_is_one_row(row: Row) -> None:
    """A whole table in one JSON object would be reported as a row with the wrong columns."""
    if _RESPONSE_COLUMNS.isdisjoint(row.values):
        for name, cell in row.values.items():
            first = cell[0] if isinstance(cell, list) and cell else None
            if isinstance(first, dict) and first.keys() & _RESPONSE_COLUMNS:
                raise row.error(f"the rows are inside {name!r}. Save that list as the whole file.")
    if row.values and all(isinstance(cell, dict) and "0" in cell for cell in row.values.values()):
        raise row.error(
            "this object holds the whole table, by column. Save an object for each row: "
            'to_json(orient="records") in pandas.'
        )


def as_name(value: Any, column: str, row: Row) -> str:
    """The value as a name, the same whether a file saved it as text, a number or a boolean."""
    if value is ABSENT or value is None or value != value:  # A data frame's empty cell is NaN.
        return ""
    if isinstance(value, list | dict):
        raise row.error(
            f"{column!r} holds a list or an object, which cannot name anything. Use a column of "
            "single values, or a key inside this one: COLUMN.KEY."
        )
    text = printable(unicodedata.normalize("NFC", str(value).strip()))
    return text.lower() if text.lower() in ("true", "false") else text


class Categories:
    """The values of a column that divides the data into subsets, slices or criteria."""

    def __init__(self, column: str, remedy: str) -> None:
        self.column = column
        self._remedy = remedy
        # Maps each name to itself, so that its rows share one string.
        self._names: dict[str, str] = {}

    def add(self, value: Any, row: Row) -> str:
        name = as_name(value, self.column, row)
        name = self._names.setdefault(name, name)
        if len(self._names) > _MAX_CATEGORIES or len(name) > _MAX_CATEGORY_LENGTH:
            raise row.error(
                f"{self.column!r} is past the limit for dividing the data: {_MAX_CATEGORIES:,} "
                f"values of {_MAX_CATEGORY_LENGTH} characters. {self._remedy}"
            )
        return name

    def notes(self) -> Iterator[str]:
        """A note on names that look alike: a gate on `de` says nothing of the rows marked `DE`."""
        spellings: dict[str, list[str]] = {}
        for name in self._names:
            key = unicodedata.normalize("NFKC", name).casefold().removesuffix(".0").rstrip(".")
            spellings.setdefault(key, []).append(name)
        if alike := next((names for names in spellings.values() if len(names) > 1), None):
            yield (
                f"The column {self.column!r} has values that look alike and get separate metrics, "
                f"such as {alike[0]!r} and {alike[1]!r}. If they are the same, spell them alike."
            )


def _with_unique_ids(samples: Iterable[Sample]) -> tuple[list[Sample], int]:
    """The samples, and how many of their ids were repeats.

    A repeated id gets a number and is no error, since ids often name the prompt and not the row.
    """
    uses: dict[str, int] = {}
    renamed, repeats = [], 0
    for sample in samples:
        id = wanted = printable(sample.id, _MAX_ID_LENGTH)
        repeats += wanted in uses
        while id in uses:
            uses[wanted] += 1
            id = f"{wanted}~{uses[wanted]}"
        uses[id] = 1
        renamed.append(sample if id == sample.id else replace(sample, id=id))
    return renamed, repeats


def _find_faults(samples: Sequence[Sample]) -> dict[str, list[str]]:
    """The ids of the samples with each fault that any kind of data can have."""
    texts = [(s.prompt, s.steps, s.context.criterion, *sorted(s.responses)) for s in samples]
    counts = Counter(texts)
    repeated = [(s, text) for s, text in zip(samples, texts, strict=True) if counts[text] > 1]
    duplicates, seen = [], set()
    # In how many different ways the same texts are labelled.
    labellings: Counter[object] = Counter()
    for sample, text in repeated:
        target = sample.target.values if isinstance(sample.target, Labels) else sample.target
        if (content := (text, sample.responses, target)) in seen:
            duplicates.append(sample.id)
        elif target != (None,):
            labellings[text] += 1
        seen.add(content)
    pairs = (sample for sample in samples if isinstance(sample.target, Preference))
    return {
        "duplicate_rows": duplicates,
        "contradictory_rows": [sample.id for sample, text in repeated if labellings[text] > 1],
        "identical_responses": [s.id for s in pairs if s.responses[0] == s.responses[1]],
    }
