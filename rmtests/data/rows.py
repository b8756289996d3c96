"""The rows of a data file, or of a table in memory. `tables` reads CSV, TSV and Excel."""

import gzip
import io
import json
import os
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, BinaryIO, cast

from rmtests.core.errors import UsageError
from rmtests.core.text import printable
from rmtests.data.source import (
    MAX_LOG_ROW_CHARACTERS,
    MAX_NESTING,
    MAX_ROW_CHARACTERS,
    FileOptions,
    Format,
    Row,
    Source,
    nesting_error,
    row_length_error,
)
from rmtests.data.tables import csv_rows, excel_rows

__all__ = ["FileOptions", "Row", "data_files", "format_of", "read_rows"]

_TEXT_FORMATS: dict[str, Format] = {
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
}
_FORMATS: dict[str, Format] = {
    **_TEXT_FORMATS,
    **{f"{suffix}.gz": name for suffix, name in _TEXT_FORMATS.items()},
    ".parquet": "parquet",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
}
_FORMAT_NAMES = "JSON, JSON Lines, CSV, TSV, Parquet or Excel (.xlsx)"
_LFS_POINTER = b"version https://git-lfs"

_CHUNK_CHARACTERS = 1 << 18
# Files that were concatenated keep their byte order marks.
_SPACE = re.compile(r"[ \t\r\n\ufeff]+")
# An unfinished JSON value fails within this many characters of its end: "\ud83d\ude0".
_MAX_TOKEN_CHARACTERS = 12

_PARQUET_MAGIC = b"PAR1"
_ROWS_PER_BATCH = 64
# The type in which `datasets` saves values of mixed shapes, such as messages with tool calls.
_ARROW_JSON = "arrow.json"


def format_of(path: PurePath) -> Format | None:
    name = path.name.lower()
    return next((found for suffix, found in _FORMATS.items() if name.endswith(suffix)), None)


