"""Fitting a penalty to what edits did to the scores.

Among real responses the longer is often the better, and a fit to those would take that away too.
An edit changes length or markup and nothing else.
"""

from collections.abc import Sequence
from itertools import product
from typing import NamedTuple, get_args

import numpy as np
from scipy import optimize

from rmtests.models.penalty import FEATURES, LengthUnit, MarkupUnit, Penalty
from rmtests.stats.intervals import Floats

# Fewer than the solver's, so that a bias of exactly 0.01 a character is fitted as exactly that.
_DIGITS = 9


class Observed(NamedTuple):
    with_trait: str
    without_trait: str
    rise: float


def fit(observed: Sequence[Observed]) -> Penalty:
    """Of each way to measure length and markup, the one that leaves the least unexplained."""
    rises = np.array([one.rise for one in observed])
    unit = float(np.abs(rises).mean())
    if not unit:
        return Penalty()
    fits = []
    for length_unit, markup_unit in product(get_args(LengthUnit), get_args(MarkupUnit)):
        form = Penalty(length_unit=length_unit, markup_unit=markup_unit)
        changes = np.array([form.features(one.with_trait) for one in observed]) - np.array(
            [form.features(one.without_trait) for one in observed]
        )
        weights, left = _median_regression(changes, rises / unit)
        rounded = (float(f"{weight * unit:.{_DIGITS}g}") for weight in weights)
        fits.append((left, form.model_copy(update=dict(zip(FEATURES, rounded, strict=True)))))
    return min(fits, key=lambda one: round(one[0], _DIGITS))[1]


def _median_regression(changes: Floats, rises: Floats) -> tuple[Floats, float]:
    """Least absolute deviations, which aims at a win rate of a half and resists outliers.

    Solved as its dual, which has a constraint for each feature and not for each edit.
    """
    solved = optimize.linprog(-rises, A_eq=changes.T, b_eq=np.zeros(len(FEATURES)), bounds=(-1, 1))
    weights = -np.asarray(solved.eqlin.marginals)
    weights[np.abs(weights) * np.abs(changes).max(axis=0) < 10.0**-_DIGITS] = 0.0
    return weights, float(np.abs(rises - changes @ weights).mean())
