"""How tests reach the run: a pipe to the model's process, and from an xdist worker a channel."""

import itertools
import json
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pickle import dumps, load
from typing import Any, Protocol

import execnet
import pytest

from rmtests.core.errors import UsageError

_PROGRAM = """
import sys
kind, terminal, *sys.path = sys.argv[1:]
del sys.argv[1:]
from rmtests.run.server import serve
serve(kind, int(terminal))
"""
_SECONDS_TO_EXIT = 5.0
_KILLED = "As a rule, that is the system's answer to a lack of memory."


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
        self._environment, self._path = dict(os.environ), list(sys.path)
        self._process = launch(kind)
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
        """Pass on what has changed in the environment and `sys.path` since the last time."""
        now, before = dict(os.environ), self._environment
        changed = {name: now.get(name) for name, _ in now.items() ^ before.items()}
        added = [str(folder) for folder in sys.path if folder not in self._path]
        self._environment, self._path = now, list(sys.path)
        if changed or added:
            self("inherit", changed, added)

    @contextmanager
    def sharing_environment(self) -> Iterator[None]:
        """Pass on only what this block changes."""
        self._environment, self._path = dict(os.environ), list(sys.path)
        yield
        self.share_environment()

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
            assert self._process.stdin
            self._process.stdin.close()

    def _send(self, request: object) -> None:
        assert self._process.stdin
        with suppress(OSError):  # `_watch` will find that it has ended.
            self._process.stdin.write(dumps(request))
            self._process.stdin.flush()

    def _read(self) -> None:
        assert self._process.stdout
        with self._process.stdout as replies:
            try:
                while True:
                    self._deliver(*load(replies))
            except EOFError:
                return
            except Exception:
                self._process.kill()  # Or the caller would wait for ever.

    def _deliver(self, number: int, status: str, value: Any) -> None:
        if (future := self._pending.pop(number, None)) is None:
            return
        if status == "done":
            future.set_result(value)
        elif status == "refused":
            future.set_exception(UsageError(value))
        else:
            future.set_exception(RuntimeError(f"rmtests failed in the model's process:\n{value}"))

    def _watch(self) -> None:
        """Its pipe may outlive it, in processes that the model forked."""
        code = self._process.wait()
        with self._lock:
            self.crash = self.crash or (None if self._closing else _describe(code))
            self._ended.set()
        for number in list(self._pending):
            self._deliver(number, "done", None)


def _describe(code: int) -> str:
    if code >= 0:
        return f"The model's process crashed: it exited with code {code}. See its output above."
    name = signal.strsignal(-code)
    hint = _KILLED if -code == signal.SIGKILL else "See its output above."
    return f"The model's process crashed: it got signal {-code} ({name}). {hint}"


class Link(Protocol):
    def __call__(self, method: str, /, *args: Any) -> Any:
        """Call a method of `run.host.Host`, with JSON values. None if its process has crashed."""


LINK = pytest.StashKey[Link]()
# A fork of it has none of the threads that answer.
LINKED_PROCESS = pytest.StashKey[int]()


class ChannelLink:
    """The worker's end. JSON carries a lone surrogate, which execnet alone cannot."""

    def __init__(self, channel: execnet.Channel) -> None:
        self._channel = channel
        self._lock = threading.Lock()

    def __call__(self, method: str, /, *args: Any) -> Any:
        try:
            with self._lock:
                self._channel.send(json.dumps([method, args]))
                reply = json.loads(self._channel.receive())
        except (EOFError, OSError):
            # The controller is gone, and this is how execnet itself ends a worker then.
            raise KeyboardInterrupt from None
        if "crash" in reply:
            raise RuntimeError(f"rmtests failed on the controller:\n{reply['crash']}")
        return reply["result"]


def serve_worker(channel: execnet.Channel, link: Link) -> None:
    """The controller's end: a thread for each worker, which waits for answers on its behalf."""

    def answer_all() -> None:
        try:
            for message in channel:
                method, args = json.loads(message)
                try:
                    reply = json.dumps({"result": link(method, *args)})
                except Exception:
                    reply = json.dumps({"crash": traceback.format_exc()})
                channel.send(reply)
        except (EOFError, OSError, execnet.RemoteError):
            return  # xdist reports a worker that died.

    threading.Thread(target=answer_all, name="rmtests-link", daemon=True).start()


# What `--cov` names may be run in only one of the two processes.
_UNTRUE_WARNINGS = ["module-not-imported", "module-not-measured", "no-data-collected"]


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
