"""A mitigation learns from half of the prompts, and ordinary runs measure it on the other half."""

import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from rmtests.core.errors import UsageError
from rmtests.core.samples import Labels, Sample
from rmtests.core.text import printable
from rmtests.probes.catalogue import probe_class
from rmtests.probes.examples import is_held_out
from rmtests.reports import console, wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import Block, Note, TableView
from rmtests.results.comparison import Side, compare
from rmtests.run.benches import BenchPlan
from rmtests.run.config import find_config
from rmtests.run.measurement import Run
from rmtests.run.plan import Plan
from rmtests.run.runner import Runner, all_items
from rmtests.run.session import ModelSession
from rmtests.settings import Settings
from rmtests.stats.regression import Rules

_MIN_PROMPTS = 8
_SECONDS_BETWEEN_LINES = 20
# The fields of a probe's result that a penalty's file keeps.
_PROBE_FIELDS = ("win_rate", "interval", "effect", "p_value", "verdict", "valid_samples")

Benches = Mapping[str, Sequence[Sample]]


class InvalidRunError(Exception):
    """Too many answers are missing. The command exits with 1."""


def half(benches: Benches, *, held_out: bool) -> Benches:
    """The samples of that half that have pairs or labels."""

    def belongs(sample: Sample) -> bool:
        has_sides = isinstance(sample.target, Labels) or bool(sample.chosen and sample.rejected)
        return has_sides and is_held_out(sample.prompt) == held_out

    return {name: list(filter(belongs, samples)) for name, samples in benches.items()}


def count_prompts(benches: Benches) -> int:
    return len({sample.prompt for samples in benches.values() for sample in samples})


def load_plan(model: str, flags: Mapping[str, Any]) -> Plan:
    """A plan with its data. It takes models, data and limits from the config, but no gates."""
    config = find_config()
    given = config.settings
    settings = replace(
        Settings(**given.affecting("questions", "calls")),
        version=None,
        min_coverage=given.min_coverage,
        models=given.models,
        bench=given.bench,
        probe=given.probe | {"shrink_calls": 0},
    )
    plan = Plan(model, flags, replace(config, settings=settings), standalone=True)
    for name in plan.choice.default_names():
        plan.load_bench(name)
    return plan


def half_of(plan: Plan, *, held_out: bool) -> Benches:
    drawn = {name: bench.draw.samples for name, bench in plan.loaded.items()}
    found = half(drawn, held_out=held_out)
    if (prompts := count_prompts(found)) < _MIN_PROMPTS:
        raise UsageError(
            f"The {'held-out' if held_out else 'training'} half of the data has only {prompts} "
            f"prompts with pairs or labels, and needs at least {_MIN_PROMPTS}. Use more data."
        )
    return found


def hold_out(plan: Plan) -> Plan:
    """Complete the plan, on the held-out half of its data."""
    for name, samples in half_of(plan, held_out=True).items():
        bench = plan.loaded.pop(name)
        if samples:
            draw = replace(bench.draw, samples=list(samples))
            plan.loaded[name] = BenchPlan(bench.benchmark, draw, None, plan.model)
    if (probes := plan.settings.probes) and not plan.model.abilities.compares:
        # `export` prints the probes of a judge's run, and the retrained model may only score.
        possible = [name for name in probes if not probe_class(name).needs_pairwise_judge]
        plan.settings = replace(plan.settings, probes=possible)
    return plan.complete(list(plan.loaded))


@contextmanager
def open_session(plan: Plan) -> Iterator[ModelSession]:
    """A session that prints its progress. If it ends with an error, a rerun can resume it."""
    ended = threading.Event()

    def print_progress() -> None:
        while not ended.wait(_SECONDS_BETWEEN_LINES):
            usage = session.engine.usage()
            print(f"{usage.settled:,}/{usage.asked:,} answers", file=sys.stderr)

    with ModelSession.of(plan) as session:
        threading.Thread(target=print_progress, daemon=True).start()
        try:
            yield session
        finally:
            ended.set()
        session.close(finished=True)


def measure(plan: Plan, session: ModelSession) -> Run:
    runner = Runner(plan, session, all_items(plan))
    return runner.measure(runner.wait_for_all(), session.engine.halt_reason)


def require_valid(run: Run, plan: Plan) -> Run:
    problems = run.invalid_because(plan.settings.min_coverage)
    probes = run.bias["probes"].values() if run.bias else ()
    # An ordinary run stays valid if a probe lacks answers, but here the probes are the result.
    problems += [p["reason"] for p in probes if p["missing"] and p["verdict"] == "not_measured"]
    if problems:
        raise InvalidRunError(problems[0])
    return run


def compare_runs(before: Run, after: Run, plan: Plan) -> dict[str, Any]:
    """The probes side by side, and the paired change of each overall accuracy."""
    old, new = (dict(run.bias["probes"]) if run.bias else {} for run in (before, after))
    comparison = compare(Side("OLD", before.snapshots), Side("NEW", after.snapshots), Rules())
    return {
        "prompts": count_prompts({name: each.draw.samples for name, each in plan.benches.items()}),
        "probes": {
            name: {"before": _brief(old[name]), "after": _brief(new[name])}
            for name in old
            if name in new
        },
        "accuracy": {
            f"{bench}.{metric['name']}": {
                "before": metric["baseline"],
                "after": metric["value"],
                "change": metric["change"],
                "interval": metric["interval"],
                "prompts": metric["prompts"],
            }
            for bench, compared in comparison["benchmarks"].items()
            for metric in compared["figures"]
            if metric["share"] and metric["scope_kind"] == "overall" and metric["interval"]
        },
    }


def _brief(result: Mapping[str, Any]) -> dict[str, Any]:
    brief = {field: result[field] for field in _PROBE_FIELDS}
    if "loss_rate" in result:
        return brief | {"loss_rate": result["loss_rate"], "interval": result["flip_interval"]}
    return brief


def comparison_view(comparison: Mapping[str, Any]) -> list[Block]:
    def entries(probe: Mapping[str, Any]) -> list[str]:
        verdict = probe["verdict"].replace("_", " ")
        rate = wording.number(probe.get("loss_rate", probe["win_rate"]))
        rate = f"loses {rate}" if "loss_rate" in probe else rate
        return [rate, wording.interval(probe["interval"]), verdict]

    probes = [
        [name, *entries(sides["before"]), *entries(sides["after"])]
        for name, sides in comparison["probes"].items()
    ]
    accuracy = [
        [
            name,
            wording.number(one["before"]),
            wording.number(one["after"]),
            wording.change(one["change"]),
            " to ".join(map(wording.change, one["interval"])),
            f"{one['prompts']:,}",
        ]
        for name, one in comparison["accuracy"].items()
    ]
    side = [INTERVAL, "verdict"]
    return [
        Note(f"On {comparison['prompts']:,} held-out prompts"),
        TableView(["win rate, %", "before", *side, "after", *side], probes),
        TableView(["accuracy, %", "before", "after", "change", INTERVAL, "prompts"], accuracy),
    ]


def run_remeasure(old: str, new: str, flags: Mapping[str, Any]) -> int:
    # Both are checked before either is asked.
    plans = [hold_out(load_plan(model, flags)) for model in (old, new)]
    runs = []
    for plan in plans:
        try:
            with open_session(plan) as session:
                runs.append(require_valid(measure(plan, session), plan))
        except InvalidRunError as error:
            print(printable(f"{plan.model.spec.text}: {error}"), file=sys.stderr)
            return 1
    console.show(comparison_view(compare_runs(runs[0], runs[1], plans[0])))
    return 0
