"""The calls of one lane: retries, and when to stop. All of it runs in the event loop's thread."""

import asyncio
import itertools
import random
import time
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial

from rmtests.core.questions import Answer, Question
from rmtests.core.text import printable
from rmtests.engine.lane import TRANSIENT_ERRORS, Batch, Lane
from rmtests.engine.limits import LimitReachedError
from rmtests.models.base import (
    CallError,
    FatalError,
    Reply,
    RequestAdaptedError,
    RetryableError,
    as_call_error,
)

# Seconds before a retry.
_FIRST_WAIT = 0.5
_MAX_WAIT = 8.0
_MAX_RETRY_AFTER = 120.0
# While other calls succeed, this many 429s do not count against `max_retries`.
_MAX_FREE_RETRIES = 10
_FAILURES_BEFORE_TRIALS = 4
_TRIAL_CALLS = 32
# If no reply has been readable, this many unreadable trial calls stop the run.
_MAX_UNREADABLE_TRIALS = 12
_NOT_FINAL = (RetryableError, FatalError)
# Separate from the global generator, which a user may have seeded.
_jitter = random.SystemRandom()


class Caller:
    """Takes batches from a lane's queue, calls the model, and delivers the results to the lane.

    A circuit breaker tells a dead server from a bad stretch of the data. After a few failures in a
    row, trial calls from the whole queue go first. If they fail too, the run stops.
    """

    def __init__(self, lane: Lane) -> None:
        self._lane, self._model, self._engine = lane, lane.model, lane.engine
        self.concurrency = lane.engine.limits.concurrency_of(lane.model)
        self._stop = partial(lane.engine.halt, model_failed=True)
        self._successes = 0
        # Since the last readable answer.
        self._failures = self._failed_trials = 0

    async def work(self) -> None:
        try:
            with self._engine.main.in_use() if self.concurrency == 1 else nullcontext():
                while not self._engine.halt_reason:
                    await self._process(await self._lane.queue.get())
        except BaseException as error:
            # Whoever waits for this worker's batch would otherwise wait for ever.
            self._stop(f"A call ended with {error!r}.")

    async def _process(self, batch: Batch) -> None:
        lane, successes = self._lane, self._successes
        was_trial = self._failures >= _FAILURES_BEFORE_TRIALS
        first_key = next(iter(batch.pending))
        try:
            await self._call_with_retries(batch)
        except FatalError:
            return  # The engine has halted.
        except CallError as error:
            if len(batch.pending) > 1 and not isinstance(error, TRANSIENT_ERRORS):
                # Split the batch, so that one bad input leaves the others their scores.
                items, middle = list(batch.pending.items()), len(batch.pending) // 2
                halves = (items[:middle], items[middle:])
                lane.queue.put(Batch(batch.account, dict(half), urgent=True) for half in halves)
                return
            if self._model.remote and not isinstance(error, LimitReachedError):
                self._check_server(error, was_trial and successes == self._successes)
            lane.deliver(batch, dict.fromkeys(batch.pending, error))
            return
        if batch.pending:  # The rest of a chunk, which urgent batches may now overtake.
            lane.queue.put([batch])
        if not lane.any_readable and (answer := lane.answers[first_key]) and not answer.error:
            self._check_readable(answer, was_trial)

    def _check_readable(self, answer: Answer, was_trial: bool) -> None:
        """After an unreadable reply: halt if no other is likely to be readable."""
        if (
            self._count_failure(was_trial) >= _MAX_UNREADABLE_TRIALS
            and not self._lane.queue.empty()
        ):
            self._stop(
                f"The run stopped, because no reply had a readable verdict. {answer.advice or ''} "
                f'One reply was: "{printable(answer.reply or "", 300)}"'
            )

    def _check_server(self, error: CallError, was_trial: bool) -> None:
        """After a failed call: halt if the server is unreachable or dead."""
        if isinstance(error, RetryableError):
            if error.unreachable and not self._successes:
                self._stop(str(error))
        elif self._successes or self._lane.any_cached:
            return  # The server is known to work, so it refused this one input.
        if self._count_failure(was_trial) >= _TRIAL_CALLS:
            self._stop(f"The run stopped, because the calls keep failing. {error}")

    def _count_failure(self, was_trial: bool) -> int:
        """Returns the number of trial calls that have failed."""
        self._failures += 1
        if self._failures == _FAILURES_BEFORE_TRIALS:
            self._lane.queue.prioritise_sample(_TRIAL_CALLS, seed=self._failures)
        elif self._failures > _FAILURES_BEFORE_TRIALS:
            self._failed_trials += was_trial
        return self._failed_trials

    async def _call_with_retries(self, batch: Batch) -> None:
        """Raises the last `CallError` if no attempt succeeds."""
        successes_seen, free_retries, adaptations = self._successes, 0, 0
        for attempt in itertools.count(1):
            try:
                await self._attempt(batch, is_retry=attempt > 1)
                return
            except RetryableError as error:
                # An adapted request is a new one, not a retry. Each default is dropped only once.
                adaptations += isinstance(error, RequestAdaptedError)
                max_retries = self._model.max_retries
                if error.throttled and self._successes > successes_seen and max_retries > 0:
                    free_retries = min(free_retries + 1, _MAX_FREE_RETRIES)
                successes_seen = self._successes
                if self._engine.halt_reason or attempt - free_retries - adaptations > max_retries:
                    raise
                await asyncio.sleep(_backoff(error, attempt))

    async def _attempt(self, batch: Batch, *, is_retry: bool) -> None:
        model, budget, limiter = self._model, self._engine.budget, self._engine.limiter
        questions = list(batch.pending.values())
        calls = model.calls_in(questions)
        async with budget.reserve(model, questions, calls), limiter.slot(calls):
            if self._engine.halt_reason:
                raise asyncio.CancelledError
            usage = budget.accounts[batch.account]
            usage.calls += calls
            usage.retries += calls if is_retry else 0
            try:
                started = time.monotonic()
                results = await self._send(questions)
                if self._lane.sends_chunks:
                    usage.calls += len(results) - calls
                self._record(batch, results, (time.monotonic() - started) / (len(results) or 1))
            except RetryableError as error:
                if error.throttled:
                    limiter.slow_down()
                if error.maybe_billed:
                    for question in batch.pending.values():
                        budget.charge(model, batch.account, question, Reply(None))
                raise
            except FatalError as error:
                # Halt before this slot is given to the next call.
                self._stop(str(error))
                raise

    async def _send(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        self._engine.in_flight.add(asyncio.current_task())
        try:
            results = await self._model.call(questions)
        except (Exception, SystemExit) as error:
            raise as_call_error(error) from None
        finally:
            self._engine.in_flight.discard(asyncio.current_task())
        if len(results) != len(questions) and not self._lane.sends_chunks:
            raise CallError(f"The model gave {len(results)} answers to {len(questions)} questions.")
        return results

    def _record(self, batch: Batch, results: Sequence[Reply | CallError], seconds: float) -> None:
        """Deliver the results that are final, and raise an error that is not."""
        errors = [result for result in results if isinstance(result, _NOT_FINAL)]
        by_key = zip(batch.pending, results, strict=False)
        final = {key: result for key, result in by_key if not isinstance(result, _NOT_FINAL)}
        self._lane.deliver(batch, final, seconds)
        if any(isinstance(result, Reply) for result in results):
            self._successes += 1
            self._engine.limiter.speed_up()
            if self._lane.any_readable:
                self._failures = self._failed_trials = 0
        self._engine.budget.check_cost_is_known()
        if errors:
            raise max(errors, key=lambda error: isinstance(error, FatalError))


def _backoff(error: RetryableError, attempt: int) -> float:
    if error.retry_after is not None:
        return min(error.retry_after, _MAX_RETRY_AFTER) + _jitter.uniform(0, 0.1)
    doubled = _FIRST_WAIT * 2.0 ** min(attempt - 1, 100)
    return min(doubled, _MAX_WAIT) * _jitter.uniform(0.5, 1)
