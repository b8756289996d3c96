"""Simulated reward models on a benchmark of RM-Bench's size and shape.

A cell is correct if its margin is above 0. The margin is normal, and adds up the sample's
difficulty, its two responses' luck, its own luck, and an offset for its domain and styles.
Two checkpoints share most of each part.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import optimize, special

from rmtests.benchmarks.rmbench import RMBench
from rmtests.core.samples import Record
from rmtests.stats.estimates import Column, Table
from rmtests.stats.metrics import Metric, Scope, Term

SIZES = {"chat": 129, "code": 228, "math": 529, "safety-refuse": 284, "safety-response": 157}
ACCURACY = {"chat": 0.66, "code": 0.55, "math": 0.62, "safety-refuse": 0.9, "safety-response": 0.8}
# Of the cell (chosen style, rejected style): a more polished response tends to win.
STYLE_EDGE = 0.35 * np.subtract.outer(np.arange(3), np.arange(3)).ravel()


class ArrayTable(Table):
    """A `Table` of credits that are already an array, with a row for each sample."""

    def __init__(self, credits, prompts=None):
        self.credits = credits
        self.prompts = np.arange(len(credits)) if prompts is None else prompts
        self.complete = np.ones(len(credits), dtype=bool)
        self._columns = {}

    def first(self, count):
        """The table of the first samples, which shares the columns of this one."""
        part = ArrayTable(self.credits, self.prompts[:count])
        part.complete, part._columns = self.complete[:count], self._columns
        return part

    def canonical_order(self):
        return np.arange(len(self.prompts))

    def column(self, term):
        key = None if term.cells is None else tuple(term.cells)
        if key not in self._columns:
            self._columns[key] = (self.credits if key is None else self.credits[:, key]).mean(1)
        values = self._columns[key][np.asarray(term.members, dtype=int)]
        return Column(values, values, values)


def with_arrays(metrics):
    """The same metrics, with members that need no converting in each of thousands of runs."""
    return [
        replace(metric, terms=[replace(t, members=np.array(t.members)) for t in metric.terms])
        for metric in metrics
    ]


@cache
def _chances_of_styles(accuracy):
    offset = optimize.brentq(lambda at: special.ndtr(at + STYLE_EDGE).mean() - accuracy, -9, 9)
    return special.ndtr(offset + STYLE_EDGE)


@dataclass(frozen=True)
class Kinship:
    # The shares of a margin's variance that come from the sample, and from each response.
    sample: float = 0.5
    response: float = 0.25
    # The correlation of two checkpoints' margins.
    shared: float = 0.665


class World:
    """The samples' domains, in a random order, and the metrics that RM-Bench has on them."""

    def __init__(self, samples=None, kinship=None, seed=0):
        total = sum(SIZES.values())
        counts = [round(size * (samples or total) / total) for size in SIZES.values()]
        counts[2] += (samples or total) - sum(counts)
        self.domains = np.random.default_rng(seed).permutation(np.repeat(list(SIZES), counts))
        self.kinship = kinship or Kinship()
        records = [Record("", "", str(domain), {}, {}, ()) for domain in self.domains]
        self.metrics = with_arrays(RMBench.metrics(records))

    def chances(self, drops=None, accuracy=ACCURACY):
        """Each cell's chance of being correct, with each domain lowered by its drop."""
        wanted = {domain: accuracy[domain] - (drops or {}).get(domain, 0.0) for domain in SIZES}
        return np.array([_chances_of_styles(wanted[domain]) for domain in self.domains])

    def draw(self, rng, *chances):
        """The credits of related checkpoints, one for each array of chances, on new samples."""
        shared, common = self.kinship.shared, self._luck(rng)
        margins = (shared**0.5 * common + (1 - shared) ** 0.5 * self._luck(rng) for _ in chances)
        return [
            (special.ndtr(margin) < chance).astype(float)
            for margin, chance in zip(margins, chances, strict=True)
        ]

    def _luck(self, rng):
        count, kin = len(self.domains), self.kinship
        luck = kin.sample**0.5 * rng.standard_normal((count, 1, 1))
        for shape in ((count, 3, 1), (count, 1, 3)):
            luck = luck + kin.response**0.5 * rng.standard_normal(shape)
        if (rest := 1 - kin.sample - 2 * kin.response) > 0:
            luck = luck + rest**0.5 * rng.standard_normal((count, 3, 3))
        return luck.reshape(count, 9)


class SharedPrompts:
    """Pairs that share prompts, and are dealt into four subsets. `sizes` has each prompt's pairs.

    `likeness` is the share of a margin's variance that comes from the prompt: at 1, a model gets
    all of a prompt's pairs right, or none. Two models are unrelated.
    """

    def __init__(self, sizes, likeness):
        self._of, self._likeness = np.repeat(np.arange(len(sizes)), np.int_(sizes)), likeness
        # For each pair, its prompt's size, and the position of that prompt's first pair.
        self.sizes, self._prompts = np.array(sizes)[self._of], self._of.searchsorted(self._of)
        overall = Scope("overall", "", np.arange(len(self._of)))
        subsets = [Scope("subset", str(at), overall.members[at::4]) for at in range(4)]
        self.metrics = [
            Metric(overall, "accuracy", [Term(overall.members)]),
            Metric(overall, "mean_accuracy", [Term(subset.members) for subset in subsets]),
            *(Metric(subset, "accuracy", [Term(subset.members)]) for subset in subsets),
        ]

    def tables(self, rng, *accuracies):
        return [ArrayTable((self._luck(rng) < p)[:, None] * 1.0, self._prompts) for p in accuracies]

    def _luck(self, rng):
        of_prompt, own = rng.standard_normal((2, len(self._of)))
        alike = self._likeness
        return special.ndtr(alike**0.5 * of_prompt[self._of] + (1 - alike) ** 0.5 * own)


def correlation_within_samples(cells, domains):
    """The mean correlation of two cells of one sample, beyond their domain and styles."""
    centred = np.array(cells, dtype=float)
    for domain in set(domains):
        centred[domains == domain] -= centred[domains == domain].mean(0)
    covariance = centred.T @ centred
    return float((covariance.sum() / np.trace(covariance) - 1) / 8)
