"""Many runs in order: their metrics and probes, and the first run that regressed."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from typing_extensions import TypedDict

from rmtests.core.errors import UsageError
from rmtests.core.samples import Grade, Outcome, Record
from rmtests.core.text import counted, listed, suggestion
from rmtests.probes import checks
from rmtests.results import store
from rmtests.results.bench_comparison import moved
from rmtests.results.bench_result import path_of
from rmtests.results.comparison import Side, bias_of, compare
from rmtests.results.diff import described, read_side
from rmtests.results.document import FORMAT_VERSION
from rmtests.results.explanations import explain_diff
from rmtests.results.pairing import changed_inputs, pair, shortfall
from rmtests.results.snapshot import Snapshot
from rmtests.results.withdrawal import SUMMARY
from rmtests.stats import paired
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.gates import Check
from rmtests.stats.intervals import TAIL
from rmtests.stats.regression import Family, MetricVerdict, Rules
from rmtests.stats.trend import Drop, History, first_drop
from rmtests.traits import TraitEffect

PROBES = checks.SOURCE


class TrendRun(TypedDict):
    name: str
    model: str
    # False if nothing in it could be compared.
    tested: bool
    # What was not tested in it, and why.
    notes: list[str]


class TrendMetric(TypedDict):
    # As in a gate: "pairs.code.accuracy", "bias.length.win_rate".
    name: str
    # "bias" for a probe.
    benchmark: str
    # The metric's name without its scope, and whether it is the benchmark's headline.
    metric: str
    headline: bool
    share: bool
    # One for each run. None where the run was left out, or has no value.
    values: list[float | None]
    # Whether some run is worse in it than an earlier one.
    regressed: bool


class Regression(TypedDict):
    # The earlier run that it is worse than, and in which of the trend's `metrics`.
    baseline: str
    metric: str
    # Between these two runs. The interval is the paired 95% interval, and None for a probe.
    change: float | None
    interval: list[float] | None
    reason: str
    # The runs that are worse in this metric, and the first that has recovered, if any has.
    worse_runs: list[str]
    recovered_in: str | None
    # As in a comparison. None if none were looked for.
    explanations: list[TraitEffect] | None
    # The `rmtests diff` that shows the cases.
    command: str


class Trend(TypedDict):
    """The JSON of `rmtests trend`."""

    format_version: int
    first_regression: str | None
    regression: Regression | None
    margin: float
    runs: list[TrendRun]
    metrics: list[TrendMetric]


class _Found(NamedTuple):
    """A regression. Its numbers are positions among the runs."""

    metric: str
    baseline: int
    worse: list[int]
    recovered: int | None
    reason: str
    change: float | None
    interval: list[float] | None = None


def open_runs(given: Sequence[str], project: Path) -> tuple[list[Side], dict[str, str]]:
    """The runs in the natural order of their names, and how `rmtests diff` finds each name."""
    arguments = {}
    for name in given:
        folder = Path(name).expanduser()
        inside = [] if (folder / SUMMARY).exists() else [*folder.glob(f"*/{SUMMARY}")]
        if not inside and folder.name == store.FOLDER:
            inside = [*folder.glob("*/*.json")]
        for run in (file.parent for file in inside):
            # A bare name could also be that of a snapshot.
            path = str(run if len(run.parts) > 1 else run.absolute())
            arguments[run.name if len(given) == 1 else path] = path
        if not inside:
            arguments[name] = name
    sides = []
    for name in sorted(arguments, key=_natural):
        folder = store.locate(arguments[name], project)
        try:
            sides.append(read_side(name, folder))
        except UsageError as error:  # One night that was killed must not hide the others.
            sides.append(Side(name, {}, problems=[str(error)]))
    return sides, arguments


def _natural(name: str) -> list[Any]:
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", name))]


def trend(
    sides: Sequence[Side], arguments: Mapping[str, str], margin: float, chosen: Sequence[str] = ()
) -> Trend:
    runs = [
        TrendRun(name=side.name, model=described(side)["model"], tested=False, notes=[])
        for side in sides
    ]
    valid = {at: side for at, side in enumerate(sides) if not side.problems}
    for run, side in zip(runs, sides, strict=True):
        run["notes"] += (f"Not tested, because the run is invalid. {p}" for p in side.problems[:1])
    known = [*dict.fromkeys(bench for side in valid.values() for bench in side.snapshots)]
    for bench in (bench for bench in chosen if bench not in known):
        raise UsageError(f"--bench: no valid run has {bench}. {suggestion(bench, known)}")
    benches = [*dict.fromkeys(chosen or known)]
    metrics: list[TrendMetric] = []
    histories: dict[History, str] = {}
    for bench in benches:
        for metric, history in _bench_metrics(bench, valid, runs, margin, len(benches)):
            metrics.append(metric)
            histories[history] = metric["name"]
    drop = first_drop(histories, len(runs))
    found = [_metric_regression(drop, histories[drop.history], runs)] if drop else []
    tested = {at: side for at, side in valid.items() if runs[at]["tested"]}
    for metric, growth in _probe_metrics(tested, benches, runs, margin):
        metrics.append(metric)
        found += [growth] if growth else []
    if not tested:
        why = [f" {run['name']}: {note}" for run in runs for note in run["notes"]]
        raise UsageError(
            f"A trend needs two valid runs on the same data. Found {counted(len(runs), 'run')}, "
            f"and no such pair.{''.join(why[:3])} Name more runs, or the folder that holds them."
        )
    first = min(found, key=lambda each: each.worse[0], default=None)
    return Trend(
        format_version=FORMAT_VERSION,
        first_regression=runs[first.worse[0]]["name"] if first else None,
        regression=_explained(first, sides, arguments, margin, chosen) if first else None,
        margin=margin,
        runs=runs,
        metrics=metrics,
    )


def _bench_metrics(
    bench: str, valid: Mapping[int, Side], runs: Sequence[TrendRun], margin: float, benches: int
) -> Iterator[tuple[TrendMetric, History]]:
    snapshots = {at: side.snapshots[bench] for at, side in valid.items() if bench in side.snapshots}
    for at in valid.keys() - snapshots.keys():
        runs[at]["notes"].append(f"Not tested on {bench}, which it did not run.")
    reference, outcomes = _on_reference_data(snapshots, runs)
    if len(outcomes) < 2:
        for at in outcomes:
            runs[at]["notes"].append(f"Not tested on {bench}: no other run has the same data.")
        return
    positions = [at for at, record in enumerate(reference.records) if record.complete]
    records = [reference.records[at] for at in positions]
    # In the tests, a sample with no outcome counts as unchanged. The values shown leave it out.
    latest = {at: record for own in reversed(outcomes.values()) for at, record in own.items()}
    tested, shown = {}, {}
    for run, own in outcomes.items():
        latest |= own
        runs[run]["tested"] = True
        tested[run] = shown[run] = Table([latest[at] for at in positions])
        if len(own) < len(positions):
            shown[run] = Table([own.get(at) or _unscored(latest[at]) for at in positions])
    family = Family(reference.metrics(records), reference.headline(records), benches)
    for metric in family.metrics:
        history = History(metric, tested, family.min_level(metric), margin)
        entry = TrendMetric(
            name=f"{bench}.{path_of(metric)}",
            benchmark=bench,
            metric=metric.name,
            headline=metric is family.headline,
            share=metric.share,
            values=[
                value_of(metric, shown[at]) if at in shown else None for at in range(len(runs))
            ],
            regressed=history.strongest_drop(len(runs)) is not None,
        )
        yield entry, history


def _unscored(record: Record) -> Record:
    return record.graded((Grade.of(Outcome.UNSCORED),) * len(record.grades))


def _on_reference_data(
    snapshots: Mapping[int, Snapshot], runs: Sequence[TrendRun]
) -> tuple[Snapshot, dict[int, dict[int, Record]]]:
    """The most complete run on the data that most runs have, and each run's outcomes on that."""
    data = {at: frozenset(r.digest for r in each.records) for at, each in snapshots.items()}
    complete = {at: sum(r.complete for r in each.records) for at, each in snapshots.items()}
    counts = Counter(data.values())
    # If the data grows with every run, the smallest version is the one that most runs contain.
    chosen = max(snapshots, key=lambda at: (counts[data[at]], -len(data[at]), complete[at]))
    reference, outcomes = snapshots[chosen], {}
    bench, total = reference.benchmark, complete[chosen]
    for at, snapshot in snapshots.items():
        name, notes = runs[at]["name"], runs[at]["notes"]
        try:
            found = pair(snapshot, reference, name)
        except UsageError:
            why = f"only {snapshot.part}" if snapshot.part else "different data from most runs"
            notes.append(f"Not tested on {bench}, because it has {why}.")
            continue
        found = {row: record for row, record in found.items() if reference.records[row].complete}
        if not found or shortfall(snapshot, reference, found, name):
            notes.append(f"Not tested on {bench}, because too many of its samples have no result.")
            continue
        outcomes[at] = found
        if len(found) < max(total, sum(record.applies for record in snapshot.records)):
            notes.append(f"Tested on only {counted(len(found), 'sample')} of {bench}.")
        if changed_inputs(snapshot, reference, found):
            notes.append(f"On {bench}, its model gets different columns than in the other runs.")
    return reference, outcomes


