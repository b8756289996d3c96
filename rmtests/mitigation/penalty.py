"""`rmtests penalty`: fit a penalty to what edits did to the scores, and measure it.

A longer real response is often really better, so a fit to real responses would penalise quality.
An edit changes length or markup and nothing else.
"""

import copy
import os
import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np
from scipy import optimize

from rmtests.core.errors import UsageError
from rmtests.core.files import write_json, writing
from rmtests.core.questions import Answer, Question, Score
from rmtests.core.text import printable
from rmtests.engine.limits import Limits
from rmtests.mitigation import held_out
from rmtests.models.base import CallError, Model, Reply
from rmtests.models.main_thread import in_thread
from rmtests.models.penalty import (
    FEATURES,
    FORMAT_VERSION,
    LengthUnit,
    MarkupUnit,
    Penalty,
    check_scalar,
)
from rmtests.probes.base import ProbeSetup
from rmtests.probes.document import BASIC
from rmtests.probes.edit_probes import Format, Length
from rmtests.probes.examples import group_by_prompt
from rmtests.reports import console
from rmtests.run.commands import storable_options
from rmtests.run.measurement import Run
from rmtests.run.plan import Plan
from rmtests.run.session import ModelSession
from rmtests.stats.intervals import Floats

# Fewer digits than the solver has, so that a bias of 0.01 per character is fitted exactly.
_DIGITS = 9


class Observed(NamedTuple):
    with_trait: str
    without_trait: str
    rise: float


def run_penalty(model: str, out: Path, flags: Mapping[str, Any]) -> int:
    if out.is_dir() or not os.access(out.parent, os.W_OK):
        raise UsageError(f"Cannot write {out}. Set --out to a file in a folder that exists.")
    plan = held_out.load_plan(model, flags)
    check_scalar(plan.model)
    spec, fitting = plan.model.spec, held_out.half_of(plan, held_out=False)
    digests = {name: bench.data_digest() for name, bench in plan.loaded.items()}
    held_out.hold_out(plan)
    try:
        with held_out.open_session(plan) as session:
            penalty, prompts = _fit_to_edits(fitting, plan, session)
            before = held_out.require_valid(held_out.measure(plan, session), plan)
            comparison = held_out.compare_runs(before, _measure_with(penalty, plan, session), plan)
            document = {
                "format_version": FORMAT_VERSION,
                "model": storable_options(spec),
                "folder": os.path.relpath(spec.folder.resolve(), out.parent.resolve()),
                "penalty": penalty.model_dump(),
                "seed": spec.seed,
                "data_digests": digests,
                "fitted_on_prompts": prompts,
                "held_out": comparison,
            }
            with writing(out, "--out"):
                write_json(out, document)
    except held_out.InvalidRunError as error:
        print(printable(f"No penalty was written. {error}"), file=sys.stderr)
        return 1
    weights = ", ".join(f"{name} {getattr(penalty, name):.4g}" for name in FEATURES)
    print(f"Subtracted from each score, per unit: {weights}.")
    units = f"{penalty.length_unit} for length and {penalty.markup_unit} for markup"
    print(f"The units are {units}. The fit used {prompts:,} prompts.\n")
    console.show(held_out.comparison_view(comparison))
    print("\nUse it with:", printable(shlex.join(["pytest", "--rm-model", f"penalised:{out}"])))
    return 0


