"""The definition of each pass, on one block of rows, for any array library `xp`.

These run on NumPy, on CuPy and under `jax.jit`. Fused versions must agree with them.
"""

from collections.abc import Callable
from functools import cache
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from gdaccel.core import doubled
from gdaccel.core.rows import Array, Rows
from gdaccel.core.sums import (
    FLOAT32_ROUNDING,
    FLOAT64_ROUNDING,
    SATURATED,
    ClusterSums,
    ColumnSums,
    Gram,
    HeldOut,
    Projection,
    Scatter,
    Slope,
)


def moments(xp: Any, rows: Rows, shift: Array) -> ColumnSums:
    n = rows.X.shape[1]
    raw = xp.concatenate([rows.X, rows.Y], axis=1).astype("float64")
    shifted = raw - shift
    weighted = weigh(rows, shifted)
    lengths = weigh(rows, 1 + (raw[:, :n] ** 2).sum(axis=1, keepdims=True))
    return ColumnSums(tally(xp, rows), weighted.sum(axis=0), (weighted * shifted).sum(axis=0), lengths.max())


def gram(xp: Any, rows: Rows, shift: Array, rough: bool = False) -> Gram:
    n, k = rows.X.shape[1], rows.Y.shape[1]
    # With a row for each column, XLA's product is about twice as fast.
    P = xp.concatenate([xp.ones((1, rows.size)), (rows.X - shift[:n]).T, (rows.Y - shift[n:]).T])
    if rows.w is not None:
        P = P * xp.sqrt(rows.w.astype("float64"))
    P = P.astype("float32") if rough else P
    if k <= n + 1:
        products = P @ P.T
        products, squares = products[: n + 1], products.diagonal()[n + 1 :]
    else:
        products, squares = P[: n + 1] @ P.T, (P[n + 1 :] ** 2).sum(axis=1)
    if rough:
        products, squares = products.astype("float64"), squares.astype("float64")
    # A library's product runs longer sums than the kernels do.
    return Gram(
        tally(xp, rows), products, squares, xp.asarray(8 * FLOAT32_ROUNDING if rough else FLOAT64_ROUNDING)
    )


def bucket_sums(xp: Any, rows: Rows, shift: Array, signs: Array) -> Array:
    """Σ sign · √w · [x − shift, 1, y − shift] for each bucket. `rows` has a row for each entry of `signs`."""
    n, (count, depth) = rows.X.shape[1], signs.shape
    factors = signs.astype("float64")
    if rows.w is not None:
        factors = factors * xp.sqrt(rows.w.astype("float64")).reshape(count, depth)
    X, Y = ((part - by).reshape(count, depth, -1) for part, by in ((rows.X, shift[:n]), (rows.Y, shift[n:])))
    sums = [(factors[:, None] @ X)[:, 0], factors.sum(axis=1, keepdims=True), (factors[:, None] @ Y)[:, 0]]
    return xp.concatenate(sums, axis=1)


def project(xp: Any, rows: Rows, shift: Array, directions: Array) -> Projection:
    X = rows.X - shift
    projected = _fitted(X, directions) + directions[0]
    weighted = weigh(rows, projected)
    outer = xp.concatenate([weighted.sum(axis=0)[None], X.T @ weighted])
    return Projection(outer, projected.T @ weighted)


def residuals(X: Array, Y: Array, theta: Array) -> Array:
    # The intercept meets y first: when both are large, they cancel exactly.
    return _fitted(X, theta) + (theta[0] - Y)


def gradient(xp: Any, rows: Rows, shift: Array, theta: Array) -> Slope:
    X = rows.X - shift
    residual = residuals(X, rows.Y, theta)
    weighted = weigh(rows, residual)
    products = xp.concatenate([weighted.sum(axis=0)[None], X.T @ weighted])
    return Slope(tally(xp, rows), (weighted * residual).sum(axis=0), products, xp.zeros(products.shape))