def _metric_regression(drop: Drop, name: str, runs: Sequence[TrendRun]) -> _Found:
    history, onset = drop.history, drop.onset()
    metric, tables, run = history.metric, history.tables, history.runs[onset][0]
    # The latest run against which `rmtests diff` fails too, or else the best one.
    earlier = range(drop.before.start, onset)
    alone = {at: history.pooled(range(at, at + 1), range(onset, onset + 1)) for at in earlier}
    failing = [at for at in earlier if alone[at].is_worse(history.level, history.margin)]
    place = failing[-1] if failing else max(earlier, key=lambda at: history.gains[at])
    baseline = history.runs[place][-1]
    change = paired.compare(metric, tables[baseline], tables[run]).paired or alone[place]
    finding = MetricVerdict(metric, "fail", change, change, TAIL)
    reason = f"{name.removesuffix(path_of(metric))}{moved(finding)}."
    if place != onset - 1 or not failing:
        pooled = history.pooled(drop.before, drop.after)
        after, before = (_span(history, window, runs) for window in (drop.after, drop.before))
        reason += (
            f" The drop is clearest when {after} is compared with {before}: "
            f"{moved(replace(finding, paired=pooled))}."
        )
    before_onset = range(drop.before.start, min(drop.before.stop, onset))
    worse = history.still_worse(before_onset, onset)
    back = history.runs[worse[-1] + 1][0] if history.has_recovered(before_onset, worse) else None
    worse_runs = [each for at in worse for each in history.runs[at]]
    return _Found(name, baseline, worse_runs, back, reason, change.change, [*change.interval()])


