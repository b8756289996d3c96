"""The run in pytest's terminal: progress in place of dots, and a summary in place of tracebacks."""

import copy
import sys
import threading
import time
from collections.abc import Generator, Mapping
from concurrent.futures import Future
from datetime import timedelta
from functools import partial
from typing import Any

import pytest

from rmtests.core.text import printable
from rmtests.plugin.items import REPORT_GATE, REPORT_KEY, REPORT_MISS
from rmtests.plugin.model_process import ModelProcess

TICK = 0.25
_SECONDS_TO_FIRST_LOG_LINE, _SECONDS_BETWEEN_LOG_LINES = 5.0, 20.0
_SCREEN_LINES, _MIN_LOG_WIDTH = 40, 100
# The lines that pytest prints around the summary: always, without -q, and with -n in a log.
_FRAME_LINES, _HEADER_LINES, _XDIST_LINES = 4, 7, 3
# Rather than cut the summary below this, let pytest's header scroll off the screen.
_MIN_SUMMARY_LINES = 25
# The failures that pytest lists. It takes quadratic time for that, so even -v has a limit.
_MAX_GATES, _MAX_MISSES, _MAX_MISSES_IF_VERBOSE = 5, 3, 10


class Progress:
    """On a terminal, one line that is rewritten. In a log, a new line now and then."""

    def __init__(self, session: pytest.Session, process: ModelProcess, on_terminal: bool) -> None:
        self._session, self._process, self._on_terminal = session, process, on_terminal
        self._usage: Future[Any] | None = None
        self._started = time.monotonic()
        self._due = self._started + (TICK if on_terminal else _SECONDS_TO_FIRST_LOG_LINE)
        self._writer = session.config.get_terminal_writer()
        self._tests_done = 0
        # With many workers, tests begin long after the calls.
        self._first_test: float | None = None
        self._is_shown = self._line_has_letters = False
        self._lock = threading.Lock()

    def follow(self, report: pytest.TestReport) -> None:
        if report.when == "teardown":
            self._tests_done += 1
            self._first_test = self._first_test or time.monotonic()
            self.tick()
        elif not _is_ours(report) and (report.when == "call" or not report.passed):
            # pytest now prints the letter of a user's own test, which keeps its line.
            self.clear()
            self._line_has_letters = True

    def tick(self) -> None:
        """Never waits: it asks for the usage at one tick, and shows it at a later one."""
        if (now := time.monotonic()) < self._due:
            return
        with self._lock:
            asked = self._usage = self._usage or self._process.submit("usage")
            if not (asked.done() and (usage := asked.result())):
                return
            if self._line_has_letters:
                self._writer.line()
            line = self._line(usage, now)
            if self._on_terminal:
                self._writer.write(f"\r{line[: self._writer.fullwidth - 1]}\x1b[K", flush=True)
            else:
                self._writer.write(f"{line}\n", flush=True)
            self._usage, self._is_shown, self._line_has_letters = None, self._on_terminal, False
            self._due = now + (TICK if self._on_terminal else _SECONDS_BETWEEN_LOG_LINES)

    def clear(self) -> None:
        with self._lock:
            if self._is_shown:
                self._writer.write("\r\x1b[K", flush=True)
            self._is_shown = False

    def _line(self, usage: Mapping[str, Any], now: float) -> str:
        """Counts the answers while some are missing, and then the tests."""
        if usage["settled"] < usage["asked"]:
            done, total, unit = usage["settled"], usage["asked"], "answers"
            timed, seconds = done - usage["cached"], now - self._started
        else:
            done, total, unit = self._tests_done, self._session.testscollected, "tests"
            timed, seconds = done - 1, now - (self._first_test or now)
        parts = [f"rmtests: {done:,}/{total:,} {unit}"]
        if timed > 0 and (left := round(seconds * (total - done) / timed)) > 0:
            parts.append(f"{timedelta(seconds=left)} left")
        if usage["spent"]:
            parts.append(f"{usage['spent']} spent")
        if usage["retries"]:
            parts.append(f"{usage['retries']:,} retries")
        return ", ".join(parts)


