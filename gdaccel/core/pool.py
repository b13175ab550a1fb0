"""A thread pool that works at any point in a program's life.

`ThreadPoolExecutor` refuses all work once the main thread has ended, although other threads may run on.
"""

import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

# This module cannot be first imported after the main thread has ended. pandas needs it, and PyArrow imports
# pandas on first use.
with suppress(RuntimeError):
    import concurrent.futures.thread  # noqa: F401

T = TypeVar("T")
_Tasks: TypeAlias = SimpleQueue[Callable[[], None] | None]


class ThreadPool(Executor):
    """Work runs in a copy of the caller's context, which carries NumPy's error state."""

    def __init__(self, workers: int, name: str = "gdaccel") -> None:
        self._workers, self._name, self._lock = workers, name, threading.Lock()
        self._tasks: _Tasks = SimpleQueue()
        self._threads: list[threading.Thread] = []
        # Not at exit, where another handler may still need the pool.
        weakref.finalize(self, self._tasks.put, None).atexit = False

    def submit(self, work: Callable[..., T], /, *arguments: Any, **keywords: Any) -> Future[T]:
        future: Future[T] = Future()
        task = partial(_fulfil, future, partial(copy_context().run, work, *arguments, **keywords))
        with self._lock, suppress(RuntimeError):  # the system or the interpreter allows no new thread
            if len(self._threads) < self._workers:
                thread = threading.Thread(target=_serve, args=(self._tasks,), name=self._name, daemon=True)
                thread.start()
                self._threads.append(thread)
        if self._threads:
            self._tasks.put(task)
        else:
            task()
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Submitted work is always finished; `wait` says whether before this returns."""
        self._tasks.put(None)
        while wait and self._threads:
            self._threads.pop().join()


def _serve(tasks: _Tasks) -> None:
    while task := tasks.get():
        task()
        del task  # or an idle thread would keep the caller's arrays alive
    tasks.put(None)  # for the next thread


def _fulfil(future: Future[T], work: Callable[[], T]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)
