"""CSV, TSV and Excel: tables with a header, in which every cell is the text that was saved."""

import csv
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TextIO

from rmtests.core.errors import UsageError
from rmtests.core.text import counted, printable, suggestion
from rmtests.data.cells import is_blank
from rmtests.data.source import MAX_ROW_CHARACTERS, Row, Source, fold_name, row_length_error

if TYPE_CHECKING:
    from _csv import Reader

_DELIMITERS = ",;\t|"
# The header must be among this many first lines and characters.
_MAX_HEADER_LINES = 50
_MAX_HEADER_CHARACTERS = 100_000
_MAX_NAME_CHARACTERS = 100
_MERGED_RANGE = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')

# The number of the line on which a row starts, and the row's cells.
_Record = tuple[int, list[str]]


class _Header(NamedTuple):
    """A row, read as if it were the header."""

    position: int
    cells: list[str]
    delimiter: str = ""
    # Whether a space follows each delimiter, as in a table that was typed.
    spaced: bool = False
    # False if `spaced` does not fit this row, which is then only read as a row below a header.
    is_candidate: bool = True
    # Whether it has a quoted cell that runs past the lines that are searched.
    is_unclosed: bool = False


def _find_header(rows: Iterable[Sequence[_Header]], source: Source) -> _Header:
    """The best header, or one without cells. Each row is given in every way to split it."""
    best = _Header(_MAX_HEADER_LINES, [])
    for readings in rows:
        if any(_is_table_start(best, below, source) for below in readings):
            break
        candidates = (one for one in readings if one.is_candidate and _has_text(one.cells))
        best = max([best, *candidates], key=partial(_header_rank, source=source))
    return best


def _header_rank(header: _Header, source: Source) -> tuple[int, bool, int, int]:
    """The best header has the most known columns, then at least two names, and then comes first."""
    names = {fold_name(cell).strip('"') for cell in header.cells} - {""}
    return len(names & source.known_columns), len(names) > 1, -header.position, len(names)


def _is_table_start(header: _Header, below: _Header, source: Source) -> bool:
    """Whether these are a header and one of its rows. Neither can then be part of a title."""
    if (below.delimiter, below.spaced) != (header.delimiter, header.spaced) or len(
        header.cells
    ) < 2:
        return False
    known = _header_rank(header, source)[0]
    is_row = len(below.cells) == len(header.cells) and _has_text(below.cells)
    return below.is_unclosed or (is_row and known > 1 and _header_rank(below, source)[0] <= known)


def _note_title(lines: int, source: Source) -> None:
    if lines:
        source.note(f"skipped {counted(lines, 'line')} above the header as a title.")


class _LineReader:
    """A file's lines. It enforces the limit on a row, and records the kinds of line break."""

    def __init__(self, file: TextIO, source: Source) -> None:
        file.seek(0)
        self._file, self._source = file, source
        self.only_crlf = True
        self.last = ""
        # The lines of the row that is being read, as they were saved, and the number of the first.
        self.row: list[str] = []
        self.row_start = 1
        self._row_length = 0

    def start_row(self) -> None:
        self.row_start, self.row, self._row_length = self.row_start + len(self.row), [], 0

    def __iter__(self) -> Iterator[str]:
        while line := self._file.readline(MAX_ROW_CHARACTERS + 1):
            self._row_length += len(line)
            if self._row_length > MAX_ROW_CHARACTERS:
                raise row_length_error(self._source.where(self.row_start), MAX_ROW_CHARACTERS)
            if line[-1] == "\n" and line[-2:] != "\r\n":
                self.only_crlf = False
            self.row.append(line)
            self.last = line
            yield line


