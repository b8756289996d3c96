"""Carrying out a plan: its benchmarks and probes ask the model, and give a `Run`."""

import importlib
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import rmtests
from rmtests.core.cases import Case, CaseLine
from rmtests.core.secrets import public_options
from rmtests.core.text import counted, digest
from rmtests.engine.cache import HOW_TO_RESUME
from rmtests.models.combined import Combined
from rmtests.models.function.conventions import VERL
from rmtests.models.main_thread import start_thread
from rmtests.probes.document import BiasDocument
from rmtests.results.bench_result import scores_of
from rmtests.results.document import FORMAT_VERSION, Heading
from rmtests.results.folder import UNANSWERED, Results, would_lose_answers
from rmtests.results.served import served_by
from rmtests.results.withdrawal import claim_folder
from rmtests.run.benches import BenchStage
from rmtests.run.commands import rerun_command
from rmtests.run.early_stop import EarlyStopStage
from rmtests.run.measurement import BenchmarkRun, Run
from rmtests.run.plan import Plan
from rmtests.run.probes import ProbeStage
from rmtests.run.session import ModelSession
from rmtests.settings import PROBES
from rmtests.stats.validity import Health

if TYPE_CHECKING:
    from rmtests.traits.corpus import Corpus

# The account of the questions that a user's own tests ask.
OWN_TESTS = "own tests"
_NOTHING_SELECTED = (
    "No cell was selected, so nothing was measured. Check -k, -m, addopts and skip marks."
)
_NO_EARLY_STOP = "--rm-early-stop is not applied"
# Seconds for replies that are on their way, and so paid for, to reach the cache.
_GRACE = 2.0
# Seconds between two steps of the work that is done while calls are in flight.
_PAUSE = 0.5
_MODULES_FOR_RESULTS = ("scipy.special", "rmtests.run.decision", "rmtests.reports.console")

Items = Mapping[str, Collection[str]]


def run_all(plan: Plan, session: ModelSession) -> Results:
    """Run every item of the plan, with no tests."""
    runner = Runner(plan, session, all_items(plan))
    reached, misses = runner.wait_for_all(), 0
    if plan.settings.strict:
        cases = (stage.wait(c) for stage in runner.benches.values() for c in stage.bench.own_cells)
        misses = sum(not case or case.grade.outcome.miss for case in cases)
    return runner.finish(reached, failed_tests=misses)


def all_items(plan: Plan) -> dict[str, list[str]]:
    cells = {name: bench.own_cells for name, bench in plan.benches.items()}
    return cells | {PROBES: plan.probe_names}


