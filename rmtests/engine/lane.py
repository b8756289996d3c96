"""One model within an engine: its queue of questions, its calls, its answers and its cache."""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from typing import TYPE_CHECKING

from rmtests.core.questions import Answer, Question, RateSteps, value_of
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import digest, printable
from rmtests.engine.cache import AnswerCache
from rmtests.engine.caller import Batch, BatchQueue, Caller, CircuitBreaker
from rmtests.engine.keys import repeat_keys
from rmtests.engine.limits import LimitReachedError, Limits, Receipt
from rmtests.models.base import CallError, FatalError, Model, Reply, RetryableError

if TYPE_CHECKING:
    from rmtests.engine.engine import Engine

# If no reply has been readable, this many unreadable trial calls stop the run.
_MAX_UNREADABLE_TRIALS = 12
_QUESTIONS_PER_CHUNK = 512


class Lane:
    """The lanes of an engine share its lock, its event loop, its limits and its budget."""

    def __init__(self, engine: "Engine", model: Model, limits: Limits) -> None:
        self.model = model
        # Questions with equal keys share a call.
        self.key_of: Callable[[Question], object] = model.key
        self.cache: AnswerCache | None = None
        self.concurrency = limits.concurrency_of(model)
        # By key. None until the answer arrives.
        self.answers: dict[str, Answer | None] = {}
        self.receipts: dict[str, Receipt] = {}
        # Where one reply answers several questions: each one's key, with the key of its call. And
        # by the call's key, the reply, from which each question reads its own part.
        self._sharing: dict[str, tuple[str, Question]] = {}
        self._replies: dict[str, object] = {}
        self.waiters: dict[str, Future[None]] = {}
        self.caller = Caller(model, limits, engine.budget, engine.limiter, self._deliver)
        self.before_start: list[Batch] = []
        self.queue = BatchQueue()
        self._engine, self._budget = engine, engine.budget
        self._breaker = CircuitBreaker(self.queue)
        self._any_readable = self._any_cached = False

    def submit(self, questions: Sequence[Question], account: str, urgent: bool) -> list[str]:
        keys = [digest(self.key_of(question)) for question in questions]
        repeats = self.model.repeats
        repeated = (question for question in questions for _ in range(repeats))
        by_key = zip(repeat_keys(keys, repeats), repeated, strict=True)
        with self._engine.lock:
            new = {key: question for key, question in by_key if key not in self.answers}
            if new:
                self._budget.check_capped(self.model, next(iter(new.values())))
            self._budget.accounts[account].asked += len(new)
            self.answers.update(dict.fromkeys(new))
            for key, raw in (self.cache.lookup(list(new)) if self.cache else {}).items():
                answer = self._read(key, new[key], hide_secrets(raw))
                if answer.error is None:
                    del new[key]
                    self._keep_receipt(key, self.cache.receipts.get(key) if self.cache else None)
                    self._any_cached = True
                    self._budget.accounts[account].cached += 1
                    self._set_answer(account, key, answer)
            if new:
                self._enqueue(account, new, urgent)
        for at, question in enumerate(questions):
            if part := self.model.part_of_reply(question):
                call, keys[at] = keys[at], digest(keys[at], part)
                self._sharing[keys[at]] = call, question
        return keys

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

    def _keep_receipt(self, key: str, receipt: Receipt | None) -> None:
        if receipt:
            self.receipts[key] = receipt
            self._budget.note(receipt)

    def _enqueue(self, account: str, questions: dict[str, Question], urgent: bool) -> None:
        items = list(questions.items())
        if self.caller.sends_chunks:
            starts = range(0, len(items), _QUESTIONS_PER_CHUNK)
            groups = (dict(items[start : start + _QUESTIONS_PER_CHUNK]) for start in starts)
        else:
            batched = self.model.batches(list(questions.values()))
            groups = (dict(items[index] for index in indices) for indices in batched)
        batches = [Batch(account, group, urgent) for group in groups]
        if self._engine.loop is None:
            self.before_start += batches
        elif not self._engine.halt_reason:
            self._engine.loop.call_soon_threadsafe(self.queue.put, batches)

    def _set_answer(self, account: str, key: str, answer: Answer) -> None:
        self.answers[key] = answer
        self._any_readable = self._any_readable or _has_value(answer)
        self._budget.accounts[account].settled += 1
        if arrived := self.waiters.pop(key, None):
            arrived.set_result(None)

    # The methods below run in the event loop's thread.

    async def work(self) -> None:
        try:
            with self._engine.main.in_use() if self.concurrency == 1 else nullcontext():
                while not self.caller.halted:
                    await self._process(await self.queue.get())
        except BaseException as error:
            # Whoever waits for this worker's batch would otherwise wait for ever.
            if not self.caller.halted:
                self._engine.halt(f"A call ended with {error!r}.", model_failed=True)

    async def _process(self, batch: Batch) -> None:
        was_trial, successes = self._breaker.in_trial, self.caller.successes
        first_key = next(iter(batch.pending))
        try:
            await self.caller.call(batch)
        except FatalError as error:
            self._engine.halt(str(error), model_failed=True)
        except CallError as error:
            if len(batch.pending) > 1 and not _is_transient(error):
                # One bad input must not cost its neighbours their scores.
                items, middle = list(batch.pending.items()), len(batch.pending) // 2
                halves = (items[:middle], items[middle:])
                self.queue.put(Batch(batch.account, dict(half), urgent=True) for half in halves)
                return
            if self.model.remote and not isinstance(error, LimitReachedError):
                self._check_server(error, was_trial and successes == self.caller.successes)
            self._deliver(batch, dict.fromkeys(batch.pending, error), {})
        else:
            if batch.pending:  # The rest of a chunk, which urgent batches may now overtake.
                self.queue.put([batch])
            if not self._any_readable and (answer := self.answers[first_key]) and not answer.error:
                self._check_readable(answer, was_trial)

    def _check_server(self, error: CallError, was_trial: bool) -> None:
        """After a failed call: halt if the server is unreachable or dead."""
        if isinstance(error, RetryableError) and error.unreachable and not self.caller.successes:
            self._engine.halt(str(error), model_failed=True)
        # From a server that is known to answer, a refusal is about its input.
        has_answered = self.caller.successes or self._any_cached
        if has_answered and not isinstance(error, RetryableError):
            return
        if self._breaker.record_failure(was_trial=was_trial):
            self._engine.halt(f"Every call fails, so the run stopped. {error}", model_failed=True)

    def _check_readable(self, answer: Answer, was_trial: bool) -> None:
        """After an unreadable reply: halt if no other is likely to be readable."""
        hopeless = self._breaker.record_failure(
            was_trial=was_trial, max_failed_trials=_MAX_UNREADABLE_TRIALS
        )
        if hopeless and not self.queue.empty():
            self._engine.halt(
                f"No reply could be read, so the run stopped. {answer.advice or ''} "
                f'One reply was: "{printable(answer.reply or "", 300)}"',
                model_failed=True,
            )

    def _deliver(
        self, batch: Batch, results: dict[str, Reply | CallError], receipts: dict[str, Receipt]
    ) -> None:
        """Read the results, store them, and only then pass them to those who wait."""
        answers, to_store = {}, []
        for key, result in results.items():
            question = batch.pending.pop(key)
            if isinstance(result, CallError):
                why = hide_secrets(str(result)) or type(result).__name__
                answers[key] = Answer(error=why, is_transient=_is_transient(result))
                continue
            raw = hide_secrets(result.raw)
            answers[key] = answer = self._read(key, question, raw)
            if self._any_readable or answer.error or _has_value(answer):
                self._breaker.record_success()
            if answer.error is None:
                to_store.append((key, raw))
        if self.cache:
            self.cache.store(to_store, receipts)
        with self._engine.lock:
            for key, answer in answers.items():
                self._keep_receipt(key, receipts.get(key))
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
    return not answer.applies or any(value is not None for value in value_of(answer))
