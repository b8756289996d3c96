"""What pytest may ask of the model's process. Arguments and results are plain values."""

import os
import pickle
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from rmtests.core.cases import CaseLine
from rmtests.core.errors import UsageError
from rmtests.core.messages import from_messages, response_of
from rmtests.engine.replicas import ModelCopy, Replica, Replicated
from rmtests.models.main_thread import MainThread
from rmtests.reports import console, terminal
from rmtests.reports.pages import append_step_summary
from rmtests.reports.view import Block, Note
from rmtests.reports.wording import dollars
from rmtests.results.comparison import CHECK_NAME
from rmtests.results.withdrawal import REPORT_PAGE
from rmtests.run import asking
from rmtests.run.bench_plan import BenchPlan
from rmtests.run.config import find_config
from rmtests.run.config_files import nearest_table
from rmtests.run.coverage import Measurable
from rmtests.run.deciding import Conclusion
from rmtests.run.execution import PROBES, Ending, Execution
from rmtests.run.forecast import forecast_lines
from rmtests.run.plan import Plan, Request, Setup, make_plan, plan_bench, set_up
from rmtests.run.session import ModelSession

_CASES_A_REPLY = 256


def inherit(environment: Mapping[str, str | None], path: Sequence[str]) -> None:
    """Take what conftest.py changed in pytest's process. A value of None removes a variable."""
    for name, value in environment.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value
    sys.path[:0] = [folder for folder in path if folder not in sys.path]


