"""The run in pytest's terminal: progress in place of dots, and a summary in place of tracebacks."""

import sys
import threading
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from functools import partial
from typing import Any

import pytest

from rmtests.core.text import printable
from rmtests.plugin.items import REPORT_CELL, REPORT_GATE, REPORT_MISS, REPORT_PROBE
from rmtests.plugin.model_process import ModelProcess

TICK = 0.25
_FIRST_PLAIN_LINE = 5.0
_BETWEEN_PLAIN_LINES = 20.0


class Progress:
    def __init__(
        self, ask_usage: Callable[[], Future[Any]], write: Callable[[str], None], width: int | None
    ) -> None:
        """`width` is the terminal's, or None if there is no terminal."""
        self._ask_usage = ask_usage
        self._usage: Future[Any] | None = None
        self._write = write
        self._width = width
        self._started = time.monotonic()
        self._due = self._started + (TICK if width else _FIRST_PLAIN_LINE)
        # With many workers, tests begin long after the calls.
        self._first_test: float | None = None
        self._shown = False
        self._lock = threading.Lock()

    def tick(self, tests_done: int, tests: int) -> None:
        """Never waits: it asks for the usage at one tick, and shows it at a later one."""
        now = time.monotonic()
        if tests_done and self._first_test is None:
            self._first_test = now
        if now < self._due:
            return
        with self._lock:
            asked = self._usage = self._usage or self._ask_usage()
            if asked.done() and (usage := asked.result()):
                self._usage, self._due = None, now + (TICK if self._width else _BETWEEN_PLAIN_LINES)
                line = self._line(usage, tests_done, tests, now)
                self._write(f"\r{line[: self._width - 1]}\x1b[K" if self._width else f"{line}\n")
                self._shown = self._width is not None

    def clear(self) -> None:
        with self._lock:
            if self._shown:
                self._write("\r\x1b[K")
            self._shown = False

    def _line(self, usage: Mapping[str, Any], tests_done: int, tests: int, now: float) -> str:
        settled, asked = usage["settled"], usage["asked"]
        parts = [f"rmtests: {tests_done:,}/{tests:,} tests", f"{settled:,}/{asked:,} answers"]
        answering = settled < asked
        done = settled - usage["cached"] if answering else tests_done - 1
        elapsed = now - (self._started if answering else self._first_test or now)
        left = asked - settled if answering else tests - tests_done
        if done > 0 and left > 0:
            parts.append(f"{timedelta(seconds=round(elapsed * left / done))} left")
        if usage["spent"]:
            parts.append(f"{usage['spent']} spent")
        if usage["retries"]:
            parts.append(f"{usage['retries']:,} retries")
        return ", ".join(parts)


_MAX_MISSES_SHOWN = 10


def is_ours(report: pytest.TestReport) -> bool:
    return any(hasattr(report, name) for name in (REPORT_CELL, REPORT_PROBE, REPORT_GATE))


def _release_reports(reporter: pytest.TerminalReporter) -> None:
    """After pytest has finished, or Python's exit would go through every report several times."""
    reporter.stats = {}


class Display:
    def __init__(self, config: pytest.Config, process: ModelProcess) -> None:
        self.name = ""
        self._config = config
        self._process = process
        self._progress: Progress | None = None
        self._session: pytest.Session | None = None
        self._done = 0
        self._closing = False
        self._letters_pending = False

    def begin(self, session: pytest.Session, notices: list[str]) -> None:
        self._session = session
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter is None:
            return
        for notice in notices:
            reporter.write_line(printable(notice), yellow=True)
        if self._verbosity() <= 0:
            reporter.showfspath = False
            reporter.ensure_newline()
            writer = self._config.get_terminal_writer()
            width = writer.fullwidth if reporter.isatty() else None
            self._progress = Progress(partial(self._process.submit, "usage"), self._write, width)

    def tick(self) -> None:
        if (progress := self._progress) and self._session:
            progress.tick(self._done, self._session.testscollected)

    def end(self) -> None:
        progress, self._progress = self._progress, None
        if progress:
            progress.clear()

    def say(self, line: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(line, yellow=True)
            reporter.flush()

    def _verbosity(self) -> int:
        return self._config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES)

    def _write(self, text: str) -> None:
        writer = self._config.get_terminal_writer()
        # The letters of a user's own tests keep their line.
        if self._letters_pending:
            self._letters_pending = False
            writer.line()
        writer.write(text, flush=True)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if not is_ours(report):
            return None
        miss = getattr(report, REPORT_MISS, None)
        category = miss if miss and report.skipped else report.outcome
        # Without a letter or a word nothing is printed. The closing list of failures needs a word.
        wordy = self._verbosity() > 0 or (report.failed and self._closing)
        return category, "", category.upper() if wordy else ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._done += 1
            self.tick()
        elif (
            self._progress and not is_ours(report) and (report.when == "call" or not report.passed)
        ):
            self._progress.clear()
            self._letters_pending = True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """pytest's list of failures takes quadratic time, so it sees only the first misses."""
        self._closing = True
        self._config.add_cleanup(partial(_release_reports, terminalreporter))
        failed = terminalreporter.stats.get("failed", [])
        misses = [report for report in failed if hasattr(report, REPORT_MISS)]
        hidden = {id(report) for report in misses[_MAX_MISSES_SHOWN:]}
        if hidden:
            terminalreporter.stats["failed"] = [r for r in failed if id(r) not in hidden]
        try:
            yield
        finally:
            if hidden:
                terminalreporter.stats["failed"] = failed
                terminalreporter.write_line(f"... and {len(hidden):,} more misses, in cases.jsonl")
        self._write_summary(terminalreporter)

    def _write_summary(self, reporter: pytest.TerminalReporter) -> None:
        writer = self._config.get_terminal_writer()
        width = writer.fullwidth if reporter.isatty() else max(writer.fullwidth, 100)
        verbose = self._config.get_verbosity() > 0
        text = self._process("summary", width, writer.hasmarkup, sys.stdout.encoding, verbose)
        self._process.stop()  # It exits while pytest does.
        if text is None and self._process.crash:
            text = f"Verdict: INVALID. {self._process.crash}"
        if text:
            reporter.write_sep("=", printable(f"rmtests: {self.name}"))
            reporter.write_line(text)
