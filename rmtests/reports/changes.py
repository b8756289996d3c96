"""A comparison with a baseline: which metrics moved, by how much, and the cells behind that."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence

from rmtests.core.text import counted, listed, printable
from rmtests.reports import wording
from rmtests.reports.benchmarks import CHANGE, INTERVAL, MAX_ROWS, sample_count, trait_notes
from rmtests.reports.kinds import BenchView
from rmtests.reports.view import (
    Block,
    Entry,
    Note,
    Plot,
    Section,
    TableView,
    badge,
    cases_link,
    labelled_note,
)
from rmtests.results.document import (
    CHECK_NAME,
    BenchComparison,
    BiasChange,
    Comparison,
    Diff,
    MetricChange,
    SettingChange,
)

BAD_VERDICTS = ("fail", "invalid")
_MAX_PROMPT_CHARACTERS = 60
_MAX_SETTING_CHARACTERS = 120
_MAX_SETTINGS = 3
# What the settings that hold a digest stand for.
_DIGESTED = {
    "templates": "the prompt",
    "system": "the system prompt",
    "template": "the chat template",
    "template_digest": "the chat template",
    "weights_digest": "the weights",
    "answers": "the recorded scores",
}
_DIGEST = re.compile(r"\b[0-9a-f]{32}\b")
# More compared sides get a row each, since their columns would not fit in a terminal.
_MAX_SIDES_AS_COLUMNS = 2
_MAX_NAMES = 6
_MAX_FINDINGS = 12

Benches = Mapping[str, BenchView]


def short_section(comparison: Comparison, benches: Benches, max_rows: int) -> Section:
    """The section for a summary. The verdict's lines say why it did not pass."""
    blocks: list[Block] = []
    for name, change in comparison["benchmarks"].items():
        bench = benches[name]
        if not any(cause.startswith(f"{name}: ") for cause in comparison["causes"]):
            blocks.append(Note(f"{name}: {change['reason'] if max_rows else change['verdict']}"))
        if max_rows and not change["unchanged"]:
            shown = [metric for metric in _main_metrics(change) if _is_in_summary(metric, bench)]
            blocks.append(_table(name, change, shown[:max_rows], comparison["margin"], bench))
            blocks += _changed_cells(name, change, bench, max_rows // 6, list_all_kinds=False)
        blocks += _part_warning(change)
        if change["verdict"] == "pass":
            blocks += explanations(change, bench, max_rows // 4)
    blocks += fixed_biases(comparison)
    # If room is short, a failure needs only its causes.
    if max_rows or not comparison["fails"]:
        blocks += _context(comparison, _MAX_SETTINGS)
    return _section(comparison, blocks)


def _is_in_summary(metric: MetricChange, bench: BenchView) -> bool:
    is_overall_or_failed = not metric["scope"] or metric["verdict"] in BAD_VERDICTS
    is_headline = metric["name"] == bench.result["headline"]
    return is_overall_or_failed and (is_headline or bench.is_in_summary(metric["name"]))


def full_section(
    comparison: Comparison, benches: Benches, max_cells: int, *, table: bool = True
) -> Section:
    """`benches` holds the benchmarks whose cases can be read. A snapshot has none."""
    blocks: list[Block] = []
    for name, change in comparison["benchmarks"].items():
        bench = benches.get(name)
        own_verdict = [badge(change["verdict"])] if len(comparison["benchmarks"]) > 1 else []
        blocks += [Note([*own_verdict, f"{name}: {change['reason']}"]), *_part_warning(change)]
        blocks += explanations(change, bench, MAX_ROWS)
        if table:
            blocks += _tables(name, change, comparison["margin"], bench)
        blocks += _changed_cells(name, change, bench, max_cells, list_all_kinds=True)
        if scale := change["scale"]:
            sides = scale["baseline"], scale["value"]
            old, new = (f"mean {side['mean']:.4g} and sd {side['sd']:.4g}" for side in sides)
            moved = f"The scores had {old}, and now have {new}."
            blocks.append(Note(moved, "" if scale["moved"] else "dim"))
    blocks += fixed_biases(comparison)
    others = (each for each in comparison["bias"] if not each.get("shrank"))
    if passed := [each["name"] for each in others if each["verdict"] == "pass"]:
        blocks.append(Note(f"No bias grew in: {', '.join(n.rpartition('.')[2] for n in passed)}."))
    blocks += (
        Note([badge(each["verdict"]), f"{_probe_path(each)}: {each['reason']}"])
        for each in comparison["bias"]
        if each["verdict"] in BAD_VERDICTS
    )
    return _section(comparison, [*blocks, *_context(comparison, MAX_ROWS)])


def fixed_biases(comparison: Comparison) -> Iterator[Note]:
    for each in comparison["bias"]:
        if each.get("shrank"):
            yield Note([Entry("Improved:", tone="fixed"), f"{_probe_path(each)}: {each['reason']}"])


def explanations(change: BenchComparison, bench: BenchView | None, limit: int) -> Iterator[Note]:
    return trait_notes((change["explanations"] or [])[:limit], CHANGE, bench)


def side_by_side(diff: Diff) -> Iterator[Block]:
    """A table for each benchmark, with the value and the change of every compared side."""
    comparisons = diff["comparisons"]
    for name in dict.fromkeys(name for each in comparisons for name in each["benchmarks"]):
        changes = {c["name"]: c["benchmarks"][name] for c in comparisons if name in c["benchmarks"]}
        if len(comparisons) > _MAX_SIDES_AS_COLUMNS:
            yield _row_for_each_side(name, [c for c in comparisons if c["name"] in changes])
            continue
        by_path = [{_path(m): m for m in _measured_metrics(change)} for change in changes.values()]
        shown = (m for change in changes.values() for m in _main_metrics(change)[:MAX_ROWS])
        rows = []
        for path in dict.fromkeys(map(_path, shown)):
            metrics = [each.get(path) for each in by_path]
            # Sides that were compared on different parts have different baselines.
            before = dict.fromkeys(wording.number(m["baseline"], m["share"]) for m in metrics if m)
            sides = (entry for metric in metrics for entry in _side_entries(metric))
            rows.append([Entry(path, style="name"), Entry(" / ".join(before)), *sides])
        columns = (e for side in changes for e in (Entry(side), Entry("change", INTERVAL)))
        yield TableView([f"{name}, %", diff["sides"][0]["name"], *columns], rows)
    if len(comparisons) > _MAX_SIDES_AS_COLUMNS:
        yield Note(
            f"Each run is compared only with {diff['sides'][0]['name']}. To find the first run "
            "that is worse than any earlier one, give the same runs to `rmtests trend`."
        )


def _row_for_each_side(name: str, comparisons: Sequence[Comparison]) -> TableView:
    rows: list[Sequence[str | Entry]] = []
    for comparison in comparisons:
        change = comparison["benchmarks"][name]
        found = [m for m in _measured_metrics(change) if _path(m) == change["headline"]]
        numbers: list[str | Entry] = [wording.NULL, wording.NULL, ""]
        for metric in found:
            sides = metric["baseline"], metric["value"]
            old, new = (wording.number(value, metric["share"]) for value in sides)
            numbers = [old, new, Entry(*_change_texts(metric))]
        side = Entry(comparison["name"], style="name")
        rows.append([side, badge(comparison["verdict"]), *numbers])
    title = f"{name}.{change['headline']}, %, against {comparison['baseline']}"
    headings = ("run", "verdict", "baseline", "now", Entry("change", INTERVAL))
    return TableView(headings, rows, title, text_columns=2)


def findings(comparisons: Sequence[Comparison]) -> Iterator[Note]:
    """What many comparisons found, with the sides that each finding applies to."""
    sides: dict[str, list[str]] = {}
    for comparison in sorted(comparisons, key=lambda each: not each["fails"]):
        for finding in _findings(comparison):
            sides.setdefault(finding, []).append(comparison["name"])
    for finding, names in [*sides.items()][:_MAX_FINDINGS]:
        yield labelled_note(listed(names, _MAX_NAMES), finding)
    rest = len(sides) - _MAX_FINDINGS
    more = f"There are {rest:,} more findings. " if rest > 0 else ""
    yield Note(f"{more}For the details of a run, compare it alone, or use --html.", "dim")


def _findings(comparison: Comparison) -> Iterator[str]:
    if comparison["verdict"] == "invalid":
        yield comparison["reason"].removeprefix(f"{comparison['name']}: ")
        return
    for name, change in comparison["benchmarks"].items():
        if failed := [m for m in _main_metrics(change) if m["verdict"] == "fail"]:
            yield f"{name}.{_path(failed[0])} is worse."
        if change["part"]:
            yield f"Only a subsample of {name} was compared."
    for each in comparison["bias"]:
        if each["verdict"] == "fail" or each.get("shrank"):
            yield f"{_probe_path(each)} {'grew' if each['verdict'] == 'fail' else 'shrank'}."
    # The details after a colon have numbers, which would make a finding of each run.
    yield from (re.sub(r": (score_mean|from) .*", ".", note) for note in comparison["notes"])


def regression_link(comparison: Comparison, benches: Benches) -> Entry:
    """A link to the cases behind the worst drop."""
    for name, change in comparison["benchmarks"].items():
        if change["broken"] and change["verdict"] == comparison["verdict"]:
            worst = next((m for m in _main_metrics(change) if m["verdict"] in BAD_VERDICTS), None)
            return Entry("See what regressed", link=_change_link(benches[name], worst))
    return Entry("See the change", link="#change")


def _change_link(bench: BenchView, metric: MetricChange | None) -> str:
    """A link to the cases that changed in the same direction as the metric, the worst first."""
    scope, name = (metric["scope"], metric["name"]) if metric else ("", "")
    direction = "fixed" if metric and _gain(metric, metric["change"] or 0) > 0 else "regressed"
    return bench.link(scope, name, outcome="", change=direction, order="margin")


def _has_cases(change: BenchComparison, metric: MetricChange) -> bool:
    """Whether the metric moved, and some cell changed in the same direction."""
    gain = _gain(metric, metric["change"] or 0)
    return bool(gain and change["mended" if gain > 0 else "broken"])


def cells_by_change(change: BenchComparison) -> dict[str, list[str]]:
    return {"regressed": change["broken"], "fixed": change["mended"], "altered": change["altered"]}


def _path(metric: MetricChange) -> str:
    return ".".join(filter(None, (metric["scope"], metric["name"])))


def _context(comparison: Comparison, max_settings: int) -> Iterator[Note]:
    """The settings that changed, and what was not compared."""
    changed = comparison["changed_settings"]
    for each in changed[:max_settings]:
        yield labelled_note("Changed", f"{_describe_setting(each)}.")
    if rest := [each["setting"] for each in changed[max_settings:]]:
        yield labelled_note("Also changed", f"{', '.join(rest)}.")
    undecided: dict[str, list[str]] = {}
    for bias in comparison["bias"]:
        if bias["verdict"] == "inconclusive":
            undecided.setdefault(bias["reason"], []).append(_probe_path(bias))
    notes = [f"{', '.join(names)}: {reason}" for reason, names in undecided.items()]
    yield from (Note(note, "warning") for note in notes + comparison["notes"])


def _section(comparison: Comparison, blocks: list[Block]) -> Section:
    rule = "exact" if comparison["exact"] else f"margin {100 * comparison['margin']:.4g} points"
    title = f"{comparison['name']} against {comparison['baseline']} ({rule}):"
    return Section(title, blocks, badge(comparison["verdict"]))


def _describe_setting(change: SettingChange) -> str:
    """A digest or a long value tells a reader nothing, so such a setting is only named."""
    name = change["setting"]
    old, new = (wording.setting(change[side]) for side in ("baseline", "value"))
    if max(len(old), len(new)) > _MAX_SETTING_CHARACTERS or _DIGEST.search(f"{old} {new}"):
        return _DIGESTED.get(name, name)
    return f"{name}, from {old} to {new}"


def _measured_metrics(change: BenchComparison) -> list[MetricChange]:
    """The metrics that have a change. If no cell changed, the pass rests on no interval."""
    measured = [metric for metric in change["figures"] if metric["change"] is not None]
    return [{**m, "interval": None} for m in measured] if change["unchanged"] else measured


def _main_metrics(change: BenchComparison) -> list[MetricChange]:
    """The failed metrics, the worst first; the overall metrics; and each subset's headline."""
    measured = _measured_metrics(change)
    failed = [metric for metric in measured if metric["verdict"] in BAD_VERDICTS]
    failed.sort(key=lambda metric: max(_gain(metric, end) for end in metric["interval"] or [0]))
    others = [metric for metric in measured if metric["verdict"] not in BAD_VERDICTS]
    return failed + [m for m in others if not m["scope"] or m["name"] == change["headline"]]


def _tables(
    name: str, change: BenchComparison, margin: float, bench: BenchView | None
) -> Iterator[Block]:
    main = _main_metrics(change)[:MAX_ROWS]
    yield _table(name, change, main, margin, bench)
    if rest := [metric for metric in _measured_metrics(change) if metric not in main]:
        more: list[Block] = [_table(name, change, rest[:MAX_ROWS], margin, bench)]
        if len(rest) > MAX_ROWS:
            more.append(Note("The comparison's JSON has the rest.", "dim"))
        yield Section(counted(len(rest), "more metric"), more, folded=True)


def _table(
    name: str,
    change: BenchComparison,
    metrics: Sequence[MetricChange],
    margin: float,
    bench: BenchView | None,
) -> TableView:
    ends = [abs(end) for metric in metrics if metric["share"] for end in metric["interval"] or ()]
    # The axis ends at a multiple of 5 points.
    end = min(1, math.ceil(20 * max([2 * margin, 0.05, *ends])) / 20)
    rows = []
    for metric in metrics:
        limit = margin if metric["lower_is_better"] else -margin
        plot = Plot(metric["change"], metric["interval"], axis=(-end, end), neutral=0, limit=limit)
        link = _change_link(bench, metric) if bench and _has_cases(change, metric) else ""
        rows.append(
            [
                Entry(_path(metric), style="name", link=link),
                Entry(wording.number(metric["baseline"], metric["share"])),
                Entry(wording.number(metric["value"], metric["share"])),
                Entry(*_change_texts(metric), plot=plot if metric["share"] else None),
                sample_count(metric["samples"], metric["samples"], metric["prompts"]),
                badge(metric["verdict"]) if metric["verdict"] in BAD_VERDICTS else Entry(""),
            ]
        )
    headings = (f"{name}, %", "baseline", "now", Entry("change", INTERVAL), "samples", "")
    return TableView(headings, rows, neutral="no change", limit="the tolerated drop")


def _gain(metric: MetricChange, change: float) -> float:
    return -change if metric["lower_is_better"] else change


def _change_texts(metric: MetricChange) -> tuple[str, str]:
    ends = (wording.change(end, metric["share"]) for end in metric["interval"] or ())
    return wording.change(metric["change"], metric["share"]), " to ".join(ends)


def _side_entries(metric: MetricChange | None) -> tuple[Entry, Entry]:
    if metric is None:
        return Entry(wording.NULL), Entry("")
    tone = metric["verdict"] if metric["verdict"] in BAD_VERDICTS else ""
    moved, ends = _change_texts(metric)
    marked = Entry(f"{tone.upper()} {moved}".strip(), ends, tone=tone)
    return Entry(wording.number(metric["value"], metric["share"])), marked


def _part_warning(change: BenchComparison) -> Iterator[Note]:
    if change["part"]:
        yield Note(f"Compared on a subsample: {change['part']}.", "warning")


def _changed_cells(
    name: str, change: BenchComparison, bench: BenchView | None, limit: int, *, list_all_kinds: bool
) -> Iterator[Note]:
    """The number of cells that changed, and the first few of them."""
    kinds = {kind: cells for kind, cells in cells_by_change(change).items() if cells}
    listed = {k: cells[:limit] for k, cells in kinds.items() if list_all_kinds or k == "regressed"}
    wanted = {cell for cells in listed.values() for cell in cells}
    prompts = bench.prompt_starts(wanted) if bench else {}

    def count(kind: str) -> Entry:
        link = bench.link(outcome="", change=kind, order="margin") if bench else ""
        return Entry(f"{counted(len(kinds[kind]), 'cell')} {kind}", tone=kind, link=link)

    def line(cell: str) -> Note:
        link = cases_link(case=cell, of=name, by=bench.run) if bench else ""
        prompt = printable(" ".join(prompts.get(cell, "").split()), _MAX_PROMPT_CHARACTERS)
        return Note([Entry(cell, style="name", link=link), Entry(prompt, style="quote")], "item")

    if kinds and not list_all_kinds:
        counts = [part for kind in reversed(kinds) for part in (count(kind), ",")]
        yield Note([f"{name}:", *counts[:-1], ", such as:" if wanted else "."])
    for kind, cells in listed.items():
        if list_all_kinds:
            ending = ":" if cells == kinds[kind] else ", such as:"
            yield Note([count(kind), ending if cells else "."])
        yield from map(line, cells)


def _probe_path(change: BiasChange) -> str:
    return change["name"].removeprefix(f"{CHECK_NAME}.")
