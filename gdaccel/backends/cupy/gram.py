"""The Gram pass: in registers for narrow X, in shared memory for middling, through cuBLAS for wide."""

import os
from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.cupy import layout
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import LONGEST_PRODUCT, LONGEST_SUM, THREADS, WARP, Tile, parts_of
from gdaccel.backends.cupy.totals import TALLY_SIZE, Totals
from gdaccel.backends.cupy.transfer import Transfer
from gdaccel.backends.host import is_row_major
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import FLOAT32_ROUNDING, FLOAT64_ROUNDING, Gram

_BYTES = {"float": 4, "double": 8}
_SHARED_PANEL_BYTES = 40 << 10  # with the rest, inside the 48 KB that every card gives a block
_LARGEST_SIDE = 8  # 64 float64 sums take half of a thread's registers
_FEWEST_PANEL_ROWS = 1024
_MOST_STRIPS = 5  # more would save few products, and each costs a call


def gram(card: Card, transfer: Transfer, rows: Rows, shift: Floats, *, rough: bool) -> Gram:
    rough = rough and _rough_pays(card, rows)
    tally, full = _products(card, transfer, rows, card.placed(shift), "float" if rough else "double")
    d, rounding = 1 + rows.X.shape[1], FLOAT32_ROUNDING if rough else FLOAT64_ROUNDING
    return Gram(tally, full[:d], full.diagonal()[d:].copy(), np.asarray(rounding))


def _rough_pays(card: Card, rows: Rows) -> bool:
    # Host rows are bound by the bus, so a second pass never pays. CUPY_TF32 cuts products to 10 bits.
    wide_enough = rows.width >= card.tuning.narrowest_rough_gram
    return card.slow_float64 and wide_enough and not rows.on_host and os.environ.get("CUPY_TF32", "0") == "0"


def _products(card: Card, transfer: Transfer, rows: Rows, shift: Array, real: str) -> tuple[Floats, Floats]:
    """The tally, and the products of [1, x − shift, y − shift] with itself."""
    tuning, width = card.tuning, rows.width
    if width > tuning.widest_tiled_gram or rows.Y.shape[1] > tuning.most_fused_targets:
        # cuBLAS sums a whole panel in one go, so float32 panels stay short.
        fitting = 1 if real == "float" else max(1, tuning.panel_values // (width * _FEWEST_PANEL_ROWS))
        height = min(fitting * _FEWEST_PANEL_ROWS, LONGEST_PRODUCT)
        return _by_panels(card, transfer.blocks(rows, height), shift, real)
    totals = Totals(card, TALLY_SIZE + width * width)
    for block in transfer.blocks(rows):
        narrow = width <= tuning.widest_narrow_gram
        totals.add(_narrow(card, block, shift) if narrow else _tiled(card, block, shift, real))
    sums = totals.fetch()[0]
    return sums[:TALLY_SIZE], _mirrored(np, sums[TALLY_SIZE:].reshape(width, width))


def _narrow(card: Card, rows: Rows, shift: Array) -> Array:
    tile = Tile(rows.X.shape[1], 1, 1, is_row_major(rows.X))
    # The sums leave room for few threads, so each loads the same bytes whatever the dtype.
    tile = tile.loading(
        card.tuning.loads_in_flight * 8 // rows.X.itemsize, most_rows=max(4, 24 // rows.width)
    )
    constants = tile.streaming_constants(rows.width * (rows.width + 5))
    kernel = card.kernel("gram_narrow", TARGETS=rows.Y.shape[1], **constants, **layout.row_types(rows))
    partials = card.xp.empty((tile.blocks(kernel, rows.size), TALLY_SIZE + rows.width**2))
    kernel((len(partials),), layout.rows_record(rows), shift, partials)
    return partials


def _tiled(card: Card, rows: Rows, shift: Array, real: str) -> Array:
    X, k = rows.X, rows.Y.shape[1]
    tile, plan = _tiled_plan(X.shape[1], k, is_row_major(X), X.itemsize, rows.w is not None, real)
    kernel = card.kernel("gram_tiled", **plan, **tile.constants(), **layout.row_types(rows))
    blocks = min(parts_of(rows.size, tile.rows), kernel.resident_blocks)
    partials = card.xp.zeros((blocks, TALLY_SIZE + rows.width**2))
    kernel((blocks,), layout.rows_record(rows), shift, partials)
    return partials


@cache
def _tiled_plan(
    n: int, k: int, by_rows: bool, itemsize: int, weighted: bool, real: str
) -> tuple[Tile, dict[str, Any]]:
    """The tile and the other constants of kernels/gram_tiled.cu."""
    width = 1 + n + k

    def height(side: int) -> int:
        pitch = (parts_of(width, side) * side + weighted) | 1
        fitting = min(THREADS, _SHARED_PANEL_BYTES // (pitch * _BYTES["double"]))
        return 1 << (fitting.bit_length() - 1)

    def cycles_per_row(side: int) -> float:
        sets = parts_of(width, side)
        groups = THREADS // (sets * (sets + 1) // 2)
        # Under six to a side, reading shared memory takes longer than multiplying.
        return side * max(side, 6) * parts_of(height(side), groups) / height(side) if groups else np.inf

    side = min(range(3, _LARGEST_SIDE + 1), key=cycles_per_row)
    if by_rows:
        # Sixteen lanes store with no bank conflict; fewer leave fewer threads idle.
        choices = [lanes for lanes in (16, 8, 4) if THREADS // lanes <= height(side)]
        lanes = next((lanes for lanes in choices if parts_of(n, lanes) * lanes <= 1.15 * n), choices[-1])
    else:
        lanes = THREADS // min(WARP, height(side))
    tile = Tile(n, lanes, height(side) * lanes // THREADS, by_rows)
    registers = (side * (side + 1) * _BYTES[real] + (tile.unroll * tile.columns + k) * itemsize) // 4
    return tile, {
        "Real": real,
        "TARGETS": k,
        "SIDE": side,
        "SETS": parts_of(width, side),
        "LONGEST_SUM": LONGEST_SUM[real],
        "BLOCKS_PER_SM": 2 if registers <= 102 else 1,  # two blocks leave a thread 128, indices included
    }


def _by_panels(card: Card, blocks: Iterable[Rows], shift: Array, real: str) -> tuple[Floats, Floats]:
    xp, width = card.xp, 1 + len(shift)
    # The odd strip is the top one, so that the others fill cuBLAS's tiles in both directions.
    size = card.tuning.strip_columns * parts_of(width, _MOST_STRIPS * card.tuning.strip_columns)
    strips = [slice(max(0, stop - size), stop) for stop in range(width, 0, -size)]
    tally, upper = xp.zeros(TALLY_SIZE), xp.zeros((width, width))
    for rows in blocks:
        kernel = card.kernel("gram_panel", Real=real, **layout.panel_constants(rows))
        panel = xp.empty((width, rows.size), f"f{_BYTES[real]}")
        kernel(layout.panel_grid(rows.size, width), layout.rows_record(rows), shift, panel)
        # Both operands are contiguous, so nothing is copied, and gemm can split a long sum over the card.
        for strip in strips:
            sums = upper[strip, strip.start :]
            sums += panel[strip] @ panel[strip.start :].T
        tally += portable.tally(xp, rows)
        del panel  # or the next would be allocated beside it
    return tally.get(), _mirrored(xp, upper).get()


def _mirrored(xp: Any, upper: Array) -> Array:
    return xp.triu(upper) + xp.triu(upper, 1).T
