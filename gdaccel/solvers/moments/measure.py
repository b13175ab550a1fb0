"""Measures a source's moments, in one pass that is shifted by a guess at the mean."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gdaccel.backends.integers import on_host, shifted_values
from gdaccel.core.doubled import two_sum
from gdaccel.core.faults import SMALLEST_MAGNITUDE, check_sums, refuse_tiny_column
from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Floats, Integers, Rows
from gdaccel.core.sparse import SparseMatrix
from gdaccel.core.sums import FLOAT32_ROUNDING, FLOAT64_ROUNDING, ColumnSums, CompensatedGram, Gram
from gdaccel.solvers.moments.moments import EPS, Moments, require_matrices, rounding_noise
from gdaccel.solvers.moments.summarised import SummarisedSource

_SAMPLE_ROWS = 64
# A shift further than 4 standard deviations from the mean cancels too many digits.
_WORST_INFLATION = 16.0
_MOST_SHIFTS = 4
# For each row: merging a block of some thousands into the total may round by a fraction of eps.
_MERGE_ROUNDING = 2e-21
_FLOAT32_RANGE = (1e-30, 1e30)

Sums = TypeVar("Sums", Gram, ColumnSums)


def is_wide(source: Source) -> bool:
    return source.size is not None and source.size <= source.schema.features


def measure_variances(source: Source, centred: bool) -> Moments:
    """Without the covariances, in O(n) memory. Raises ValueError for bad values."""
    if isinstance(source, SummarisedSource):
        return source.moments(centred)

    def run(shift: Floats) -> tuple[ColumnSums, Floats, Floats]:
        sums = source.sum(lambda backend, rows: backend.moments(rows, shift))
        check_sums(source, sums.tally, sums.squares)
        return sums, sums.sums, sums.squares

    return _well_shifted(source, centred, run)


def measure_moments(source: Source, centred: bool, *, rough: bool = False) -> Moments:
    """`rough` accepts float32 or fixed-point products, for a caller who refines the result if need be."""
    if isinstance(source, SummarisedSource):
        return source.moments(centred)
    return _wide_moments(source, centred) if is_wide(source) else measure_gram(source, centred, rough=rough)


def measure_gram(source: Source, centred: bool, *, rough: bool = False) -> Moments:
    """`measure_moments`, as a Gram matrix however few the rows."""
    n = source.schema.features
    require_matrices(n, n)

    def one_pass(shift: Floats, rough: bool) -> tuple[Gram, Floats]:
        gram = source.sum(lambda backend, rows: backend.gram(rows, shift, rough=rough))
        return gram, np.concatenate([gram.products.diagonal()[1:], gram.target_squares])

    # Not recursive: a closure that refers to itself keeps the rows alive until the next collection.
    def run(shift: Floats) -> tuple[Gram, Floats, Floats]:
        gram, squares = one_pass(shift, rough)
        if gram.rounding >= FLOAT32_ROUNDING and not _within_float32(gram, squares, source.schema):
            gram, squares = one_pass(shift, rough=False)
        check_sums(source, gram.tally, squares)
        return gram, gram.products[0, 1:], squares

    return _well_shifted(source, centred, run)


def _within_float32(gram: Gram, squares: Floats, schema: Schema) -> bool:
    n, mean_squares = schema.features, squares / max(gram.tally[1], 1)
    within = (mean_squares > _FLOAT32_RANGE[0]) & (mean_squares < _FLOAT32_RANGE[1])
    if not schema.weighted:
        # A float32 column that is not constant shows in its sum or a product, even if its squares vanish.
        empty = np.flatnonzero((squares[:n] == 0) & (schema.precision > EPS))
        within[empty] = ~gram.products[1 + empty].any(axis=1)
    return bool(within.all())


def _well_shifted(
    source: Source, centred: bool, run: Callable[[Floats], tuple[Sums, Floats, Floats]]
) -> Moments:
    """Runs a pass shifted by a sample's mean, and again if that was far from the true mean."""
    schema = source.schema
    sample, shift = source.sample(_SAMPLE_ROWS), np.zeros(schema.features + schema.targets)
    columns, values = _sampled_columns(sample)
    if centred:
        shift[columns] = _mean_of(values, sample.w)
        if isinstance(sample.X, SparseMatrix):
            # For a mostly empty column, zero is a closer guess than a few entries give.
            shift[columns] *= 2 * np.count_nonzero(values, axis=0) > len(values)
    for _ in range(_MOST_SHIFTS):
        sums, totals, squares = run(shift)
        weight = float(sums.tally[0])
        offset = totals * (centred / weight)
        used, (shift, low) = shift, two_sum(shift, offset)
        variance = np.maximum(squares / weight - offset**2, 0)
        # How much the shift's distance from the mean enlarged the sums' errors.
        inflations = offset**2 / (variance + 1e-300)
        if inflations.max() > _WORST_INFLATION:
            inflations = offset**2 / (variance + _noise_of(schema, shift, variance) ** 2 + 1e-300)
        inflation = float(inflations.max())
        if inflation <= _WORST_INFLATION or (shift == used)[inflations > _WORST_INFLATION].all():
            break
    moments = Moments(
        rows=int(sums.tally[1]),
        weight=weight,
        centred=centred,
        mean=shift,
        mean_low=low,
        variance=variance,
        precision=schema.precision,
        dropped_mean=None if centred else totals / weight,
        **(_covariances(sums, offset, inflation) if isinstance(sums, Gram) else {}),
    )
    if moments.magnitude.min() < SMALLEST_MAGNITUDE and not schema.partial:
        counted = values if sample.w is None else values[sample.w > 0]
        if len(tiny := columns[(moments.magnitude[columns] < SMALLEST_MAGNITUDE) & counted.any(axis=0)]):
            refuse_tiny_column(schema, int(tiny[-1]))
    return moments