class Display:
    def __init__(self, config: pytest.Config, process: ModelProcess) -> None:
        # The run's name.
        self.name = ""
        self.progress: Progress | None = None
        self._config, self._process = config, process
        self._closing = False

    def begin(self, session: pytest.Session, notices: list[str]) -> None:
        for notice in notices:
            self.say(printable(notice))
        reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if reporter and not self._lists_tests():
            reporter.showfspath = False
            reporter.ensure_newline()
            self.progress = Progress(session, self._process, bool(reporter.isatty()))

    def end(self) -> None:
        progress, self.progress = self.progress, None
        if progress:
            progress.clear()

    def say(self, line: str) -> None:
        if reporter := self._config.pluginmanager.get_plugin("terminalreporter"):
            reporter.write_line(line, yellow=True)
            reporter.flush()

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        if not _is_ours(report):
            return None
        miss = getattr(report, REPORT_MISS, None)
        category = miss if miss and report.skipped else report.outcome
        # Without a letter or a word nothing is printed. The closing list of failures needs a word.
        needs_word = self._lists_tests() or (report.failed and self._closing)
        return category, "", category.upper() if needs_word else ""

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if self.progress:
            self.progress.follow(report)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(
        self, terminalreporter: pytest.TerminalReporter
    ) -> Generator[None, None, None]:
        """pytest lists only the first misses and failed gates. The summary follows its list."""
        self._closing = True
        reporter, verbose = terminalreporter, self._config.get_verbosity() > 0
        # Free the reports, or Python's exit would go through each of them several times.
        self._config.add_cleanup(partial(setattr, reporter, "stats", {}))
        failed = reporter.stats.get("failed", [])
        listed = _failures_to_list(failed, verbose or not reporter.hasopt("f"))
        if failed:
            reporter.stats["failed"] = listed
        try:
            yield
        finally:
            if failed:
                reporter.stats["failed"] = failed
        if unlisted := len(failed) - len(listed):
            reporter.write_line(f"... and {unlisted:,} more, which are in the report.")
        room = self._room(reporter, len(listed) + bool(unlisted))
        self._write_summary(reporter, None if verbose else room)

    def _write_summary(self, reporter: pytest.TerminalReporter, max_lines: int | None) -> None:
        writer = self._config.get_terminal_writer()
        width = writer.fullwidth if reporter.isatty() else max(writer.fullwidth, _MIN_LOG_WIDTH)
        text = self._process("summary", max_lines, width, writer.hasmarkup, sys.stdout.encoding)
        self._process.stop()  # It exits while pytest does.
        if text is None and self._process.crash:
            text = f"Verdict: INVALID. {self._process.crash}"
        if text:
            reporter.write_sep("=", printable(f"rmtests: {self.name}"))
            reporter.write_line(text)

    def _room(self, reporter: pytest.TerminalReporter, failure_lines: int) -> int:
        """The lines of one screen that are left for the summary. A failed run must fit whole."""
        used = _FRAME_LINES
        if failure_lines:
            used += 1 + failure_lines  # With their heading.
            used += _HEADER_LINES if self._config.get_verbosity() == 0 else 0
            if self._config.pluginmanager.has_plugin("dsession") and not reporter.isatty():
                used += _XDIST_LINES
        return max(_SCREEN_LINES - used, _MIN_SUMMARY_LINES)

    def _lists_tests(self) -> bool:
        return self._config.get_verbosity(pytest.Config.VERBOSITY_TEST_CASES) > 0


def _is_ours(report: pytest.TestReport) -> bool:
    return hasattr(report, REPORT_KEY) or hasattr(report, REPORT_GATE)


def _failures_to_list(failed: list[Any], in_full: bool) -> list[Any]:
    """All of the user's own failures, and the first misses and gates.

    `in_full` keeps them under FAILURES: with -v, or if -r turns pytest's short list off.
    """
    misses = [report for report in failed if hasattr(report, REPORT_MISS)]
    gates = [report for report in failed if hasattr(report, REPORT_GATE)]
    own = [r for r in failed if not (hasattr(r, REPORT_MISS) or hasattr(r, REPORT_GATE))]
    if in_full:
        return own + misses[:_MAX_MISSES_IF_VERBOSE] + gates
    return own + list(map(_as_one_line, misses[:_MAX_MISSES] + gates[:_MAX_GATES]))


def _as_one_line(report: Any) -> Any:
    """A copy that pytest shows in its short summary, but not under FAILURES."""
    brief = copy.copy(report)
    brief._pdbshown = True
    if hasattr(report, REPORT_GATE):
        brief.longrepr = None  # Our summary gives the reason.
    return brief
