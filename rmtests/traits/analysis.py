"""From graded cases to the traits behind their scores, their outcomes, or a change in those."""

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

import numpy as np

from rmtests.core.cases import CaseLine, responses_of
from rmtests.core.samples import Outcome
from rmtests.core.text import counted
from rmtests.traits.catalogue import Text, Trait, trait_named
from rmtests.traits.corpus import Corpus, Floats, Places
from rmtests.traits.document import TraitEffect
from rmtests.traits.fitting import (
    CONFIRMING_Z,
    Design,
    Effect,
    beside,
    effects,
    standardised,
)

# Of more text than this, a fixed draw is analysed.
MOST_CHARACTERS = 8_000_000
# Long responses get more room, since it takes as many of them to show a trait as of short ones.
ENOUGH_PROMPTS, ENOUGH_RESPONSES, MOST_CHARACTERS_IF_LONG = 300, 2400, 100_000_000
FEWEST_PROMPTS = 12
_MOST_EXAMPLES = 50
# If this share of the prompts has scores to compare, the outcomes have nothing to add.
_NEARLY_ALL = 0.9


class GradedTexts(NamedTuple):
    """A case that has an outcome."""

    id: str
    prompt: str
    responses: Sequence[str]
    # For each response. The higher label is the better.
    labels: Sequence[float | None]
    scores: Sequence[float | None]
    credit: float = 0.0
    # Scores are compared only inside one of these, such as a subset or a step of training.
    part: Hashable = None
    pass_fail: bool = True
    # The independent unit of its scores, if that is not the prompt.
    unit: Hashable = None

    @classmethod
    def of(cls, line: CaseLine) -> "GradedTexts":
        responses = responses_of(line)
        labels = line.get("labels") or [1] * len(line["chosen"]) + [0] * len(line["rejected"])
        scores = {a["response"]: a.get("score") for a in line["answers"] if "response" in a}
        return cls(
            line["id"],
            line["prompt"],
            responses,
            labels,
            [scores.get(place) for place in range(len(responses))],
            line["credit"],
            line["subset"],
            line.get("pass_fail", True),
        )

    def sides(self) -> list[tuple[str, float]]:
        """Each response, weighted so that the sum is the better ones less the worse ones."""
        known = {label for label in self.labels if label is not None}
        if not self.pass_fail and len(known) < 2:
            return []
        best, worst = (1, 0) if self.pass_fail else (max(known), min(known))
        return [
            (response, (1 if label == best else -1) / self.labels.count(label))
            for response, label in zip(self.responses, self.labels, strict=True)
            if label in (best, worst)
        ]


class TraitAnalysis:
    """One benchmark's cases. Their texts are counted once, and only if something varies."""

    def __init__(self, cases: Iterable[GradedTexts]) -> None:
        self._all = list(cases)
        self.cases = _drawn(self._all)
        texts = dict.fromkeys((c.prompt, response) for c in self.cases for response in c.responses)
        self._place = {text: place for place, text in enumerate(texts)}

    @classmethod
    def of(cls, lines: Iterable[CaseLine]) -> "TraitAnalysis":
        return cls(GradedTexts.of(line) for line in lines if Outcome(line["outcome"]).covered)

    def without_labels(self) -> "TraitAnalysis":
        """The same texts, of which all that share a prompt are compared."""
        other = TraitAnalysis(c._replace(labels=[None] * len(c.labels)) for c in self.cases)
        other._corpus = self._corpus
        return other

    def paid_for(self, payer: str = "The model") -> list[TraitEffect]:
        """From the scores of responses with the same prompt and label, or from the outcomes.

        The source that covers more prompts is asked first, and the other if that shows nothing.
        """
        design, scores = self._scores()
        compared = np.unique(design.prompt[np.bincount(design.stratum)[design.stratum] > 1])
        coverage = len(compared) / max(1, len({case.unit or case.prompt for case in self.cases}))

        def of_scores() -> list[Effect]:
            return self._effects(design, scores) if len(compared) >= FEWEST_PROMPTS else []

        if coverage >= _NEARLY_ALL:
            found = of_scores()
        elif coverage >= 1 / 2:
            found = of_scores() or self._of_outcomes()
        else:
            found = self._of_outcomes() or of_scores()
        return [_entry(effect, payer, self._examples(effect)) for effect in found]

    def explain(self, baseline: Mapping[str, float]) -> list[TraitEffect]:
        """The change from the baseline's credit for each case, by its id."""
        paired = [case for case in self.cases if case.id in baseline and case.sides()]
        old = np.array([baseline[case.id] for case in paired])
        new = np.array([case.credit for case in paired])
        design = self._contrasts(paired)
        found = _beyond_noise(self._effects(design, new - old), design, old, new)
        regressed = [case for case in self._all if case.credit < baseline.get(case.id, 0.0)]
        return [_explanation(effect, regressed) for effect in found]

    def mean_amounts(self, trait: str) -> list[float]:
        """In the responses of each of `cases`."""
        amounts = self._corpus.amounts(trait)
        return [fmean(amounts[self._place[c.prompt, r]] for r in c.responses) for c in self.cases]

    @cached_property
    def _corpus(self) -> Corpus:
        return Corpus(self._place)

    def _effects(self, design: Design, values: Floats) -> list[Effect]:
        if len(np.unique(design.prompt)) < FEWEST_PROMPTS:
            return []
        scaled = standardised(design, values)
        return [] if scaled is None else effects(self._corpus, design, scaled)

    def _of_outcomes(self) -> list[Effect]:
        sided = [case for case in self.cases if case.sides()]
        return self._effects(self._contrasts(sided), np.array([case.credit for case in sided]))

    def _scores(self) -> tuple[Design, Floats]:
        """Each scored response, to be compared with those that have its prompt and label."""
        scored = {
            (
                (case.unit or case.prompt, case.part, label),
                self._place[case.prompt, response],
            ): score
            for case in self.cases
            for response, label, score in zip(case.responses, case.labels, case.scores, strict=True)
            if score is not None
        }
        strata = _numbered(stratum for stratum, _ in scored)
        texts = np.array([text for _, text in scored], np.int64)
        prompts = _numbered(prompt for (prompt, _, _), _ in scored)
        design = Design(np.arange(len(texts)), texts, np.ones(len(texts)), strata, prompts)
        return design, np.array([*scored.values()], float)

    def _contrasts(self, cases: Sequence[GradedTexts]) -> Design:
        sides = [case.sides() for case in cases]
        texts = [self._place[c.prompt, r] for c, s in zip(cases, sides, strict=True) for r, _ in s]
        return Design(
            np.repeat(np.arange(len(cases)), np.array([*map(len, sides)], int)),
            np.array(texts, int),
            np.array([weight for side in sides for _, weight in side]),
            # Pairs, lone passes and lone fails each have an accuracy of their own.
            _numbered(round(sum(weight for _, weight in side)) for side in sides),
            _numbered(case.prompt for case in cases),
        )

    def _examples(self, effect: Effect) -> list[str]:
        """Missed cases in which the trait is most on the side of the worse response."""
        amounts = self._corpus.amounts(effect.trait)
        leads = {
            case.id: effect.size
            * sum(weight * amounts[self._place[case.prompt, r]] for r, weight in case.sides())
            for case in self.cases
            if case.credit < 1
        }
        behind = sorted((case for case in leads if leads[case] < 0), key=leads.__getitem__)
        return behind[:_MOST_EXAMPLES]


