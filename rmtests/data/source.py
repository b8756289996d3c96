"""What the readers of every format share: a file's options and limits, its columns and rows."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

import pydantic

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.text import printable
from rmtests.data.limits import check_nesting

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

    def error(self, problem_and_remedy: str) -> UsageError:
        return UsageError(f"{self.where}: {problem_and_remedy}")

    def parse(self, schema: type[_Model]) -> _Model:
        return validated(schema, self.values, self.where)


def fold(column: str) -> str:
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
        self._spellings = {fold(column): column for column in expected}
        self.header_names = {*self._spellings, *map(fold, likely)}
        self._notes = notes
        self.row_count = 0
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
        return Row(values, self.row_count, where)

    def columns(self, names: Iterable[str], where: str) -> tuple[str, ...]:
        """The names, with the expected ones in their expected spelling. Some may be empty."""
        given = tuple(names)
        if given == self._last_names:
            return self._last_columns
        columns = tuple(self._spellings.get(fold(name)) or name.strip() for name in given)
        seen = set()
        for column in filter(None, columns):
            if column in seen:
                raise UsageError(
                    f"{where}: two columns are named '{printable(column, 60)}', letter case "
                    "apart. Rename or remove one of them."
                )
            seen.add(column)
        self._last_names, self._last_columns = given, columns
        return columns
