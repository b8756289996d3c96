"""Metrics and probes over many runs: a row for each run, charts, and the first regression."""

from collections.abc import Iterator, Sequence
from pathlib import PurePath

from rmtests.core.text import counted, listed
from rmtests.reports import wording
from rmtests.reports.benchmarks import CHANGE, MAX_ROWS, trait_notes
from rmtests.reports.html import standalone_page
from rmtests.reports.view import (
    Block,
    Chart,
    Entry,
    Note,
    Section,
    Series,
    TableView,
    labelled_note,
)
from rmtests.results.trend import PROBES, Regression, Trend, TrendMetric

_WIDTH = 80
_MAX_METRICS = 20
_MAX_NAMES = 6
# A chart has this many colours.
_MAX_LINES = 6
_MAX_CHARTS = 12
_FIRST_WORSE = "first worse"


def summary(trend: Trend) -> Iterator[Block]:
    """The answer comes last, where a terminal leaves it in view."""
    yield Section("", [_runs_table(trend)])
    yield Section("", [*_metrics_table(trend, _MAX_METRICS)])
    yield Section("", [*_run_notes(trend), *_answer(trend)])


def page(trend: Trend) -> str:
    runs = trend["runs"]
    sections = [
        Section("Charts", [*_charts(trend)][:_MAX_CHARTS], anchor="charts", menu="Charts"),
        Section("Metrics", [*_metrics_table(trend, MAX_ROWS)], anchor="metrics", menu="Metrics"),
        Section("Runs", [*_run_notes(trend), _runs_table(trend)], anchor="runs", menu="Runs"),
    ]
    return standalone_page(f"Trend of {counted(len(runs), 'run')}", sections, [*_answer(trend)])


def _answer(trend: Trend) -> Iterator[Note]:
    runs = trend["runs"]
    if found := trend["regression"]:
        yield from _regression(trend, found)
    else:
        yield labelled_note(
            "No regression found",
            f"none of the {counted(sum(run['tested'] for run in runs), 'tested run')} is "
            f"significantly worse than an earlier one by more than {100 * trend['margin']:.4g} "
            "points. A small or brief drop may go undetected.",
        )
        yield Note(f"The runs are sorted by name, from {runs[0]['name']} to {runs[-1]['name']}.")
    if doubtful := listed([run["name"] for run in runs if run["notes"]], _MAX_NAMES):
        yield Note(
            f"Not every metric or probe could be tested in these runs: {doubtful}.", "warning"
        )
    if found:
        yield Note("To see the cases, run:")
        yield Note(found["command"], "command")


def _regression(trend: Trend, found: Regression) -> Iterator[Note]:
    worse = f"{trend['first_regression']} is worse than {found['baseline']}."
    yield labelled_note("First regression", f"{worse} {found['reason']}")
    yield from trait_notes((found["explanations"] or [])[:3], CHANGE, None)
    last = found["worse_runs"][-1]
    if back := found["recovered_in"]:
        yield labelled_note(
            "Recovered", f"{found['metric']} returned to its earlier level in {back}."
        )
    elif last == trend["runs"][-1]["name"]:
        yield labelled_note("Not recovered", f"the last run, {last}, is still worse.")
    else:
        yield labelled_note("Recovery unclear", f"the runs after {last} are inconclusive.")
    if others := [m["name"] for m in _by_interest(trend)[1:] if m["regressed"]]:
        yield labelled_note("Other metrics that regressed", f"{listed(others, _MAX_NAMES)}.")


def _run_notes(trend: Trend) -> Iterator[Note]:
    runs: dict[str, list[str]] = {}
    for run in trend["runs"]:
        for note in run["notes"]:
            runs.setdefault(note, []).append(run["name"])
    for note, names in runs.items():
        yield Note(f"{listed(names, _MAX_NAMES)}: {note}", "warning")


def _by_interest(trend: Trend) -> list[TrendMetric]:
    """The first regression's metric, the headlines, the others that regressed, the probes."""
    first = trend["regression"]["metric"] if trend["regression"] else ""

    def rank(one: TrendMetric) -> tuple[bool, ...]:
        return one["name"] == first, one["headline"], one["regressed"], one["benchmark"] == PROBES

    return sorted((m for m in trend["metrics"] if _points(m)), key=rank, reverse=True)