def csv_rows(file: TextIO, source: Source) -> Iterator[Row]:
    # The module's own limit is 131,072 characters a cell, and holds for the whole process.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
    start = io.StringIO(file.read(_MAX_HEADER_CHARACTERS), newline="")
    opening = list(itertools.islice(start, _MAX_HEADER_LINES))
    header = _find_header(_possible_headers(opening, source), source)
    if not header.cells:
        if len(opening) < _MAX_HEADER_LINES:
            return
        raise source.error(
            f"there is no header in its first {_MAX_HEADER_LINES} lines. Remove the empty lines "
            "above the header."
        )
    above = opening[: header.position]
    _note_title(sum(bool(line.strip(_DELIMITERS + ' "\r\n')) for line in above), source)
    if header.spaced:
        source.note(
            "the header has a space after each delimiter, so spaces at the start of unquoted cells "
            "were removed."
        )
    source.decimal_comma = header.delimiter == ";"
    if header.delimiter == "\t" and source.options.quoted is None and _is_unquoted(file, source):
        source.note("its quotes are not valid quoting, so they were read as text: quoted = false.")
        source.options = source.options.model_copy(update={"quoted": False})
    yield from _rows_under_header(_csv_records(file, header, source), source)


def _possible_headers(opening: list[str], source: Source) -> Iterator[list[_Header]]:
    """Go row by row, so that a line inside a quoted cell is never taken for the header."""
    position, delimiters = 0, source.options.delimiter or _DELIMITERS
    while position < len(opening):
        line, readings, step = opening[position], [], 1
        for delimiter, spaced in itertools.product(delimiters, (False, True)):
            # A title need not follow the rules of quoting.
            cells = next(csv.reader([line], delimiter=delimiter))
            looks_spaced = line.count(f"{delimiter} ") == len(cells) - 1 > 0
            header = _Header(position, cells, delimiter, spaced, spaced == looks_spaced)
            reader = _csv_reader(opening[position:], header, source)
            try:
                readings.append(header._replace(cells=next(reader)))
                step = max(step, reader.line_num)
            except csv.Error as error:
                readings.append(header._replace(is_unclosed="end of data" in str(error)))
        yield readings
        position += step


def _is_unquoted(file: TextIO, source: Source) -> bool:
    """Whether a TSV file has text after a closing quote, which no writer that quotes leaves."""
    lines = _LineReader(file, source)
    try:
        for _ in csv.reader(lines, delimiter="\t", strict=True):
            lines.start_row()
    except csv.Error as error:
        return "expected after" in str(error) and len(lines.row) == 1
    return False


def _csv_reader(lines: Iterable[str], header: _Header, source: Source) -> "Reader":
    return csv.reader(
        lines,
        delimiter=header.delimiter,
        quoting=csv.QUOTE_NONE if source.options.quoted is False else csv.QUOTE_MINIMAL,
        skipinitialspace=header.spaced,
        strict=True,
    )


def _csv_records(file: TextIO, header: _Header, source: Source) -> Iterator[_Record]:
    """The header and each row that is not empty, with the line on which it starts."""
    lines = _LineReader(file, source)
    for _ in itertools.islice(lines, header.position):
        lines.start_row()
    crlf_in_cells = False
    quotes_in_doubt = header.delimiter == "\t" and source.options.quoted is None
    try:
        for cells in _csv_reader(lines, header, source):
            if quotes_in_doubt and any('"' in line for line in lines.row):
                is_header = lines.row_start == header.position + 1
                quotes_in_doubt = not is_header and _check_quotes(cells, lines, source)
            if len(lines.row) > 1:
                crlf_in_cells = crlf_in_cells or any("\r\n" in cell for cell in cells)
                if source.options.line_breaks == "lf":
                    cells = [cell.replace("\r\n", "\n") for cell in cells]
            if _has_text(cells):
                yield lines.row_start, cells
            lines.start_row()
    except csv.Error as error:
        problem = 'text follows a closing quote. Quote the whole cell, and write " inside it as "".'
        if "end of data" in str(error):
            problem = "the file ends inside a quoted cell. Close the quote, or export it again."
        raise UsageError(
            f"{source.where(lines.row_start)}: {problem} If this file never quotes its cells, set "
            "quoted = false."
        ) from None
    if not lines.last.endswith(("\n", "\r", '"')):
        source.note(
            "the last line has no line break, so the file may be truncated. If it is complete, add "
            "the line break."
        )
    if crlf_in_cells and lines.only_crlf and source.options.line_breaks is None:
        source.note(
            "every line break is CRLF, and those inside cells were kept as part of the text. If an "
            'editor or git converted the file, set line_breaks = "lf". Otherwise set it to "keep".'
        )


