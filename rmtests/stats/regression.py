"""One benchmark against a baseline: its metrics as one family of tests, and their verdict."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy

from rmtests.stats.estimates import Table, value_of
from rmtests.stats.gates import FEW_SAMPLES, Verdict
from rmtests.stats.intervals import TAIL, Clusters, Ints
from rmtests.stats.metrics import Bounds, Metric, Statistic, why_null
from rmtests.stats.paired import Paired, PairedCases, SignFlips, compare

# The chance of a false `fail` that a run's benchmarks share. The rest of 5% is left to the probes.
FALSE_ALARMS = 0.04
# A metric that correlates this much with the headline is the same test, and gets the same level.
_SAME_TEST_CORRELATION = 0.98
_MAX_GROWTH = 10_000
# The random draws of signs, and how many numbers one chunk of them may hold.
_DRAWS, _MAX_CHUNK = 4096, 2**22
# A level is this fraction of the smallest p-value that must stay insignificant.
_CLEARANCE = 0.95


@dataclass(frozen=True)
class Rules:
    margin: float = 0.02
    exact: bool = False
    inconclusive: Literal["auto", "pass", "fail"] = "auto"


class Family:
    """The metrics that are tested, and the p-value under which each one's drop is not noise.

    The headline has a level of its own, so that a thousand slices cannot hide its drop. The others
    share the false alarms that it leaves.
    """

    def __init__(
        self, metrics: Iterable[Metric | Statistic], headline: str, benchmarks: int = 1
    ) -> None:
        self.metrics = [metric for metric in metrics if metric.tested and not why_null(metric)]
        overall = (metric for metric in self.metrics if metric.scope.kind == "overall")
        self.headline = next((metric for metric in overall if metric.name == headline), None)
        self.max_level, self.false_alarms = TAIL / benchmarks, FALSE_ALARMS / benchmarks

    def min_level(self, metric: Metric | Statistic) -> float:
        """The metric's Bonferroni level, which holds whatever the outcomes are."""
        if metric is self.headline:
            return self.max_level
        return (self.false_alarms - self.max_level) / max(1, len(self.metrics) - 1)

    def levels(self, changes: Sequence[Paired | None], margin: float, table: Table) -> list[float]:
        """The level of each metric, given the change of each."""
        tests = {at: c for at, c in enumerate(changes) if c and len(c.flips.steps)}
        lead = next((c.flips for c in tests.values() if c.metric is self.headline), None)
        own = {
            at
            for at, c in tests.items()
            if lead and c.flips.correlation(lead) >= _SAME_TEST_CORRELATION
        }
        shared = self.max_level
        if tests.keys() - own:
            shared = joint_level(
                [change.flips for change in tests.values()],
                [change.allowed(margin) for change in tests.values()],
                [self.max_level if at in own else None for at in tests],
                self.false_alarms,
                table.canonical_order(),
            )
        return [
            self.max_level if at in own else min(max(shared, self.min_level(m)), self.max_level)
            for at, m in enumerate(self.metrics)
        ]


def joint_level(
    tests: Sequence[SignFlips],
    margins: Sequence[float],
    own_levels: Sequence[float | None],
    false_alarms: float,
    order: Ints,
) -> float:
    """The largest level, shared by the tests with none of their own, that keeps to `false_alarms`.

    This is the min-p method of Westfall and Young. A test raises an alarm if its drop is beyond its
    margin and its p-value is within its level. All tests get the same random signs, so metrics that
    move together count once, and one in which little changed counts for little. `order` ranks the
    prompts, so that the seeded signs do not depend on the order of the rows.
    """
    smallest = []
    for sums in _random_sums(tests, order):
        found = np.ones(sums.shape[1])
        for test, margin, level, own in zip(tests, margins, own_levels, sums, strict=True):
            dropped = np.flatnonzero(np.round(own * test.unit + margin, 12) < 0)
            p_values = test.p_values(own[dropped])
            if level is not None:
                p_values = np.where(p_values <= level, 0.0, 1.0)
            found[dropped] = np.minimum(found[dropped], p_values)
        smallest.append(found)
    # The signs that were observed count as one more draw.
    allowed = max(0, int(false_alarms * (_DRAWS + 1)) - 1)
    return _CLEARANCE * float(np.sort(np.concatenate(smallest))[allowed])


