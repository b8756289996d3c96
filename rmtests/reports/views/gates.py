"""The table of a run's gates, each with a link to the cases behind it."""

from collections.abc import Iterator, Sequence

from rmtests.reports.view import Entry, Note, Plot, TableView, badge
from rmtests.reports.views import changes
from rmtests.reports.views.links import anchor
from rmtests.reports.views.run import RunView
from rmtests.results.document import CHECK_NAME, Comparison, GateEntry, Summary


def other_gates(summary: Summary) -> list[GateEntry]:
    """Those that are not among the causes of the verdict. Any that did not pass come first."""
    causes = summary.get("causes", [summary["reason"]])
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
    """To what a gate rests on: its missing cells if they keep it undecided, else its misses."""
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
