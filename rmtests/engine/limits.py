"""How fast a run may call, and how much it may spend."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question
from rmtests.models.base import CallError, Model, Tokens

DEFAULT_CONCURRENCY = 32
# A 429 takes a slot away and ten answers win it back, which settles at under one 429 in ten.
_SLOTS_PER_ANSWER = 0.1


@dataclass(frozen=True)
class Limits:
    concurrency: int = DEFAULT_CONCURRENCY
    rpm: float | None = None
    max_calls: int | None = None
    budget: float | None = None


@dataclass
class Usage:
    # Distinct questions: all, those with an answer or an error, and those from the cache.
    asked: int = 0
    settled: int = 0
    cached: int = 0
    # Attempts, with the retries among them.
    calls: int = 0
    retries: int = 0
    # Questions whose cost is an estimate, since the server gave no count of tokens.
    estimated: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0.0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*(getattr(self, f.name) + getattr(other, f.name) for f in fields(self)))


class LimitReachedError(CallError):
    pass


class RateLimiter:
    """Spaces the calls, and keeps those in flight under a limit that falls on a 429."""

    def __init__(self, limits: Limits) -> None:
        self._max_slots = limits.concurrency
        self._slots = float(limits.concurrency)
        self._in_flight = 0
        self._slot_freed = asyncio.Condition()
        self._rpm = None
        if limits.rpm:
            from aiolimiter import AsyncLimiter

            # One call per interval: providers throttle a minute's calls that come at once.
            self._rpm = AsyncLimiter(1, 60 / limits.rpm)

    @asynccontextmanager
    async def slot(self, calls: int) -> AsyncIterator[None]:
        async with self._slot_freed:
            await self._slot_freed.wait_for(lambda: self._in_flight < int(self._slots))
            self._in_flight += 1
        try:
            if self._rpm:
                for _ in range(calls):
                    await self._rpm.acquire()
            yield
        finally:
            async with self._slot_freed:
                self._in_flight -= 1
                self._slot_freed.notify(max(0, int(self._slots) - self._in_flight))

    def slow_down(self) -> None:
        self._slots = max(1.0, self._slots - 1)

    def speed_up(self) -> None:
        self._slots = min(self._max_slots, self._slots + _SLOTS_PER_ANSWER)


class Budget:
    """Counts calls and costs. Each call's maximum cost is reserved, so the budget is a ceiling."""

    def __init__(self, model: Model, limits: Limits) -> None:
        self.price = model.price()
        self.accounts: defaultdict[str, Usage] = defaultdict(Usage)
        self._model = model
        self._limits = limits
        self._calls_granted = 0
        # In dollars: the amount for each call in flight.
        self._reserved: list[float] = []
        self._spent = 0.0
        self._max_call_cost: float | None = None
        self._released = asyncio.Condition()
        if limits.budget is not None and self.price is None:
            raise UsageError(
                f"--rm-budget needs a price, and none is known for {model.spec.text}. For a judge, "
                'add "price": {"input": USD, "output": USD} a million tokens to its options. '
                "Or limit the run with --rm-max-calls."
            )

    def total(self) -> Usage:
        return sum(list(self.accounts.values()), Usage())

    def check_capped(self, question: Question) -> None:
        if self._limits.budget is not None and self._model.max_tokens(question) is None:
            raise UsageError("--rm-budget needs a cap on each reply. Set the model's max_tokens.")

    @asynccontextmanager
    async def reserve(self, questions: Sequence[Question], calls: int) -> AsyncIterator[None]:
        """Room for one attempt, or `LimitReachedError`. Charge for it before leaving the block."""
        async with self._released:
            amount = await self._wait_for_room(questions)
            max_calls = self._limits.max_calls
            if max_calls is not None and self._calls_granted + calls > max_calls:
                raise LimitReachedError(
                    f"--rm-max-calls {max_calls} was reached. Raise it, and rerun with --rm-resume."
                )
            self._calls_granted += calls
            self._reserved.append(amount)
        try:
            yield
        finally:
            async with self._released:
                self._reserved.remove(amount)
                self._released.notify_all()

    def charge(self, account: str, question: Question, tokens: Tokens | None) -> None:
        """Without a count of tokens, the budget assumes the maximum and the usage an estimate."""
        used = tokens or self._model.likely_tokens(question)
        cost = self._cost(used)
        usage = self.accounts[account]
        usage.estimated += tokens is None and cost > 0
        usage.input_tokens += used.input
        usage.output_tokens += used.output
        usage.cost += cost
        if self._limits.budget is not None:
            worst_case = self._cost(tokens or self._model.max_tokens(question))
            self._spent += worst_case
            self._max_call_cost = max(self._max_call_cost or 0.0, worst_case)

    async def _wait_for_room(self, questions: Sequence[Question]) -> float:
        """Returns the amount to reserve."""
        budget = self._limits.budget
        if budget is None:
            return 0.0
        foreseen = sum(self._cost(self._model.max_tokens(question)) for question in questions)
        while True:
            # A server may bill more than we can foresee, so the first call goes alone.
            amount = max(foreseen, self._max_call_cost or 0.0)
            may_go = self._max_call_cost is not None or not self._reserved
            if may_go and self._spent + sum(self._reserved) + amount <= budget:
                return amount
            if not self._reserved:
                raise LimitReachedError(
                    f"The budget of ${budget:g} has no room for another call. "
                    "Raise --rm-budget, or lower the model's max_tokens, and rerun with "
                    "--rm-resume."
                )
            await self._released.wait()

    def _cost(self, tokens: Tokens | None) -> float:
        return self.price.of(tokens) if self.price and tokens else 0.0
