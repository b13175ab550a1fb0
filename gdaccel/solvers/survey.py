"""The first look at the data: means, variances and covariances, from one well-shifted pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.doubled import two_sum
from gdaccel.core.faults import SMALLEST_MAGNITUDE, check_sums, refuse_tiny_column
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Floats, Rows
from gdaccel.core.sums import FLOAT64_ROUNDING, ColumnSums, Gram
from gdaccel.solvers.dense import product

EPS = float(np.finfo(np.float64).eps)
_SAMPLE_ROWS = 64
# A shift further than 4 standard deviations from the mean cancels too many digits.
_WORST_INFLATION = 16.0
_MOST_SHIFTS = 4
# For each row: merging a block of some thousands into the total may round by a fraction of eps.
_MERGE_ROUNDING = 2e-21
_FLOAT32_RANGE = (1e-30, 1e30)
# The matrix, its factors and their copies.
_MATRICES_HELD = 8

Sums = TypeVar("Sums", Gram, ColumnSums)


@dataclass(frozen=True, eq=False)
class Spread:
    """Weighted moments of the columns [x, y]. Without an intercept, they are taken about zero."""

    weight: float
    rows: int  # those with a positive weight
    mean: Floats
    mean_low: Floats  # what rounding took from `mean`
    variance: Floats
    noise: Floats  # the root mean square of each column's rounding, with a margin
    inflation: float  # by how much the shift's distance from the mean enlarged the sums' errors

    def varied(self, features: int) -> NDArray[np.bool_]:
        """Which features vary by more than their rounding; the others count as constant."""
        return np.sqrt(self.variance[:features]) > self.noise[:features]


@dataclass(frozen=True, eq=False)
class Covariance:
    """Of the features (n, n), and of features with targets (n, k).

    Data with no more rows than features keeps its centred rows as `root`, and has no n × n `matrix`.
    """

    spread: Spread
    cross: Floats
    rounding: float
    rough: bool = False  # whether it was made of float32 products
    matrix: Floats | None = None
    root: Floats | None = None

    def times(self, beta: Floats) -> Floats:
        return (
            product(self.dense(), beta)
            if self.root is None
            else product(self.root.T, product(self.root, beta))
        )

    def dense(self) -> Floats:
        if self.matrix is not None:
            return self.matrix
        assert self.root is not None
        _require_memory(len(self.cross), len(self.cross))
        return self.root.T @ self.root


def is_wide(source: Source) -> bool:
    return source.size is not None and source.size <= source.schema.features


def measure_spread(source: Source, centred: bool) -> Spread:
    def run(shift: Floats) -> tuple[ColumnSums, Floats, Floats]:
        sums = source.sum(lambda backend, rows: backend.moments(rows, shift))
        check_sums(source, sums.tally, sums.squares)
        return sums, sums.sums, sums.squares

    return _well_shifted(source, centred, run)[1]


def measure_covariance(source: Source, centred: bool, *, rough: bool = False) -> Covariance:
    """`rough` accepts float32 products, for a caller who will refine the result against the rows."""
    n = source.schema.features
    if is_wide(source):
        return _wide_covariance(source, centred)
    _require_memory(n, n)

    def one_pass(shift: Floats, rough: bool) -> tuple[Gram, Floats]:
        gram = source.sum(lambda backend, rows: backend.gram(rows, shift, rough=rough))
        return gram, np.concatenate([gram.products.diagonal()[1:], gram.target_squares])

    # Not recursive: a closure that refers to itself keeps the rows alive until the next collection.
    def run(shift: Floats) -> tuple[Gram, Floats, Floats]:
        gram, squares = one_pass(shift, rough)
        if gram.rounding > FLOAT64_ROUNDING and not _within_float32(squares / max(gram.tally[1], 1)):
            gram, squares = one_pass(shift, rough=False)
        check_sums(source, gram.tally, squares)
        return gram, gram.products[0, 1:], squares

    gram, spread = _well_shifted(source, centred, run)
    products = gram.products[1:, 1:] / spread.weight
    if centred:
        offset = gram.products[0, 1:] / spread.weight
        products -= offset[:n, None] * offset
    rounding = (float(gram.rounding) + spread.rows * _MERGE_ROUNDING) * spread.inflation
    return Covariance(
        spread, products[:, n:], rounding, bool(gram.rounding > FLOAT64_ROUNDING), products[:, :n]
    )


def rounding_noise(schema: Schema, magnitude: Floats, variance: Floats) -> Floats:
    """`Spread.noise`, from each column's root mean square and variance."""
    precision = np.concatenate([schema.precision, np.full(schema.targets, EPS)])
    # The second term is the rounding of this library's own arithmetic.
    return 2 * precision * magnitude + 8 * EPS * np.sqrt(schema.features * variance)


