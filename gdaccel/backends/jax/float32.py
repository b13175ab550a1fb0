"""The Gram pass from float32 products, for a GPU with little float64. The solver refines the answer."""

from typing import Any

import numpy as np

from gdaccel.backends import portable
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import Gram

# NVIDIA's other cards run float64 at a thirty-second of their float32 rate, or less.
_FAST_FLOAT64_CAPABILITIES = ("6.0", "7.0", "8.0", "9.0", "10.0")
# Of [1, X, Y]. From here, the products save more time than a refining pass takes, with its transfer if any.
_NARROWEST_ON_DEVICE, _NARROWEST_ON_HOST = 14, 64
_FEWEST_FEATURES_PER_TARGET = 4
_SHORTEST_SUM, _LONGEST_SUM = 128, 1024
# This many sums are added in float32 too, so that converting them costs little beside the products.
_SUMS_TOGETHER = 8
# Of shifting, weighting, multiplying and adding those sums.
_OTHER_ROUNDINGS = 16


def has_slow_float64(device: Any) -> bool:
    capability = getattr(device, "compute_capability", "")
    return capability[:1].isdigit() and capability not in _FAST_FLOAT64_CAPABILITIES


def pays(rows: Rows) -> bool:
    wide_enough = rows.width >= (_NARROWEST_ON_HOST if rows.on_host else _NARROWEST_ON_DEVICE)
    few_targets = rows.X.shape[1] >= _FEWEST_FEATURES_PER_TARGET * rows.Y.shape[1]
    return bool(rows.X.dtype == np.float32 and wide_enough and few_targets)


def block_rows(width: int, block_values: int) -> int:
    """So that neither the block nor its sums have more than about `block_values` values."""
    length = _sum_length(width)
    return max(length, block_values * length // (width * max(width, length)))


def split(shift: Floats) -> tuple[Floats, Array, Array]:
    """The shift, and two float32 parts that add up to it. Under `jit`, XLA may skip such a rounding."""
    with np.errstate(all="ignore"):  # a float64 target's shift may not fit, and then its parts go unused
        high = shift.astype(np.float32)
        return shift, high, (shift - high).astype(np.float32)


def gram(xp: Any, rows: Rows, shift: Array, high: Array, low: Array) -> Gram:
    def shifted(array: Array, own: slice) -> Array:
        if array.dtype == np.float32:
            return array - high[own] - low[own]
        return (array - shift[own]).astype("float32")

    n, length = rows.X.shape[1], _sum_length(rows.width)
    columns = xp.ones((rows.size, 1), "float32"), shifted(rows.X, slice(n)), shifted(rows.Y, slice(n, None))
    P = xp.concatenate(columns, axis=1)
    if rows.w is not None:
        P = P * xp.sqrt(rows.w.astype("float64")).astype("float32")[:, None]
    together = min(_SUMS_TOGETHER, -(-rows.size // length))
    P = xp.pad(P, ((0, -rows.size % (together * length)), (0, 0))).reshape(-1, length, rows.width)
    sums = xp.matmul(P.mT, P, precision="highest").reshape(-1, together, rows.width, rows.width)
    products = sums.sum(axis=1).sum(axis=0, dtype="float64")
    # On repeated rows every addition may round the same way, by a share of the sum so far.
    rounding = (length / 2 + _OTHER_ROUNDINGS) * 2.0**-24
    return Gram(
        portable.tally(xp, rows), products[: n + 1], products.diagonal()[n + 1 :], xp.asarray(rounding)
    )


def _sum_length(width: int) -> int:
    """Rows in one float32 sum. Shorter sums round less, but each leaves width² values to write and add."""
    return min(max(_SHORTEST_SUM, 1 << width.bit_length() - 1), _LONGEST_SUM)
