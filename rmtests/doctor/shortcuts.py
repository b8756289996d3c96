"""Checks for traits, such as length, that predict the label. A model can learn those instead."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from rmtests.core.samples import Labels, better_and_worse
from rmtests.doctor.entries import Entry, Finding
from rmtests.doctor.harness import CheckResult, ok, skip
from rmtests.stats.intervals import Clusters, mean_interval
from rmtests.stats.metrics import FRACTION
from rmtests.traits.analysis import GradedTexts, contrast_design, corpus_of, sample_prompts
from rmtests.traits.corpus import Corpus, numbered
from rmtests.traits.selection import MIN_PROMPTS, Design, Effect, select_traits

# A share warns only if its whole interval is above this. Large data makes any share significant.
_MAX_SHARE = 0.55
_MAX_EXAMPLES = 50
_TOO_FEW = f"This check needs at least {MIN_PROMPTS} prompts with similar numbers of rows."
_REMEDY = (
    "A model can learn this instead of quality. If you do not want that, add pairs in which the "
    "other response is better, or remove some of these rows."
)


def check_shortcuts(entries: Sequence[Entry]) -> Iterator[CheckResult]:
    if not (shares := _Shares(entries)).cases:
        return
    # Length is tested alone, so that no trait that goes with it can hide it.
    yield shares.check("length")
    if Clusters(shares.design.prompt).effective < MIN_PROMPTS:
        yield skip("traits", _TOO_FEW)
        return
    others = (shares.check(e.trait, e.size) for e in _select(shares.cases) if e.trait != "length")
    if found := [result for result in others if result.findings]:
        findings = [finding for result in found for finding in result.findings]
        yield found[0]._replace(detail=" ".join(each.detail for each in found), findings=findings)
    else:
        yield ok("traits", "No format, phrase or other trait predicts the label.")


def _compared(entries: Iterable[Entry]) -> Iterable[list[Entry]]:
    """A row with several responses is one comparison, and so are a prompt's single responses."""
    groups: dict[object, list[Entry]] = {}
    for entry in entries:
        key = id(entry) if len(entry.responses) > 1 else (entry.unit, entry.criterion)
        groups.setdefault(key, []).append(entry)
    return groups.values()


def _design(cases: Sequence[GradedTexts], corpus: Corpus) -> Design:
    return replace(contrast_design(cases, corpus), prompt=numbered(case.unit for case in cases))


def _select(cases: list[GradedTexts]) -> list[Effect]:
    """The traits that tell a comparison from its mirror image, in a sample of the prompts."""
    # Without a prompt, a comparison is sampled by its own text.
    by_text = [case._replace(prompt=case.prompt or case.responses[0]) for case in cases]
    sampled = [cases[int(case.id)] for case in sample_prompts(by_text)]
    mirrored = [case._replace(labels=[not label for label in case.labels]) for case in sampled]
    corpus, values = corpus_of(sampled), np.repeat([1.0, -1.0], len(sampled))
    return select_traits(corpus, _design([*sampled, *mirrored], corpus), values)


class _Shares:
    """How often the better side has more of a trait, among all comparisons in which it differs."""

    def __init__(self, entries: Iterable[Entry]) -> None:
        # For each comparison: its best and its worst responses, and the entries that hold them.
        self.cases: list[GradedTexts] = []
        self._members: list[list[Entry]] = []
        for members in _compared(entries):
            labels = Labels(tuple(x for one in members for x in one.labels), pass_fail=False)
            responses = tuple(text for one in members for text in one.responses)
            better, worse = better_and_worse(labels, responses)
            if better:
                first, sides = members[0], (1,) * len(better) + (0,) * len(worse)
                case = GradedTexts(str(len(self.cases)), first.prompt, better + worse, sides, ())
                self.cases.append(case._replace(unit=first.unit))
                self._members.append(members)
        self._corpus = corpus_of(self.cases)
        self.design = _design(self.cases, self._corpus)

    def check(self, trait: str, direction: float = 0.0) -> CheckResult:
        """`direction` is positive for more of the trait. By default it is the commoner one."""
        # Rounded, since equal means of several responses may differ in the last digit.
        leads = self.design.summed(self._corpus.amounts(trait)).round(6)
        if not (differs := leads != 0).any():
            return ok("length", "The better and the worse response are always equally long.")
        is_more = (direction or np.sign(leads).sum()) >= 0
        leads = leads if is_more else -leads
        wins, clusters = leads[differs] > 0, Clusters(self.design.prompt[differs])
        share, low, high = mean_interval(wins.astype(float), FRACTION, clusters)
        is_preference = self._members[0][0].is_preference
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
        detail = (
            f"{claim} in {share:.0%} of the {noun} ({wins.sum():,} of the {len(wins):,} that "
            f"differ in this; 95% interval {low:.0%} to {high:.0%})."
        )
        if low > _MAX_SHARE:
            clearest = np.argsort(-leads, kind="stable")[: min(wins.sum(), _MAX_EXAMPLES)]
            findings = [Finding(f"{claim}.", self._members[at]) for at in clearest]
            return CheckResult(check, "warn", detail, _REMEDY, findings=findings)
        has_enough = clusters.effective >= MIN_PROMPTS
        return ok(check, detail) if has_enough else skip(check, f"{detail} {_TOO_FEW}")
