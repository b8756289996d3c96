"""A shard is a stored `Run`. Merging adds shards up, and needs no model and no data."""

import copy
import heapq
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from statistics import fmean
from typing import Any, cast

from typing_extensions import TypedDict

from rmtests import migrate
from rmtests.benchmarks.base import Benchmark, BenchSpec
from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.questions import Abilities
from rmtests.core.samples import Outcome, Record
from rmtests.core.text import counted, printable
from rmtests.registry import BENCHMARKS
from rmtests.results import served, store
from rmtests.results.comparison import settings_of
from rmtests.results.document import BenchResult, Heading, Summary, UsageFields
from rmtests.results.folder import Results, read_document, read_results
from rmtests.results.snapshot import Snapshot, dumps
from rmtests.results.verdict import age
from rmtests.results.withdrawal import SHARD, earlier_summary
from rmtests.run.benches import stored_options
from rmtests.run.gates import GatePlan
from rmtests.run.measurement import BenchmarkRun, Run
from rmtests.run.sampling import Shard
from rmtests.stats.validity import Health

FORMAT_VERSION = 2
# Each is the same in all jobs of one pipeline, also when a failed job is run again.
_CI_RUN_VARIABLES = ("GITHUB_RUN_ID", "CI_PIPELINE_ID", "BUILDKITE_BUILD_ID", "CIRCLE_PIPELINE_ID")
# Enough to tell whether every answer was the same.
_VALUES_KEPT = 2
# The verdict's line gives the age of a shard that is older.
_MAX_UNMENTIONED_AGE = timedelta(hours=6)


class _StoredHealth(TypedDict):
    outcomes: dict[Outcome, int]
    unscored: dict[str, int]
    unreadable: dict[str, int]
    values: list[tuple[str | int | float | tuple[float, ...], int]]
    truncated: int


class _StoredBench(TypedDict):
    # With these two the benchmark is built again, without its data.
    options: dict[str, Any]
    abilities: Abilities
    # The reference scores that have a file of records.
    references: list[str]
    health: _StoredHealth
    lost: list[tuple[str, str]]


class ShardFile(TypedDict):
    """shard.json: the fields of a `Run` and its `GatePlan` that the other results lack."""

    format_version: int
    shard: Shard
    model_digest: str | None
    ci_run: str | None
    gates: list[str]
    # The options that affect the verdict.
    settings: dict[str, Any]
    # The benchmarks for which the shard found a baseline.
    compared: list[str]
    benches: dict[str, _StoredBench]
    broke_off: list[str]
    notices: list[str]
    failed_tests: int
    other_failures: list[str]
    whole: bool


def shard_files(run: Run, plan: GatePlan) -> dict[str, Iterable[str]]:
    """The texts that a shard stores for a merge, by file name. None for a whole run."""
    if run.shard is None:
        return {}
    file = ShardFile(
        format_version=FORMAT_VERSION,
        shard=run.shard,
        model_digest=run.model_digest,
        ci_run=next(filter(None, map(os.environ.get, _CI_RUN_VARIABLES)), None),
        gates=[f"{gate.target}{gate.comparison}{gate.threshold!r}" for gate, _ in plan.gates],
        settings=plan.settings.affecting("verdict"),
        compared=list(plan.compared),
        benches={name: _stored_bench(bench) for name, bench in run.benches.items()},
        broke_off=list(run.broke_off),
        notices=list(run.notices),
        failed_tests=run.failed_tests,
        other_failures=list(run.other_failures),
        whole=run.whole,
    )
    references: dict[str, Iterable[str]] = {
        store.records_name(name, rule): [dumps(replace(snapshot, records=records, bias=None))]
        for name, snapshot in run.snapshots.items()
        for rule, records in run.benches[name].references.items()
    }
    return references | {SHARD: [json.dumps(file, indent=2, default=_as_json), "\n"]}


def _as_json(value: object) -> object:
    return asdict(value) if isinstance(value, Abilities) else str(value)


def _stored_bench(bench: BenchmarkRun) -> _StoredBench:
    health = bench.health
    values: dict[Any, int] = dict(health.values.most_common(_VALUES_KEPT))
    # The rate of a judge's first position needs both letters.
    values |= {letter: health.values[letter] for letter in "AB" if health.values[letter]}
    return _StoredBench(
        options=stored_options(bench.benchmark),
        abilities=bench.benchmark.abilities,
        references=list(bench.references),
        health=cast(_StoredHealth, vars(health) | {"values": list(values.items())}),
        lost=list(bench.lost),
    )


