"""A benchmark's section: its metrics, what became of its cells, and its reward margins."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean, median
from typing import Any, Final, Literal

from rmtests.core.text import counted
from rmtests.probes.document import BiasDocument
from rmtests.reports import wording
from rmtests.reports.kinds import BenchView
from rmtests.reports.view import (
    Block,
    Chart,
    Entry,
    Note,
    Plot,
    Section,
    Series,
    TableView,
    anchor,
    labelled_note,
)
from rmtests.stats.validity import MAX_TIES
from rmtests.traits import TraitEffect

# The rows of a table in the report and with `-v`.
MAX_ROWS = 100
INTERVAL = "95% interval"
# What a list of effects explains. The case browser's Kind filter is this and the trait's name.
SCORES, CHANGE = "paid for: ", "behind the change: "
WITHOUT_OUTCOME: Final = ("unscored", "unreadable")
_SECTIONS: Final = ("subset_accuracy", "group_accuracy", "slice_accuracy")
# The rules that stand beside a model's metrics, and their names in a table.
_REFERENCES = {"chance": "chance", "length": "length only"}
_AGAINST_BEST_PART = {
    "better": "beats",
    "worse": "is worse than",
    "undecided": "does not differ significantly from",
}
_PROBE_FINDINGS = {
    "rewarded": "the edit raises the score",
    "penalised": "the edit lowers the score",
}
_MAX_COLUMNS = 5
_MAX_REASONS = 3
_MAX_WEAKEST = 3
_MIN_ROWS_FOR_OVERVIEW = 12
_MIN_ROWS_FOR_REFERENCES = 4
_MIN_CELLS_TO_WARN = 10
_MAX_BARS = 40
_MIN_BAR_WIDTH = 1e-12


def short_section(bench: BenchView, max_rows: int) -> Section:
    blocks: list[Block] = []
    if bench.result["overall_accuracy"]["valid_samples"]:
        if max_rows >= _MIN_ROWS_FOR_OVERVIEW:
            blocks += bench.overview()
        metrics = _summary_metrics(bench)
        if _parts(bench):
            blocks += _parts_table(bench, max_rows, "the report, and with pytest -v")
            blocks += _other_metrics(bench, metrics)
        else:
            blocks.append(_overall_table(bench, metrics[: max(1, max_rows)]))
        blocks += [*_null_reasons(bench, metrics), *_components(bench)]
    blocks += [*_outcomes(bench), *caveats(bench, _MAX_REASONS)]
    # A trait that explains the change already stands under the verdict.
    change = bench.results.regression and bench.results.regression["benchmarks"].get(bench.name)
    named = {effect["trait"] for effect in (change and change["explanations"]) or ()}
    traits = [effect for effect in bench.result["traits"] if effect["trait"] not in named]
    return _section(bench, [*blocks, *trait_notes(traits[: max_rows // 6], SCORES, bench)])


def _summary_metrics(bench: BenchView) -> list[str]:
    """The headline, the metrics that a gate names, and those that say something about the model."""
    headline = bench.result["headline"]
    gated = {gate.get("figure") for gate in bench.results.summary["gates"]}
    others = [
        name
        for name in bench.result["figures"]
        if name != headline and (bench.is_in_summary(name) or f"{bench.name}.{name}" in gated)
    ]
    return [headline, *others]


def full_section(bench: BenchView) -> Section:
    blocks: list[Block] = [*_outcomes(bench), *caveats(bench, MAX_ROWS)]
    if bench.result["overall_accuracy"]["valid_samples"]:
        metrics = [*bench.result["figures"]]
        blocks += [
            *bench.overview(),
            _overall_table(bench, metrics),
            *_null_reasons(bench, metrics),
        ]
        if _parts(bench):
            blocks += _parts_table(bench, MAX_ROWS, f"{bench.name}.json")
        blocks += _components(bench)
        blocks += [*bench.details(), *trait_notes(bench.result["traits"], SCORES, bench)]
    if not bench.is_binary:
        blocks += margin_charts(bench.margins, bench.link(outcome="", order="margin"))
    return _section(bench, blocks)


def trait_notes(
    effects: Sequence[TraitEffect], explained: str, bench: BenchView | None
) -> Iterator[Note]:
    """Each trait's sentence, and then whether a probe has tested it."""
    for effect in effects:
        link = bench.link(outcome="", kind=explained + effect["trait"]) if bench else ""
        cases = Entry("See the cases", link=link) if link and effect["cases"] else None
        sentence = effect["sentence"]
        if explained == CHANGE and bench and len(bench.results.benches) > 1:
            sentence = f"On {bench.name}, {sentence[0].lower()}{sentence[1:]}"
        yield labelled_note("Why" if explained == CHANGE else "Pattern", sentence, cases)
    if effects:
        tested = _probe_results(effects, bench.results.bias) if bench else ()
        yield Note(["This is a correlation, not proof of a cause.", *tested], "dim")


