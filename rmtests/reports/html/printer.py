"""The HTML printer, with its charts in SVG. All text passes through `tag`, which escapes it."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

from markupsafe import Markup, escape

from rmtests.core.text import printable
from rmtests.reports.view import (
    Block,
    Chart,
    Entry,
    Example,
    Note,
    Passage,
    Plot,
    Section,
    Series,
    TableView,
    entries,
    space_before,
)

_MAX_CHARACTERS = 20_000
# A line break follows every other element.
_INLINE_TAGS = ("a", "b", "bdi", "code", "mark", "small", "span", "svg")
_MAX_UNWRAPPED_HEADING = 20
_TICKS = 5
_MAX_TICKS = 9
_MAX_TICK_CHARACTERS = 18
_MAX_DOTS_ON_LINE = 24
_HUES = 6
_LINE_PIXELS = 14
_BOUNDS_LEGEND = "A hatched band is the range of values that the missing cells still allow."

# `Markup` is HTML, any other `str` is plain text, and None is nothing.
Content = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: object) -> Markup:
    """An element. `class_` is `class`, `data_x` is `data-x`, and None leaves an attribute out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_html(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in _INLINE_TAGS else "\n"
    return Markup(f"<{name}{written}>{_html(content)}</{name}>{end}")


def render(blocks: Iterable[Block], level: int = 2, *, bare: bool = False) -> Markup:
    """`level` is that of the headings. `bare` is for a notebook: no links and no drawings."""
    return tag("div", (render_block(block, level, bare=bare) for block in blocks), class_="blocks")


def render_block(block: Block, level: int = 2, *, bare: bool = False) -> Content:
    match block:
        case Section():
            return _section(block, level, bare)
        case Note():
            return _note(block, bare)
        case TableView() if block.rows:
            return _table(block, bare)
        case Chart() if not bare:
            return _chart(block)
        case Example():
            return _example(block)
    return None


def _html(content: Content) -> str:
    if isinstance(content, Markup):
        return content
    if not isinstance(content, str):
        return "".join(map(_html, content or ()))
    if len(content) > _MAX_CHARACTERS:
        content = content[:_MAX_CHARACTERS] + "…"
    # Control characters and bidi overrides are spelled out. Newlines and tabs stay.
    lines = content.replace("\r\n", "\n").split("\n")
    return escape("\n".join("\t".join(map(printable, line.split("\t"))) for line in lines))


def _entry(entry: Entry, bare: bool = False) -> Markup:
    style = f"badge {entry.tone}" if entry.tone else entry.style
    if entry.link and not bare:
        return tag("a", entry.text, class_=style, href=entry.link)
    return tag("span", entry.text, class_=style)


def _section(section: Section, level: int, bare: bool) -> Markup:
    body = render(section.blocks, level + 1, bare=bare)
    if section.folded:
        return tag("details", tag("summary", section.title), body)
    suffix = [(" ", _entry(entry, bare)) for entry in entries([section.tag]) if entry.text]
    heading = tag(f"h{level}", section.title, suffix) if section.title else None
    if level == 2:
        return tag("section", heading, body, id=section.anchor or None)
    return tag("div", heading, body, class_="stack", id=section.anchor or None)


def _note(note: Note, bare: bool) -> Markup:
    if note.style == "command":
        return tag("pre", " ".join(part.text for part in note.parts), class_="text")
    parts = [*note.parts, note.link] if note.link and not bare else note.parts
    content = [(space_before(p.text) if at else "", _entry(p, bare)) for at, p in enumerate(parts)]
    return tag("p", content, class_="note" if note.style == "warning" else note.style)


def _example(example: Example) -> Markup:
    passages = []
    for passage in example.passages:
        aside = tag("small", tag("b", passage.aside))
        heading = tag("div", tag("h4", passage.title), aside, class_="heading")
        text = tag("div", _marked(passage), class_="text", tabindex=0)
        passages.append(tag("div", heading, text, class_="stack"))
    return tag("div", passages, class_="pair compared" if example.compared else "stack")


def _marked(passage: Passage) -> Iterator[Content]:
    ends = [0, *chain.from_iterable(passage.marks), len(passage.text)]
    for at, (start, end) in enumerate(pairwise(ends)):
        yield tag("mark", passage.text[start:end]) if at % 2 else passage.text[start:end]


def _table(table: TableView, bare: bool) -> Markup:
    headings, rows = entries(table.headings), [entries(row) for row in table.rows]
    cells = [(at, entry) for row in rows for at, entry in enumerate(row)]
    plots = [entry.plot for _, entry in cells if entry.plot and not bare]
    plotted = {at for at, entry in cells if entry.plot and not bare}
    has_actions = not bare and any(entry.action for _, entry in cells)

    def head() -> Iterator[Markup]:
        for at, heading in enumerate(headings):
            style = "number" if at >= table.text_columns else None
            aside = (" ", tag("small", heading.aside)) if heading.aside else None
            long = " long" if len(heading.text) > _MAX_UNWRAPPED_HEADING else ""
            yield tag("th", heading.text, aside, scope="col", class_=style and style + long)
            if at in plotted:
                ends = (tag("span", f"{100 * end:.4g}") for end in plots[0].axis if style)
                yield tag("th", tag("span", ends, class_="ends"), class_="plot")
        if has_actions:
            yield tag("th")

    def line(row: Sequence[Entry]) -> Iterator[Markup]:
        for at, entry in enumerate(row):
            is_number = at >= table.text_columns
            # Words take the place of a plot that they lack.
            wide = at in plotted and not entry.plot and not is_number
            yield _cell(entry, headings[at] if at else None, is_number, wide, bare)
            if at in plotted and not wide:
                yield tag("td", _plot(entry.plot) if entry.plot else None, class_="plot")
        if has_actions:
            yield tag("td", (_entry(each.action) for each in row if each.action), class_="action")

    header = tag("thead", tag("tr", head())) if any(each.text for each in headings) else None
    body = (tag("tr", line(r), class_=table.row_styles.get(at, "")) for at, r in enumerate(rows))
    is_heat_map = any(entry.shade is not None for _, entry in cells)
    style = "heat" if is_heat_map else "cards" if len(headings) > 2 or plots else ""
    return tag(
        "figure",
        tag("h3", table.title) if table.title else None,
        tag("div", tag("table", header, tag("tbody", body), class_=style), class_="scroll"),
        _plot_legend(table, plots) if any(plot.interval for plot in plots) else None,
        tag("figcaption", table.caption) if table.caption and not bare else None,
        class_="stack narrow" if table.narrow else "stack",
    )


def _cell(entry: Entry, heading: Entry | None, is_number: bool, wide: bool, bare: bool) -> Markup:
    """A cell with no `heading` is the header of its row."""
    # On a phone, each number stands under its own copy of the heading.
    label = heading and heading.text
    if heading and heading.aside and entry.aside:
        label = f"{heading.text} ({heading.aside})"
    styles = ["number"] if is_number else []
    if entry.shade is not None:
        styles += ["above" if entry.shade > 0 else "below", f"depth-{5 * abs(entry.shade):.0f}"]
    return tag(
        "th" if heading is None else "td",
        _entry(entry, bare) if entry.text else None,
        ((" ", tag("small", text)) for text in (entry.aside, entry.hint) if text),
        class_=" ".join(styles),
        scope="row" if heading is None else None,
        data_heading=label,
        colspan=2 if wide else None,
    )


# In drawings, positions are percentages, so a drawing takes any width and its text keeps its size.


@dataclass(frozen=True)
class _Axis:
    low: float
    high: float
    log: bool = False
    # For an axis of whole numbers, such as steps, it is 1.
    min_step: float = 0

    def at(self, value: float) -> float:
        """How far along the axis a value lies, in percent."""
        low, high, value = (math.log2(v) if self.log else v for v in (self.low, self.high, value))
        return round(100 * min(max((value - low) / (high - low), 0), 1), 2)

    def ticks(self) -> list[tuple[float, str]]:
        if not self.log:
            step = max(self.min_step, _tick_step(self.low, self.high))
            first, last = math.ceil(self.low / step - 1e-9), math.floor(self.high / step + 1e-9)
            values = [count * step for count in range(first, last + 1)]
        elif self.low == 1:
            values = [2.0**power for power in range(math.floor(math.log2(self.high)) + 1)]
        else:
            decades = range(math.floor(math.log10(self.low)), math.ceil(math.log10(self.high)) + 1)
            values = [step * 10.0**decade for decade in decades for step in (1, 3)]
            values = [value for value in values if self.low <= value <= self.high]
        values = values[:: 1 + len(values) // _MAX_TICKS]
        return [(self.at(value), f"{value:,.6g}") for value in values]


def _plot(plot: Plot) -> Markup:
    """A value and its interval along a row. The numbers stand beside it, so it is decoration."""
    axis, drawn = _Axis(plot.axis[0], plot.axis[1]), []
    for kind, ends in {"track": plot.axis, "bounds": plot.bounds, "span": plot.interval}.items():
        if ends:
            x1, x2 = (f"{axis.at(end)}%" for end in ends)
            drawn.append(tag("line", class_=kind, x1=x1, x2=x2, y1=10, y2=10))
    for kind in ("neutral", "limit", "value", "length"):
        if (value := getattr(plot, kind)) is not None:
            drawn.append(_plot_mark(kind, f"{axis.at(value)}%"))
    return tag("svg", drawn, class_="range", aria_hidden="true")


def _plot_mark(kind: str, x: str | None) -> Markup:
    if kind == "value":
        return tag("circle", class_="point", cx=x, cy=10, r=5)
    if kind == "length":
        return tag("svg", tag("path", class_=kind, d="M0 12l4.5 7.5h-9z"), x=x)
    return tag("line", class_=kind, x1=x, x2=x, y1=2, y2=18)


def _plot_legend(table: TableView, plots: Sequence[Plot]) -> Markup:
    labels = {"neutral": table.neutral, "length": "the longer response wins", "limit": table.limit}
    marks = [(_plot_mark("value", None), "value and 95% interval")]
    for kind, label in labels.items():
        if label and any(getattr(plot, kind) is not None for plot in plots):
            marks.append((_plot_mark(kind, "0"), label))
    items = [tag("span", tag("svg", mark, aria_hidden="true"), label) for mark, label in marks]
    if any(plot.bounds and plot.bounds[0] != plot.bounds[1] for plot in plots):
        items.append(tag("span", _BOUNDS_LEGEND))
    return tag("p", items, class_="key dim")


def _chart(chart: Chart) -> Markup:
    x_axis, y_axis = _axes(chart)
    coloured = [series for series in chart.series if series.kind != "reference"]

    def hue(series: Series) -> str:
        if series.kind == "reference":
            return "reference"
        return f"hue-{coloured.index(series) % _HUES if series.hue is None else series.hue}"

    def key(series: Series) -> Markup:
        if series.label:
            return tag("span", tag("b", series.label), " ", series.name, class_=hue(series))
        return tag("span", series.name, class_=f"swatch {hue(series)}")

    drawn = []
    for at, label in y_axis.ticks():
        y = f"{round(100 - at, 2)}%"
        drawn.append(tag("line", x2="100%", y1=y, y2=y))
        drawn.append(tag("text", label, x=-8, y=y, dy=4, text_anchor="end"))
    for at, label, side in _x_ticks(chart, x_axis):
        drawn.append(tag("text", label, x=f"{at}%", y="100%", dy=18, text_anchor=side))
    for row, (name, x) in enumerate(chart.events, 1):
        at = x_axis.at(x)
        side, gap = ("end", -5) if at > 50 else ("start", 5)
        line = tag("line", x1=f"{at}%", x2=f"{at}%", y2="100%")
        text = tag("text", name, x=f"{at}%", dx=gap, dy=row * _LINE_PIXELS, text_anchor=side)
        drawn.append(tag("g", line, text, class_="event"))
    drawn += (
        tag("g", _series(each, x_axis, y_axis, chart.x_names), class_=hue(each))
        for each in chart.series
    )
    svg = tag("svg", drawn, class_="chart", role="img", aria_label=chart.title)
    return tag(
        "figure",
        tag("h3", chart.title),
        tag("small", chart.y_label),
        tag("div", svg, class_="canvas"),
        tag("small", chart.x_label, class_="centred"),
        tag("p", map(key, chart.series), class_="key dim") if len(chart.series) > 1 else None,
        tag("figcaption", chart.caption, " ", _entry(chart.link) if chart.link else None),
        class_="stack narrow",
    )


def _x_ticks(chart: Chart, axis: _Axis) -> list[tuple[float, str, str]]:
    """Each tick's position, label and alignment. Of names, only the first and the last fit."""
    if names := chart.x_names:
        ends = ((0, "start"), (len(names) - 1, "end"))
        return [(axis.at(x), _tail(printable(names[x])), side) for x, side in ends]
    return [(at, label, "middle") for at, label in axis.ticks()]


def _tail(name: str) -> str:
    """The end of a long name, since that is where the names of runs differ."""
    return name if len(name) <= _MAX_TICK_CHARACTERS else "…" + name[1 - _MAX_TICK_CHARACTERS :]


def _series(series: Series, x_axis: _Axis, y_axis: _Axis, names: Sequence[str]) -> Iterator[Markup]:
    def position(x: float, y: float) -> tuple[float, float]:
        return x_axis.at(x), round(100 - y_axis.at(y), 2)

    def outline(points: Iterable[tuple[float, float]]) -> str:
        return " ".join("{},{}".format(*position(x, y)) for x, y in points)

    kind, points, sizes = series.kind, series.points, series.sizes
    if kind in ("line", "reference"):
        # The band's outline runs along the low ends, and back along the high ones.
        ends = [((x, lo), (x, hi)) for (x, _), (lo, hi) in zip(points, series.band, strict=False)]
        edge = [low for low, _ in ends] + [high for _, high in reversed(ends)]
        band = tag("polygon", points=outline(edge)) if edge else None
        line = tag("polyline", points=outline(points))
        yield tag("svg", band, line, viewBox="0 0 100 100", preserveAspectRatio="none")
        if kind == "reference" or len(points) > _MAX_DOTS_ON_LINE:
            return
    for at, (x, y) in enumerate(points):
        left, top = (f"{percent}%" for percent in position(x, y))
        tooltip = tag(
            "title", f"{series.name}: {y:.4g} at ", names[round(x)] if names else f"{x:.4g}"
        )
        if kind == "bars":
            width = round(x_axis.at(x + sizes[at]) - x_axis.at(x), 2)
            yield tag("rect", tooltip, x=left, y=top, width=f"{width}%", height=f"{y_axis.at(y)}%")
            continue
        if kind == "dots" and series.band:
            y1, y2 = (f"{position(x, end)[1]}%" for end in series.band[at])
            yield tag("line", x1=left, x2=left, y1=y1, y2=y2)
        radius = round(3 + 6 * sizes[at] ** 0.5, 1) if sizes else 3
        yield tag("circle", tooltip, cx=left, cy=top, r=radius)
        if series.label:
            yield tag("text", series.label, x=left, y=top, dx=radius + 1, class_="series-label")


def _axes(chart: Chart) -> tuple[_Axis, _Axis]:
    xs = [*chart.x_range, *(x for series in chart.series for x, _ in series.points)]
    ys = [y for series in chart.series for _, y in series.points]
    for series in chart.series:
        ys += [end for ends in series.band for end in ends]
        if series.kind == "bars":
            xs += [x + width for (x, _), width in zip(series.points, series.sizes, strict=True)]
            xs, ys = [*xs, 0], [*ys, 0]
    low, high = _extent(chart.y_range or ys)
    step = _tick_step(low, high)
    y_axis = _Axis(math.floor(low / step) * step, math.ceil(high / step) * step)
    if chart.log_x:
        low = min(xs, default=1)
        return _Axis(low, max([*xs, 2 * low]), log=True), y_axis
    is_whole = all(x == round(x) for series in chart.series for x, _ in series.points)
    return _Axis(*_extent(xs), min_step=int(is_whole)), y_axis


def _extent(values: Sequence[float]) -> tuple[float, float]:
    """The minimum and the maximum, moved apart if they are nearly equal."""
    low, high = min(values, default=0), max(values, default=1)
    if high - low > max(1e-9 * abs(high), 1e-300):
        return low, high
    room = abs(high) / 10 if abs(high) > 1e-290 else 1
    return low - room, high + room


def _tick_step(low: float, high: float) -> float:
    minimum = (high - low) / _TICKS
    power = 10.0 ** math.floor(math.log10(minimum))
    return next(step * power for step in (1, 2, 5, 10, 20) if step * power >= minimum * (1 - 1e-9))
