"""The Gram matrix of wide rows: a kernel fills shifted panels, and cuBLAS multiplies strips of them."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.cupy import layout
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import LONGEST_PRODUCT, LONGEST_SUM, parts_of
from gdaccel.core.rows import Array, Floats, Rows, spans

_RUN = LONGEST_SUM["float"]  # rows in one float32 product
_MOST_STRIPS = 8  # more would save few products, and each costs a call
_ONE, _ZERO = np.ones(1, np.float32), np.zeros(1, np.float32)


def panel_products(card: Card, blocks: Iterable[Rows], shift: Array, real: str) -> tuple[Floats, Floats]:
    """The tally, and the products of [1, x − shift, y − shift] with itself."""
    xp, width = card.xp, 1 + len(shift)
    # The odd strip is the top one, so that the others fill cuBLAS's tiles in both directions.
    size = card.tuning.strip_columns * parts_of(width, _MOST_STRIPS * card.tuning.strip_columns)
    strips = [slice(max(0, stop - size), stop) for stop in range(width, 0, -size)]
    height = min(max(1, card.tuning.panel_values // (width * _RUN)) * _RUN, LONGEST_PRODUCT)
    upper, tally = xp.zeros((width, width)), None
    for rows in _in_whole_runs(blocks, height):
        kernel = card.kernel("gram_panel", Real=real, **layout.panel_constants(rows))
        panel = xp.empty((width, rows.size), np.float32 if real == "float" else np.float64)
        kernel(layout.panel_grid(rows.size, width), layout.rows_record(rows), shift, panel)
        for strip in strips:
            sums, left, right = upper[strip, strip.start :], panel[strip], panel[strip.start :]
            # Both operands are contiguous, so nothing is copied, and gemm can split a long sum over the card.
            sums += _batched_product(xp, left, right) if real == "float" else left @ right.T
        own = portable.tally(np if rows.w is None else xp, rows)
        tally = own if tally is None else tally + own
        del panel, left, right  # or the next would be allocated beside it
    assert tally is not None
    full = xp.triu(upper) + xp.triu(upper, 1).T
    return tally if isinstance(tally, np.ndarray) else tally.get(), full.get()


def _in_whole_runs(blocks: Iterable[Rows], height: int) -> Iterator[Rows]:
    """Pieces of whole runs of rows, or of less than one."""
    for rows in blocks:
        whole = rows.size - rows.size % _RUN
        yield from map(rows.take, [*spans(0, whole, height), *spans(whole, rows.size, _RUN)])


def _batched_product(xp: Any, left: Array, right: Array) -> Array:
    """left · rightᵀ in float32, as one call with a product for each run of rows.

    `matmul` would copy a stack of views, and would use TF32 if CUPY_TF32 were set.
    """
    cublas, length = xp.cuda.cublas, left.shape[1]
    out = xp.empty((parts_of(length, _RUN), len(left), len(right)), np.float32)
    # To cuBLAS, which is column-major, each of these arrays is its transpose.
    cublas.sgemmStridedBatched(
        xp.cuda.get_cublas_handle(), cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N,
        len(right), len(left), min(length, _RUN),
        _ONE.ctypes.data, right.data.ptr, length, _RUN, left.data.ptr, length, _RUN,
        _ZERO.ctypes.data, out.data.ptr, len(right), len(left) * len(right), len(out),
    )  # fmt: skip
    return out.sum(axis=0)
