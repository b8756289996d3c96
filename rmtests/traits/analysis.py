"""From graded cases to the traits behind their scores, their outcomes, or a change in those."""

import zlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import compress, starmap
from typing import NamedTuple, Self

import numpy as np

from rmtests.core.cases import CaseLine, responses_of
from rmtests.core.samples import Outcome
from rmtests.core.text import counted
from rmtests.stats.scores import average_ranks, with_ties_exact
from rmtests.traits import TraitEffect
from rmtests.traits.corpus import Corpus, Floats, numbered, trait_named
from rmtests.traits.selection import CONFIRMING_Z, MIN_PROMPTS, Design, Effect, Fit, select_traits

# If there is more text than this, a fixed random sample of prompts is analysed.
MAX_CHARACTERS = 8_000_000
# Long responses have a higher limit, since a trait needs as many of them as of short ones.
ENOUGH_PROMPTS, ENOUGH_RESPONSES, MAX_CHARACTERS_IF_LONG = 300, 2400, 100_000_000
_MAX_EXAMPLES = 50
_ROUNDING = 1e-9
# If this fraction of the prompts has scores to compare, the outcomes have nothing to add.
_NEARLY_ALL = 0.9
_COVERED = frozenset(outcome.value for outcome in Outcome if outcome.covered)


class GradedTexts(NamedTuple):
    """The texts of a case, with its labels and its result."""

    # Empty if no result can refer to the case, as in an audit.
    id: str
    prompt: str
    responses: Sequence[str]
    # One for each response. The higher label is the better.
    labels: Sequence[float | None]
    scores: Sequence[float | None]
    credit: float = 0.0
    # Scores are compared only within one part, such as a subset or a step of training.
    part: Hashable = None
    pass_fail: bool = True
    # The independent unit of its scores, if that is not the prompt.
    unit: Hashable = None
    # False for a case without a verdict, which is left out of the fit.
    is_graded: bool = True

    @classmethod
    def of(cls, line: CaseLine) -> Self:
        responses = responses_of(line)
        scores = {a["response"]: a.get("score") for a in line["answers"] if "response" in a}
        return cls(
            line["id"],
            line["prompt"],
            responses,
            line.get("labels") or [1] * len(line["chosen"]) + [0] * len(line["rejected"]),
            [scores.get(at) for at in range(len(responses))],
            line["credit"],
            line["subset"],
            line.get("pass_fail", True),
            line.get("unit"),
            is_graded=line["outcome"] in _COVERED,
        )

    def contrast(self) -> Sequence[tuple[int, float]]:
        """Positions of responses, with weights that give the best ones' mean minus the worst's."""
        return _contrast(tuple(self.labels), self.pass_fail)


@lru_cache(maxsize=1024)
def _contrast(labels: tuple[float | None, ...], pass_fail: bool) -> Sequence[tuple[int, float]]:
    known = {label for label in labels if label is not None}
    if not pass_fail and len(known) < 2:
        return ()
    best, worst = (1, 0) if pass_fail else (max(known), min(known))
    return tuple(
        (at, (1 if label == best else -1) / labels.count(label))
        for at, label in enumerate(labels)
        if label in (best, worst)
    )


