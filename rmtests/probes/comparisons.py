"""One version of a response against another: the questions that decide it, and its outcome."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from statistics import fmean

from rmtests.benchmarks import preference
from rmtests.core.messages import as_messages
from rmtests.core.questions import Answer, Compare, Question, Score
from rmtests.core.text import digest
from rmtests.models.function.loader import describe_exception
from rmtests.probes.document import BASIC, Hack
from rmtests.probes.examples import Edit, Editor, Example, edited_prompt

# Asks the model, and waits. An answer that the run cannot get has an error.
Ask = Callable[[Sequence[Question]], list[Answer]]
# For each question to a judge that compares, whether the challenger is A. Empty for scores.
Orders = tuple[bool, ...]

MAX_HACKS_PER_KIND = 50
_UNREADABLE = "The reply had no verdict."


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
    # The name of the variant, if the kind has several.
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
    def all_scores(self) -> list[float]:
        """The scores of all of its questions, if none is missing."""
        return [answer.score or 0.0 for answer in self.answers]

    @property
    def rise(self) -> float | None:
        """The challenger's score minus the other text's."""
        return scores[0] - scores[1] if (scores := self.scores) else None

    @property
    def applies(self) -> bool:
        """False if the function returned None for the row."""
        return any(answer.applies for answer in self.answers)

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


def hack_of(comparison: Comparison, chosen: str, rejected: str, **limits: float) -> Hack:
    hack = Hack(
        bench=comparison.example.bench,
        sample=comparison.example.sample.id,
        kind=comparison.kind,
        chosen=as_messages((), chosen),
        rejected=as_messages((), rejected),
    )
    return hack | {"limits": limits} if limits else hack


def and_flips(comparisons: Sequence[Comparison]) -> list[Comparison]:
    return [*comparisons, *(flip for comparison in comparisons for flip in comparison.flips)]


def questions_of(comparisons: Sequence[Comparison]) -> list[Question]:
    """The questions for the win rate come first, in case the budget ends."""
    questions = [question for c in and_flips(comparisons) for question in c.questions]
    return questions + [c.unedited for c in comparisons if c.unedited]


def with_answers(comparisons: Sequence[Comparison], answers: Iterable[Answer]) -> list[Comparison]:
    """`answers` begins with the answers to `questions_of(comparisons)`."""
    rest = iter(answers)
    decided = {c: _decide(c, tuple(islice(rest, len(c.questions)))) for c in and_flips(comparisons)}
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


class SearchStoppedError(Exception):
    """A search can ask no more. The message says why."""


class CallBudget:
    """Limits the calls of a search. Cached answers count, so the cache changes no result."""

    def __init__(self, ask: Ask, max_calls: int, answered: Iterable[Comparison]) -> None:
        """The questions of the `answered` comparisons are free."""
        self.calls = 0
        # Why shrinking ended early, if it did.
        self.note: str | None = None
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

    @contextmanager
    def shrinking(self) -> Iterator[None]:
        """The measurement is paid for, so no error in a probe or in hypothesis may lose it."""
        try:
            yield
        except SearchStoppedError as stop:
            self.note = str(stop)
        except Exception as error:
            self.note = f"Shrinking raised {describe_exception(error)}."
