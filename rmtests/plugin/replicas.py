"""`--rm-replicas`: each xdist worker has a model process of its own, with a copy of the model.

pytest's processes only carry bytes between it and the engine. `engine.replicas` has both ends.
"""

import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import execnet
import pytest

from rmtests.plugin import share
from rmtests.plugin.model_process import ModelProcess, measure_coverage

_GONE = (EOFError, OSError, execnet.RemoteError)


def machine_of(spec: execnet.XSpec) -> str:
    """Empty for a worker that this process starts."""
    return str(spec.ssh or spec.via or str(spec.socket or "").rpartition(":")[0])


class ReplicaAssigner:
    """On the controller: gives each new worker its place, and the model its channel."""

    def __init__(self, config: pytest.Config, process: ModelProcess) -> None:
        self._config = config
        self._process = process
        self._places: dict[Any, int] = {}

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[execnet.XSpec]) -> None:
        self._sharing = Counter(map(machine_of, specs))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        machine, worker = machine_of(node.gateway.spec), node.gateway.id
        # A worker that replaces a dead one takes its place, and so its GPU.
        taken = {
            p for other, p in self._places.items() if machine_of(other.gateway.spec) == machine
        }
        self._places[node] = place = min(set(range(len(taken) + 1)) - taken)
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
        self._thread = threading.Thread(target=self._serve, name="rmtests-replica", daemon=True)

    @pytest.hookimpl(trylast=True)
    def pytest_sessionstart(self) -> None:
        self._process.share_environment()
        measure_coverage(self._config, self._process)
        self._thread.start()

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