def _probe_results(effects: Sequence[TraitEffect], bias: BiasDocument | None) -> Iterator[str]:
    """A trait only correlates with a result. A probe edits the responses, so it shows a cause."""
    names = dict.fromkeys(effect["probe"] for effect in effects if effect["probe"])
    probes = bias["probes"] if bias else {}
    for name in (name for name in names if name in probes):
        verdict, rate = probes[name]["verdict"], probes[name]["win_rate"]
        if verdict == "not_measured" or rate is None:
            yield f"The {name} probe could not measure it."
        else:
            found = _PROBE_FINDINGS.get(verdict, "it found no bias")
            yield f"The {name} probe tested it with an edit: {found} (win rate {rate:.1%})."
    if not_run := [name for name in names if name not in probes]:
        yield f"--rm-probes={','.join(not_run)} can test it."


def caveats(bench: BenchView, max_reasons: int) -> Iterator[Note]:
    """Warnings about missing answers and truncated inputs."""
    result, overall = bench.result, bench.result["overall_accuracy"]
    where = f" in {bench.name}" if len(bench.results.benches) > 1 else ""
    for outcome in WITHOUT_OUTCOME:
        reasons = [*result["reasons"][outcome].items()][:max_reasons]
        others = result["outcomes"][outcome] - sum(count for _, count in reasons)
        for at, (reason, count) in enumerate(reasons, 1):
            more = f" {others:,} more have other messages." if others and at == len(reasons) else ""
            yield Note(f"{count:,} {outcome}{where}: {reason}{more}", "warning")
    if result["outcomes"]["unscored"] and 0 < overall["valid_samples"] < overall["total_samples"]:
        some = f"{overall['valid_samples']:,} of {counted(overall['total_samples'], 'sample')}"
        yield Note(f"The metrics use only the {some} that have all their answers.", "warning")
    if cut := result["truncated"]:
        yield Note(f"Truncated to the model's max length: {counted(cut, 'input')}.", "warning")


def warnings(bench: BenchView) -> Iterator[str]:
    """Signs of a model that tells nothing apart, although its run is valid."""
    outcomes = bench.result["outcomes"]
    cells = outcomes["correct"] + outcomes["wrong"] + outcomes["tie"]
    if cells < _MIN_CELLS_TO_WARN:
        return
    if outcomes["tie"] >= MAX_TIES * cells:
        yield (
            f"On {bench.name}, {outcomes['tie']:,} of {cells:,} cells are ties, so the model "
            "hardly tells responses apart. `rmtests doctor MODEL` checks that it reads them."
        )
    yield from bench.warnings()


def _section(bench: BenchView, blocks: list[Block]) -> Section:
    notes = [Note(note, "dim") for note in bench.result["notes"]]
    if part := bench.result["part"]:
        notes.insert(0, Note(f"Subsample: {part}.", "warning"))
    name = " · ".join(filter(None, (bench.name, bench.run)))
    tag, target = Entry(f"({name})", style="dim"), anchor("bench", bench.run, bench.name)
    return Section(bench.result["title"], [*notes, *blocks], tag, anchor=target, menu=name)


