"""One model within an engine: its queue of questions, its answers and its cache."""

import asyncio
import itertools
import math
import random
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rmtests.core.questions import Answer, Question, RateSteps, value_of
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import digest
from rmtests.engine.cache import AnswerCache, Entries
from rmtests.engine.keys import repeat_keys
from rmtests.engine.limits import LimitReachedError, Receipt
from rmtests.models.base import CallError, Model, Reply, RetryableError

if TYPE_CHECKING:
    from rmtests.engine.engine import Engine

TRANSIENT_ERRORS = (RetryableError, LimitReachedError)
_QUESTIONS_PER_CHUNK = 512
_batch_numbers = itertools.count()


@dataclass(slots=True)
class Batch:
    # What the calls are charged to, such as a benchmark's name.
    account: str
    # The questions that have no answer yet, by key.
    pending: dict[str, Question]
    urgent: bool = False
    number: int = field(default_factory=_batch_numbers.__next__)


class BatchQueue:
    """Urgent batches come first, then the oldest. Only for the event loop's thread."""

    def __init__(self) -> None:
        self._queue: asyncio.PriorityQueue[tuple[bool, int, Batch]] = asyncio.PriorityQueue()
        self._dequeue_lock = asyncio.Lock()
        self.empty = self._queue.empty

    def put(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._queue.put_nowait((not batch.urgent, batch.number, batch))

    async def get(self) -> Batch:
        # One by one: calls that start together also return together, round after round, and each
        # then waits until the loop has handled them all.
        async with self._dequeue_lock:
            _, _, batch = await self._queue.get()
            await asyncio.sleep(0)
        return batch

    def prioritise_sample(self, size: int, seed: int) -> None:
        """Make a random sample of the waiting batches urgent."""
        waiting = [self._queue.get_nowait()[2] for _ in range(self._queue.qsize())]
        for batch in random.Random(seed).sample(waiting, min(len(waiting), size)):
            batch.urgent, batch.number = True, next(_batch_numbers)
        self.put(waiting)


class Lane:
    """The lanes of an engine share its lock, its event loop, its limits and its budget."""

    def __init__(self, engine: "Engine", model: Model) -> None:
        self.engine, self.model = engine, model
        # Questions with equal keys share a call.
        self.key_of: Callable[[Question], object] = model.key
        self.cache: AnswerCache | None = None
        self.sends_chunks = engine.limits.allow_chunks(model)
        # By key. None until the answer arrives.
        self.answers: dict[str, Answer | None] = {}
        self.receipts: dict[str, Receipt] = {}
        self.waiters: dict[str, Future[None]] = {}
        # If one reply answers several questions, each reads its own part of it. `_sharing` maps
        # such a question's key to its call's key, and `_replies` maps that key to the reply.
        self._sharing: dict[str, tuple[str, Question]] = {}
        self._replies: dict[str, object] = {}
        self.before_start: list[Batch] = []
        self.queue = BatchQueue()
        self.any_readable = self.any_cached = False

    def submit(self, questions: Sequence[Question], account: str, urgent: bool) -> list[str]:
        keys = [digest(self.key_of(question)) for question in questions]
        repeats, budget = self.model.repeats, self.engine.budget
        repeated = (question for question in questions for _ in range(repeats))
        by_key = zip(repeat_keys(keys, repeats), repeated, strict=True)
        with self.engine.lock:
            new = {key: question for key, question in by_key if key not in self.answers}
            if new:
                budget.check_capped(self.model, next(iter(new.values())))
            budget.accounts[account].asked += len(new)
            self.answers.update(dict.fromkeys(new))
            for key, (raw, receipt) in (self.cache.lookup(list(new)) if self.cache else {}).items():
                answer = self._read(key, new[key], hide_secrets(raw))
                if answer.error is None:
                    del new[key]
                    self.any_cached = True
                    budget.accounts[account].cached += 1
                    self._set_answer(account, key, answer, receipt)
            if new:
                self._enqueue(account, new, urgent)
        for at, question in enumerate(questions):
            if part := self.model.part_of_reply(question):
                call, keys[at] = keys[at], digest(keys[at], part)
                self._sharing[keys[at]] = call, question
        return keys

    def deliver(
        self, batch: Batch, results: Mapping[str, Reply | CallError], seconds: float = 0.0
    ) -> None:
        """Charge for final results, store them, and only then pass them to those who wait."""
        answers, receipts = {}, {}
        to_store: Entries = {}
        for key, result in results.items():
            question = batch.pending.pop(key)
            if isinstance(result, CallError):
                why = hide_secrets(str(result)) or type(result).__name__
                answers[key] = Answer(error=why, is_transient=isinstance(result, TRANSIENT_ERRORS))
                continue
            receipts[key] = self.engine.budget.charge(
                self.model, batch.account, question, result, seconds
            )
            raw = hide_secrets(result.raw)
            answers[key] = self._read(key, question, raw)
            if answers[key].error is None:
                to_store[key] = raw, receipts[key]
        if self.cache:
            self.cache.store(to_store)
        with self.engine.lock:
            for key, answer in answers.items():
                self._set_answer(batch.account, key, answer, receipts.get(key))

    def calls_for(self, key: str) -> Sequence[str]:
        """The keys of the stored answers that a question needs."""
        call = self._sharing[key][0] if key in self._sharing else key
        return repeat_keys((call,), self.model.repeats)

    def answer_to(self, key: str) -> Answer | None:
        answers = []
        for call in self.calls_for(key):
            if (answer := self.answers[call]) is None:
                return None
            if key in self._sharing and call in self._replies:
                answer = _read_answer(self.model, self._sharing[key][1], self._replies[call])
            answers.append(answer)
        return self.model.combined(answers) if len(answers) > 1 else answers[0]

    def forget(self) -> None:
        self.answers, self.receipts, self._sharing, self._replies = {}, {}, {}, {}
        self.before_start = []
        if self.cache:
            self.cache.reuse_own_answers()

    def _read(self, key: str, question: Question, raw: object) -> Answer:
        answer = _read_answer(self.model, question, raw)
        if answer.error is None and self.model.part_of_reply(question):
            self._replies[key] = raw
        return answer

    def _enqueue(self, account: str, questions: dict[str, Question], urgent: bool) -> None:
        items = list(questions.items())
        if self.sends_chunks:
            starts = range(0, len(items), _QUESTIONS_PER_CHUNK)
            groups = (dict(items[start : start + _QUESTIONS_PER_CHUNK]) for start in starts)
        else:
            batched = self.model.batches(list(questions.values()))
            groups = (dict(items[index] for index in indices) for indices in batched)
        batches = [Batch(account, group, urgent) for group in groups]
        if self.engine.loop is None:
            self.before_start += batches
        elif not self.engine.halt_reason:
            self.engine.loop.call_soon_threadsafe(self.queue.put, batches)

    def _set_answer(self, account: str, key: str, answer: Answer, receipt: Receipt | None) -> None:
        self.answers[key] = answer
        if receipt:
            self.receipts[key] = receipt
            self.engine.budget.has_reported_cost |= receipt.cost is not None
        if not self.any_readable:
            self.any_readable = not answer.applies or any(v is not None for v in value_of(answer))
        self.engine.budget.accounts[account].settled += 1
        if arrived := self.waiters.pop(key, None):
            arrived.set_result(None)


def _read_answer(model: Model, question: Question, raw: object) -> Answer:
    """The answer in a reply. NaN and infinity cannot be compared, so they are errors."""
    try:
        answer = model.read(question, raw)
        for number in answer.step_scores or (() if answer.score is None else (answer.score,)):
            if not math.isfinite(number):
                return Answer(error=f"The model gave {number}, which is not a finite number.")
    except Exception as error:
        return Answer(error=f"The reply could not be read: {type(error).__name__}: {error}")
    steps = answer.step_scores
    if steps is not None and isinstance(question, RateSteps) and len(steps) != len(question.steps):
        return Answer(error="The model did not give exactly one score for each step.")
    return answer