def _summed_health(stored: Iterable[_StoredHealth]) -> Health:
    health = Health()
    for each in stored:
        health.outcomes.update(each["outcomes"])
        health.unscored.update(each["unscored"])
        health.unreadable.update(each["unreadable"])
        health.values.update(dict(each["values"]))
        health.truncated += each["truncated"]
    return health


@dataclass(frozen=True)
class StoredShard:
    folder: Path
    results: Results
    file: ShardFile
    snapshots: Mapping[str, Snapshot]

    @classmethod
    def read(cls, folder: Path) -> "StoredShard":
        if earlier_summary(folder).get("withdrawn"):
            raise UsageError(
                f"The last run in {folder} failed to start, has not finished, or was killed. "
                "Run that shard again."
            )
        results = read_results(folder)
        if not results.summary["shard"]:
            raise UsageError(
                f"{folder} holds a whole run, not a shard. Merge only results of --rm-shard."
            )
        file = read_document(ShardFile, folder / SHARD, migrate.shard, FORMAT_VERSION)
        if file["benches"].keys() != results.benches.keys():
            raise UsageError(f"The results in {folder} are damaged. Run that shard again.")
        snapshots = {n: store.read(folder / store.records_name(n)) for n in results.benches}
        return cls(folder, results, file, snapshots)

    def references(self, bench: str) -> dict[str, Sequence[Record]]:
        names = self.file["benches"][bench]["references"]
        return {n: store.read(self.folder / store.records_name(bench, n)).records for n in names}

    def identity(self) -> dict[str, Any]:
        """The values that all shards of one run share."""
        found: dict[str, Any] = {
            "number of shards": self.file["shard"].of,
            "name": self.results.summary["name"],
            "CI run": self.file["ci_run"],
            "benchmarks": list(self.snapshots),
        }
        for name, snapshot in self.snapshots.items():
            found |= settings_of(snapshot)
            found[f"samples of {name}"] = [
                replace(r, grades=(), scores=()) for r in snapshot.records
            ]
        return found | {
            "gates": self.file["gates"],
            **self.file["settings"],
            "model's code or weights": self.file["model_digest"],
        }


def complete_set(given: Sequence[StoredShard]) -> list[StoredShard]:
    """Each shard of one run, once, in order. Anything else is a `UsageError`."""
    shards = sorted(given, key=lambda each: each.file["shard"])
    first, wanted = shards[0], shards[0].identity()
    for each in shards[1:]:
        found = each.identity()
        for what in (key for key in {**wanted, **found} if wanted.get(key) != found.get(key)):
            sides = (
                printable(json.dumps(side.get(what), default=str), 80) for side in (wanted, found)
            )
            values = "" if what.startswith("samples") else f" ({' and '.join(sides)})"
            raise UsageError(
                f"{first.folder} and {each.folder} are not shards of one run: they differ in "
                f"{what}{values}. One of them may be from an earlier run. Run every shard "
                "with the same model, data and options."
            )
    for one, other in pairwise(shards):
        if one.file["shard"] == other.file["shard"]:
            raise UsageError(
                f"Shard {one.file['shard']} is given more than once: {one.folder} and "
                f"{other.folder}. Remove one of them."
            )
    total, present = first.file["shard"].of, {each.file["shard"].number for each in shards}
    if missing := [f"{number}/{total}" for number in range(1, total + 1) if number not in present]:
        raise UsageError(
            f"Missing {counted(len(missing), 'shard')} of {total}: "
            f"{printable(', '.join(missing), 200)}. Run each missing shard, and merge again."
        )
    return shards


def added_up(shards: Sequence[StoredShard]) -> Run:
    files, summaries = [s.file for s in shards], [s.results.summary for s in shards]
    first, summary = shards[0], summaries[0]
    benches = {name: _bench(shards, name) for name in first.snapshots}
    selected = any(bench.health.outcomes.total() for bench in benches.values())
    heading = {key: value for key, value in summary.items() if key in Heading.__annotations__}
    provenance = summary["provenance"].copy()
    if replies := served.merged(each["provenance"].get("served_by", ()) for each in summaries):
        provenance["served_by"] = replies
    return Run(
        heading=cast(Heading, heading | {"provenance": provenance}),
        benches=benches,
        cases=lambda: _cases(shards),
        bias=first.results.bias,
        command=summary["command"],
        usage=_usage(summaries),
        notices=list(dict.fromkeys(notice for file in files for notice in file["notices"])),
        broke_off=[f"Shard {file['shard']}: {why}" for file in files for why in file["broke_off"]],
        problems=[] if selected else ["No cell was selected, so nothing was measured."],
        failed_tests=sum(file["failed_tests"] for file in files),
        other_failures=[f"Shard {f['shard']}: {why}" for f in files for why in f["other_failures"]],
        whole=all(file["whole"] for file in files),
        oldest_answer=min(filter(None, (s["oldest_answer"] for s in summaries)), default=None),
        caveats=list(_age(summaries)),
    )


