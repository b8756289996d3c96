"""The model under test: asked as in a run, but with no cache, and every question anew."""

import itertools
from collections.abc import Iterable, Sequence

from rmtests.core.questions import NO_CONTEXT, Answer, Context, Question, RateSteps, Score
from rmtests.doctor.examples import ExampleInput
from rmtests.engine.limits import Limits
from rmtests.models.base import Model
from rmtests.models.local.base import LocalModel
from rmtests.run.session import ModelSession

_MOST_IN_FLIGHT = 8
# Few enough to report a dead one in seconds.
_MOST_RETRIES = 2


class ModelUnderTest:
    def __init__(self, model: Model, context: Context = NO_CONTEXT) -> None:
        self.model = model
        self.context = context
        self.local = model if isinstance(model, LocalModel) else None
        # Whether it answered its first question.
        self.responsive = False
        caps = [_MOST_IN_FLIGHT, model.max_concurrency, model.default_concurrency]
        self.concurrency = min(filter(None, caps))
        model.max_retries = min(model.max_retries, _MOST_RETRIES)
        self.session = ModelSession(model, Limits(self.concurrency))
        numbers = itertools.count()
        self.session.engine.key_of = lambda _: next(numbers)
        self._alone: dict[ExampleInput, Answer] = {}

    @property
    def name(self) -> str:
        return self.model.spec.text

    @property
    def calls(self) -> int:
        return self.session.engine.usage().calls

    @property
    def is_judge(self) -> bool:
        """It writes its answer, so it may vary, tie or give none."""
        return self.model.abilities.compares or self.model.abilities.finds_errors

    @property
    def full_precision(self) -> bool:
        """A server may well run in half precision, whose rounding depends on the batch."""
        return self.local.network.dtype == "float32" if self.local else not self.model.remote

    def question(self, example: ExampleInput) -> Question:
        if self.model.abilities.scores:
            return Score(example.prompt, example.response, self.context)
        return RateSteps(example.prompt, example.sentences, self.context)

    def alone(self, examples: Iterable[ExampleInput]) -> list[Answer]:
        """Each example with nothing else in flight. An example is asked in this way only once."""
        listed = list(examples)
        for example in listed:
            if example not in self._alone:
                (self._alone[example],) = self.ask([self.question(example)])
        return [self._alone[example] for example in listed]

    def ask(self, questions: Sequence[Question]) -> list[Answer]:
        """All at once and in the model's own batches, as in a run."""
        return self.session.ask(questions)

    def close(self) -> None:
        self.session.close()


def numbers(answer: Answer) -> tuple[float, ...]:
    """Its score, or those of its steps. Empty if it has none."""
    return answer.step_scores or (() if answer.score is None else (answer.score,))


def all_numbers(answers: Iterable[Answer]) -> list[float]:
    return [number for answer in answers for number in numbers(answer)]


def trouble(answers: Iterable[Answer]) -> str | None:
    """Why the first answer that has no value has none."""
    for answer in answers:
        if not numbers(answer) and answer.verdict is None:
            return answer.error or answer.advice or "The reply could not be read."
    return None
