"""How fast a run may call, and how much it may spend."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, fields
from typing import NamedTuple

from rmtests.core.errors import UsageError
from rmtests.core.questions import Question
from rmtests.models.base import CallError, FatalError, Model, Reply, Tokens
from rmtests.models.combined import leaves

DEFAULT_CONCURRENCY = 32
# A 429 removes a slot and ten answers add one, so the rate settles at under one 429 in ten calls.
_SLOTS_PER_ANSWER = 0.1
# A faster answer that costs nothing gets no receipt, which would take longer to store.
_MIN_SECONDS_FOR_RECEIPT = 0.001
_SET_PRICE = "Set the model option price = {input = USD, output = USD}, per million tokens."


@dataclass(frozen=True)
class Limits:
    concurrency: int = DEFAULT_CONCURRENCY
    rpm: float | None = None
    max_calls: int | None = None
    budget: float | None = None
    # Whether the user set `concurrency`. If not, each part of a model keeps to its own default.
    concurrency_is_set: bool = False

    def concurrency_of(self, model: Model) -> int:
        default = None if self.concurrency_is_set else model.default_concurrency
        return min(filter(None, (self.concurrency, default, model.max_concurrency)))

    def allow_chunks(self, model: Model) -> bool:
        """Each answer in a chunk counts as a call, so a limit on calls or cost rules chunks out."""
        has_limit = any(limit is not None for limit in (self.rpm, self.max_calls, self.budget))
        return model.takes_chunks and self.concurrency_of(model) == 1 and not has_limit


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


class Receipt(NamedTuple):
    """What one answer took, and who gave it. The cache stores it as a list, beside the answer."""

    seconds: float
    # The server's counts, or else estimates.
    input_tokens: int
    output_tokens: int
    # As in `Reply`.
    cost: float | None
    model: str | None
    system_fingerprint: str | None


class LimitReachedError(CallError):
    """--rm-max-calls or --rm-budget allows no further call."""


def can_know_cost(model: Model) -> bool:
    """Whether it has a price, or may have a cost once its functions have answered."""
    parts = leaves(model)
    has_unpriced_server = any(part.remote and not part.price() for part in parts)
    return not has_unpriced_server and any(part.may_report_cost or part.price() for part in parts)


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
    """Counts the calls and costs of all parts of a model.

    Each call's maximum cost is reserved, so the budget is a ceiling.
    """

    def __init__(self, model: Model, limits: Limits) -> None:
        self.accounts: defaultdict[str, Usage] = defaultdict(Usage)
        self._limits = limits
        self._calls_granted = 0
        # The model and the reserved dollars of each call in flight.
        self._reserved: list[tuple[Model, float]] = []
        # The most that the calls so far can have cost.
        self.spent = 0.0
        self.has_reported_cost = False
        self._max_call_cost: dict[Model, float] = {}
        self._released = asyncio.Condition()
        self._prices = {leaf: leaf.price() for leaf in leaves(model)}
        self._can_know_cost = can_know_cost(model)
        if limits.budget is not None and not self._can_know_cost:
            unpriced = (leaf for leaf, price in self._prices.items() if leaf.remote and not price)
            named = next(unpriced, model)
            remedy = _SET_PRICE if named.remote else "Limit the run with --rm-max-calls instead."
            raise UsageError(
                f"A budget needs a price, and none is known for {named.spec.text}. {remedy}"
            )

    @property
    def knows_cost(self) -> bool:
        return self._can_know_cost and (self.has_reported_cost or any(self._prices.values()))

    def check_capped(self, model: Model, question: Question) -> None:
        if self._limits.budget is not None and model.max_tokens(question) is None:
            raise UsageError(
                "A budget needs a limit on the length of a reply, but the model option "
                "max_tokens is null. Set it to a number."
            )

    @asynccontextmanager
    async def reserve(
        self, model: Model, questions: Sequence[Question], calls: int
    ) -> AsyncIterator[None]:
        """Reserve one attempt, or raise `LimitReachedError`. Call `charge` inside the block."""
        async with self._released:
            amount = await self._wait_for_room(model, questions)
            max_calls = self._limits.max_calls
            if max_calls is not None and self._calls_granted + calls > max_calls:
                raise LimitReachedError(
                    f"--rm-max-calls {max_calls} was reached. Raise it, and rerun with --rm-resume."
                )
            self._calls_granted += calls
            self._reserved.append((model, amount))
        try:
            yield
        finally:
            async with self._released:
                self._reserved.remove((model, amount))
                self._released.notify_all()

    def charge(
        self, model: Model, account: str, question: Question, reply: Reply, seconds: float = 0.0
    ) -> Receipt | None:
        """Without a count of tokens, the budget assumes the maximum and the usage an estimate."""
        tokens, reported = reply.tokens, reply.cost or 0.0
        used = tokens or model.likely_tokens(question)
        cost = self.cost(model, used)
        usage = self.accounts[account]
        usage.estimated += tokens is None and cost > 0
        usage.input_tokens += used.input
        usage.output_tokens += used.output
        usage.cost += cost + reported
        if self._limits.budget is not None:
            worst_case = reported + self.cost(model, tokens or model.max_tokens(question))
            self.spent += worst_case
            self._max_call_cost[model] = max(self._max_call_cost.get(model, 0.0), worst_case)
        if used.input or reply.cost is not None or seconds >= _MIN_SECONDS_FOR_RECEIPT:
            return Receipt(round(seconds, 4), used.input, used.output, reply.cost, *reply.served_by)
        return None

    def check_cost_is_known(self) -> None:
        """A budget cannot be kept if the first answer of each function came without a cost."""
        if self._limits.budget is None or self.knows_cost:
            return
        if all(part in self._max_call_cost for part in self._prices if part.may_report_cost):
            raise FatalError(
                "A budget needs the cost of each call, and the function reports none. Return "
                '{"score": …, "cost": USD}, or limit the run with --rm-max-calls.'
            )

    async def _wait_for_room(self, model: Model, questions: Sequence[Question]) -> float:
        """Returns the amount to reserve."""
        budget = self._limits.budget
        if budget is None:
            return 0.0
        estimate = sum(self.cost(model, model.max_tokens(question)) for question in questions)
        while True:
            # A server may bill more than the estimate, so a model's first call runs alone.
            amount = max(estimate, len(questions) * self._max_call_cost.get(model, 0.0))
            may_go = model in self._max_call_cost or model not in dict(self._reserved)
            if may_go and self.spent + sum(held for _, held in self._reserved) + amount <= budget:
                return amount
            if not self._reserved:
                raise LimitReachedError(
                    f"The budget of ${budget:g} has no room for another call. Raise --rm-budget, "
                    "and rerun with --rm-resume."
                )
            await self._released.wait()

    def cost(self, model: Model, tokens: Tokens | None) -> float:
        price = self._prices[model]
        return price.of(tokens) if price and tokens else 0.0

    def cost_of(self, model: Model, receipt: Receipt) -> float:
        """At today's price."""
        tokens = Tokens(receipt.input_tokens, receipt.output_tokens)
        return (receipt.cost or 0.0) + self.cost(model, tokens)