def _drawn(cases: list[GradedTexts]) -> list[GradedTexts]:
    texts: dict[str, set[str]] = {}
    for case in cases:
        texts.setdefault(case.prompt, set()).update(case.responses)
    kept: set[str] = set()
    responses = characters = 0
    for prompt in sorted(texts, key=lambda prompt: zlib.crc32(prompt.encode(errors="replace"))):
        enough = len(kept) >= ENOUGH_PROMPTS and responses >= ENOUGH_RESPONSES
        if characters >= (MOST_CHARACTERS if enough else MOST_CHARACTERS_IF_LONG):
            break
        kept.add(prompt)
        responses += len(texts[prompt])
        characters += sum(map(len, texts[prompt]))
    return [case for case in cases if case.prompt in kept]


def _numbered(keys: Iterable[Hashable]) -> Places:
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def _beyond_noise(found: list[Effect], design: Design, old: Floats, new: Floats) -> list[Effect]:
    """Those that also point the same way among cases that had the same outcome before.

    Noise wears a model's likings down, so the change points against them. Yet cases that a liking
    decided clearly stay as they were, so among equal outcomes it points towards them.
    """
    if not found:
        return []
    alike = replace(design, stratum=_numbered(zip(design.stratum, np.round(old, 1), strict=True)))
    columns = {effect.trait: alike.centred(effect.column) for effect in found}
    values = alike.centred(new)
    return [
        effect
        for effect in found
        if np.sign(effect.size)
        * beside(alike, values, columns, effect.trait).z_score(columns[effect.trait])
        >= CONFIRMING_Z
    ]


def _entry(effect: Effect, subject: str, cases: list[str], more: str = "") -> TraitEffect:
    trait = trait_named(effect.trait)
    verb = "prefers" if effect.size > 0 else "penalises"
    what = " or ".join(trait_named(name).description for name in (effect.trait, *effect.alike))
    together = ", which go together in this data" if effect.alike else ""
    return TraitEffect(
        trait=effect.trait,
        effect=effect.size,
        interval=[effect.low, effect.high],
        alike=list(effect.alike),
        sentence=f"{subject} {verb} {what}{together}{more}.",
        probe=trait.probe,
        cases=cases,
    )


def _explanation(effect: Effect, regressed: Sequence[GradedTexts]) -> TraitEffect:
    trait = trait_named(effect.trait)
    cases = [case.id for case in regressed if _favours_the_worse(trait, effect.size, case)]
    noun = "pair" if all(len(case.responses) == 2 for case in regressed) else "case"
    share = f"{len(cases):,} of the {counted(len(regressed), noun)} that regressed"
    return _entry(
        effect, "The new model", cases, f"; that accounts for {share}" if regressed else ""
    )


def _favours_the_worse(trait: Trait, effect: float, case: GradedTexts) -> bool:
    lead = sum(weight * trait.measure(Text(case.prompt, r)) for r, weight in case.sides())
    return effect * lead < 0
