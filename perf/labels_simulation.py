"""How often the intervals and the regression check of labelled responses are right.

    python perf/labels_simulation.py [--runs 1000]

Every interval and verdict comes from rmtests.stats. The exit code is 1 if a target is missed.
"""

import itertools
import sys
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import special
from simulation import (
    ROWS_FOR_TRUTH,
    clustered_normal,
    equal_judges_rates,
    related_error,
    run_parts,
)

from rmtests.core.samples import Grade, Outcome, Record
from rmtests.stats import labels
from rmtests.stats.estimates import Table, value_of
from rmtests.stats.metrics import scopes


@dataclass(frozen=True)
class Sheet:
    """Responses of a normal quality, which people label exactly and judges see with an error."""

    rows: int
    # The share that fails. None for ratings from 1 to 5.
    failures: float | None
    rows_per_prompt: int
    error: float

    def __str__(self):
        kind = "ratings" if self.failures is None else f"{self.failures:.0%} failures"
        return f"{self.rows:,} rows, {self.rows_per_prompt} a prompt, {kind}, error {self.error}"

    def draw(self, rng, errors):
        """The records of a judge for each of the errors."""
        quality, common = self.normal(rng), self.normal(rng)
        seen = (quality + error * related_error(common, self.normal(rng)) for error in errors)
        return [self._records(quality, each) for each in seen]

    def normal(self, rng):
        return clustered_normal(rng, self.rows, self.rows_per_prompt)

    def _records(self, quality, seen):
        pass_fail = self.failures is not None
        line = special.ndtri(self.failures or 0.5)
        truths = quality > line if pass_fail else np.clip(np.rint(3.5 + quality), 1, 5)
        sides = zip(truths.tolist(), (seen > line).tolist(), (3.5 + seen).tolist(), strict=True)
        return [
            Record(
                "",
                "",
                "",
                {},
                {labels.LABEL: labels.label_tag(truth, pass_fail=pass_fail)},
                (Grade(Outcome.TIE, passed == truth, {"score": score, "passed": passed}),),
                str(at // self.rows_per_prompt),
            )
            for at, (truth, passed, score) in enumerate(sides)
        ]


def metrics_of(records):
    of = labels.pass_fail_metrics if labels.is_pass_fail(records) else labels.numeric_metrics
    return [metric for scope in scopes(records) for metric in of(scope, records)]


def truths_of(sheet, rows=ROWS_FOR_TRUTH):
    large = replace(sheet, rows=rows, rows_per_prompt=1)
    (records,) = large.draw(np.random.default_rng(0), [sheet.error])
    table = Table(records)
    return {metric.name: value_of(metric, table) for metric in metrics_of(records)}


def rates_of(sheet, runs, truths):
    draw = partial(sheet.draw, np.random.default_rng([1, sheet.rows]), [sheet.error] * 2)
    return equal_judges_rates(sheet, draw, metrics_of, truths, runs)


def equal_judges(runs, sizes=(50, 200, 1000)):
    for failures, error in itertools.product((0.1, 0.5, None), (0.3, 1.0)):
        truths = truths_of(Sheet(0, failures, 1, error))
        for rows, rows_per_prompt in itertools.product(sizes, (1, 5)):
            yield from rates_of(Sheet(rows, failures, rows_per_prompt, error), runs, truths)


PARTS = {"equal_judges": equal_judges}


if __name__ == "__main__":
    sys.exit(run_parts(PARTS, __doc__))
