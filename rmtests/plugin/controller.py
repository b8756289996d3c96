"""Follows a run's tests from pytest's main process, and turns its verdict into the exit code."""

import os
import threading
from collections.abc import Generator
from concurrent.futures import Future, wait
from pathlib import Path
from typing import Any

import execnet
import pytest

from rmtests.core.errors import UsageError
from rmtests.core.text import printable, printable_lines
from rmtests.plugin import collection
from rmtests.plugin.collection import SuppliedItem, SuppliedTests
from rmtests.plugin.display import TICK, Display
from rmtests.plugin.items import REPORT_KEY, register_items
from rmtests.plugin.model_process import ModelProcess, measure_coverage, why_a_plugin_failed
from rmtests.plugin.share import usable_cores
from rmtests.plugin.workers import ReplicaAssigner, WorkerPacing, machine_of, serve_worker
from rmtests.results.withdrawal import withdraw
from rmtests.run.folders import intended_folder
from rmtests.settings import FLAGS

_INTERRUPTED = "The run was interrupted."
_SECONDS_TO_HALT = 1.0


def withdraw_verdict(config: pytest.Config, option: Any, *reason: str) -> None:
    """A pass belongs to the run that earned it, so the next run withdraws it first of all.

    `option` may be what pytest knows before it loads any conftest.py.
    """
    if collection.runs_no_tests(option) or option.rm_dry_run:
        return
    starts = _config_starts(config, option)
    try:
        if folder := intended_folder(option.rm_model, _flags(option), starts, config.rootpath):
            withdraw(folder, *reason)
    except UsageError as error:
        raise pytest.UsageError(printable_lines(str(error))) from None


def _flags(option: Any) -> dict[str, Any]:
    """The flags for `run.plan.Plan`, by their keys. One that was not given is None."""
    flags = {key: flag for key, flag in FLAGS.items() if key not in ("model", "cells")}
    return {key: getattr(option, f"rm_{f.name}".replace("-", "_")) for key, f in flags.items()}


def _config_starts(config: pytest.Config, option: Any) -> list[Path]:
    """The paths above which `[tool.rmtests]` is looked for, beside the current folder."""
    here, args = config.invocation_params.dir, getattr(config, "args", None) or option.file_or_dir
    paths = [Path(os.path.normpath(here / arg.partition("::")[0])) for arg in args]
    return [*paths, config.inipath] if option.inifilename and config.inipath else paths


def _workers(config: pytest.Config) -> list[execnet.XSpec]:
    if getattr(config.option, "dist", "no") == "no" or not config.option.tx:
        return []
    from xdist.workermanage import parse_tx_spec_config

    return [execnet.XSpec(spec) for spec in parse_tx_spec_config(config)]