def _span(history: History, window: range, runs: Sequence[TrendRun]) -> str:
    first, last = (runs[history.runs[window[end]][end]]["name"] for end in (0, -1))
    return first if first == last else f"the mean of {first} to {last}"


def _probe_metrics(
    sides: Mapping[int, Side], benches: Sequence[str], runs: Sequence[TrendRun], margin: float
) -> Iterator[tuple[TrendMetric, _Found | None]]:
    stored = {
        at: (bias_of(side, [b for b in benches if b in side.snapshots]) or {}).get("probes", {})
        for at, side in sides.items()
    }
    names = [*dict.fromkeys(name for probes in stored.values() for name in probes)]
    untested: dict[int, list[str]] = {at: [] for at in stored}
    for name in names:
        probes = {at: each[name] for at, each in stored.items() if name in each}
        history = _ProbeHistory(name, probes, margin, len(names))
        growth = history.first_growth()
        for at in stored.keys() - history.compared():
            untested[at].append(name)
        entry = TrendMetric(
            name=history.path,
            benchmark=PROBES,
            metric="win_rate",
            headline=False,
            share=True,
            values=[probes[at]["win_rate"] if at in probes else None for at in range(len(runs))],
            regressed=growth is not None,
        )
        yield entry, growth
    for at, lacking in untested.items():
        if lacking:
            runs[at]["notes"].append(
                f"Not tested with these probes: {listed(lacking, 12)}. Either it did not run them, "
                "or it has too few prompts to detect a change among so many runs."
            )


