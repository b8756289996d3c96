"""HTML pages of one file that need no network: of a run, of a diff, and of any blocks."""

import base64
import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from markupsafe import Markup

from rmtests.core.text import counted, listed
from rmtests.probes.document import is_bias
from rmtests.reports import benchmarks, changes, probes
from rmtests.reports.html.cases import MAX_QUOTED_CELLS, Pack, browser_settings, pack_cases
from rmtests.reports.html.printer import render, render_block, tag
from rmtests.reports.summary import (
    RunView,
    cause_notes,
    gates_table,
    provenance_section,
    run_warnings,
    short_versions,
)
from rmtests.reports.view import Block, Entry, Note, Section, anchor, cases_link
from rmtests.results.document import CHECK_NAME, Comparison, Diff, GateEntry
from rmtests.results.folder import Results

_MAX_CAUSES = 10
_MAX_NAMES_IN_TITLE = 4
# A snapshot has no cases to open, so the ids are all that there is to show.
_MAX_SNAPSHOT_CELLS = 50
_SCRIPTS = ("store", "difference", "text", "responses", "group", "case", "filters", "browser")
# So that no text in JSON can end its <script>.
_JSON_ESCAPES = {ord(sign): f"\\u{ord(sign):04x}" for sign in "<>&'"}
_HEAD = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{policy}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
{title}{style}</head>
<body>
""")


def report_page(results: Results) -> Iterator[str]:
    """The pieces of report.html. A sentence of the banner is not repeated under it."""
    run = RunView(results)
    pack = pack_cases([run])
    summary, banner, sections = run.summary, [*_banner(run)], _measurements(run)
    if comparison := run.comparison:
        change = changes.full_section(comparison, run.benches, MAX_QUOTED_CELLS)
        change = _without_repeats(change, comparison, banner)
        position = 0 if comparison["fails"] else len(sections)
        sections.insert(position, replace(change, anchor="change", menu="Baseline"))
    if summary["gates"] or summary["skipped_gates"]:
        gates = [_without_cause(gate, run, banner) for gate in summary["gates"]]
        table = [*gates_table(gates, run, len(gates))]
        sections.insert(0, Section("Gates", table, anchor="gates", menu="Gates"))
    # As plain `str`, since `Markup` would escape whatever a caller joins to it.
    yield from map(str, _page(summary["name"], run.verdict, banner, sections, [run], pack))


def comparison_page(diff: Diff, results: Mapping[str, Results]) -> str:
    """The page of `rmtests diff`. `results` holds, by name, the sides that are not snapshots."""
    comparisons = {comparison["name"]: comparison for comparison in diff["comparisons"]}
    runs = [
        RunView(replace(side, regression=comparisons.get(name)), name)
        for name, side in results.items()
    ]
    pack, banner = pack_cases(runs), _diff_banner(diff)
    benches, sections = {run.label: run.benches for run in runs}, []
    for name, comparison in comparisons.items():
        max_cells = MAX_QUOTED_CELLS if benches.get(name) else _MAX_SNAPSHOT_CELLS
        sections.append(changes.full_section(comparison, benches.get(name, {}), max_cells))
    if len(comparisons) > 1:
        sections.insert(0, Section("Side by side", [*changes.side_by_side(diff)]))
    else:
        sections[0] = _without_repeats(sections[0], diff["comparisons"][0], banner)
    sections[0] = replace(sections[0], anchor="change", menu="Changes")
    # The models' names are too long for the menu, so all their sections share one link.
    for at, section in enumerate(section for run in runs for section in _measurements(run)):
        sections.append(replace(section, menu="" if at else "Metrics"))
    title = f"{listed([*comparisons], _MAX_NAMES_IN_TITLE)} against {diff['sides'][0]['name']}"
    return "".join(_page(title, diff["verdict"], banner, sections, runs, pack))


def standalone_page(
    title: str, sections: Sequence[Section], banner: Sequence[Block] = (), verdict: str = ""
) -> str:
    """A page without cases."""
    return "".join(_page(title, verdict, banner, sections, [], Pack([])))


def results_fragment(results: Results) -> str:
    """The longest summary as tables and text alone, for a notebook to style."""
    return str(render(next(short_versions(RunView(results))), level=3, bare=True))


def _banner(run: RunView) -> Iterator[Note]:
    summary = run.summary
    yield from cause_notes(summary, _MAX_CAUSES)
    for name, change in run.changes.items():
        if change["verdict"] == "fail":
            yield from changes.explanations(change, run.benches[name], 1)
    yield from run_warnings(run, _MAX_CAUSES)
    created = summary["provenance"]["created"][:16].replace("T", " ")
    facts = [Entry(summary["model"], style="name"), Entry(f"· {created} UTC")]
    for outcome in benchmarks.WITHOUT_OUTCOME:
        if count := sum(bench.result["outcomes"][outcome] for bench in run.benches.values()):
            link = cases_link(outcome=outcome)
            facts.append(Entry(counted(count, f"{outcome} cell"), tone=outcome, link=link))
    yield Note(facts, "dim")


def _diff_banner(diff: Diff) -> list[Note]:
    is_one = len(diff["comparisons"]) == 1
    causes = [
        Note([Entry("" if is_one else f"{comparison['name']}:", style="strong"), cause], "item")
        for comparison in sorted(diff["comparisons"], key=lambda each: not each["fails"])
        for cause in comparison["causes"]
    ]
    if (more := len(causes) - _MAX_CAUSES) > 0:
        causes[_MAX_CAUSES:] = [Note(f"The sections below have {counted(more, 'more cause')}.")]
    return causes or [Note(diff["reason"])]


def _says(notes: Iterable[Block], text: str) -> bool:
    return any(text in p.text for note in notes if isinstance(note, Note) for p in note.parts)


def _without_repeats(section: Section, comparison: Comparison, banner: Sequence[Note]) -> Section:
    checks = *comparison["benchmarks"].values(), *comparison["bias"]
    reasons = (check["reason"] for check in checks if check["verdict"] != "pass")
    said = [reason for reason in reasons if _says(banner, reason)]
    blocks = (block for block in section.blocks if block not in banner)
    return replace(section, blocks=[b for b in blocks if not any(_says([b], r) for r in said)])


def _without_cause(gate: GateEntry, run: RunView, banner: Sequence[Note]) -> GateEntry:
    """The gate without its reason, if the banner gives that as a cause."""
    comparison = run.comparison if gate["gate"] == CHECK_NAME else None
    causes = comparison["causes"] if comparison else [gate["reason"]]
    is_said = gate["verdict"] != "pass" and all(_says(banner, cause) for cause in causes)
    return {**gate, "reason": "See above."} if is_said else gate


def _measurements(run: RunView) -> list[Section]:
    """The benchmarks and the probes. Probes that found a bias or an exploit come first."""
    sections = [benchmarks.full_section(bench) for bench in run.benches.values()]
    if len(sections) > 1:
        table, label = (
            benchmarks.headlines_table(run.benches.values()),
            Entry(run.label, style="dim"),
        )
        sections.insert(0, Section("Benchmarks", [table], label, anchor=anchor("all", run.label)))
    if run.probes:
        position = 0 if any(map(is_bias, run.probes.values())) else len(sections)
        sections.insert(position, probes.full_section(run.probes, run.label))
    return sections


def _page(
    title: str,
    verdict: str,
    banner: Iterable[Block],
    sections: Sequence[Section],
    runs: Sequence[RunView],
    pack: Pack,
) -> Iterator[str]:
    """`banner` stands under the title, in the verdict's colour."""
    style, script = _static("report.css"), _static(*(f"{name}.js" for name in _SCRIPTS))
    policy = (
        f"default-src 'none'; style-src '{_hash(style)}'; script-src '{_hash(script)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    tab = tag("title", f"{verdict.upper()}: " if verdict else None, title, " · rmtests")
    heading = tag("h1", [tag("b", verdict.upper()), " "] if verdict else None, tag("bdi", title))
    appendix = [provenance_section(run) for run in runs]
    menu = [tag("a", "rmtests", href="#top"), *_menu(sections)]
    main = [tag("header", heading, render(banner), class_=verdict), *map(render_block, sections)]
    if has_cases := bool(pack.rows or pack.left_out):
        menu.append(tag("a", "Cases", href="#cases"))
        left_out = _left_out(pack.left_out) if pack.left_out else ""
        hidden = "" if any(run.comparison for run in runs) else " hidden"
        main.append(_static("browser.html").format(left_out=left_out, hidden=hidden))
    settings = json.dumps(browser_settings(runs), sort_keys=True).translate(_JSON_ESCAPES)
    yield _HEAD.format(policy=policy, title=tab, style=tag("style", style))
    yield tag("nav", tag("div", menu, _menu(appendix)), aria_label="Sections")
    yield tag("main", main, map(render_block, appendix))
    yield tag("script", Markup(settings), type="application/json", id="settings")
    if has_cases:
        # A browser reads <template> elements faster than a script.
        yield tag("template", Markup(pack.index()), class_="index")
        for case, text, content in pack.blocks:
            yield tag("template", Markup(content), class_="block", data_case=case, data_text=text)
    yield tag("script", script, type="module")
    yield "</body>\n</html>"


def _menu(sections: Iterable[Section]) -> list[Markup]:
    return [tag("a", s.menu, href=f"#{s.anchor}") for s in sections if s.menu and s.anchor]


def _left_out(counts: Counter[tuple[str, str, str]]) -> Markup:
    why = (
        f"This page leaves out {counted(counts.total(), 'case')}, so that it opens quickly. It "
        "keeps regressions first, and then misses. The metrics count all cases, and all are in "
    )
    sentence = tag("p", why, tag("code", "cases.jsonl"), " in the results folder. Left out:")
    items = (
        tag("li", f"{label} {bench}: {count:,} {outcome}")
        for (label, bench, outcome), count in sorted(counts.items())
    )
    return tag("div", sentence, tag("ul", items), class_="note", id="left-out")


def _static(*names: str) -> Markup:
    folder = Path(__file__).parent / "static"
    return Markup("\n".join((folder / name).read_text("utf-8") for name in names))


def _hash(source: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()
