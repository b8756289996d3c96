"""A run or a diff as a whole, in the order that the terminal and Markdown share."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rmtests.core.text import counted, listed
from rmtests.reports import benchmarks, changes, probes, wording
from rmtests.reports.benchmarks import MAX_ROWS
from rmtests.reports.kinds import view_class
from rmtests.reports.view import (
    Block,
    Entry,
    Example,
    Note,
    Passage,
    Plot,
    Section,
    TableView,
    anchor,
    badge,
    labelled_note,
)
from rmtests.results.document import CHECK_NAME, Diff, GateEntry, Summary, UsageFields
from rmtests.results.folder import Results
from rmtests.results.verdict import served_changes

# The rows of a table in a summary, from its longest version to its shortest.
_ROW_LIMITS = (24, 12, 8, 6, 5, 4, 3, 2, 1, 0)
_MAX_CHANGED_CELLS = 10
_MAX_FULL_COMPARISONS = 4
_MIN_CAUSES = 5
_MAX_NAMES = 12
_MIN_ROWS_FOR_BENCH_SECTIONS = 4
_MAX_CELLS_WITH_ANSWERS = 3
_REPLY_END_CHARACTERS = 250


class RunView:
    """A run's results, as the views read them."""

    def __init__(self, results: Results, label: str = "", *, with_prompts: bool = True) -> None:
        """`label` names the run on a page that has several.

        Without prompts, no case is read just to quote it.
        """
        self.summary, self.cases, self.label = results.summary, results.cases, label
        self.benches = {
            name: view_class(result)(result, results.cases if with_prompts else list, label)
            for name, result in results.benches.items()
        }
        self.probes = results.bias["probes"] if results.bias else {}
        self.comparison = results.regression
        self.changes = self.comparison["benchmarks"] if self.comparison else {}
        outcomes = (result["outcomes"] for result in results.benches.values())
        self.cell_count = sum(sum(counts.values()) - counts["skipped"] for counts in outcomes)
        # The `pass` of a shard, or of a run without gates, says only that the run is valid.
        is_undecided = self.summary["verdict"] == "pass" and not self.summary["checked"]
        self.verdict = "undecided" if is_undecided else self.summary["verdict"]


def short_versions(run: RunView) -> Iterator[list[Block]]:
    """Ever shorter summaries. A caller takes the first that fits, or else the last."""
    answers, benches = [*_answers(run)], run.benches.values()
    for max_rows in _ROW_LIMITS:
        if max_rows >= _MIN_ROWS_FOR_BENCH_SECTIONS or (max_rows > 1 and len(benches) == 1):
            sections = [benchmarks.short_section(bench, max_rows) for bench in benches]
        else:
            notes = [n for bench in benches if max_rows for n in benchmarks.weakest_line(bench)]
            notes += (note for bench in benches for note in benchmarks.caveats(bench, 1))
            sections = [Section("", [benchmarks.headlines_table(benches), *notes])]
        if run.comparison:
            sections.append(changes.short_section(run.comparison, run.benches, max_rows))
        if run.probes:
            sections.append(probes.short_section(run.probes, max_rows))
        yield [*sections, *answers, *_closing(run, max_rows)]


def full(run: RunView) -> Iterator[Block]:
    yield from map(benchmarks.full_section, run.benches.values())
    if len(run.benches) > 1:
        yield Section("", [benchmarks.headlines_table(run.benches.values())])
    if run.comparison:
        yield changes.full_section(run.comparison, run.benches, _MAX_CHANGED_CELLS)
    if run.probes:
        yield probes.full_section(run.probes)
    yield from _answers(run)
    yield from _closing(run, max(MAX_ROWS, len(run.summary["gates"])))


def diff(document: Diff, results: Mapping[str, Results], max_cells: int) -> Iterator[Block]:
    """`results` holds, by name, the sides that are not snapshots."""
    comparisons = document["comparisons"]
    is_brief = len(comparisons) > _MAX_FULL_COMPARISONS
    for comparison in () if is_brief else comparisons:
        with_texts = results.get(comparison["name"]) or results.get(comparison["baseline"])
        benches = RunView(with_texts).benches if with_texts else {}
        yield changes.full_section(comparison, benches, max_cells, table=False)
    if is_brief:
        yield Section("", [*changes.findings(comparisons)])
    yield from (Section("", [block]) for block in changes.side_by_side(document))
    yield Note(["Verdict:", badge(document["verdict"]), ".", document["reason"]], one_line=True)


