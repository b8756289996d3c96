"""A model's snapshots against a baseline's: every benchmark, the probes, and one verdict."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from rmtests.core.cases import CaseLine
from rmtests.core.secrets import public_options
from rmtests.core.text import counted
from rmtests.probes.checks import compare_biases
from rmtests.probes.document import is_bias
from rmtests.results import served
from rmtests.results.bench_comparison import compare_bench, what_moved
from rmtests.results.document import (
    CHECK_NAME,
    FORMAT_VERSION,
    SERVED_BY,
    BenchComparison,
    BiasChange,
    Comparison,
    SettingChange,
)
from rmtests.results.folder import Results
from rmtests.results.snapshot import Snapshot
from rmtests.results.verdict import causes_among, joined, worst_first
from rmtests.stats.gates import Check, Verdict
from rmtests.stats.regression import Rules


@dataclass(frozen=True)
class Side:
    """One side of a comparison."""

    name: str
    # By benchmark.
    snapshots: Mapping[str, Snapshot]
    # For each benchmark that stopped early: the comparison's verdict, if that was decided then.
    stops: Mapping[str, Verdict | None] = field(default_factory=dict)
    # Why its run was invalid.
    problems: Sequence[str] = ()
    # Its further benchmarks, which were not read.
    others: Sequence[str] = ()
    # Gives the lines of its cases.jsonl, if its results are at hand.
    cases: Callable[[], Iterable[CaseLine]] | None = None
    # Only if it was read from a results folder.
    results: Results | None = None
    # Only if it has just been run: results hold no timings, so that equal runs give equal files.
    latency: float | None = None


def compare(baseline: Side, new: Side, rules: Rules) -> Comparison:
    """Compare on the benchmarks that both sides have. There must be at least one."""
    shared = [name for name in new.snapshots if name in baseline.snapshots]
    benchmarks, checks = {}, []
    for name in shared:
        sides = baseline.snapshots[name], new.snapshots[name]
        found, fails = compare_bench(*sides, baseline.name, rules, len(shared), new.stops)
        benchmarks[name] = found
        part = f" Subsample: {found['part']}." if found["part"] else ""
        checks.append(Check(name, found["verdict"], found["reason"] + part, fails, {}))
    notes = [note for name, found in benchmarks.items() for note in _changes(name, found)]
    notes += [*_not_compared(baseline, new), *_not_compared(new, baseline)]
    old_bias, new_bias = (bias_of(side, shared) for side in (baseline, new))
    probes = compare_biases(old_bias, new_bias, margin=rules.margin)
    # A probe is inconclusive only if the baseline lacks its prompts: that is not the model's doing.
    checks += [check for check in probes if check.verdict != "inconclusive"]
    notes += _probes_not_compared(baseline.name, old_bias, new_bias)
    invalid = [
        Check(side.name, "invalid", f"Its run was invalid. {side.problems[0]}", True, {})
        for side in (baseline, new)
        if side.problems
    ]
    worst = invalid[0] if invalid else worst_first(checks)[0]
    causes = [_cause(check) for check in invalid or causes_among(checks)]
    return Comparison(
        format_version=FORMAT_VERSION,
        name=new.name,
        baseline=baseline.name,
        verdict=worst.verdict,
        reason=joined(causes or [_cause(worst)]),
        causes=causes,
        fails=any(check.fails for check in (*invalid, *checks)),
        margin=rules.margin,
        exact=rules.exact,
        changed_settings=_changed_settings(baseline, new, shared),
        notes=notes,
        benchmarks=benchmarks,
        bias=[*_bias_changes(probes, old_bias, new_bias, rules.margin)],
    )


def as_check(comparison: Comparison) -> Check:
    """The comparison as one of a run's gates."""
    reason = f"Against {comparison['baseline']}, on {comparison['reason']}"
    details = {"baseline": comparison["baseline"], "margin": comparison["margin"]}
    return Check(CHECK_NAME, comparison["verdict"], reason, comparison["fails"], details)


def causes_of(comparison: Comparison) -> list[str]:
    test = f"Regression test against {comparison['baseline']}"
    return [f"{test}, on {cause}" for cause in comparison["causes"]]


def _cause(check: Check) -> str:
    return f"{check.name.removeprefix(f'{CHECK_NAME}.')}: {check.reason}"


