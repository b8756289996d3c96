"""JSON, JSON Lines and Parquet, a row at a time. Their cells may be lists and objects."""

import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, BinaryIO, TextIO

from rmtests.core.errors import UsageError
from rmtests.core.text import printable
from rmtests.data.source import (
    MAX_ROW_CHARACTERS,
    Row,
    Source,
    check_file_size,
    nesting_error,
    row_length_error,
)

_CHUNK_CHARACTERS = 1 << 18
# Files that were concatenated keep their byte order marks.
_SPACE = re.compile(r"[ \t\r\n\ufeff]+")
# An unfinished JSON value fails within this many characters of its end: "\ud83d\ude0".
_MAX_TOKEN_CHARACTERS = 12

_PARQUET_MAGIC = b"PAR1"
_ROWS_PER_BATCH = 64
# The type in which `datasets` saves values of mixed shapes, such as messages with tool calls.
_ARROW_JSON = "arrow.json"


def json_rows(file: TextIO, source: Source) -> Iterator[Row]:
    """The rows of a JSON array or of JSON Lines, whichever suffix the file has."""
    stream = _JsonStream(file)
    while character := stream.peek():
        if character == "[":
            yield from _array_rows(stream, source)
        else:
            yield _json_row(stream, source)


def _array_rows(stream: "_JsonStream", source: Source) -> Iterator[Row]:
    stream.take("[")
    separated = True
    while not stream.take("]"):
        if not stream.peek():
            raise UsageError(
                f"{source.where(stream.line)}: the closing ] is missing. "
                "The file seems to be cut short: export or download it again."
            )
        if not separated:
            raise UsageError(
                f"{source.where(stream.line)}: not valid JSON. Put a comma before this row."
            )
        yield _json_row(stream, source)
        separated = stream.take(",")


def _json_row(stream: "_JsonStream", source: Source) -> Row:
    line = stream.line
    where = source.where(line)
    if stream.peek() != "{":
        raise UsageError(
            f'{where}: a row must be a JSON object, such as {{"prompt": "…"}}. Remove what stands '
            "here, or, if the file is not JSON, give it the suffix of its format."
        )
    values = stream.decode(where)
    return source.row(dict(zip(source.columns(values, where), values.values(), strict=True)), line)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{printable(key, 60)}' stands twice in one object")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys)


class _JsonStream:
    """The standard decoder, on a buffer that slides over the file."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._buffer = ""
        self._position = 0
        self.line = 1

    def _read_more(self) -> bool:
        # Doubling keeps the repeated attempts at a long row linear.
        more = self._file.read(max(_CHUNK_CHARACTERS, len(self._buffer) - self._position))
        if more:
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self.line += self._buffer.count("\n", self._position, to)
        self._position = to

    def peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._position):
                self._advance(space.end())
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def take(self, character: str) -> bool:
        if found := self.peek() == character:
            self._position += 1
        return found

    def decode(self, where: str) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                self._read_more_or_raise(error, where)
                continue
            except ValueError as error:
                raise UsageError(f"{where}: {error}. Fix the row.") from None
            except RecursionError:
                raise nesting_error(where) from None
            if end - self._position > MAX_ROW_CHARACTERS:
                raise row_length_error(where)
            self._advance(end)
            return value

    def _read_more_or_raise(self, error: json.JSONDecodeError, where: str) -> None:
        at_end = error.msg.startswith("Unterminated") or (
            len(self._buffer) - error.pos <= _MAX_TOKEN_CHARACTERS
        )
        if at_end and len(self._buffer) - self._position > MAX_ROW_CHARACTERS:
            raise row_length_error(where)
        if not (at_end and self._read_more()):
            line = self.line + self._buffer.count("\n", self._position, error.pos)
            remedy = "If the file was cut short, export or download it again. Else fix the row."
            raise UsageError(
                f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at line {line}). "
                + (remedy if at_end else "Fix the row, or export the file again.")
            )


def complete_lines(file: BinaryIO, source: Source) -> BinaryIO:
    """A JSON Lines file that is still being written, without a half-written last line."""
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(size - 4 * MAX_ROW_CHARACTERS, 0))
    last = file.read(size - start).rpartition(b"\n")[2]
    try:
        json.loads(last.strip() or b"{}")
    except (ValueError, RecursionError):
        source.note("the last line is half written, so the file was read up to there.")
        size -= len(last)
    file.seek(0)
    return io.BufferedReader(_FilePrefix(file, size))


class _FilePrefix(io.RawIOBase):
    """The first bytes of a file."""

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._size = size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), self._size - self._file.tell()))
        buffer[: len(data)] = data
        return len(data)


def parquet_rows(file: BinaryIO, source: Source, growing: bool) -> Iterator[Row]:
    if not _is_complete_parquet(file, source):
        if growing:
            return
        raise UsageError(
            f"{source.name}: the Parquet file is cut short. Export or download it again."
        )
    total = 0
    for batch in _parquet_batches(file, source):
        sizes = list(map(_count_characters, batch))
        total += sum(sizes)
        if not growing:
            check_file_size(total, source.name)
        for values, size in zip(batch, sizes, strict=True):
            if size > MAX_ROW_CHARACTERS:
                raise row_length_error(source.where())
            yield source.row(values)


def _is_complete_parquet(file: BinaryIO, source: Source) -> bool:
    if not _PARQUET_MAGIC.startswith(file.read(len(_PARQUET_MAGIC))):
        raise UsageError(
            f"{source.name}: this is not a Parquet file. Give it the suffix of its real format."
        )
    last = file.seek(max(file.seek(0, os.SEEK_END) - len(_PARQUET_MAGIC), 0))
    return file.read() == _PARQUET_MAGIC and last >= 2 * len(_PARQUET_MAGIC)


def _parquet_batches(file: BinaryIO, source: Source) -> Iterator[list[dict[str, Any]]]:
    import pyarrow
    from pyarrow.parquet import ParquetFile

    try:
        # Without these settings a whole row group is read at once, and that may be the whole file.
        table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = source.columns(table.schema_arrow.names, source.name)
        for batch in table.iter_batches(_ROWS_PER_BATCH, use_threads=False):
            rows = zip(*map(_column_cells, batch.columns), strict=True)
            yield [dict(zip(names, cells, strict=True)) for cells in rows]
    except (pyarrow.ArrowException, OSError, ValueError, OverflowError, RecursionError) as error:
        raise UsageError(
            f"{source.where()}: the Parquet file cannot be read ({printable(str(error), 200)}). "
            "Export or download it again."
        ) from None


def _column_cells(column: Any) -> list[Any]:
    cells: list[Any] = column.to_pylist()
    if _ARROW_JSON in str(column.type):
        return [_decode_json(cell, column.type) for cell in cells]
    return cells


def _decode_json(value: Any, kind: Any) -> Any:
    if isinstance(value, dict):
        return {field.name: _decode_json(value[field.name], field.type) for field in kind}
    if isinstance(value, list) and hasattr(kind, "value_type"):
        return [_decode_json(item, kind.value_type) for item in value]
    return json.loads(value) if isinstance(value, str) and _ARROW_JSON in str(kind) else value


def _count_characters(value: object) -> int:
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return sum(map(_count_characters, value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_count_characters, value))
    return 1
