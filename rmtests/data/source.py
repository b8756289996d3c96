"""What the readers of every format share: a file's options and limits, its columns and rows."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.text import printable

# On disk, and again once decompressed.
MAX_FILE_BYTES = 2 * 1024**3
# Text compresses about tenfold. A large file that compresses far better is not data.
MAX_COMPRESSION_RATIO = 200
_MIN_BYTES_FOR_RATIO = 100 * 1024**2
MAX_ROW_CHARACTERS = 8_000_000
# One line of a trainer's log may hold a whole step, or every token of a long episode.
MAX_LOG_ROW_CHARACTERS = 1_000_000_000
# Lists and objects inside each other. The row itself is the first level.
MAX_NESTING = 32
_CONTAINERS = (dict, list, tuple)


def row_length_error(where: str, limit: int) -> UsageError:
    return UsageError(
        f"{where}: the row is longer than the limit of {limit:,} characters. Check it for an "
        "unclosed quote or bracket, or shorten it."
    )


def nesting_error(where: str) -> UsageError:
    return UsageError(
        f"{where}: lists and objects are nested deeper than the limit of {MAX_NESTING} levels. "
        "Flatten or remove that value."
    )


def check_nesting(value: Any, where: str, depth: int = 1) -> None:
    if depth > MAX_NESTING:
        raise nesting_error(where)
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, _CONTAINERS):
            check_nesting(item, where, depth + 1)


_Model = TypeVar("_Model", bound=pydantic.BaseModel)

Format = Literal["json", "jsonl", "csv", "tsv", "parquet", "xlsx"]


class FileOptions(Options):
    """How to read a file, if its name and header do not show that."""

    format: Format | None = None
    encoding: str = "utf-8-sig"
    delimiter: str | None = None
    # False for a table in which a quotation mark is text like any other.
    quoted: bool | None = None
    # Whether CRLF inside a table's cell is kept or becomes LF.
    line_breaks: Literal["keep", "lf"] | None = None
    sheet: str | None = None

    @pydantic.field_validator("delimiter")
    @classmethod
    def _check_delimiter(cls, delimiter: str | None) -> str | None:
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n '):
            raise ValueError("it should be one character, but not a quote, space or line break")
        return delimiter

    @pydantic.field_validator("encoding")
    @classmethod
    def _check_encoding(cls, name: str) -> str:
        try:
            "a".encode(name)
        except LookupError:
            raise ValueError("it should name an encoding, such as cp1252 or utf-16") from None
        return name


@dataclass(frozen=True, slots=True)
class Row:
    values: dict[str, Any]
    # From 1. Headers, titles and empty rows do not count, so it is the same in every format.
    number: int
    # "data.csv, row 12 (line 31)"
    where: str
    # Whether 4,5 is a number. Spreadsheets that write it so put semicolons between cells.
    decimal_comma: bool = False

    def error(self, problem_and_remedy: str) -> UsageError:
        return UsageError(f"{self.where}: {problem_and_remedy}")

    def parse(self, schema: type[_Model]) -> _Model:
        return validated(schema, self.values, self.where)


def fold_name(column: str) -> str:
    """A column's name for comparisons: without letter case, padding or byte order mark."""
    return column.strip().strip("\ufeff").casefold()


@dataclass
class Source:
    """A file or table that is being read. It numbers the rows and spells the columns.

    `read_rows` explains the arguments.
    """

    name: str
    expected: Collection[str]
    likely: Collection[str] = ()
    options: FileOptions = field(default_factory=FileOptions)
    notes: list[str] = field(default_factory=list)
    growing: bool = False

    def __post_init__(self) -> None:
        self._spellings = {fold_name(column): column for column in self.expected}
        self.known_columns = {*self._spellings, *map(fold_name, self.likely)}
        self.row_count = 0
        self.decimal_comma = False
        # Most rows have the columns of the row before.
        self._last_names: tuple[str, ...] = ()
        self._last_columns: tuple[str, ...] = ()

    def note(self, sentence: str) -> None:
        if (note := f"{self.name}: {sentence}") not in self.notes:
            self.notes.append(note)

    def error(self, problem_and_remedy: str) -> UsageError:
        return UsageError(f"{self.name}: {problem_and_remedy}")

    def where(self, line: int | None = None) -> str:
        """The place of the next row."""
        return f"{self.name}, row {self.row_count + 1}" + (f" (line {line})" if line else "")

    def check_size(self, size: int, compressed: int = 0) -> None:
        if size > MAX_FILE_BYTES and not self.growing:
            raise self.error(
                f"the data takes more than the limit of {MAX_FILE_BYTES / 1024**3:g} GiB, on disk "
                "or decompressed. Use a sample of its rows, or split it into several files."
            )
        if compressed and size > max(_MIN_BYTES_FOR_RATIO, MAX_COMPRESSION_RATIO * compressed):
            raise self.error(
                f"the file decompresses to more than the limit of {MAX_COMPRESSION_RATIO} times "
                "its size. If it really is data, save it uncompressed."
            )

    def row(self, values: dict[str, Any], line: int | None = None) -> Row:
        where = self.where(line)
        check_nesting(values, where)
        self.row_count += 1
        return Row(values, self.row_count, where, self.decimal_comma)

    def columns(self, names: Iterable[str], where: str) -> tuple[str, ...]:
        """The names, with the expected ones in their expected spelling. Some may be empty."""
        given = tuple(names)
        if given != self._last_names:
            columns = tuple(self._spellings.get(fold_name(name)) or name.strip() for name in given)
            for name, count in Counter(filter(None, columns)).items():
                if count > 1:
                    columns = self._numbered(columns, name, where)
            self._last_names, self._last_columns = given, columns
        return self._last_columns

    def _numbered(self, columns: tuple[str, ...], repeated: str, where: str) -> tuple[str, ...]:
        """Number all columns with a repeated name, so that none of them is read by that name."""
        names = [f"{repeated} ({number})" for number in range(1, columns.count(repeated) + 1)]
        problem, folded = f"two columns are named '{printable(repeated, 60)}'", fold_name(repeated)
        if {folded, folded.replace(" ", "_")} & self.known_columns or {*names} & {*columns}:
            raise UsageError(f"{where}: {problem} (ignoring case). Rename or remove one of them.")
        self.note(f"{problem}. They are read as {printable(', '.join(names), 200)}.")
        return tuple(names.pop(0) if column == repeated else column for column in columns)
