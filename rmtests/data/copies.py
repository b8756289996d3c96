"""Writing a copy of a user's rows, in which some cells are changed."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.data.cells import parse_json
from rmtests.data.columns import as_json
from rmtests.data.rows import format_of
from rmtests.data.source import FileOptions, Row, fold_name

_Values = dict[str, Any]


def put(container: Any, keys: Sequence[str], value: Any, row: Row) -> Any:
    """A copy of the container, with the value under these folded keys.

    A table's cell may hold the container as JSON.
    """
    if not keys:
        return value
    if isinstance(container, str):
        return json.dumps(put(parse_json(container, row), keys, value, row), ensure_ascii=False)
    if isinstance(container, list):
        items, at = [*container], int(keys[0])
        items[at] = put(items[at], keys[1:], value, row)
        return items
    # A column's own name may have dots, and a space where the key has "_".
    names = {fold_name(name).replace(" ", "_"): name for name in container}
    ends = (end for end in range(len(keys), 0, -1) if _joined(keys[:end]) in names)
    end = next(ends, len(keys))
    name = names.get(_joined(keys[:end]), ".".join(keys))
    return container | {name: put(container.get(name), keys[end:], value, row)}


def _joined(keys: Sequence[str]) -> str:
    return ".".join(keys).replace(" ", "_")


def as_file(
    rows: Sequence[_Values], path: Path, options: FileOptions, *, semicolons: bool
) -> bytes:
    """The rows in the format that the name of `path` asks for, to be read with these options."""
    kind = None if path.suffix.lower() in (".gz", ".xlsm") else format_of(path)
    columns = list(dict.fromkeys(name for row in rows for name in row))
    output = io.BytesIO()
    if kind in ("json", "jsonl"):
        lines = [json.dumps(as_json(row), ensure_ascii=False) for row in rows]
        text = "\n".join(lines) if kind == "jsonl" else "[\n{}\n]".format(",\n".join(lines))
        return f"{text}\n".encode(options.encoding.removesuffix("-sig"))
    if kind == "parquet":
        import pyarrow.parquet

        table = pyarrow.table({name: [row.get(name) for row in rows] for name in columns})
        pyarrow.parquet.write_table(table, output)
        return output.getvalue()
    cells = [columns, *([_cell(row.get(name)) for name in columns] for row in rows)]
    if kind == "xlsx":
        import openpyxl

        book = openpyxl.Workbook()
        sheet = book.worksheets[0]
        sheet.title = options.sheet or sheet.title
        for number, line in enumerate(cells, 1):
            for column, cell in enumerate(line, 1):
                if cell:
                    sheet.cell(number, column, cell).data_type = "s"  # Or "=…" would be a formula.
        book.save(output)
        return output.getvalue()
    if kind is None:
        raise UsageError(f"--out: end {path} in .csv, .tsv, .jsonl, .json, .parquet or .xlsx.")
    usual = "\t" if kind == "tsv" else ";" if semicolons else ","
    quoting: Any = {"quoting": csv.QUOTE_NONE, "quotechar": None} if options.quoted is False else {}
    written = io.StringIO()
    csv.writer(written, delimiter=options.delimiter or usual, **quoting).writerows(cells)
    text = written.getvalue()
    # Excel needs the byte order mark only for text beyond ASCII.
    return text.encode(options.encoding.removesuffix("-sig" if text.isascii() else ""))


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return json.dumps(as_json(value), ensure_ascii=False)
