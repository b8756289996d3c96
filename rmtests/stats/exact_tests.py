"""Exact tests in which the prompt is the unit."""

from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
import scipy

from rmtests.stats.paired import POWER, chances_of_gains

# For all of a run's probes together. It leaves room under 5% for a simulation's own error.
LEVEL = 0.04


def sign_flip_p(differences: Iterable[float]) -> float:
    """Two-sided: how often random signs give a sum as far from 0. Differences are in quarters."""
    values = [round(4 * difference) / 4 for difference in differences]
    return min(1.0, 2 * one_sided_p(values if sum(values) > 0 else [-value for value in values]))


def one_sided_p(differences: Iterable[float]) -> float:
    """How often random signs give a sum at least as high."""
    steps = [round(4 * difference) for difference in differences]
    lost = -sum(step for step in steps if step < 0)
    return min(1.0, float(chances_of_gains([*map(abs, steps)])[: lost + 1].sum()))


def share_p(hits: int, count: int, share: float) -> float:
    """The binomial test: how often a true rate of `share` gives at least this many hits."""
    return float(scipy.special.bdtrc(hits - 1, count, share))


def higher_share_p(hits: Sequence[bool], others: Sequence[bool]) -> float:
    """Fisher's one-sided test that `hits` are true more often than `others`."""
    pooled = [*hits, *others]
    return float(scipy.stats.hypergeom.sf(sum(hits) - 1, len(pooled), sum(pooled), len(hits)))


def corrected(p_value: float, tests: int) -> float:
    """The Bonferroni correction, under which no probe's verdict depends on the others' results."""
    return min(1.0, p_value * tests)


@cache
def detectable_win_rate(prompts: int, tests: int) -> float | None:
    """The win rate that is found with `POWER`, if each prompt gave just one win or loss."""
    tails = 2 * scipy.special.bdtr(np.arange(prompts + 1), prompts, 0.5)
    max_losses = int(np.searchsorted(tails, LEVEL / tests, side="right")) - 1
    if max_losses < 0:
        return None
    return float(scipy.special.betaincinv(prompts - max_losses, max_losses + 1, POWER))


@cache
def detectable_share(prompts: int, tests: int, max_share: float) -> float | None:
    """The share that is shown with `POWER` to be over `max_share`."""
    enough = (n for n in range(1, prompts + 1) if tests * share_p(n, prompts, max_share) <= LEVEL)
    hits = next(enough, None)
    return hits and float(scipy.special.betaincinv(hits, prompts - hits + 1, POWER))
