"""The terminal's printer. No text is ever read as markup or as an escape."""

import codecs
import io
import math
import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from rich.cells import cell_len
from rich.console import Console
from rich.table import Table
from rich.text import Text

from rmtests.core.text import common_prefix_length, common_suffix_length, printable, shorten
from rmtests.reports.view import (
    Block,
    Chart,
    Entry,
    Example,
    Note,
    Section,
    TableView,
    plain_rows,
    space_before,
)

_STYLES = {
    "pass": "bold green",
    "fail": "bold red",
    "rewarded": "bold red",
    "invalid": "bold magenta",
    "not_measured": "magenta",
    "inconclusive": "bold yellow",
    "penalised": "yellow",
    "skipped": "yellow",
    "warning": "yellow",
    "strong": "bold",
    "dim": "dim",
    "quote": "cyan",
}
_MAX_CHARACTERS = 1200
_MAX_PASSAGE_CHARACTERS = 300
# Of two compared texts: how much is shown of what differs, and of what they share on each side.
_MAX_DIFFERENT, _MAX_SHARED = 90, 25
_LOG_WIDTH = 240
_INDENT = "  "
_END_OF_CLAUSE = re.compile(r"[.,;:?] | (?=\()")
_ASCII_SIGNS = str.maketrans({"–": "-", "−": "-", "…": "~", "×": "x"})


def render(blocks: Iterable[Block], *, width: int = 100, colour: bool = False) -> str:
    output = io.StringIO()
    console = Console(
        file=output,
        width=width,
        force_terminal=colour,
        force_jupyter=False,
        color_system="standard" if colour else None,
        markup=False,
        emoji=False,
        highlight=False,
    )
    for part in _parts(blocks, width):
        console.print(part, soft_wrap=isinstance(part, Text))
    lines = "\n".join(line.rstrip() for line in output.getvalue().splitlines())
    return re.sub(r"\n{3,}", "\n\n", lines).strip("\n")


def fits(blocks: Sequence[Block], max_lines: int, width: int) -> bool:
    # Rendering is slow, and a count of the rows and notes rules out most summaries without it.
    if _min_lines(blocks) > max_lines:
        return False
    lines = render(blocks, width=width).splitlines()
    return sum(max(1, math.ceil(cell_len(line) / width)) for line in lines) <= max_lines


def show(blocks: Iterable[Block]) -> None:
    on_terminal = sys.stdout.isatty()
    width = shutil.get_terminal_size().columns if on_terminal else _LOG_WIDTH
    print(render(blocks, width=width, colour=on_terminal and "NO_COLOR" not in os.environ))


def encodable(output: str, encoding: str | None) -> str:
    """The output for a stream that is not UTF-8, such as a pipe on Windows."""
    if encoding is None or codecs.lookup(encoding).name == "utf-8":
        return output
    return output.translate(_ASCII_SIGNS).encode(encoding, "backslashreplace").decode(encoding)


def _text(content: str, style: str = "") -> Text:
    return Text(printable(content, _MAX_CHARACTERS), style)


def _min_lines(blocks: Iterable[Block]) -> int:
    count = 0
    for block in blocks:
        match block:
            case Section(folded=False):
                count += bool(block.title) + _min_lines(block.blocks)
            case TableView():
                count += len(block.rows)
            case Note():
                count += 1
    return count


def _parts(blocks: Iterable[Block], width: int, nested: bool = False) -> Iterator[Text | Table]:
    for before, block in pairwise([None, *(b for b in blocks if not isinstance(b, Chart))]):
        match block:
            case Section(folded=False):
                gap = [] if nested else [Text()]
                yield from gap
                if block.title:
                    yield from _note(Note([Entry(block.title, style="strong"), block.tag]), width)
                yield from _parts(block.blocks, width, nested=True)
                yield from gap
            case TableView() if block.rows:
                if isinstance(before, TableView):
                    yield Text()
                if block.title:
                    yield _text(block.title, "bold")
                yield _table(block, width)
            case Note():
                yield from _note(block, width)
            case Example():
                yield from _example(block, width)


def _entry_text(entry: Entry) -> Text:
    return _text(entry.text, _STYLES.get(entry.tone or entry.style, ""))


def _note(note: Note, width: int) -> Iterator[Text]:
    line = Text(_INDENT if note.style in ("item", "command") else "", _STYLES.get(note.style, ""))
    for at, part in enumerate(note.parts):
        line.append(space_before(part.text) if at else "").append(_entry_text(part))
    yield from [line] if note.one_line or note.style == "command" else _wrap(line, width)


def _wrap(line: Text, width: int) -> Iterator[Text]:
    """Breaks after a clause where one is near, so that grep finds whole phrases in a log."""
    plain, start, indent = line.plain, 0, ""
    hanging = 2 * _INDENT if plain.startswith(_INDENT) else _INDENT
    while len(plain) > (end := start + width - len(indent)):
        clauses = list(_END_OF_CLAUSE.finditer(plain, start + width * 2 // 3, end + 1))
        space = plain.rfind(" ", start + len(hanging), end + 1)
        if space < 0:  # A word that is longer than a line stays whole.
            space = plain.find(" ", end)
        if space < 0:
            break
        stop = clauses[-1].end() if clauses else space + 1
        yield Text(indent, line.style) + line[start:stop]
        start, indent = stop, hanging
    yield Text(indent, line.style) + line[start:]


def _table(view: TableView, width: int) -> Table:
    (headings, *rows), text_columns = plain_rows(view)
    has_header = any(heading.text for heading in headings)
    columns = zip(headings, *rows, strict=True)
    padded_width = sum(2 + max(len(entry.text) for entry in column) for column in columns)
    table = Table(box=None, show_header=has_header, header_style="underline", pad_edge=False)
    table.collapse_padding = padded_width - 2 > width
    for at, heading in enumerate(headings):
        table.add_column(
            _entry_text(heading), justify="left" if at < text_columns else "right", overflow="fold"
        )
    for at, row in enumerate(rows):
        table.add_row(*map(_entry_text, row), style=_STYLES.get(view.row_styles.get(at, "")))
    return table


def _around_difference(first: str, second: str) -> Iterator[str]:
    """Each text, cut to the part in which they differ and a little on both sides."""
    start = common_prefix_length(first, second)
    shared_end = common_suffix_length(first[start:], second[start:])
    before = first[:start] if start <= _MAX_SHARED else f"…{first[start - _MAX_SHARED : start]}"
    for text in (first, second):
        end = len(text) - shared_end
        yield before + shorten(text[start:end], _MAX_DIFFERENT) + printable(text[end:], _MAX_SHARED)


def _example(example: Example, width: int) -> Iterator[Text]:
    if example.compared:
        excerpts = _around_difference(*(printable(each.text) for each in example.passages))
        for passage, excerpt in zip(example.passages, excerpts, strict=True):
            name = _text(f"{_INDENT}{passage.title}: ", "bold")
            yield from _wrap(Text.assemble(name, _text(excerpt, _STYLES["quote"])), width)
        return
    for passage in example.passages:
        title = f"{passage.title} ({passage.aside})" if passage.aside else passage.title
        quoted = printable(passage.text, _MAX_PASSAGE_CHARACTERS)
        yield Text.assemble(_INDENT, _text(f"{title}: ", "bold"), _text(quoted, _STYLES["quote"]))
