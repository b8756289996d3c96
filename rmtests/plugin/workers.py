"""xdist's workers: their link to the run, their pace, and their replicas of the model."""

import json
import threading
import traceback
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from typing import Any

import execnet
import pytest

from rmtests.plugin import share
from rmtests.plugin.fixtures import Link
from rmtests.plugin.items import register_items
from rmtests.plugin.model_process import ModelProcess, measure_coverage

# The other end of a channel has gone. xdist itself reports a worker that died.
_GONE = (EOFError, OSError, execnet.RemoteError)
# The other workers start anyway if the first has died, or is slow to collect.
_MAX_SECONDS_TO_WAIT = 5.0
_LOWER_PRIORITY = "import os\nif hasattr(os, 'nice'): os.nice(10)"


def register_worker(config: pytest.Config, given: dict[str, Any]) -> None:
    """The worker's end of the link. JSON carries a lone surrogate, which execnet alone cannot."""
    channel, lock = given["rmtests"], threading.Lock()

    def link(*request: Any) -> Any:
        try:
            with lock:
                channel.send(json.dumps(request))
                result, failure = json.loads(channel.receive())
        except (EOFError, OSError):
            # The controller is gone, and this is how execnet itself ends a worker then.
            raise KeyboardInterrupt from None
        if failure:
            raise RuntimeError(f"rmtests failed on the controller:\n{failure}")
        return result

    register_items(config, link)
    if "rmtests_replica" in given:
        config.pluginmanager.register(ReplicaFeeder(config, *given["rmtests_replica"]))


def serve_worker(channel: execnet.Channel, link: Link) -> None:
    """The controller's end, in a thread for each worker: it waits for answers on its behalf."""
    with suppress(*_GONE):
        for request in channel:
            try:
                reply = json.dumps([link(*json.loads(request)), None])
            except Exception:
                reply = json.dumps([None, traceback.format_exc()])
            channel.send(reply)


class WorkerPacing:
    """For a machine with fewer cores than workers, each of which needs CPU time to start and exit.

    The first worker starts alone, since the calls begin when it has collected the tests. If those
    are only tests that rmtests supplies, they just wait for answers. The other workers then give
    way to the calls, and those beyond the number of cores exit early.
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
    with suppress(*_GONE):
        node.channel.waitclose()
        node.gateway.exit()


def machine_of(spec: execnet.XSpec) -> str:
    """Empty for a worker that this process starts."""
    return str(spec.ssh or spec.via or str(spec.socket or "").rpartition(":")[0])


class ReplicaAssigner:
    """On the controller: gives each worker its GPU, and a channel to the engine for its replica.

    pytest's processes only carry bytes between the two. `engine.replicas` has both ends.
    """

    def __init__(self, config: pytest.Config, process: ModelProcess) -> None:
        self._config, self._process = config, process
        self._places: dict[Any, tuple[str, int]] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.XSpec]) -> None:
        self._sharing = Counter(map(machine_of, specs))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        machine, worker = machine_of(node.gateway.spec), node.gateway.id
        # A worker that replaces a dead one takes its place, and so its GPU.
        place = next(n for n in count() if (machine, n) not in self._places.values())
        self._places[node] = machine, place
        taking = node.gateway.remote_exec(share)
        taking.send((place, self._sharing[machine]))
        taking.waitclose()
        channel = node.gateway.newchannel()
        spec = self._process("add_replica", worker, self._config.rootpath)
        node.workerinput["rmtests_replica"] = (channel, spec)
        for carry in (self._carry_out, self._carry_in):
            threading.Thread(target=carry, args=(channel, worker), daemon=True).start()

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._places.pop(node, None)

    def _carry_out(self, channel: execnet.Channel, worker: str) -> None:
        with suppress(*_GONE):
            while chunk := self._process("to_replica", worker):
                channel.send(chunk)

    def _carry_in(self, channel: execnet.Channel, worker: str) -> None:
        """A text in place of bytes says how the copy crashed."""
        with suppress(*_GONE):
            for message in channel:
                if isinstance(message, str):
                    self._process("halt", f"Worker {worker}: {message}", True)
                else:
                    self._process("from_replica", worker, message)
        self._process("from_replica", worker, None)


class ReplicaFeeder:
    """On a worker: feeds its copy from a thread, while the tests wait for the controller."""

    def __init__(self, config: pytest.Config, channel: execnet.Channel, spec: bytes) -> None:
        self._config, self._channel, self._spec = config, channel, spec
        self._process = ModelProcess("replica")
        config.add_cleanup(self._process.close)
        self._answering = threading.Lock()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self._process.share_environment()
        measure_coverage(self._config, self._process)
        threading.Thread(target=self._serve, name="rmtests-replica", daemon=True).start()

    def pytest_sessionfinish(self, exitstatus: int) -> None:
        """Another worker's test may be waiting for the chunk in hand."""
        if exitstatus != pytest.ExitCode.INTERRUPTED:
            self._answering.acquire(timeout=60)
        self._channel.close()

    def _serve(self) -> None:
        with suppress(*_GONE):
            self._pass_on(self._process("load", self._spec, self._config.rootpath))
            for chunk in self._channel:
                with self._answering:
                    self._process("take", chunk)
                    while self._pass_on(self._process("next_results")):
                        pass
        self._channel.close()

    def _pass_on(self, message: bytes | None) -> bytes:
        if message is not None:
            self._channel.send(message)
            return message
        if self._process.crash:
            self._channel.send(self._process.crash)
        raise EOFError
