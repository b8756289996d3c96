"""From what was measured to the gates, the comparison, the verdict and the files.

A whole run and merged shards both end here. No model is asked.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from rmtests.core.errors import UsageError
from rmtests.core.text import counted
from rmtests.reports.pages import pages
from rmtests.results import served, store, verdict
from rmtests.results.bench_result import against_best_part, components, health_fields, metric_fields
from rmtests.results.comparison import Side, as_check, causes_of, compare
from rmtests.results.document import CHECK_NAME, BenchResult, Comparison, GateEntry, Summary
from rmtests.results.explanations import add_explanations
from rmtests.results.folder import Results, write_results
from rmtests.results.snapshot import dumps
from rmtests.results.withdrawal import withdraw
from rmtests.run.gate_checks import gate_checks
from rmtests.run.gates import GatePlan
from rmtests.run.measurement import BenchmarkRun, Run
from rmtests.run.shards import shard_files
from rmtests.stats.gates import Check, Verdict


def decide(run: Run, plan: GatePlan) -> Results:
    """Also records the run as a snapshot, if the plan asks for that and the run is fit for it."""
    problems = run.invalid_because(plan.settings.min_coverage)
    benches = {name: _bench_result(run, bench) for name, bench in run.benches.items()}
    stops = {name: bench.stop.regression for name, bench in run.benches.items() if bench.stop}
    new = Side(run.heading["name"], run.snapshots, stops, problems)
    checks: list[Check] = []
    comparison, notices = None, []
    if not run.shard:
        checks, notices = [*gate_checks(run, plan, benches)], [*plan.notices]
    if plan.baseline and not run.shard:
        comparison = cast(Comparison, {**run.heading, **compare(plan.baseline, new, plan.rules)})
        checks.append(as_check(comparison))
    if plan.target:
        try:
            notices += _record(run, plan.target, problems, checks)
        except OSError as error:
            failure = f"The snapshot {plan.target} could not be written: {error.strerror}."
            problems = [*problems, failure]
    summary = _summary(run, plan, problems, checks, comparison)
    summary["notices"] += notices
    bias = cast(Any, {**run.heading, **run.bias}) if run.bias else None
    results = Results(summary, benches, run.cases, bias, comparison)
    return add_explanations(results, plan.baseline, new, run.corpora)


def write(folder: Path, results: Results, run: Run, plan: GatePlan) -> bool:
    """Whether the results were written. If they were not, their verdict is now invalid."""
    files: dict[str, Iterable[str]] = {
        store.records_name(name): [dumps(snapshot)] for name, snapshot in run.snapshots.items()
    }
    try:
        write_results(folder, results, files | shard_files(run, plan) | pages(results))
    except OSError as error:
        problem = (
            f"The results could not be written to {folder}: {error.strerror}. "
            "Free some space, or choose a folder with --rm-results."
        )
        with suppress(UsageError):
            withdraw(folder, problem)
        summary = results.summary
        summary["verdict"], summary["reason"] = "invalid", problem
        summary["causes"] = summary["problems"] = [problem, *summary["problems"]]
        return False
    return True


def _bench_result(run: Run, bench: BenchmarkRun) -> BenchResult:
    benchmark, snapshot = bench.benchmark, bench.snapshot
    ways = (snapshot.part, bench.stop, run.shard and f"shard {run.shard}")
    fields: dict[str, Any] = {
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
        "cost_per_1000_rows": bench.cost_per_1000_rows,
        **metric_fields(benchmark, snapshot.records, bench.references),
        "traits": [],
    }
    result = cast(BenchResult, fields)
    if bench.parts:
        of_parts = benchmark, snapshot.records, bench.references, bench.parts
        result["components"] = components(*of_parts)
        if best := against_best_part(*of_parts):
            result["against_best_part"] = best
    benchmark.extend_result(fields, snapshot.records)
    if snapshot.seen is not None:
        fields["data_quality"] = fields.get("data_quality", {}) | {"seen_rows": len(snapshot.seen)}
    fields |= bench.fields_from_data
    return result


def _summary(
    run: Run,
    plan: GatePlan,
    problems: list[str],
    checks: Sequence[Check],
    comparison: Comparison | None,
) -> Summary:
    outcome: Verdict
    outcome, causes = ("invalid", problems) if problems else _causes(run, checks, comparison)
    provenance = run.heading["provenance"]
    caveats = [*verdict.stored_answers(run.usage, run.oldest_answer, provenance["created"])]
    caveats += [*run.caveats, *verdict.partly_seen({n: b.health for n, b in run.benches.items()})]
    caveats += verdict.seen_rows(run.snapshots)
    caveats += served.several_models(provenance.get("served_by", ()))
    caveats += verdict.served_changes(comparison)
    if outcome in ("pass", "inconclusive"):
        outcomes = {name: bench.health.outcomes for name, bench in run.benches.items()}
        caveats += [*verdict.unreadable_replies(outcomes), *verdict.biases_found(run.bias)]
    if outcome == "pass":
        caveats += verdict.changes_found(comparison)
    # Under --rm-strict each cell is a check, and a run without benchmarks has the user's tests.
    by_tests = plan.settings.strict or not (run.benches or run.bias)
    checked = not run.shard and (by_tests or bool(plan.gated) or comparison is not None)
    if outcome == "pass" and checked and plan.unchecked and not by_tests:
        unchecked = ", ".join(plan.unchecked)
        caveats.append(f"No gate or baseline checks how accurate the model is on {unchecked}.")
    if causes:
        reason = verdict.joined(causes)
    else:
        reason = verdict.why_passed(len(checks), plan.skipped, run.shard, checked=checked)
    return {
        **run.heading,
        "verdict": outcome,
        "reason": " ".join([reason, *caveats]),
        "causes": causes,
        "caveats": caveats,
        "problems": problems,
        "checked": checked,
        "failed_tests": run.failed_tests,
        "gates": [gate_entry(check) for check in checks],
        "skipped_gates": list(plan.skipped),
        "benchmarks": list(run.benches),
        "command": list(run.command),
        "notices": list(run.notices),
        **run.usage,
        "oldest_answer": run.oldest_answer,
        "shard": str(run.shard) if run.shard else None,
        "stopped_early": {name: b.stop.samples for name, b in run.benches.items() if b.stop},
        "withdrawn": False,
        "files": [],
    }


def _causes(
    run: Run, checks: Sequence[Check], comparison: Comparison | None
) -> tuple[Verdict, list[str]]:
    """The verdict of a valid run, and every reason why that is not a pass."""
    failures = [f"{counted(run.failed_tests, 'test')} failed."] if run.failed_tests else []
    failures += run.other_failures
    worst = [check for check in verdict.causes_among(checks) if check.fails or not failures]
    causes = []
    for check in worst:
        if comparison and check.name == CHECK_NAME:
            causes += causes_of(comparison)
        else:
            causes.append(f"{check.name}: {check.reason}")
    outcome = worst[0].verdict if worst else "pass"
    if failures and outcome not in ("fail", "invalid"):
        return "fail", failures + causes
    return outcome, causes + failures


def gate_entry(check: Check) -> GateEntry:
    details = {k: list(v) if isinstance(v, tuple) else v for k, v in check.details.items()}
    entry: dict[str, Any] = {"gate": check.name, "verdict": check.verdict, "reason": check.reason}
    entry |= {"value": None, "interval": None, **details, "warning": check.warning}
    return cast(GateEntry, entry)


def _record(run: Run, target: Path, problems: Sequence[str], checks: Sequence[Check]) -> list[str]:
    if problems:
        why = "the run is invalid"
    elif run.shard:
        why = "this is one shard. Pass --snapshot-update to `rmtests merge`"
    elif any(bench.stop for bench in run.benches.values()):
        why = "the run stopped early. Leave out --rm-early-stop"
    elif not (run.whole and run.benches):
        why = "some of its tests were not selected, or did not run"
    else:
        failed = run.failed_tests > 0 or any(check.fails for check in checks)
        return store.update(target, run.snapshots, failed=failed)
    return [f"No snapshot was written: {why}."]
