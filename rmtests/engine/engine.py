"""A run's questions and their answers, fetched by an event loop in a thread of its own."""

import asyncio
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from math import fsum
from statistics import fmean, median

from rmtests.core.questions import Answer, Question, in_groups
from rmtests.core.secrets import hide_secrets
from rmtests.core.text import digest
from rmtests.engine.cache import AnswerCache
from rmtests.engine.caller import Caller
from rmtests.engine.lane import Lane
from rmtests.engine.limits import Budget, Limits, RateLimiter, Usage
from rmtests.models.base import Model, Tokens
from rmtests.models.combined import Combined, join, leaves, split
from rmtests.models.main_thread import MainThread, start_thread

_SECONDS_TO_CLOSE = 2


@dataclass
class Forecast:
    """The calls, tokens and dollars that are left to pay."""

    calls: int = 0
    likely: Tokens = Tokens()  # noqa: RUF009
    likely_cost: float = 0.0
    # Infinite if replies have no cap.
    max_cost: float = 0.0


class Engine:
    """Questions may be submitted before `start`. Every method is safe from any other thread.

    An engine has one lane for each part of a combined model, and otherwise a single lane.
    """

    def __init__(self, model: Model, limits: Limits, main: MainThread) -> None:
        self.model, self.limits, self.main = model, limits, main
        self.budget, self.limiter = Budget(model, limits), RateLimiter(limits)
        # Why no more calls are made, and whether the model was the cause.
        self.halt_reason: str | None = None
        self.model_failed = False
        self.lock = threading.RLock()
        self.loop: asyncio.AbstractEventLoop | None = None
        self.lanes = [Lane(self, leaf) for leaf in leaves(model)]
        # The tasks that wait for a reply which may be paid for.
        self.in_flight: set[asyncio.Task[object] | None] = set()

        self._is_combined = isinstance(model, Combined)
        # For a combined model, by key: the question with its keys in the lanes, and its answer.
        self._routes: dict[str, tuple[Question, list[tuple[Lane, str]]]] = {}
        self._joined: dict[str, Answer] = {}
        self._forgotten = Forecast()
        self._loop_ended: Future[None] | None = None
        # Its result is the grace period that `close` was given.
        self._closing: Future[float] = Future()

    def submit(
        self, questions: Iterable[Question], account: str = "", *, urgent: bool = False
    ) -> list[str]:
        """Queue the questions not seen before, and return each one's key for `wait`.

        For a model that takes groups, the responses to one prompt that have no group form one.
        """
        asked = list(questions)
        if self.model.takes_groups:
            asked = in_groups(asked, list(map(_group_and_name, asked)))
        if not self._is_combined:
            return self.lanes[0].submit(asked, account, urgent)
        splits = [list(split(self.model, question)) for question in asked]
        own_keys = {}
        for lane in self.lanes:
            own = [question for each in splits for leaf, question in each if leaf is lane.model]
            own_keys[lane.model] = iter([(lane, key) for key in lane.submit(own, account, urgent)])
        keys = []
        for question, each in zip(asked, splits, strict=True):
            route = [next(own_keys[leaf]) for leaf, _ in each]
            # Texts that are the same tokens to every part may still get another penalty.
            keys.append(digest([key for _, key in route], getattr(question, "response", None)))
            self._routes[keys[-1]] = question, route
        return keys

    def wait(self, keys: Sequence[str], timeout: float | None = None) -> list[Answer] | None:
        """The answers, or None if the engine halted first. Raises `TimeoutError` if it is slow."""
        deadline = None if timeout is None else time.monotonic() + timeout
        for lane, key in self._in_lanes(keys):
            with self.lock:
                if lane.answers[key] is not None or self.halt_reason:
                    continue
                arrived = lane.waiters.setdefault(key, Future())
            self.main.wait(arrived, None if deadline is None else deadline - time.monotonic())
        answers = [answer for key in keys if (answer := self._answer_to(key))]
        return answers if len(answers) == len(keys) else None

    def ask(self, questions: Iterable[Question], account: str = "") -> list[Answer]:
        """Submit ahead of the queue, and wait."""
        keys = self.submit(questions, account, urgent=True)
        self.wait(keys)
        return self.answers(keys)

    def answers(self, keys: Sequence[str]) -> list[Answer]:
        """After `wait`. If the engine halted first, a missing answer has an error."""
        halted = Answer(error=self.halt_reason, is_transient=True)
        return [self._answer_to(key) or halted for key in keys]

    def forget(self) -> None:
        """Free the memory of all questions so far. Only the cache can answer them again."""
        with self.lock:
            self._forgotten = self.forecast()
            self._routes, self._joined = {}, {}
            for lane in self.lanes:
                lane.forget()

    def usage(self, account: str | None = None) -> Usage:
        with self.lock:
            accounts = self.budget.accounts
            return sum(list(accounts.values()), Usage()) if account is None else accounts[account]

    @property
    def started(self) -> bool:
        return self.loop is not None

    @property
    def caches(self) -> list[AnswerCache]:
        return [lane.cache for lane in self.lanes if lane.cache]

    def is_settled(self, keys: Sequence[str]) -> bool:
        """Whether `wait` would return at once."""
        return bool(self.halt_reason) or all(lane.answers[k] for lane, k in self._in_lanes(keys))

    def could_answer_more(self) -> bool:
        """Whether a rerun might get answers that this run lacks. A refusal would only recur."""
        with self.lock:
            answers = (answer for lane in self.lanes for answer in lane.answers.values())
            return any(answer is None or answer.is_transient for answer in answers)

    def cost_of(self, keys: Iterable[str]) -> float | None:
        """What these answers cost, also those from the cache. None if that is not known."""
        if not self.budget.knows_cost:
            return None
        calls: dict[Lane, set[str]] = {}
        for lane, key in self._in_lanes(keys):
            calls.setdefault(lane, set()).add(key)
        total = 0.0
        for lane, own in calls.items():
            receipts = (lane.receipts[key] for key in own if key in lane.receipts)
            costs = [self.budget.cost_of(lane.model, receipt) for receipt in receipts]
            if lane.model.remote and not costs:
                return None
            # An answer that an older release stored has no receipt, and counts as an average one.
            total += fmean(costs) * len(own) if lane.model.remote else fsum(costs)
        return total

    def latency(self) -> float | None:
        """The median seconds of an answer. Parts run in parallel, so the slowest counts."""
        seconds = ([receipt.seconds for receipt in lane.receipts.values()] for lane in self.lanes)
        return max(map(median, filter(None, seconds)), default=None)

    def forecast(self) -> Forecast:
        """Before `start`: the calls that the submitted questions need, without retries."""
        total = replace(self._forgotten)
        for lane in self.lanes:
            model = lane.model
            questions = [q for batch in lane.before_start for q in batch.pending.values()]
            total.calls += len(questions if lane.sends_chunks else lane.before_start)
            for question in questions:
                likely, cap = model.likely_tokens(question), model.max_tokens(question)
                total.likely += likely
                total.likely_cost += self.budget.cost(model, likely)
                total.max_cost += self.budget.cost(model, cap) if cap else float("inf")
        return total

    def start(self) -> None:
        """Begin to call the model. Calling this again does nothing."""
        if self.started:
            return
        for lane in (lane for lane in self.lanes if lane.before_start):
            lane.model.warm_up()
        with self.lock:
            if not self.started:
                self.loop = asyncio.new_event_loop()
                for lane in self.lanes:
                    lane.queue.put(lane.before_start)
                    lane.before_start = []
                self._loop_ended = start_thread(self._run_loop, self.loop)

    def halt(self, reason: str, *, model_failed: bool = False) -> None:
        """Make no more calls, and release all who wait. Replies in flight are still stored."""
        with self.lock:
            if self.halt_reason:
                return
            self.halt_reason = hide_secrets(reason) or "The model raised a fatal error."
            self.model_failed = model_failed
            for lane in self.lanes:
                for arrived in lane.waiters.values():
                    arrived.set_result(None)
                lane.waiters.clear()

    def close(self, grace: float = 0.0) -> None:
        """Halt, and give the replies in flight `grace` seconds to reach the cache."""
        self.halt("The run ended.")
        with self.lock:
            if (ended := self._loop_ended) is None or ended.done() or self._closing.done():
                return
            self._closing.set_result(grace)
        # An async function of the user's may block the loop for good.
        with suppress(Exception):
            if grace:
                self.main.wait(ended, grace + _SECONDS_TO_CLOSE)
            else:
                ended.result(_SECONDS_TO_CLOSE)

    def _in_lanes(self, keys: Iterable[str]) -> Iterator[tuple[Lane, str]]:
        """The lane and the key of each stored answer that these questions need."""
        for key in keys:
            for lane, own in self._routes[key][1] if self._is_combined else [(self.lanes[0], key)]:
                for call in lane.calls_for(own):
                    yield lane, call

    def _answer_to(self, key: str) -> Answer | None:
        if not self._is_combined:
            return self.lanes[0].answer_to(key)
        question, route = self._routes[key]
        if key not in self._joined:
            answers = [answer for lane, own in route if (answer := lane.answer_to(own))]
            if len(answers) == len(route):
                self._joined[key] = join(self.model, question, iter(answers))
        return self._joined.get(key)

    # The methods below run in the event loop's thread.

    def _run_loop(self, loop: asyncio.AbstractEventLoop) -> None:
        asyncio.set_event_loop(loop)
        try:
            loop.run_until_complete(self._run_workers())
        finally:
            self.halt("The thread that calls the model stopped unexpectedly.", model_failed=True)
            loop.close()

    async def _run_workers(self) -> None:
        callers = map(Caller, self.lanes)
        workers = [asyncio.create_task(c.work()) for c in callers for _ in range(c.concurrency)]
        grace = await asyncio.wrap_future(self._closing)
        if in_flight := [*filter(None, self.in_flight)]:
            await asyncio.wait(in_flight, timeout=grace)
        for task in workers:
            task.cancel()
        await asyncio.wait(workers, timeout=1)
        for lane in self.lanes:
            await lane.model.close()


def _group_and_name(question: Question) -> tuple[object, object]:
    context = question.context
    return (question.prompt, context.criterion), (getattr(question, "response", ""), id(context))
