"""The CSV sheets that people label in a spreadsheet: writing one, and reading its answers."""

import csv
import io
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

from rmtests.core.errors import UsageError
from rmtests.core.files import write_atomically, writing
from rmtests.core.text import printable
from rmtests.data.rows import read_rows
from rmtests.data.source import FileOptions, Row, fold_name

# Of the JSON that `rmtests review --read` prints.
FORMAT_VERSION = 1
# A spreadsheet's cell holds 32,767 units of UTF-16.
_MAX_CELL_LENGTH = 32_000
_CUT = " [… cut to fit a cell]"
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_FORMULA_STARTS = "=+-@＝＋－＠"
# A spreadsheet that expects another separator starts a cell after each of these.
_AFTER_SEPARATOR = re.compile(rf"([;,\t\n][ \"]{{0,20}})(?=[{re.escape(_FORMULA_STARTS)}])")
_WORD_JOINER = "\u2060"

_Answer = TypeVar("_Answer")


def write_sheet(path: Path, rows: Sequence[Mapping[str, Any]], answer_column: str) -> None:
    if path.suffix.lower() != ".csv":
        raise UsageError(f"The sheet is a CSV file, so its name must end in .csv, unlike {path}.")
    if path.exists():
        raise UsageError(f"{path} exists, and may have labels in it. Remove it, or change --out.")
    empty = (answer_column, "notes")
    columns = [*dict.fromkeys(name for row in rows for name in row if fold_name(name) not in empty)]
    cells = ([*(row.get(name, "") for name in columns), "", ""] for row in rows)
    with writing(path, "--out"):
        write_atomically(path, csv_lines([*columns, *empty], cells))


def csv_lines(header: Sequence[str], rows: Iterable[Iterable[Any]]) -> Iterator[str]:
    """A table that is safe to open in a spreadsheet."""
    # Without the byte order mark, Excel takes UTF-8 for the system's code page.
    yield "\ufeff"
    for cells in chain([header], rows):
        texts = (c if isinstance(c, str) else json.dumps(c, ensure_ascii=False) for c in cells)
        csv.writer(line := io.StringIO(), quoting=csv.QUOTE_ALL).writerow(map(inert, texts))
        yield line.getvalue()


def inert(text: str) -> str:
    """The text as a cell that no spreadsheet runs as a formula."""
    text = _CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))
    text = _AFTER_SEPARATOR.sub(rf"\1{_WORD_JOINER}", text)
    if text.lstrip().lstrip('"')[:1] in _FORMULA_STARTS or text[:1].isspace():
        text = f"'{text}" if text else text
    units = text.encode("utf-16-le", "surrogatepass")
    if len(units) > 2 * _MAX_CELL_LENGTH:
        return units[: 2 * _MAX_CELL_LENGTH].decode("utf-16-le", "ignore") + _CUT
    return text


def read_answers(
    path: Path,
    column: str,
    known: Collection[str],
    parse: Callable[[str, Row], _Answer | None],
    options: FileOptions,
    allowed: str,
) -> tuple[dict[str, _Answer], int]:
    """The answer of each row that has one, by its id, and how many rows have none."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise UsageError(f"{path} is a workbook. Save the sheet as CSV in UTF-8.")
    answers: dict[str, _Answer] = {}
    ids = set()
    try:
        rows = list(read_rows(path, expected=("id", "prompt", column, "notes"), options=options))
    except UsageError as error:
        raise UsageError(str(error).replace('encoding = "', '--encoding "')) from None
    for row in rows:
        if missing := {"id", column} - row.values.keys():
            raise row.error(f"there is no column {min(missing)!r}. Restore its name in the header.")
        id, given = (fold_name(str(row.values[name] or "")) for name in ("id", column))
        if id not in known:
            raise row.error(
                f"no row of this run has the id '{printable(id, 40)}'. Restore the id, or give "
                "the results from which the sheet was made."
            )
        ids.add(id)
        if (answer := parse(given, row)) is not None and answers.setdefault(id, answer) != answer:
            raise row.error(
                f"{id} has another label in an earlier row. Keep one of them, or use one file for "
                "each person."
            )
    if not answers:
        raise UsageError(f"{path} has no labels. Write {allowed} in the column {column!r}.")
    return answers, len(ids) - len(answers)