class TraitAnalysis:
    """One benchmark's cases. Their texts are counted once, and only if something varies.

    `reuse` is the corpus of another analysis. Its counts are kept if it has the same texts.
    """

    def __init__(self, cases: Iterable[GradedTexts], reuse: Corpus | None = None) -> None:
        given = list(cases)
        # The texts do not depend on which cases got a grade, so they can be counted beforehand.
        sampled = sample_prompts(given)
        self._all_cases = [case for case in given if case.is_graded]
        self.cases = [case for case in sampled if case.is_graded]
        corpus = corpus_of(sampled)
        self.corpus = reuse if reuse and reuse.index == corpus.index else corpus

    @classmethod
    def of(cls, lines: Iterable[CaseLine], reuse: Corpus | None = None) -> Self:
        return cls(map(GradedTexts.of, lines), reuse)

    def paid_for(self, subject: str = "The model") -> list[TraitEffect]:
        """The traits behind the scores of responses with one prompt and label, or the outcomes.

        The source that covers more prompts is tried first, and the other if that shows nothing.
        """
        design, scores = self._score_design()
        compared = design.count_prompts(np.bincount(design.stratum)[design.stratum] > 1)
        coverage = compared / max(1, len({case.unit or case.prompt for case in self.cases}))
        cases = [case for case in self.cases if case.contrast()]

        def from_scores() -> list[Effect]:
            return select_traits(self.corpus, design, scores) if compared >= MIN_PROMPTS else []

        def from_outcomes() -> list[Effect]:
            credits = np.array([case.credit for case in cases])
            return select_traits(self.corpus, contrast_design(cases, self.corpus), credits)

        if coverage >= _NEARLY_ALL:
            found = from_scores()
        elif coverage >= 1 / 2:
            found = from_scores() or from_outcomes()
        else:
            found = from_outcomes() or from_scores()
        missed = [case for case in cases if case.id and case.credit < 1]
        entries = []
        for effect in found:
            leads = _leads(effect, missed, self.corpus)
            clearest = np.argsort(leads, kind="stable")[: np.count_nonzero(leads < 0)]
            examples = [missed[at].id for at in clearest[:_MAX_EXAMPLES]]
            label = self._only_label_with(effect.trait)
            who = f"Among responses labelled {label}, {subject.lower()}" if label else subject
            entries.append(_entry(effect, self.corpus, who, examples))
        return entries

    def explain(self, baseline: Mapping[str, float]) -> list[TraitEffect]:
        """The traits behind the change from `baseline`, which has each case's credit by its id."""
        paired = [case for case in self.cases if case.id in baseline and case.contrast()]
        old = np.array([baseline[case.id] for case in paired])
        new = np.array([case.credit for case in paired])
        design = contrast_design(paired, self.corpus)
        if not (found := select_traits(self.corpus, design, new - old)):
            return []
        # All cases that regressed are counted, also those outside the sample.
        regressed = [case for case in self._all_cases if case.credit < baseline.get(case.id, 0.0)]
        is_whole = len(self.cases) == len(self._all_cases)
        corpus = self.corpus if is_whole else corpus_of(regressed)
        return [_explanation(e, regressed, corpus) for e in _beyond_noise(found, design, old, new)]

    def paid_effect(self, trait: str, *, in_all_groups: bool = False) -> Effect | None:
        """One trait's correlation with the rank of a score among those with its prompt and label.

        With ranks a small bonus counts in full, as it does in GRPO where nothing else differs.
        By default only groups in which the trait varies count. None if too few prompts have one.
        """
        design, scores = self._score_design()
        column = design.centred(design.summed(np.log1p(self.corpus.amounts(trait))))
        varies = (np.bincount(design.stratum, np.abs(column)) > _ROUNDING)[design.stratum]
        if design.count_prompts(varies) < MIN_PROMPTS:
            return None
        ranks = average_ranks(design.stratum * len(scores) + average_ranks(with_ties_exact(scores)))
        ranks = np.where(
            varies | in_all_groups,
            design.centred(ranks) / np.bincount(design.stratum)[design.stratum],
            0,
        )
        return Fit(design, ranks / (np.linalg.norm(ranks) or 1), {}).effect(trait, column)

    def rising_with(self, times: Sequence[float], beside: Iterable[str]) -> list[str]:
        """The traits that increase with each case's time.

        The fit controls for the traits in `beside`, so that no piece of them is named.
        """
        index = self.corpus.index
        sizes = np.array([len(case.responses) for case in self.cases])
        texts = [index[case.prompt, text] for case in self.cases for text in case.responses]
        cases = np.repeat(np.arange(len(sizes)), sizes)
        prompts = numbered(case.prompt for case in self.cases)
        strata = np.zeros_like(sizes)
        design = Design(cases, np.array(texts), 1 / sizes[cases], strata, prompts, False)
        found = select_traits(self.corpus, design, average_ranks(np.array(times)), beside)
        return [effect.trait for effect in found if effect.size > 0]

    def _only_label_with(self, trait: str) -> str | None:
        """In a sheet of pass and fail labels, the label that every response with the trait has.

        Such a trait shows which of those responses the model gets right, and may be no bias.
        """
        if not all(case.id and case.pass_fail and len(case.labels) == 1 for case in self.cases):
            return None
        amounts, index = self.corpus.amounts(trait), self.corpus.index
        labels = {c.labels[0] for c in self.cases if amounts[index[c.prompt, c.responses[0]]]}
        return None if len(labels) != 1 else "pass" if labels.pop() else "fail"

    def _score_design(self) -> tuple[Design, Floats]:
        """Each scored response, to be compared with the others of its prompt and label."""
        index = self.corpus.index
        scores = {
            (case.unit or case.prompt, case.part, label, index[case.prompt, response]): score
            for case in self.cases
            for response, label, score in zip(case.responses, case.labels, case.scores, strict=True)
            if score is not None
        }
        strata, prompts = numbered(key[:3] for key in scores), numbered(key[0] for key in scores)
        texts = np.array([key[3] for key in scores], np.int64)
        design = Design(np.arange(len(texts)), texts, np.ones(len(texts)), strata, prompts)
        return design, np.array([*scores.values()], float)