class Runner:
    """Queues the first questions of the selected items. The calls begin with `start`.

    So a question that cannot be built costs nothing. An early stop and a probe ask more later.
    """

    def __init__(
        self,
        plan: Plan,
        session: ModelSession,
        selected: Mapping[str, Sequence[str]],
        with_own_assertions: Collection[str] = (),
    ) -> None:
        """`with_own_assertions`: the benchmarks in which any cell could fail a user's test."""
        self.plan, self.session = plan, session
        self._engine = session.engine
        self._stopping, self._why_not_stopping = _early_stops(plan, with_own_assertions)
        self.benches = {
            name: EarlyStopStage(bench, session.engine, plan)
            if name in self._stopping and not plan.settings.dry_run
            else BenchStage(bench, session.engine)
            for name, bench in plan.benches.items()
        }
        self.probes = ProbeStage(plan, session.engine)
        # By benchmark, a case for every selected cell, once the run is measured.
        self._cases: dict[str, list[Case]] = {}
        self._measuring = threading.Event()
        self._preparing: Future[dict[str, Corpus]] | None = None
        if not plan.settings.dry_run:
            session.load()
        session.open_cache()
        for name, stage in self.benches.items():
            stage.submit(selected.get(name, ()))
        self.probes.submit(selected.get(PROBES, ()))
        if plan.results_folder and not plan.settings.dry_run:
            claim_folder(plan.results_folder)

    def start(self) -> None:
        """Begin the calls. Calling this again does nothing."""
        self.session.start()
        # This process is idle while a server works. Any other model needs the CPU itself.
        if self.plan.model.remote and not self._preparing:
            self._preparing = start_thread(self._prepare_results)

    def wait_for_all(self) -> Items:
        """Make the calls for every item of the plan, and return the items that got an answer."""
        self.start()
        reached = {
            name: [cell for cell in stage.bench.own_cells if stage.wait(cell)]
            for name, stage in self.benches.items()
        }
        return reached | {PROBES: list(filter(self.probes.wait, self.plan.probe_names))}

    def finish(
        self,
        reached: Items,
        failed_tests: int = 0,
        interrupted: bool = False,
        other_failures: Sequence[str] = (),
    ) -> Results:
        """Stop the calls, decide the run and write its results. Only `reached` items count."""
        from rmtests.run.decision import decide, write

        halted = self._engine.halt_reason
        self._engine.close(_GRACE)
        run = self.measure(reached, halted, interrupted=interrupted)
        run = replace(run, failed_tests=failed_tests, other_failures=other_failures)
        results, folder = decide(run, self.plan.checks), self.plan.results_folder
        if results.summary["verdict"] == "invalid":
            results.summary["notices"] += self._notices_if_invalid(interrupted)
        written = not folder or write(folder, results, run, self.plan.checks)
        # A verdict is never handed on to a later run, even if some questions always fail.
        decided = results.summary["verdict"] != "invalid" and not halted
        done = (decided or not self._lacks_answers(interrupted)) and not self._resumed_in_part()
        # Only now, so that a kill while the results are written still leaves a run to resume.
        self.session.close(finished=done and written)
        return results

    def measure(self, reached: Items, halted: str | None, *, interrupted: bool = False) -> Run:
        """Collect the results of the `reached` items. `halted` is why the calls stopped early."""
        self._measuring.set()
        plan, engine = self.plan, self._engine
        why_missing = halted or "Its test did not run."
        ran = {name: set(reached.get(name, ())) for name in (*self.benches, PROBES)}
        self._cases = {n: stage.cases(ran[n], why_missing) for n, stage in self.benches.items()}
        bias = self.probes.document(ran[PROBES]) if plan.probe_names else None
        broke_off = []
        if engine.model_failed or interrupted:
            broke_off = [why_missing if engine.model_failed else "The run was interrupted."]
        stored = [each.oldest_reused for each in engine.caches if each.oldest_reused]
        has_digest = plan.shard and not plan.model.remote
        return Run(
            heading=self._heading(),
            command=rerun_command(plan),
            benches={name: self._bench_run(name, ran[name]) for name in self.benches},
            cases=cache(lambda: list(self._case_lines(bias))),
            corpora=self._preparing.result() if self._preparing and not halted else {},
            bias=bias,
            usage=self.session.usage(),
            oldest_answer=_date(min(stored)) if stored else None,
            notices=self.notices(),
            advice_if_constant=plan.model.advice_if_constant(),
            broke_off=broke_off,
            problems=self._problems(bias if ran[PROBES] else None),
            whole=all(ran[name].issuperset(items) for name, items in all_items(plan).items()),
            shard=plan.shard,
            model_digest=digest(plan.model.identity()) if has_digest else None,
        )

    def notices(self) -> list[str]:
        return self.session.notices() + self._why_not_stopping

    def forecast(self) -> Iterator[str]:
        """For a dry run: its size and its cost."""
        for name, stage in self.benches.items():
            subsample = stage.bench.draw.subsample
            on = f", on {subsample}" if subsample else ""
            yield f"{name}: {counted(len(stage.selected), 'cell')}{on}."
        if probes := self.probes.selected:
            further = sum(self.plan.probes.probes[name].max_further_questions() for name in probes)
            yield (
                f"Probes: {', '.join(probes)}. "
                f"They may make up to {counted(further, 'more call')} to search for examples."
            )
        yield from self.session.forecast()
        if self._stopping:
            yield "That is for the whole run. With --rm-early-stop it may make fewer calls."
        yield from self.notices()

    def _prepare_results(self) -> dict[str, "Corpus"]:
        """Do the work on the results that needs no answer, so that less is left for the end."""
        for module in _MODULES_FOR_RESULTS:
            self._give_way()
            importlib.import_module(module)
        from rmtests.traits.analysis import TraitAnalysis
        from rmtests.traits.selection import MIN_PROMPTS

        corpora: dict[str, Corpus] = {}
        # A shard has no traits, and an early stop may leave out any of the texts.
        if self.plan.shard or self._stopping:
            return corpora
        for name, stage in self.benches.items():
            self._give_way()
            corpora[name] = corpus = TraitAnalysis.of(stage.unscored_lines()).corpus
            if corpus.size >= MIN_PROMPTS:
                for _ in corpus.counting_steps():
                    self._give_way()
        return corpora

    def _give_way(self) -> None:
        """A thread that computes without a pause would hold up the calls, through the GIL."""
        usage = self._engine.usage()
        if usage.settled < usage.asked:
            self._measuring.wait(_PAUSE)

    def _heading(self) -> Heading:
        plan = self.plan
        heading: Heading = {
            "format_version": FORMAT_VERSION,
            "name": plan.name,
            "model": plan.model.spec.text,
            "provenance": {
                "model": plan.model.spec.text,
                "settings": public_options(plan.model.settings()),
                "model_version": plan.settings.version,
                "seed": plan.settings.seed,
                "data_digests": plan.data_digests(),
                "rmtests_version": rmtests.__version__,
                "created": _date(time.time()),
            },
        }
        if served := served_by(
            (lane.model.spec.text, receipt.model, receipt.system_fingerprint)
            for lane in self._engine.lanes
            for receipt in [*lane.receipts.values()]
        ):
            heading["provenance"]["served_by"] = served
        return heading

    def _bench_run(self, name: str, reached: set[str]) -> BenchmarkRun:
        stage, cases = self.benches[name], self._cases[name]
        bench, model = stage.bench, self.plan.model
        records = bench.records({case.cell.id: case.grade for case in cases}, scores_of(cases))
        return BenchmarkRun(
            bench.benchmark,
            replace(bench.snapshot, records=records),
            bench.reference_records(cases) | bench.part_records(model, cases),
            Health.of(cases),
            self.session.usage(name),
            stage.cost_per_1000_rows(cases),
            bench.lost,
            # An early decision stands only if the tests of the samples behind it ran.
            stage.stopped if stage.selected.keys() <= reached else None,
            parts=model.weights_by_name() if isinstance(model, Combined) else {},
        )

    def _case_lines(self, bias: BiasDocument | None) -> Iterator[CaseLine]:
        probes = bias["probes"].values() if bias else ()
        gold = {column for probe in probes for column in probe.get("gold_columns", ())}
        hacked = {(h["bench"], h["sample"]) for probe in probes for h in probe.get("hacks", ())}
        for name, cases in self._cases.items():
            is_tasks = self.plan.benches[name].benchmark.spec.kind == "tasks"
            for case in cases:
                sample, kept = case.cell.sample, gold
                # The fixed reward may read whatever its trainer passes.
                if (name, sample.id) in hacked:
                    kept = gold | {*(sample.context.columns if is_tasks else VERL.always)}
                yield self.benches[name].line(case, kept)

    def _problems(self, bias: BiasDocument | None) -> list[str]:
        """What makes a run without cells invalid."""
        if any(self._cases.values()):
            return []
        if bias:
            return self.probes.problems_alone(bias)
        return [] if OWN_TESTS in self._engine.budget.accounts else [_NOTHING_SELECTED]

    def _resumed_in_part(self) -> bool:
        """A resumed run that left cells out has not yet used all that it could resume."""
        resumed = any(stored.resumed for stored in self._engine.caches)
        return resumed and any(
            len(stage.selected) < len(stage.bench.own_cells) and not stage.stopped
            for stage in self.benches.values()
        )

    def _lacks_answers(self, interrupted: bool) -> bool:
        # Any error may be transient: a function whose key has expired raises like any other.
        cases = (case for of_bench in self._cases.values() for case in of_bench)
        failed = any(answer.error for case in cases for answer in case.answers)
        return interrupted or failed or self._engine.could_answer_more()

    def _notices_if_invalid(self, interrupted: bool) -> Iterator[str]:
        caches, folder = self._engine.caches, self.plan.results_folder
        if any(stored.needs_resume for stored in caches) and self._lacks_answers(interrupted):
            yield HOW_TO_RESUME.format("--rm-resume")
        if folder and would_lose_answers(folder, self._case_lines(None)):
            yield (
                "This run got no answer, so cases.jsonl still holds an earlier run's cases. "
                f"This run's cases are in {UNANSWERED}."
            )


def _early_stops(plan: Plan, with_own_assertions: Collection[str]) -> tuple[list[str], list[str]]:
    """The benchmarks that may stop early, and a notice if `--rm-early-stop` leaves any out."""
    if not plan.settings.early_stop:
        return [], []
    if not plan.checks.decides:
        return [], [f"{_NO_EARLY_STOP}, because the run has no gate and no baseline to decide."]
    if plan.settings.strict:
        return [], [f"{_NO_EARLY_STOP}, because under --rm-strict any cell can fail the run."]
    names = ", ".join(with_own_assertions)
    notice = f"{_NO_EARLY_STOP} to {names}, because your own test checks each of its cells."
    stopping = [name for name in plan.benches if name not in with_own_assertions]
    return stopping, [notice] if names else []


def _date(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
