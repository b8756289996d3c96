"""A user's data set: its source, the ids, subsets and slices of its rows, and its faults."""

import os
import unicodedata
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import NO_CONTEXT, Context
from rmtests.core.samples import BLANK, Labels, MissingPrompt, Preference, Sample, with_blanks_named
from rmtests.core.text import counted, digest, listed, printable
from rmtests.data.cells import EMPTY_TEXT, is_blank
from rmtests.data.columns import ABSENT, COMMON_ROLES, ColumnFinder, Fields, Layout, Roles
from rmtests.data.rows import data_files, memory_rows, read_rows
from rmtests.data.source import FileOptions, Row, fold_name

_MAX_CATEGORIES = 1000
_MAX_CATEGORY_LENGTH = 200
_MAX_ID_LENGTH = 100
_MAX_EXAMPLES = 3
_RESPONSE_COLUMNS = {"chosen", "steps", "completions"}
# The note on each count of `data_quality`.
_FAULT_NOTES = {
    "duplicate_rows": "Duplicates of an earlier row: {}. Each counts again in the metrics.",
    "contradictory_rows": "Contradictory labels: {}. The same texts have different labels, so no "
    "model can get them all right.",
    "identical_responses": "Identical responses: {}. These pairs always count as not correct.",
    "empty_rows": "Empty responses or steps: {}. They are scored like any other.",
    "unanswered_rows": "A response and its label are both blank: {}. That response is left out.",
    "tied_votes": "Tied votes: {}. These pairs are not scored, and do not count in accuracy.",
    "overruled_votes": "The final label differs from the raters' votes: {}. The final label is "
    "used.",
    "corrected_labels": "Labels corrected in a review: {}. The review checked mostly rows where "
    "the reviewed model disagreed, so the metrics now favour that model.",
    "picked_rows": "Labels added in a review: {}. These rows are not a random sample, so "
    "corrected_pass_rate counts them as unlabelled. They are hard cases, and may lower other "
    "metrics.",
}


def is_note_on_repeats(note: str) -> bool:
    """Whether the note reports duplicate rows, contradictory labels or identical responses."""
    return any(note.startswith(_FAULT_NOTES[fault].partition("{")[0]) for fault in _find_faults([]))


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
                "Give exactly one source of data: `path` (as in --rm-bench pairs=FILE), `dataset` "
                "(a name on the Hugging Face Hub) or, from Python, `rows`"
            )
        hub_options = sorted(self.model_fields_set & {"config", "split", "revision"})
        if hub_options and not self.dataset:
            raise ValueError(f"`{hub_options[0]}` is only for a `dataset` on the Hub. Remove it")
        return self


class RowInfo(NamedTuple):
    """The parts of a row beside its texts and labels."""

    id: str
    context: Context
    slices: dict[str, str]

    def sample(self, prompt: Conversation, **parts: Any) -> Sample:
        """`parts` are the other arguments of `Sample`."""
        id = printable(self.id, _MAX_ID_LENGTH)
        return Sample(id, prompt, context=self.context, slices=self.slices, **parts)