def doubled_gradient(xp: Any, rows: Rows, shift: Array, theta: Array) -> Slope:
    X, X_low = doubled.two_sum(rows.X.astype("float64"), -shift)
    Z = with_constant(xp, X)
    fitted, fitted_low = doubled.dot(xp, Z.T[:, :, None], theta[:, None])
    residual, low = doubled.two_sum(fitted, -rows.Y.astype("float64"))
    residual, low = doubled.two_sum(residual, low + fitted_low + X_low @ theta[1:])
    weighted = residual
    if rows.w is not None:
        weighted, lost = doubled.dot(xp, rows.w.astype("float64")[None, :, None], residual[None])
        low = weigh(rows, low) + lost
    products, lost = doubled.dot(xp, Z[:, :, None], weighted[:, None])
    lost = lost + Z.T @ low + with_constant(xp, X_low, 0.0).T @ weighted
    return Slope(tally(xp, rows), (weighted * residual).sum(axis=0), products, lost)


def scatter(
    xp: Any, rows: Rows, shift: Array, theta: Array, basis: Array, power: Array, stand_in: Array
) -> Scatter:
    X = rows.X - shift
    residual = residuals(X, rows.Y, theta)
    weighted = weigh(rows, residual)
    U = X @ basis[1:] + basis[0]
    factors, saturated = score_factors(
        xp, rows, weighted, (U * U).sum(axis=1, keepdims=True), power, stand_in
    )
    scores = (U * factors[:, j, None] for j in range(theta.shape[1]))
    outer = xp.stack([each.T @ each for each in scores])
    return Scatter(tally(xp, rows), (weighted * residual).sum(axis=0), outer, saturated.sum())


def score_factors(
    xp: Any, rows: Rows, weighted: Array, squared_lengths: Array, power: Array, stand_in: Array
) -> tuple[Array, Array]:
    """What `scatter` multiplies each u by, from w·r (m, k) and ‖u‖² (m, 1); and which rows are saturated."""
    slack = 1 - weigh(rows, squared_lengths)
    saturated = (slack < SATURATED) & (power > 0)
    factors = weighted / xp.maximum(slack, SATURATED) ** (power / 2)
    return xp.where(saturated, xp.sqrt(weigh(rows, stand_in * saturated)), factors), saturated


def cluster_sums(
    xp: Any, rows: Rows, shift: Array, theta: Array, sum_by_cluster: Callable[[Array, Array], Array]
) -> ClusterSums:
    """sum_by_cluster(factors, values) gives Σ factor · row of `values` for each cluster."""
    X = rows.X - shift
    residual = residuals(X, rows.Y, theta)
    weighted = weigh(rows, residual)
    totals = sum_by_cluster(xp.ones(rows.size), weighted)
    scores = [
        xp.concatenate([totals[:, j, None], sum_by_cluster(weighted[:, j], X)], axis=1)
        for j in range(theta.shape[1])
    ]
    return ClusterSums(tally(xp, rows), (weighted * residual).sum(axis=0), xp.stack(scores))


def leave_one_out(
    xp: Any, rows: Rows, shift: Array, basis: Array, fitted: Array, shrinkage: Array
) -> HeldOut:
    n = rows.X.shape[1]
    # With the rows along the last axis, every operation has a long inner loop, however few the columns.
    U = basis.T @ xp.concatenate([xp.ones((1, rows.size)), (rows.X - shift[:n]).T])
    return held_out(U, rows, shift[n:], fitted, shrinkage)


def held_out(U: Array, rows: Rows, target_shift: Array, fitted: Array, shrinkage: Array) -> HeldOut:
    """`leave_one_out`, from the whitened rows as the columns of U."""
    errors = held_out_residuals(U, rows, target_shift, fitted, shrinkage)
    errors *= errors
    if rows.w is None:
        return HeldOut(errors.sum(axis=2))
    return HeldOut((errors.reshape(-1, rows.size) @ rows.w.astype("float64")).reshape(errors.shape[:2]))


