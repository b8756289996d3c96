"""The methods that pytest calls in the model's process. Arguments and results are plain values.

This is not in `plugin`, so that the process does not spend time on importing pytest. For the same
reason the reports are imported only when they are needed, which is after the first call.
"""

import atexit
import gc
import importlib
import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from rmtests.benchmarks import preference
from rmtests.core.cases import CaseLine
from rmtests.core.errors import MissingColumnError, UsageError
from rmtests.core.files import short_path
from rmtests.core.messages import from_messages, response_of
from rmtests.core.questions import Answer, Context, Question, Score
from rmtests.core.samples import Cell, Outcome, Sample
from rmtests.engine.replicas import ModelCopy, Replica
from rmtests.models import script
from rmtests.models.main_thread import MainThread
from rmtests.reports.wording import dollars
from rmtests.results.document import CHECK_NAME
from rmtests.results.folder import Results
from rmtests.results.withdrawal import REPORT_PAGE
from rmtests.run.benches import BenchStage
from rmtests.run.config import find_config, nearest_table
from rmtests.run.plan import Plan
from rmtests.run.runner import OWN_TESTS, Items, Runner
from rmtests.run.session import DRY_RUN, ModelSession

# An xdist worker may get the cases of another worker's tests, so this is not large.
_CASES_PER_REPLY = 64
# A reply for each single answer would take CPU time from the calls.
_SECONDS_TO_GATHER = 0.05
_OBJECTS_PER_COLLECTION = 20_000
_SWITCH_SECONDS = 0.0005


class _BaseHost:
    """The methods of both kinds of model process."""

    def __init__(self, main: MainThread) -> None:
        self._main = main
        # In a run, there is a session once the plan is complete.
        self._session: ModelSession | None = None

    def close(self) -> None:
        if self._session:
            self._session.close()

    def inherit(self, environment: Mapping[str, str | None], path: Sequence[str]) -> None:
        """Take what conftest.py changed in pytest's process. None removes a variable."""
        for name, value in environment.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        sys.path[:0] = [folder for folder in path if folder not in sys.path]

    def start_coverage(
        self, sources: Sequence[str] | None, branch: bool | None, file: str, quiet: list[str]
    ) -> None:
        """pytest-cov does not measure this process, but it combines the data file with its own."""
        self._coverage = coverage = importlib.import_module("coverage").Coverage(
            branch=branch, config_file=file, data_suffix=True
        )
        if sources := sources or coverage.get_option("run:source"):
            coverage.set_option("run:source", [*sources, *_as_scripts(sources)])
        coverage.set_option("run:disable_warnings", quiet)
        self._main.run(coverage.start)

    def save_coverage(self) -> None:
        self._coverage.save()


def _as_scripts(sources: Sequence[str]) -> Iterator[str]:
    """A source may name a module, whose file has another name when `py:file.py` runs it."""
    for source in sources:
        for folder in () if Path(source).is_dir() else (".", *sys.path):
            path = Path(folder, *source.split("."))
            if path.is_dir():
                yield str(path)
            elif (file := Path(f"{path}.py")).is_file():
                yield script.name_of(file.resolve())


