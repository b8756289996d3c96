"""A model that is asked questions, behind a cache and limits."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Self

from rmtests.core.questions import Answer, Question
from rmtests.core.text import counted
from rmtests.engine.cache import AnswerCache, ReuseRules
from rmtests.engine.engine import Engine
from rmtests.engine.keys import model_keys
from rmtests.engine.limits import Limits, can_know_cost
from rmtests.models.base import Model, Reuse
from rmtests.models.combined import leaves
from rmtests.models.main_thread import MainThread
from rmtests.reports.wording import dollars
from rmtests.results.document import UsageFields
from rmtests.run.plan import Plan

DRY_RUN = "Dry run: no call was made, no gate was decided and no result was written."


class ModelSession:
    """Nothing is loaded or opened until it is needed."""

    def __init__(
        self,
        model: Model,
        limits: Limits,
        main: MainThread | None = None,
        open_cache: Callable[[Model], AnswerCache | None] = lambda model: None,
    ) -> None:
        self.engine = Engine(model, limits, main or MainThread())
        self._open_cache = open_cache
        self._loaded = False

    @classmethod
    def of(cls, plan: Plan) -> Self:
        return cls(plan.model, plan.limits, plan.main, partial(_cache_of, plan))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        # Not in `close`: under pytest the process ends, so no later run meets the function.
        for lane in self.engine.lanes:
            if lane.cache and lane.model.dependencies:
                lane.model.dependencies.note_own_changes()

    def ask(self, questions: Iterable[Question], account: str = "") -> list[Answer]:
        """A question that gets no answer has one with an error."""
        self.start()
        return self.engine.ask(questions, account)

    def load(self) -> None:
        if not self._loaded:
            for lane in self.engine.lanes:
                self.engine.main.run(lane.model.load)
            self._loaded = True

    def open_cache(self) -> None:
        for lane in self.engine.lanes:
            lane.cache = lane.cache or self._open_cache(lane.model)

    def start(self) -> None:
        """Begin the calls, for the questions that the engine has and those to come."""
        if not self.engine.started:
            self.load()
            self.open_cache()
            self.engine.start()

    def usage(self, account: str | None = None) -> UsageFields:
        usage = self.engine.usage(account)
        return {
            "calls": usage.calls,
            "retries": usage.retries,
            "cached": usage.cached,
            "tokens": {"input": usage.input_tokens, "output": usage.output_tokens},
            "cost": usage.cost if self.engine.budget.knows_cost else None,
        }

    def notices(self) -> list[str]:
        stored = (notice for cache in self.engine.caches for notice in cache.notices)
        found = [*dict.fromkeys([*self.engine.model.notices(), *stored])]
        if estimated := self.engine.usage().estimated:
            found.append(
                "The cost is partly an estimate, because the server counted no tokens for "
                f"{counted(estimated, 'question')}."
            )
        return found

    def forecast(self) -> Iterator[str]:
        """For a dry run: the calls, tokens and cost of the questions that were submitted."""
        forecast = self.engine.forecast()
        cached = counted(self.engine.usage().cached, "answer")
        yield f"It would make {counted(forecast.calls, 'call')}, and take {cached} from the cache."
        if (tokens := forecast.likely).input:
            yield f"That is about {tokens.input:,} tokens in and {tokens.output:,} out."
        if not can_know_cost(self.engine.model):
            yield "The model's price is unknown."
        elif forecast.likely_cost:
            is_capped = math.isfinite(forecast.max_cost)
            most = f", and at most {dollars(forecast.max_cost)}" if is_capped else ""
            yield f"It would cost about {dollars(forecast.likely_cost)}{most}."
        if any(part.may_report_cost for part in leaves(self.engine.model)):
            yield "If the function calls a paid service, that cost is not known in advance."

    def close(self, *, finished: bool = False) -> None:
        """A later run may resume one that is not finished."""
        self.engine.close()
        for cache in self.engine.caches:
            cache.close(finished=finished)


def _cache_of(plan: Plan, model: Model) -> AnswerCache | None:
    settings = plan.settings
    # A training loop passes a new model under the same name at every step.
    unnamed = model.spec.function is not None and not (settings.version or settings.cache)
    if model.reuse is Reuse.NEVER or unnamed:
        return None
    rules = ReuseRules(
        model.reuse,
        versioned=settings.version is not None,
        fresh=settings.fresh,
        resume=settings.resume,
        watching_drift=bool(plan.checks.target or plan.checks.baseline),
        shard=str(plan.shard or ""),
    )
    key, old_key = model_keys(model, settings.version)
    return AnswerCache(plan.cache_folder, key, rules, model.dependencies, old_key)
