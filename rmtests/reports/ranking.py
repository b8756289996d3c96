"""A ranking of models: its table, the cheapest that passes, and quality against cost."""

from collections.abc import Iterator

from rmtests.core.text import counted, listed
from rmtests.reports import wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.html import standalone_page
from rmtests.reports.view import Block, Chart, Entry, Note, Section, Series, TableView, badge
from rmtests.results.ranking import Ranked, Ranking

_MAX_NAMES = 12
_COST = "cost of 1,000 rows"
# Costs that differ by more than this factor get a logarithmic axis.
_MAX_LINEAR_RATIO = 8


def ranking(document: Ranking) -> Iterator[Block]:
    ranked = document["ranking"]
    if ranked:
        yield _table(document)
        yield from _chart(document)
    if len(ranked) > 1:
        best, *others = ranked
        if alike := listed([o["name"] for o in others if not o["differs_from_best"]], _MAX_NAMES):
            yield Note(f"{best['name']} comes first, but cannot be told from {alike}.")
        else:
            yield Note(f"{best['name']} is better than every other model.")
        yield Note(f"The tests are paired, and corrected for {len(ranked):,} models.", "dim")
    for one in ranked:
        if one["passes"] is False:
            yield Note(f"{one['name']} does not pass. {one['reason']}")
    for other in document["unranked"]:
        yield Note(f"{other['name']} is not ranked. {other['reason']}", "warning")
    yield from (Note(note) for note in document["notes"])
    yield from _cheapest(document)


def page(document: Ranking) -> str:
    answer = [*_cheapest(document)]
    blocks = [block for block in ranking(document) if block not in answer]
    return standalone_page("Ranking", [Section("", blocks)], answer)


def _cheapest(document: Ranking) -> Iterator[Note]:
    if cheapest := document["cheapest_passing"]:
        name = Entry(cheapest, style="name")
        yield Note(["The cheapest model that passes the gates is", name, "."], one_line=True)


def _table(document: Ranking) -> TableView:
    ranked, share = document["ranking"], document["share"]
    on = counted(document["samples"], "sample")
    if document["prompts"] < document["samples"]:
        on += f" of {counted(document['prompts'], 'prompt')}"
    metric = Entry(document["headline"] + (", %" if share else ""), INTERVAL)
    headings = (
        "model",
        "against the best",
        metric,
        "difference",
        _COST,
        "latency",
        "paid",
        "gates",
    )
    rows = [_row(one, share, best=one is ranked[0]) for one in ranked]
    # A column in which no model has a value is left out.
    shown = [at for at in range(len(headings)) if any(row[at] != wording.NULL for row in rows)]
    return TableView(
        [headings[at] for at in shown],
        [[row[at] for at in shown] for row in rows],
        f"{document['benchmark']}, on {on}",
        text_columns=2,
    )


def _row(one: Ranked, share: bool, *, best: bool) -> list[str | Entry]:
    value, ends, seconds = one["value"], one["interval"], one["latency"]
    per_1000, paid = (
        wording.NULL if cost is None else wording.dollars(cost)
        for cost in (one["cost_per_1000_rows"], one["cost"])
    )
    return [
        Entry(one["name"], style="name"),
        "best" if best else "worse" if one["differs_from_best"] else "cannot be told apart",
        Entry(wording.number(value, share), wording.interval(ends, share)),
        "" if best else wording.change(one["difference"], share),
        per_1000,
        wording.NULL if seconds is None else f"{seconds:.3g} s",
        paid,
        wording.NULL if one["passes"] is None else badge("pass" if one["passes"] else "fail"),
    ]


def _chart(document: Ranking) -> Iterator[Chart]:
    """Against latency if no model has a cost, as with checkpoints."""
    ranked, unit = document["ranking"], 100 if document["share"] else 1
    has_costs = any(one["cost_per_1000_rows"] for one in ranked)
    xs = [one["cost_per_1000_rows"] if has_costs else one["latency"] for one in ranked]
    series = [
        Series(
            one["name"],
            [(x, unit * one["value"])],
            "dots",
            band=[[unit * end for end in one["interval"]]] if one["interval"] else (),
            sizes=[0.05 if one["passes"] is False else 0.4],
        )
        for one, x in zip(ranked, xs, strict=True)
        if x is not None
    ]
    if not series:
        return
    shown = [x for x in xs if x is not None]
    low, high = min(shown), max(shown)
    is_log = 0 < _MAX_LINEAR_RATIO * low < high
    caption = "A line is the 95% interval."
    if any(one["passes"] is False for one in ranked):
        caption += " A small dot does not pass the gates."
    yield Chart(
        f"Quality against {'cost' if has_costs else 'latency'}",
        f"{_COST}, US dollars" if has_costs else "latency, seconds",
        document["headline"] + (", %" if document["share"] else ""),
        series,
        caption,
        x_range=(low / 1.5, high * 1.5) if is_log else (0, 1.1 * high or 1),
        log_x=is_log,
    )