class Host(_BaseHost):
    """One run, from `begin` to `summary`. Several workers may call it at once."""

    _plan: Plan

    def __init__(self, main: MainThread) -> None:
        super().__init__(main)
        self._planning = threading.RLock()
        # Each is set when the run gets that far.
        self._runner: Runner | None = None
        self._results: Results | None = None
        # The first error during collection, for `started` to raise.
        self._error: UsageError | None = None
        self._halt_reason: str | None = None
        self._first_notices: list[str] | None = None
        # By benchmark and cell, the cell whose test comes next.
        self._following: dict[str, dict[str, str]] = {}
        self._replicas: dict[str, Replica] = {}

    def begin(
        self, arguments: dict[str, Any], paths: list[Path], root: Path, named: bool, loads: bool
    ) -> dict[str, Any]:
        """Plan the run with these `arguments` of `Plan`, unless `named` test files have a say."""
        config = find_config(*paths, fallback=root)
        self._plan = plan = Plan(**arguments, config=config, main=self._main)
        if plan.model.remote:
            _tune_for_network_calls()
        benches = ""
        if plan.choice.flagged or not named:
            self._session = ModelSession.of(plan.complete())
            benches = f" on {', '.join(plan.benches)}"
            if loads and not plan.settings.dry_run:
                self._session.load()
                # While pytest collects the tests, this process has nothing else to do.
                self._main.submit(plan.model.warm_up)
                self._main.submit(plan.data_digests)
        file = f", config {short_path(config.file)}" if config.file else ""
        return {
            "name": plan.name,
            "header": f"{plan.model.spec.text}{benches}, seed {plan.settings.seed}{file}",
            "dry_run": plan.settings.dry_run,
            "replicated": plan.replicated is not None,
        }

    def cell_ids(self, bench: str, named: bool) -> list[str]:
        """Empty if the benchmark does not run. `named`: the test's file is on the command line."""
        with self._collecting():
            plan = self._plan
            plan.choice.spec(bench, "@pytest.mark.rm_bench")
            if (bench in plan.benches if self._session else named) and not self._error:
                return plan.load_bench(bench).own_cells
        return []

    def plan(self, named: list[str], single_tests: bool, files: list[str]) -> dict[str, Any] | None:
        """What runs, given the named files' benchmarks. `files` are all that use the run."""
        plan = self._plan
        with self._collecting():
            self._check_configs({Path(file).parent for file in files})
            if not (self._session or self._error):
                named = list(dict.fromkeys([*plan.loaded, *named]))
                plan.complete(named if named or single_tests else None)
                self._session = ModelSession.of(plan)
        if self._error:
            return None
        gates = [str(gate) for gate, _ in plan.checks.gates]
        if plan.checks.baseline:
            gates.append(CHECK_NAME)
        subsampled = any(bench.draw.subsample for bench in plan.benches.values())
        return {
            # In a shard, a small benchmark may have no cell.
            "with_cells": [name for name, bench in plan.benches.items() if bench.own_cells],
            "probes": plan.probe_names,
            "gates": [] if plan.shard else gates,
            "strict": plan.settings.strict,
            "partial": bool(plan.shard) or subsampled,
        }

    def refuse(self, message: str) -> None:
        self._error = self._error or UsageError(message)

    def select(self, items: dict[str, list[str]], asserted: list[str], eager: bool) -> None:
        """The first worker to get here starts the calls, while xdist still starts the others.

        `asserted` benchmarks have a user's own assertions. Unless `eager`, calls wait for a test.
        """
        with self._collecting():
            if self._session and not (self._runner or self._error):
                self._runner = Runner(self._plan, self._session, items, asserted)
                self._following = {name: dict(pairwise(ids)) for name, ids in items.items()}
                if eager and not self._plan.settings.dry_run:
                    self._running()

    def started(self) -> list[str] | None:
        """After collection: the run's first notices, or None if there is no run."""
        if self._error:
            raise self._error
        self._first_notices = self._runner.notices() if self._runner else None
        return self._first_notices

    def cases(self, bench: str, cell_id: str) -> dict[str, CaseLine | None]:
        """Wait for a cell, and add those after it that are ready. None: it will get no answer."""
        stage = self._running().benches[bench]
        tests_are_ahead = not stage.is_ready(cell_id)
        stage.wait(cell_id)
        if tests_are_ahead:
            time.sleep(_SECONDS_TO_GATHER)
        cells = [cell_id, *self._ready_after(stage, cell_id)]
        return {cell: stage.line(case) if (case := stage.wait(cell)) else None for cell in cells}

    def probe(self, name: str) -> str | None:
        """Wait for a probe, and return its finding in a line."""
        result = self._running().probes.wait(name)
        return result["reason"] if result else None

    def ask(
        self, question: str, prompt: Any, tools: Any, columns: dict[str, Any], *responses: Any
    ) -> dict[str, Any]:
        """A question of the `reward_model` fixture: "prefers" or "score"."""
        if not self._runner:
            return {"error": "The run did not start, so the model cannot be asked."}
        try:
            ask: Any = _prefers if question == "prefers" else _score
            texts = (response_of(from_messages(response)) for response in responses)
            context = Context(str(columns.get("subset") or ""), columns)
            row = Sample("", from_messages(prompt, tools), context=context)
            return {"answer": ask(self._running().session, row, *texts)}
        except UsageError as error:
            return {"error": str(error)}

    def usage(self) -> dict[str, Any]:
        assert self._session
        usage = self._session.engine.usage()
        return asdict(usage) | {"spent": dollars(usage.cost) if usage.cost else ""}

    def halt(self, reason: str, model_failed: bool = False) -> None:
        self._halt_reason = self._halt_reason or reason
        if self._session:
            self._session.engine.halt(reason, model_failed=model_failed)

    def conclude(
        self, reached: Items, failed_tests: int, interrupted: bool, other_failures: list[str]
    ) -> dict[str, Any] | None:
        """Decide the run from the items whose tests ran. None if there is no run."""
        if not self._runner or self._plan.settings.dry_run:
            return None
        results = self._runner.finish(reached, failed_tests, interrupted, other_failures)
        self._results = results
        from rmtests.reports.pages import append_step_summary

        append_step_summary(results)
        return {"fails": results.fails, "checks": results.checks}

    def summary(self, max_lines: int | None, width: int, colour: bool, encoding: str) -> str:
        """The longest summary that fits, or without `max_lines` the full one."""
        from rmtests.reports import console, pages
        from rmtests.reports.view import Block, Note

        blocks: list[Block] = []
        if self._results and (folder := self._plan.results_folder):
            report = short_path(folder / REPORT_PAGE)
            # Without -v, the first notices are still on the screen.
            shown = (max_lines and self._first_notices) or ()
            summary = self._results.summary.copy()
            summary["notices"] = [each for each in summary["notices"] if each not in shown]
            results = replace(self._results, summary=summary)
            blocks = pages.terminal_summary(
                results, report=report, max_lines=max_lines, width=width
            )
        elif self._runner and self._plan.settings.dry_run:
            blocks = [Note(line, one_line=True) for line in (*self._runner.forecast(), DRY_RUN)]
        return console.encodable(console.render(blocks, width=width, colour=colour), encoding)

    def add_replica(self, worker: str, root: Path) -> bytes:
        """Returns the model's spec, for `ReplicaHost.load`."""
        model = self._plan.replicated
        assert model
        self._replicas[worker] = Replica(worker, model)
        model.add(self._replicas[worker])
        folder = Path(os.path.relpath(model.spec.folder, root))
        return pickle.dumps(replace(model.spec, folder=folder))

    def to_replica(self, worker: str) -> bytes:
        return self._replicas[worker].outbox.get()

    def from_replica(self, worker: str, message: bytes | None) -> None:
        self._replicas[worker].inbox.put(message)

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        with self._planning:
            try:
                yield
            except UsageError as error:
                self._error = self._error or error

    def _ready_after(self, stage: BenchStage, cell_id: str) -> list[str]:
        following, ready = self._following.get(stage.bench.name, {}), list[str]()
        while len(ready) < _CASES_PER_REPLY and (cell_id := following.get(cell_id, "")):
            if not stage.is_ready(cell_id):
                break
            ready.append(cell_id)
        return ready

    def _check_configs(self, folders: set[Path]) -> None:
        used = self._plan.config.file
        for file, _ in filter(None, map(nearest_table, sorted(folders))):
            if not (used and file.samefile(used)):
                raise UsageError(
                    f"This run has tests under {file.parent}, but does not use the config {file}, "
                    "so its gates would be dropped. Run pytest from that folder, or --ignore it."
                )

    def _running(self) -> Runner:
        assert self._runner
        if self._halt_reason:
            self.halt(self._halt_reason)  # It may have come before there was an engine.
        self._runner.start()
        return self._runner


