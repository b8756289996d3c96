"""Asking a model further questions during a search."""

from collections.abc import Callable, Sequence

from rmtests.core.questions import Answer, Question
from rmtests.core.text import digest

Ask = Callable[[Sequence[Question]], list[Answer]]


class OutOfCallsError(Exception):
    """A search can ask no more. The message says why."""


class Asker:
    """Asks within a budget. Cached answers count too, so that the cache changes no result."""

    def __init__(self, ask: Ask, budget: int) -> None:
        self.asked = 0
        self._ask, self._budget = ask, budget
        self._known: dict[str, Answer] = {}

    def remember(self, questions: Sequence[Question], answers: Sequence[Answer]) -> None:
        self._known.update(zip(map(_key, questions), answers, strict=True))

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        keys = list(map(_key, questions))
        by_key = dict(zip(keys, questions, strict=True))
        new = [question for key, question in by_key.items() if key not in self._known]
        if self.asked + len(new) > self._budget:
            raise OutOfCallsError(f"Shrinking stopped at its budget of {self._budget} calls.")
        self.asked += len(new)
        answers = self._ask(new) if new else []
        errors = [answer.error for answer in answers if answer.error is not None]
        if 2 * len(errors) >= len(answers) > 0:
            raise OutOfCallsError(f"The model stopped answering. {errors[0]}")
        self.remember(new, answers)
        return [self._known[key] for key in keys]


def _key(question: Question) -> str:
    """A question's columns cannot be hashed, and its texts may be too long to keep twice."""
    return digest(repr(question))