class _ProbeHistory:
    """One probe over the runs, with the check of a comparison. Equal runs in a row count as one."""

    def __init__(self, name: str, probes: Mapping[int, Any], margin: float, count: int) -> None:
        self.path, self._name = f"{PROBES}.{name}.win_rate", name
        self._probes, self._margin, self._count = probes, margin, count
        self._runs: list[list[int]] = []
        for at, probe in probes.items():
            if self._runs and probe == probes[self._runs[-1][0]]:
                self._runs[-1].append(at)
            else:
                self._runs.append([at])

    def _check(self, before: int, after: int, comparisons: int = 1) -> Check:
        old, new = (self._probes[self._runs[at][0]] for at in (before, after))
        tests = checks.TESTS_PER_PROBE * self._count * comparisons
        return checks.worst_check(self._name, old, new, self._margin, tests)

    def _pairs(self) -> list[tuple[int, int]]:
        """Each run against the first, and against those 1, 2, 4 and so on before it."""
        return [
            (before, at)
            for at in range(1, len(self._runs))
            for before in dict.fromkeys(max(0, at - 2**n) for n in range(at.bit_length() + 1))
        ]

    def compared(self) -> set[int]:
        """The runs in which a growth could show, and those that they are compared with."""
        pairs = self._pairs()
        found = {at for at, runs in enumerate(self._runs) if len(runs) > 1}
        for ends in pairs:
            if ends[1] not in found and self._check(*ends, len(pairs)).verdict in ("pass", "fail"):
                found.update(ends)
        return {run for at in found for run in self._runs[at]}

    def first_growth(self) -> _Found | None:
        pairs = self._pairs()
        grown = (ends for ends in pairs if self._check(*ends, len(pairs)).verdict == "fail")
        if not (ends := next(grown, None)):
            return None
        # A significant growth is dated at the first run in which `rmtests diff` would see it.
        base, end = ends[0], len(self._runs)
        later = {at: self._check(base, at) for at in range(base + 1, end)}
        worse = [at for at, check in later.items() if check.verdict == "fail"] or [ends[1]]
        since, check = range(worse[-1] + 1, end), later[worse[0]]
        is_back = bool(since) and all(later[at].verdict == "pass" for at in since)
        is_back = is_back and any(self._check(end - 1, at).verdict == "fail" for at in worse)
        return _Found(
            self.path,
            self._runs[base][-1],
            [run for at in worse for run in self._runs[at]],
            self._runs[since[0]][0] if is_back else None,
            f"{PROBES}.{self._name}: {check.reason}",
            check.details["value"] - check.details["baseline"] if check.details else None,
        )


def _explained(
    found: _Found,
    sides: Sequence[Side],
    arguments: Mapping[str, str],
    margin: float,
    chosen: Sequence[str],
) -> Regression:
    baseline, run, explanations = sides[found.baseline], sides[found.worse[0]], None
    shared = [b for b in run.snapshots if b in baseline.snapshots and b in (chosen or [b])]
    # A probe that grew is explained by any benchmark.
    for bench in ([b for b in shared if found.metric.startswith(f"{b}.")] or shared)[:1]:
        with suppress(UsageError):  # Each pairs with the reference, but maybe not with the other.
            run = replace(run, snapshots={bench: run.snapshots[bench]})
            comparison = compare(baseline, run, Rules(margin))
            explain_diff(comparison, baseline, run)
            explanations = comparison["benchmarks"][bench]["explanations"]
    flags = [f"--bench={bench}" for bench in chosen if bench in shared]
    flags += [f"--margin={margin:g}"] if margin != Rules.margin else []
    names = [arguments.get(side.name, side.name) for side in (baseline, run)]
    flags += ["--"] if any(name.startswith("-") for name in names) else []
    return Regression(
        baseline=baseline.name,
        metric=found.metric,
        change=found.change,
        interval=found.interval,
        reason=found.reason,
        worse_runs=[sides[at].name for at in found.worse],
        recovered_in=None if found.recovered is None else sides[found.recovered].name,
        explanations=explanations,
        command=shlex.join(["rmtests", "diff", *flags, *names]),
    )
