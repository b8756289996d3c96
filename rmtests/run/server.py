"""The model's own process under pytest: it answers requests until pytest ends.

A request is a pickled (number, method, arguments), and its reply a (number, result, error). Each
request gets a thread, which leaves the main thread to the model.
"""

import ctypes
import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from typing import Any, BinaryIO

from rmtests.core.errors import UsageError
from rmtests.core.secrets import hide_secrets
from rmtests.models.main_thread import MainThread, start_thread

_PR_SET_PDEATHSIG = 1
# A call that hangs, or a thread that the model started, must not keep this process alive.
_SECONDS_TO_EXIT = 3.0


def serve(kind: str, terminal: int) -> None:
    """Standard input and output lead to pytest. What the model prints goes to `terminal`."""
    if sys.platform == "linux":
        # The closed pipe says so too, but not to a process whose model holds the GIL.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    signal.signal(signal.SIGINT, lambda *_: None)  # pytest gets it too, and stops the run.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(terminal, 1)
    faulthandler.enable()

    from rmtests.models.function.loader import watch_files
    from rmtests.run.host import Host, ReplicaHost

    watch_files()
    main = MainThread()
    host = Host(main) if kind == "run" else ReplicaHost(main)
    reading = start_thread(_Server(host, replies).answer_all, requests)
    while not reading.done():
        with suppress(KeyboardInterrupt):  # One that the model itself raised.
            main.wait(reading)


class _Server:
    def __init__(self, host: Any, replies: BinaryIO) -> None:
        self._host, self._replies = host, replies
        self._writing = threading.Lock()

    def answer_all(self, requests: BinaryIO) -> None:
        try:
            with suppress(EOFError, pickle.UnpicklingError):
                while request := pickle.load(requests):
                    start_thread(self._answer, *request)
        finally:
            deadline = threading.Timer(_SECONDS_TO_EXIT, os._exit, [0])
            deadline.daemon = True
            deadline.start()
            self._host.close()

    def _answer(self, number: int, method: str, args: tuple[Any, ...]) -> None:
        try:
            reply = pickle.dumps((number, getattr(self._host, method)(*args), None))
        except UsageError as error:
            reply = pickle.dumps((number, None, UsageError(str(error))))
        except BaseException:
            failure = f"rmtests failed in the model's process:\n{traceback.format_exc()}"
            reply = pickle.dumps((number, None, RuntimeError(hide_secrets(failure))))
        with self._writing:
            self._replies.write(reply)
            self._replies.flush()
