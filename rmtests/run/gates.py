"""What a run is checked against: its gates and its baseline. All is found before the first call."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from rmtests.run.benches import BenchPlan
    from rmtests.run.measurement import BenchmarkRun

_OWN_NAME = (
    "That snapshot is the baseline because it has this run's name. To run without a comparison, "
    f"add --rm-skip-gate {CHECK_NAME}."
)


class GatePlan:
    """The baseline is found first, since a gate may read the change from it. Then `set_gates`."""

    def __init__(
        self,
        settings: Settings,
        project: Path,
        name: str,
        benches: Mapping[str, "BenchPlan | BenchmarkRun"],
        *,
        update: bool,
        flagged: bool,
        own_name: bool = True,
    ) -> None:
        """Raises `UsageError` if a snapshot cannot be compared or replaced.

        `flagged`: a flag named the baseline, not the config. `own_name`: a snapshot with the run's
        own name is a baseline.
        """
        self.settings, self.rules = settings, rules_of(settings)
        self._project, self._benches = project, benches
        self.gates: Sequence[tuple[Gate, Quantity]] = ()
        # The gates that were left out, and the comparison if it was.
        self.skipped: list[str] = []
        self.notices: list[str] = []
        own = project / store.FOLDER / name
        # Where the run is recorded as a snapshot.
        self.target = own if update else None
        if update:
            store.check_replaceable(own, {each: bench.snapshot for each, bench in benches.items()})
        self.baseline = self._find_baseline(own, flagged, own_name)
        # The baseline's snapshot of each benchmark that is compared.
        self.compared = self.baseline.snapshots if self.baseline else {}

    @property
    def decides(self) -> bool:
        return bool(self.gates or self.baseline)

    @property
    def gated(self) -> set[str]:
        """The benchmarks, and `bias`, that a gate checks. A count or a cost checks no model."""
        return {q.source for _, q in self.gates if q != COST and q.figure not in COUNTS}

    @property
    def unchecked(self) -> list[str]:
        """The benchmarks that no gate and no baseline checks."""
        return [name for name in self._benches if name not in {*self.gated, *self.compared}]

    def set_gates(self, gates: Sequence[Gate], of_probes: Sequence[Quantity], priced: bool) -> None:
        """Match each gate to a quantity that the run will have."""
        if not gates:
            return
        quantities = [*of_probes, COST if priced else replace(COST, null_because=NO_PRICE)]
        for name, bench in self._benches.items():
            records, compared = bench.snapshot.records, name in self.compared
            quantities += quantities_of(bench.benchmark, records, bench.lost, compared=compared)
        self.gates = resolve_gates(gates, quantities)

    def _find_baseline(self, own: Path, flagged: bool, own_name: bool) -> Side | None:
        settings, named = self.settings, self.settings.baseline
        recorded = store.benchmarks_in(own) if own_name and not self.target else []
        # An update skips its own name, unless a flag asks for it and there is something to compare.
        if self.target and named == own.name and not (flagged and store.benchmarks_in(own)):
            named = None
        shared = [bench for bench in self._benches if bench in recorded]
        skips = any(fnmatchcase(CHECK_NAME, pattern) for pattern in settings.skip_gates)
        if (named or shared or settings.exact) and skips and not flagged:
            self.skipped.append(CHECK_NAME)
        elif named:
            return self._read(named, self._locate(named), [*self._benches])
        elif shared:
            try:
                return self._read(own.name, own, shared)
            except UsageError as error:
                raise UsageError(f"{error} {_OWN_NAME}") from None
        elif settings.exact and not self.target:
            raise UsageError(
                f"--rm-exact has nothing to compare with: {own} holds no snapshot of "
                f"{', '.join(self._benches)}. Record one with --rm-snapshot-update."
            )
        elif recorded:
            self.notices = [
                f"Not compared: the snapshot {own.name} has only {', '.join(recorded)}."
            ]
        return None

    def _locate(self, name: str) -> Path:
        if not self._benches:
            raise UsageError(f"The baseline {name} needs a benchmark to compare. Add --rm-bench.")
        folder, snapshots = store.locate(name, self._project), self._project / store.FOLDER
        # Whatever last ran under a name must not stand in for a snapshot that has gone missing.
        if Path(name).name == name and folder != snapshots / name:
            raise UsageError(
                f"There is no snapshot {name!r} in {snapshots}. To compare with the results folder "
                f"of that name, give its path: --rm-baseline {folder.absolute()}"
            )
        return folder

    def _read(self, name: str, folder: Path, benches: Sequence[str]) -> Side:
        if earlier_summary(folder).get("withdrawn"):
            raise UsageError(
                f"The results in {folder} cannot be a baseline, because a later run started in "
                "that folder. Run the baseline's model again, with its own --rm-results."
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
                f"{', '.join(there)}. Run the baseline's model on the missing benchmark, with "
                "--rm-snapshot-update."
            )
        snapshots = {
            bench: run.snapshots[bench] if run else store.read(store.path_of(folder, bench))
            for bench in benches
        }
        for bench, snapshot in snapshots.items():
            pair(snapshot, self._benches[bench].snapshot, name)
        cases = partial(_stored_cases, self._project / RESULTS / Path(name).name, snapshots)
        others = [bench for bench in there if bench not in benches]
        return Side(name, snapshots, others=others, cases=run.cases if run else cases)


def rules_of(settings: Settings) -> Rules:
    return Rules(settings.margin, settings.exact, settings.inconclusive)


def _stored_cases(folder: Path, snapshots: Mapping[str, Snapshot]) -> Iterator[CaseLine]:
    """The cases of the run that recorded the snapshots, if its results are still in the folder."""
    with suppress(UsageError):
        results = read_results(folder)
        stored = {name: store.read(folder / store.records_name(name)) for name in snapshots}
        if all(dumps(stored[n].without_scores()) == dumps(s) for n, s in snapshots.items()):
            yield from results.cases()
