"""Decodes the next batches on other threads while the caller works on this one."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from gdaccel.core.pool import ThreadPool

T = TypeVar("T")


def map_ahead(function: Callable[[Any], T], items: Iterable[Any], threads: int) -> Iterator[T]:
    """`map`, in order."""
    with ThreadPool(threads) as pool:
        results: deque[Future[T]] = deque()
        for item in items:
            results.append(pool.submit(function, item))
            if len(results) > threads:
                yield results.popleft().result()
        while results:
            yield results.popleft().result()


def read_ahead(items: Iterator[T]) -> Iterator[T]:
    with ThreadPool(1) as pool:
        item = next(items, None)
        while item is not None:
            following = pool.submit(next, items, None)
            yield item
            item = following.result()