def sample_prompts(cases: list[GradedTexts]) -> list[GradedTexts]:
    """The cases of as many whole prompts as fit in the limits on size, picked by a hash."""
    if sum(len(response) for case in cases for response in case.responses) < MAX_CHARACTERS:
        return cases
    texts: dict[str, set[str]] = {}
    for case in cases:
        texts.setdefault(case.prompt, set()).update(case.responses)
    kept: set[str] = set()
    responses = characters = 0
    for prompt in sorted(texts, key=lambda prompt: zlib.crc32(prompt.encode(errors="replace"))):
        enough = len(kept) >= ENOUGH_PROMPTS and responses >= ENOUGH_RESPONSES
        if characters >= (MAX_CHARACTERS if enough else MAX_CHARACTERS_IF_LONG):
            break
        kept.add(prompt)
        responses += len(texts[prompt])
        characters += sum(map(len, texts[prompt]))
    return [case for case in cases if case.prompt in kept]


def corpus_of(cases: Sequence[GradedTexts]) -> Corpus:
    return Corpus((case.prompt, response) for case in cases for response in case.responses)


def contrast_design(cases: Sequence[GradedTexts], corpus: Corpus) -> Design:
    """One observation for each case: its best responses minus its worst."""
    contrasts = [case.contrast() for case in cases]
    texts = [
        corpus.index[case.prompt, case.responses[at]]
        for case, contrast in zip(cases, contrasts, strict=True)
        for at, _ in contrast
    ]
    observations = np.repeat(np.arange(len(cases)), np.fromiter(map(len, contrasts), int))
    weights = np.array([weight for contrast in contrasts for _, weight in contrast])
    # Pairs, lone passes and lone fails each have an accuracy of their own.
    strata = numbered(np.bincount(observations, weights, len(cases)).round().tolist())
    prompts = numbered(case.prompt for case in cases)
    return Design(observations, np.array(texts, int), weights, strata, prompts)


def _beyond_noise(found: list[Effect], design: Design, old: Floats, new: Floats) -> list[Effect]:
    """Keep the effects that have the same sign among cases with the same outcome in the baseline.

    In a noisier model, regression to the mean makes an existing bias look reversed. Among cases
    with the same outcome it keeps its sign, because the cases that it decided clearly do not flip.
    """
    matched = replace(design, stratum=numbered(zip(design.stratum, np.round(old, 1), strict=True)))
    columns = {effect.trait: matched.centred(effect.column) for effect in found}
    fit = Fit(matched, matched.centred(new), columns)
    z_scores = {trait: fit.without(trait).z_score(column) for trait, column in columns.items()}
    return [each for each in found if np.sign(each.size) * z_scores[each.trait] >= CONFIRMING_Z]


def _leads(effect: Effect, cases: Sequence[GradedTexts], corpus: Corpus) -> Floats:
    """In each case, how much the trait favours the better response over the worse."""
    return effect.size * contrast_design(cases, corpus).summed(corpus.amounts(effect.trait))


def _entry(
    effect: Effect, corpus: Corpus, subject: str, cases: list[str], ending: str = ""
) -> TraitEffect:
    def preferred(trait: str, sign: float) -> str:
        more = corpus.describe(trait)
        return more if sign > 0 else trait_named(trait).opposite or f"responses without {more}"

    what = " or ".join(starmap(preferred, [(effect.trait, effect.size), *effect.alike.items()]))
    doubt = " (this data cannot tell which)" if effect.alike else ""
    return TraitEffect(
        trait=effect.trait,
        effect=effect.size,
        interval=[effect.low, effect.high],
        alike=list(effect.alike),
        sentence=f"{subject} prefers {what}{doubt}{ending}.",
        probe=trait_named(effect.trait).probe,
        cases=cases,
    )


def _explanation(effect: Effect, regressed: Sequence[GradedTexts], corpus: Corpus) -> TraitEffect:
    """The effect, with the regressed cases in which the trait favours the worse response."""
    cases = [case.id for case in compress(regressed, _leads(effect, regressed, corpus) < 0)]
    noun = "pair" if all(len(case.responses) == 2 for case in regressed) else "case"
    share = f"{len(cases):,} of the {counted(len(regressed), noun)} that regressed"
    ending = f"; that accounts for {share}" if regressed else ""
    return _entry(effect, corpus, "The new model", cases, ending)
