"""Asking another model for the scores of a log's rollouts, through the engine of every run."""

import heapq
import sys
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, cast

import numpy as np

from rmtests.benchmarks.base import BenchSpec
from rmtests.benchmarks.labels import check_pointwise
from rmtests.core.errors import MissingColumnError, UsageError
from rmtests.core.questions import Answer, Question, Score, in_groups
from rmtests.core.samples import Sample
from rmtests.core.text import counted, digest
from rmtests.engine.cache import HOW_TO_RESUME
from rmtests.models.spec import ModelLike
from rmtests.rollouts.logs import progress_bar
from rmtests.rollouts.tally import Tally
from rmtests.run.config import Config
from rmtests.run.plan import Plan
from rmtests.run.session import DRY_RUN, ModelSession
from rmtests.settings import Settings

# The engine holds one chunk at a time, so memory does not grow with the log. A dry run may
# therefore count a rollout twice if two chunks hold it.
_ROLLOUTS_PER_CHUNK, _CHARACTERS_PER_CHUNK = 10_000, 50_000_000
_SECONDS_PER_PROGRESS_UPDATE = 1.0
_NO_SCORE = "The reply held no score."
_COLUMNS_OF_TRL = " TRL logs a data column only if a reward function passes it to log_extra."
_RESUME = HOW_TO_RESUME.format("--resume")
_LOG_CHANGED = "The log changed while it was read. Audit a copy of it."


def plan_model(model: ModelLike, flags: Mapping[str, Any], config: Config) -> Plan:
    """The config gives the named models and the limits, but nothing about benchmarks."""
    given = config.settings
    kept = {key: getattr(given, key) for key in ("base_url", "cache", "min_coverage", "models")}
    settings = Settings(**given.affecting("calls"), **kept, probes=["none"])
    plan = Plan(model, flags, replace(config, settings=settings), standalone=True).complete(())
    check_pointwise("The audit", plan.model.abilities)
    return plan


class Rescoring:
    """The scores of a new reward. They are there once `run` has returned."""

    def __init__(self, plan: Plan, tally: Tally) -> None:
        self._plan, self.tally, self._log = plan, tally, tally.log
        self.model, settings = plan.model.spec.text, plan.settings
        # The subsample depends on no path, and a larger one includes every smaller one.
        ranked = [
            (digest(settings.seed, g.step, g.prompt), g.places[0], g.digest, len(g.places))
            for g in tally.groups()
            if len(g.places) > 1
        ]
        if not ranked:
            raise UsageError(
                f"{self._log.name}: no group has more than one rollout, so there are no advantages "
                "to compare. Check --prompt, --step and --group."
            )
        drawn = heapq.nsmallest(settings.max_samples or len(ranked), ranked)
        # The size of each group to score, by its digest.
        self.groups = {group: size for *_, group, size in drawn}
        self._total = sum(self.groups.values())
        self.subsample = None
        if len(drawn) < len(ranked):
            self.subsample = f"{len(drawn):,} of {len(ranked):,} groups (seed {settings.seed})"
        # These two by a rollout's place. A rollout without a score has NaN.
        self.scores = np.full(len(tally), np.nan)
        # False where a function returned None, which takes the rollout out of its group, as in TRL.
        self.applies = np.ones(len(tally), bool)
        # The rollouts without a score, by the reason.
        self.failures: Counter[str] = Counter()
        self.warnings: list[str] = []
        # Why the scores cannot be trusted.
        self.problems: list[str] = []

    def dry_run(self) -> list[str]:
        with ModelSession.of(self._plan) as session:
            session.open_cache()
            for _, questions in self._checked_chunks():
                session.engine.submit(questions)
                session.engine.forget()
            groups = self.subsample or counted(len(self.groups), "group")
            size = f"The audit would score {counted(self._total, 'rollout')} in {groups}."
            return [size, *session.forecast(), *session.notices(), DRY_RUN]

    def run(self) -> None:
        with ModelSession.of(self._plan) as session:
            try:
                self._score(session)
            except KeyboardInterrupt:
                calls = counted(session.engine.usage().calls, "call")
                resume = _RESUME if session.engine.caches else ""
                print(f"Interrupted after {calls}. {resume}", file=sys.stderr)
                raise
            self.problems += self._problems(session)
            session.close(finished=not self.problems)
            self.warnings += session.notices()
            if self.problems and any(cache.needs_resume for cache in session.engine.caches):
                self.warnings.append(_RESUME)
        self.usage = session.usage()

    def _score(self, session: ModelSession) -> None:
        truncated = done = 0
        for places, questions in self._checked_chunks():
            for place, answer in zip(places, self._ask(session, questions, done), strict=True):
                self.applies[place] = answer.applies
                truncated += answer.truncated
                if answer.score is not None:
                    self.scores[place] = answer.score
                elif answer.applies:
                    self.failures[answer.error or answer.advice or _NO_SCORE] += 1
            done += len(places)
        self.failures += Counter({_LOG_CHANGED: self._total - done})
        if left_out := int((~self.applies).sum()):
            self.warnings.append(
                f"The comparison leaves out {counted(left_out, 'rollout')} for which the function "
                "returned None."
            )
        if truncated:
            self.warnings.append(f"The model's length limit cut {counted(truncated, 'rollout')}.")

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

    def _problems(self, session: ModelSession) -> Iterator[str]:
        minimum, failures = self._plan.settings.min_coverage, self.failures
        if session.engine.halt_reason:
            yield session.engine.halt_reason
        elif not (asked := self._total - int((~self.applies).sum())):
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
            hint = _COLUMNS_OF_TRL if self._log.layout.name == "TRL" else ""
            raise UsageError(f"{self._log.name}: {error}{hint}") from None
        yield from [first] if first and chunks == 1 else self._chunks()

    def _chunks(self) -> Iterator[tuple[list[int], list[Question]]]:
        """Questions with their places in the log. A model that takes groups gets whole ones."""
        takes_groups = self._plan.model.takes_groups
        # If the log scatters a group's rows, as when it is sorted by reward, their texts wait here.
        waiting: dict[int, list[tuple[int, Score]]] = {}
        places: list[int] = []
        questions: list[Question] = []
        characters = 0
        for place, group, rollout in self.tally.read_again(self.groups):
            waiting.setdefault(group, []).append((place, self._log.question(rollout)))
            if takes_groups and len(waiting[group]) < self.groups[group]:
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
