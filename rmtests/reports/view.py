"""The blocks that a report is made of. A view says what to show, and each printer decides how.

All text is plain. The printers escape it for the terminal, Markdown or HTML.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Literal
from urllib.parse import urlencode

from rmtests.core.text import digest

Ends = Sequence[float]


@dataclass(frozen=True)
class Plot:
    """A value and its interval along a table's row. Only HTML draws it."""

    value: float | None
    interval: Ends | None = None
    _: KW_ONLY
    axis: Ends = (0, 1)
    # Marks on the axis: a neutral value such as chance, the length rule's score, a threshold.
    neutral: float | None = None
    length: float | None = None
    limit: float | None = None
    # The lowest and highest value that any answers for the missing cells could give.
    bounds: Ends | None = None


@dataclass(frozen=True)
class Entry:
    """A piece of text in a table or a note. A plain `str` can stand for one."""

    text: str
    # In a table: a second text, such as an interval. The terminal and Markdown give it a column.
    aside: str = ""
    _: KW_ONLY
    # A "name" comes from data or a config. A "quote" comes from a prompt or a response, and
    # Markdown leaves it out.
    style: Literal["", "name", "quote", "strong", "dim"] = ""
    # A verdict or an outcome, such as "fail". It makes the entry a coloured badge.
    tone: str = ""
    # The rest is for HTML alone.
    hint: str = ""
    link: str = ""
    plot: Plot | None = None
    # A link at the end of the entry's row.
    action: "Entry | None" = None
    # In a heat map: from -1, the worst, to 1, the best.
    shade: float | None = None


@dataclass(frozen=True)
class Note:
    """A paragraph. Its parts are joined by spaces."""

    text: str | Sequence[str | Entry]
    style: Literal["", "dim", "warning", "item", "command"] = ""
    # For HTML alone, a link after the text: Entry("See the cases", link=...).
    link: Entry | None = None
    # The terminal never wraps such a note, or a "command", so that grep finds all of it in a log.
    one_line: bool = False

    @property
    def parts(self) -> list[Entry]:
        given = entries([self.text] if isinstance(self.text, str) else self.text)
        return [part for part in given if part.text]


@dataclass(frozen=True)
class TableView:
    headings: Sequence[str | Entry]
    rows: Sequence[Sequence[str | Entry]]
    title: str = ""
    _: KW_ONLY
    # How many columns, from the left, hold words. The others hold numbers.
    text_columns: int = 1
    # The style of some rows, by their index.
    row_styles: Mapping[int, Literal["strong", "dim"]] = field(default_factory=dict)
    # For HTML alone: a caption, and the legend's names for the marks of the plots.
    caption: str = ""
    neutral: str = ""
    limit: str = ""
    # Whether it may share the page's width with a chart or another narrow table.
    narrow: bool = False


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    # A "reference" is a dashed grey line. A bar's point is its top left corner.
    kind: Literal["line", "reference", "dots", "bars"] = "line"
    _: KW_ONLY
    # The interval at each point of a line, or at each dot.
    band: Sequence[Ends] = ()
    # The width of each bar, or the weight of each dot from 0 to 1.
    sizes: Sequence[float] = ()
    # For charts with more series than colours: a short text, such as a rank, that stands beside
    # each dot and in the legend, and the number of a colour that several series may share.
    label: str = ""
    hue: int | None = None


@dataclass(frozen=True)
class Chart:
    """Only HTML draws a chart, so give its main numbers in a table or a note too."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    caption: str = ""
    _: KW_ONLY
    # By default an axis fits the points.
    x_range: Ends = ()
    y_range: Ends | None = None
    # For costs, or for n = 1, 2, 4, 8 and so on.
    log_x: bool = False
    # Events, each with its name and its x, such as the step at which a trait began to rise.
    events: Sequence[tuple[str, float]] = ()
    # For points at x = 0, 1, 2 and so on: the name of each, in place of its number.
    x_names: Sequence[str] = ()
    link: Entry | None = None


@dataclass(frozen=True)
class Passage:
    title: str
    text: str
    # A remark beside the title, such as the score.
    aside: str = ""
    # The start and the end of each stretch of the text to highlight, in order.
    marks: Sequence[Sequence[int]] = ()


@dataclass(frozen=True)
class Example:
    """Prompts or responses. Markdown leaves them out, since a pull request has more readers."""

    passages: Sequence[Passage]
    # Two passages, side by side, with the words that differ marked.
    compared: bool = False


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    # Stands after the title, such as the benchmark's name or a verdict's badge.
    tag: str | Entry = ""
    _: KW_ONLY
    # HTML: the target of links, and the section's short name in the page's menu.
    anchor: str = ""
    menu: str = ""
    # Closed until it is clicked. The terminal leaves it out.
    folded: bool = False


Block = Note | TableView | Chart | Example | Section


def entries(parts: Sequence[str | Entry]) -> list[Entry]:
    return [Entry(part) if isinstance(part, str) else part for part in parts]


def space_before(text: str) -> str:
    """The separator between a note's earlier parts and this one."""
    return "" if text[0] in ".,:" else " "


def badge(verdict: str) -> Entry:
    return Entry(verdict.upper(), tone=verdict)


def labelled_note(label: str, text: str, link: Entry | None = None) -> Note:
    return Note([Entry(f"{label}:", style="strong"), text], link=link)


def plain_rows(table: TableView) -> tuple[list[Sequence[Entry]], int]:
    """The headings and rows with a column for each aside, and the number of text columns."""
    lines = [entries(line) for line in (table.headings, *table.rows)]
    columns: list[Sequence[Entry]] = []
    text_columns = 0
    for at, column in enumerate(zip(*lines, strict=True)):
        columns.append(column)
        if any(entry.aside for entry in column):
            columns.append([Entry(entry.aside) for entry in column])
        if at < table.text_columns:
            text_columns = len(columns)
    return list(zip(*columns, strict=True)), text_columns


def cases_link(**filters: str) -> str:
    given = {name: value for name, value in filters.items() if value}
    return f"#cases?{urlencode(given, errors='replace')}"


def anchor(kind: str, *names: str) -> str:
    return f"{kind}-{digest(*names)[:8]}"