def _check_quotes(cells: list[str], lines: _LineReader, source: Source) -> bool:
    """Report quotes that may be text, since TSV is often unquoted. False once there is a note."""
    remedy = "Set quoted = false if they are part of the text, or quoted = true if not."
    if len(lines.row) > 1 and all(line.count("\t") == len(cells) - 1 > 0 for line in lines.row):
        raise UsageError(
            f"{source.where(lines.row_start)}: quotes join {len(lines.row)} lines that could each "
            f"be a row. {remedy}"
        )
    saved = lines.row[0].rstrip("\r\n").split("\t")
    if any(f'"{cell}"' == text for cell, text in zip(cells, saved, strict=False) if cell):
        source.note(f"quotes around a cell, as on line {lines.row_start}, were removed. {remedy}")
        return False
    return True


def _has_text(cells: Iterable[str]) -> bool:
    return not all(map(is_blank, cells))


def _rows_under_header(records: Iterator[_Record], source: Source) -> Iterator[Row]:
    line, header = next(records, (1, []))
    columns = list(source.columns(header, f"{source.name}, line {line}"))
    while columns and not columns[-1]:
        columns.pop()
    names = _names_in(header)
    width = repeats = 0
    for line, cells in records:
        if names and names <= _names_in(cells):
            if list(map(fold_name, cells)) == list(map(fold_name, header)):
                repeats += 1
                continue
            if len(names) > 1:
                raise UsageError(
                    f"{source.where(line)}: this is a second header, which differs from the first. "
                    "Save each table in its own file, and give their folder as the path."
                )
        # Empty cells at the end are harmless only if every row has them. In one row alone they
        # show that a delimiter in the text has pushed the cells to the right.
        width = width or len(cells)
        spilled = len(cells) > len(header) and len(cells) != width
        if len(cells) < len(columns) or spilled or _has_text(cells[len(columns) :]):
            raise UsageError(
                f"{source.where(line)}: the row has {counted(len(cells), 'cell')}, but the header "
                f"has {len(columns)}. Put quotes around any cell with a delimiter or a line break, "
                "and remove any row of notes. If the file is truncated, export it again."
            )
        # A column without a name, such as a data frame's index, is one that nothing can ask for.
        yield source.row(
            {name: cell for name, cell in zip(columns, cells, strict=False) if name}, line
        )
    if repeats:
        source.note(f"skipped {counted(repeats, 'repeated header')}.")


def _names_in(cells: list[str]) -> set[str]:
    """The cells that could be the names of columns, folded."""
    return {fold_name(cell) for cell in cells if len(cell) < _MAX_NAME_CHARACTERS} - {""}


def excel_rows(file: BinaryIO, size: int, source: Source) -> Iterator[Row]:
    import openpyxl

    try:
        source.check_size(sum(part.file_size for part in zipfile.ZipFile(file).infolist()), size)
        # openpyxl warns of styles and other features that it leaves out. None of them is data.
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            sheet = _choose_sheet(book, source)
            lines = list(_sheet_records(sheet))
            _fill_merged_cells(dict(lines), sheet)
    except UsageError:
        raise
    # A damaged workbook can fail in zipfile, in the XML parser or anywhere in openpyxl.
    except Exception as error:
        raise source.error(
            f"the workbook cannot be read ({printable(str(error), 200)}). Save it again as .xlsx, "
            "without a password."
        ) from None
    if not lines:
        return
    position, header, *_ = _sheet_header(lines, source)
    _note_title(position, source)
    lines, width = lines[position:], len(header)
    _check_formulas(lines, source)
    if wide := [number for number, cells in lines if _has_text(cells[width:])]:
        source.note(f"cells to the right of the header, as on line {wide[0]}, were not read.")
    # A sheet does not store the empty cells at the end of a row.
    names = _names_in(header)
    for _, cells in lines:
        is_header = len(names) > 1 and names <= _names_in(cells)
        if not is_header:
            cells[:] = (cells + [""] * width)[:width]
    yield from _rows_under_header(iter(lines), source)