class ReplicaHost(_BaseHost):
    """The model process of an xdist worker that keeps a replica."""

    def __init__(self, main: MainThread) -> None:
        super().__init__(main)
        self._copy = ModelCopy(main)

    def load(self, sent: bytes, root: Path) -> bytes:
        spec = pickle.loads(sent)
        return self._copy.load(replace(spec, folder=(root / spec.folder).resolve()))

    def take(self, chunk: bytes) -> None:
        self._results = self._copy.answer(chunk)

    def next_results(self) -> bytes:
        """The results of the chunk's next batch. Empty after its last batch."""
        return next(self._results, b"")


def _tune_for_network_calls() -> None:
    """Only for a model behind a server: a function or a local model keeps Python's defaults."""
    # A garbage collection stalls every call, and pytest would wait for the one at the exit.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    atexit.register(gc.freeze)
    # The event loop waits this long for the GIL after each read or write.
    sys.setswitchinterval(_SWITCH_SECONDS)


def _score(session: ModelSession, row: Sample, response: str) -> float:
    if not session.engine.model.abilities.scores:
        raise UsageError("This model does not score single responses.")
    (answer,) = _ask(session, [Score(row.prompt, response, row.context)])
    if answer.score is None:
        raise UsageError(f"The judge gave no rating. {answer.advice or ''}")
    return float(answer.score)


def _prefers(session: ModelSession, row: Sample, response: str, over: str) -> bool:
    """A reply without a verdict is an error, or `assert not prefers(...)` would pass on it."""
    model = session.engine.model
    if not (model.abilities.scores or model.abilities.compares):
        raise UsageError("This model only rates steps, and cannot compare responses.")
    cell = Cell("", row, (response,), (over,))
    questions = preference.questions(cell, model.abilities, model.spec.seed)
    answers = _ask(session, list(questions))
    outcome = preference.outcome(cell, questions, answers)
    if outcome is Outcome.UNREADABLE:
        advice = next((answer.advice for answer in answers if answer.advice), "")
        raise UsageError(f"The judge gave no verdict. {advice}")
    return outcome is Outcome.CORRECT


def _ask(session: ModelSession, questions: list[Question]) -> list[Answer]:
    try:
        answers = session.ask(questions, OWN_TESTS)
    except MissingColumnError as error:
        remedy = f"Pass it to reward_model, as columns={{{error.column!r}: …}}."
        raise UsageError(f"The model needs the column {error.column!r}. {remedy}") from None
    for answer in answers:
        if answer.error is not None:
            raise UsageError(f"The model gave no answer. {answer.error}")
        if not answer.applies:
            raise UsageError("The function returned None, so it does not apply to this row.")
    return answers