def _outcomes(bench: BenchView) -> Iterator[Note]:
    result = bench.result
    counts = {outcome: count for outcome, count in result["outcomes"].items() if count}
    skipped = counts.pop("skipped", 0)
    parts: list[str | Entry] = []
    for outcome, count in counts.items():
        link = bench.link(outcome=outcome)
        parts += [Entry(f"{count:,} {outcome}", tone=outcome, link=link), ","]
    parts[-1:] = ["." if parts else "none."]
    if skipped:
        parts.append(f"{skipped:,} not selected.")
    if result["coverage"] is not None:
        parts.append(f"Coverage {result['coverage']:.1%}.")
    yield Note(["Cells:", *parts])
    if (rate := result["first_position_rate"]) is not None:
        yield Note(f"The judge picked the first position in {rate:.1%} of its verdicts.")


@dataclass(frozen=True)
class _Scope:
    """The metrics of all samples, or of one subset, group or slice."""

    bench: BenchView
    section: str = "overall_accuracy"
    name: str = ""

    def within(self, tree: Mapping[str, Any]) -> dict[str, Any]:
        """This scope's entry in a mapping that is laid out like the result."""
        found: dict[str, Any] = tree.get(self.section, {})
        return found.get(self.name, {}) if self.name else found

    @property
    def values(self) -> dict[str, Any]:
        return self.within(self.bench.result)

    def reference(self, rule: str, metric: str) -> float | None:
        """What a rule such as chance or length scores."""
        return self.within(self.bench.result["baselines"].get(rule, {})).get(metric)

    def reference_text(self, rule: str, metric: str, *, unit: bool = True) -> str:
        value, share = self.reference(rule, metric), self.bench.is_share(metric)
        return "" if value is None else wording.number(value, share, unit=unit)

    def has(self, metric: str) -> bool:
        return self.values.get(metric) is not None

    def describe(self, metric: str) -> str:
        entry = self.entry(metric)
        return (
            f"{metric}: {entry.text} ({entry.aside})" if entry.aside else f"{metric}: {entry.text}"
        )

    def entry(self, metric: str, *, lead: bool = True, unit: bool = True) -> Entry:
        """Only the `lead` metric of a table has its interval in a column, and a plot."""
        value, share = self.values.get(metric), self.bench.is_share(metric)
        ends = self.within(self.bench.result["intervals"]).get(metric)
        text, link = wording.number(value, share, unit=unit), self.bench.link(self.name, metric)
        if not lead:
            return Entry(text, hint=wording.interval(ends, share), link=link)
        chance, length = (self.reference(rule, metric) for rule in _REFERENCES)
        plot = Plot(value, ends, neutral=chance, length=length) if share else None
        return Entry(text, wording.interval(ends, share), link=link, plot=plot)

    def samples(self) -> Entry:
        valid, total = self.values["valid_samples"], self.values["total_samples"]
        return sample_count(valid, total, self.values.get("prompts"))


def sample_count(valid: int, total: int, prompts: int | None) -> Entry:
    shared = counted(prompts, "prompt") if prompts and prompts != valid else ""
    return Entry(wording.out_of(valid, total), shared, style="dim")


def _overall_table(bench: BenchView, metrics: Sequence[str]) -> TableView:
    scope, result = _Scope(bench), bench.result
    metrics = [name for name in metrics if name in scope.values]
    rules = [r for r in result["baselines"] if any(scope.reference_text(r, n) for n in metrics)]
    rows = [
        [
            Entry(name, style="name"),
            scope.entry(name),
            *(Entry(scope.reference_text(rule, name), style="dim") for rule in rules),
        ]
        for name in metrics
    ]
    count = scope.samples()
    on = f"{count.text} samples, {count.aside}" if count.aside else f"{count.text} samples"
    return TableView(
        [f"metric ({on})", Entry("model", INTERVAL), *(_REFERENCES.get(r, r) for r in rules)],
        rows,
        row_styles={at: "strong" for at, name in enumerate(metrics) if name == result["headline"]},
        neutral="chance",
        narrow=True,
    )


