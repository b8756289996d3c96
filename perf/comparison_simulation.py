"""How often a comparison raises a false alarm on each kind of data, and what drop it catches.

    python perf/comparison_simulation.py [--runs 1000] [PART ...]

The metrics and the verdicts come from rmtests. The exit code is 1 if a target is missed.
"""

import itertools
import math
import sys
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import special
from simulation import (
    ROWS_FOR_TRUTH,
    Rate,
    clustered_normal,
    related_error,
    run_parts,
)

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.labels import Groups, LabelledResponses, group_tags
from rmtests.benchmarks.pairs import Pairs
from rmtests.core.questions import Abilities, Answer
from rmtests.core.samples import Cell, Grade, Labels, Outcome, Record, Sample
from rmtests.stats import labels
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.regression import Family, Rules, check_regression

SIZES = (40, 100, 400, 1000)
KINDS = {"pairs": Pairs, "pass or fail": LabelledResponses, "ratings": LabelledResponses}
KINDS["groups"] = Groups
FAILURES, GROUP_SIZE = 0.3, 4
# The shipped model's error. It gives an accuracy of 85% on pairs, and a correlation of 0.8.
ERROR = 0.6
SUBSETS, SLICES = 2, 8


@dataclass(frozen=True)
class Data:
    """Responses of a normal quality, which people label exactly and models see with an error."""

    kind: str
    rows: int
    rows_per_prompt: int = 1
    sliced: bool = False

    def __str__(self):
        slices = f", {SUBSETS} subsets and {SLICES} slices" if self.sliced else ""
        return f"{self.kind}, {self.rows:,} rows, {self.rows_per_prompt} a prompt{slices}"

    def draw(self, rng, errors):
        """The records of a model for each of the errors."""
        quality, common = self._normal(rng), self._normal(rng)
        places = rng.integers((SUBSETS, SLICES), size=(self.rows, 2)).astype(str).tolist()
        if not self.sliced:
            places = [("", "")] * self.rows
        for error in errors:
            own = related_error(common, self._normal(rng))
            graded = zip(self._graded(quality, quality + error * own), places, strict=True)
            yield [
                Record(
                    "", "", subset, {"s": part} if part else {}, tags, (grade,), self._prompt(at)
                )
                for at, ((tags, grade), (subset, part)) in enumerate(graded)
            ]

    def family(self, records):
        kind = KINDS[self.kind]
        return Family(kind.metrics(records), kind.headline_for(records))

    def judged(self, rng, error):
        old, new = self.draw(rng, [ERROR, error])
        return check_regression(self.family(new), Table(old), Table(new), Rules())

    def _prompt(self, row):
        return str(row // self.rows_per_prompt)

    def _normal(self, rng):
        columns = [GROUP_SIZE] if self.kind == "groups" else []
        return clustered_normal(rng, self.rows, self.rows_per_prompt, *columns)

    def _graded(self, quality, seen):
        if self.kind == "pairs":
            return map(_pair, (quality * seen > 0).tolist())
        if self.kind == "ratings":
            return map(_rating, *np.clip(np.rint(3.3 + np.array([quality, seen])), 1, 5).tolist())
        passes = quality > special.ndtri(FAILURES)
        if self.kind == "groups":
            return map(_group, map(tuple, np.take_along_axis(passes, seen.argsort(), 1).tolist()))
        return map(_verdict, passes.tolist(), (seen > special.ndtri(FAILURES)).tolist())


@cache
def _pair(right):
    return {}, Grade.of(Outcome.CORRECT if right else Outcome.WRONG)


@cache
def _verdict(label, passed):
    measures = {labels.SCORE: float(passed), labels.PASSED: float(passed)}
    grade = replace(_pair(label == passed)[1], measures=measures)
    return {labels.LABEL: labels.label_tag(label, pass_fail=True)}, grade


@cache
def _rating(label, score):
    grade = replace(_pair(label == score)[1], measures={labels.SCORE: score})
    return {labels.LABEL: labels.label_tag(label, pass_fail=False)}, grade


@cache
def _group(passes_by_rising_score):
    sample = Sample("", (), target=Labels(tuple(map(float, passes_by_rising_score))))
    benchmark = Groups(BenchSpec("groups", "groups", {"rows": []}), Abilities())
    answers = [Answer(score=float(score)) for score in range(GROUP_SIZE)]
    return group_tags(sample), benchmark.grade(Cell("", sample), (), answers)


def false_alarms(runs, sizes=SIZES, kinds=KINDS):
    """A rate misses its target if it is over 5% by more than two standard errors."""
    limit = 0.05 + 2 * math.sqrt(0.05 * 0.95 / runs)
    for setting in itertools.product(kinds, sizes, (1, 4), (False, True)):
        data, rng = Data(*setting), np.random.default_rng([1, *setting[1:]])
        alarms = [data.judged(rng, ERROR).fails for _ in range(runs)]
        yield Rate.of(f"Equal models, {data}: exit 1", alarms, at_most=limit)


def true_headline(kind, error):
    data = Data(kind, ROWS_FOR_TRUTH)
    (records,) = data.draw(np.random.default_rng(0), [error])
    return value_of(data.family(records).headline, Table(records))


def smallest_drop(runs, sizes=SIZES, kinds=KINDS):
    """The new model's error is bisected. Beside it is what equal models' results claim to catch."""
    for data in itertools.starmap(Data, itertools.product(kinds, sizes)):

        def judgements(error, data=data):
            rng = np.random.default_rng([2, data.rows])
            return [data.judged(rng, error) for _ in range(runs // 4)]

        missed, caught = ERROR, 16 * ERROR
        for _ in range(8):
            error = math.sqrt(missed * caught)
            often = np.mean([each.fails for each in judgements(error)]) >= 0.9
            missed, caught = (missed, error) if often else (error, caught)
        before, after = (true_headline(data.kind, error) for error in (ERROR, caught))
        leads = (each.headline for each in judgements(ERROR) if each.headline.worst)
        claims = [lead.worst.detectable_drop(Rules().margin, lead.level) or 1.0 for lead in leads]
        what = f"{data}: from {before:.3f} to {after:.3f} (claimed: {np.median(claims):.3f})"
        yield Rate.of(f"{what}: exit 1", [each.fails for each in judgements(caught)])


PARTS = {part.__name__: part for part in (false_alarms, smallest_drop)}


if __name__ == "__main__":
    sys.exit(run_parts(PARTS, __doc__))