def _check_formulas(lines: list[_Record], source: Source) -> None:
    """Excel takes a text that starts with = or - for a formula, and shows an error in its place."""
    from openpyxl.cell.cell import ERROR_CODES

    first = None
    for number, cells in lines[1:]:
        for name, cell in zip(lines[0][1], cells, strict=False):
            if cell not in ERROR_CODES:
                continue
            first = first or number
            if fold_name(name) in source.known_columns:
                raise UsageError(
                    f"{source.name}, line {number}: the column '{printable(name, 60)}' holds the "
                    f"formula error {cell}. Fix the formula, or format the cell as text and enter "
                    "it again. To use this text as it is, save the sheet as CSV."
                )
    if first:
        source.note(f"line {first} has a formula error, such as #NAME?. It was read as text.")


def _choose_sheet(book: Any, source: Source) -> Any:
    """The sheet that was named, or else the first with the most known columns."""
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (wanted := source.options.sheet) is not None:
        if wanted not in sheets:
            raise source.error(
                printable(f"there is no sheet {wanted!r}. {suggestion(wanted, sheets)}")
            )
        return sheets[wanted]
    matches = {
        title: _header_rank(_sheet_header(opening, source), source)[0]
        for title, sheet in sheets.items()
        if (opening := list(itertools.islice(_sheet_records(sheet), _MAX_HEADER_LINES)))
    }
    title = max(matches, key=matches.__getitem__, default=book.worksheets[0].title)
    if others := printable(", ".join(repr(other) for other in matches if other != title), 200):
        source.note(f"the sheet {title!r} was read, and not {others}. Set `sheet` to choose.")
    return sheets[title]


def _sheet_header(lines: list[_Record], source: Source) -> _Header:
    opening = enumerate(lines[:_MAX_HEADER_LINES])
    return _find_header(([_Header(position, cells)] for position, (_, cells) in opening), source)


def _sheet_records(sheet: Any) -> Iterator[_Record]:
    from openpyxl.utils.escape import unescape

    # Some programs store a wrong size, which would cut rows off.
    sheet.reset_dimensions()
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = [unescape(v) if isinstance(v, str) else _as_displayed(v) for v in values]
        while cells and not cells[-1]:
            cells.pop()
        if _has_text(cells):
            yield number, cells


def _fill_merged_cells(lines: dict[int, list[str]], sheet: Any) -> None:
    """Copy a merged cell, such as a shared prompt, into all its rows. Only the first stores it."""
    from openpyxl.utils import range_boundaries

    # A sheet that is read as a stream has no public list of them.
    with sheet._get_source() as xml:
        spans = _MERGED_RANGE.findall(xml.read())
    end = max(lines, default=0)
    for column, top, _, bottom in (range_boundaries(span.decode()) for span in spans):
        text = "".join(lines.get(top, [])[column - 1 : column])
        for number in range(top + 1, min(bottom, end) + 1):
            if text and (cells := lines.get(number)):
                cells += [""] * (column - len(cells))
                cells[column - 1] = text


def _as_displayed(value: object) -> str:
    if isinstance(value, float):
        # Excel shows 15 digits.
        return f"{value:.15g}"
    return "" if value is None else str(value).removesuffix(" 00:00:00")
