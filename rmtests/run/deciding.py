"""From what was measured to the gates, the comparison, the verdict and the files.

A whole run and merged shards both end here.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, cast

from rmtests.core.errors import UsageError
from rmtests.reports.pages import pages
from rmtests.results import store, updating, verdict
from rmtests.results.bench_comparison import Stop
from rmtests.results.bench_result import health_fields, metric_fields
from rmtests.results.comparison import CHECK_NAME, Recorded, as_check, causes_of, compare
from rmtests.results.document import BenchResult, Comparison, GateEntry, Summary
from rmtests.results.explaining import explained
from rmtests.results.folder import Results, write_results
from rmtests.results.format import Snapshot, dumps
from rmtests.results.withdrawal import withdraw
from rmtests.run.baseline import SnapshotPlan
from rmtests.run.gate_checks import gate_checks, gated_sources, unchecked
from rmtests.run.parts import BenchPart, Part
from rmtests.run.shard_files import shard_files
from rmtests.stats.gates import Check, Verdict


@dataclass(frozen=True)
class Conclusion:
    results: Results
    # Of the gates and the comparison.
    decided: Sequence[Check]
    # Whether it is a shard, which leaves its gates or its comparison to `rmtests merge`.
    undecided: bool = False
    # The other files of its folder, by name.
    files: Mapping[str, Iterable[str]] = field(default_factory=dict)
    written: bool = True

    @property
    def checks(self) -> list[Check]:
        """Each becomes a test item."""
        problems = " ".join(self.results.summary["problems"])
        return [Check("valid_run", "invalid", problems, True, {})] * bool(problems) + [
            *self.decided
        ]

    @property
    def fails(self) -> bool:
        """Whether the exit code is 1."""
        return self.results.summary["verdict"] == "fail" or any(c.fails for c in self.checks)

    @property
    def passed(self) -> bool:
        return not (self.fails or self.undecided)


def conclude(run: Part, plan: SnapshotPlan, folder: Path | None) -> Conclusion:
    return write(finish(run, plan), folder)


def finish(run: Part, plan: SnapshotPlan) -> Conclusion:
    """Decide the run, and record it if that is asked for and it is fit. It asks no model."""
    snapshots, problems = run.snapshots(), run.invalid_because()
    benches = {name: _bench_result(run, bench) for name, bench in run.benches.items()}
    checks = [] if run.shard else [*gate_checks(run, plan.baseline, benches)]
    stops = {name: Stop(b.stop.regression) for name, b in run.benches.items() if b.stop}
    new, comparison = Recorded(run.heading["name"], snapshots, stops, problems), None
    if plan.baseline and not run.shard:
        comparison = cast(Comparison, {**run.heading, **compare(plan.baseline, new, plan.rules)})
        checks.append(as_check(comparison))
    notices = [] if run.shard else [*plan.notices]
    if plan.target:
        try:
            notices += _record(run, plan.target, snapshots, checks)
        except OSError as error:
            failure = f"The snapshot {plan.target} could not be written: {error.strerror}."
            problems = [*problems, failure]
    summary = _summary(run, problems, checks, comparison, notices, unchecked(run, plan.baseline))
    bias = cast(Any, {**run.heading, **run.bias}) if run.bias else None
    files = {store.records_name(name): _text(snapshot) for name, snapshot in snapshots.items()}
    return Conclusion(
        explained(Results(summary, benches, run.cases, bias, comparison), plan.baseline, new),
        checks,
        undecided=bool(run.shard and (run.gates or plan.baseline)),
        files=files | shard_files(run, plan),
    )


def write(conclusion: Conclusion, folder: Path | None) -> Conclusion:
    """A run whose results cannot be written is invalid."""
    if folder is None:
        return conclusion
    results = conclusion.results
    try:
        write_results(folder, results, {**conclusion.files, **pages(results)})
    except OSError as error:
        problem = (
            f"The results could not be written to {folder}: {error.strerror}. "
            "Free some space, or choose a folder with --rm-results."
        )
        with suppress(UsageError):
            withdraw(folder, problem)
        summary, problems = results.summary.copy(), [problem, *results.summary["problems"]]
        summary.update({"verdict": "invalid", "reason": problem})
        summary.update({"problems": problems, "causes": problems})
        return replace(conclusion, results=replace(results, summary=summary), written=False)
    return conclusion


def _text(snapshot: Snapshot) -> Iterator[str]:
    """Made only if it is written."""
    yield dumps(snapshot)


def _bench_result(run: Part, bench: BenchPart) -> BenchResult:
    benchmark, snapshot = bench.benchmark, bench.snapshot
    ways = (snapshot.part, bench.stop, run.shard and f"shard {run.shard}")
    result: BenchResult = {
        **run.heading,
        "benchmark": snapshot.benchmark,
        "kind": snapshot.kind,
        "title": benchmark.title,
        "headline": benchmark.headline_for(snapshot.records),
        "benchmark_settings": dict(snapshot.benchmark_settings),
        "part": "; ".join(str(way) for way in ways if way) or None,
        "notes": benchmark.notes,
        **health_fields(bench.health, snapshot.records),
        **bench.usage,
        **metric_fields(benchmark, snapshot.records, bench.references),
        "traits": [],
    }
    extended = cast(dict[str, Any], result)
    benchmark.extend_result(extended, snapshot.records)
    extended |= bench.fields_from_data
    return result


def _summary(
    run: Part,
    problems: list[str],
    checks: Sequence[Check],
    comparison: Comparison | None,
    notices: Sequence[str],
    ungated: Sequence[str],
) -> Summary:
    outcome: Verdict
    outcome, causes = ("invalid", problems) if problems else _causes(run, checks, comparison)
    oldest = _date(run.oldest_answer) if run.oldest_answer else None
    caveats = [*verdict.stored_answers(run.usage, oldest, run.heading["provenance"]["created"])]
    caveats += [*run.caveats, *verdict.truncation({n: b.health for n, b in run.benches.items()})]
    if outcome in ("pass", "inconclusive"):
        caveats += verdict.biases_found(run.bias)
    if outcome == "pass":
        caveats += verdict.changes_found(comparison)
    # Under --rm-strict each cell is a check, and a run without benchmarks has the user's tests.
    by_tests = run.settings.strict or not (run.benches or run.bias)
    checked = not run.shard and (by_tests or bool(gated_sources(run)) or comparison is not None)
    if outcome == "pass" and checked and ungated and not run.settings.strict:
        caveats.append(f"No gate and no baseline checks {', '.join(ungated)}.")
    passed = _passed(run, checks, checked=checked)
    return {
        **run.heading,
        "verdict": outcome,
        "reason": " ".join([verdict.joined(causes) if causes else passed, *caveats]),
        "causes": causes,
        "caveats": caveats,
        "problems": problems,
        "checked": checked,
        "failed_tests": run.failed_tests,
        "gates": [_gate_entry(check) for check in checks],
        "skipped_gates": list(run.skipped_gates),
        "benchmarks": list(run.benches),
        "command": list(run.command),
        "notices": [*run.notices, *(run.if_invalid if outcome == "invalid" else ()), *notices],
        **run.usage,
        "oldest_answer": oldest,
        "shard": str(run.shard) if run.shard else None,
        "stopped_early": {name: b.stop.samples for name, b in run.benches.items() if b.stop},
        "withdrawn": False,
        "files": [],
    }


def _causes(
    run: Part, checks: Sequence[Check], comparison: Comparison | None
) -> tuple[Verdict, list[str]]:
    """The verdict of a valid run, and every reason why that is not a pass."""
    worst = verdict.causes_among(checks)
    tests = [f"Tests that failed: {run.failed_tests:,}."] if run.failed_tests else []
    tests += run.other_failures
    causes = [
        f"{check.name}: {reason}"
        for check in worst
        if check.fails or not tests
        for reason in (
            causes_of(comparison) if comparison and check.name == CHECK_NAME else [check.reason]
        )
    ]
    outcome = worst[0].verdict if worst else "pass"
    if not tests:
        return outcome, causes
    return (
        (outcome, [*causes, *tests])
        if outcome in ("fail", "invalid")
        else ("fail", [*tests, *causes])
    )


def _passed(run: Part, checks: Sequence[Check], *, checked: bool) -> str:
    skipped = f" Skipped: {', '.join(run.skipped_gates)}." if run.skipped_gates else ""
    if run.shard:
        merge = "`rmtests merge` decides the gates and the regression"
        return f"Shard {run.shard} is valid. {merge}.{skipped}"
    if checks and not checked:
        return (
            f"Its gates passed, but they only check the run's size or cost, not the model.{skipped}"
        )
    if not checked:
        return f"The run is valid, but it has no gate and no baseline to check the model.{skipped}"
    if not checks:
        return f"The run is valid, and no test failed.{skipped}"
    return (
        "Its gate passed." if len(checks) == 1 else f"All {len(checks)} gates passed."
    ) + skipped


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def _gate_entry(check: Check) -> GateEntry:
    details = {k: list(v) if isinstance(v, tuple) else v for k, v in check.details.items()}
    entry: dict[str, Any] = {"gate": check.name, "verdict": check.verdict, "reason": check.reason}
    entry |= {"value": None, "interval": None, **details, "warning": check.warning}
    return cast(GateEntry, entry)


def _record(
    run: Part, target: Path, snapshots: Mapping[str, Snapshot], checks: Sequence[Check]
) -> list[str]:
    if why := _unfit(run):
        return [f"No snapshot was written: {why}."]
    failed = run.failed_tests > 0 or any(check.fails for check in checks)
    return updating.update(target, snapshots, failed=failed)


def _unfit(run: Part) -> str | None:
    if run.invalid_because():
        return "the run is invalid"
    if run.shard:
        return "this is one shard. Give --snapshot-update to `rmtests merge`"
    if any(bench.stop for bench in run.benches.values()):
        return "the run stopped early. Leave out --rm-early-stop"
    if not (run.whole and run.benches):
        return "some of its tests were not selected, or did not run"
    return None