class Host(Measurable):
    """One run, from `begin` to `summary`. Several workers may call it at once."""

    inherit = staticmethod(inherit)
    _setup: Setup

    def __init__(self, main: MainThread) -> None:
        self._main = main
        self._planning = threading.RLock()
        self._benches: dict[str, BenchPlan] = {}
        self._plan: Plan | None = None
        self._session: ModelSession | None = None
        self._execution: Execution | None = None
        self._conclusion: Conclusion | None = None
        # The first one found during collection, for `started` to raise.
        self._error: UsageError | None = None
        self._halt_reason: str | None = None
        # By benchmark and cell, the cell whose test comes next.
        self._following: dict[str, dict[str, str]] = {}
        self._replicas: dict[str, Replica] = {}

    def begin(
        self, request: dict[str, Any], paths: list[Path], root: Path, named: bool, loads: bool
    ) -> dict[str, Any]:
        """Unless `named` test files choose the benchmarks, find now whatever is wrong."""
        config = find_config(*paths, fallback=root)
        self._setup = setup = set_up(Request(**request), config, self._main)
        loads = loads and not setup.settings.dry_run
        if setup.choice.flagged or not named:
            session = self._make_plan(setup.choice.default_names())
            if loads:
                session.load()
                self._main.submit(setup.model.warm_up)
        benches = f" on {', '.join(self._plan.benches)}" if self._plan else ""
        file = f", config {_short(config.file)}" if config.file else ""
        return {
            "name": setup.name,
            "header": f"{setup.model.spec.text}{benches}, seed {setup.settings.seed}{file}",
            "dry_run": setup.settings.dry_run,
            "replicated": isinstance(setup.model, Replicated),
        }

    def cell_ids(self, bench: str, named: bool) -> list[str]:
        """Empty if the benchmark does not run. `named`: the test's file is on the command line."""
        with self._collecting():
            self._setup.choice.spec(bench, "@pytest.mark.rm_bench")
            if (bench in self._plan.benches if self._plan else named) and not self._error:
                return self._bench(bench).own_cells
        return []

    def plan(self, named: list[str], single_tests: bool, files: list[str]) -> dict[str, Any] | None:
        """What runs, given the named files' benchmarks. `files` are all whose tests use us."""
        with self._collecting():
            self._check_configs({Path(file).parent for file in files})
            if not (self._plan or self._error):
                named = list(dict.fromkeys([*self._benches, *named]))
                chosen = named if named or single_tests else self._setup.choice.default_names()
                self._make_plan(chosen)
        if self._error or not (plan := self._plan):
            return None
        gates = [str(gate) for gate, _ in plan.gates] + [CHECK_NAME] * bool(plan.snapshots.baseline)
        return {
            "benches": list(plan.benches),
            # In a shard, a small benchmark may have no cell.
            "with_cells": [name for name, bench in plan.benches.items() if bench.own_cells],
            "probes": plan.probe_names,
            "gates": [] if plan.shard else gates,
            "strict": plan.settings.strict,
            "partial": bool(plan.shard) or any(bench.draw.part for bench in plan.benches.values()),
        }

    def refuse(self, message: str) -> None:
        self._error = self._error or UsageError(message)

    def select(
        self, cells: dict[str, list[str]], probes: list[str], asserted: list[str], eager: bool
    ) -> None:
        """The first worker to get here starts the calls, while xdist still starts the others.

        `asserted` benchmarks have a user's own assertions. Unless `eager`, calls wait for a test.
        """
        with self._collecting():
            if self._plan and self._session and not (self._execution or self._error):
                selection = cells | {PROBES: probes}
                self._execution = Execution(self._plan, self._session, selection, asserted)
                self._following = {name: dict(pairwise(ids)) for name, ids in cells.items()}
                if eager and not self._plan.settings.dry_run:
                    self._running()

    def started(self) -> list[str] | None:
        """After collection: the run's first notices, or None if there is no run."""
        if self._error:
            raise self._error
        return self._execution.notices() if self._execution else None

    def cases(self, bench: str, cell_id: str) -> dict[str, CaseLine | None]:
        """Wait for a cell, and add those after it that are ready. None: it will get no answer."""
        stage, following = self._running().benches[bench], self._following[bench]
        found = {cell_id: stage.wait(cell_id)}
        while len(found) < _CASES_A_REPLY and (cell_id := following.pop(cell_id, "")):
            if not stage.is_ready(cell_id):
                break
            found[cell_id] = stage.wait(cell_id)
        return {cell: case.as_json(bench) if case else None for cell, case in found.items()}

    def probe(self, name: str) -> str | None:
        """Its finding in a line."""
        result = self._running().probes.wait(name)
        return result["reason"] if result else None

    def ask(self, question: str, prompt: Any, tools: Any, *responses: Any) -> dict[str, Any]:
        if not self._execution:
            return {"error": "The run did not start, so the model cannot be asked."}
        try:
            ask: Any = asking.prefers if question == "prefers" else asking.score
            texts = (response_of(from_messages(response)) for response in responses)
            return {"answer": ask(self._running().session, from_messages(prompt, tools), *texts)}
        except (asking.NoAnswerError, UsageError) as error:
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
        self,
        cells: dict[str, set[str]],
        probes: set[str],
        failed_tests: int,
        interrupted: bool,
        other_failures: list[str],
    ) -> dict[str, Any] | None:
        """From the items whose tests ran. None if there is no run to conclude."""
        if not self._execution or self._setup.settings.dry_run:
            return None
        ending = Ending(cells | {PROBES: probes}, failed_tests, interrupted, other_failures)
        self._conclusion = conclusion = self._execution.finish(ending)
        append_step_summary(conclusion.results)
        checks = [(c.name, str(c.verdict), c.reason, c.fails) for c in conclusion.checks]
        return {"fails": conclusion.fails, "checks": checks}

    def summary(self, width: int, colour: bool, encoding: str, verbose: bool) -> str:
        parts: list[Block] = []
        if self._conclusion:
            folder = self._setup.results_folder
            report = str(_short(folder / REPORT_PAGE)) if folder else ""
            parts += terminal.summary(self._conclusion.results, verbose=verbose, report=report)
        elif self._execution and self._setup.settings.dry_run:
            parts += (Note(line, one_line=True) for line in forecast_lines(self._execution))
        return console.encodable(console.render(parts, width=width, colour=colour), encoding)

    def add_replica(self, worker: str, root: Path) -> bytes:
        """Returns the model's spec, for `CopyHost.load`."""
        model = self._setup.model
        assert isinstance(model, Replicated)
        self._replicas[worker] = Replica(worker, model)
        model.add(self._replicas[worker])
        folder = Path(os.path.relpath(model.spec.folder, root))
        return pickle.dumps(replace(model.spec, folder=folder))

    def to_replica(self, worker: str) -> bytes:
        return self._replicas[worker].outbox.get()

    def from_replica(self, worker: str, message: bytes | None) -> None:
        self._replicas[worker].inbox.put(message)

    def close(self) -> None:
        if self._session:
            self._session.close()

    @contextmanager
    def _collecting(self) -> Iterator[None]:
        with self._planning:
            try:
                yield
            except UsageError as error:
                self._error = self._error or error

    def _bench(self, name: str) -> BenchPlan:
        if name not in self._benches:
            self._benches[name] = plan_bench(self._setup, name)
        return self._benches[name]

    def _make_plan(self, names: Sequence[str]) -> ModelSession:
        plan = make_plan(self._setup, map(self._bench, names))
        self._plan, self._session = plan, ModelSession.of(plan)
        return self._session

    def _check_configs(self, folders: set[Path]) -> None:
        used = self._setup.config.file
        for file, _ in filter(None, map(nearest_table, sorted(folders))):
            if not (used and file.samefile(used)):
                raise UsageError(
                    f"{file} has [tool.rmtests] and some of this run's tests are under it, but the "
                    f"run does not read it, so its gates would be dropped. Run pytest from "
                    f"{file.parent}, or leave that folder out with --ignore."
                )

    def _running(self) -> Execution:
        assert self._execution
        if self._halt_reason:
            self.halt(self._halt_reason)  # It may have come before there was an engine.
        self._execution.session.start()
        return self._execution


class CopyHost(Measurable):
    """The model process of an xdist worker that keeps a replica."""

    inherit = staticmethod(inherit)

    def __init__(self, main: MainThread) -> None:
        self._main = main
        self._copy = ModelCopy(main)
        self._results: Iterator[bytes] = iter(())

    def load(self, sent: bytes, root: Path) -> bytes:
        spec = pickle.loads(sent)
        return self._copy.load(replace(spec, folder=(root / spec.folder).resolve()))

    def take(self, parcel: bytes) -> None:
        self._results = self._copy.answer(parcel)

    def next_results(self) -> bytes:
        """Those of the parcel's next batch. Empty after its last."""
        return next(self._results, b"")

    def close(self) -> None:
        """It stores nothing."""


def _short(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