def _random_sums(tests: Sequence[SignFlips], order: Ints) -> Iterator[Ints]:
    """Sums of steps with random signs, in chunks: a row per test and a column per draw."""
    ranks = order[np.concatenate([test.prompts for test in tests])]
    prompts, columns = np.unique(ranks, return_inverse=True)
    rows = np.repeat(np.arange(len(tests)), [len(test.steps) for test in tests])
    steps = np.concatenate([test.steps for test in tests]).astype(np.int32)
    matrix = scipy.sparse.csr_array((steps, (rows, columns)), (len(tests), len(prompts)))
    totals, rng = matrix.sum(axis=1)[:, None], np.random.default_rng(0)
    chunk = max(8, _MAX_CHUNK // max(matrix.shape) // 8 * 8)
    for start in range(0, _DRAWS, chunk):
        size = len(prompts), min(chunk, _DRAWS - start) // 8
        kept = np.unpackbits(rng.integers(256, size=size, dtype=np.uint8), axis=1)
        yield 2 * (matrix @ kept.astype(np.int32)) - totals


@dataclass(frozen=True)
class MetricVerdict:
    """The verdict on one metric."""

    metric: Metric | Statistic
    verdict: Verdict
    # Over the complete samples; None if they give it no value for one of the models.
    paired: Paired | None
    # With the new model's missing cells all wrong.
    worst: Paired | None
    # The one-sided p-value up to which its drop is significant.
    level: float

    @property
    def interval(self) -> Bounds | None:
        return self.paired.interval(self.level) if self.paired else None

    def corrected_p_value(self, margin: float) -> float | None:
        if self.paired is None or not self.paired.dropped(margin):
            return None
        return scaled_p_value(self.paired.p_value(), self.level)


@dataclass(frozen=True)
class FamilyVerdict:
    """The verdict on a benchmark."""

    verdict: Verdict
    # Whether it makes the exit code 1.
    fails: bool
    findings: list[MetricVerdict]
    headline: MetricVerdict | None
    # Whether it passes because no result changed.
    unchanged: bool = False
    # Drops that are too large for a pass, but on too few prompts or among too many metrics to fail.
    suspects: Sequence[MetricVerdict] = ()


def check_regression(family: Family, before: Table, after: Table, rules: Rules) -> FamilyVerdict:
    """Test each metric for a drop from `before` to `after`.

    The tables hold the same samples in the same order, and `before` has every cell.
    """
    changes = [compare(metric, before, after) for metric in family.metrics]
    levels = family.levels([cases.worst for cases in changes], rules.margin, after)
    findings = [
        MetricVerdict(metric, _verdict(each, level, rules.margin), each.paired, each.worst, level)
        for metric, each, level in zip(family.metrics, changes, levels, strict=True)
    ]
    headline = next((found for found in findings if found.metric is family.headline), None)
    verdicts = {found.verdict for found in findings}
    if "fail" in verdicts or "invalid" in verdicts or headline is None:
        return FamilyVerdict("fail" if "fail" in verdicts else "invalid", True, findings, headline)
    suspects = [f for f in findings if f.paired and f.paired.suggests_drop(rules.margin)]
    unchanged = _is_unchanged(family, before, after)
    if unchanged or (headline.verdict == "pass" and not suspects):
        return FamilyVerdict("pass", False, findings, headline, unchanged)
    fails = rules.inconclusive == "fail"
    return FamilyVerdict("inconclusive", fails, findings, headline, suspects=suspects)


def scaled_p_value(p_value: float, level: float) -> float:
    """The p-value, scaled to be significant at 0.05. For a metric alone, it is two-sided."""
    return min(1.0, p_value * 2 * TAIL / level)


def growth_needed(found: MetricVerdict, margin: float) -> float | None:
    """By what factor the prompts must grow for the same change to be a pass or a fail."""
    growth = 1.0
    while found.worst and (growth := growth * 1.05) < _MAX_GROWTH:
        if found.worst.decides(margin, found.level, growth):
            return growth
    return None


def round_up(count: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return int(math.ceil(count / unit) * unit)


def _verdict(cases: PairedCases, level: float, margin: float) -> Verdict:
    _, worst, best = cases
    if best and best.is_worse(level, margin):
        return "fail"
    if worst and worst.is_worse(level, margin):
        return "invalid"
    return "pass" if worst and worst.rules_out_drop(margin) else "inconclusive"


def _is_unchanged(family: Family, before: Table, after: Table) -> bool:
    """Whether the headline has enough prompts, and no sample's value changed in any metric."""
    prompts = after.prompts_of(family.headline.scope.members if family.headline else ())
    return Clusters(prompts).count >= FEW_SAMPLES and all(
        _is_same(metric, before, after) for metric in family.metrics
    )


def _is_same(metric: Metric | Statistic, before: Table, after: Table) -> bool:
    if isinstance(metric, Statistic) and value_of(metric, before) != value_of(metric, after):
        return False
    return all(
        np.array_equal(before.column(term).values, after.column(term).values, equal_nan=True)
        for term in metric.terms
    )
