"""The sign-flip test."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
import scipy

from rmtests.stats.clusters import Floats, Ints

# Differences are rounded to this many parts of the largest, which keeps tenths and ninths exact.
# Differences without such a common divisor are rounded further, which makes counting quicker.
_LATTICE, _COARSE_LATTICE = 2520, 252
# With more prompts that differ, the normal approximation replaces the exact count.
_MAX_COUNTED_EXACTLY = 100


class SignFlips:
    """The sign-flip test: how often a drop arises if each prompt's difference has a random sign.

    Between two equally good models, each prompt could as well have gone the other way. On
    differences of 1 and -1, this is McNemar's test.
    """

    def __init__(self, differences: Floats, prompts: Ints | None = None) -> None:
        steps, self.unit = _in_steps(differences, _LATTICE)
        if np.abs(steps).max(initial=0) > _COARSE_LATTICE:
            steps, self.unit = _in_steps(differences, _COARSE_LATTICE)
        changed = np.flatnonzero(steps)
        # Each difference that is not 0, as a whole number of units.
        self.steps, self.prompts = steps[changed], changed if prompts is None else prompts[changed]

    def p_value(self, sign: int = 1, slack: float = 0.0) -> float:
        """The one-sided p-value of a drop, or with a sign of -1 of a gain.

        A sum that is less than `slack` typical steps above the observed one counts as a tie.
        """
        sizes = np.abs(self.steps).astype(float)
        observed = sign * self.steps.sum() + int(slack * typical_size(sizes))
        return float(self.p_values(np.array([min(observed, int(sizes.sum()))]))[0])

    def p_values(self, sums: Ints) -> Floats:
        """The chance that the steps add up to no more than each of these sums."""
        sizes = np.abs(self.steps).astype(float)
        if len(sizes) <= _MAX_COUNTED_EXACTLY:
            return self._distribution[(sums + int(sizes.sum())) // 2]
        # The continuity correction grows if a few large prompts make most of the variance.
        corrected = sums + typical_size(sizes)
        return np.asarray(scipy.special.ndtr(corrected / math.sqrt(sizes @ sizes)))

    def correlation(self, other: "SignFlips") -> float:
        """The correlation of two metrics' differences, or of their signs if that is lower.

        One huge prompt correlates any two metrics that have it, but the others decide their tests.
        """
        _, own, theirs = np.intersect1d(self.prompts, other.prompts, True, True)
        sides = (self.steps, other.steps), (np.sign(self.steps), np.sign(other.steps))
        return min(
            float(a[own] @ b[theirs]) / math.sqrt(float(a @ a) * float(b @ b) or 1)
            for a, b in sides
        )

    @cached_property
    def _distribution(self) -> Floats:
        return np.minimum(1.0, np.cumsum(_chances_of_gains(np.abs(self.steps).tolist())))


def _in_steps(differences: Floats, lattice: int) -> tuple[Ints, float]:
    unit = float(np.abs(differences).max(initial=0.0)) / lattice or 1.0
    steps = np.rint(differences / unit).astype(np.intp)
    divisor = int(np.gcd.reduce(steps)) or 1
    return steps // divisor, unit * divisor


def typical_size(sizes: Floats) -> float:
    """The mean size, where each is weighted by its part in the variance."""
    return float((sizes**3).sum() / (sizes @ sizes)) if sizes.any() else 0.0


def exact_sign_flips(steps: Sequence[int]) -> float:
    """The p-value of a drop for whole numbers, however many there are."""
    gained = sum(step for step in steps if step > 0)
    return min(1.0, float(_chances_of_gains([*map(abs, steps)])[: gained + 1].sum()))


def _chances_of_gains(sizes: Sequence[int]) -> Floats:
    """For each k, the chance that the steps which come up as gains add up to k."""
    chances, reached = np.zeros(sum(sizes) + 1), 1
    chances[0] = 1.0
    for size in sorted(filter(None, sizes)):
        chances[:reached] /= 2
        chances[size : size + reached] += chances[:reached].copy()
        reached += size
    return chances
