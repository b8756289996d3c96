"""What the simulations of rmtests.stats share: rates with targets, noise, and a command line."""

import argparse
import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rmtests.stats.estimates import Table, estimate
from rmtests.stats.regression import Family, Rules, check_regression

# The fraction of each normal variable's variance that comes from the prompt, where rows share one.
FROM_PROMPT = 0.6
# The fraction of a model's error that the other model makes too.
SHARED_ERROR = 0.5
ROWS_FOR_TRUTH = 100_000


@dataclass(frozen=True)
class Rate:
    what: str
    value: float
    error: float
    at_least: float = 0.0
    at_most: float = 1.0

    @classmethod
    def of(cls, what, outcomes, **target):
        """The mean over runs, with its standard error."""
        outcomes = np.array(outcomes, dtype=float)
        return cls(what, outcomes.mean(), outcomes.std() / math.sqrt(len(outcomes)), **target)

    @property
    def met(self):
        return self.at_least <= self.value <= self.at_most

    def __str__(self):
        target = f"at least {self.at_least:.0%}" if self.at_least > 0 else ""
        target += f"at most {self.at_most:.0%}" if self.at_most < 1 else ""
        missed = "" if self.met else "  MISSED"
        return f"{self.what:<76}{self.value:7.1%} ± {self.error:.1%}  {target}{missed}"


def coverage_rate(what, hits, runs):
    """The coverage of an interval, over the runs in which its metric is not null."""
    nulls = f" (null in {1 - len(hits) / runs:.1%})" if len(hits) < runs else ""
    return Rate.of(f"{what}{nulls}", hits, at_least=0.93)


def clustered_normal(rng, rows, rows_per_prompt, *columns):
    """Standard normal values, which correlate among the rows of one prompt."""
    shared = FROM_PROMPT if rows_per_prompt > 1 else 0.0
    of_prompt = rng.standard_normal((rows, *columns))[np.arange(rows) // rows_per_prompt]
    return shared**0.5 * of_prompt + (1 - shared) ** 0.5 * rng.standard_normal((rows, *columns))


def related_error(common, own):
    return SHARED_ERROR**0.5 * common + (1 - SHARED_ERROR) ** 0.5 * own


def equal_judges_rates(what, draw, metrics_of, truths, runs, headline=None):
    """False alarms, and the coverage of the metrics in `truths` and of their changes.

    `draw()` gives the records of two equally good judges. The default headline is the first metric.
    """
    covered, alarms = defaultdict(list), []
    for _ in range(runs):
        old, new = map(Table, draw())
        metrics = list(metrics_of(new.records))
        result = check_regression(Family(metrics, headline or metrics[0].name), old, new, Rules())
        alarms.append(result.verdict == "fail")
        for metric in metrics:
            if metric.name in truths and (ends := estimate(metric, old).interval):
                covered[metric.name].append(ends[0] <= truths[metric.name] <= ends[1])
        for found in result.findings:
            if found.paired and found.metric.name in truths:
                low, high = found.paired.interval()
                covered[f"{found.metric.name}.change"].append(low <= 0 <= high)
    yield Rate.of(f"{what}: equal judges fail", alarms, at_most=0.05)
    for name, hits in covered.items():
        yield coverage_rate(f"{what}: coverage of {name}", hits, runs)


def argument_parser(parts, doc, runs=1000):
    parser = argparse.ArgumentParser(description=doc.partition("\n")[0])
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    parser.add_argument("--runs", type=int, default=runs)
    return parser


def print_rates(parts, chosen, argument):
    """Call the chosen parts, or all. The exit code is 1 if a rate misses its target."""
    missed = False
    for part in chosen or parts:
        for rate in parts[part](argument):
            print(rate, flush=True)
            missed |= not rate.met
    return int(missed)


def run_parts(parts, doc):
    """The command line of a script whose parts need only the number of runs."""
    args = argument_parser(parts, doc).parse_args()
    return print_rates(parts, args.parts, args.runs)
