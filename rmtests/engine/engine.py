"""A run's questions and their answers, fetched by an event loop in a thread of its own."""

import asyncio
import math
import threading
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext, suppress
from dataclasses import dataclass

from rmtests.core.questions import Answer, Question, RateSteps, value_of
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import digest, printable
from rmtests.engine.cache import AnswerCache
from rmtests.engine.caller import Batch, BatchQueue, Caller, CircuitBreaker
from rmtests.engine.keys import repeat_keys
from rmtests.engine.limits import Budget, LimitReachedError, Limits, Usage
from rmtests.models.base import CallError, FatalError, Model, Reply, RetryableError, Tokens
from rmtests.models.main_thread import MainThread, start_thread

# If no reply has been readable, this many unreadable trial calls stop the run.
_MAX_UNREADABLE_TRIALS = 12
_QUESTIONS_PER_CHUNK = 512
_SECONDS_TO_CLOSE = 2


@dataclass(frozen=True)
class Forecast:
    """The calls and tokens that are left to pay for."""

    calls: int
    likely: Tokens
    # None if replies have no cap.
    maximum: Tokens | None


class Engine:
    """Questions may be submitted before `start`. Every method is safe from any other thread."""

    def __init__(self, model: Model, limits: Limits, main: MainThread) -> None:
        self.model = model
        self.main = main
        # Questions with equal keys share a call.
        self.key_of: Callable[[Question], object] = model.key
        self.budget = Budget(model, limits)
        self.cache: AnswerCache | None = None
        # Why no more calls are made, and whether the model was the cause.
        self.halt_reason: str | None = None
        self.model_failed = False

        self._lock = threading.RLock()
        # By key. None until the answer arrives.
        self._answers: dict[str, Answer | None] = {}
        self._waiters: dict[str, Future[None]] = {}
        self._any_readable = False
        self._any_transient_error = False

        self._concurrency = limits.concurrency
        self._caller = Caller(model, limits, self.budget, self._deliver)
        self._before_start: list[Batch] = []
        self._queue = BatchQueue()
        self._breaker = CircuitBreaker(self._queue)
        self._loop: asyncio.AbstractEventLoop | None = None
        self._loop_ended: Future[None] | None = None
        self._closing = asyncio.Event()
        self._grace = 0.0

    def submit(
        self, questions: Iterable[Question], account: str = "", *, urgent: bool = False
    ) -> list[str]:
        """Queue the questions not seen before, and return each one's key for `wait`."""
        asked = list(questions)
        keys = [digest(self.key_of(question)) for question in asked]
        repeats = self.model.repeats
        repeated = (question for question in asked for _ in range(repeats))
        by_key = zip(repeat_keys(keys, repeats), repeated, strict=True)
        with self._lock:
            new = {key: question for key, question in by_key if key not in self._answers}
            if new:
                self.budget.check_capped(next(iter(new.values())))
            self.budget.accounts[account].asked += len(new)
            self._answers.update(dict.fromkeys(new))
            for key, raw in (self.cache.lookup(list(new)) if self.cache else {}).items():
                answer = _read_answer(self.model, new[key], hide_secrets(raw))
                if answer.error is None:
                    del new[key]
                    self.budget.accounts[account].cached += 1
                    self._set_answer(account, key, answer)
            if new:
                self._enqueue(account, new, urgent)
        return keys

    def wait(self, keys: Sequence[str], timeout: float | None = None) -> list[Answer] | None:
        """The answers, or None if the engine halted first. Raises `TimeoutError` if it is slow."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for key in repeat_keys(keys, self.model.repeats):
            with self._lock:
                if self._answers[key] is not None or self.halt_reason:
                    continue
                arrived = self._waiters.setdefault(key, Future())
            self.main.wait(arrived, None if deadline is None else deadline - time.monotonic())
        answers = [answer for key in keys if (answer := self._answer_to(key))]
        return answers if len(answers) == len(keys) else None

    def ask(self, questions: Iterable[Question], account: str = "") -> list[Answer]:
        """Submit ahead of the queue and wait. After a halt, a missing answer has an error."""
        keys = self.submit(questions, account, urgent=True)
        self.wait(keys)
        return [self._answer_to(key) or Answer(error=self.halt_reason) for key in keys]

    def usage(self, account: str | None = None) -> Usage:
        with self._lock:
            return self.budget.total() if account is None else self.budget.accounts[account]

    @property
    def started(self) -> bool:
        return self._loop is not None

    def is_settled(self, keys: Sequence[str]) -> bool:
        """Whether `wait` would return at once."""
        answers = map(self._answers.get, repeat_keys(keys, self.model.repeats))
        return bool(self.halt_reason) or all(answers)

    def could_answer_more(self) -> bool:
        """Whether a rerun might get answers that this run lacks. A refusal would only recur."""
        with self._lock:
            return self._any_transient_error or not all(self._answers.values())

    def forecast(self) -> Forecast:
        """Before `start`: the calls that the submitted questions need, without retries."""
        questions = [q for batch in self._before_start for q in batch.pending.values()]
        caps = [self.model.max_tokens(question) for question in questions]
        return Forecast(
            len(questions if self._caller.sends_chunks else self._before_start),
            _total(map(self.model.likely_tokens, questions)),
            None if None in caps else _total(filter(None, caps)),
        )

    def start(self) -> None:
        """Begin to call the model. Calling this again does nothing."""
        if self.started:
            return
        if self._before_start:
            self.model.warm_up()
        with self._lock, self.main.in_use() if self._concurrency == 1 else nullcontext():
            if not self.started:
                self._loop = asyncio.new_event_loop()
                self._queue.put(self._before_start)
                self._before_start = []
                self._loop_ended = start_thread(self._run_loop, self._loop)

    def halt(self, reason: str, *, model_failed: bool = False) -> None:
        """Make no more calls, and release all who wait. Replies in flight are still stored."""
        with self._lock:
            if self.halt_reason:
                return
            self.halt_reason, self.model_failed = hide_secrets(reason), model_failed
            self._caller.halted = True
            for arrived in self._waiters.values():
                arrived.set_result(None)
            self._waiters.clear()

    def close(self, grace: float = 0.0) -> None:
        """Halt, and give the replies in flight `grace` seconds to reach the cache."""
        self.halt("The run ended.")
        loop, ended = self._loop, self._loop_ended
        if not (loop and ended) or ended.done() or self._closing.is_set():
            return
        self._grace = grace
        loop.call_soon_threadsafe(self._closing.set)
        # An async function of the user's may block the loop for good.
        with suppress(Exception):
            if grace:
                self.main.wait(ended, grace + _SECONDS_TO_CLOSE)
            else:
                ended.result(_SECONDS_TO_CLOSE)

    def _answer_to(self, key: str) -> Answer | None:
        if (repeats := self.model.repeats) == 1:
            return self._answers[key]
        answers = [answer for k in repeat_keys([key], repeats) if (answer := self._answers[k])]
        return self.model.combined(answers) if len(answers) == repeats else None

    def _enqueue(self, account: str, questions: dict[str, Question], urgent: bool) -> None:
        items = list(questions.items())
        if self._caller.sends_chunks:
            starts = range(0, len(items), _QUESTIONS_PER_CHUNK)
            groups = (dict(items[start : start + _QUESTIONS_PER_CHUNK]) for start in starts)
        else:
            batched = self.model.batches(list(questions.values()))
            groups = (dict(items[index] for index in indices) for indices in batched)
        batches = [Batch(account, group, urgent) for group in groups]
        if self._loop is None:
            self._before_start += batches
        elif not self.halt_reason:
            self._loop.call_soon_threadsafe(self._queue.put, batches)

    def _set_answer(self, account: str, key: str, answer: Answer) -> None:
        self._answers[key] = answer
        self._any_readable = self._any_readable or _has_value(answer)
        self.budget.accounts[account].settled += 1
        if arrived := self._waiters.pop(key, None):
            arrived.set_result(None)

    # The methods below run in the event loop's thread.

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        try:
            loop.run_until_complete(self._run_workers())
        finally:
            self.halt("The engine stopped unexpectedly.", model_failed=True)
            loop.close()

    async def _run_workers(self) -> None:
        workers = [asyncio.create_task(self._worker()) for _ in range(self._concurrency)]
        await self._closing.wait()
        if in_flight := [task for task in workers if task in self._caller.in_flight]:
            await asyncio.wait(in_flight, timeout=self._grace)
        for task in workers:
            task.cancel()
        await asyncio.wait(workers, timeout=1)
        await self.model.close()

    async def _worker(self) -> None:
        try:
            while not self._caller.halted:
                await self._process(await self._queue.get())
        except BaseException as error:
            # Whoever waits for this worker's batch would otherwise wait for ever.
            if not self._caller.halted:
                self.halt(f"A call ended with {error!r}.", model_failed=True)

    async def _process(self, batch: Batch) -> None:
        was_trial, successes = self._breaker.in_trial, self._caller.successes
        first_key = next(iter(batch.pending))
        try:
            await self._caller.call(batch)
        except FatalError as error:
            self.halt(str(error), model_failed=True)
        except CallError as error:
            if len(batch.pending) > 1 and not _is_transient(error):
                # One bad input must not cost its neighbours their scores.
                items, middle = list(batch.pending.items()), len(batch.pending) // 2
                halves = (items[:middle], items[middle:])
                self._queue.put(Batch(batch.account, dict(half), urgent=True) for half in halves)
                return
            if self.model.remote and not isinstance(error, LimitReachedError):
                self._check_server(error, was_trial and successes == self._caller.successes)
            self._deliver(batch, dict.fromkeys(batch.pending, error))
        else:
            if batch.pending:  # The rest of a chunk, which urgent batches may now overtake.
                self._queue.put([batch])
            if not self._any_readable and (answer := self._answers[first_key]) and not answer.error:
                self._check_readable(answer, was_trial)

    def _check_server(self, error: CallError, was_trial: bool) -> None:
        """After a failed call: halt if the server is unreachable or dead."""
        if isinstance(error, RetryableError) and error.unreachable and not self._caller.successes:
            self.halt(str(error), model_failed=True)
        # From a server that is known to answer, a refusal is about its input.
        has_answered = self._caller.successes or self.usage().cached
        if has_answered and not isinstance(error, RetryableError):
            return
        if self._breaker.record_failure(was_trial=was_trial):
            self.halt(f"Every call fails, so the run stopped. {error}", model_failed=True)

    def _check_readable(self, answer: Answer, was_trial: bool) -> None:
        """After an unreadable reply: halt if no other is likely to be readable."""
        hopeless = self._breaker.record_failure(
            was_trial=was_trial, max_failed_trials=_MAX_UNREADABLE_TRIALS
        )
        if hopeless and not self._queue.empty():
            self.halt(
                f"No reply could be read, so the run stopped. {answer.advice or ''} "
                f'One reply was: "{printable(answer.reply or "", 300)}"',
                model_failed=True,
            )

    def _deliver(self, batch: Batch, results: dict[str, Reply | CallError]) -> None:
        """Read the results, store them, and only then pass them to those who wait."""
        answers, to_store = {}, []
        for key, result in results.items():
            question = batch.pending.pop(key)
            if isinstance(result, CallError):
                answers[key] = Answer(error=hide_secrets(str(result)) or type(result).__name__)
                self._any_transient_error |= _is_transient(result)
                continue
            raw = hide_secrets(result.raw)
            answers[key] = answer = _read_answer(self.model, question, raw)
            if self._any_readable or answer.error or _has_value(answer):
                self._breaker.record_success()
            if answer.error is None:
                to_store.append((key, raw))
        if self.cache:
            self.cache.store(to_store)
        with self._lock:
            for key, answer in answers.items():
                self._set_answer(batch.account, key, answer)


def _read_answer(model: Model, question: Question, raw: object) -> Answer:
    """The answer in a reply. A number that cannot be compared is no answer."""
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


def _is_transient(error: CallError) -> bool:
    return isinstance(error, RetryableError | LimitReachedError)


def _has_value(answer: Answer) -> bool:
    return any(value is not None for value in value_of(answer))


def _total(counts: Iterable[Tokens]) -> Tokens:
    listed = list(counts)
    return Tokens(sum(t.input for t in listed), sum(t.output for t in listed))