def _covariances(gram: Gram, offset: Floats, inflation: float) -> dict[str, Any]:
    """The fields of `Moments` that come from a Gram matrix, whose shift was `offset` short of the mean."""
    products = gram.products[1:, 1:] / gram.tally[0]
    products -= offset[: len(products), None] * offset
    merging = 0 if isinstance(gram, CompensatedGram) else gram.tally[1] * _MERGE_ROUNDING
    rounding = (float(gram.rounding) + merging) * (1 + inflation)
    return {
        "products": products,
        "rounding": float(rounding),
        "is_rough": bool(gram.rounding > FLOAT64_ROUNDING),
    }


def _noise_of(schema: Schema, mean: Floats, variance: Floats) -> Floats:
    precision, deviation = np.append(schema.precision, [EPS] * schema.targets), np.sqrt(variance)
    return rounding_noise(precision, np.hypot(mean, deviation), deviation, schema.features)


def _sampled_columns(sample: Rows) -> tuple[Integers, Floats]:
    """Which columns of [x, y] the sample stores, and their values."""
    X, columns = sample.X, np.arange(sample.width - 1)
    if isinstance(X, SparseMatrix):
        stored = np.unique(X.indices)
        X, columns = X.columns(stored), np.append(stored, columns[X.shape[1] :])
    return columns, np.concatenate([X, sample.Y], axis=1, dtype=np.float64)


def _mean_of(values: Floats, weights: Floats | None) -> Floats:
    """Exact for a constant column."""
    if weights is None:
        return values[0] + (values - values[0]).sum(axis=0) / len(values)
    total, anchor = weights.sum(dtype=np.float64), values[weights.argmax()]
    return anchor + (weights / total) @ (values - anchor) if total > 0 else np.zeros(values.shape[1])


def _wide_moments(source: Source, centred: bool) -> Moments:
    require_matrices(source.size or 0, source.schema.features)
    moments = measure_variances(source, centred)

    def collect(backend: Backend, rows: Rows, blocks: list[Floats]) -> list[Floats]:
        rows = on_host(backend, rows)
        is_by_row = isinstance(rows.X, np.ndarray) and rows.X.flags.c_contiguous
        block = shifted_values(rows, moments.mean, "C" if is_by_row else "F")
        block -= moments.mean_low
        shares = np.ones(rows.size) if rows.w is None else rows.w.astype(np.float64)
        block *= np.sqrt(shares / moments.weight)[:, None]
        return [*blocks, block]

    nothing: list[Floats] = []
    blocks = source.fold(collect, nothing)
    return replace(moments, root=blocks[0] if len(blocks) == 1 else np.concatenate(blocks))
