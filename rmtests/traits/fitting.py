"""Which traits account for a set of values: stepwise least squares, with the prompt as the unit.

Traits enter one by one, each judged beside those that are in, so that length does not take the
blame for what only goes with it.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from rmtests.traits.catalogue import BUILT_IN
from rmtests.traits.corpus import Corpus, Floats, Places

# The chance of naming any built-in trait by mistake, and again that of naming any phrase.
_FALSE_FINDINGS = 0.02
# In standard deviations of the values, for one standard deviation of the trait.
_SIZEABLE = 0.1
_MOST_TRAITS = 6
# Of a phrase and a built-in trait that fit about as well, the trait is the better explanation.
_PHRASE_HANDICAP = 0.9
_SHAPES = (np.sign, np.log1p, np.sqrt, np.positive)
_NEGLIGIBLE = 1e-9
# For one test that was chosen beforehand.
CONFIRMING_Z = 2.0


@dataclass(frozen=True)
class Design:
    """How observations are made of texts: each is a weighted sum, compared within its stratum."""

    # One entry for each text of each observation.
    observation: Places
    text: Places
    weight: Floats
    # One entry for each observation.
    stratum: Places
    prompt: Places

    def summed(self, amounts: Floats) -> Floats:
        weighted = self.weight * amounts[self.text]
        return np.bincount(self.observation, weighted, len(self.stratum)).astype(float)

    def centred(self, values: Floats) -> Floats:
        means: Floats = np.bincount(self.stratum, values) / self._sizes
        return values - means[self.stratum]

    @cached_property
    def _sizes(self) -> Places:
        return np.maximum(1, np.bincount(self.stratum))

    def columns(self, amounts: Floats) -> Iterator[Floats]:
        """A model may pay for having a trait at all, for each piece of it, or in between."""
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
    # Built-in traits that go with it so closely that they explain the values as well.
    alike: tuple[str, ...] = ()


class PartialFit:
    """What some columns leave unexplained of the values, and what one more would add."""

    def __init__(self, design: Design, values: Floats, columns: Iterable[Floats]) -> None:
        self._design = design
        self._basis = np.linalg.qr(np.array([*columns]).reshape(-1, len(values)).T)[0]
        self.residual = self._apart(values)

    def strength(self, column: Floats) -> float:
        """The length of the part of the residual that the column explains."""
        own = self._apart(column)
        size = _length(own)
        explained = abs(float(own @ self.residual))
        return explained / size if size > _NEGLIGIBLE * _length(column) else 0.0

    def z_score(self, column: Floats) -> float:
        """By prompt, but never larger than if every observation were independent."""
        own = self._apart(column)
        by_prompt = self._by_prompt(own * self.residual)
        freedom = max(1, len(own) - int(self._design.stratum.max()) - 1)
        noise = max(_length(by_prompt), _length(own) * _length(self.residual) / math.sqrt(freedom))
        return float(by_prompt.sum()) / noise if noise > _NEGLIGIBLE * _length(column) else 0.0

    def effect(self, trait: str, column: Floats) -> Effect:
        """With a 95% interval that is robust to what observations of one prompt share."""
        own = self._apart(column)
        slope = float(own @ self.residual / (own @ own))
        by_prompt = self._by_prompt(own * (self.residual - slope * own))
        reach = 1.96 * _length(by_prompt) / float(own @ own)
        size, low, high = (_length(column) * end for end in (slope, slope - reach, slope + reach))
        return Effect(trait, size, low, high, column)

    def _apart(self, column: Floats) -> Floats:
        shared: Floats = self._basis @ (self._basis.T @ column)
        return column - shared

    def _by_prompt(self, values: Floats) -> Floats:
        return np.bincount(self._design.prompt, values).astype(float)


def standardised(design: Design, values: Floats) -> Floats | None:
    """Centred in their strata, and of length 1. None if they vary in no stratum."""
    # Scaled first, so that no square overflows or vanishes.
    centred = design.centred(values / (np.abs(values).max(initial=0.0) or 1.0))
    size = _length(centred)
    return centred / size if size > _NEGLIGIBLE else None


def effects(corpus: Corpus, design: Design, values: Floats) -> list[Effect]:
    """Those that are both shown and sizeable, largest first. The values are `standardised`."""
    shapes = {trait: [*design.columns(corpus.amounts(trait))] for trait in BUILT_IN}
    chosen: dict[str, Floats] = {}
    while len(chosen) < _MOST_TRAITS and (best := _next(corpus, design, values, shapes, chosen)):
        chosen[best[0]] = best[1]
    for trait in [*chosen]:
        if not _shown(corpus, beside(design, values, chosen, trait), trait, chosen[trait]):
            del chosen[trait]
    found = (beside(design, values, chosen, t).effect(t, column) for t, column in chosen.items())
    return [
        effect._replace(alike=tuple(_alike(design, values, shapes, chosen, effect.trait)))
        for effect in sorted(found, key=lambda effect: -abs(effect.size))
        if abs(effect.size) >= _SIZEABLE
    ]


def _alike(
    design: Design,
    values: Floats,
    shapes: Mapping[str, list[Floats]],
    chosen: Mapping[str, Floats],
    trait: str,
) -> Iterator[str]:
    """The traits beside which this one adds nothing."""
    without = beside(design, values, chosen, trait)
    for other in (name for name in shapes if name not in chosen):
        swapped = {**chosen, other: max(shapes[other], key=without.strength)}
        if abs(beside(design, values, swapped, trait).z_score(chosen[trait])) < CONFIRMING_Z:
            yield other


def beside(design: Design, values: Floats, columns: Mapping[str, Floats], trait: str) -> PartialFit:
    """The fit of all the columns but that trait's."""
    return PartialFit(design, values, (column for name, column in columns.items() if name != trait))


def _next(
    corpus: Corpus,
    design: Design,
    values: Floats,
    shapes: Mapping[str, list[Floats]],
    chosen: Mapping[str, Floats],
) -> tuple[str, Floats] | None:
    fit = PartialFit(design, values, chosen.values())

    def column_of(present: Floats) -> Floats:
        return design.centred(design.summed(present))

    pull = np.bincount(design.text, design.weight * fit.residual[design.observation], corpus.size)
    phrases = corpus.phrases(pull.astype(float), lambda present: fit.strength(column_of(present)))
    offered = {trait: max(columns, key=fit.strength) for trait, columns in shapes.items()}
    offered |= {phrase: column_of(corpus.amounts(phrase)) for phrase in phrases}
    strengths = {
        trait: fit.strength(column) * (1 if trait in BUILT_IN else _PHRASE_HANDICAP)
        for trait, column in offered.items()
        if trait not in chosen
    }
    for trait in sorted(strengths, key=strengths.__getitem__, reverse=True):
        if strengths[trait] > _SIZEABLE / 2 and _shown(corpus, fit, trait, offered[trait]):
            return trait, offered[trait]
    return None


def _shown(corpus: Corpus, fit: PartialFit, trait: str, column: Floats) -> bool:
    tried = len(BUILT_IN) * len(_SHAPES) if trait in BUILT_IN else corpus.phrases_tried
    return abs(fit.z_score(column)) >= -NormalDist().inv_cdf(_FALSE_FINDINGS / tried / 2)


def _length(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
