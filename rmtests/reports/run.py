"""A run as a whole: its verdict and the causes, its gates, its cost and its provenance."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from rmtests.core.text import counted, listed
from rmtests.reports import changes, wording
from rmtests.reports.benchmarks import bench_warnings
from rmtests.reports.kinds import view_class
from rmtests.reports.probes import rewarded
from rmtests.reports.view import (
    Block,
    Entry,
    Note,
    Plot,
    Section,
    TableView,
    anchor,
    badge,
    labelled_note,
)
from rmtests.results.document import CHECK_NAME, BenchComparison, Comparison, GateEntry, Summary
from rmtests.results.folder import Results

_MAX_CAUSE_NAMES = 12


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

    @property
    def verdict(self) -> str:
        """The `pass` of a shard, or of a run without gates, says only that the run is valid."""
        summary = self.summary
        checked = summary["checked"]
        return "undecided" if summary["verdict"] == "pass" and not checked else summary["verdict"]

    @property
    def changes(self) -> Mapping[str, BenchComparison]:
        """Each benchmark's comparison with the baseline, if there is one."""
        return self.comparison["benchmarks"] if self.comparison else {}

    @property
    def cell_count(self) -> int:
        outcomes = (bench.result["outcomes"] for bench in self.benches.values())
        return sum(sum(counts.values()) - counts["skipped"] for counts in outcomes)


def cause_notes(summary: Summary, max_causes: int) -> list[Note]:
    """The sentence that follows the verdict, and then each cause if there are several."""
    causes = summary["causes"]
    if len(causes) < 2:
        return [Note(summary["reason"])]
    notes = [Note(f"{len(causes):,} causes:"), *(Note(c, "item") for c in causes[:max_causes])]
    if rest := [cause.partition(": ")[0] for cause in causes[max_causes:]]:
        notes.append(Note(f"And {listed(rest, _MAX_CAUSE_NAMES)}.", "item"))
    return notes + [Note(caveat, "warning") for caveat in summary["caveats"]]


def verdict_lines(run: RunView, max_causes: int) -> list[Note]:
    summary = run.summary
    first, *rest = cause_notes(summary, max_causes)
    # Whoever reads only the line of a pass must see its caveats.
    on_one_line = bool(summary["caveats"]) and summary["verdict"] not in changes.BAD_VERDICTS
    opening: list[str | Entry] = ["Verdict:", badge(run.verdict), ".", *first.parts]
    return [Note(opening, one_line=on_one_line), *rest]


def run_warnings(run: RunView, limit: int) -> Iterator[Note]:
    yield from (Note(notice, "warning") for notice in run.summary["notices"])
    of_gates = [f"{g['gate']}: {g['warning']}." for g in run.summary["gates"] if g["warning"]]
    of_benches = [each for bench in run.benches.values() for each in bench_warnings(bench)]
    for each in of_benches + of_gates[:limit]:
        yield replace(labelled_note("Warning", each), style="warning", one_line=True)
    if of_gates[limit:]:
        yield Note(
            f"{len(of_gates) - limit:,} more gates have a warning, in gates.json.", "warning"
        )


def next_step(run: RunView) -> Iterator[Note]:
    summary, comparison = run.summary, run.comparison
    if summary["verdict"] == "invalid":
        step = "Fix the cause, and run again. `rmtests doctor` checks a model's set-up."
    elif summary["verdict"] == "inconclusive":
        step = "Run more samples, so that the interval is narrow enough to decide."
    elif comparison and comparison["verdict"] == "fail":
        step = "Read the report. If the change is intended, record this model as the baseline."
    elif summary["verdict"] == "fail":
        step = "Read the cases behind each cause in the report."
    elif found := rewarded(run.probes):
        step = f"Read the report's examples. To fail on this, add a gate on bias.{found[0]}."
    elif run.verdict == "pass" or summary["skipped_gates"] or summary["shard"]:
        return
    else:
        step = "So that a worse model fails, add a gate (--rm-gate) or compare with a baseline."
    yield labelled_note("Next", step)


def other_gates(summary: Summary) -> list[GateEntry]:
    """The gates that the verdict's causes do not name. Any that did not pass come first."""
    causes = summary["causes"]
    named = {cause.partition(": ")[0] for cause in causes}
    others = (g for g in summary["gates"] if g["verdict"] == "pass" or g["gate"] not in named)
    return sorted(others, key=lambda gate: gate["verdict"] == "pass")


def gates_table(gates: Sequence[GateEntry], run: RunView) -> TableView:
    rows = [
        [
            badge(gate["verdict"]),
            Entry(gate["gate"], style="name"),
            Entry(gate["reason"], plot=_gate_plot(gate), action=_gate_link(gate, run)),
        ]
        for gate in sorted(gates, key=lambda gate: gate["verdict"] == "pass")
    ]
    return TableView(["verdict", "gate", "reason"], rows, text_columns=3, limit="threshold")


def skipped_gates(summary: Summary) -> Iterator[Note]:
    if skipped := summary["skipped_gates"]:
        yield Note([badge("skipped"), ", ".join(skipped)])


def _regression_link(comparison: Comparison, run: RunView) -> Entry:
    for name, change in comparison["benchmarks"].items():
        if change["broken"] and change["verdict"] == comparison["verdict"]:
            cases = changes.change_link(run.benches[name], changes.worst_drop(change))
            return Entry("See what regressed", link=cases)
    return Entry("See the change", link="#change")


def _gate_plot(gate: GateEntry) -> Plot | None:
    if not gate.get("share") or ".change" in gate["figure"]:
        return None
    return Plot(gate["value"], gate["interval"], limit=gate["threshold"], bounds=gate["bounds"])


def _gate_link(gate: GateEntry, run: RunView) -> Entry | None:
    """A link to the gate's missing cells if they keep it undecided, else to its misses."""
    if gate["gate"] == CHECK_NAME and run.comparison:
        return _regression_link(run.comparison, run)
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


def usage(summary: Summary) -> str:
    line = counted(summary["calls"], "call")
    if summary["retries"]:
        line += f" ({summary['retries']:,} of them retries)"
    line += f", {counted(summary['cached'], 'answer')} from the cache"
    if any((tokens := summary["tokens"]).values()):
        cost = "price unknown" if summary["cost"] is None else wording.dollars(summary["cost"])
        line += f", {tokens['input']:,} tokens in and {tokens['output']:,} out, {cost}"
    return f"{line}."


def provenance_section(run: RunView) -> Section:
    provenance = run.summary["provenance"]
    facts = {n: v for n, v in provenance.items() if v is not None and not isinstance(v, dict)}
    settings = dict(provenance["settings"])
    for name, bench in run.benches.items():
        settings[f"{name} data"] = provenance["data_digests"].get(name)
        settings |= {f"{name}.{k}": v for k, v in bench.result["benchmark_settings"].items()}
    blocks: list[Block] = [Note(usage(run.summary)), _facts(facts), _facts(settings)]
    if command := run.summary["command"]:
        blocks.append(
            Section("This run, without its gates", [Note(shlex.join(command), "command")])
        )
    return Section(
        "Cost and provenance",
        blocks,
        Entry(run.label, style="dim"),
        anchor=anchor("run", run.label),
        menu="" if run.label else "Provenance",
    )


def _facts(values: Mapping[str, object]) -> TableView:
    rows = [
        [Entry(name, style="dim"), Entry(wording.setting(value), style="name")]
        for name, value in values.items()
    ]
    return TableView(["", ""], rows, text_columns=2, narrow=True)
