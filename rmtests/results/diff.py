"""Any number of snapshots and results folders, each compared with the first."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rmtests.core.errors import UsageError
from rmtests.results import store
from rmtests.results.comparison import Side, compare
from rmtests.results.document import FORMAT_VERSION, Diff, SideEntry
from rmtests.results.explanations import explain_diff
from rmtests.results.folder import read_results
from rmtests.results.verdict import worst_first
from rmtests.results.withdrawal import SUMMARY
from rmtests.stats.gates import Check
from rmtests.stats.regression import Rules


def open_sides(names: Sequence[str], project: Path, benches: Sequence[str]) -> list[Side]:
    """With `benches`, each side must have them, and keeps no other."""
    sides, seen = [], Counter[str]()
    for name in names:
        side = read_side(name, store.locate(name, project))
        snapshots = side.snapshots
        for bench in (bench for bench in benches if bench not in snapshots):
            raise UsageError(f"--bench: {name} has no {bench}, only {', '.join(snapshots)}.")
        seen[name] += 1
        label = name if seen[name] == 1 else f"{name} ({seen[name]})"
        kept = {bench: snapshots[bench] for bench in benches or snapshots}
        sides.append(replace(side, name=label, snapshots=kept))
    return sides


def diff(sides: Sequence[Side], rules: Rules) -> Diff:
    baseline, *others = sides
    for other in others:
        if not other.snapshots.keys() & baseline.snapshots.keys():
            raise UsageError(
                f"{baseline.name} has {', '.join(baseline.snapshots)} and {other.name} has "
                f"{', '.join(other.snapshots) or 'no benchmark'}. Run both on the same one."
            )
    comparisons = [compare(baseline, other, rules) for other in others]
    for comparison, other in zip(comparisons, others, strict=True):
        explain_diff(comparison, baseline, other)
    worst, *_ = worst_first(
        Check(c["name"], c["verdict"], c["reason"], c["fails"], {}) for c in comparisons
    )
    return Diff(
        format_version=FORMAT_VERSION,
        verdict=worst.verdict,
        reason=f"{worst.name} against {baseline.name}, {worst.reason}",
        fails=any(comparison["fails"] for comparison in comparisons),
        sides=[described(side) for side in sides],
        comparisons=comparisons,
    )


def described(side: Side) -> SideEntry:
    models = (str(each.provenance.get("model")) for each in side.snapshots.values())
    return SideEntry(
        name=side.name,
        model=", ".join(dict.fromkeys(models)),
        source="results" if side.results else "snapshot",
    )


def read_side(name: str, folder: Path) -> Side:
    """`folder` is from `store.locate`."""
    if not (folder / SUMMARY).exists():
        benches = store.benchmarks_in(folder)
        return Side(name, {bench: store.read(store.path_of(folder, bench)) for bench in benches})
    results = read_results(folder)
    summary = results.summary
    if shard := summary["shard"]:
        raise UsageError(
            f"{folder} holds only shard {shard}. Join the shards with `rmtests merge`."
        )
    snapshots = {bench: store.read(store.path_of(folder, bench)) for bench in results.benches}
    stops = dict.fromkeys(summary["stopped_early"])
    return Side(name, snapshots, stops, summary["problems"], cases=results.cases, results=results)