class Dataset(ABC):
    """The reader of one kind of data. A kind gives its roles, its layouts and `_read_samples`."""

    roles: ClassVar[Roles] = COMMON_ROLES
    layouts: ClassVar[Sequence[Layout]] = (Layout("any"),)

    def __init__(
        self, name: str, folder: Path, options: DataOptions, more_columns: Iterable[str] = ()
    ) -> None:
        """A relative path starts at `folder`. `more_columns` are those that other options name."""
        self._name, self._folder, self._options = name, folder, options
        self._finder = ColumnFinder(self.roles, self.layouts, options.columns, name)
        self._expected = self._finder.expected(*options.slices, *more_columns)
        subset = str(options.columns.get("subset", "subset"))
        self._subsets = Categories(subset, 'To ignore it, set columns = {subset = ""}.')
        remedy = "Slice by a column with fewer values."
        self._slices = [Categories(column, remedy) for column in dict.fromkeys(options.slices)]
        # The option that names each column which no row has had so far.
        self._unseen = dict.fromkeys(self._finder.reserved, "columns")
        self._unseen |= dict.fromkeys(options.slices, "slices")
        self._notes: list[str] = []
        # The ids of the rows with each fault of `_FAULT_NOTES`.
        self._faults: dict[str, list[str]] = defaultdict(list, empty_rows=[])
        self._read_as: dict[str, str] = {}
        self._unread_columns: dict[str, None] = {}
        self._unread_keys: set[str] = set()
        # The columns that a reward function or a template can read.
        self._offered_columns: set[str] = set()

    def load(self, notes: list[str]) -> list[Sample]:
        """The samples, each with a unique id. `notes` gains all that was found in the data."""
        self._notes = notes
        samples, repeats = with_unique_ids(self._read_samples())
        samples = with_blanks_named(list(map(self._with_unit, samples)))
        if unnamed := [sample.subset for sample in samples if sample.default_subset]:
            notes.append(f"No subset: {counted(len(unnamed), 'row')}, put in {unnamed[0]!r}.")
        self._faults = _find_faults(samples) | self._faults
        for fault, ids in self._faults.items():
            if ids:
                examples = listed([printable(id, _MAX_ID_LENGTH) for id in ids], _MAX_EXAMPLES)
                notes.append(_FAULT_NOTES[fault].format(f"{counted(len(ids), 'row')} ({examples})"))
        notes += repeats
        for categories in (self._subsets, *self._slices):
            notes += categories.notes()
        notes.append(self._columns_note())
        return samples

    def extend_result(self, result: dict[str, Any]) -> None:
        if self._read_as:
            result["data_quality"] = {fault: len(ids) for fault, ids in self._faults.items()}
            result["columns"] = {"read": self._read_as, "left_aside": list(self._unread_columns)}

    @abstractmethod
    def _read_samples(self) -> list[Sample]:
        """For each of `_rows`: take its texts and labels, and then get its `_row_info`."""

    def _with_unit(self, sample: Sample, group: str = "") -> Sample:
        """Without a prompt, the statistical unit is the sample's group, or else its texts."""
        if not self._finder.lacks_prompt or isinstance(sample.prompt, MissingPrompt):
            return sample
        if any(turn.content for turn in sample.prompt if turn.role != "system"):
            return sample
        unit = digest(group or sorted([*sample.responses, *sample.steps]))[:12]
        return replace(sample, prompt=MissingPrompt.of(sample.prompt, unit))

    def _error(self, problem_and_remedy: str) -> UsageError:
        return UsageError(f"{self._name}: {problem_and_remedy}")

    def _rows(self) -> Iterator[Fields]:
        """Each row. A column that an option names must be in at least one of them."""
        for id_prefix, row in self._source_rows(self._expected):
            fields = Fields(row, self._finder, f"{id_prefix}row-{row.number}")
            yield fields
            for name, option in [*self._unseen.items()]:
                if option in ("columns", "slices") and fields.lookup(fold_name(name)) is not ABSENT:
                    del self._unseen[name]
            self._read_as |= fields.read_as
            self._unread_columns |= dict.fromkeys(fields.unread_columns())
            self._unread_keys |= fields.messages.unread_keys
        if self._unseen:
            remedy = f"Check the spelling in `{'` and `'.join(sorted({*self._unseen.values()}))}`."
            raise fields.absence_error([*self._unseen], " from every row", remedy)

    def _row_info(self, fields: Fields, extra: Mapping[str, Any] | None = None) -> RowInfo:
        """`extra` holds more columns for the model, beside those that were not taken."""
        row = fields.row
        id = as_name(fields.read("id"), "id", row) or fields.default_id
        subset = self._subsets.add(fields.read("subset"), row)
        slices = {}
        for categories in self._slices:
            column = fold_name(categories.column)
            if (value := fields.lookup(column)) is not ABSENT:
                fields.read_column(column, "slice")
            slices[categories.column] = categories.add(value, row) or BLANK
        columns = fields.other_columns()
        columns.update(extra or ())
        self._offered_columns.update(columns)
        context = Context(subset, columns) if subset or columns else NO_CONTEXT
        return RowInfo(f"{subset}/{id}" if subset else id, context, slices)

    def _check_not_empty(self, id: str, texts: Mapping[str, str], where: str) -> None:
        """Refuse or count a row with an empty text. The keys name the texts in the error."""
        if empty := [what for what, text in texts.items() if is_blank(text)]:
            if not self._options.allow_empty:
                raise UsageError(f"{where}: {EMPTY_TEXT.format(empty[0])}")
            self._faults["empty_rows"].append(id)

    def _columns_note(self) -> str:
        offered = set(map(fold_name, self._offered_columns))
        others = [name for name in self._unread_columns if {name, name.split(".")[0]} & offered]
        given = set(others)
        hidden = [name for name in self._unread_columns if name not in given]
        hidden += (f"{key} (in a message)" for key in sorted(self._unread_keys))
        lists = {
            "Columns read": [
                name if name == role else f"{name} as {role}"
                for name, role in self._read_as.items()
            ],
            "A reward function or a template can also read": others,
            "Hidden from the model": hidden,
        }
        joined = {title: printable(", ".join(names), 400) for title, names in lists.items()}
        return " ".join(f"{title}: {names}." for title, names in joined.items() if names)

    def rows_as_saved(self) -> Iterator[Row]:
        """The rows, with each column's name as the file spells it."""
        return (row for _, row in self._source_rows(()))

    def _source_rows(self, expected: Sequence[str]) -> Iterator[tuple[str, Row]]:
        """Each row, with a prefix for its id that names its file, if there are several."""
        options, notes = self._options, self._notes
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
            notes.append(f"The data is {repo} at commit {commit[:12]}. `revision` sets another.")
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
    """Refuse a whole table in one JSON object, which would look like a row with wrong columns."""
    if _RESPONSE_COLUMNS.isdisjoint(row.values):
        for name, cell in row.values.items():
            first = cell[0] if isinstance(cell, list) and cell else None
            if isinstance(first, dict) and first.keys() & _RESPONSE_COLUMNS:
                raise row.error(f"the rows are inside {name!r}. Save that list as the whole file.")
    if row.values and all(isinstance(cell, dict) and "0" in cell for cell in row.values.values()):
        raise row.error(
            "this object holds the whole table, by column. Save one object per row, as pandas does "
            'with to_json(orient="records").'
        )


