"""The weights of TRL's reward functions, fitted from the advantages that it logged.

An advantage is (reward - the group's mean) / divisor. By `scale_rewards`, the divisor is 1, or it
is 0.0001 more than the standard deviation of the rewards in the group or in the batch.

Whatever the divisor, a group's centred rewards are proportional to its advantages, which gives the
ratios of the weights. The divisor then gives their scale. Both are linear equations.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.traits.corpus import Floats, Ints

_Mask = NDArray[np.bool_]

_EPSILON = 1e-4
# TRL computes in float32.
_ROUNDING = 3e-7
# A smaller relative error of the fit counts as rounding.
_MAX_FIT_ERROR = 1e-4
# Standardised rewards have a standard deviation this close to 1.
_NEARLY_ONE = 0.01
# In a direction in which the weights are free, a weight with this fraction of the largest share
# counts as guessed.
_MIN_FREE_SHARE = 0.01
_MAX_DIGITS = 3
# Advantages that were saved with so few decimals do not show the 0.0001 in their divisor.
_FEW_DECIMALS = 5


class RewardTable(NamedTuple):
    """The columns of a log that may be rewards, with a row for each rollout."""

    names: list[str]
    # The weight of each column if the advantages do not show it.
    defaults: Floats
    parts: Floats
    advantages: Floats
    groups: Ints
    batches: Ints


class Weights(NamedTuple):
    values: Floats
    # False if only the ratios are known. The largest weight is then 1.
    has_scale: bool
    # The columns for which other weights would give the same advantages.
    guessed: _Mask
    # Whether those other weights would change the reward by more than a constant.
    guess_matters: bool


class _ScaleEquations(NamedTuple):
    """The equations `rows @ weights = targets`, each with an error of about 1."""

    rows: Floats
    targets: Floats

    def fit_error(self, weights: Floats) -> float:
        return float(np.sqrt(np.mean((self.rows @ weights - self.targets) ** 2)))


class _Ratios:
    """The weights that make rewards proportional to advantages, in blocks that share a divisor."""

    def __init__(self, centred: RewardTable, blocks: Ints) -> None:
        parts, advantages, self._defaults = centred.parts, centred.advantages, centred.defaults
        squares = np.bincount(blocks, advantages**2)
        self._blocks, self._has_divisor = blocks, squares > 0
        sums = np.array([np.bincount(blocks, advantages * column) for column in parts.T]).T
        divisors = sums / np.where(self._has_divisor, squares, 1)[:, None]
        # `divisors @ weights` is the divisor of each block whose advantages are not all 0.
        self.divisors, self._squares = divisors[self._has_divisor], squares[self._has_divisor]
        self._residuals = np.linalg.qr(parts - advantages[:, None] * divisors[blocks], "r")
        self.lengths = np.linalg.norm(parts, axis=0)
        self.basis = _null_space(self._residuals / self.lengths) / self.lengths[:, None]

    def fit_error(self, weights: Floats) -> float:
        size = np.linalg.norm(weights * self.lengths)
        return float(np.linalg.norm(self._residuals @ weights) / size) if size else 1.0

    def deviations(self, values: Floats) -> Floats:
        """In each block that has a divisor."""
        df = np.maximum(1, np.bincount(self._blocks) - 1)
        squares = np.bincount(self._blocks, _centred(values, self._blocks) ** 2)
        deviations: Floats = np.sqrt(squares / df)[self._has_divisor]
        return deviations

    def unscaled_weights(self) -> Floats | None:
        """Weights nearest to the default, of which the largest is 1. None if they do not fit."""
        if self.basis.shape[1] == 1:
            weights = self.basis[:, 0] * np.sign(self._squares @ self.divisors @ self.basis)
        else:
            weights = _project(self._defaults, self.basis)
        reversed_order = self._squares[self.divisors @ weights <= 0].sum()
        if reversed_order > _MAX_FIT_ERROR * self._squares.sum():
            return None
        return np.asarray(weights / np.abs(weights).max())

    def scaled_weights(self, scale: _ScaleEquations) -> tuple[Floats, Floats] | None:
        """The weights, and the directions in which they are free. None if they do not fit."""
        if not (len(scale.targets) and self.basis.size):
            return None
        rows = scale.rows @ self.basis
        weights = self.basis @ np.linalg.lstsq(rows, scale.targets, rcond=_MAX_FIT_ERROR)[0]
        free = self.basis @ _null_space(rows / (np.linalg.norm(rows, 2) or 1))
        weights += _project(self._defaults - weights, free)
        return (weights, free) if scale.fit_error(weights) < 3 else None

    def round(self, weights: Floats, scale: _ScaleEquations | None = None) -> Floats:
        """The weights with the fewest digits that fit as well, as a person would write them."""
        shares = np.abs(weights * self.lengths) / np.linalg.norm(weights * self.lengths)
        for digits in range(1, _MAX_DIGITS + 1):
            rounded = np.array([float(f"{weight:.{digits}g}") for weight in weights])
            rounded[shares < 10.0 ** -(digits + 2)] = 0
            if self.fit_error(rounded) <= 3 * self.fit_error(weights) + 10 * _ROUNDING and (
                scale is None or scale.fit_error(rounded) <= scale.fit_error(weights) + 2
            ):
                return rounded
        return np.where(shares < 10 * _ROUNDING, 0, weights)


def fit_weights(table: RewardTable) -> Weights | None:
    """None if no weighted sum of the columns gives the advantages."""
    if not len(table.parts):
        return None
    parts = np.array([_centred(column, table.groups) for column in table.parts.T]).T
    advantages, varies = _centred(table.advantages, table.groups), parts.any(axis=0)
    values, axes, has_scale = table.defaults.copy(), np.eye(len(table.names)), True
    # A column that is constant in each group has no part in any advantage.
    free = axes[:, ~varies & (values != 0) & table.parts.any(axis=0)]
    if varies.any() != advantages.any():
        return None
    if varies.any():
        centred = table._replace(
            defaults=values[varies], parts=parts[:, varies], advantages=advantages
        )
        is_rounded = np.array_equal(table.advantages, table.advantages.round(_FEW_DECIMALS))
        if (found := _solve(centred, table.parts[:, varies], is_rounded)) is None:
            return None
        values[varies], directions, has_scale = found
        free = np.hstack([free, axes[:, varies] @ directions])
    sizes = np.abs(table.parts).max(axis=0)[:, None] * np.abs(free)
    guessed = (sizes > _MIN_FREE_SHARE * sizes.max(axis=0)).any(axis=1)
    matters = np.ptp(table.parts @ free, axis=0) > _MAX_FIT_ERROR * sizes.sum(axis=0)
    return Weights(values, has_scale, guessed, bool(matters.any()))


def _solve(
    centred: RewardTable, parts: Floats, is_rounded: bool
) -> tuple[Floats, Floats, bool] | None:
    """The weights, the directions in which they are free, and whether their scale is known."""
    by_group, by_batch = _Ratios(centred, centred.groups), _Ratios(centred, centred.batches)
    ratios, scale = _scale_equations(by_group, by_batch, centred, parts, is_rounded)
    if scale and (found := ratios.scaled_weights(scale)):
        return ratios.round(found[0], scale), found[1], True
    for ratios in (by_batch, by_group):
        if (weights := ratios.unscaled_weights()) is not None:
            free = ratios.basis if ratios.basis.shape[1] > 1 else ratios.basis[:, :0]
            return ratios.round(weights), free, False
    return None


def _scale_equations(
    by_group: _Ratios, by_batch: _Ratios, centred: RewardTable, parts: Floats, is_rounded: bool
) -> tuple[_Ratios, _ScaleEquations | None]:
    """The equations of the kind of divisor that the log shows."""
    for ratios, deviations in _standardised_deviations(by_group, by_batch, centred, parts):
        # A deviation of s becomes s / (s + 0.0001), which is 0.0001 / divisor short of 1.
        gaps = 1 - deviations
        if gaps.min() > -_MAX_FIT_ERROR and np.median(gaps) < _NEARLY_ONE:
            clear = (gaps > 30 * _ROUNDING) & (gaps < 1 / 2) & (not is_rounded)
            errors = _ROUNDING / gaps[clear] + _MAX_FIT_ERROR
            rows = ratios.divisors[clear] / (_EPSILON / gaps[clear] * errors)[:, None]
            return ratios, _ScaleEquations(rows, 1 / errors)
    spreads = by_group.deviations(centred.advantages)
    has_one_spread = spreads.min() > 1 and np.ptp(spreads) < _NEARLY_ONE
    if has_one_spread and np.bincount(centred.groups).max() > 2:
        # Groups of more than two hardly all have one spread, unless another formula scaled them.
        return by_group, None
    # Rewards that were not scaled have the divisor 1.
    targets = np.full(len(by_batch.divisors), 1 / _MAX_FIT_ERROR)
    return by_batch, _ScaleEquations(by_batch.divisors / _MAX_FIT_ERROR, targets)


def _standardised_deviations(
    by_group: _Ratios, by_batch: _Ratios, centred: RewardTable, parts: Floats
) -> Iterator[tuple[_Ratios, Floats]]:
    """The standard deviation of reward / divisor, in each group and then in each batch."""
    yield by_group, by_group.deviations(centred.advantages)
    if (weights := by_batch.unscaled_weights()) is not None:
        divisors = np.maximum(by_batch.divisors @ weights, np.finfo(float).eps)
        yield by_batch, by_batch.deviations(parts @ weights) / divisors


def _centred(values: Floats, groups: Ints) -> Floats:
    centred = values - (np.bincount(groups, values) / np.bincount(groups))[groups]
    return np.where(np.abs(centred) > 1e-12 * np.abs(values), centred, 0.0)


def _null_space(matrix: Floats) -> Floats:
    """A basis of the null space, as columns. The matrix must have a norm of about 1."""
    _, singular, directions = np.linalg.svd(np.linalg.qr(matrix, "r"))
    return np.asarray(directions[np.count_nonzero(singular > _MAX_FIT_ERROR) :].T)


def _project(vector: Floats, basis: Floats) -> Floats:
    orthonormal = np.linalg.qr(basis)[0]
    return np.asarray(orthonormal @ (orthonormal.T @ vector))
