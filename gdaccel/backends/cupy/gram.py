"""The Gram pass: which kernel suits the card and the width, and its launch."""

from collections.abc import Iterable
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.cupy import layout
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.checks import TOLERANCE, Probe, are_close
from gdaccel.backends.cupy.gram_panels import panel_products
from gdaccel.backends.cupy.gram_plans import FIXED_POINT, Shape, squares_plan, tensor_plan
from gdaccel.backends.cupy.layout import LONGEST_PRODUCT, LONGEST_SUM, Tile, parts_of
from gdaccel.backends.cupy.totals import TALLY_SIZE, Totals
from gdaccel.backends.host import is_row_major
from gdaccel.core.rows import Array, Floats, Rows
from gdaccel.core.sums import FLOAT32_ROUNDING, FLOAT64_ROUNDING, CompensatedGram, Gram

# float32 sums are four times as long here as that figure assumes.
_ROUNDING = {"double": FLOAT64_ROUNDING, "float": 4 * FLOAT32_ROUNDING}
# A fixed-point column's step is 2 to the power of its exponent less this, as in kernels/gram_fixed.cu.
_STEP_BIAS = 1023 + 27
_LARGE_WIDTH = 200  # from here on, the card transposes a matrix sooner than the host


class Route(NamedTuple):
    kernel: str
    real: str  # the C type in which products are summed


def choose_route(card: Card, rows: Rows, *, rough: bool) -> Route:
    tuning, width = card.tuning, rows.width
    # float64 data has to be refined after rough products, which pays only once they are many.
    is_single = rows.X.dtype.type is np.float32
    pays = is_single or width >= tuning.narrowest_rough_gram
    real = "float" if rough and pays and card.slow_float64 else "double"
    widest = tuning.widest_tiled_gram * (2 if is_single and real == "float" else 1)
    if width > widest or rows.Y.shape[1] > tuning.most_fused_targets:
        return Route("gram_panel", real)
    if real == "float":
        is_fixed = width <= tuning.widest_fixed_gram
        return Route("gram_fixed", FIXED_POINT) if is_fixed else Route("gram_tiled", real)
    if width <= tuning.widest_narrow_gram:
        return Route("gram_narrow", real)
    return Route("gram_tensor" if card.float64_tensor_cores else "gram_tiled", real)


def gram(card: Card, blocks: Iterable[Rows], shift: Floats, n: int, route: Route) -> Gram:
    placed, width = card.placed(shift), 1 + len(shift)
    if route.kernel == "gram_panel":
        tally, full = panel_products(card, blocks, placed, route.real)
        rounding = _ROUNDING[route.real]
        if route.real == "double":  # cuBLAS may add up a whole panel in one running sum
            rounding *= max(1.0, min(float(tally[1]), LONGEST_PRODUCT) / LONGEST_SUM["double"])
    else:
        # A large matrix fills the card without sharing each entry among so many threads.
        totals = Totals(card, TALLY_SIZE + width * width, 8 if width < 64 else 64)
        exponents = card.xp.zeros(width, np.int32) if route.real == FIXED_POINT else None
        for number, rows in enumerate(blocks):
            if route.kernel == "gram_narrow":
                totals.add(_narrow(card, rows, placed))
            else:
                totals.add(
                    _staged(card, rows, route, placed, () if exponents is None else (number, exponents))
                )
        tally, full = _mirrored(totals.rounded(), width)
        rounding = _ROUNDING[route.real] if exponents is None else _fixed_rounding(exponents.get(), full)
    kind = Gram if route.kernel == "gram_panel" else CompensatedGram
    return kind(tally, full[: 1 + n], full.diagonal()[1 + n :].copy(), np.asarray(rounding))


def gram_agrees(card: Card, like: Rows, route: Route) -> bool:
    # One build of the panel kernel serves every width; a narrow probe leaves time for several runs of rows.
    is_panel = route.kernel == "gram_panel"
    probe = (
        Probe(card, like, size=2 * LONGEST_SUM["float"] + 37, n=40, k=9) if is_panel else Probe(card, like)
    )
    actual = gram(card, [probe.rows], probe.shift, probe.rows.X.shape[1], route)
    tolerance = {"double": TOLERANCE, FIXED_POINT: 2e-7, "float": _ROUNDING["float"]}[route.real]
    return are_close(actual[:3], portable.gram(np, probe.host, probe.shift)[:3], tolerance)


def _mirrored(sums: Array, width: int) -> tuple[Floats, Floats]:
    """The tally and the whole matrix, on the host, from the half that the kernels make."""
    is_large = width >= _LARGE_WIDTH
    sums = sums if is_large else sums.get()
    tally, half = sums[:TALLY_SIZE], sums[TALLY_SIZE:].reshape(width, width)
    return (tally.get(), (half + half.T).get()) if is_large else (tally, half + half.T)


def _fixed_rounding(exponents: Array, products: Floats) -> float:
    """Stochastic rounding moves a value by a standard deviation of at most half a step, whatever the data.

    So, relative to its columns' lengths, a product's error has one of at most step / length. This is six.
    """
    steps, lengths = np.ldexp(1.0, exponents - _STEP_BIAS), np.sqrt(products.diagonal())
    return FLOAT64_ROUNDING * 2 + 6 * float((steps[lengths > 0] / lengths[lengths > 0]).max(initial=0))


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


def _staged(card: Card, rows: Rows, route: Route, shift: Array, more: tuple[Any, ...]) -> Array:
    X, Y, w = rows
    shape = Shape(X.shape[1], Y.shape[1], is_row_major(X), X.itemsize, Y.itemsize, w is not None)
    plan = tensor_plan(shape) if route.kernel == "gram_tensor" else squares_plan(shape, route.real)
    kernel = card.kernel(route.kernel, **plan.constants, **layout.row_types(rows))
    most = min(parts_of(rows.size, plan.tile_rows), card.tuning.panel_values // rows.width**2)
    row_blocks = max(1, min(most, _filling(kernel.resident_blocks, plan.parts)))
    partials = card.xp.zeros((row_blocks * plan.outputs, TALLY_SIZE + rows.width**2))
    kernel((row_blocks * plan.parts,), layout.rows_record(rows), shift, partials, *more)
    return partials


def _filling(resident: int, parts: int) -> int:
    """How many sets of `parts` blocks fill nine tenths of the fewest waves."""
    waves = next(waves for waves in count(1) if waves * resident % parts <= waves * resident / 10)
    return waves * resident // parts