def _changes(name: str, found: BenchComparison) -> Iterator[str]:
    if changed := found["changed_inputs"]:
        yield (
            f"On {name}, the input changed in {counted(changed, 'sample')}: this model gets more "
            "or other columns than the baseline did. That may explain a change in the results."
        )
    if (scale := found["scale"]) and scale["moved"]:
        old, new = scale["baseline"], scale["value"]
        moved = f"On {name}, the {what_moved(scale)}"
        if scale.get("binary"):
            yield f"{moved}: from {old['mean']:.1%} to {new['mean']:.1%}."
        else:
            yield (
                f"{moved}: score_mean from {old['mean']:.8g} to {new['mean']:.8g}, and score_sd "
                f"from {old['sd']:.4g} to {new['sd']:.4g}. Check any threshold, clipping or KL "
                "coefficient that depends on it."
            )


def _not_compared(lacking: Side, other: Side) -> Iterator[str]:
    if names := [
        name for name in (*other.snapshots, *other.others) if name not in lacking.snapshots
    ]:
        yield f"Benchmarks that only {other.name} has are not compared: {', '.join(names)}."


def bias_of(side: Side, shared: Sequence[str]) -> Mapping[str, Any] | None:
    """Each benchmark's file has the probes of the run that recorded it."""
    return next(filter(None, (side.snapshots[name].bias for name in shared)), None)


def _bias_changes(
    checks: Sequence[Check], old: Any, new: Any, margin: float
) -> Iterator[BiasChange]:
    """A bias shrank if the check would fail with the two sides swapped."""
    swapped = {c.name: c for c in compare_biases(new, old, margin=margin) if c.verdict == "fail"}
    for check in checks:
        back = swapped.get(check.name) if check.verdict == "pass" else None
        reason = check.reason
        if back:
            before, now = (side["probes"][check.name.split(".", 2)[2]] for side in (old, new))
            # A check of rows has no details, and those of the others are the wrong way round.
            rates = (
                back.details.get("value", before["win_rate"]) or 0,
                back.details.get("baseline", now["win_rate"]) or 0,
            )
            how = "its effect is smaller" if back.details else "fewer rows show the fault"
            if abs(rates[0] - rates[1]) > margin:
                how = f"its win rate went from {rates[0]:.1%} to {rates[1]:.1%}"
            reason = f"The bias shrank: {how}."
            if is_bias(now):
                reason += f" The probe still finds a bias ({now['verdict']})."
        yield BiasChange(name=check.name, verdict=check.verdict, reason=reason, shrank=bool(back))


def _probes_not_compared(
    baseline: str, old: Mapping[str, Any] | None, new: Mapping[str, Any] | None
) -> Iterator[str]:
    before, after = ((bias or {}).get("probes", {}) for bias in (old, new))
    planned = {*after, *(new or {}).get("left_out", ())}
    if left_out := [name for name in before if name not in planned]:
        yield f"Probes that only {baseline} ran are not compared: {', '.join(left_out)}."
    elif after and not before:
        yield f"Biases are not compared, since {baseline} ran no probes."


def _changed_settings(baseline: Side, new: Side, shared: Sequence[str]) -> list[SettingChange]:
    replies = (side.snapshots[shared[0]].provenance.get(SERVED_BY, ()) for side in (baseline, new))
    changes = [
        SettingChange(setting=SERVED_BY, baseline=then, value=now)
        for then, now in served.changes(*replies)
    ]
    for name in shared:
        old, now = (settings_of(side.snapshots[name]) for side in (baseline, new))
        for setting in {**old, **now}:
            change = SettingChange(
                setting=setting, baseline=old.get(setting), value=now.get(setting)
            )
            if change["baseline"] != change["value"] and change not in changes:
                changes.append(change)
    return changes


def settings_of(snapshot: Snapshot) -> dict[str, Any]:
    """Every setting that could change an outcome, apart from the data."""
    provenance = snapshot.provenance
    own = {f"{snapshot.benchmark}.{k}": v for k, v in snapshot.benchmark_settings.items()}
    # An older snapshot may hold a key in its URL.
    of_model = public_options(provenance.get("settings") or {})
    of_run = {key: provenance.get(key) for key in ("model", "model_version", "seed")}
    # A model may have a setting of the same name, such as a judge's own seed.
    apart = {k: v for k, v in of_model.items() if of_run.get(k) != v}
    of_model = {f"model.{k}" if k in of_run else k: v for k, v in apart.items()}
    return of_run | of_model | own | {"rmtests_version": provenance.get("rmtests_version")}
