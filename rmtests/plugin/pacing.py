"""Pacing xdist's workers on a machine that has fewer cores than workers.

Each worker needs a second or two of CPU time to start, and again to exit. If all do that at once,
the first call comes late, the calls slow down, and the run ends long after the last call.
"""

import threading
from contextlib import suppress
from typing import Any

import execnet
import pytest

# The other workers start anyway if the first has died, or is slow to collect.
_MAX_SECONDS_TO_WAIT = 5.0
_LOWER_PRIORITY = "import os\nif hasattr(os, 'nice'): os.nice(10)"


class WorkerPacing:
    """The first worker starts alone, since the calls begin when it has collected the tests.

    If those are only tests that rmtests supplies, they just wait for answers. The other workers
    then give way to the calls, and those beyond the number of cores exit early.
    """

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._active: list[Any] = []
        self._ending: list[threading.Thread] = []
        self._collected = threading.Event()
        self._only_supplied_tests = False

    def collected(self, only_supplied_tests: bool) -> None:
        self._only_supplied_tests = only_supplied_tests
        self._collected.set()

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_configure_node(self, node: Any) -> None:
        if self._active and not self._collected.wait(_MAX_SECONDS_TO_WAIT):
            self._collected.set()
        if self._only_supplied_tests:
            node.gateway.remote_exec(_LOWER_PRIORITY).waitclose()
        self._active.append(node)

    def pytest_runtest_logstart(self) -> None:
        while self._only_supplied_tests and len(self._active) > self._cores:
            self._active.pop().shutdown()  # After the tests that it has been given.

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if node in self._active:
            self._active.remove(node)
        if not error:
            self._ending.append(threading.Thread(target=_end_process, args=(node,), daemon=True))
            self._ending[-1].start()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """xdist ends the remaining workers next, and must not meet one that is being ended."""
        for thread in self._ending:
            thread.join(_MAX_SECONDS_TO_WAIT)


def _end_process(node: Any) -> None:
    """xdist would keep the process of a finished worker until the end of the run."""
    with suppress(EOFError, OSError, execnet.RemoteError):
        node.channel.waitclose()
        node.gateway.exit()
