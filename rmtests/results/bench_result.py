"""The metrics and counts of `<bench>.json`, and the scale of the scores."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rmtests.benchmarks.base import Benchmark
from rmtests.core.cases import REPEAT_CONSISTENCY, Case
from rmtests.core.questions import Score
from rmtests.core.samples import Labels, Outcome, Record
from rmtests.results.document import (
    BestPart,
    Component,
    HealthFields,
    MetricFields,
    MetricKind,
    Scale,
    ScaleChange,
    Scopes,
)
from rmtests.stats import readings
from rmtests.stats import scores as score_statistics
from rmtests.stats.estimates import Table, estimate, value_of
from rmtests.stats.gates import Quantity
from rmtests.stats.intervals import TAIL
from rmtests.stats.metrics import (
    Fit,
    Metric,
    Scope,
    Statistic,
    Term,
    UndefinedError,
    counted_scopes,
    scopes,
)
from rmtests.stats.paired import compare
from rmtests.stats.validity import Health

_MAX_REASONS = 10
# With the number of a part, the names of its records among the references.
ALONE, WITHOUT = "alone-", "without-"
# Outcomes that a result counts only if it has any.
_RARE = (Outcome.UNLABELLED, Outcome.INAPPLICABLE)


def metrics_of(benchmark: Benchmark, records: Sequence[Record]) -> list[Metric | Statistic]:
    """The benchmark's own, and those that this kind of model has on every benchmark."""
    metrics, model = list(benchmark.metrics(records)), benchmark.abilities
    if model.repeats > 1:
        metrics += repeat_metrics(records)
    if (model.scores or model.rates_steps) and not model.compares:
        metrics += _scale_statistics(records)
    return metrics


def repeat_metrics(records: Sequence[Record]) -> list[Metric]:
    return [
        Metric(scope, REPEAT_CONSISTENCY, [Term(scope.members, measure=REPEAT_CONSISTENCY)])
        for scope in scopes(records)
    ]


def quantities_of(
    benchmark: Benchmark,
    records: Sequence[Record],
    lost: Iterable[tuple[str, str]] = (),
    *,
    compared: bool = False,
) -> list[Quantity]:
    """What a gate can name. `lost` and `compared` are as for `readings.quantities`."""
    metrics, unavailable = metrics_of(benchmark, records), set(benchmark.unavailable())
    return readings.quantities(benchmark.spec.name, metrics, unavailable, lost, compared=compared)


def metric_fields(
    benchmark: Benchmark, records: Sequence[Record], references: Mapping[str, Sequence[Record]]
) -> MetricFields:
    """Each metric, with its interval and its reference scores at the same place in their trees."""
    unavailable = set(benchmark.unavailable())
    table = Table(records)
    tables = {n: Table(own) for n, own in references.items() if not n.startswith((ALONE, WITHOUT))}
    values, intervals, baselines = _tree(), _tree(), {name: _tree() for name in tables}
    kinds, nulls = {}, _tree()
    metrics = [m for m in metrics_of(benchmark, records) if m.name not in unavailable]
    for metric in metrics:
        scope, found = metric.scope, estimate(metric, table)
        leaf(values, scope)[metric.name] = found.value
        leaf(intervals, scope)[metric.name] = list(found.interval) if found.interval else None
        kinds[metric.name] = MetricKind(share=metric.share)
        if found.value is None and found.null_because:
            leaf(nulls, scope)[metric.name] = found.null_because
        if metric.tested:
            for name, other in tables.items():
                leaf(baselines[name], scope)[metric.name] = value_of(metric, other)
    for scope, widest in counted_scopes(metrics).values():
        leaf(values, scope).update(_counts(scope, len(widest.members), table))
    values["overall_accuracy"] |= dict.fromkeys(sorted(unavailable))
    return {
        "figures": kinds,
        **values,
        "intervals": intervals,
        "baselines": baselines,
        "null_because": nulls,
    }