class Controller:
    def __init__(self, config: pytest.Config) -> None:
        # Again, for a `--rm-model` that a conftest.py or another plugin has set.
        withdraw_verdict(config, config.option)
        self._config, self._process = config, ModelProcess("run")
        config.add_cleanup(self._process.close)
        self._display = Display(config, self._process)
        config.pluginmanager.register(self._display, "rmtests-display")
        register_items(config, self.link)
        self._workers = _workers(config)
        option = config.option
        self._calls_model = not (collection.runs_no_tests(option) or option.rm_dry_run)
        if self._workers and not self._calls_model:
            option.dist, option.tx, option.numprocesses = "no", [], 0
        self._session: pytest.Session | None = None
        self._header = ""
        self._pacing: WorkerPacing | None = None
        self._started = self._stopped = self._passed = False
        self._failures = 0
        # pytest's count once the tests have run. Plugins add to it later, to fail the run.
        self._failed_tests: int | None = None
        self._reached: dict[str, set[str]] = {}
        # By benchmark, the request for the cases after those whose tests are running.
        self._next_cases: dict[str, Future[Any]] = {}

    def link(self, method: str, /, *args: Any) -> Any:
        """The `Link` of this process, and of every worker."""
        if method == "collected":
            return self._pacing.collected(*args) if self._pacing else None
        if method == "spare_snapshots":
            # syrupy would take the snapshots of tests that this run leaves out for unused ones.
            self._config.option.no_cleanup = self._config.option.warn_unused_snapshots = True
            return None
        if method in ("cases", "probe") and not self._calls_model:
            return None  # As under `--setup-only`.
        if method == "cases" and not self._workers:
            return self._cases(*args)
        if method == "ask":  # From inside a test, whose output is captured.
            return self._process(method, *args) or {"error": self._process.crash}
        return self._wait_for(method, *args)

    # xdist's hook runs after this one, so a usage error is found before any worker starts.
    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        self._session = session
        config, option = self._config, self._config.option
        arguments = {
            "model": option.rm_model,
            "flags": _flags(option),
            "workers": len(self._workers),
            "remote_workers": any(map(machine_of, self._workers)),
        }
        self._process.share_environment()
        measure_coverage(config, self._process)
        starts, named = _config_starts(config, option), bool(collection.named_files(config))
        run = self._wait_for("begin", arguments, starts, config.rootpath, named, self._calls_model)
        if run is None:
            return
        self._header, self._display.name = printable(f"rmtests: {run['header']}"), run["name"]
        if run["dry_run"] and config.pluginmanager.has_plugin("dsession"):
            raise pytest.UsageError("dry_run = true cannot be used with -n. Use --rm-dry-run.")
        self._calls_model &= not run["dry_run"]
        if run["replicated"]:
            config.pluginmanager.register(ReplicaAssigner(config, self._process))
        elif len(self._workers) > usable_cores() and not arguments["remote_workers"]:
            self._pacing = WorkerPacing(usable_cores())
            config.pluginmanager.register(self._pacing)

    def pytest_report_header(self) -> list[str]:
        return [self._header] if self._header else []

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(
        self, collector: pytest.Collector
    ) -> Generator[None, object, object]:
        """A folder's conftest.py is loaded here. What a test module changes is not passed on."""
        if not isinstance(collector, pytest.Directory):
            return (yield)
        self._process.note_environment()
        report = yield
        self._process.share_environment()
        return report

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["rmtests"] = channel = node.gateway.newchannel()
        threading.Thread(target=serve_worker, args=(channel, self.link), daemon=True).start()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self) -> None:
        assert self._session is not None
        if not self._started and collection.collection_failed(self._session):
            # xdist alone would go on, with no answers to wait for.
            raise self._session.Interrupted("errors during collection")
        self._start(self._session)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        try:
            result = yield
        except BaseException as stop:
            self._stop(session, stop)
            raise
        finally:
            self._display.end()
        if self._started or self._process.crash:
            self._stopped = True
            self._conclude(session, interrupted=False)
        return result

    @pytest.hookimpl(specname="pytest_runtestloop", wrapper=True, trylast=True)
    def pytest_runtestloop_inner(self, session: pytest.Session) -> Generator[None, object, object]:
        result = yield
        self._failed_tests = session.testsfailed
        return result

    @pytest.hookimpl(specname="pytest_runtestloop", tryfirst=True)
    def pytest_runtestloop_before(self, session: pytest.Session) -> bool | None:
        if self._config.pluginmanager.has_plugin("dsession"):
            return None
        is_dry_run = self._start(session) and not self._calls_model
        return True if is_dry_run else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        """Calls begin before the test loop does: during collection, or while workers start."""
        if self._session is not None and not self._stopped:
            self._stop(self._session, excinfo.value)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if key := getattr(report, REPORT_KEY, None):
            self._reached.setdefault(key[0], set()).add(key[1])
        if report.failed and not hasattr(report, "wasxfail"):
            self._failures += 1
            if self._reached_maxfail():
                self._process("halt", "The run stopped at a failed test (-x or --maxfail).")

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Exit 0 needs a conclusion that passed, whatever `pytest.exit` or a plugin has set."""
        if self._calls_model and not self._passed and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def _cases(self, bench: str, cell_id: str) -> Any:
        """If the answers are ahead of the tests, the next cases are fetched while these run."""
        fetched = self._next_cases.pop(bench, None)
        cases = self._result(fetched) if fetched else None
        if cell_id not in (cases or ()):
            cases = self._wait_for("cases", bench, cell_id)
        if cases and (last := next(reversed(cases))) != cell_id:
            self._next_cases[bench] = self._process.submit("cases", bench, last)
        return cases

    def _wait_for(self, method: str, *args: Any) -> Any:
        return self._result(self._process.submit(method, *args))

    def _result(self, reply: Future[Any]) -> Any:
        while not wait([reply], TICK).done:
            if progress := self._display.progress:
                progress.tick()
        try:
            return reply.result()
        except UsageError as error:
            raise pytest.UsageError(printable_lines(str(error))) from None

    def _start(self, session: pytest.Session) -> bool:
        """Once collection has ended somewhere. Whether there is a run, or a dry run."""
        if not self._started and (notices := self._wait_for("started")) is not None:
            if not self._calls_model:
                return True
            self._started = True
            self._display.begin(session, notices)
        return self._started

    def _reached_maxfail(self) -> bool:
        return bool(0 < (self._config.getoption("maxfail") or 0) <= self._failures)

    def _stop(self, session: pytest.Session, stop: BaseException) -> None:
        self._stopped = True
        try:
            self._halt_and_conclude(session, stop)
        except KeyboardInterrupt:
            # A call that holds the GIL keeps the process from answering anything.
            self._process.kill(_INTERRUPTED)
            withdraw_verdict(self._config, self._config.option, _INTERRUPTED)

    def _halt_and_conclude(self, session: pytest.Session, stop: BaseException) -> None:
        halted = self._process.submit("halt", _INTERRUPTED)
        self._display.end()
        if not wait([halted], _SECONDS_TO_HALT).done:
            self._display.say("Waiting for the model's current call. Press Ctrl-C to stop it now.")
            halted.result()
        if not isinstance(stop, KeyboardInterrupt | pytest.exit.Exception | session.Failed):
            return
        by_user = type(stop) in (KeyboardInterrupt, pytest.exit.Exception)
        at_failure = isinstance(stop, session.Failed) or (self._reached_maxfail() and not by_user)
        if self._conclude(session, interrupted=not at_failure) and at_failure:
            # xdist calls a stop at `-x` an interruption, and so would exit with 2.
            raise session.Failed(str(stop))

    def _conclude(self, session: pytest.Session, *, interrupted: bool) -> bool:
        """False if there was no run to conclude."""
        failed = session.testsfailed if self._failed_tests is None else self._failed_tests
        others = [why_a_plugin_failed(self._config)] if session.testsfailed > failed else []
        ended = self._process("conclude", self._reached, failed, interrupted, others)
        if crash := self._process.crash:
            withdraw_verdict(self._config, self._config.option, crash)
            ended = {"fails": True, "checks": [("valid_run", "invalid", crash, True)]}
        if ended is None:
            return False
        self._passed = not ended["fails"]
        # Gates are made only now, so no way of selecting tests can drop one.
        parent = SuppliedTests.make(session)
        for name, verdict, reason, fails in () if interrupted else ended["checks"]:
            item = SuppliedItem.of_gate(parent, name)
            if fails:
                item.failure = reason if verdict == "fail" else f"{verdict}: {reason}"
            item.user_properties += [("verdict", verdict), ("reason", printable(reason))]
            session.testscollected += 1
            self._config.hook.pytest_runtest_protocol(item=item, nextitem=None)
        return True
