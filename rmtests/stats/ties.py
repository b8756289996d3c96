"""Ties and ranks of scores."""

import numpy as np

from rmtests.stats.clusters import Floats

# Scores that agree in this many digits are tied, so that a rounding error never picks a winner.
DIGITS = 12
TOLERANCE = 10.0**-DIGITS


def with_ties_exact(scores: Floats) -> Floats:
    """Scores that differ by a rounding error all become the lowest of them. NaN stays."""
    order = np.argsort(scores)
    rising = scores[order]
    starts = np.ones(len(scores), bool)
    starts[1:] = ~(np.diff(rising) <= TOLERANCE * np.maximum(abs(rising[1:]), abs(rising[:-1])))
    merged = np.empty(len(scores))
    merged[order] = rising[starts][np.cumsum(starts) - 1]
    return merged


def average_ranks(values: Floats) -> Floats:
    """Ranks from 1, where equal values share their mean rank."""
    return total_below(values, np.ones(len(values))) + 0.5


def total_below(values: Floats, amounts: Floats) -> Floats:
    """For each value, the total amount of all lower values plus half that of equal ones."""
    index = np.unique(values, return_inverse=True)[1]
    totals = np.bincount(index, amounts)
    return np.asarray(np.cumsum(totals) - totals / 2, float)[index]


def tie_sizes(values: Floats) -> Floats:
    """How often each distinct value occurs."""
    return np.unique(values, return_counts=True)[1].astype(float)


def untied_pairs(sizes: Floats) -> float:
    """The number of pairs of different values, from `tie_sizes`."""
    return float(sizes.sum() ** 2 - sizes @ sizes) / 2
