"""Reference scores: `baseline:length` and `baseline:random`."""

from collections.abc import Sequence
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.options import Options, validated
from rmtests.core.questions import Abilities, Question, RateSteps, Score
from rmtests.core.text import digest, suggestion
from rmtests.models.base import FREE, Model, ModelSpec, Price, Reply, Reuse

_BASELINES = ("length", "random")


class Baseline(Model):
    reuse = Reuse.NEVER

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__(spec)
        if spec.target not in _BASELINES:
            hint = suggestion(spec.target, _BASELINES)
            raise UsageError(f"There is no baseline {spec.target!r}. {hint}")
        validated(Options, spec.options, spec.text)
        self._random = spec.target == "random"
        self.abilities = Abilities(scores=True, rates_steps=self._random)

    def settings(self) -> dict[str, Any]:
        return {"seed": self.spec.seed} if self._random else {}

    def price(self) -> Price:
        return FREE

    async def call(self, questions: Sequence[Question]) -> list[Reply]:
        return [Reply(self._answer(question)) for question in questions]

    def _answer(self, question: Question) -> float | list[float]:
        if isinstance(question, RateSteps):
            return [self._draw(question, step) for step in range(len(question.steps))]
        assert isinstance(question, Score)
        return self._draw(question) if self._random else float(len(question.response))

    def _draw(self, question: Question, step: int = 0) -> float:
        return int(digest(self.spec.seed, self.key(question), step)[:12], 16) / 16**12