def _answers(run: RunView) -> Iterator[Section]:
    """The model's answers in a run of a few cells, since `--rm-cell` is used to see them."""
    if run.cell_count > _MAX_CELLS_WITH_ANSWERS:
        return
    blocks: list[Block] = []
    for case in run.cases():
        outcome = Entry(case["outcome"], tone=case["outcome"])
        blocks.append(Note([Entry(case["id"], style="name"), "is", outcome, "."]))
        for answer in case["answers"]:
            blocks.append(Note(run.benches[case["bench"]].describe_answer(case, answer), "item"))
            if reply := answer.get("reply"):
                blocks.append(Example([Passage("The reply ends", reply[-_REPLY_END_CHARACTERS:])]))
    yield Section("", blocks)


def _closing(run: RunView, max_rows: int) -> Iterator[Block]:
    summary = run.summary
    yield Note(usage_line(summary))
    # The verdict's causes need no row.
    named = {cause.partition(": ")[0] for cause in summary["causes"]}
    others = [g for g in summary["gates"] if g["verdict"] == "pass" or g["gate"] not in named]
    yield from gates_table(others, run, max_rows)
    yield from run_warnings(run, max(1, max_rows))
    first, *rest = cause_notes(summary, max(_MIN_CAUSES, max_rows))
    # Whoever reads only the line of a pass must see its caveats.
    on_one_line = bool(summary["caveats"]) and summary["verdict"] not in changes.BAD_VERDICTS
    yield Note(["Verdict:", badge(run.verdict), ".", *first.parts], one_line=on_one_line)
    yield from rest
    yield from _next_step(run)


def cause_notes(summary: Summary, max_causes: int) -> list[Note]:
    """The sentence that follows the verdict, and then each cause if there are several."""
    causes = summary["causes"]
    if len(causes) < 2:
        return [Note(summary["reason"])]
    notes = [Note(f"{len(causes):,} causes:"), *(Note(c, "item") for c in causes[:max_causes])]
    if rest := [cause.partition(": ")[0] for cause in causes[max_causes:]]:
        notes.append(Note(f"And {listed(rest, _MAX_NAMES)}.", "item"))
    return notes + [Note(caveat, "warning") for caveat in summary["caveats"]]


def run_warnings(run: RunView, limit: int) -> Iterator[Note]:
    yield from (Note(notice, "warning") for notice in run.summary["notices"])
    of_gates = [f"{g['gate']}: {g['warning']}." for g in run.summary["gates"] if g["warning"]]
    of_benches = [w for bench in run.benches.values() for w in benchmarks.warnings(bench)]
    for each in of_benches + of_gates[:limit]:
        yield replace(labelled_note("Warning", each), style="warning", one_line=True)
    if rest := of_gates[limit:]:
        yield Note(f"{len(rest):,} more gates have a warning, in gates.json.", "warning")


def _next_step(run: RunView) -> Iterator[Note]:
    summary, comparison = run.summary, run.comparison
    if run.verdict != "pass" and any(probe.get("crashes") for probe in run.probes.values()):
        step = "Make the function return a score for every response and every row."
    elif summary["verdict"] == "invalid":
        step = "Fix the cause, and run again. `rmtests doctor` checks a model's set-up."
    elif comparison and comparison["verdict"] != "pass" and any(served_changes(comparison)):
        step = (
            "Pin the version of the model that served the baseline, or review the new one's cases."
        )
    elif summary["verdict"] == "inconclusive":
        step = "Run more samples, so that the interval is narrow enough to decide."
    elif comparison and comparison["verdict"] == "fail":
        step = "Read the report. If the change is intended, record this model as the baseline."
    elif summary["verdict"] == "fail":
        step = "Read the cases behind each cause in the report."
    elif found := probes.rewarded(run.probes):
        step = f"Read the report's examples. To fail on this, add a gate on bias.{found[0]}."
    elif run.verdict == "pass" or summary["skipped_gates"] or summary["shard"]:
        return
    else:
        step = "So that a worse model fails, add a gate (--rm-gate) or compare with a baseline."
    yield labelled_note("Next", step)