def as_name(value: Any, column: str, row: Row) -> str:
    """The value as a name, the same whether a file saved it as text, a number or a boolean."""
    if value is ABSENT or value is None or value != value:  # A data frame's empty cell is NaN.
        return ""
    if isinstance(value, list | dict):
        raise row.error(
            f"{column!r} holds a list or an object, but a single value is needed. Name another "
            "column, or a value inside this one: COLUMN.KEY."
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
                f"{self.column!r} has more than {_MAX_CATEGORIES:,} values, or one of more than "
                f"{_MAX_CATEGORY_LENGTH} characters, so it cannot split the data. {self._remedy}"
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
                f"The values {alike[0]!r} and {alike[1]!r} of the column {self.column!r} get "
                "separate metrics. If they mean the same, use one spelling."
            )


def with_unique_ids(samples: Iterable[Sample]) -> tuple[list[Sample], list[str]]:
    """The samples, and a note if any id was repeated.

    A repeated id gets a number and is no error, since ids often name the prompt and not the row.
    """
    uses: dict[str, int] = {}
    renamed, repeats = [], 0
    for sample in samples:
        id = sample.id
        repeats += id in uses
        while id in uses:
            uses[sample.id] += 1
            id = f"{sample.id}~{uses[sample.id]}"
        uses[id] = 1
        renamed.append(sample if id == sample.id else replace(sample, id=id))
    note = f"Repeated ids: {counted(repeats, 'row')}. Each got a suffix, such as ~2."
    return renamed, [note] if repeats else []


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