def components(
    benchmark: Benchmark,
    records: Sequence[Record],
    references: Mapping[str, Sequence[Record]],
    weights: Mapping[str, float],
) -> list[Component]:
    """What each part of a combined model adds to the headline metric."""
    metric = _headline_metric(benchmark, records)

    def value(name: str) -> float | None:
        return value_of(metric, Table(references[name])) if metric else None

    def component(part: int, name: str) -> Component:
        own = references[f"{ALONE}{part}"]
        scores = {score for record in own for score in record.scores}
        return Component(
            name=name,
            weight=weights[name],
            alone=value(f"{ALONE}{part}"),
            without=value(f"{WITHOUT}{part}") if len(weights) > 1 else None,
            flat_groups=_flat_share(own),
            constant=scores.pop() if len(scores) == 1 else None,
            inapplicable=sum(not record.applies for record in own),
        )

    return [component(part, name) for part, name in enumerate(weights)]


def against_best_part(
    benchmark: Benchmark,
    records: Sequence[Record],
    references: Mapping[str, Sequence[Record]],
    names: Iterable[str],
) -> BestPart | None:
    """The paired test against each part that applies to every sample and is not constant.

    It is better only if it beats each. Any could have come out best by luck, so the test for worse
    is corrected for their number.
    """
    complete = [at for at, record in enumerate(records) if record.complete]
    own = [records[at] for at in complete]
    if not own or (metric := _headline_metric(benchmark, own)) is None:
        return None
    table, tests = Table(own), {}
    for part, name in enumerate(names):
        alone = [references[f"{ALONE}{part}"][at] for at in complete]
        is_constant = len({score for record in alone for score in record.scores}) == 1
        if all(record.complete for record in alone) and not is_constant:
            tests[name] = compare(metric, Table(alone), table).paired
    if len(found := {name: paired for name, paired in tests.items() if paired}) < 2:
        return None
    sign = -1 if metric.lower_is_better else 1
    name, level = min(found, key=lambda name: sign * found[name].change), TAIL / len(found)
    best = found[name]
    is_better = all(sign * each.change > 0 and each.p_value(-1) <= TAIL for each in found.values())
    return BestPart(
        name=name,
        difference=best.change,
        interval=list(best.interval(level)),
        verdict="better" if is_better else "worse" if best.is_worse(level) else "undecided",
    )


def _headline_metric(benchmark: Benchmark, records: Sequence[Record]) -> Metric | Statistic | None:
    headline = benchmark.headline_for(records)
    overall = (m for m in benchmark.metrics(records) if m.scope.kind == "overall")
    return next((m for m in overall if m.name == headline), None)


def _flat_share(records: Sequence[Record]) -> float | None:
    """The share of the prompts whose responses all get the same score."""
    groups: dict[str, list[float]] = {}
    for record in records:
        # A sample with several responses is a group, even if another has the same prompt.
        name = record.id if len(record.scores) > 1 else record.prompt or record.id
        groups.setdefault(name, []).extend(record.scores)
    flat = [score_statistics.is_flat(scores) for scores in groups.values() if len(scores) > 1]
    return sum(flat) / len(flat) if flat else None


def health_fields(health: Health, records: Sequence[Record]) -> HealthFields:
    outcomes = Counter(grade.outcome for record in records for grade in record.grades)
    return {
        "outcomes": {o.value: outcomes[o] for o in Outcome if outcomes[o] or o not in _RARE},
        "coverage": health.coverage,
        "reasons": {
            "unscored": dict(health.unscored.most_common(_MAX_REASONS)),
            "unreadable": dict(health.unreadable.most_common(_MAX_REASONS)),
        },
        "first_position_rate": health.first_position_rate,
        "truncated": health.truncated,
    }


def path_of(metric: Metric | Statistic) -> str:
    """As in a gate, after the benchmark's name."""
    return ".".join(filter(None, (metric.scope.name, metric.name)))


