"""How a benchmark states its metrics. Values, intervals, bounds and tests follow from this."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import TYPE_CHECKING, ClassVar, Literal, NamedTuple

from rmtests.core.samples import Record, Sample

if TYPE_CHECKING:
    from rmtests.stats.intervals import Floats

# A lower and an upper bound.
Bounds = tuple[float, float]
Combine = Callable[[Sequence[float]], float]

FRACTION, CORRELATION, UNBOUNDED = (0.0, 1.0), (-1.0, 1.0), (-math.inf, math.inf)


@dataclass(frozen=True)
class Scope:
    """The samples that a metric is about."""

    # A "group" is a benchmark's own pooling of subsets, such as a leaderboard's section.
    kind: Literal["overall", "subset", "slice", "group"]
    # As written in a gate: "", "code", "language.de", "leaderboard".
    name: str
    # Positions in the list of records.
    members: Sequence[int]


@dataclass(frozen=True)
class Term:
    """A mean over samples, each of which gives the mean of some of its cells."""

    members: Sequence[int]
    # Positions in `Record.grades`; None for all of them.
    cells: Sequence[int] | None = None
    # A key of `Grade.measures`; None for the credit. A grade without that key gives no value.
    measure: str | None = None
    # The range of a cell's value; None if it has no bounds.
    limits: Bounds | None = FRACTION


@dataclass(frozen=True)
class Metric:
    """Means over samples, combined. It is `null` with no terms, or if a term has no samples."""

    scope: Scope
    name: str
    # No sample may be in two terms. A prompt may, through different samples.
    terms: Sequence[Term]
    # Must never drop when a term rises. The bounds for missing cells rely on that.
    combine: Combine = fmean
    # Whether a drop means a worse model, on a scale of 0 to 1, so that a regression check tests it.
    tested: bool = True
    # Why it is `null` if a term has no samples. None gives a general reason.
    null_because: str | None = None
    # What a model that guesses gets, if `Benchmark.chance` does not give it.
    chance: float | None = None
    lower_is_better: ClassVar[bool] = False

    @property
    def share(self) -> bool:
        """Whether it is a fraction, and is shown as a percentage."""
        return self.tested or all(term.limits == FRACTION for term in self.terms)

    @property
    def limits(self) -> Bounds:
        return FRACTION if self.share else UNBOUNDED


class Fit(NamedTuple):
    """A statistic's value with its influence function, so that it needs no jackknife."""

    value: float
    # How far each record moves the value. They add up to 0.
    influence: "Floats"
    # The fraction of the statistic's range that each record could move it by. None for 1/n each.
    weights: "Floats | None" = None


class UndefinedError(Exception):
    """A statistic has no value on these records. The message goes after "NAME is null:"."""


@dataclass(frozen=True)
class Statistic:
    """Any other function of the complete records in a scope, such as a correlation."""

    scope: Scope
    name: str
    # Where it is undefined, it raises `UndefinedError` or returns None.
    compute: Callable[[Sequence[Record]], float | Fit | None]
    # Its 95% interval: computed by prompt, or by a function of its own, or none.
    interval: Literal["auto"] | Callable[[Sequence[Record]], Bounds | None] | None = "auto"
    _: KW_ONLY
    # The range of its value.
    limits: Bounds = UNBOUNDED
    # Whether a regression check tests it. Its worst case counts missing cells as unreadable.
    tested: bool = False
    lower_is_better: bool = False
    # The keys of `Grade.measures` that a snapshot must keep for it to be compared.
    measures: Sequence[str] = ()
    # Why it is `null` whatever the model answers.
    null_because: str | None = None
    # Whether its change means anything, given the baseline's records. None if it always does.
    suits_baseline: Callable[[Sequence[Record]], bool] | None = None
    # Its lowest and highest value over all outcomes of the missing cells. Gets all of its records.
    bounds: Callable[[Sequence[Record]], Bounds] | None = None
    # What a model that guesses gets.
    chance: float | None = None
    # False for a number from 0 to 1 that is not shown as a percentage, such as a p-value.
    percentage: bool = True

    @property
    def share(self) -> bool:
        return self.percentage and self.limits == FRACTION

    @property
    def bounded(self) -> bool:
        return math.isfinite(self.limits[1] - self.limits[0])

    @property
    def terms(self) -> list[Term]:
        """The samples and measures that the statistic reads."""
        measures: Sequence[str | None] = self.measures or [None]
        return [Term(self.scope.members, measure=name, limits=None) for name in measures]

    def inputs(self, record: Record) -> list[float | None]:
        """The numbers that the statistic reads from this record."""
        if not self.measures:
            return [grade.credit for grade in record.grades]
        return [grade.measures.get(name) for grade in record.grades for name in self.measures]


def why_null(metric: Metric | Statistic) -> str | None:
    """Why the metric is `null` whatever the model answers. None if it can have a value."""
    if metric.terms and all(len(term.members) for term in metric.terms):
        return metric.null_because if isinstance(metric, Statistic) else None
    return metric.null_because or "this run lacks a subset that it needs."


def headline_of(metrics: Iterable[Metric | Statistic], preferred: str) -> str:
    """The name of a benchmark's headline metric.

    The preferred one may be null on a subsample, and then the pooled one is used.
    """
    overall = [m for m in metrics if m.scope.kind == "overall" and m.tested and not why_null(m)]
    means = [metric for metric in overall if isinstance(metric, Metric)]
    names = [metric.name for metric in (*reversed(means), *overall)]
    return preferred if preferred in names or not names else names[0]


def compared_measures(metrics: Iterable[Metric | Statistic]) -> set[str]:
    """The keys of `Grade.measures` that a snapshot keeps."""
    kept = (m for m in metrics if m.tested or isinstance(m, Statistic))
    return {term.measure for metric in kept for term in metric.terms if term.measure}


def counted_scopes(metrics: Iterable[Metric | Statistic]) -> dict[tuple[str, str], list[Scope]]:
    """The samples that `valid_samples` and `total_samples` count, by a scope's kind and name.

    The first is the scope of its first metric, which may need a label, and the second its largest.
    """
    found: dict[tuple[str, str], list[Scope]] = {}
    for scope in (metric.scope for metric in metrics):
        both = found.setdefault((scope.kind, scope.name), [scope, scope])
        both[1] = max(both[1], scope, key=lambda each: len(each.members))
    return found


def scopes(records: Sequence[Record | Sample]) -> Iterator[Scope]:
    """All samples, then each subset, then each slice, without the inapplicable rows."""
    left_out = {at for at, r in enumerate(records) if isinstance(r, Record) and not r.applies}
    subsets: dict[str, list[int]] = {}
    slices: dict[str, list[int]] = {}
    for position, record in enumerate(records):
        if record.subset:
            subsets.setdefault(record.subset, []).append(position)
        for column, value in record.slices.items():
            slices.setdefault(f"{column}.{value}", []).append(position)

    def kept(members: Sequence[int]) -> Sequence[int]:
        return [at for at in members if at not in left_out] if left_out else members

    yield Scope("overall", "", kept(range(len(records))))
    yield from (Scope("subset", name, kept(members)) for name, members in subsets.items())
    yield from (Scope("slice", name, kept(members)) for name, members in sorted(slices.items()))


def grouped(positions: Iterable[int], key: Callable[[int], object]) -> list[list[int]]:
    """The positions that share each key, in the order in which the keys first occur."""
    groups: dict[object, list[int]] = {}
    for at in positions:
        groups.setdefault(key(at), []).append(at)
    return list(groups.values())
