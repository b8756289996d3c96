"""`penalised:`: a scalar model, less a fitted penalty for length and markup."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.questions import Answer, Question, Score
from rmtests.models.base import Model, ModelSpec
from rmtests.models.penalty import read_penalty
from rmtests.models.spec import build_model, parse_spec
from rmtests.models.wrapper import Wrapper


def check_scalar(model: Model) -> None:
    if model.abilities.compares or not model.abilities.scores or model.spec.kind == "penalised":
        raise UsageError(
            f"A penalty needs a model that scores each response and has no penalty yet, which "
            f'{model.spec.text} is not. For a judge, add "mode": "rate" to its options.'
        )


class Penalised(Wrapper):
    """A scalar model, less a penalty. Options go to the inner model, and `wraps` replaces it.

    The cache holds the raw answers, so a new penalty needs no new calls.
    """

    def __init__(self, spec: ModelSpec) -> None:
        path = spec.folder / Path(spec.target).expanduser()
        stored = read_penalty(path)
        options = dict(spec.options)
        if "wraps" in options:
            named, folder = {"model": options.pop("wraps")}, spec.folder
        else:
            named = {"model": stored.model} if isinstance(stored.model, str) else stored.model
            folder = path.parent / stored.folder
        inner = replace(parse_spec(named | options, seed=spec.seed), folder=folder)
        if inner.kind == spec.kind:
            raise UsageError(f"{spec.text} wraps another penalty. Wrap the model itself.")
        self._penalty = stored.penalty
        super().__init__(spec, build_model(inner))
        check_scalar(self.inner)

    def settings(self) -> dict[str, Any]:
        own = {"wraps": self.inner.spec.text, "penalty": self._penalty.model_dump()}
        return self.inner.settings() | own

    def key(self, question: Question) -> Any:
        # Texts that are the same tokens to the model may still differ in length.
        response = question.response if isinstance(question, Score) else None
        return [self.inner.key(question), response]

    def read(self, question: Question, raw: Any) -> Answer:
        answer = self.inner.read(question, raw)
        if not isinstance(question, Score) or answer.score is None:
            return answer
        return replace(answer, score=self._penalty.applied(answer.score, question.response))
