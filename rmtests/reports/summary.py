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
        seen = results if with_prompts else replace(results, cases=list)
        self.benches = {
            name: view_class(result)(result, seen, label)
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
    """Ever shorter summaries, each with the verdict first. A caller takes the first that fits."""
    answers, benches = [*_answers(run)], run.benches.values()
    for max_rows in _ROW_LIMITS:
        if max_rows >= _MIN_ROWS_FOR_BENCH_SECTIONS or (max_rows > 1 and len(benches) == 1):
            sections = [benchmarks.short_section(bench, max_rows) for bench in benches]
        else:
            notes = [n for bench in benches if max_rows for n in benchmarks.weakest_line(bench)]
            notes += (note for bench in benches for note in benchmarks.caveats(bench, 1))
            sections = [Section("", [benchmarks.headlines_table(benches), *notes])]
        # In an invalid run, the numbers would look like a regression, and probes repeat its error.
        is_valid = not run.summary["problems"]
        if run.comparison and is_valid:
            sections.append(changes.short_section(run.comparison, run.benches, max_rows))
        if run.probes and is_valid:
            sections.append(probes.short_section(run.probes, max_rows))
        opening = _verdict(run, max_rows, max_explanations=max(1, max_rows // 4))
        gates = _gates(run, max_rows, passed_as_rows=False)
        yield [*opening, *sections, *answers, *gates, Note(usage_line(run.summary))]


def full(run: RunView) -> Iterator[Block]:
    """Everything, with the verdict last, where it stays on the screen."""
    yield from map(benchmarks.full_section, run.benches.values())
    if len(run.benches) > 1:
        yield Section("", [benchmarks.headlines_table(run.benches.values())])
    if run.comparison:
        yield changes.full_section(run.comparison, run.benches, _MAX_CHANGED_CELLS)
    if run.probes:
        yield probes.full_section(run.probes)
    yield from _answers(run)
    max_rows = max(MAX_ROWS, len(run.summary["gates"]))
    yield from _gates(run, max_rows, passed_as_rows=True)
    yield Note(usage_line(run.summary))
    yield from _verdict(run, max_rows, max_explanations=0)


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


def _verdict(run: RunView, max_rows: int, max_explanations: int) -> Iterator[Note]:
    """The verdict, its causes, the traits that explain a change, one next step, and warnings."""
    summary = run.summary
    first, *rest = cause_notes(summary, max(_MIN_CAUSES, max_rows))
    # Whoever reads only the line of a pass must see its caveats.
    on_one_line = bool(summary["caveats"]) and summary["verdict"] not in changes.BAD_VERDICTS
    yield Note(["Verdict:", badge(run.verdict), ".", *first.parts], one_line=on_one_line)
    yield from rest
    for name, change in run.changes.items():
        if change["verdict"] != "pass":
            notes = [*changes.explanations(change, run.benches[name], max_explanations)]
            yield from notes if max_rows else notes[:1]
    if step := _next_step(run):
        yield labelled_note("Next", step)
    yield from run_warnings(run, max(1, max_rows))


def _gates(run: RunView, max_rows: int, *, passed_as_rows: bool) -> Iterator[Block]:
    # The verdict names its causes, and the comparison has a section of its own.
    shown = {CHECK_NAME, *(cause.partition(": ")[0] for cause in run.summary["causes"])}
    passed = [g for g in run.summary["gates"] if g["verdict"] == "pass"]
    rows = [g for g in run.summary["gates"] if g["verdict"] != "pass" and g["gate"] not in shown]
    if passed_as_rows:
        rows += passed
    elif names := listed([gate["gate"] for gate in passed], _MAX_NAMES):
        yield labelled_note("Gates that passed", f"{names}.")
    yield from gates_table(rows, run, max_rows)


def cause_notes(summary: Summary, max_causes: int) -> list[Note]:
    """The sentence that follows the verdict, and then each cause if there are several."""
    causes = summary["causes"]
    if len(causes) < 2:
        return [Note(summary["reason"])]
    notes = [Note(f"{len(causes):,} causes:"), *(Note(c, "item") for c in causes[:max_causes])]
    if rest := [cause.partition(": ")[0] for cause in causes[max_causes:]]:
        notes.append(Note(f"Also: {listed(rest, _MAX_NAMES)}.", "item"))
    return notes + [Note(caveat, "warning") for caveat in summary["caveats"]]


def run_warnings(run: RunView, limit: int) -> Iterator[Note]:
    yield from (Note(notice, "warning") for notice in run.summary["notices"])
    of_gates = [f"{g['gate']}: {g['warning']}." for g in run.summary["gates"] if g["warning"]]
    of_benches = [w for bench in run.benches.values() for w in benchmarks.warnings(bench)]
    for each in of_benches + of_gates[:limit]:
        yield replace(labelled_note("Warning", each), style="warning", one_line=True)
    if rest := of_gates[limit:]:
        yield Note(f"{len(rest):,} more gates have a warning, in gates.json.", "warning")


def _next_step(run: RunView) -> str | None:
    """None if there is nothing to do, or if the verdict's causes already say what."""
    summary, comparison = run.summary, run.comparison
    failed = [gate["gate"] for gate in summary["gates"] if gate["verdict"] == "fail"]
    if run.verdict != "pass" and any(probe.get("crashes") for probe in run.probes.values()):
        return "Make the function return a score for every response and every row."
    if run.verdict == "invalid":
        if any(any(bench.result["reasons"].values()) for bench in run.benches.values()):
            return "Fix the error that left cells without an answer, and run again."
        return None
    if comparison and comparison["verdict"] != "pass" and any(served_changes(comparison)):
        return "Pin the model version that served the baseline, or review the new version's cases."
    if run.verdict == "inconclusive":
        return _step_to_decide(run)
    if comparison and failed == [CHECK_NAME] and "/" not in (name := comparison["baseline"]):
        return (
            "Open the report to see what got worse. If that is intended, replace the baseline: "
            f"run with --rm-name {shlex.quote(name)} --rm-snapshot-update and no --rm-baseline."
        )
    if failed and all(gate.startswith("bias.") for gate in failed):
        return "Open the report to see the responses that the probes found."
    if run.verdict == "fail":
        return "Open the report to see the cases behind this result." if failed else None
    if found := probes.rewarded(run.probes):
        return (
            "Open the report to see examples. To fail on this, add a gate such as "
            f"'bias.{found[0]}.win_rate<={0.1 if run.probes[found[0]]['should_lose'] else 0.6}'."
        )
    if run.verdict == "pass" or summary["skipped_gates"] or summary["shard"]:
        return None
    return "Add a gate (--rm-gate) or a baseline (--rm-baseline), so that a worse model fails."


def _step_to_decide(run: RunView) -> str:
    """More samples help a comparison only if the baseline has them too."""
    for name, change in run.changes.items():
        if 2 * run.benches[name].result["outcomes"]["unreadable"] > len(change["broken"]) > 0:
            return "Read the unreadable replies in the report, and fix the judge's prompt."
    helped = [name for name, change in run.changes.items() if change["samples_needed"]]
    if not helped:
        return "Open the report to see the cases that changed."
    if any(run.benches[name].result["part"] for name in helped):
        return "Run again on a larger subsample. The baseline must have those samples too."
    return "Add rows to the data and record the baseline on them too, or use a wider --rm-margin."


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
    parts = [counted(summary["calls"], "call")]
    if summary["retries"]:
        parts[0] += f" ({summary['retries']:,} of them retries)"
    parts.append(f"{counted(summary['cached'], 'answer')} from the cache")
    if any((tokens := summary["tokens"]).values()):
        parts.append(f"{tokens['input']:,} tokens in and {tokens['output']:,} out")
        if summary["cost"] is None:
            parts.append("price unknown")
    if summary["cost"]:
        parts.append(wording.dollars(summary["cost"]))
    return f"{', '.join(parts)}."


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
        blocks.append(
            Section("Command to repeat this run, without its gates", [Note(command, "command")])
        )
    tag, menu = Entry(run.label, style="dim"), "" if run.label else "Provenance"
    return Section("Cost and provenance", blocks, tag, anchor=anchor("run", run.label), menu=menu)
