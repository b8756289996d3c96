"""Several models on one benchmark: the best first, and which are significantly worse than it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from typing_extensions import TypedDict

from rmtests.core.errors import UsageError
from rmtests.core.samples import Record
from rmtests.core.text import counted, suggestion
from rmtests.results.bench_result import path_of
from rmtests.results.comparison import Side
from rmtests.results.diff import described
from rmtests.results.document import FORMAT_VERSION
from rmtests.results.folder import Results
from rmtests.results.pairing import changed_inputs, pair
from rmtests.results.served import several_models
from rmtests.results.snapshot import Snapshot
from rmtests.results.verdict import joined, seen_rows, unreadable_replies
from rmtests.stats.estimates import Estimate, Table, estimate
from rmtests.stats.gates import Verdict
from rmtests.stats.metrics import Metric, Statistic
from rmtests.stats.paired import Paired, compare
from rmtests.stats.regression import scaled_p_value

# The family-wise error rate: the chance that any of several equally good models is called worse.
LEVEL = 0.05


class Ranked(TypedDict):
    name: str
    model: str
    value: float
    interval: list[float] | None
    # What its run paid for this benchmark, in US dollars. None for a snapshot, or with no price.
    cost: float | None
    cost_per_1000_rows: float | None
    # The median seconds of an answer, for a model that was run for this ranking.
    latency: float | None
    # Whether its run passed, and why. None for a snapshot, and for a run that nothing checked.
    passes: bool | None
    verdict: Verdict | None
    reason: str | None
    # Its value minus the best's, and the paired 95% interval of that, corrected as `p_value` is.
    difference: float
    difference_interval: list[float] | None
    # Corrected for the number of models. None for the best.
    p_value: float | None
    differs_from_best: bool


class Unranked(TypedDict):
    name: str
    reason: str


class Ranking(TypedDict):
    """The JSON of `rmtests rank`."""

    format_version: int
    benchmark: str
    # The metric that is ranked, and whether it is a fraction.
    headline: str
    share: bool
    # The samples that every model has a complete outcome for, and their prompts.
    samples: int
    prompts: int
    level: float
    ranking: list[Ranked]
    unranked: list[Unranked]
    # A name in `ranking`.
    cheapest_passing: str | None
    notes: list[str]


class Place(NamedTuple):
    # Among the tables that were given.
    position: int
    estimate: Estimate
    # Against the best. None for the best.
    paired: Paired | None
    # The one-sided p-value up to which it is worse than the best.
    level: float

    @property
    def is_worse(self) -> bool:
        return self.paired is not None and self.paired.is_worse(self.level)


def places(metric: Metric | Statistic, tables: Sequence[Table]) -> list[Place]:
    """The best table first, without tables that have no value. All hold the same samples.

    Any model could have come out best, so the family is every ordered pair of models. For two
    models, that is the test of a comparison's headline.
    """
    sign = 1 if metric.lower_is_better else -1
    found = {at: estimate(metric, table) for at, table in enumerate(tables)}
    values = {at: sign * each.value for at, each in found.items() if each.value is not None}
    order = sorted(values, key=values.__getitem__)
    result, level = [], LEVEL / max(2, len(order) * (len(order) - 1))
    for at in order:
        paired = None if at == order[0] else compare(metric, tables[order[0]], tables[at]).paired
        result.append(Place(at, found[at], paired, level))
    return result


def rank(
    sides: Sequence[Side], metric_name: str | None = None, preferred: Sequence[str] = ()
) -> Ranking:
    """Rank on the first benchmark that all sides have, looking at the `preferred` ones first."""
    unranked = [
        Unranked(name=side.name, reason=f"Its run is invalid. {side.problems[0]}")
        for side in sides
        if side.problems
    ]
    valid = [side for side in sides if not side.problems]
    if not valid:
        raise UsageError(f"No run can be ranked. {unranked[0]['name']}: {unranked[0]['reason']}")
    bench, *others = _shared_benchmarks(valid, preferred)
    snapshots = {side.name: side.snapshots[bench] for side in valid}
    records, notes = _common_samples(snapshots)
    metric = metric_named(next(iter(snapshots.values())), records[0], metric_name)
    tables = [Table(each) for each in records]
    found = places(metric, tables)
    for at in sorted({*range(len(valid))} - {place.position for place in found}):
        why = estimate(metric, tables[at]).null_because or "it has no value."
        unranked.append(Unranked(name=valid[at].name, reason=f"{metric.name} is null: {why}"))
    if others:
        notes.append(f"This ranks on {bench} only. Use --bench for: {', '.join(others)}.")
    ranking = [_ranked(valid[place.position], bench, place) for place in found]
    cheapest, remarks = _cheapest_passing(ranking, {side.name: side.results for side in valid})
    return Ranking(
        format_version=FORMAT_VERSION,
        benchmark=bench,
        headline=path_of(metric),
        share=metric.share,
        samples=len(metric.scope.members),
        prompts=tables[0].count_prompts(metric.scope.members),
        level=LEVEL,
        ranking=ranking,
        unranked=unranked,
        cheapest_passing=cheapest,
        notes=[*notes, *_caveats(valid, bench), *remarks],
    )


def _shared_benchmarks(sides: Sequence[Side], preferred: Sequence[str]) -> list[str]:
    has = {side.name: side.snapshots for side in sides}
    first = dict.fromkeys([*preferred, *sides[0].snapshots])
    if shared := [bench for bench in first if all(bench in each for each in has.values())]:
        return shared
    listed = "; ".join(f"{name} has {', '.join(each) or 'none'}" for name, each in has.items())
    raise UsageError(f"The runs share no benchmark: {listed}. Run all models on the same one.")


def _common_samples(snapshots: dict[str, Snapshot]) -> tuple[list[list[Record]], list[str]]:
    """Each model's records of the samples that all have complete, and notes on the rest."""
    smallest = min(snapshots, key=lambda name: len(snapshots[name].records))
    paired, notes = [], []
    for name, snapshot in snapshots.items():
        try:
            paired.append(pair(snapshot, snapshots[smallest], name))
        except UsageError:
            raise UsageError(
                f"{name} and {smallest} have too few samples in common to be ranked. "
                "Run all models on the same data."
            ) from None
        if changed_inputs(snapshot, snapshots[smallest], paired[-1]):
            notes.append(f"{name} and {smallest} did not read the same columns of the data.")
    common = [at for at in paired[0] if all(at in each for each in paired)]
    if not common:
        raise UsageError("No sample has a result in every run. Run all models on the same data.")
    most = max(len(snapshot.records) for snapshot in snapshots.values())
    if len(common) < most:
        complete = {name: sum(r.complete for r in s.records) for name, s in snapshots.items()}
        fewer = ", ".join(f"{name} has {n:,}" for name, n in complete.items() if n < most)
        shared = f"{len(common):,} of {counted(most, 'sample')}"
        notes.append(f"The ranking uses the {shared} that have a result in every run: {fewer}.")
    return [[each[at] for at in common] for each in paired], notes


