"""Runs GIL-free work on ranges of rows. Numba's own threads fail after a fork or with two callers."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from functools import cache
from itertools import chain, islice
from typing import Any, Generic, TypeVar

from threadpoolctl import ThreadpoolController

from gdaccel.core.pool import ThreadPool
from gdaccel.core.rows import spans
from gdaccel.core.sums import S, merged

# OpenBLAS keeps a product of this many multiplications on the calling thread.
UNTHREADED_PRODUCTS = 1 << 18
_PIECES_PER_THREAD = 4
_FEWEST_PREPARED_AHEAD, _MOST_PREPARED_AHEAD = 3, 5

P = TypeVar("P")
T = TypeVar("T")


def thread_limit() -> int:
    """The cores that this process may use, within any limit on BLAS (threadpoolctl) or in the environment."""
    limits = [_cores(), *(library.num_threads or _cores() for library in _blas_libraries())]
    for name in ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):
        value = os.environ.get(name, "").partition(",")[0].strip()
        limits += [int(value)] if value.isdecimal() and int(value) else []
    return min(limits)


def reduce_rows(work: Callable[[slice], S], rows: int, *, least: int, most: int, unit: int = 64) -> S:
    """Merges `work` over pieces of range(rows), each of about `least` to `most` rows, in whole `unit`s.

    Threads take pieces as they come free, so one that shares its core holds nobody up. The pieces
    and the order of merging depend only on the sizes and the thread count, and so do the result's bits.
    """
    if rows < 2 * least and rows <= most:
        return work(slice(0, rows))
    threads = thread_limit()
    wanted = max(-(-rows // most), min(rows // least, _PIECES_PER_THREAD * threads))
    wanted = -(-wanted // threads) * threads if wanted > threads else wanted
    job = _Job(work, spans(0, rows, -(-rows // (wanted * unit)) * unit))
    futures = [_pool(threads - 1).submit(job.run) for _ in range(min(threads, wanted) - 1)]
    try:
        job.run()
    finally:
        job.abandon()
        # A worker that never started, because other callers fill the pool, has nothing left to do.
        started = [future for future in futures if not future.cancel()]
        wait(started)
    for future in started:
        future.result()
    return job.total[0]


def prepared_ahead(prepare: Callable[[P], T], pieces: Iterable[P]) -> Iterator[T]:
    """The results, in order. Other threads prepare the next few, as does this one rather than wait."""
    first = list(islice(rest := iter(pieces), _FEWEST_PREPARED_AHEAD))
    upcoming, queue = chain(iter(first), rest), deque[tuple[P, "Future[T]"]]()
    if len(first) < _FEWEST_PREPARED_AHEAD or (threads := thread_limit()) < 2:
        yield from map(prepare, upcoming)
        return
    try:
        while True:
            for piece in islice(upcoming, min(threads + 1, _MOST_PREPARED_AHEAD) - len(queue)):
                queue.append((piece, _pool(threads - 1).submit(prepare, piece)))
            if not queue:
                return
            for position in range(len(queue)):
                piece, future = queue[position]
                if not queue[0][1].done() and future.cancel():
                    queue[position] = piece, (future := Future())
                    future.set_result(prepare(piece))
            yield queue.popleft()[1].result()
    finally:
        for _, future in queue:
            future.cancel()


class _Job(Generic[S]):
    def __init__(self, work: Callable[[slice], S], pieces: Iterator[slice]) -> None:
        self.total: list[S] = []
        self._work, self._pieces = work, pieces
        self._early: dict[int, tuple[int, S]] = {}
        self._merged_rows = 0
        self._lock = threading.Lock()

    def run(self) -> None:
        while piece := self._next():
            result = self._work(piece)
            with self._lock:
                self._early[piece.start] = piece.stop, result
                while self._merged_rows in self._early:
                    self._merged_rows, result = self._early.pop(self._merged_rows)
                    self.total = [merged([*self.total, result])]

    def abandon(self) -> None:
        with self._lock:
            self._pieces = iter(())

    def _next(self) -> slice | None:
        with self._lock:
            return next(self._pieces, None)


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _blas_libraries() -> list[Any]:
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@cache
def _pool(workers: int) -> ThreadPool:
    return ThreadPool(workers)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
