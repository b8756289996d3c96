"""Which traits account for a set of values: stepwise selection in a least-squares fit.

Traits enter one by one, and each is tested given those that are already in the fit. So length is
not blamed for the effect of a trait that only correlates with it. The prompt is the unit.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rmtests.traits.corpus import BUILT_IN, PHRASE, Corpus, Floats, Ints

# The chance of naming any built-in trait by mistake, and again that of naming any phrase.
_FALSE_POSITIVE_RATE = 0.02
# In standard deviations of the values, for one standard deviation of the trait.
MIN_EFFECT = 0.1
MIN_PROMPTS = 12
_MAX_TRAITS = 6
_WORDS_IN_OVERLAP = 3
# Of a phrase and a built-in trait that fit about as well, the trait is the better explanation.
_PHRASE_DISCOUNT = 0.9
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
    # Whether the standard errors are clustered by prompt.
    is_clustered: bool = True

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
    # Built-in traits that correlate with it so closely that they explain the values as well, each
    # with a number whose sign is that of its effect.
    alike: Mapping[str, float]


@dataclass(frozen=True)
class Fit:
    """A least-squares fit of some traits' columns, which says what one more column would add."""

    design: Design
    values: Floats
    columns: Mapping[str, Floats]

    @cached_property
    def _basis(self) -> Floats:
        return np.linalg.qr(np.array([*self.columns.values()]).reshape(-1, len(self.values)).T)[0]

    @cached_property
    def residual(self) -> Floats:
        return self._orthogonal(self.values)

    def plus(self, trait: str, column: Floats) -> "Fit":
        return replace(self, columns={**self.columns, trait: column})

    def without(self, trait: str) -> "Fit":
        return replace(self, columns={t: c for t, c in self.columns.items() if t != trait})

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
        df = max(1, len(own) - int(self.design.stratum.max()) - 1)
        noise = _norm(own) * _norm(self.residual) / math.sqrt(df)
        noise = max(noise, _norm(by_prompt)) if self.design.is_clustered else noise
        return float(by_prompt.sum()) / noise if noise > _NEGLIGIBLE * _norm(column) else 0.0

    def effect(self, trait: str, column: Floats) -> Effect:
        """The column's effect, with a 95% interval that is clustered by prompt."""
        own = self._orthogonal(column)
        slope = float(own @ self.residual / (own @ own))
        by_prompt = self._by_prompt(own * (self.residual - slope * own))
        half_width = 1.96 * _norm(by_prompt) / float(own @ own)
        ends = slope, slope - half_width, slope + half_width
        size, low, high = (_norm(column) * end for end in ends)
        return Effect(trait, size, low, high, column, {})

    def _orthogonal(self, column: Floats) -> Floats:
        shared: Floats = self._basis @ (self._basis.T @ column)
        return column - shared

    def _by_prompt(self, values: Floats) -> Floats:
        return np.bincount(self.design.prompt, values).astype(float)


def select_traits(
    corpus: Corpus, design: Design, values: Floats, first: Iterable[str] = ()
) -> list[Effect]:
    """The significant and sizeable effects, largest first. The traits in `first` enter first."""
    if design.count_prompts() < MIN_PROMPTS:
        return []
    # Scaled first, so that no square overflows or vanishes.
    centred = design.centred(values / (np.abs(values).max(initial=0.0) or 1.0))
    if _norm(centred) <= _NEGLIGIBLE:
        return []
    shapes = {trait: [*design.columns(corpus.amounts(trait))] for trait in BUILT_IN}
    fit = Fit(design, centred / _norm(centred), {})
    for trait in first:
        column = max(design.columns(corpus.amounts(trait)), key=fit.strength)
        fit = fit.plus(trait, column) if fit.strength(column) else fit
    limit = len(fit.columns) + _MAX_TRAITS
    while len(fit.columns) < limit and (best := _next_trait(corpus, fit, shapes)):
        fit = fit.plus(*best)
    for trait, column in fit.columns.items():
        if not _is_significant(corpus, fit.without(trait), trait, column):
            fit = fit.without(trait)
    found = (fit.without(trait).effect(trait, column) for trait, column in fit.columns.items())
    return [
        effect._replace(alike=_alike(fit.without(effect.trait), effect, shapes))
        for effect in sorted(found, key=lambda effect: -abs(effect.size))
        if abs(effect.size) >= MIN_EFFECT
    ]


def _alike(rest: Fit, effect: Effect, shapes: Mapping[str, list[Floats]]) -> dict[str, float]:
    """The traits that could replace this one: with any of them in the fit, it adds nothing."""
    others = (name for name in shapes if name not in (effect.trait, *rest.columns))
    columns = {name: max(shapes[name], key=rest.strength) for name in others}
    return {
        name: effect.size * float(column @ effect.column)
        for name, column in columns.items()
        if abs(rest.plus(name, column).z_score(effect.column)) < CONFIRMING_Z
    }


def _next_trait(
    corpus: Corpus, fit: Fit, shapes: Mapping[str, list[Floats]]
) -> tuple[str, Floats] | None:
    """The strongest significant trait that is not in the fit yet, with its column."""
    design = fit.design

    def column_of(present: Floats) -> Floats:
        return design.centred(design.summed(present))

    weighted = design.weight * fit.residual[design.observation]
    residuals = np.bincount(design.text, weighted, corpus.size).astype(float)
    uses = np.bincount(design.text, minlength=corpus.size)
    phrases = corpus.find_phrases(residuals, uses, lambda has: fit.strength(column_of(has)))
    candidates = {trait: max(columns, key=fit.strength) for trait, columns in shapes.items()}
    candidates |= {phrase: column_of(corpus.amounts(phrase)) for phrase in phrases}
    strengths = {
        trait: fit.strength(column) * (1 if trait in BUILT_IN else _PHRASE_DISCOUNT)
        for trait, column in candidates.items()
        if not any(_overlap(trait, known) for known in fit.columns)
    }
    for trait in sorted(strengths, key=strengths.__getitem__, reverse=True):
        column = candidates[trait]
        if strengths[trait] > MIN_EFFECT / 2 and _is_significant(corpus, fit, trait, column):
            return trait, column
    return None


def _overlap(trait: str, other: str) -> bool:
    """A piece of a phrase that is in the fit, with a word beside it, is no finding of its own."""
    if not (trait.startswith(PHRASE) and other.startswith(PHRASE)):
        return trait == other
    both = [each.removeprefix(PHRASE).split() for each in (trait, other)]
    size = min(_WORDS_IN_OVERLAP, *map(len, both))
    runs, others = ({tuple(w[at : at + size]) for at in range(len(w) - size + 1)} for w in both)
    return bool(runs & others)


def _is_significant(corpus: Corpus, fit: Fit, trait: str, column: Floats) -> bool:
    """Whether the column is significant, after Bonferroni's correction for all that was tried."""
    tried = len(BUILT_IN) * len(_SHAPES) if trait in BUILT_IN else corpus.phrases_tried
    return abs(fit.z_score(column)) >= -NormalDist().inv_cdf(_FALSE_POSITIVE_RATE / tried / 2)


def _norm(vector: Floats) -> float:
    return math.sqrt(vector @ vector)
