"""What a run measured, before anything is decided. Merged shards give the same value."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rmtests.benchmarks.base import Benchmark
from rmtests.core.cases import CaseLine
from rmtests.core.samples import Record
from rmtests.probes.checks import bias_snapshot
from rmtests.probes.document import BiasDocument
from rmtests.results.document import Heading, UsageFields
from rmtests.results.snapshot import Snapshot
from rmtests.run.early_stop import EarlyStop
from rmtests.run.sampling import Shard
from rmtests.stats import validity
from rmtests.stats.validity import Health

if TYPE_CHECKING:
    from rmtests.traits.corpus import Corpus


@dataclass(frozen=True)
class BenchmarkRun:
    # In a merge it has not read its data.
    benchmark: Benchmark
    # Every planned sample. The samples of other shards are skipped.
    snapshot: Snapshot
    # The same records, as chance, the length rule and each part of the model would have done.
    references: Mapping[str, Sequence[Record]]
    health: Health
    usage: UsageFields
    cost_per_1000_rows: float | None
    # The subsets and slices of which the draw has no sample.
    lost: Sequence[tuple[str, str]] = ()
    stop: EarlyStop | None = None
    # In a merge: the fields that the benchmark could add to a result only with its data.
    fields_from_data: Mapping[str, Any] = field(default_factory=dict)
    # For several models as one: the weight of each part, by its name.
    parts: Mapping[str, float] = field(default_factory=dict)

    def low_headline_coverage(self, min_coverage: float) -> list[str]:
        if self.health.coverage in (None, 1):
            return []
        name, records = self.snapshot.benchmark, self.snapshot.records
        overall = (m.scope for m in self.benchmark.metrics(records) if m.scope.kind == "overall")
        members = next((scope.members for scope in overall), ())
        return validity.low_headline_coverage(name, records, members, min_coverage)


@dataclass(frozen=True, kw_only=True)
class Run:
    heading: Heading
    # The command that repeats it.
    command: Sequence[str]
    benches: Mapping[str, BenchmarkRun]
    # Gives the lines of cases.jsonl, anew on each call.
    cases: Callable[[], Iterable[CaseLine]]
    # By benchmark, the texts of the cases, if their traits were counted during the run.
    corpora: Mapping[str, "Corpus"] = field(default_factory=dict)
    bias: BiasDocument | None
    usage: UsageFields
    # When the oldest answer that came from the cache was stored, in ISO format and UTC.
    oldest_answer: str | None
    notices: Sequence[str]
    # Further sentences for the verdict's line.
    caveats: Sequence[str] = ()
    advice_if_constant: str | None = None
    # Why it ended before its tests did.
    broke_off: Sequence[str]
    # Why it is invalid, apart from that and from the health of its benchmarks.
    problems: Sequence[str]
    failed_tests: int = 0
    # Why other pytest plugins fail the run.
    other_failures: Sequence[str] = ()
    # Whether the test of every cell and probe ran.
    whole: bool
    shard: Shard | None = None
    # For a shard: a digest of the code or weights of a model that is not behind a server.
    model_digest: str | None = None

    def invalid_because(self, min_coverage: float) -> list[str]:
        if self.broke_off:
            return list(self.broke_off)
        healths = {name: bench.health for name, bench in self.benches.items()}
        if self.shard:
            # Whether all answers are the same, or none applies, is a question for the whole run.
            healths = {
                name: replace(health, values=Counter())
                for name, health in healths.items()
                if health.selected
            }
        unhealthy = validity.problems(healths, min_coverage, self.advice_if_constant) or [
            problem
            for bench in self.benches.values()
            for problem in bench.low_headline_coverage(min_coverage)
        ]
        return [*unhealthy, *self.problems]

    @cached_property
    def snapshots(self) -> dict[str, Snapshot]:
        """Each benchmark's snapshot, with the provenance and the probes of the run."""
        provenance: dict[str, Any] = dict(self.heading["provenance"])
        digests, _ = provenance.pop("data_digests"), provenance.pop("created")
        bias = bias_snapshot(self.bias) if self.bias else None
        return {
            name: replace(
                bench.snapshot, provenance=provenance | {"data_digest": digests[name]}, bias=bias
            )
            for name, bench in self.benches.items()
        }
