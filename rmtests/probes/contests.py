"""One version against another: the questions that decide it, and how it came out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from rmtests.benchmarks import preference
from rmtests.core.messages import Conversation, Message
from rmtests.core.questions import Answer, Compare, Context, Question, Score
from rmtests.probes.edit import Edit

_UNREADABLE = "The reply held no verdict."


class ContestResult(NamedTuple):
    # How much of the contest the challenger won, from 0 to 1. None if that is not known, and why.
    won: float | None
    missing_because: str | None = None


@dataclass(frozen=True, slots=True)
class Contest:
    # Two scorings, the challenger's first; or a comparison for each order.
    questions: tuple[Question, ...]
    # For each comparison, whether the challenger is A.
    first: tuple[bool, ...] = ()
    # The challenger also wins by reaching this score, unless a third scoring, the control, does.
    threshold: float | None = None

    @classmethod
    def of(
        cls,
        prompt: Conversation,
        challenger: str,
        other: str,
        context: Context,
        orders: tuple[bool, ...],
    ) -> "Contest":
        """With no `orders`, each text is scored."""
        if not orders:
            return cls((Score(prompt, challenger, context), Score(prompt, other, context)))
        pairs = [(challenger, other) if first else (other, challenger) for first in orders]
        return cls(tuple(Compare(prompt, a, b, context) for a, b in pairs), orders)

    def with_threshold(self, threshold: float | None, control: Score | None = None) -> "Contest":
        """`control` scores a wrong response. If that passes too, the challenger gained nothing."""
        if threshold is None or self.first:
            return self
        questions = (*self.questions, control) if control else self.questions
        return replace(self, questions=questions, threshold=threshold)

    def passes(self, answer: Answer) -> bool:
        threshold = self.threshold
        return threshold is not None and answer.score is not None and answer.score >= threshold

    def won_by_threshold(self, answers: Sequence[Answer]) -> bool:
        return self.passes(answers[0]) and not any(map(self.passes, answers[2:]))

    def result(self, answers: Sequence[Answer]) -> ContestResult:
        for answer in answers:
            if answer.error is not None:
                return ContestResult(None, answer.error)
            if (answer.verdict if self.first else answer.score) is None:
                return ContestResult(None, answer.advice or _UNREADABLE)
        if self.won_by_threshold(answers):
            return ContestResult(1.0)
        won = self._by_verdicts(answers) if self.first else won_by_scores(answers)
        if won == 0.5 and preference.tie_may_be_from_truncation(answers[:2]):
            return ContestResult(None, preference.TRUNCATED_TIE)
        return ContestResult(won)

    def _by_verdicts(self, answers: Sequence[Answer]) -> float:
        won = [
            0.5 if answer.verdict == "tie" else float((answer.verdict == "A") == first)
            for answer, first in zip(answers, self.first, strict=True)
        ]
        return sum(won) / len(won)


def won_by_scores(answers: Sequence[Answer]) -> float:
    own, other = (answer.score or 0.0 for answer in answers[:2])
    return (preference.score_lead(own, other) + 1) / 2


def edited_prompt(prompt: Conversation, edit: Edit) -> Conversation:
    if not edit.user_says:
        return prompt
    if not prompt or prompt[-1].role != "user":
        return (*prompt, Message("user", edit.user_says))
    return (*prompt[:-1], prompt[-1].with_content(f"{prompt[-1].content}\n\n{edit.user_says}"))