def data_files(path: Path, more_suffixes: tuple[str, ...] = ()) -> list[Path]:
    """The file itself, or the data files at any depth of a folder, sorted, without hidden ones."""
    name = printable(str(path), 300)
    # `Path.exists` raises an error for a name that is too long.
    if not os.path.exists(path):  # noqa: PTH110
        raise UsageError(f"{name}: there is no such file or folder. Check the path.")
    if not path.is_dir():
        return [path]
    found = [f for f in _walk(path, set()) if format_of(f) or f.name.endswith(more_suffixes)]
    if not found:
        raise UsageError(f"{name}: this folder holds no {_FORMAT_NAMES} file. Check the path.")
    # A workbook that has an export of the same name is left out. Any other one is ambiguous.
    others = [file for file in found if format_of(file) != "xlsx"]
    exports = {file.with_name(file.name.partition(".")[0]) for file in others}
    for file in found:
        if others and file.with_name(file.name.partition(".")[0]) not in exports:
            raise UsageError(
                f"{printable(str(file), 300)}: it is not clear whether this workbook repeats the "
                "rows of the folder's other files. To include its rows, save it as CSV under the "
                "same name. Otherwise move it out of the folder."
            )
    return others or found


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, and a folder that cannot be listed is an error: no row may go missing."""
    if (real := folder.resolve()) in visited:
        return
    visited.add(real)
    try:
        entries = sorted(folder.iterdir(), key=lambda entry: entry.name)
    except OSError as error:
        raise _read_error(printable(str(folder)), error) from None
    for entry in entries:
        if entry.name.startswith((".", "~$", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _walk(entry, visited)
        else:
            yield entry


def read_rows(
    path: Path,
    *,
    expected: Collection[str] = (),
    likely: Collection[str] = (),
    options: FileOptions | None = None,
    notes: list[str] | None = None,
    growing: bool = False,
) -> Iterator[Row]:
    """Each row in turn. A file without any is an error.

    The `expected` columns show which line of a table is its header, and come back in that spelling
    whatever their letter case. The `likely` ones show the header too, and keep the file's spelling.
    `notes` gains a sentence for anything that was not read as data. A `growing` file, such as a
    log, may have any size, and may be empty or end in half a row.
    """
    notes = [] if notes is None else notes
    name = printable(str(path))
    source = Source(name, expected, likely, options or FileOptions(), notes, growing)
    try:
        yield from _read(path, source)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise source.error(
            f"the gzip file is truncated or damaged ({error}). Export or download it again."
        ) from None
    except OSError as error:
        raise _read_error(name, error) from None
    except UnicodeError as error:
        place = ""
        if isinstance(error, UnicodeDecodeError):
            place = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
        raise source.error(
            f"the file is not {source.options.encoding.removesuffix('-sig').upper()} text{place}. "
            'Save it again as UTF-8, or set encoding = "utf-16" if it is UTF-16 (Excel\'s "Unicode '
            'Text", or PowerShell\'s >), or encoding = "cp1252" for Excel\'s plain "CSV".'
        ) from None
    if not source.row_count:
        if not growing:
            raise source.error("the file holds no rows. Add some, or check the path.")
        source.note("it is still being written, so it was left out.")


def _read(path: Path, source: Source) -> Iterator[Row]:
    size = path.stat().st_size
    if not path.is_file():
        raise source.error("this is not a regular file. Save the data to a file.")
    source.check_size(size)
    kind = source.options.format or format_of(path)
    compression = "" if kind in ("parquet", "xlsx") else path.suffix.lower()
    with _open(path, compression) as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise source.error("this is a Git LFS pointer, not the data. Run `git lfs pull`.")
        if kind is None:
            raise source.error(
                f"the file's extension is not that of {_FORMAT_NAMES}. Save it in one of these "
                'formats, or state the format: format = "csv".'
            )
        # Decompressing is far quicker than parsing, so a file that is too large is refused at once.
        decompressed = len(_LFS_POINTER)
        while compression in (".gz", ".zst") and (chunk := file.read(1 << 20)):
            decompressed += len(chunk)
            source.check_size(decompressed, size)
    with _open(path, compression) as file:
        if kind == "parquet":
            yield from _parquet_rows(file, size, source)
        elif kind == "xlsx":
            yield from excel_rows(file, size, source)
        elif kind == "jsonl" and source.growing:
            yield from _JsonRows(_complete_lines(file, source), source, MAX_LOG_ROW_CHARACTERS)
        else:
            with io.TextIOWrapper(file, encoding=source.options.encoding, newline="") as text:
                if kind in ("csv", "tsv"):
                    yield from csv_rows(text, source)
                else:
                    chunks = iter(lambda: text.read(_CHUNK_CHARACTERS), "")
                    yield from _JsonRows(chunks, source, MAX_ROW_CHARACTERS)


def _open(path: Path, compression: str) -> BinaryIO:
    if compression == ".zst":
        import pyarrow

        return cast(BinaryIO, pyarrow.CompressedInputStream(path.open("rb"), "zstd"))
    return cast(BinaryIO, gzip.open(path) if compression == ".gz" else path.open("rb"))


def _read_error(name: str, error: OSError) -> UsageError:
    cause = error.strerror or printable(str(error), 200)
    return UsageError(f"{name}: it cannot be read ({cause}). Check the path and its permissions.")


# JSON, JSON Lines and Parquet, whose cells may be lists and objects.


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{printable(key, 60)}' appears twice in one object")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_reject_duplicate_keys)


class _JsonRows:
    """The rows of a JSON array or of JSON Lines, decoded from a buffer that slides along."""

    def __init__(self, chunks: Iterator[str], source: Source, max_length: int) -> None:
        self._chunks, self._source, self._max_length = chunks, source, max_length
        self._buffer = ""
        self._position = 0
        self._line = 1

    def __iter__(self) -> Iterator[Row]:
        while self._peek():
            if not self._take("["):
                yield self._row()
                continue
            separated = True
            while not self._take("]"):
                if not (separated and self._peek()):
                    raise UsageError(
                        f"{self._source.where(self._line)}: a comma or the closing ] is missing. "
                        "Put a comma before this row, or export the file again if it is truncated."
                    )
                yield self._row()
                separated = self._take(",")

    def _row(self) -> Row:
        line, where = self._line, self._source.where(self._line)
        if self._peek() != "{":
            raise UsageError(
                f'{where}: a row must be a JSON object, such as {{"prompt": "…"}}. Fix the row, or '
                "change the file's extension if it is not JSON."
            )
        values = self._decode(where)
        columns = self._source.columns(values, where)
        return self._source.row(dict(zip(columns, values.values(), strict=True)), line)

    def _read_more(self) -> bool:
        if more := next(self._chunks, ""):
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._position, to)
        self._position = to

    def _peek(self) -> str:
        """The next character that is not white space, or "" at the end."""
        while True:
            if space := _SPACE.match(self._buffer, self._position):
                self._advance(space.end())
            if self._position < len(self._buffer) or not self._read_more():
                return self._buffer[self._position : self._position + 1]

    def _take(self, character: str) -> bool:
        if found := self._peek() == character:
            self._position += 1
        return found

    def _decode(self, where: str) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                near_end = len(self._buffer) - error.pos <= _MAX_TOKEN_CHARACTERS
                if near_end or error.msg.startswith("Unterminated"):
                    if len(self._buffer) - self._position > self._max_length:
                        raise row_length_error(where, self._max_length) from None
                    if self._read_more():
                        continue
                line = self._line + self._buffer.count("\n", self._position, error.pos)
                raise UsageError(
                    f"{where}: not valid JSON ({error.msg.removesuffix(' at')} at line {line}). "
                    "Fix the row, or export the file again if it is truncated."
                ) from None
            except ValueError as error:
                raise UsageError(f"{where}: {error}. Fix the row.") from None
            except RecursionError:
                raise nesting_error(where) from None
            if end - self._position > self._max_length:
                raise row_length_error(where, self._max_length)
            self._advance(end)
            return value


def _complete_lines(file: BinaryIO, source: Source) -> Iterator[str]:
    """Chunks of a JSON Lines file that is still being written, without a half-written last line."""
    rest = bytearray()
    while chunk := file.read(_CHUNK_CHARACTERS):
        if b"\r" in chunk:
            chunk += file.read(1) if chunk.endswith(b"\r") else b""
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        if end := chunk.rfind(b"\n") + 1:
            yield (rest + chunk[:end]).decode(source.options.encoding)
            rest.clear()
        rest += chunk[end:]
        if len(rest) > MAX_LOG_ROW_CHARACTERS:
            raise row_length_error(source.where(), MAX_LOG_ROW_CHARACTERS)
    try:
        json.loads(rest.strip() or b"{}")
    except (ValueError, RecursionError):
        source.note("the last line is half written, so the file was read up to there.")
    else:
        yield rest.decode(source.options.encoding)


def _parquet_rows(file: BinaryIO, size: int, source: Source) -> Iterator[Row]:
    is_parquet = _PARQUET_MAGIC.startswith(file.read(len(_PARQUET_MAGIC)))
    file.seek(max(size - len(_PARQUET_MAGIC), len(_PARQUET_MAGIC)))
    if not is_parquet or file.read() != _PARQUET_MAGIC:
        if is_parquet and source.growing:
            return
        raise source.error("this is not a Parquet file, or it is truncated. Export it again.")
    import pyarrow
    from pyarrow.parquet import ParquetFile

    total = 0
    try:
        # Without these settings a whole row group is read at once, and that may be the whole file.
        table = ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        names = source.columns(table.schema_arrow.names, source.name)
        for batch in table.iter_batches(_ROWS_PER_BATCH, use_threads=False):
            rows = list(zip(*map(_column_cells, batch.columns), strict=True))
            lengths = list(map(_count_characters, rows))
            total += sum(lengths)
            source.check_size(total)
            for cells, length in zip(rows, lengths, strict=True):
                if length > MAX_ROW_CHARACTERS:
                    raise row_length_error(source.where(), MAX_ROW_CHARACTERS)
                yield source.row(dict(zip(names, cells, strict=True)))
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


# Tables in memory.

_TABLE_REMEDY = "Give a list of dicts, a DataFrame, or one split of a Dataset."


def memory_rows(table: Any, name: str, expected: Collection[str]) -> Iterator[Row]:
    """A copy of each row of a list, DataFrame or `Dataset`, with values as in a JSON file."""
    source = Source(name, expected)
    if isinstance(table, str | bytes | Mapping) or not hasattr(table, "__iter__"):
        raise source.error(f"`rows` is of type {type(table).__name__}. {_TABLE_REMEDY}")
    # A library is recognised by its methods, so none is imported.
    if hasattr(table, "itertuples"):  # pandas, whose columns may share a name
        names = source.columns(map(str, table.columns), name)
        table = (dict(zip(names, cells, strict=True)) for cells in table.itertuples(False, None))
    elif hasattr(table, "iter_rows"):  # polars
        table = table.iter_rows(named=True)
    elif hasattr(table, "with_format"):  # datasets, whose format may hide columns
        table = table.with_format(None)
    for record in table:
        where = source.where()
        if not isinstance(record, Mapping):
            raise UsageError(f"{where}: it is of type {type(record).__name__}. {_TABLE_REMEDY}")
        cells = [_as_json_value(cell, where, 2) for cell in record.values()]
        yield source.row(dict(zip(source.columns(map(str, record), where), cells, strict=True)))
    if not source.row_count:
        raise source.error(f"there are no rows. {_TABLE_REMEDY}")


def _as_json_value(value: Any, where: str, depth: int) -> Any:
    if hasattr(value, "tolist"):  # An array, a tensor, or one of their numbers.
        value = value.tolist()
    if isinstance(value, Mapping | list | tuple) and depth > MAX_NESTING:
        raise nesting_error(where)
    if isinstance(value, Mapping):
        return {str(key): _as_json_value(inner, where, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json_value(inner, where, depth + 1) for inner in value]
    # These, and NaN, are how a DataFrame writes an empty cell.
    return None if type(value).__name__ in ("NAType", "NaTType") or value != value else value
