"""Threads for a model's blocking work: off the event loop, and the main thread if possible."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

_Result = TypeVar("_Result")
_IN_USE: "ContextVar[MainThread | None]" = ContextVar("main_thread", default=None)


class MainThread:
    """The thread that makes this object. Whenever it waits, it runs jobs for other threads.

    Only a process's main thread may use `signal`, and torch keeps `no_grad` for each thread.
    """

    def __init__(self) -> None:
        self._thread = threading.current_thread()
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def submit(self, function: Callable[..., _Result], *args: Any) -> Future[_Result]:
        future: Future[_Result] = Future()

        def job() -> None:
            try:
                _resolve(future, partial(function, *args), (Exception, SystemExit))
            finally:
                if not future.done():  # Ctrl-C is for this thread, not for the one that waits.
                    future.set_exception(InterruptedError("The call was interrupted."))

        self._jobs.put(job)
        return future

    def run(self, function: Callable[..., _Result], *args: Any) -> _Result:
        if threading.current_thread() is self._thread:
            return function(*args)
        return self.submit(function, *args).result()

    def wait(self, future: Future[_Result], timeout: float | None = None) -> _Result:
        """`future.result`, from any thread."""
        if threading.current_thread() is not self._thread:
            return future.result(timeout)
        deadline = None if timeout is None else time.monotonic() + timeout
        future.add_done_callback(lambda _: self._jobs.put(lambda: None))
        while not future.done():
            left = None if deadline is None else deadline - time.monotonic()
            if left is not None and left <= 0:
                raise TimeoutError
            with suppress(Empty):
                self._jobs.get(timeout=left)()
        return future.result()

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """In this context, `on_main_thread` means this thread."""
        token = _IN_USE.set(self)
        try:
            yield
        finally:
            _IN_USE.reset(token)


async def on_main_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """Run blocking work on the main thread. If a run's calls overlap, each gets a thread."""
    if (main := _IN_USE.get()) is None:
        return await in_thread(function, *args)
    return await asyncio.wrap_future(main.submit(function, *args))


async def in_thread(function: Callable[..., _Result], *args: Any) -> _Result:
    """Run blocking work off the event loop."""
    return await asyncio.wrap_future(start_thread(function, *args))


def start_thread(function: Callable[..., _Result], *args: Any) -> Future[_Result]:
    """Run in a daemon thread. A pool's thread that hangs would block the exit after Ctrl-C."""
    future: Future[_Result] = Future()
    work = partial(copy_context().run, function, *args)
    threading.Thread(target=_resolve, args=(future, work), name="rmtests", daemon=True).start()
    return future


def _resolve(
    future: Future[_Result],
    function: Callable[[], _Result],
    caught: tuple[type[BaseException], ...] = (BaseException,),
) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function())
        except caught as error:
            future.set_exception(error)
