"""What a run is checked against: its gates and its baseline. All is found before the first call."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Protocol

from rmtests.benchmarks.base import Benchmark
from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.results import store
from rmtests.results.bench_result import quantities_of
from rmtests.results.comparison import Side
from rmtests.results.diff import read_side
from rmtests.results.document import CHECK_NAME
from rmtests.results.folder import read_results
from rmtests.results.pairing import pair
from rmtests.results.snapshot import Snapshot, dumps
from rmtests.results.withdrawal import RESULTS, SUMMARY, earlier_summary
from rmtests.settings import Settings
from rmtests.stats.gates import COST, Gate, Quantity, resolve_gates
from rmtests.stats.readings import COUNTS, NO_PRICE
from rmtests.stats.regression import Rules

_OWN_NAME = (
    "It is compared because it has this run's name: choose another with --rm-name, or add "
    f"--rm-skip-gate {CHECK_NAME}."
)


class Bench(Protocol):
    """A benchmark with its samples, whether planned or merged from shards."""

    @property
    def benchmark(self) -> Benchmark: ...
    @property
    def snapshot(self) -> Snapshot: ...
    @property
    def lost(self) -> Sequence[tuple[str, str]]: ...


@dataclass(frozen=True)
class GatePlan:
    settings: Settings
    baseline: Side | None = None
    # Where the run is recorded as a snapshot.
    target: Path | None = None
    gates: Sequence[tuple[Gate, Quantity]] = ()
    # The gates that were left out, and the comparison if it was.
    skipped: Sequence[str] = ()
    notices: Sequence[str] = ()

    @property
    def rules(self) -> Rules:
        return rules_of(self.settings)

    @property
    def compared(self) -> Mapping[str, Snapshot]:
        """The baseline's snapshot of each benchmark that is compared."""
        return self.baseline.snapshots if self.baseline else {}

    @property
    def decides(self) -> bool:
        return bool(self.gates or self.baseline)

    @property
    def gated(self) -> set[str]:
        """The benchmarks, and `bias`, that a gate checks. A count or a cost checks no model."""
        return {q.source for _, q in self.gates if q != COST and q.figure not in COUNTS}

    def unchecked(self, benches: Iterable[str]) -> list[str]:
        """The benchmarks that no gate and no baseline checks."""
        return [name for name in benches if name not in self.gated and name not in self.compared]

    def with_gates(
        self,
        gates: Sequence[Gate],
        benches: Mapping[str, Bench],
        of_probes: Sequence[Quantity],
        *,
        priced: bool,
    ) -> "GatePlan":
        """This plan with each gate matched to a quantity that the run will have."""
        if not gates:
            return self
        quantities = [*of_probes, COST if priced else replace(COST, null_because=NO_PRICE)]
        for name, bench in benches.items():
            records, compared = bench.snapshot.records, name in self.compared
            quantities += quantities_of(bench.benchmark, records, bench.lost, compared=compared)
        return replace(self, gates=resolve_gates(gates, quantities))


def rules_of(settings: Settings) -> Rules:
    return Rules(settings.margin, settings.exact, settings.inconclusive)


def plan_baseline(
    settings: Settings,
    project: Path,
    name: str,
    benches: Mapping[str, Bench],
    *,
    update: bool,
    flagged: bool,
    own_name: bool = True,
) -> GatePlan:
    """A plan without gates. Raises `UsageError` if a snapshot cannot be compared or replaced.

    `flagged`: a flag named the baseline, not the config. `own_name`: a snapshot with the run's own
    name is a baseline.
    """
    own = project / store.FOLDER / name
    plan = GatePlan(settings, target=own if update else None)
    if update:
        store.check_replaceable(own, {each: bench.snapshot for each, bench in benches.items()})
    recorded = store.benchmarks_in(own) if own_name and not update else []
    named = settings.baseline
    # An update skips its own name, unless a flag asks for it and there is something to compare.
    if update and named == name and not (flagged and store.benchmarks_in(own)):
        named = None
    by_name = {each: bench for each, bench in benches.items() if each in recorded}
    skipped = any(fnmatchcase(CHECK_NAME, pattern) for pattern in settings.skip_gates)
    if (named or by_name or settings.exact) and skipped and not flagged:
        return replace(plan, skipped=[CHECK_NAME])
    if named and not benches:
        raise UsageError(f"The baseline {named} needs a benchmark to compare. Add --rm-bench.")
    if named:
        folder = store.locate(named, project)
        # Whatever last ran under a name must not stand in for a snapshot that has gone missing.
        if Path(named).name == named and folder != project / store.FOLDER / named:
            raise UsageError(
                f"There is no snapshot {named!r} in {project / store.FOLDER}. Record it with "
                "--rm-snapshot-update. To compare with the folder of that name, give its path: "
                f"--rm-baseline {folder.absolute()}"
            )
        return replace(plan, baseline=_read(named, folder, benches, project))
    if by_name:
        try:
            return replace(plan, baseline=_read(name, own, by_name, project))
        except UsageError as error:
            raise UsageError(f"{error} {_OWN_NAME}") from None
    if settings.exact and not update:
        raise UsageError(
            f"--rm-exact has nothing to compare with: {own} holds no snapshot of "
            f"{', '.join(benches)}. Record one with --rm-snapshot-update, or give --rm-baseline."
        )
    if recorded:
        notice = f"Not compared: the snapshot {name} has only {', '.join(recorded)}."
        return replace(plan, notices=[notice])
    return plan


def _read(name: str, folder: Path, benches: Mapping[str, Bench], project: Path) -> Side:
    if earlier_summary(folder).get("withdrawn"):
        raise UsageError(
            f"The results in {folder} cannot be a baseline, because a later run started in that "
            "folder. Run the baseline's model again, and record it with --rm-snapshot-update or "
            "give it its own --rm-results."
        )
    run = read_side(name, folder) if (folder / SUMMARY).exists() else None
    if run and run.problems:
        raise UsageError(
            f"The baseline {name} is an invalid run. {run.problems[0]} Choose another baseline."
        )
    there = [*run.snapshots] if run else store.benchmarks_in(folder)
    if lacking := [bench for bench in benches if bench not in there]:
        raise UsageError(
            f"The baseline {name} has no snapshot of {', '.join(lacking)}, only of "
            f"{', '.join(there)}. Choose from those with --rm-bench, or record the baseline on "
            "this benchmark with --rm-snapshot-update."
        )
    snapshots = {
        bench: run.snapshots[bench] if run else store.read(store.path_of(folder, bench))
        for bench in benches
    }
    for bench, snapshot in snapshots.items():
        pair(snapshot, benches[bench].snapshot, name)
    cases = partial(_stored_cases, project / RESULTS / Path(name).name, snapshots)
    others = [bench for bench in there if bench not in benches]
    return Side(name, snapshots, others=others, cases=run.cases if run else cases)


def _stored_cases(folder: Path, snapshots: Mapping[str, Snapshot]) -> Iterator[CaseLine]:
    """The cases of the run that recorded the snapshots, if its results are still in the folder."""
    with suppress(UsageError):
        results = read_results(folder)
        stored = {name: store.read(folder / store.records_name(name)) for name in snapshots}
        if all(dumps(stored[n].without_scores()) == dumps(s) for n, s in snapshots.items()):
            yield from results.cases()