def held_out_residuals(U: Array, rows: Rows, target_shift: Array, fitted: Array, shrinkage: Array) -> Array:
    """(penalties, k, m): y minus its prediction by the fit to the other rows."""
    (d, count), k = shrinkage.shape, fitted.shape[1]
    leverages = U * U if rows.w is None else U * U * rows.w
    slack = 1 - leverages.sum(axis=0)
    # A penalty's effects are added to the unpenalised fit's, so that a small one is not lost to rounding.
    unsaturated = slack > SATURATED
    slacks = shrinkage.T @ leverages
    slacks += slack * unsaturated
    errors = ((shrinkage[:, :, None] * fitted[:, None]).reshape(d, count * k).T @ U).reshape(
        count, k, rows.size
    )
    errors += ((rows.Y - target_shift).T - fitted.T @ U) * unsaturated
    errors /= slacks[:, None]
    return errors


def predict(xp: Any, X: Array, theta: Array) -> Array:
    return _fitted(X, theta) + theta[0]


def design(
    xp: Any,
    X: Array,
    constant: Array,
    shift: Array | None,
    basis: Array | None,
    deflation: Array | None = None,
) -> Array:
    """The rows z that `Updates` describes."""
    if basis is not None:
        X = (X - shift) * basis if basis.ndim == 1 else (X - shift) @ basis
    if deflation is not None:
        X = X - (X @ deflation) @ deflation.T
    return with_constant(xp, X, constant)


def batch_gradient(Z: Array, Y: Array, shares: Array, theta: Array) -> Array:
    """The unpenalised gradient of one batch; a row's share is its scaled weight over the batch's size."""
    return Z.T @ (shares[:, None] * (Z @ theta - Y))


def chained_updates(
    xp: Any,
    solve_unit_lower: Callable[[Array, Array], Array],
    Z: Array,
    y: Array,
    shares: Array,
    batches: Array,
    rates: Array,
    decay: Array,
    theta: Array,
) -> Array:
    """One target's θ after several batches, with no loop over them. `batches` numbers each row's batch.

    A row's residual depends linearly on those of earlier batches, so all of them solve one
    unit-triangular system. The running product of 1 − rate · decay must stay far from zero.
    """
    kept = xp.cumprod(1 - rates[:, None] * decay, axis=0)
    reads = Z * xp.concatenate([xp.ones((1, len(decay))), kept])[batches]
    writes = Z * (shares * rates[batches])[:, None] / kept[batches]
    coupling = xp.where(batches[:, None] > batches, reads @ writes.T, 0.0)
    return kept[-1] * (theta - solve_unit_lower(coupling, reads @ theta - y) @ writes)


def with_constant(xp: Any, X: Array, constant: Array = 1.0) -> Array:
    return xp.concatenate([xp.full((X.shape[0], 1), constant, dtype="float64"), X], axis=1)


def tally(xp: Any, rows: Rows) -> Array:
    if rows.w is None:
        return xp.asarray([rows.size, rows.size, 0], dtype="float64")
    w = rows.w.astype("float64")
    return xp.stack([w, w > 0, w < 0]).sum(axis=1)


def _fitted(X: Array, theta: Array) -> Array:
    # A matrix product over one column is many times slower than a multiplication.
    return X * theta[1] if X.shape[-1] == 1 else X @ theta[1:]


def weigh(rows: Rows, values: Array) -> Array:
    return values if rows.w is None else values * rows.w[:, None]


@cache
def pair_places(width: int) -> Array:
    """Where each entry of a symmetric matrix stands among those of its upper triangle, row by row."""
    places = np.empty((width, width), dtype=np.intp)
    for place, (i, j) in enumerate(combinations_with_replacement(range(width), 2)):
        places[i, j] = places[j, i] = place
    return places