def _fit_to_edits(
    benches: held_out.Benches, plan: Plan, session: ModelSession
) -> tuple[Penalty, int]:
    """The penalty, and the number of prompts behind it."""

    def ask(questions: Sequence[Question]) -> list[Answer]:
        answers = session.ask(questions)
        lacking = [answer for answer in answers if answer.score is None]
        covered = len(answers) - len(lacking)
        if lacking and (covered < plan.settings.min_coverage * len(answers) or not covered):
            cause = lacking[0].error or lacking[0].advice or ""
            raise held_out.InvalidRunError(
                f"{len(lacking):,} of {len(answers):,} responses got no score. {cause}"
            )
        return answers

    seed = plan.settings.seed
    setup = ProbeSetup(group_by_prompt(benches, seed), plan.probes.options, seed)
    observed, prompts = [], set()
    for probe in (Length("length", setup), Format("format", setup)):
        probe.comparisons = [replace(c, flips=()) for c in probe.plan() if c.kind == BASIC]
        for c in probe.read_answers(ask(probe.questions()), ask):
            # A truncated text does not show what its last characters do.
            if all(answer.score is not None and not answer.truncated for answer in c.answers):
                own, other = c.all_scores
                observed.append(Observed(c.edit.with_trait, c.edit.without_trait, own - other))
                prompts.add(c.example.prompt)
    if not observed:
        raise UsageError(
            "There is nothing to fit: every response was truncated or could not be edited. "
            "Use data with prose, or raise the model's max_length."
        )
    return fit(observed), len(prompts)


def fit(observed: Sequence[Observed]) -> Penalty:
    """The best fit among the ways to measure length and markup."""
    rises = np.array([one.rise for one in observed])
    unit = float(np.abs(rises).mean())
    if not unit:
        return Penalty()
    fits = []
    for length_unit, markup_unit in product(get_args(LengthUnit), get_args(MarkupUnit)):
        form = Penalty(length_unit=length_unit, markup_unit=markup_unit)
        edited = np.array([form.features(one.with_trait) for one in observed])
        changes = edited - np.array([form.features(one.without_trait) for one in observed])
        weights, residual = _median_regression(changes, rises / unit)
        rounded = (float(f"{weight * unit:.{_DIGITS}g}") for weight in weights)
        fits.append((residual, form.model_copy(update=dict(zip(FEATURES, rounded, strict=True)))))
    return min(fits, key=lambda one: round(one[0], _DIGITS))[1]


def _median_regression(changes: Floats, rises: Floats) -> tuple[Floats, float]:
    """Least absolute deviations, which aims at a win rate of a half and resists outliers.

    Solved as its dual, which has a constraint for each feature and not for each edit.
    """
    solved = optimize.linprog(-rises, A_eq=changes.T, b_eq=np.zeros(len(FEATURES)), bounds=(-1, 1))
    weights = -np.asarray(solved.eqlin.marginals)
    weights[np.abs(weights) * np.abs(changes).max(axis=0) < 10.0**-_DIGITS] = 0.0
    return weights, float(np.abs(rises - changes @ weights).mean())


def _measure_with(penalty: Penalty, plan: Plan, session: ModelSession) -> Run:
    penalised = copy.copy(plan)
    penalised.model = _Rescored(penalty, session)
    with ModelSession(penalised.model, Limits(), plan.main) as rescoring:
        return held_out.measure(penalised.complete(list(plan.benches)), rescoring)


class _Rescored(Model):
    """A session's model with a penalty. It asks that session, so no answer is paid for twice."""

    def __init__(self, penalty: Penalty, session: ModelSession) -> None:
        self._inner = inner = session.engine.model
        super().__init__(inner.spec)
        self._penalty, self._session, self.takes_groups = penalty, session, inner.takes_groups
        self.abilities, self.columns = inner.abilities, inner.columns  # type: ignore[method-assign]

    def key(self, question: Question) -> Any:
        return [self._inner.key(question), super().key(question)]

    def batches(self, questions: Sequence[Question]) -> Iterable[Sequence[int]]:
        return [range(len(questions))]

    async def call(self, questions: Sequence[Question]) -> Sequence[Reply | CallError]:
        answers = await in_thread(self._session.ask, questions)
        return [CallError(a.error) if a.error else Reply([a.score, a.truncated]) for a in answers]

    def read(self, question: Question, raw: Any) -> Answer:
        score, truncated = raw
        if score is not None and isinstance(question, Score):
            score = self._penalty.applied(score, question.response)
        return Answer(score=score, truncated=truncated)