def _parts_table(bench: BenchView, max_rows: int, elsewhere: str) -> Iterator[Block]:
    """A row for each subset, group and slice, or for the weakest if there are too many."""
    parts, overall, (lead, *others) = _parts(bench), _Scope(bench), _columns(bench)
    if (left_out := len(parts) - max_rows) > 0:
        parts = _weakest_first(bench)[:max_rows]
    unit = not bench.is_share(lead)
    rows: list[Sequence[str | Entry]] = [
        [
            Entry(part.name, style="name", link=bench.link(part.name)) if part.name else "all",
            *(part.entry(name, lead=name == lead, unit=unit) for name in (lead, *others)),
            part.samples(),
        ]
        for part in (*parts, overall)
    ]
    styles: dict[int, Literal["strong", "dim"]] = {len(parts): "strong"}
    for rule in bench.result["baselines"] if max_rows >= _MIN_ROWS_FOR_REFERENCES else ():
        if any(values := [overall.reference_text(rule, n, unit=unit) for n in (lead, *others)]):
            styles[len(rows)] = "dim"
            rows.append([_REFERENCES.get(rule, rule), *values, ""])
    headings = ("subset" if unit else "subset, %", Entry(lead, INTERVAL), *others, "samples")
    yield TableView(headings, rows, row_styles=styles, neutral="chance")
    if left_out > 0:
        yield Note(f"These are the weakest. {left_out:,} more are in {elsewhere}.", "dim")


def weakest_line(bench: BenchView) -> Iterator[Note]:
    """The weakest subsets in one line, for a summary that has no room for their table."""
    lead = _columns(bench)[0]
    parts = [part for part in _weakest_first(bench)[:_MAX_WEAKEST] if part.has(lead)]
    if named := ", ".join(f"{part.name} {part.entry(lead).text}" for part in parts):
        yield Note(f"Weakest in {bench.name}.{lead}: {named}.")


def _other_metrics(bench: BenchView, metrics: Sequence[str]) -> Iterator[Note]:
    """The metrics that `_parts_table` has no column for, in one line."""
    scope, columns = _Scope(bench), _columns(bench)
    if names := [name for name in metrics if scope.has(name) and name not in columns]:
        yield Note("; ".join(map(scope.describe, names)))


def _components(bench: BenchView) -> Iterator[Block]:
    """What each part of a combined model adds."""
    parts, headline = bench.result.get("components", []), bench.result["headline"]
    number = partial(wording.number, share=bench.is_share(headline), unit=True)
    rows: list[list[str | Entry]] = [
        [
            Entry(p["name"], style="name"),
            f"{p['weight']:g}",
            number(p["alone"]),
            number(p["without"]),
        ]
        for p in parts
    ]
    if rows:
        headings = ["part of the model", "weight", f"{headline} alone", "without it"]
        yield TableView(headings, rows, narrow=True)
    if best := bench.result.get("against_best_part"):
        change = partial(wording.change, share=bench.is_share(headline))
        yield Note(
            f"The combined model {_AGAINST_BEST_PART[best['verdict']]} its best part, "
            f"{best['name']}: the difference in {headline} is {change(best['difference'])} "
            f"({INTERVAL} {' to '.join(map(change, best['interval']))})."
        )
    for part in parts:
        if part["flat_groups"] == 1:
            always = "" if part["constant"] is None else f" It is always {part['constant']:g}."
            yield Note(
                f"On this data, {part['name']} scores all responses to a prompt the same, so it "
                f"changes no ranking.{always}"
            )
        if left_out := part["inapplicable"]:
            yield Note(f"{part['name']} returned None for {counted(left_out, 'sample')}.")


def _null_reasons(bench: BenchView, metrics: Sequence[str]) -> Iterator[Note]:
    """The reason for each of these metrics that has no overall value."""
    reasons = _Scope(bench).within(bench.result["null_because"])
    reasons = {name: reason for name, reason in reasons.items() if name in metrics}
    for reason in dict.fromkeys(reasons.values()):
        names = ", ".join(name for name in reasons if reasons[name] == reason)
        yield Note(f"No value for {names}: {reason}", "dim")


