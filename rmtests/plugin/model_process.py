"""pytest's end of the pipe to the model's process."""

import itertools
import os
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import suppress
from pickle import dumps, load
from typing import Any, BinaryIO, cast

import pytest

_PROGRAM = """
import sys
kind, terminal, *sys.path = sys.argv[1:]
del sys.argv[1:]
from rmtests.run.server import serve
serve(kind, int(terminal))
"""
_SECONDS_TO_EXIT = 5.0
# What `--cov` names may be run in only one of the two processes.
_UNTRUE_WARNINGS = ["module-not-imported", "module-not-measured", "no-data-collected"]


def launch(kind: str) -> "subprocess.Popen[bytes]":
    """A new interpreter, which runs `run.server`."""
    # Windows hands on only the standard streams, so there the model prints to standard error.
    handed_on = [os.dup(1)] if os.name == "posix" else []
    terminal = str(handed_on[0] if handed_on else 2)
    command = [sys.executable, "-u", "-c", _PROGRAM, kind, terminal, *map(str, sys.path)]
    try:
        pipe = subprocess.PIPE
        return subprocess.Popen(command, stdin=pipe, stdout=pipe, pass_fds=handed_on)
    finally:
        for descriptor in handed_on:
            os.close(descriptor)


class ModelProcess:
    """Calls the methods of `run.host.Host`, or for a "replica" those of `ReplicaHost`.

    Safe from any thread. Once the process has ended, every call gives None.
    """

    def __init__(self, kind: str) -> None:
        # How the process ended, if it did so before `close`.
        self.crash: str | None = None
        self.note_environment()
        self._process = launch(kind)
        self._requests = cast(BinaryIO, self._process.stdin)
        self._replies = cast(BinaryIO, self._process.stdout)
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._lock = threading.Lock()
        self._closing = False
        self._ended = threading.Event()
        for work in (self._read, self._watch):
            threading.Thread(target=work, name="rmtests-link", daemon=True).start()

    def __call__(self, method: str, /, *args: Any) -> Any:
        return self.submit(method, *args).result()

    def submit(self, method: str, /, *args: Any) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            if self._ended.is_set() or self._closing:
                future.set_result(None)
            else:
                self._pending[number := next(self._numbers)] = future
                self._send((number, method, args))
        return future

    def share_environment(self) -> None:
        """Pass on what has changed in the environment and `sys.path` since `note_environment`."""
        now = dict(os.environ)
        changed = {name: now.get(name) for name, _ in now.items() ^ self._environment.items()}
        added = [str(folder) for folder in sys.path if folder not in self._path]
        if changed or added:
            self("inherit", changed, added)

    def note_environment(self) -> None:
        self._environment, self._path = dict(os.environ), list(sys.path)

    def kill(self, reason: str) -> None:
        """End it at once, as if it had crashed for this reason."""
        with self._lock:
            self.crash = self.crash or reason
        self._process.kill()
        self._ended.wait(_SECONDS_TO_EXIT)

    def stop(self) -> None:
        """Ask the process to exit. `close` waits for that."""
        with self._lock:
            if not self._closing:
                self._send(None)
            self._closing = True

    def close(self) -> None:
        self.stop()
        # The run is over, so Ctrl-C only cuts the wait short.
        with suppress(KeyboardInterrupt):
            self._ended.wait(_SECONDS_TO_EXIT)
        self._process.kill()
        with suppress(OSError):
            self._requests.close()

    def _send(self, request: object) -> None:
        with suppress(OSError):  # `_watch` will find that it has ended.
            self._requests.write(dumps(request))
            self._requests.flush()

    def _read(self) -> None:
        try:
            with self._replies, suppress(EOFError):
                while True:
                    self._deliver(*load(self._replies))
        except Exception:
            self._process.kill()  # Or the caller would wait for ever.

    def _deliver(self, number: int, result: Any, error: Exception | None = None) -> None:
        if (future := self._pending.pop(number, None)) and error:
            future.set_exception(error)
        elif future:
            future.set_result(result)

    def _watch(self) -> None:
        """Its pipe may outlive it, in processes that the model forked."""
        code = self._process.wait()
        with self._lock:
            self.crash = self.crash or (None if self._closing else _describe(code))
            self._ended.set()
        for number in list(self._pending):
            self._deliver(number, None)


def _describe(code: int) -> str:
    how = (
        f"got signal {-code} ({signal.strsignal(-code)})"
        if code < 0
        else f"exited with code {code}"
    )
    was_killed = code < 0 and -code == signal.SIGKILL
    hint = "The usual cause is a lack of memory." if was_killed else "See its output above."
    return f"The model's process crashed: it {how}. {hint}"


def measure_coverage(config: pytest.Config, process: ModelProcess) -> None:
    """Before the model is imported."""
    if not (plugin := _pytest_cov(config)):
        return
    options, own = plugin.options, plugin.cov_controller.cov
    quiet = [*own.get_option("run:disable_warnings"), *_UNTRUE_WARNINGS]
    own.set_option("run:disable_warnings", quiet)
    process("start_coverage", options.cov_source, options.cov_branch, options.cov_config, quiet)
    config.pluginmanager.register(_Saver(process))


def why_a_plugin_failed(config: pytest.Config) -> str:
    """For a failure that was counted after the last test."""
    plugin = _pytest_cov(config)
    total, least = (plugin.cov_total, plugin.options.cov_fail_under) if plugin else (None, None)
    if total is not None and least and total < least:
        return f"Code coverage is {total:.2f}%, and --cov-fail-under requires {least:g}%."
    return "Another pytest plugin failed the run. See its output above."


def _pytest_cov(config: pytest.Config) -> Any:
    """None unless it is measuring."""
    plugin = config.pluginmanager.get_plugin("_cov")
    return plugin if getattr(plugin, "cov_controller", None) else None


class _Saver:
    def __init__(self, process: ModelProcess) -> None:
        self._process = process

    # Inside pytest-cov's wrapper, which combines the data and reports it.
    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        result = yield
        self._process("save_coverage")
        return result
