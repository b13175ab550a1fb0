"""Brings rows to where kernels can read them, in bounded memory."""

import math
import os
import threading
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import parts_of
from gdaccel.core.pool import ThreadPool
from gdaccel.core.rows import Array, Columns, Rows, is_native_float, is_on_host, spans

# X, Y and w take one each, so a fourth lets the next X be filled while the last one travels.
_BUFFERS = 4
# Copies under this share of a buffer are not worth a buffer, nor pieces under it a thread.
_SMALL_SHARE = 32


class Transfer:
    """Threads fill one pinned buffer while the card reads another.

    Copies share the kernels' stream. The host is the slow side, and it never waits for a kernel.
    """

    def __init__(self, card: Card) -> None:
        self._card, self._bytes = card, card.tuning.staging_bytes
        self._threads = min(card.tuning.staging_threads, os.cpu_count() or 1)
        self._pool = ThreadPool(self._threads, "gdaccel-staging")
        self._buffers: deque[tuple[Any, Any]] = deque()
        self._lock = threading.Lock()

    def upload(self, array: Array, dtype: Any, order: str = "") -> Array:
        """A host array of any size on the device, by default in the order nearest its own."""
        if not array.ndim:
            return self._card.xp.asarray(array.astype(dtype))
        height = max(1, self._bytes // max(1, _row_bytes(array, dtype)))
        if array.shape[0] <= height and order in ("", _order(array)):
            return self._send(array, slice(0, array.shape[0]), dtype)
        result = self._card.xp.empty(array.shape, dtype, order=order or _order(array))
        for span in spans(0, array.shape[0], height):
            result[span] = self._send(array, span, dtype)
        return result

    def from_other_card(self, array: Array) -> Array:
        """CuPy queues such a copy on this card's stream, in no order with the other card's work."""
        with array.device:
            array = array if array.flags.f_contiguous else self._card.xp.ascontiguousarray(array)
            self._card.wait()
        result = array.copy(order="A")
        self._card.wait()
        return result

    def block_rows(self, *arrays: Array | None) -> int:
        """How many rows of these arrays to make readable at a time."""
        moved = [a for a in arrays if a is not None and (is_on_host(a) or not is_native_float(a))]
        row_bytes = sum(_row_bytes(array, float_dtype(array)) for array in moved)
        if not row_bytes:
            return 1 << 62
        return max(
            1, (self._bytes if is_on_host(moved[0]) else 8 * self._card.tuning.panel_values) // row_bytes
        )

    def readable(self, array: Array, span: slice) -> Array:
        """These rows as float32 or float64 on the device; a view if they are that already."""
        if is_on_host(array):
            return self._send(array, span, float_dtype(array))
        part = array if span == slice(0, array.shape[0]) else array[span]
        return part if is_native_float(part) else part.astype(np.float64)

    def whole(self, array: Array) -> Array:
        """All of an array as float32 or float64 on the device."""
        return (
            self.upload(array, float_dtype(array))
            if is_on_host(array)
            else self.readable(array, slice(0, len(array)))
        )

    def blocks(self, rows: Rows, most_rows: int = 1 << 62) -> Iterator[Rows]:
        for span in spans(0, rows.size, min(most_rows, self.block_rows(*rows))):
            yield Rows(*(None if array is None else self.readable(array, span) for array in rows))

    def _send(self, array: Array, span: slice, dtype: Any) -> Array:
        xp, order = self._card.xp, _order(array)
        height, row_bytes = span.stop - span.start, _row_bytes(array, dtype)
        small = self._bytes // _SMALL_SHARE
        if not small < height * row_bytes <= self._bytes:
            return xp.asarray(np.array(array[span], dtype, order=order))
        result = xp.empty((height, *array.shape[1:]), dtype, order=order)
        with self._lock:
            memory, sent = self._next_buffer()
            staged = np.ndarray(result.shape, dtype, memory, order=order)

            def fill(piece: slice) -> None:
                staged[piece] = array[span.start + piece.start : span.start + piece.stop]

            pieces = spans(0, height, max(parts_of(height, self._threads), small // row_bytes))
            list(self._pool.map(fill, pieces))
            stream = xp.cuda.get_current_stream()
            result.set(staged, stream=stream)
            sent.record(stream)
            self._buffers.append((memory, sent))
        return result

    def _next_buffer(self) -> tuple[Any, Any]:
        # A buffer returns to the queue only once it is sent: after Ctrl-C, threads may still be filling it.
        cuda = self._card.xp.cuda
        if len(self._buffers) < _BUFFERS:
            memory = np.frombuffer(cuda.alloc_pinned_memory(self._bytes), np.uint8, self._bytes)
            return memory, cuda.Event(disable_timing=True)
        self._buffers[0][1].synchronize()
        return self._buffers.popleft()


def float_dtype(array: Array) -> Any:
    """The dtype in which kernels read this array."""
    return np.dtype(np.float32 if array.dtype.type is np.float32 else np.float64)


def float_bytes(array: Array) -> int:
    return int(array.shape[0] * _row_bytes(array, float_dtype(array)))


def _row_bytes(array: Array, dtype: Any) -> int:
    return int(np.dtype(dtype).itemsize * math.prod(array.shape[1:]))


def _order(array: Array) -> Any:
    by_columns = isinstance(array, Columns) or (
        array.ndim == 2 and abs(array.strides[0]) < abs(array.strides[1])
    )
    return "F" if by_columns else "C"