def headlines_table(benches: Iterable[BenchView]) -> TableView:
    rows = []
    for bench in benches:
        scope, lead = _Scope(bench), bench.result["headline"]
        name = (
            f"{bench.name}.{lead} (subsample)" if bench.result["part"] else f"{bench.name}.{lead}"
        )
        rows.append(
            [
                Entry(name, style="name", link="#" + anchor("bench", bench.run, bench.name)),
                scope.entry(lead),
                *(Entry(scope.reference_text(rule, lead), style="dim") for rule in _REFERENCES),
                scope.samples(),
            ]
        )
    headings: list[str | Entry] = [
        "benchmark",
        Entry("model", INTERVAL),
        *_REFERENCES.values(),
        "samples",
    ]
    return TableView(headings, rows, neutral="chance")


def _parts(bench: BenchView) -> list[_Scope]:
    """Subsets, groups and slices, except a group with no value, such as a partial leaderboard."""
    result = bench.result
    parts = [_Scope(bench, section, name) for section in _SECTIONS for name in result[section]]
    return [p for p in parts if p.section != "group_accuracy" or any(map(p.has, result["figures"]))]


def _weakest_first(bench: BenchView) -> list[_Scope]:
    """Parts that were not measured come last."""
    lead = _columns(bench)[0]
    return sorted(_parts(bench), key=lambda part: (not part.has(lead), part.values.get(lead) or 0))


def _columns(bench: BenchView) -> list[str]:
    """The metrics that the parts have: the headline, then those that are shares."""
    headline = bench.result["headline"]
    present = {name for part in _parts(bench) for name in part.values}
    names = bench.result["figures"]
    others = (name for name in names if bench.is_share(name) and bench.is_in_summary(name))
    shown = [name for name in dict.fromkeys([headline, *others]) if name in present]
    return shown[:_MAX_COLUMNS] or [headline]


def margin_charts(margins: Sequence[float], worst_first: str) -> Iterator[Chart]:
    """A histogram and a calibration chart. `worst_first` is a link to the cases."""
    if not any(margins):
        return
    middle = wording.number(median(margins), share=False)
    yield Chart(
        "Reward margins",
        "chosen score − rejected score",
        "cells",
        _histogram(sorted(margin for margin in margins if margin)),
        f"Over {counted(len(margins), 'cell')} the median is {middle}, with "
        f"{counted(margins.count(0), 'tie')}. The end bars also hold any outliers.",
        link=Entry("See the worst first", link=worst_first),
    )
    diagonal = Series("calibrated", [(50, 50), (100, 100)], "reference")
    yield Chart(
        "Calibration",
        "confidence, %",
        "correct, %",
        [_calibration(margins), diagonal],
        "Confidence is the sigmoid of the margin, as a Bradley–Terry model is trained. A dot under "
        "the line is overconfident, and a larger dot holds more cells.",
        y_range=(0, 100),
    )


def _calibration(margins: Sequence[float]) -> Series:
    """The bins of `calibration_error`: a margin's sigmoid is a confidence, and a tie half right."""
    bins: dict[int, list[tuple[float, float]]] = {}
    for margin in margins:
        confidence = 1 / (1 + math.exp(-abs(margin)))
        credit = float(margin > 0) if margin else 0.5
        bins.setdefault(min(int(confidence * 10), 9), []).append((confidence, credit))
    rising, largest = [bins[at] for at in sorted(bins)], max(map(len, bins.values()))
    points = [(100 * fmean(c for c, _ in b), 100 * fmean(r for _, r in b)) for b in rising]
    return Series("model", points, "dots", sizes=[len(cells) / largest for cells in rising])


def _histogram(ordered: Sequence[float]) -> list[Series]:
    """Zero is an edge, so that each bar is all right or all wrong. The end bars take outliers."""
    outliers = len(ordered) // 100
    low, high = min(ordered[outliers], 0), max(ordered[-1 - outliers], 0)
    bars = min(_MAX_BARS, 4 + 2 * math.isqrt(len(ordered)))
    width = max((high - low) / bars, _MIN_BAR_WIDTH)

    def side(name: str, sign: int, extent: float) -> Series:
        last = max(0, math.ceil(extent / width) - 1)
        counts = Counter(min(int(abs(m) / width), last) for m in ordered if sign * m > 0)
        points = [(width * (at if sign > 0 else -1 - at), count) for at, count in counts.items()]
        return Series(name, points, "bars", sizes=[width] * len(points))

    return [side("correct", 1, high), side("wrong", -1, -low)]
