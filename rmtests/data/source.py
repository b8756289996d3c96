"""What the readers of every format share: a file's options and limits, its columns and rows."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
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


def check_file_size(size: int, name: str) -> None:
    if size > MAX_FILE_BYTES:
        raise UsageError(
            f"{name}: it holds more than the limit of {MAX_FILE_BYTES / 1024**3:g} GiB, packed or "
            "unpacked. Take a sample of its rows, or split it."
        )


def check_compression(decompressed: int, compressed: int, name: str, is_log: bool = False) -> None:
    if not is_log:
        check_file_size(decompressed, name)
    if decompressed > max(_MIN_BYTES_FOR_RATIO, MAX_COMPRESSION_RATIO * compressed):
        raise UsageError(
            f"{name}: it unpacks to more than the limit of {MAX_COMPRESSION_RATIO} times its size. "
            "If it really is data, save it in a form that is not packed."
        )


def row_length_error(where: str, limit: int | None = None) -> UsageError:
    return UsageError(
        f"{where}: the row is longer than the limit of {limit or MAX_ROW_CHARACTERS:,} characters. "
        "Shorten or remove it, or close the quote or bracket that it leaves open."
    )


def nesting_error(where: str) -> UsageError:
    return UsageError(
        f"{where}: lists and objects are nested deeper than the limit of {MAX_NESTING} levels. "
        "Flatten or remove that value."
    )


def check_nesting(value: object, where: str, depth: int = 1) -> None:
    if not isinstance(value, _CONTAINERS):
        return
    if depth > MAX_NESTING:
        raise nesting_error(where)
    for item in value.values() if isinstance(value, dict) else value:
        if isinstance(item, _CONTAINERS):
            check_nesting(item, where, depth + 1)


_Model = TypeVar("_Model", bound=pydantic.BaseModel)

Format = Literal["json", "jsonl", "csv", "tsv", "parquet", "xlsx"]


class FileOptions(Options):
    """How to read a file, where its name and header do not tell."""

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
            raise ValueError("it should be one character, and no quote, space or line break")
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
    # From 1, without header, title and empty rows: the same in whatever format it is saved.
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


class Source:
    """A file or table that is being read. It numbers the rows and spells the columns."""

    def __init__(
        self,
        name: str,
        expected: Collection[str],
        options: FileOptions,
        notes: list[str],
        likely: Collection[str] = (),
    ) -> None:
        self.name = name
        self.options = options
        self._spellings = {fold_name(column): column for column in expected}
        self.header_names = {*self._spellings, *map(fold_name, likely)}
        self._notes = notes
        self.row_count = 0
        self.decimal_comma = False
        # Most rows have the columns of the row before.
        self._last_names: tuple[str, ...] = ()
        self._last_columns: tuple[str, ...] = ()

    def note(self, sentence: str) -> None:
        self._notes.append(f"{self.name}: {sentence}")

    def where(self, line: int | None = None) -> str:
        """The place of the next row."""
        return f"{self.name}, row {self.row_count + 1}" + (f" (line {line})" if line else "")

    def row(self, values: dict[str, Any], line: int | None = None) -> Row:
        where = self.where(line)
        check_nesting(values, where)
        self.row_count += 1
        return Row(values, self.row_count, where, self.decimal_comma)

    def columns(self, names: Iterable[str], where: str) -> tuple[str, ...]:
        """The names, with the expected ones in their expected spelling. Some may be empty."""
        given = tuple(names)
        if given == self._last_names:
            return self._last_columns
        columns = tuple(self._spellings.get(fold_name(name)) or name.strip() for name in given)
        for name, count in Counter(filter(None, columns)).items():
            if count > 1:
                columns = self._numbered(columns, name, where)
        self._last_names, self._last_columns = given, columns
        return columns

    def _numbered(self, columns: tuple[str, ...], repeated: str, where: str) -> tuple[str, ...]:
        """No column keeps a repeated name, so nothing that asks for that name gets one of them."""
        names = [f"{repeated} ({number})" for number in range(1, columns.count(repeated) + 1)]
        problem, folded = f"two columns are named '{printable(repeated, 60)}'", fold_name(repeated)
        if {folded, folded.replace(" ", "_")} & self.header_names or {*names} & {*columns}:
            raise UsageError(
                f"{where}: {problem}, letter case apart. Rename or remove one of them."
            )
        note = f"{self.name}: {problem}, and are read as {printable(', '.join(names), 200)}."
        if note not in self._notes:
            self._notes.append(note)
        return tuple(names.pop(0) if column == repeated else column for column in columns)
