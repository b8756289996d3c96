"""Samples that share a prompt are one cluster, and only clusters are independent."""

import copy
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]


class Clusters:
    """Samples grouped by prompt. `weights` is each sample's weight, if they are not all equal."""

    def __init__(self, prompts: Ints, weights: Floats | None = None) -> None:
        self.samples = len(prompts)
        # The distinct prompts, and for each sample the index of its prompt among them.
        self.prompts, self.index = prompts, np.arange(self.samples)
        if (prompts[1:] <= prompts[:-1]).any():
            self.prompts, self.index = np.unique(prompts, return_inverse=True)
        self.shared = len(self.prompts) < self.samples
        sizes = np.bincount(self.index, weights).astype(float)
        total = max(1, self.samples) if weights is None else 1
        self.weights = sizes / total
        self.count = int(np.count_nonzero(sizes))
        # Kish's effective number: this many prompts of equal size would be as informative.
        self.effective = total**2 / float(sizes @ sizes) if self.count else 0.0

    def merged(self, max_groups: int) -> Self:
        """The prompts dealt into at most `max_groups` groups. The effective number is kept."""
        other = copy.copy(self)
        other.index, other.count = self.index % max_groups, min(self.count, max_groups)
        groups = np.arange(len(self.weights)) % max_groups
        other.weights = np.bincount(groups, self.weights).astype(float)
        return other

    @cached_property
    def dominant_count(self) -> float:
        """The number of prompts, if all were as large as those that dominate the variance."""
        if not self.shared:
            return self.samples
        sizes = np.bincount(self.index).astype(float)
        return float(sizes.sum() * (sizes**2).sum() / (sizes**3).sum())

    def totals(self, values: Floats) -> Floats:
        return np.bincount(self.index, values).astype(float)

    def means(self, values: Floats) -> Floats:
        return self.totals(values) / np.bincount(self.index)

    def leverage(self) -> Floats:
        """A factor for each deviation, since a large prompt pulls the estimate towards itself."""
        return np.asarray((1 - 1 / self.count) / np.maximum(1 - self.weights, 1e-9))

    def deviations(self, influence: Floats) -> Floats:
        """Each prompt's influence on an estimate, from each sample's."""
        return self.totals(influence) * self.leverage()

    def variance(self, influence: Floats) -> float:
        return float(np.square(self.deviations(influence)).sum())
