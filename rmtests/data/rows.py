"""The rows of a data file in any format, or of a table in memory."""

import gzip
import io
import os
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any, BinaryIO, cast

from rmtests.core.errors import UsageError
from rmtests.core.text import printable
from rmtests.data.records import complete_lines, json_rows, parquet_rows
from rmtests.data.source import (
    MAX_NESTING,
    FileOptions,
    Format,
    Row,
    Source,
    check_compression,
    check_file_size,
    nesting_error,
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


def format_of(path: PurePath) -> Format | None:
    name = path.name.lower()
    return next((found for suffix, found in _FORMATS.items() if name.endswith(suffix)), None)


def data_files(path: Path) -> list[Path]:
    """The file itself, or the data files at any depth of a folder, sorted, without hidden ones."""
    name = printable(str(path), 300)
    # `Path.exists` raises an error for a name that is too long.
    if not os.path.exists(path):  # noqa: PTH110
        raise UsageError(f"{name}: there is no such file or folder. Check the path.")
    if not path.is_dir():
        return [path]
    found = sorted(_walk(path, set()), key=lambda file: file.parts)
    found = _without_exported_workbooks(found)
    if not found:
        raise UsageError(f"{name}: this folder holds no {_FORMAT_NAMES} file. Check the path.")
    return found


def _without_exported_workbooks(files: list[Path]) -> list[Path]:
    """Leave out a workbook that has an export of the same name. Any other one is ambiguous."""
    others = [file for file in files if format_of(file) != "xlsx"]
    exports = {file.with_name(file.name.partition(".")[0]) for file in others}
    for file in files if others else ():
        if file.with_name(file.name.partition(".")[0]) not in exports:
            raise UsageError(
                f"{printable(str(file), 300)}: it is not clear whether this workbook has the same "
                "rows as the folder's other data files. Save it as CSV under the same name to "
                "include its rows, or move it out of the folder."
            )
    return others or files


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Links are followed, and a folder that cannot be listed is an error: no row may go missing."""
    if (real := folder.resolve()) in visited:
        return
    visited.add(real)
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        raise _read_error(printable(str(folder)), error) from None
    for entry in entries:
        if entry.name.startswith((".", "~$", "__MACOSX")):
            continue
        if entry.is_dir():
            yield from _walk(entry, visited)
        elif format_of(entry):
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
    name = printable(str(path))
    source = Source(
        name, expected, options or FileOptions(), [] if notes is None else notes, likely
    )
    try:
        yield from _read(path, source, growing)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise UsageError(
            f"{name}: the gzip file is cut short or damaged ({error}). Export or download it again."
        ) from None
    except OSError as error:
        raise _read_error(name, error) from None
    except UnicodeError as error:
        raise _encoding_error(source, error) from None
    if not source.row_count and growing:
        source.note("it is still being written, so it was left out.")
    elif not source.row_count:
        raise UsageError(f"{name}: the file holds no rows. Add some, or check the path.")


def _read(path: Path, source: Source, growing: bool) -> Iterator[Row]:
    size = path.stat().st_size
    if not path.is_file():
        raise UsageError(f"{source.name}: this is not a plain file. Save the data to one.")
    kind = source.options.format or format_of(path)
    if not growing:
        check_file_size(size, source.name)
    gzipped = path.suffix.lower() == ".gz" and kind not in ("parquet", "xlsx")
    with cast(BinaryIO, gzip.open(path) if gzipped else path.open("rb")) as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UsageError(
                f"{source.name}: this is a Git LFS pointer, not the data. Run `git lfs pull`."
            )
        if kind is None:
            raise UsageError(
                f"{source.name}: its name does not end as that of a {_FORMAT_NAMES} file does. "
                "Save it in one of these formats, with its suffix, or state the format: "
                'format = "csv".'
            )
        # Decompressing is far quicker than parsing, so a file that is too large is refused at once.
        while gzipped and file.read(1 << 20):
            check_compression(file.tell(), size, source.name)
        file.seek(0)
        if kind == "parquet":
            yield from parquet_rows(file, source, growing)
        elif kind == "xlsx":
            yield from excel_rows(file, size, source)
        else:
            may_be_partial = growing and kind == "jsonl" and not gzipped
            data = complete_lines(file, source) if may_be_partial else file
            with io.TextIOWrapper(data, encoding=source.options.encoding, newline="") as text:
                yield from (csv_rows if kind in ("csv", "tsv") else json_rows)(text, source)


def _read_error(name: str, error: OSError) -> UsageError:
    return UsageError(
        f"{name}: it cannot be read ({error.strerror}). Check the path and its permissions."
    )


def _encoding_error(source: Source, error: UnicodeError) -> UsageError:
    place = ""
    if isinstance(error, UnicodeDecodeError):
        place = f", at {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
    return UsageError(
        f"{source.name}: this is not {source.options.encoding.removesuffix('-sig').upper()} "
        f"text{place}. If it was cut short, export it again. Else save it as UTF-8, or state its "
        'encoding: encoding = "utf-16" if it is UTF-16, as from Excel\'s "Unicode Text" or '
        'PowerShell\'s >, or encoding = "cp1252" for Excel\'s plain "CSV".'
    )


_TABLE_REMEDY = "Give a list of dicts, a DataFrame, or one split of a Dataset."


def memory_rows(table: object, name: str, expected: Collection[str] = ()) -> Iterator[Row]:
    """A copy of each row of a list, DataFrame or `Dataset`, with values as in a JSON file."""
    source = Source(name, expected, FileOptions(), [])
    for names, cells in _table_records(table, source):
        where = source.where()
        values = [_as_json_value(cell, where, 2) for cell in cells]
        yield source.row(dict(zip(source.columns(map(str, names), where), values, strict=True)))
    if not source.row_count:
        raise UsageError(f"{name}: there are no rows. {_TABLE_REMEDY}")


def _table_records(
    table: Any, source: Source
) -> Iterator[tuple[Iterable[object], Iterable[object]]]:
    """Each row's names and cells. A library is recognised by its methods, so none is imported."""
    if isinstance(table, str | bytes | Mapping) or not hasattr(table, "__iter__"):
        raise UsageError(f"{source.name}: it is of type {type(table).__name__}. {_TABLE_REMEDY}")
    if hasattr(table, "itertuples"):  # pandas
        yield from ((list(table.columns), cells) for cells in table.itertuples(False, None))
        return
    if hasattr(table, "iter_rows"):  # polars
        table = table.iter_rows(named=True)
    elif hasattr(table, "with_format"):  # datasets, whose format may hide columns
        table = table.with_format(None)
    for record in table:
        if not isinstance(record, Mapping):
            raise UsageError(
                f"{source.where()}: it is of type {type(record).__name__}. {_TABLE_REMEDY}"
            )
        yield record.keys(), record.values()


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
