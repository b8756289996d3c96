"""Batches of questions: their queue, their calls and retries, and when to stop calling.

Once the engine has started, only its event loop's thread uses these classes.
"""

import asyncio
import itertools
import random
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from rmtests.core.questions import Question
from rmtests.engine.limits import Budget, Limits, RateLimiter, Receipt
from rmtests.models.base import CallError, FatalError, Model, Reply, RetryableError, as_call_error

# Seconds before a retry.
_FIRST_WAIT = 0.5
_MAX_WAIT = 8.0
_MAX_RETRY_AFTER = 120.0
# While other calls succeed, this many 429s do not count against `max_retries`.
_MAX_FREE_RETRIES = 10
_FAILURES_BEFORE_TRIALS = 4
TRIAL_CALLS = 32
# A quicker answer that costs nothing gets no receipt, which would take longer to store.
_MIN_SECONDS_FOR_RECEIPT = 0.001

_batch_numbers = itertools.count()


@dataclass(slots=True)
class Batch:
    # Who pays: a benchmark's name, for instance.
    account: str
    # The questions that have no answer yet, by key.
    pending: dict[str, Question]
    urgent: bool = False
    number: int = field(default_factory=_batch_numbers.__next__)


class BatchQueue:
    """Urgent batches come first. Otherwise, batches keep the order in which they were made."""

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


class CircuitBreaker:
    """Tells a dead server from a bad stretch of the data.

    After a few failures in a row, trial calls drawn from the whole queue go first. If enough of
    them fail too, and no call succeeds, the server is dead.
    """

    def __init__(self, queue: BatchQueue) -> None:
        self.in_trial = False
        self._queue = queue
        self._failures = 0
        self._failed_trials = 0

    def record_success(self) -> None:
        self.in_trial, self._failures, self._failed_trials = False, 0, 0

    def record_failure(self, *, was_trial: bool, max_failed_trials: int = TRIAL_CALLS) -> bool:
        """Count a call that has used its retries. Returns whether the run should stop."""
        self._failures += 1
        if self.in_trial:
            self._failed_trials += was_trial
            return self._failed_trials >= max_failed_trials
        if self._failures >= _FAILURES_BEFORE_TRIALS:
            self._queue.prioritise_sample(TRIAL_CALLS, seed=self._failures)
            self.in_trial = True
        return False


class Caller:
    """Calls the model within the limits, and passes each final result to `deliver`."""

    def __init__(
        self,
        model: Model,
        limits: Limits,
        budget: Budget,
        limiter: RateLimiter,
        deliver: Callable[[Batch, dict[str, Reply | CallError], dict[str, Receipt]], None],
    ) -> None:
        self.successes = 0
        # The tasks that wait for a reply which may be paid for.
        self.in_flight: set[asyncio.Task[object] | None] = set()
        self.halted = False
        # Whether the model gets many questions at once, and answers only the first few. Each
        # answer counts as a call, so a limit on calls or cost rules this out.
        self.sends_chunks = (
            model.takes_chunks
            and limits.concurrency_of(model) == 1
            and limits.rpm is None
            and limits.max_calls is None
            and limits.budget is None
        )
        self._model = model
        self._limiter = limiter
        self._budget = budget
        self._deliver = deliver
        self._jitter = random.Random()  # Apart from the generator that a user may have seeded.

    async def call(self, batch: Batch) -> None:
        """Call, with retries. If that fails, raise the last `CallError`."""
        successes_seen, free_retries, adaptations = self.successes, 0, 0
        for attempt in itertools.count(1):
            try:
                await self._attempt(batch, is_retry=attempt > 1)
                return
            except RetryableError as error:
                from rmtests.models.remote.errors import RequestAdaptedError

                # An adapted request is a new one, not a retry. Each default is dropped only once.
                adaptations += isinstance(error, RequestAdaptedError)
                max_retries = self._model.max_retries
                if error.throttled and self.successes > successes_seen and max_retries > 0:
                    free_retries = min(free_retries + 1, _MAX_FREE_RETRIES)
                successes_seen = self.successes
                if self.halted or attempt - free_retries - adaptations > max_retries:
                    raise
                await asyncio.sleep(self._backoff(error, attempt))

    def _backoff(self, error: RetryableError, attempt: int) -> float:
        if error.retry_after is not None:
            return min(error.retry_after, _MAX_RETRY_AFTER) + self._jitter.uniform(0, 0.1)
        doubled = _FIRST_WAIT * 2.0 ** min(attempt - 1, 100)
        return min(doubled, _MAX_WAIT) * self._jitter.uniform(0.5, 1)

    async def _attempt(self, batch: Batch, *, is_retry: bool) -> None:
        questions = list(batch.pending.values())
        calls = self._model.calls_in(questions)
        async with self._budget.reserve(self._model, questions, calls), self._limiter.slot(calls):
            if self.halted:
                raise asyncio.CancelledError
            usage = self._budget.accounts[batch.account]
            usage.calls += calls
            usage.retries += calls if is_retry else 0
            try:
                started = time.monotonic()
                results = await self._send(questions)
                if self.sends_chunks:
                    usage.calls += len(results) - calls
                self._record(batch, results, (time.monotonic() - started) / (len(results) or 1))
            except RetryableError as error:
                if error.throttled:
                    self._limiter.slow_down()
                if error.maybe_billed:
                    for question in batch.pending.values():
                        self._budget.charge(self._model, batch.account, question, Reply(None))
                raise
            except FatalError:
                self.halted = True  # Before this slot is given to the next call.
                raise

    async def _send(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        self.in_flight.add(asyncio.current_task())
        try:
            results = await self._model.call(questions)
        except (Exception, SystemExit) as error:
            raise as_call_error(error) from None
        finally:
            self.in_flight.discard(asyncio.current_task())
        if len(results) != len(questions) and not self.sends_chunks:
            raise CallError(f"The model gave {len(results)} answers to {len(questions)} questions.")
        return results

    def _record(self, batch: Batch, results: Sequence[Reply | CallError], seconds: float) -> None:
        """Charge for the final results and deliver them. Raise an error that is not final."""
        final: dict[str, Reply | CallError] = {}
        errors, receipts = [], {}
        for (key, question), result in zip(batch.pending.items(), results, strict=False):
            if isinstance(result, Reply):
                used = self._budget.charge(self._model, batch.account, question, result)
                if used.input or result.cost is not None or seconds >= _MIN_SECONDS_FOR_RECEIPT:
                    counts = round(seconds, 4), used.input, used.output
                    receipts[key] = Receipt(*counts, result.cost, *result.served_by)
            elif isinstance(result, RetryableError | FatalError):
                errors.append(result)
                continue
            final[key] = result
        if any(isinstance(result, Reply) for result in results):
            self.successes += 1
            self._limiter.speed_up()
        self._deliver(batch, final, receipts)
        self._budget.check_cost_is_known()
        if errors:
            raise max(errors, key=lambda error: isinstance(error, FatalError))