def _points(metric: TrendMetric) -> list[tuple[int, float]]:
    return [(at, value) for at, value in enumerate(metric["values"]) if value is not None]


def _short_names(trend: Trend) -> list[str]:
    """The runs' names, without the folder that all of them are in."""
    names = [run["name"] for run in trend["runs"]]
    in_one_folder = len({PurePath(name).parent for name in names}) == 1
    return [PurePath(name).name or name for name in names] if in_one_folder else names


def _label(metric: TrendMetric) -> str:
    return metric["name"].removesuffix(".win_rate")


def _runs_table(trend: Trend) -> TableView:
    """A row for each run, with the metrics that fit in a terminal's width, and at least one."""
    names, found = _short_names(trend), trend["regression"]
    marks = {
        run["name"]: Entry("see note" if run["tested"] else "not tested", tone="skipped")
        for run in trend["runs"]
        if run["notes"]
    }
    for at, name in enumerate(found["worse_runs"] if found else ()):
        marks[name] = Entry("worse" if at else _FIRST_WORSE, tone="fail")
    room = _WIDTH - max(map(len, ["run", *names])) - len(_FIRST_WORSE) - 2
    shown: list[TrendMetric] = []
    for metric in _by_interest(trend):
        if (room := room - len(_label(metric)) - 2) >= 0 or not shown:
            shown.append(metric)
    rows = [
        [
            Entry(names[at], style="name"),
            marks.get(run["name"], Entry("")),
            *(Entry(wording.number(each["values"][at], each["share"])) for each in shown),
        ]
        for at, run in enumerate(trend["runs"])
    ]
    return TableView(["run", "", *map(_label, shown)], rows, text_columns=2)


def _metrics_table(trend: Trend, limit: int) -> Iterator[Block]:
    metrics, rows = _by_interest(trend), []
    for metric in metrics[:limit]:
        values = [value for _, value in _points(metric)]
        ends = values[0], min(values), max(values), values[-1]
        mark = Entry("regressed", tone="fail") if metric["regressed"] else Entry("")
        numbers = (Entry(wording.number(value, metric["share"])) for value in ends)
        rows.append([Entry(metric["name"], style="name"), mark, *numbers])
    yield TableView(["metric, %", "", "first", "lowest", "highest", "last"], rows, text_columns=2)
    if len(metrics) > limit:
        yield Note(f"--format json shows {counted(len(metrics) - limit, 'more metric')}.", "dim")


def _charts(trend: Trend) -> Iterator[Chart]:
    """A chart for each overall metric, one for its subsets and slices, and one for the probes."""
    by_title: dict[str, list[TrendMetric]] = {}
    for one in _by_interest(trend):
        title = f"{one['benchmark']}.{one['metric']}"
        if one["benchmark"] == PROBES:
            title = "Bias probes"
        elif one["name"] != title:
            title = one["name"] if one["headline"] else f"{title} by subset"
        by_title.setdefault(title, []).append(one)
    for title, metrics in by_title.items():
        for start in range(0, min(len(metrics), 3 * _MAX_LINES), _MAX_LINES):
            # In the order of their names, so that a subset keeps its colour in the next chart.
            yield _chart(trend, title, sorted(metrics[start : start + _MAX_LINES], key=_label))


def _chart(trend: Trend, title: str, metrics: Sequence[TrendMetric]) -> Chart:
    one, runs = metrics[0], [run["name"] for run in trend["runs"]]
    unit, first = 100 if one["share"] else 1, trend["first_regression"]
    return Chart(
        one["name"] if len(metrics) == 1 else title,
        "run",
        one["metric"] + (", %" if one["share"] else ""),
        [Series(_label(m), [(at, unit * value) for at, value in _points(m)]) for m in metrics],
        x_range=(0, len(runs) - 1),
        events=[("first regression", runs.index(first))] if first else (),
        x_names=_short_names(trend),
    )
