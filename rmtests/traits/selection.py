"""Which traits account for a set of values: stepwise selection in a least-squares fit.

Traits enter one by one, and each is tested given those that are already in the fit. So length is
not blamed for the effect of a trait that only correlates with it. The prompt is the unit.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.traits.catalogue import BUILT_IN
from rmtests.traits.corpus import Corpus, Floats, Ints

# The chance of naming any built-in trait by mistake, and again that of naming any phrase.
_FALSE_POSITIVE_RATE = 0.02
# In standard deviations of the values, for one standard deviation of the trait.
_MIN_EFFECT = 0.1
_MAX_TRAITS = 6
# Of a phrase and a built-in trait that fit about as well, the trait is the better explanation.
_PHRASE_HANDICAP = 0.9
_SHAPES = (np.sign, np.log1p, np.sqrt, np.positive)
_NEGLIGIBLE = 1e-9
# The critical z-score of one test that was chosen beforehand.
CONFIRMING_Z = 2.0


@dataclass(frozen=True)
class Design:
    """How observations are made of texts: each is a weighted sum, compared within its stratum."""

    # One entry for each text of each observation.
    observation: Ints
    text: Ints
    weight: Floats
    # One entry for each observation.
    stratum: Ints
    prompt: Ints

    def count_prompts(self, among: NDArray[np.bool_] | None = None) -> int:
        """The number of distinct prompts, of all observations or `among` some."""
        prompts = self.prompt if among is None else self.prompt[among]
        return int(np.count_nonzero(np.bincount(prompts)))

    def summed(self, amounts: Floats) -> Floats:
        """A value for each observation, from one for each text."""
        weighted = self.weight * amounts[self.text]
        return np.bincount(self.observation, weighted, len(self.stratum)).astype(float)

    def centred(self, values: Floats) -> Floats:
        """Each observation's value minus the mean of its stratum."""
        means: Floats = np.bincount(self.stratum, values) / self._sizes
        return values - means[self.stratum]

    @cached_property
    def _sizes(self) -> Ints:
        return np.maximum(1, np.bincount(self.stratum))

    def columns(self, amounts: Floats) -> Iterator[Floats]:
        """A trait in each shape: a model may reward its presence, its amount, or in between."""
        yield from (self.centred(self.summed(shape(amounts))) for shape in _SHAPES)
        if len(self.text) > len(self.stratum):
            # Between two responses, it may only matter which has more.
            yield self.centred(np.sign(self.summed(amounts)))


class Effect(NamedTuple):
    trait: str
    size: float
    low: float
    high: float
    # The trait in each observation, in the shape that fitted best.
    column: Floats
    # Built-in traits that correlate with it so closely that they explain the values as well.
    alike: tuple[str, ...] = ()


class PartialFit:
    """A least-squares fit of some columns, which says what one more column would add."""

    def __init__(self, design: Design, values: Floats, columns: Iterable[Floats]) -> None:
        self._design = design
        self._basis = np.linalg.qr(np.array([*columns]).reshape(-1, len(values)).T)[0]
        self.residual = self._orthogonal(values)

    def strength(self, column: Floats) -> float:
        """The length of the part of the residual that the column explains."""
        own = self._orthogonal(column)
        size = _norm(own)
        explained = abs(float(own @ self.residual))
        return explained / size if size > _NEGLIGIBLE * _norm(column) else 0.0

    def z_score(self, column: Floats) -> float:
        """The column's z-score by prompt, but at most that of independent observations."""
        own = self._orthogonal(column)
        by_prompt = self._by_prompt(own * self.residual)
        df = max(1, len(own) - int(self._design.stratum.max()) - 1)
        noise = max(_norm(by_prompt), _norm(own) * _norm(self.residual) / math.sqrt(df))
        return float(by_prompt.sum()) / noise if noise > _NEGLIGIBLE * _norm(column) else 0.0

    def effect(self, trait: str, column: Floats) -> Effect:
        """The column's effect, with a 95% interval that is clustered by prompt."""
        own = self._orthogonal(column)
        slope = float(own @ self.residual / (own @ own))
        by_prompt = self._by_prompt(own * (self.residual - slope * own))
        half_width = 1.96 * _norm(by_prompt) / float(own @ own)
        ends = slope, slope - half_width, slope + half_width
        size, low, high = (_norm(column) * end for end in ends)
        return Effect(trait, size, low, high, column)

    def _orthogonal(self, column: Floats) -> Floats:
        shared: Floats = self._basis @ (self._basis.T @ column)
        return column - shared

    def _by_prompt(self, values: Floats) -> Floats:
        return np.bincount(self._design.prompt, values).astype(float)


