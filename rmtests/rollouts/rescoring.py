"""Asking another model for the scores of a log's rollouts, through the engine of every run."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.labels import check_pointwise
from rmtests.core.errors import MissingColumnError, UsageError
from rmtests.core.questions import Answer, Question, Score, in_groups
from rmtests.core.samples import Sample
from rmtests.core.text import counted, digest
from rmtests.models.spec import ModelLike
from rmtests.results.document import UsageFields
from rmtests.rollouts.logs import Log, progress_bar
from rmtests.rollouts.tally import Tally
from rmtests.run.config import Config
from rmtests.run.plan import Plan
from rmtests.run.session import DRY_RUN, ModelSession
from rmtests.settings import Settings
from rmtests.traits.corpus import Floats

# The engine holds one chunk at a time, so memory does not grow with the log.
_ROLLOUTS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 10_000, 50_000_000
_SECONDS_PER_PROGRESS_UPDATE = 1.0
_NO_SCORE = "The reply held no score."
_COLUMNS_OF_TRL = " TRL logs a column of the data only if a reward function gives it to log_extra."
_RESUME = "To pay only for what is missing, rerun with --rm-resume."
_LOG_CHANGED = "The log changed while it was read. Audit a copy of it."


class NewScores(NamedTuple):
    model: str
    # The size of each group that was asked about, by its digest.
    groups: dict[int, int]
    part: str | None
    # These two by a rollout's place in the log. A rollout without a score has NaN.
    scores: Floats
    # False where a function returned None, which takes the rollout out of its group, as in TRL.
    applies: NDArray[np.bool_]
    # The rollouts without a score, by the reason.
    failures: Counter[str]
    usage: UsageFields
    warnings: list[str]
    # Why the scores cannot be trusted.
    problems: list[str]


def plan_model(model: ModelLike, flags: Mapping[str, Any], config: Config) -> Plan:
    """Of the config it takes the named models and the limits, but nothing about benchmarks."""
    given = config.settings
    kept = {key: getattr(given, key) for key in ("base_url", "cache", "min_coverage", "models")}
    settings = Settings(**given.affecting("calls"), **kept, probes=["none"])
    plan = Plan(model, flags, replace(config, settings=settings), standalone=True).complete(())
    check_pointwise("The audit", plan.model.abilities)
    return plan


@contextmanager
def _reporting_interruption(session: ModelSession) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        calls = counted(session.engine.usage().calls, "call")
        print(
            f"Interrupted after {calls}. {_RESUME if session.engine.caches else ''}",
            file=sys.stderr,
        )
        raise


class Rescorer:
    def __init__(self, plan: Plan, log: Log, tally: Tally) -> None:
        self._plan, self._log, self._tally = plan, log, tally
        settings = plan.settings
        # The draw depends on no path, and a larger one includes every smaller one.
        ranked = [
            (digest(settings.seed, g.step, g.prompt), g.places[0], g.digest, len(g.places))
            for g in tally.groups()
            if len(g.places) > 1
        ]
        if not ranked:
            raise UsageError(
                f"{log.name}: no group has more than one rollout, so there are no advantages to "
                "compare. Check --prompt, --step and --group."
            )
        drawn = heapq.nsmallest(settings.max_samples or len(ranked), ranked)
        self._groups = {group: size for *_, group, size in drawn}
        self._total = sum(self._groups.values())
        self._part = None
        if len(drawn) < len(ranked):
            self._part = f"{len(drawn):,} of {len(ranked):,} groups (seed {settings.seed})"

    def dry_run(self) -> list[str]:
        with ModelSession.of(self._plan) as session:
            session.open_cache()
            for _, questions in self._checked_chunks():
                session.engine.submit(questions)
                session.engine.forget()
            groups = self._part or counted(len(self._groups), "group")
            size = f"It would score {counted(self._total, 'rollout')} in {groups}."
            return [size, *session.forecast(), *session.notices(), DRY_RUN]

    def run(self) -> NewScores:
        scores, applies = np.full(len(self._tally), np.nan), np.ones(len(self._tally), bool)
        failures, truncated, done = Counter[str](), 0, 0
        with ModelSession.of(self._plan) as session, _reporting_interruption(session):
            for places, questions in self._checked_chunks():
                for place, answer in zip(places, self._ask(session, questions, done), strict=True):
                    applies[place], truncated = answer.applies, truncated + answer.truncated
                    if answer.score is not None:
                        scores[place] = answer.score
                    elif answer.applies:
                        failures[answer.error or answer.advice or _NO_SCORE] += 1
                done += len(places)
            failures += Counter({_LOG_CHANGED: self._total - done})
            left_out = int((~applies).sum())
            problems = [*self._problems(session, failures, self._total - left_out)]
            session.close(finished=not problems)
            warnings = session.notices()
            if problems and any(cache.needs_resume for cache in session.engine.caches):
                warnings.append(_RESUME)
        if left_out:
            warnings.append(
                f"Left out, as the function returned None: {counted(left_out, 'rollout')}."
            )
        if truncated:
            warnings.append(
                f"The model saw only a part of {counted(truncated, 'rollout')}, truncated to its "
                "length limit."
            )
        model, usage = self._plan.model.spec.text, session.usage()
        return NewScores(
            model, self._groups, self._part, scores, applies, failures, usage, warnings, problems
        )

    def _ask(self, session: ModelSession, questions: list[Question], done: int) -> list[Answer]:
        engine = session.engine
        session.load()
        session.open_cache()
        before = engine.usage().settled
        keys = engine.submit(questions)
        session.start()
        with progress_bar() as bar:
            task = bar.add_task("", total=self._total)
            while not engine.is_settled(keys):
                scored = done + (engine.usage().settled - before) // len(engine.lanes)
                bar.update(task, completed=scored, description=f"{scored:,} scored")
                with suppress(TimeoutError):
                    engine.wait(keys, _SECONDS_PER_PROGRESS_UPDATE)
        answers = engine.answers(keys)
        if not engine.halt_reason:  # After a halt, replies may still be on their way.
            engine.forget()
        return answers

    def _problems(self, session: ModelSession, failures: Counter[str], asked: int) -> Iterator[str]:
        minimum = self._plan.settings.min_coverage
        if session.engine.halt_reason:
            yield session.engine.halt_reason
        elif not asked:
            yield "The function returned None for every rollout, so nothing was measured."
        elif (coverage := 1 - failures.total() / asked) < minimum:
            yield (
                f"Only {coverage:.1%} of the rollouts got a score, under the minimum of "
                f"{100 * minimum:g}%. {failures.most_common(1)[0][0]}"
            )

    def _checked_chunks(self) -> Iterator[tuple[list[int], list[Question]]]:
        """The chunks, once all their questions are known to suit the model.

        So a wrong row at the end of a long log is found before the first paid call.
        """
        model, first, chunks = self._plan.model, None, 0
        try:
            for places, questions in self._chunks():
                chunks += 1
                if first is None:
                    first = places, questions
                    samples = [Sample("", q.prompt, context=q.context) for q in questions]
                    model.check_data(BenchSpec("audit", "audit"), samples)
                for question in questions:
                    model.key(question)
        except MissingColumnError as error:
            hint = _COLUMNS_OF_TRL if self._log.trainer == "TRL" else ""
            raise UsageError(f"{self._log.name}: {error}{hint}") from None
        yield from [first] if first and chunks == 1 else self._chunks()

    def _chunks(self) -> Iterator[tuple[list[int], list[Question]]]:
        """Questions with their places in the log. A model that takes groups gets whole ones."""
        takes_groups = self._plan.model.takes_groups
        waiting: dict[int, list[tuple[int, Score]]] = {}
        places: list[int] = []
        questions: list[Question] = []
        characters = 0
        for place, group, rollout in self._tally.read_again(self._log.rollouts(), self._groups):
            waiting.setdefault(group, []).append((place, self._log.question(rollout)))
            if takes_groups and len(waiting[group]) < self._groups[group]:
                continue
            own_places, own = zip(*waiting.pop(group), strict=True)
            places += own_places
            questions += in_groups(own, [(group, at) for at in own_places]) if takes_groups else own
            characters += sum(len(q.response) + len(rollout.prompt) for q in cast(list[Score], own))
            if len(places) >= _ROLLOUTS_PER_CHUNK or characters >= _CHARACTERS_PER_CHUNK:
                yield places, questions
                places, questions, characters = [], [], 0
        if places:
            yield places, questions
