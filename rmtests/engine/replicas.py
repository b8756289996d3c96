"""A model whose calls are answered by copies of it in other processes.

The engine stays in one place, so the cache, the limits and the budget hold for the whole run.
All these processes are the same user's, and xdist already ships code between them, so pickle adds
no trust.
"""

import asyncio
import pickle
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue

from rmtests.core.errors import UsageError
from rmtests.core.messages import Conversation
from rmtests.core.questions import Question
from rmtests.core.text import digest
from rmtests.models.base import (
    CallError,
    FatalError,
    Model,
    ModelSpec,
    Reply,
    RetryableError,
    Wrapper,
    as_call_error,
)
from rmtests.models.main_thread import MainThread, in_thread, on_main_thread
from rmtests.models.spec import build_model

# A model that batches gets enough at once to sort by length.
_QUESTIONS_PER_REQUEST = 96


class Replica:
    """The engine's end of a worker's copy of the model. The plugin carries its queues' bytes."""

    def __init__(self, worker: str, model: Model) -> None:
        self.outbox: SimpleQueue[bytes] = SimpleQueue()
        # The copy's handshake, then results, with b"" after each request. None once it is gone.
        self.inbox: SimpleQueue[bytes | None] = SimpleQueue()
        self._worker, self._model = worker, model
        self._checked = False

    def answer(self, questions: Sequence[Question]) -> Iterator[tuple[int, Reply | CallError]]:
        """Each result with its question's index, as it is ready. `EOFError` if the copy is gone."""
        if not self._checked:
            self._check(*pickle.loads(self._receive()))
            self._checked = True
        self.outbox.put(pickle.dumps(list(questions)))
        while message := self._receive():
            results, files = pickle.loads(message)
            if self._model.dependencies:
                self._model.dependencies.extend(files)
            yield from results.items()

    def _receive(self) -> bytes:
        if (message := self.inbox.get()) is None:
            raise EOFError
        return message

    def _check(self, identity: str | None, error: str) -> None:
        if identity is None:
            raise FatalError(f"Worker {self._worker} could not load the model. {error}")
        if identity != digest(self._model.identity()):
            raise FatalError(
                f"Worker {self._worker} has another version of {self._model.spec.text} than the "
                "controller. Copy the same files to every machine. If only the workers have a GPU, "
                'set the model option device = "cuda".'
            )


class ModelCopy:
    """The other end of a `Replica`, in the model process of a worker."""

    def __init__(self, main: MainThread) -> None:
        self._main = main
        self._runner = asyncio.Runner()
        self._files_sent = 0

    def load(self, spec: ModelSpec) -> bytes:
        """Returns the handshake: the model's identity, or why it could not be loaded."""
        try:
            self._model = self._main.run(build_model, spec)
            self._main.run(self._model.load)
            return pickle.dumps((digest(self._model.identity()), ""))
        except Exception as error:
            why = str(error) if isinstance(error, UsageError) else repr(error)
            return pickle.dumps((None, why))

    def answer(self, request: bytes) -> Iterator[bytes]:
        questions = pickle.loads(request)
        with self._main.in_use():
            context = copy_context()
        for indices in self._model.batches(questions):
            batch = _answer_batch(self._model, questions, indices)
            results = self._runner.run(batch, context=context)
            dependencies = self._model.dependencies
            files = dependencies.record(self._files_sent) if dependencies else []
            self._files_sent += len(files)
            yield pickle.dumps((results, files))


class Replicated(Wrapper):
    """Sends each call to an idle replica."""

    def __init__(self, model: Model, copies: int, main: MainThread) -> None:
        super().__init__(model)
        self.default_concurrency = self.max_concurrency = copies
        self.takes_chunks = False
        self._takes_batches = getattr(model.batches, "__func__", None) is not Model.batches
        self._main = main
        self._idle: list[Replica] = []
        self._alive = 0
        self._changed = threading.Condition()
        self._own_copy = asyncio.Lock()
        self._own_copy_loaded = False

    def load(self) -> None:
        """Each replica loads its own."""

    def add(self, replica: Replica) -> None:
        with self._changed:
            self._alive += 1
            self._idle.append(replica)
            self._changed.notify()

    def batches(self, questions: Sequence[Question]) -> Iterable[Sequence[int]]:
        """Requests to a replica. Each holds whole samples."""
        samples: dict[Conversation, list[int]] = {}
        for index, question in enumerate(questions):
            samples.setdefault(question.prompt, []).append(index)
        if not self._takes_batches:
            return samples.values()
        requests: list[list[int]] = [[]]
        for indices in samples.values():
            if len(requests[-1]) >= _QUESTIONS_PER_REQUEST:
                requests.append([])
            requests[-1] += indices
        return requests

    def calls_in(self, questions: Sequence[Question]) -> int:
        return 1 if self._takes_batches else len([*self.inner.batches(questions)])

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        results = await in_thread(self._ask_a_replica, questions)
        if results is not None:
            return results
        with self._main.in_use():
            return await self._ask_own_copy(questions)

    def _ask_a_replica(self, questions: Sequence[Question]) -> list[Reply | CallError] | None:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._alive)
            if not self._idle:
                return None
            replica = self._idle.pop(0)
        lost = RetryableError("The xdist worker that was scoring this input died.", retry_after=0)
        results: list[Reply | CallError] = [lost] * len(questions)
        survived = False
        try:
            with suppress(EOFError):
                for index, result in replica.answer(questions):
                    results[index] = result
                survived = True
        finally:
            with self._changed:
                if survived:
                    self._idle.append(replica)
                else:
                    self._alive -= 1
                self._changed.notify_all()
        return results

    async def _ask_own_copy(self, questions: Sequence[Question]) -> list[Reply | CallError]:
        """Workers leave after their last test, but the search for a minimal example comes later."""
        async with self._own_copy:
            if not self._own_copy_loaded:
                try:
                    await on_main_thread(self.inner.load)
                except Exception as error:
                    raise FatalError(f"No worker is left to run the model. {error}") from None
                self._own_copy_loaded = True
            found: dict[int, Reply | CallError] = {}
            for indices in self.inner.batches(questions):
                found |= await _answer_batch(self.inner, questions, indices)
            return [found[index] for index in range(len(questions))]


async def _answer_batch(
    model: Model, questions: Sequence[Question], indices: Sequence[int]
) -> dict[int, Reply | CallError]:
    """A failure of one batch leaves the request's other batches alone."""
    try:
        return dict(zip(indices, await model.call([questions[i] for i in indices]), strict=True))
    except Exception as error:
        return dict.fromkeys(indices, as_call_error(error))