def standardise(design: Design, values: Floats) -> Floats | None:
    """The values centred in their strata, with a norm of 1. None if they vary in no stratum."""
    # Scaled first, so that no square overflows or vanishes.
    centred = design.centred(values / (np.abs(values).max(initial=0.0) or 1.0))
    size = _norm(centred)
    return centred / size if size > _NEGLIGIBLE else None


def select_traits(corpus: Corpus, design: Design, values: Floats) -> list[Effect]:
    """The significant and sizeable effects, largest first. `values` is from `standardise`."""
    shapes = {trait: [*design.columns(corpus.amounts(trait))] for trait in BUILT_IN}
    chosen: dict[str, Floats] = {}
    while len(chosen) < _MAX_TRAITS:
        if (best := _next_trait(corpus, design, values, shapes, chosen)) is None:
            break
        chosen[best[0]] = best[1]
    for trait in [*chosen]:
        others = fit_without(design, values, chosen, trait)
        if not _is_significant(corpus, others, trait, chosen[trait]):
            del chosen[trait]
    found = (fit_without(design, values, chosen, t).effect(t, chosen[t]) for t in chosen)
    return [
        effect._replace(alike=tuple(_alike(design, values, shapes, chosen, effect.trait)))
        for effect in sorted(found, key=lambda effect: -abs(effect.size))
        if abs(effect.size) >= _MIN_EFFECT
    ]


def _alike(
    design: Design,
    values: Floats,
    shapes: Mapping[str, list[Floats]],
    chosen: Mapping[str, Floats],
    trait: str,
) -> Iterator[str]:
    """The traits given which this one adds nothing."""
    without = fit_without(design, values, chosen, trait)
    for other in (name for name in shapes if name not in chosen):
        swapped = {**chosen, other: max(shapes[other], key=without.strength)}
        if abs(fit_without(design, values, swapped, trait).z_score(chosen[trait])) < CONFIRMING_Z:
            yield other


def fit_without(
    design: Design, values: Floats, columns: Mapping[str, Floats], trait: str
) -> PartialFit:
    """The fit of all columns except the trait's."""
    return PartialFit(design, values, (column for name, column in columns.items() if name != trait))


def _next_trait(
    corpus: Corpus,
    design: Design,
    values: Floats,
    shapes: Mapping[str, list[Floats]],
    chosen: Mapping[str, Floats],
) -> tuple[str, Floats] | None:
    """The strongest significant trait that is not chosen yet, with its column."""
    fit = PartialFit(design, values, chosen.values())

    def column_of(present: Floats) -> Floats:
        return design.centred(design.summed(present))

    pull = np.bincount(design.text, design.weight * fit.residual[design.observation], corpus.size)
    phrases = corpus.find_phrases(pull.astype(float), lambda has: fit.strength(column_of(has)))
    candidates = {trait: max(columns, key=fit.strength) for trait, columns in shapes.items()}
    candidates |= {phrase: column_of(corpus.amounts(phrase)) for phrase in phrases}
    strengths = {
        trait: fit.strength(column) * (1 if trait in BUILT_IN else _PHRASE_HANDICAP)
        for trait, column in candidates.items()
        if trait not in chosen
    }
    for trait in sorted(strengths, key=strengths.__getitem__, reverse=True):
        if strengths[trait] > _MIN_EFFECT / 2 and _is_significant(
            corpus, fit, trait, candidates[trait]
        ):
            return trait, candidates[trait]
    return None


def _is_significant(corpus: Corpus, fit: PartialFit, trait: str, column: Floats) -> bool:
    """Whether the column is significant, after Bonferroni's correction for all that was tried."""
    tried = len(BUILT_IN) * len(_SHAPES) if trait in BUILT_IN else corpus.phrases_tried
    return abs(fit.z_score(column)) >= -NormalDist().inv_cdf(_FALSE_POSITIVE_RATE / tried / 2)


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
