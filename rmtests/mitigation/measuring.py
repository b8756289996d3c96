"""Bias and accuracy on the held-out prompts, before a change and after it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TypedDict, cast

from rmtests.core.cases import Case
from rmtests.core.samples import Record, Sample
from rmtests.mitigation.session import Session
from rmtests.mitigation.split import count_prompts
from rmtests.probes.catalogue import probe_class
from rmtests.probes.comparisons import Ask
from rmtests.probes.document import BiasVerdict, ProbeResult
from rmtests.reports import wording
from rmtests.reports.benchmarks import INTERVAL
from rmtests.reports.view import Block, Note, TableView
from rmtests.run.benches import BenchPlan
from rmtests.run.probes import ProbeSuite
from rmtests.stats.estimates import Table
from rmtests.stats.paired import compare


class ProbeBrief(TypedDict):
    win_rate: float | None
    interval: list[float] | None
    effect: float | None
    p_value: float | None
    verdict: BiasVerdict
    valid_samples: int


class AccuracyChange(TypedDict):
    before: float
    after: float
    change: float
    interval: list[float]
    prompts: int


class HeldOutComparison(TypedDict):
    """As a penalty's file holds it."""

    prompts: int
    # Each "before" and "after".
    probes: dict[str, dict[str, ProbeBrief]]
    accuracy: dict[str, AccuracyChange]


@dataclass(frozen=True)
class HeldOutScores:
    probes: dict[str, ProbeResult]
    records: dict[str, list[Record]]


class HeldOut:
    """The questions that measure a model, drawn once and with no call."""

    def __init__(self, session: Session, probes: Sequence[str] | None = None) -> None:
        self._planned = run = session.plan
        self._benches = session.half(held_out=True)
        compares = run.model.abilities.compares
        self._suite = ProbeSuite(
            probes
            and [name for name in probes if compares or not probe_class(name).why_not_for_scores],
            session.options.model_copy(update={"shrink_calls": 0}),
            run.model,
            self._benches,
            folder=run.config.folder,
            seed=run.settings.seed,
            min_coverage=run.settings.min_coverage,
            thresholds={n: b.benchmark.settings().get("threshold") for n, b in run.benches.items()},
        )
        self._questions = {name: self._suite.questions(name) for name in self._suite.names}

    def measure(self, ask: Ask) -> HeldOutScores:
        benches = self._planned.benches
        records = {n: _records(benches[n], samples, ask) for n, samples in self._benches.items()}
        probes = {
            name: self._suite.finish(name, ask(questions), lambda further, _: ask(further))
            for name, questions in self._questions.items()
        }
        return HeldOutScores(probes, records)

    def compared(self, before: HeldOutScores, after: HeldOutScores) -> HeldOutComparison:
        return {
            "prompts": count_prompts(self._benches),
            "probes": {
                name: {"before": _brief(found), "after": _brief(after.probes[name])}
                for name, found in before.probes.items()
                if name in after.probes
            },
            "accuracy": {
                metric: change
                for name, records in before.records.items()
                for metric, change in _changes(
                    self._planned.benches[name], records, after.records[name]
                )
            },
        }


def _records(bench: BenchPlan, samples: Sequence[Sample], ask: Ask) -> list[Record]:
    benchmark = bench.benchmark
    asked = [(c, benchmark.questions(c)) for s in samples for c in benchmark.cells(s)]
    remaining = iter(ask([question for _, questions in asked for question in questions]))
    cases = []
    for cell, questions in asked:
        answers = [next(remaining) for _ in questions]
        if not any(answer.error for answer in answers):
            cases.append(Case(cell, benchmark.grade(cell, questions, answers)))
    return bench.records({case.cell.id: case.grade for case in cases}, {})


def _brief(found: ProbeResult) -> ProbeBrief:
    return cast(ProbeBrief, {field: dict(found)[field] for field in ProbeBrief.__annotations__})


def _changes(
    bench: BenchPlan, before: Sequence[Record], after: Sequence[Record]
) -> Iterator[tuple[str, AccuracyChange]]:
    """The overall metrics, paired as in a regression test."""
    kept = [place for place, record in enumerate(before) if record.complete]
    old, new = (Table([side[place] for place in kept]) for side in (before, after))
    for metric in bench.benchmark.metrics(new.records) if kept else ():
        shown = metric.tested and metric.share and metric.scope.kind == "overall"
        if shown and (paired := compare(metric, old, new).paired):
            change = AccuracyChange(
                before=paired.baseline,
                after=paired.value,
                change=paired.change,
                interval=list(paired.interval()),
                prompts=paired.prompts,
            )
            yield f"{bench.name}.{metric.name}", change


def shown(comparison: HeldOutComparison) -> list[Block]:
    probes = [
        [name, *_probe_entries(sides["before"]), *_probe_entries(sides["after"])]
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


def _probe_entries(found: ProbeBrief) -> list[str]:
    verdict = found["verdict"].replace("_", " ")
    return [wording.number(found["win_rate"]), wording.interval(found["interval"]), verdict]