def leaf(tree: Scopes, scope: Scope) -> dict[str, Any]:
    if scope.kind == "overall":
        return tree["overall_accuracy"]
    sections = {
        "subset": tree["subset_accuracy"],
        "slice": tree["slice_accuracy"],
        "group": tree["group_accuracy"],
    }
    return sections[scope.kind].setdefault(scope.name, {})


def _counts(scope: Scope, total: int, table: Table) -> dict[str, int]:
    valid = table.count_complete(scope.members)
    counts = {"valid_samples": valid, "total_samples": total}
    prompts = table.count_prompts(scope.members)
    return counts | {"prompts": prompts} if prompts < valid else counts


def _tree() -> Scopes:
    return Scopes(overall_accuracy={}, subset_accuracy={}, slice_accuracy={}, group_accuracy={})


# The scale moved if its mean or its sd did by so many standard deviations. With the same outcomes
# the model is as good as deterministic, so only rounding is excused.
_MOVED = 0.1
_MOVED_WITH_SAME_OUTCOMES = 0.01
_STANDARD_ERRORS = 3
# The relative error of a variance that `scale_of` has rounded.
_ROUNDING = 0.005


def scores_of(cases: Iterable[Case]) -> dict[str, tuple[float, ...]]:
    """Each sample's scores by its id. A response counts once, however many cells it is in."""
    found: dict[str, dict[object, Sequence[float]]] = {}
    for case in cases:
        sample = case.cell.sample
        # Each labelled response is a row of its own, whatever its text.
        by_text = not isinstance(sample.target, Labels)
        for question, answer, at in case.own_answers():
            if scores := answer.step_scores if answer.score is None else (answer.score,):
                key = question.response if by_text and isinstance(question, Score) else at
                found.setdefault(sample.id, {})[key] = scores
    return {id: tuple(s for each in given.values() for s in each) for id, given in found.items()}


def _scale_statistics(records: Sequence[Record]) -> Iterator[Statistic]:
    for scope in scopes(records):
        yield Statistic(scope, "score_mean", _mean)
        yield Statistic(scope, "score_sd", _sd, limits=(0.0, math.inf))


def scale_of(records: Sequence[Record]) -> Scale | None:
    """Rounded to four digits of the spread, so that a snapshot seldom changes for nothing."""
    complete = [record for record in records if record.complete]
    try:
        mean, sd = float(_mean(complete).value), float(_sd(complete).value)
    except UndefinedError:
        return None
    if not math.isfinite(mean + sd):
        return None
    digits = 3 - math.floor(math.log10(sd)) if sd else 15
    return Scale(mean=round(mean, digits) + 0.0, sd=round(sd, digits))


def scale_change(
    before: Scale, after: Scale, *, same_outcomes: bool, sampled_prompts: int | None
) -> ScaleChange:
    """`sampled_prompts`: those of the smaller side, if the two have different samples."""
    allowed = _MOVED_WITH_SAME_OUTCOMES if same_outcomes else _MOVED
    if sampled_prompts:
        allowed = _MOVED + _STANDARD_ERRORS / math.sqrt(sampled_prompts)
    shift = max(abs(after["mean"] - before["mean"]), abs(after["sd"] - before["sd"]))
    moved = shift > allowed * min(before["sd"], after["sd"])
    return ScaleChange(baseline=before, value=after, moved=moved)


def is_binary(scale: Scale, samples: int) -> bool:
    """Whether the scores are only 0 and 1. A snapshot has no scores, so this reads their variance.

    It is then mean × (1 − mean), times Bessel's correction for at least `samples` scores.
    """
    variance, expected = scale["sd"] ** 2, scale["mean"] * (1 - scale["mean"])
    correction = samples / max(1, samples - 1)
    return expected * (1 - _ROUNDING) <= variance <= expected * correction * (1 + _ROUNDING)


@np.errstate(all="ignore")
def _mean(records: Sequence[Record]) -> Fit:
    return score_statistics.mean([record.scores for record in records])


@np.errstate(all="ignore")
def _sd(records: Sequence[Record]) -> Fit:
    return score_statistics.standard_deviation([record.scores for record in records])
