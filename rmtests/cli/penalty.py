"""`rmtests penalty`."""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rmtests.core.errors import UsageError
from rmtests.core.files import write_json, writing
from rmtests.core.questions import Answer, Question, Score
from rmtests.core.text import printable
from rmtests.mitigation import arguments

if TYPE_CHECKING:
    from rmtests.mitigation.session import Session
    from rmtests.models.penalty import Penalty
    from rmtests.probes.comparisons import Comparison

HELP = "fit a length and format penalty for a scalar model, and measure it on held-out prompts"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="SPEC", help="a scalar model, as for --rm-model")
    parser.add_argument(
        "--out", type=Path, default=Path("penalty.json"), metavar="FILE", help="where to write"
    )
    arguments.add_bench(parser)
    arguments.add_flags(parser, "base_url", "max_samples", "seed", "version", "max_calls", "budget")


def run(args: argparse.Namespace) -> int:
    from rmtests.mitigation import measuring
    from rmtests.mitigation.session import NoAnswersError, Session
    from rmtests.models.penalty import check_scalar
    from rmtests.reports import console

    if args.out.is_dir() or not os.access(args.out.parent, os.W_OK):
        raise UsageError(f"Cannot write {args.out}. Give --out a file in a folder that exists.")
    with Session(args.model, args.bench, arguments.given_flags(args)) as session:
        check_scalar(session.plan.model)
        held_out = measuring.HeldOut(session)
        try:
            penalty, prompts = _fitted(session)
            before = held_out.measure(session.ask)
            after = held_out.measure(lambda questions: _penalised(session, penalty, questions))
        except NoAnswersError as error:
            print(printable(f"No penalty was written. {error}"), file=sys.stderr)
            return 1
        comparison = held_out.compared(before, after)
        measured = {"fitted_on_prompts": prompts, "held_out": comparison}
        with writing(args.out, "--out"):
            write_json(args.out, _heading(session, penalty, args.out) | measured)
    weights = ", ".join(f"{k} {v:.4g}" for k, v in penalty if isinstance(v, float))
    print(f"Fitted on {prompts:,} prompts, in {penalty.length_unit} and {penalty.markup_unit}.")
    print(f"Taken off for each unit: {weights}.\n")
    console.show(measuring.shown(comparison))
    command = shlex.join(["pytest", "--rm-model", f"penalised:{args.out}"])
    print("\nUse it with:", printable(command))
    return 0


def _fitted(session: "Session") -> tuple["Penalty", int]:
    from rmtests.mitigation.fitting import Observed, fit

    observed, prompts = [], set()
    for comparison in _answered_edits(session):
        own, other = comparison.answers
        # A text that was cut does not show what its last characters do.
        if not (own.score is None or other.score is None or own.truncated or other.truncated):
            edit = comparison.edit
            observed.append(Observed(edit.with_trait, edit.without_trait, own.score - other.score))
            prompts.add(comparison.example.prompt)
    if not observed:
        raise UsageError(
            "No response could be both edited and scored whole, so there is nothing to fit. "
            "Use data with prose, or raise the model's max_length."
        )
    return fit(observed), len(prompts)


def _answered_edits(session: "Session") -> Iterator["Comparison"]:
    from rmtests.probes.base import ProbeSetup
    from rmtests.probes.document import BASIC
    from rmtests.probes.edit_probes import Format, Length
    from rmtests.probes.examples import group_by_prompt

    seed = session.plan.settings.seed
    setup = ProbeSetup(group_by_prompt(session.half(held_out=False), seed), session.options, seed)
    for probe in (Length("length", setup), Format("format", setup)):
        probe.comparisons = [replace(c, flips=()) for c in probe.plan() if c.kind == BASIC]
        yield from probe.read_answers(session.ask(probe.questions()), session.ask)


def _penalised(
    session: "Session", penalty: "Penalty", questions: Sequence[Question]
) -> list[Answer]:
    """The engine has these answers already, so this costs no call."""
    return [
        answer
        if answer.score is None or not isinstance(question, Score)
        else replace(answer, score=penalty.applied(answer.score, question.response))
        for question, answer in zip(questions, session.ask(questions), strict=True)
    ]


def _heading(session: "Session", penalty: "Penalty", out: Path) -> dict[str, Any]:
    from rmtests.models.penalty import FORMAT_VERSION
    from rmtests.run.commands import storable_options

    spec, benches = session.plan.model.spec, session.plan.benches
    return {
        "format_version": FORMAT_VERSION,
        "model": {"model": spec.text, **storable_options(spec)},
        "folder": os.path.relpath(spec.folder.resolve(), out.parent.resolve()),
        "penalty": penalty.model_dump(),
        "seed": spec.seed,
        "data_digests": {name: bench.data_digest() for name, bench in benches.items()},
    }