def metric_named(
    snapshot: Snapshot, records: Sequence[Record], name: str | None
) -> Metric | Statistic:
    metrics = snapshot.metrics(records)
    tested = {path_of(metric): metric for metric in reversed(metrics) if metric.tested}
    if (name := name or snapshot.headline(records)) not in tested:
        hint = suggestion(name, reversed(tested))
        raise UsageError(f"--metric: {snapshot.benchmark} cannot be ranked by {name!r}. {hint}")
    return tested[name]


def _ranked(side: Side, bench: str, place: Place) -> Ranked:
    found, paired = place.estimate, place.paired
    assert found.value is not None
    results = side.results
    result = results.benches[bench] if results else None
    checked = results if results and (results.summary["checked"] or results.fails) else None
    return Ranked(
        name=side.name,
        model=described(side)["model"],
        value=found.value,
        interval=list(found.interval) if found.interval else None,
        cost=result["cost"] if result else None,
        cost_per_1000_rows=result.get("cost_per_1000_rows") if result else None,
        latency=side.latency,
        passes=not checked.fails if checked else None,
        verdict=checked.summary["verdict"] if checked else None,
        reason=joined(checked.summary["causes"] or ["It passes."]) if checked else None,
        difference=paired.change if paired else 0.0,
        difference_interval=list(paired.interval(place.level)) if paired else None,
        p_value=scaled_p_value(paired.p_value(), place.level) if paired else None,
        differs_from_best=place.is_worse,
    )


def _caveats(sides: Sequence[Side], bench: str) -> Iterator[str]:
    used = ((side.name, side.results.benches[bench]) for side in sides if side.results)
    if names := [name for name, use in used if use["cached"] and use.get("cost_per_1000_rows")]:
        yield (
            f"Cached answers were reused for {', '.join(names)}. They count in the cost of 1,000 "
            "rows, but not in what was paid."
        )
    for side in sides:
        snapshot = side.snapshots[bench]
        several = several_models(snapshot.provenance.get("served_by", ()))
        outcomes = {bench: side.results.benches[bench]["outcomes"]} if side.results else {}
        found = (*unreadable_replies(outcomes), *seen_rows({bench: snapshot}), *several)
        yield from (f"{side.name}: {each}" for each in found)


def _cheapest_passing(
    ranking: Sequence[Ranked], results: Mapping[str, Results | None]
) -> tuple[str | None, list[str]]:
    """The name of the cheapest model that passes, and notes on that choice."""
    runs = {one["name"]: run for one in ranking if (run := results[one["name"]])}
    if not runs:
        return None, []
    if not (checked := [one for one in ranking if one["passes"] is not None]):
        return None, ["To find the cheapest model that is good enough, run the models with a gate."]
    gates = {frozenset(g["gate"] for g in runs[one["name"]].summary["gates"]) for one in checked}
    if len(gates) > 1 and all(runs[one["name"]].summary["checked"] for one in checked):
        return None, ["No model is named the cheapest, because the runs had different gates."]
    if not (passing := [one for one in checked if one["passes"]]):
        return None, ["No model passes the gates."]
    has_price = any(one["cost_per_1000_rows"] is not None for one in passing)
    costs = {o["name"]: o["cost_per_1000_rows"] if has_price else o["latency"] for o in passing}
    known = {name: cost for name, cost in costs.items() if cost is not None}
    unknown = ", ".join(name for name in costs if name not in known)
    if not known and len(passing) > 1:
        return None, [f"These models pass, but have no known price: {unknown}."]
    name, notes = min(known, key=known.__getitem__, default=passing[0]["name"]), []
    if not has_price and len(passing) > 1:
        notes.append("No model that passes has a known price, so the fastest counts as cheapest.")
    if known and unknown:
        lacking = "price" if has_price else "latency"
        notes.append(f"These models pass too, but have no known {lacking}: {unknown}.")
    for gate in runs[name].summary["gates"]:
        if doubt := gate["warning"] or (gate["verdict"] != "pass" and gate["reason"].rstrip(".")):
            notes.append(f"{name} passes, with a warning from {gate['gate']}: {doubt}.")
    return name, notes