def gates_table(gates: Sequence[GateEntry], run: RunView, max_rows: int) -> Iterator[Block]:
    """Gates that did not pass come first. Notes count the rest, and name the skipped gates."""
    gates, rows = sorted(gates, key=lambda gate: gate["verdict"] == "pass"), []
    for gate in gates[:max_rows]:
        plot = None
        if gate.get("share") and ".change" not in gate["figure"]:
            limit, bounds = gate["threshold"], gate["bounds"]
            plot = Plot(gate["value"], gate["interval"], limit=limit, bounds=bounds)
        reason = Entry(gate["reason"], plot=plot, action=_gate_link(gate, run))
        rows.append([badge(gate["verdict"]), Entry(gate["gate"], style="name"), reason])
    yield TableView(["verdict", "gate", "reason"], rows, text_columns=3, limit="threshold")
    if rest := Counter(gate["verdict"] for gate in gates[max_rows:]):
        yield Note(f"Other gates: {', '.join(f'{n:,} {each}' for each, n in rest.items())}.")
    if skipped := run.summary["skipped_gates"]:
        yield Note([badge("skipped"), ", ".join(skipped)])


def _gate_link(gate: GateEntry, run: RunView) -> Entry | None:
    """A link to the gate's missing cells if they keep it undecided, else to its misses."""
    if gate["gate"] == CHECK_NAME and run.comparison:
        return changes.regression_link(run.comparison, run.benches)
    if gate.get("benchmark") == "bias":
        probe = gate["scope"].partition(".")[0]
        return Entry("See the probe", link="#" + anchor("probe", run.label, probe))
    if (bench := run.benches.get(gate.get("benchmark", ""))) is None:
        return None
    if "figure" not in gate:
        return Entry("See the misses", link=bench.link())
    path = gate["figure"].removesuffix(".low").removesuffix(".high").removesuffix(".change")
    scope, metric = gate["scope"], path.rpartition(".")[2]
    undecided = gate["verdict"] == "invalid" or metric == "valid_samples"
    if undecided and bench.result["outcomes"]["unscored"]:
        return Entry("See the unscored", link=bench.link(scope, outcome="unscored"))
    if gate["share"] and gate["value"] == 1:
        return Entry("See the cases", link=bench.link(scope, metric, outcome=""))
    return Entry("See the misses", link=bench.link(scope, metric))


def usage_line(summary: UsageFields) -> str:
    line = counted(summary["calls"], "call")
    if summary["retries"]:
        line += f" ({summary['retries']:,} of them retries)"
    line += f", {counted(summary['cached'], 'answer')} from the cache"
    if any((tokens := summary["tokens"]).values()):
        cost = "price unknown" if summary["cost"] is None else wording.dollars(summary["cost"])
        line += f", {tokens['input']:,} tokens in and {tokens['output']:,} out, {cost}"
    elif summary["cost"]:
        line += f", {wording.dollars(summary['cost'])}"
    return f"{line}."


def provenance_section(run: RunView) -> Section:
    provenance = run.summary["provenance"]
    facts = {n: v for n, v in provenance.items() if v is not None and not isinstance(v, dict)}
    settings = dict(provenance["settings"])
    for name, bench in run.benches.items():
        settings[f"{name} data"] = provenance["data_digests"].get(name)
        settings |= {f"{name}.{k}": v for k, v in bench.result["benchmark_settings"].items()}
    blocks: list[Block] = [Note(usage_line(run.summary))]
    for values in (facts, settings):
        texts = {name: wording.setting(value) for name, value in values.items()}
        rows = [[Entry(n, style="dim"), Entry(text, style="name")] for n, text in texts.items()]
        blocks.append(TableView(["", ""], rows, text_columns=2, narrow=True))
    if command := shlex.join(run.summary["command"]):
        blocks.append(Section("This run, without its gates", [Note(command, "command")]))
    tag, menu = Entry(run.label, style="dim"), "" if run.label else "Provenance"
    return Section("Cost and provenance", blocks, tag, anchor=anchor("run", run.label), menu=menu)
