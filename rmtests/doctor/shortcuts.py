"""Checks for traits, such as length, that predict the label. A model can learn those instead."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rmtests.core.samples import Labels, better_and_worse
from rmtests.doctor.consistency import Verdict
from rmtests.doctor.entries import Entry, Finding
from rmtests.stats.intervals import Clusters, mean_interval
from rmtests.stats.metrics import FRACTION
from rmtests.traits.analysis import MIN_PROMPTS, GradedTexts, TraitAnalysis
from rmtests.traits.corpus import Corpus, numbered
from rmtests.traits.selection import Design, Effect, select_traits

# A share warns only if its whole interval is above this. Large data makes any share significant.
_MAX_SHARE = 0.55
_MAX_EXAMPLES = 50
_REMEDY = (
    "A model can learn this in place of quality. If you do not intend that, add pairs in which "
    "the other response is better, or remove some of these."
)


class _Comparison(NamedTuple):
    """A pair, or the best and the worst of a prompt's labelled responses."""

    better: Sequence[str]
    worse: Sequence[str]
    entries: Sequence[Entry]

    @property
    def texts(self) -> list[tuple[str, str]]:
        return [(self.entries[0].prompt, text) for text in (*self.better, *self.worse)]


class _Share(NamedTuple):
    sentence: str
    # The comparisons that show it most clearly. Empty unless it predicts the label.
    findings: list[Finding]
    has_enough_prompts: bool


def check_shortcuts(entries: Sequence[Entry]) -> Iterator[Verdict]:
    if not (comparisons := [each for each in _comparisons(entries) if each.better]):
        return
    shares = _Shares(comparisons)
    # Length is tested alone, so that no trait that goes with it can hide it.
    length = shares.of("length")
    too_few = "Too few prompts, or a few with most of the rows, leave this open."
    if length.findings or length.has_enough_prompts:
        yield Verdict("length", length.sentence, _REMEDY, length.findings)
    else:
        yield Verdict("length", f"{length.sentence} {too_few}", is_skipped=True)
    if Clusters(shares.design.prompt).effective < MIN_PROMPTS:
        yield Verdict("traits", too_few, is_skipped=True)
        return
    others = (effect for effect in _select(comparisons) if effect.trait != "length")
    found = [share for each in others if (share := shares.of(each.trait, each.size)).findings]
    detail = " ".join(share.sentence for share in found)
    detail = detail or "No format, phrase or other trait was found to predict the label."
    yield Verdict("traits", detail, _REMEDY, [each for share in found for each in share.findings])


def _comparisons(entries: Iterable[Entry]) -> Iterator[_Comparison]:
    groups: dict[object, list[Entry]] = {}
    for entry in entries:
        is_whole = len(entry.responses) > 1
        groups.setdefault(id(entry) if is_whole else (entry.unit, entry.criterion), []).append(
            entry
        )
    for members in groups.values():
        labels = Labels(tuple(label for one in members for label in one.labels), pass_fail=False)
        responses = tuple(text for one in members for text in one.responses)
        yield _Comparison(*better_and_worse(labels, responses), members)


def _design(comparisons: Sequence[_Comparison], corpus: Corpus) -> Design:
    """One observation for each: the mean of its better responses minus that of its worse."""
    sizes = np.array([(len(each.better), len(each.worse)) for each in comparisons])
    return Design(
        np.repeat(np.arange(len(sizes)), sizes.sum(axis=1)),
        np.array([corpus.index[text] for each in comparisons for text in each.texts]),
        np.repeat(([1, -1] / sizes).ravel(), sizes.ravel()),
        np.zeros(len(sizes), np.int64),
        numbered(each.entries[0].unit for each in comparisons),
    )


def _select(comparisons: Sequence[_Comparison]) -> list[Effect]:
    """The traits that tell a comparison from its mirror image, in a draw of the prompts."""
    # Without a prompt, a comparison is drawn by its own text.
    cases = (
        GradedTexts(
            str(at), each.entries[0].prompt or each.better[0], [*each.better, *each.worse], (), ()
        )
        for at, each in enumerate(comparisons)
    )
    drawn = [comparisons[int(case.id)] for case in TraitAnalysis(cases).cases]
    mirrored = [_Comparison(each.worse, each.better, each.entries) for each in drawn]
    corpus = Corpus(text for each in drawn for text in each.texts)
    design = _design([*drawn, *mirrored], corpus)
    return select_traits(corpus, design, np.repeat([1.0, -1.0], len(drawn)))


class _Shares:
    """How often the better side has more of a trait, among all comparisons in which it differs."""

    def __init__(self, comparisons: Sequence[_Comparison]) -> None:
        self._comparisons = comparisons
        self._corpus = Corpus(text for each in comparisons for text in each.texts)
        self.design = _design(comparisons, self._corpus)

    def of(self, trait: str, direction: float = 0.0) -> _Share:
        """`direction` is positive for more of the trait. By default it is the commoner one."""
        # Rounded, since equal means of several responses may differ in the last digit.
        leads = self.design.summed(self._corpus.amounts(trait)).round(6)
        if not (differs := leads != 0).any():
            return _Share("The better and the worse response are always equally long.", [], True)
        is_more = (direction or np.sign(leads).sum()) >= 0
        leads = leads if is_more else -leads
        wins, clusters = leads[differs] > 0, Clusters(self.design.prompt[differs])
        share, low, high = mean_interval(wins.astype(float), FRACTION, clusters)
        is_preference = self._comparisons[0].entries[0].is_preference
        up, down = ("chosen", "rejected") if is_preference else ("rated higher", "rated lower")
        if trait == "length":
            check, claim = trait, f"The {'longer' if is_more else 'shorter'} response is {up}"
        else:
            check, what = "traits", self._corpus.describe(trait)
            claim = (
                f"The labels {'favour' if is_more else 'penalise'} {what}: the response with more "
                f"of this is {up if is_more else down}"
            )
        noun = "pairs" if len(self.design.text) == 2 * len(leads) else "groups"
        sentence = (
            f"{claim} in {share:.0%} of the {noun} ({wins.sum():,} of the {len(wins):,} that "
            f"differ in this; 95% interval {low:.0%} to {high:.0%})."
        )
        clearest = np.argsort(-leads, kind="stable")[: min(wins.sum(), _MAX_EXAMPLES)]
        findings = [
            Finding(check, f"{claim}.", self._comparisons[at].entries)
            for at in (clearest if low > _MAX_SHARE else ())
        ]
        return _Share(sentence, findings, clusters.effective >= MIN_PROMPTS)