def _within_float32(mean_squares: Floats) -> bool:
    return bool(((mean_squares > _FLOAT32_RANGE[0]) & (mean_squares < _FLOAT32_RANGE[1])).all())


def _well_shifted(
    source: Source, centred: bool, run: Callable[[Floats], tuple[Sums, Floats, Floats]]
) -> tuple[Sums, Spread]:
    """Runs a pass shifted by a sample's mean, and again if that was far from the true mean."""
    schema = source.schema
    sample = source.sample(_SAMPLE_ROWS)
    values = np.concatenate([sample.X, sample.Y], axis=1, dtype=np.float64)
    shift = _mean_of(values, sample.w) if centred else np.zeros(values.shape[1])
    for _ in range(_MOST_SHIFTS):
        sums, totals, squares = run(shift)
        weight = float(sums.tally[0])
        offset = totals * (centred / weight)
        variance = np.maximum(squares / weight - offset**2, 0)
        shift, low = two_sum(shift, offset)
        magnitude = np.hypot(shift, np.sqrt(variance))
        noise = rounding_noise(schema, magnitude, variance)
        inflation = float((offset**2 / (variance + noise**2 + 1e-300)).max())
        if inflation <= _WORST_INFLATION:
            break
    if magnitude.min() < SMALLEST_MAGNITUDE and not schema.partial:
        counted = values if sample.w is None else values[sample.w > 0]
        if len(tiny := np.flatnonzero((magnitude < SMALLEST_MAGNITUDE) & counted.any(axis=0))):
            refuse_tiny_column(schema, int(tiny[-1]))
    return sums, Spread(weight, int(sums.tally[1]), shift, low, variance, noise, 1 + inflation)


def _mean_of(values: Floats, weights: Floats | None) -> Floats:
    weights = np.ones(len(values)) if weights is None else weights.astype(np.float64)
    total = weights.sum()
    return (weights / total) @ values if total > 0 else np.zeros(values.shape[1])


def _wide_covariance(source: Source, centred: bool) -> Covariance:
    n = source.schema.features
    _require_memory(source.size or 0, n)
    spread = measure_spread(source, centred)

    def collect(backend: Backend, rows: Rows, blocks: list[Floats]) -> list[Floats]:
        X, Y, w = rows.take(slice(None)).map(backend.to_host)
        block = np.concatenate([X, Y], axis=1, dtype=np.float64) - spread.mean - spread.mean_low
        shares = np.ones(rows.size) if w is None else w.astype(np.float64)
        return [*blocks, block * np.sqrt(shares / spread.weight)[:, None]]

    nothing: list[Floats] = []
    rows = np.concatenate(source.fold(collect, nothing))
    return Covariance(spread, rows[:, :n].T @ rows[:, n:], FLOAT64_ROUNDING, root=rows[:, :n])


def _require_memory(height: int, width: int) -> None:
    remedy = '; solver="batch" fits this problem without that matrix'
    require_bytes(8 * _MATRICES_HELD * height * width, f"factoring a {height:,} × {width:,} matrix", remedy)
