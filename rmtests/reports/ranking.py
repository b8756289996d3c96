"""A ranking of models: its table, the cheapest that passes, and quality against cost."""

from collections.abc import Iterator
from dataclasses import replace

from rmtests.core.text import counted, listed
from rmtests.reports import wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.html import standalone_page
from rmtests.reports.view import Block, Chart, Entry, Note, Section, Series, TableView, badge
from rmtests.results.ranking import Ranked, Ranking

_MAX_NAMES = 3
_COST = "cost of 1,000 rows"
# Costs that differ by more than this factor get a logarithmic axis.
_MAX_LINEAR_RATIO = 8


def ranking(document: Ranking) -> list[Block]:
    """The answer comes last, where a terminal leaves it in view."""
    return [*_details(document), *_answer(document)]


def page(document: Ranking) -> str:
    return standalone_page("Ranking", [Section("", [*_details(document)])], [*_answer(document)])


def _details(document: Ranking) -> Iterator[Block]:
    if ranked := document["ranking"]:
        yield _table(document)
        yield from _chart(document)
    if len(ranked) > 1:
        yield Note(f"The tests are paired, and corrected for {len(ranked):,} models.", "dim")
    yield from (
        Note(f"{o['name']} does not pass. {o['reason']}") for o in ranked if o["passes"] is False
    )


def _answer(document: Ranking) -> Iterator[Note]:
    if len(document["ranking"]) > 1:
        best, *others = document["ranking"]
        if close := listed([o["name"] for o in others if not o["differs_from_best"]], _MAX_NAMES):
            yield Note(f"{best['name']} ranks first, but is not significantly better than {close}.")
        else:
            yield Note(f"{best['name']} is better than every other model.")
    for other in document["unranked"]:
        yield Note(f"{other['name']} is not ranked. {other['reason']}", "warning")
    yield from map(Note, document["notes"])
    if cheapest := document["cheapest_passing"]:
        name = Entry(cheapest, style="name")
        yield Note(["The cheapest model that passes the gates is", name, "."], one_line=True)


def _metric(document: Ranking) -> str:
    return document["headline"] + (", %" if document["share"] else "")


def _has_costs(document: Ranking) -> bool:
    return any(one["cost_per_1000_rows"] for one in document["ranking"])


def _table(document: Ranking) -> TableView:
    samples = counted(document["samples"], "sample")
    if document["prompts"] < document["samples"]:
        samples += f" of {counted(document['prompts'], 'prompt')}"
    rows = [_row(document, one, rank) for rank, one in enumerate(document["ranking"], 1)]
    headings = [heading for heading in rows[0] if any(row[heading] for row in rows)]
    cells = [[row[heading] or wording.NULL for heading in headings] for row in rows]
    return TableView(headings, cells, f"{document['benchmark']}, on {samples}", text_columns=2)


def _row(document: Ranking, one: Ranked, rank: int) -> dict[str | Entry, str | Entry | None]:
    """The cells by their headings. A column in which every cell is None is left out."""
    share, value, ends, seconds = document["share"], one["value"], one["interval"], one["latency"]
    against_best = "worse" if one["differs_from_best"] else "not significantly worse"
    score = Entry(wording.number(value, share), wording.interval(ends, share))

    def dollars(cost: float | None) -> str | None:
        return wording.dollars(cost) if cost is not None and _has_costs(document) else None

    return {
        "model": Entry(one["name"], style="name", hint=f"rank {rank}"),
        "against the best": "best" if rank == 1 else against_best,
        Entry(_metric(document), INTERVAL): score,
        "difference": None if rank == 1 else wording.change(one["difference"], share),
        _COST: dollars(one["cost_per_1000_rows"]),
        "latency": None if seconds is None else f"{seconds:.3g} s",
        "paid, without probes": dollars(one["cost"]),
        "gates": badge(one["verdict"]) if one["verdict"] else None,
    }


def _chart(document: Ranking) -> Iterator[Chart]:
    """Quality against cost, or against latency if no model has a cost, as with checkpoints."""
    has_costs, unit, series = _has_costs(document), 100 if document["share"] else 1, []
    for rank, one in enumerate(document["ranking"], 1):
        if (x := one["cost_per_1000_rows"] if has_costs else one["latency"]) is not None:
            band = [[unit * end for end in one["interval"]]] if one["interval"] else []
            size, hue = (0.02, 1) if one["passes"] is False else (0.3, 0)
            dot = Series(one["name"], [(x, unit * one["value"])], "dots", band=band, sizes=[size])
            series.append(replace(dot, label=str(rank), hue=hue))
    if not (xs := [each.points[0][0] for each in series]):
        return
    low, high = min(xs), max(xs)
    is_log = 0 < _MAX_LINEAR_RATIO * low < high
    caption = "Each model has its rank beside it. A line is the 95% interval."
    if any(each.hue for each in series):
        caption += " A small orange dot fails the gates."
    yield Chart(
        f"Quality against {'cost' if has_costs else 'latency'}",
        f"{_COST}, US dollars" if has_costs else "latency, seconds",
        _metric(document),
        series,
        caption,
        x_range=(low / 1.5, high * 1.5) if is_log else (0, 1.1 * high or 1),
        log_x=is_log,
    )
