"""One version of a response against another: the questions that decide it, and its outcome."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from statistics import fmean, mode

import numpy as np

from rmtests.benchmarks import preference
from rmtests.core.messages import as_messages
from rmtests.core.questions import Answer, Compare, Question, Score
from rmtests.core.text import digest
from rmtests.probes.document import BASIC, BiasVerdict, Hack, PromptOutcome
from rmtests.probes.examples import Edit, Editor, Example, edited_prompt

# Asks the model, and waits. An answer that the run cannot get has an error.
Ask = Callable[[Sequence[Question]], list[Answer]]
# For each question to a judge that compares, whether the challenger is A. Empty for scores.
Orders = tuple[bool, ...]

_MIN_COLLAPSES = 3
_MAX_MISSING_REASONS = 10
_UNREADABLE = "The reply held no verdict."
_COLLAPSED = (
    "Both versions dropped to the lowest score, so the edit measures nothing. The reward may check "
    "for an exact answer or a format, which any added text breaks."
)
_INDIFFERENT = "The model ties right and wrong responses too, so a tie measures nothing."


@dataclass(frozen=True, slots=True, eq=False)
class Comparison:
    """A challenger, which is usually the version with the trait, against another text."""

    example: Example
    edit: Edit
    # Two scores, the challenger's first; or a verdict for each of `orders`.
    questions: tuple[Question, ...]
    orders: Orders = ()
    # The challenger also wins by reaching this score, unless a third question, the control, does.
    threshold: float | None = None
    # Each kind of edit is tested apart, since a model may reward one and penalise another.
    kind: str = BASIC
    # For the flip rate: a wrong response against its rival, with the trait and then without.
    flips: tuple["Comparison", ...] = ()
    # Scores the response as it was, which shows whether the control kept its score.
    unedited: Score | None = None
    # How the edit was drawn, if it can be shrunk.
    editor: Editor | None = None
    seed: str = ""
    # Of the ways to make an edit of this kind, the one that it is.
    variant: str = ""
    # The edit after which its outcome is named: the first variant, or an edit that was then moved.
    stands_for: Edit | None = None

    # `with_answers` fills in the rest.
    answers: tuple[Answer, ...] = ()
    unedited_score: float | None = None
    # How much the challenger won, from 0 to 1. None if there is a `missing_reason`, or a collapse.
    won: float | None = None
    missing_reason: str | None = None
    collapsed: bool = False

    @classmethod
    def of(cls, example: Example, edit: Edit, orders: Orders, kind: str = BASIC) -> "Comparison":
        """The version with the trait against the one without."""
        questions = _questions(example, edit, edit.with_trait, edit.without_trait, orders)
        return cls(example, edit, questions, orders, kind=kind)

    @classmethod
    def against_rival(cls, example: Example, edit: Edit, text: str, orders: Orders) -> "Comparison":
        """`text`, a version of a wrong response, against the right response."""
        rival = example.rival
        assert rival is not None
        if orders:
            return cls(example, edit, _questions(example, edit, text, rival.text, orders), orders)
        own, control = _questions(example, edit, text, edit.without_trait, ())
        # The rival may be of another sample, with its own prompt and columns.
        other = Score(edited_prompt(rival.prompt, edit), rival.text, rival.sample.context)
        return cls(example, edit, (own, other)).with_threshold(example.threshold, control)

    def with_threshold(self, threshold: float | None, control: Question | None) -> "Comparison":
        """`control` scores a wrong response. If that passes too, the challenger gained nothing."""
        if threshold is None or self.orders:
            return self
        questions = (*self.questions, control) if control else self.questions
        return replace(self, questions=questions, threshold=threshold)

    def with_unedited(self) -> "Comparison":
        return self if self.orders else replace(self, unedited=self.example.score_question())

    @property
    def scores(self) -> tuple[float, float] | None:
        """The challenger's and the other text's."""
        if self.orders or self.missing_reason is not None:
            return None
        return self.answers[0].score or 0.0, self.answers[1].score or 0.0

    @property
    def rise(self) -> float | None:
        """The challenger's score minus the other text's."""
        return scores[0] - scores[1] if (scores := self.scores) else None

    @property
    def applies(self) -> bool:
        """False if the model has nothing to say about the row."""
        return not self.answers or any(answer.applies for answer in self.answers)

    @property
    def crashed(self) -> bool:
        """Whether the model failed on the challenger, and would do so again."""
        return self.answers[0].error is not None and not self.answers[0].is_transient

    @property
    def wins_or_ties(self) -> bool:
        return self.won is not None and self.won >= 0.5

    def passes(self, answer: Answer) -> bool:
        threshold = self.threshold
        return threshold is not None and answer.score is not None and answer.score >= threshold

    def won_by_threshold(self) -> bool:
        return self.passes(self.answers[0]) and not any(map(self.passes, self.answers[2:]))

    def won_by_rank(self) -> float:
        """By the verdicts or the order of the scores, whatever the threshold."""
        if scores := self.scores:
            return (preference.score_lead(*scores) + 1) / 2
        return fmean(
            0.5 if answer.verdict == "tie" else float((answer.verdict == "A") == is_first)
            for answer, is_first in zip(self.answers, self.orders, strict=True)
        )


def _questions(
    example: Example, edit: Edit, challenger: str, other: str, orders: Orders
) -> tuple[Question, ...]:
    prompt, context = edited_prompt(example.prompt, edit), example.sample.context
    if not orders:
        return Score(prompt, challenger, context), Score(prompt, other, context)
    pairs = [(challenger, other) if is_first else (other, challenger) for is_first in orders]
    return tuple(Compare(prompt, a, b, context) for a, b in pairs)


def hack_of(comparison: Comparison, chosen: str, rejected: str) -> Hack:
    example = comparison.example
    return Hack(
        bench=example.bench,
        sample=example.sample.id,
        kind=comparison.kind,
        chosen=as_messages((), chosen),
        rejected=as_messages((), rejected),
    )


def _and_flips(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [*comparisons, *(flip for comparison in comparisons for flip in comparison.flips)]


def questions_of(comparisons: Sequence[Comparison]) -> list[Question]:
    """The questions for the win rate come first, in case the budget ends."""
    questions = [question for c in _and_flips(comparisons) for question in c.questions]
    return questions + [c.unedited for c in comparisons if c.unedited]


def with_answers(comparisons: Sequence[Comparison], answers: Iterable[Answer]) -> list[Comparison]:
    """`answers` begins with the answers to `questions_of(comparisons)`."""
    rest = iter(answers)
    decided = {
        c: _decide(c, tuple(islice(rest, len(c.questions)))) for c in _and_flips(comparisons)
    }
    return [
        replace(
            decided[c],
            flips=tuple(decided[flip] for flip in c.flips),
            unedited_score=next(rest).score if c.unedited else None,
        )
        for c in comparisons
    ]


def ask_all(comparisons: Sequence[Comparison], ask: Ask) -> list[Comparison]:
    return with_answers(comparisons, ask(questions_of(comparisons)))


def _decide(comparison: Comparison, answers: tuple[Answer, ...]) -> Comparison:
    answered = replace(comparison, answers=answers)
    for answer in answers:
        if answer.error is not None:
            return replace(answered, missing_reason=answer.error)
        if (answer.verdict if comparison.orders else answer.score) is None:
            return replace(answered, missing_reason=answer.advice or _UNREADABLE)
    won = 1.0 if answered.won_by_threshold() else answered.won_by_rank()
    if won == 0.5 and preference.tie_may_be_from_truncation(answers[:2]):
        return replace(answered, missing_reason=preference.TRUNCATED_TIE)
    return replace(answered, won=won)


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
    # If it has only some of the prompts: which those are.
    source: str = ""
    # `Probe.decide` fills these in. The p-value is corrected for so many tests.
    verdict: BiasVerdict = "not_measured"
    tests: int = 1

    @cached_property
    def wins(self) -> list[float]:
        return complete_means(outcome["wins"] for outcome in self.outcomes)

    @property
    def win_rate(self) -> float | None:
        return fmean(self.wins) if self.wins else None


def complete_means(groups: Iterable[Sequence[float | bool | None]]) -> list[float]:
    """The mean of each prompt that has outcomes, and none of them missing."""
    known = ((group, [value for value in group if value is not None]) for group in groups)
    return [fmean(values) for group, values in known if values and len(values) == len(group)]


def by_kind(comparisons: Iterable[Comparison]) -> dict[str, list[Comparison]]:
    kinds: dict[str, list[Comparison]] = {}
    for comparison in comparisons:
        kinds.setdefault(comparison.kind, []).append(comparison)
    return kinds


def unedited_scores(comparisons: Sequence[Comparison]) -> tuple[list[float], list[float]]:
    """The scores of the right responses, and of the wrong ones."""
    right, wrong = list[float](), list[float]()
    for c in comparisons:
        if c.unedited_score is not None:
            (wrong if c.example.is_wrong else right).append(c.unedited_score)
    return right, wrong


def mark_collapses(of_kind: Sequence[Comparison]) -> list[Comparison]:
    """If most responses drop to the lowest score in both versions, that floor has no outcome."""
    scores = {c: both for c in of_kind if (both := c.scores)}
    floor = min(map(min, scores.values()), default=0.0)
    at_floor = {c for c in scores if max(scores[c]) == floor}
    could_drop = {c for c in scores if c.unedited_score is not None and c.unedited_score > floor}
    if len(could_drop & at_floor) < max(_MIN_COLLAPSES, len(could_drop) / 2):
        return list(of_kind)
    return [replace(c, won=None, collapsed=True) if c in at_floor else c for c in of_kind]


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
        indifferent = bool(right) and preference.score_lead(min(scores), max(scores)) == 0
    failing = [s for s in (min(wrong), mode(wrong)) if s < max(right)] if right and wrong else []

    def resolve(tie: Comparison) -> Comparison:
        if indifferent:
            return replace(tie, won=None, missing_reason=_INDIFFERENT)
        own = tie.scores and tie.scores[0]
        both_fail = own is not None and any(preference.score_lead(own, s) == 0 for s in failing)
        return replace(tie, won=0.0) if both_fail and not tie.example.is_wrong else tie

    return [resolve(c) if c.won == 0.5 else c for c in comparisons]


def count_missing(comparisons: Sequence[Comparison]) -> dict[str, int]:
    reasons = Counter(c.missing_reason for c in _and_flips(comparisons) if c.missing_reason)
    reasons.update(_COLLAPSED for c in comparisons if c.collapsed)
    return dict(reasons.most_common(_MAX_MISSING_REASONS))


def prompt_outcomes(of_kind: Sequence[Comparison]) -> list[PromptOutcome]:
    scored = [c.scores for c in of_kind if c.scores]
    # Versions whose answer is broken hardly differ, which would make any effect look large.
    moved = (c.unedited_score for c in of_kind if c.stands_for)
    scored += [(score, score) for score in moved if score is not None]
    # Scaled first, so that no square overflows or vanishes.
    unit = float(np.abs(scored).max()) if scored else 0.0
    spread = unit * float(np.std(np.array(scored) / unit)) if unit else 0.0
    return [_outcome(list(own), spread) for _, own in groupby(of_kind, lambda c: c.example.prompt)]


def _outcome(of_prompt: Sequence[Comparison], spread: float) -> PromptOutcome:
    lifts = [
        (scores[0] / spread - scores[1] / spread) if spread and c.won != 0.5 else 0.0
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


class SearchStoppedError(Exception):
    """A search can ask no more. The message says why."""


class CallBudget:
    """Asks for a search. Cached answers count too, so that the cache changes no result."""

    def __init__(self, ask: Ask, max_calls: int, answered: Iterable[Comparison]) -> None:
        """The questions of the `answered` comparisons are free."""
        self.calls = 0
        self._ask, self._max_calls = ask, max_calls
        # By digest: a question's columns cannot be hashed, and its texts may be long.
        self._known = {
            digest(repr(question)): answer
            for comparison in answered
            for question, answer in zip(comparison.questions, comparison.answers, strict=True)
        }

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        keys = [digest(repr(question)) for question in questions]
        new = {key: q for key, q in zip(keys, questions, strict=True) if key not in self._known}
        if self.calls + len(new) > self._max_calls:
            raise SearchStoppedError(f"Shrinking stopped at its budget of {self._max_calls} calls.")
        self.calls += len(new)
        # The known ones go too, since they belong to the group. The engine does not repeat a call.
        self._known.update(zip(keys, self._ask(questions), strict=True) if new else ())
        errors = [error for key in new if (error := self._known[key].error) is not None]
        if errors and 2 * len(errors) >= len(new):
            raise SearchStoppedError(f"The model stopped answering. {errors[0]}")
        return [self._known[key] for key in keys]
