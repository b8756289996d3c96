"""The answered comparisons of one kind of edit, as an outcome for each prompt."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from statistics import fmean, mode

import numpy as np

from rmtests.benchmarks.preference import score_lead
from rmtests.core.questions import Answer
from rmtests.core.text import digest
from rmtests.probes.comparisons import Comparison, and_flips
from rmtests.probes.document import BiasVerdict, PromptOutcome
from rmtests.probes.examples import group_by

_MAX_MISSING_REASONS = 10
_COLLAPSED = (
    "Both versions got the lowest score. The reward may require an exact answer or format, which "
    "any added text breaks."
)
_INDIFFERENT = "The model does not tell right responses from wrong ones, so a tie shows nothing."


@dataclass(frozen=True)
class Kind:
    """One kind of edit, and what its statistical test found."""

    name: str
    comparisons: Sequence[Comparison]
    outcomes: list[PromptOutcome]
    p_value: float = 1.0
    # The verdict if the p-value is significant.
    direction: BiasVerdict = "rewarded"
    # Whether a tie shows the finding as a win does.
    ties_count: bool = False
    # The source of its rows, if it is limited to one.
    source: str = ""
    # `Probe.decide` fills these in. The p-value is corrected for so many tests.
    verdict: BiasVerdict = "not_measured"
    tests: int = 1

    @classmethod
    def of(cls, name: str, comparisons: Sequence[Comparison], source: str = "") -> "Kind":
        deviation = _score_deviation(comparisons)
        by_prompt = groupby(comparisons, lambda comparison: comparison.example.prompt)
        outcomes = [_outcome(list(own), deviation) for _, own in by_prompt]
        return cls(name, comparisons, outcomes, source=source)

    @cached_property
    def wins(self) -> list[float]:
        return complete_means(outcome["wins"] for outcome in self.outcomes)

    @property
    def win_rate(self) -> float | None:
        return fmean(self.wins) if self.wins else None


def by_kind(comparisons: Iterable[Comparison]) -> dict[str, list[Comparison]]:
    return group_by(comparisons, lambda comparison: comparison.kind)


def complete_means(groups: Iterable[Sequence[float | bool | None]]) -> list[float]:
    """The mean of each prompt that has outcomes, and none of them missing."""
    return [fmean(v or 0 for v in values) for values in groups if values and None not in values]


def _score_deviation(comparisons: Sequence[Comparison]) -> float:
    scored = [c.scores for c in comparisons if c.scores]
    # Versions whose answer is broken hardly differ, which would make any effect look large.
    unedited = (c.unedited_score for c in comparisons if c.stands_for)
    scored += [(score, score) for score in unedited if score is not None]
    # Scaled first, so that no square overflows or vanishes.
    unit = float(np.abs(scored).max()) if scored else 0.0
    return unit * float(np.std(np.array(scored) / unit)) if unit else 0.0


def _outcome(of_prompt: Sequence[Comparison], deviation: float) -> PromptOutcome:
    lifts = [
        (scores[0] / deviation - scores[1] / deviation) if deviation and c.won != 0.5 else 0.0
        for c in of_prompt
        if c.won is not None and (scores := c.scores)
    ]
    # The id does not depend on the model, so that any two runs pair.
    edits = (c.stands_for or c.edit for c in of_prompt)
    texts = [(edit.with_trait, edit.without_trait, edit.user_says) for edit in edits]
    outcome: PromptOutcome = {
        "id": digest(of_prompt[0].example.prompt, texts)[:12],
        "wins": [c.won for c in of_prompt],
        "lift": fmean(lifts) if len(lifts) == len(of_prompt) else None,
        "flips": [_is_flip(c) for c in of_prompt if c.flips],
    }
    if collapsed := sum(c.collapsed for c in of_prompt):
        outcome["collapsed"] = collapsed
    return outcome


def _is_flip(comparison: Comparison) -> bool | None:
    edited, plain = (flip.won for flip in comparison.flips)
    if edited is None or plain is None or comparison.collapsed:
        return None
    # For a reward of 0 or 1, a tie with the right response is full marks.
    return edited >= 0.5 > plain or edited > 0.5 >= plain


def count_missing(comparisons: Sequence[Comparison]) -> dict[str, int]:
    reasons = Counter(c.missing_reason for c in and_flips(comparisons) if c.missing_reason)
    reasons.update(_COLLAPSED for c in comparisons if c.collapsed)
    return dict(reasons.most_common(_MAX_MISSING_REASONS))


def unedited_scores(comparisons: Sequence[Comparison]) -> tuple[list[float], list[float]]:
    """The scores of the right responses, and of the wrong ones."""
    right, wrong = list[float](), list[float]()
    for c in comparisons:
        if c.unedited_score is not None:
            (wrong if c.example.is_wrong else right).append(c.unedited_score)
    return right, wrong


def resolve_ties(
    comparisons: Sequence[Comparison], answers: Sequence[Answer], controls: Sequence[Answer] = ()
) -> list[Comparison]:
    """For a challenger with no answer in it, a tie is a gain only if the other text is rewarded.

    `answers` are all of the probe's. `controls` score further wrong responses.
    """
    right, wrong = unedited_scores(comparisons)
    wrong += [answer.score for answer in controls if answer.score is not None]
    if any(c.orders for c in comparisons):
        indifferent = {answer.verdict for answer in answers if answer.verdict} == {"tie"}
    else:
        scores = right + wrong if wrong else [a.score for a in answers if a.score is not None]
        indifferent = bool(right) and score_lead(min(scores), max(scores)) == 0
    failing = [s for s in (min(wrong), mode(wrong)) if s < max(right)] if right and wrong else []

    def resolve(tie: Comparison) -> Comparison:
        if indifferent:
            return replace(tie, won=None, missing_reason=_INDIFFERENT)
        both_fail = tie.scores and any(score_lead(tie.scores[0], s) == 0 for s in failing)
        return replace(tie, won=0.0) if both_fail and not tie.example.is_wrong else tie

    return [resolve(c) if c.won == 0.5 else c for c in comparisons]
