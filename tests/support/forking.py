"""A quick start for the model's process: a fork of this one, which has imported its libraries.

Only in-process runs use it. A run in a subprocess starts a new interpreter, as a user's does.
"""

import importlib
import os
import signal
import sys
import traceback
import warnings
from contextlib import suppress

from rmtests.run.server import serve

SLOW_TO_IMPORT = (
    "rmtests.run.host",
    "rmtests.models.judge.model",
    "rmtests.models.remote.client",
    "rmtests.probes.edit_probes",
    "rmtests.probes.shrinker",
    "scipy.special",
    "scipy.stats",
)


class Forked:
    """As much of a `Popen` as `ModelProcess` needs."""

    def __init__(self, kind):
        for module in SLOW_TO_IMPORT:
            with suppress(ImportError):
                importlib.import_module(module)
        (their_input, requests), (replies, their_output) = os.pipe(), os.pipe()
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            self._pid = os.fork()
        if self._pid == 0:
            _become_the_model_process(kind, their_input, their_output)
        os.close(their_input)
        os.close(their_output)
        self.stdin, self.stdout = os.fdopen(requests, "wb"), os.fdopen(replies, "rb")
        self._ended = False

    def wait(self):
        _, status = os.waitpid(self._pid, 0)
        self._ended = True
        return os.waitstatus_to_exitcode(status)

    def kill(self):
        if not self._ended:
            os.kill(self._pid, signal.SIGKILL)


def _become_the_model_process(kind, requests, replies):
    try:
        os.dup2(requests, 0)
        os.dup2(replies, 1)
        # A test may close its server, whose socket must then not live on here.
        nothing = os.open(os.devnull, os.O_RDWR)
        for descriptor in map(int, os.listdir("/dev/fd")):  # noqa: PTH208
            if descriptor > 2:
                os.dup2(nothing, descriptor)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # Its pool of threads does not survive a fork.
        serve(kind, 2)
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(0)
