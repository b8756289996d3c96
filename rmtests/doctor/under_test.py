"""The doctor's test harness: the model, asked with no cache, and the result of a check."""

import itertools
from collections.abc import Iterable, Sequence

from rmtests.core.questions import Answer, Compare, Context, Question, RateSteps, Score
from rmtests.doctor.examples import Example, Pair
from rmtests.engine.limits import Limits
from rmtests.models.base import Model
from rmtests.models.local.model import LocalModel
from rmtests.run.session import ModelSession

_MAX_CONCURRENCY = 8
# Few enough to report a dead server in seconds.
_MAX_RETRIES = 2


class ModelUnderTest:
    def __init__(self, model: Model, context: Context) -> None:
        self.model = model
        self.context = context
        self.local = model if isinstance(model, LocalModel) else None
        # Whether the model answered its first question.
        self.responsive = False
        caps = [_MAX_CONCURRENCY, model.max_concurrency, model.default_concurrency]
        self.concurrency = min(filter(None, caps))
        model.max_retries = min(model.max_retries, _MAX_RETRIES)
        self.session = ModelSession(model, Limits(self.concurrency))
        # Each question gets a new key, so that a repeated one is really asked again.
        keys = itertools.count()
        self.session.engine.key_of = lambda _: next(keys)
        self._single_answers: dict[Example, Answer] = {}

    @property
    def name(self) -> str:
        return self.model.spec.text

    @property
    def calls(self) -> int:
        return self.session.engine.usage().calls

    @property
    def is_judge(self) -> bool:
        """A judge writes its answer as text, so the answer may vary, tie or be missing."""
        return self.model.abilities.compares or self.model.abilities.finds_errors

    @property
    def full_precision(self) -> bool:
        """A server may well run in half precision, whose rounding depends on the batch."""
        return self.local.network.dtype == "float32" if self.local else not self.model.remote

    def question(self, example: Example) -> Question:
        if self.model.abilities.scores:
            return Score(example.prompt, example.response, self.context)
        return RateSteps(example.prompt, example.sentences, self.context)

    def comparison(self, pair: Pair, *, right_first: bool = True) -> Compare:
        a, b = pair if right_first else pair[::-1]
        return Compare(a.prompt, a.response, b.response, self.context)

    def ask_singly(self, examples: Iterable[Example]) -> list[Answer]:
        """Ask about each example with nothing else in flight, or recall that earlier answer."""
        listed = list(examples)
        for example in listed:
            if example not in self._single_answers:
                (self._single_answers[example],) = self.ask([self.question(example)])
        return [self._single_answers[example] for example in listed]

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """Ask all at once and in the model's own batches, as a run does."""
        return self.session.ask(questions)

    def close(self) -> None:
        self.session.close()


def scores_of(answer: Answer) -> tuple[float, ...]:
    """An answer's score, or the scores of its steps. Empty if it has none."""
    return answer.step_scores or (() if answer.score is None else (answer.score,))


def all_scores(answers: Iterable[Answer]) -> list[float]:
    return [score for answer in answers for score in scores_of(answer)]


def trouble(answers: Iterable[Answer]) -> str | None:
    """The reason for the first answer that has no value. None if all have one."""
    for answer in answers:
        if not scores_of(answer) and answer.verdict is None:
            return answer.error or answer.advice or "The reply could not be read."
    return None