def _age(summaries: Sequence[Summary]) -> Iterator[str]:
    oldest, now = min(each["provenance"]["created"] for each in summaries), datetime.now(UTC)
    if now - datetime.fromisoformat(oldest) > _MAX_UNMENTIONED_AGE:
        yield f"The oldest shard was run {age(oldest, now.isoformat())} ago."


def _bench(shards: Sequence[StoredShard], name: str) -> BenchmarkRun:
    results = [shard.results.benches[name] for shard in shards]
    snapshot, stored = shards[0].snapshots[name], shards[0].file["benches"][name]
    spec = BenchSpec(name, snapshot.kind, stored["options"], seed=snapshot.provenance["seed"])
    benchmark: Benchmark = BENCHMARKS.load(snapshot.kind)(spec, stored["abilities"])
    benchmark.notes = results[0]["notes"]
    references = [shard.references(name) for shard in shards]
    rules = dict.fromkeys(rule for each in references for rule in each)
    return BenchmarkRun(
        benchmark,
        replace(snapshot, records=_joined([shard.snapshots[name].records for shard in shards])),
        {rule: _joined([each[rule] for each in references if rule in each]) for rule in rules},
        _summed_health(shard.file["benches"][name]["health"] for shard in shards),
        _usage(results),
        _cost_per_1000_rows(results),
        stored["lost"],
        fields_from_data=_fields_from_data(benchmark, results[0], snapshot.records),
        parts={part["name"]: part["weight"] for part in results[0].get("components", ())},
    )


def _fields_from_data(
    benchmark: Benchmark, result: BenchResult, records: Sequence[Record]
) -> dict[str, Any]:
    """The benchmark's own fields of a shard's result that it cannot give again without its data.

    An extension does not say which they are, and may write a placeholder in their place.
    """
    own = {name: value for name, value in result.items() if name not in BenchResult.__annotations__}
    again = copy.deepcopy({name: value for name, value in result.items() if name not in own})
    benchmark.extend_result(again, records)
    as_stored = json.loads(json.dumps(again, default=str))
    return {name: value for name, value in own.items() if as_stored.get(name, ...) != value}


def _joined(parts: Sequence[Sequence[Record]]) -> list[Record]:
    """Each sample's record from the shard that ran it."""

    def skipped(record: Record) -> int:
        return sum(grade.outcome is Outcome.SKIPPED for grade in record.grades)

    return [min(versions, key=skipped) for versions in zip(*parts, strict=True)]


def _usage(parts: Sequence[UsageFields]) -> UsageFields:
    costs = [part["cost"] for part in parts]
    return UsageFields(
        calls=sum(part["calls"] for part in parts),
        retries=sum(part["retries"] for part in parts),
        cached=sum(part["cached"] for part in parts),
        tokens={
            "input": sum(part["tokens"]["input"] for part in parts),
            "output": sum(part["tokens"]["output"] for part in parts),
        },
        cost=None if None in costs else sum(cost or 0.0 for cost in costs),
    )


def _cost_per_1000_rows(parts: Sequence[BenchResult]) -> float | None:
    """The shards' costs, weighted by their numbers of samples."""
    known = [
        (cost, size)
        for part in parts
        if (cost := part.get("cost_per_1000_rows")) is not None
        and (size := part["overall_accuracy"]["valid_samples"])
    ]
    return round(fmean(*zip(*known, strict=True)), 9) if known else None


def _cases(shards: Sequence[StoredShard]) -> Iterator[CaseLine]:
    snapshots = shards[0].snapshots
    cells = ((name, cell) for name, s in snapshots.items() for ids in s.cell_ids for cell in ids)
    places = {cell: place for place, cell in enumerate(cells)}
    streams = (shard.results.cases() for shard in shards)
    yield from heapq.merge(*streams, key=lambda case: places.get((case["bench"], case["id"]), 0))
