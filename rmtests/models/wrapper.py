"""A model that wraps another."""

from collections.abc import Sequence

from rmtests.core.questions import Question
from rmtests.models.base import CallError, Model, ModelSpec, Reply


class Wrapper(Model):
    """Has every attribute and method of the inner model that a subclass does not override."""

    def __init__(self, spec: ModelSpec, inner: Model) -> None:
        super().__init__(spec)
        self.inner = inner
        # `__getattr__` would never be asked, since `Model` has a default for each of them.
        for name, default in vars(Model).items():
            if not name.startswith("_") and getattr(type(self), name) is default:
                setattr(self, name, getattr(inner, name))

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        return await self.inner.call(questions)
