"""Each row's residual under the ridge fit to all the others, for many penalties.

Those fits keep the whole fit's total penalty, l2 · Σ w.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from gdaccel.backends.integers import on_host, shifted_targets, shifted_values
from gdaccel.backends.portable import held_out_residuals
from gdaccel.backends.sparse.split import full_columns, sampled_rows
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.dual import lifts
from gdaccel.solvers.moments.measure import is_wide
from gdaccel.solvers.moments.moments import Moments, require_matrices
from gdaccel.solvers.moments.spectrum import spectrum_of
from gdaccel.solvers.problem import Problem
from gdaccel.sources.folds import count_rows

_VALUES_AT_ONCE = 1 << 20


class HeldOutErrors(NamedTuple):
    squares: Floats  # Σ w e²: (len(l2s), k)
    residuals: Floats | None  # each e, if they are kept: (m, len(l2s), k)


def row_moments(problem: Problem) -> Moments:
    """Those that `leave_one_out` starts from: sparse rows are not made dense."""
    return problem.variances if is_wide(problem.source) and problem.source.schema.sparse else problem.moments


def leave_one_out(problem: Problem, l2s: Floats, *, keep: bool) -> HeldOutErrors:
    """One pass, and another on the host to `keep` the residuals."""
    if is_wide(problem.source) and (found := _by_row_products(problem, l2s, keep)) is not None:
        return found
    arguments = _pass_arguments(problem, l2s)
    squares = problem.source.sum(lambda backend, rows: backend.leave_one_out(rows, *arguments)).squares
    return HeldOutErrors(squares, _residuals(problem, *arguments) if keep else None)


def _pass_arguments(problem: Problem, l2s: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    moments, (values, vectors) = problem.factorisation.moments, spectrum_of(problem.factorisation)
    n, roots = problem.features, np.sqrt(values)
    slopes = vectors / roots
    basis = np.concatenate([[-moments.mean_low[:n] @ slopes], slopes])
    basis = np.concatenate([np.eye(n + 1, 1) * problem.fit_intercept, basis], axis=1) / moments.weight**0.5
    fitted = np.concatenate([[moments.mean_low[n:]], slopes.T @ moments.cross]) * moments.weight**0.5
    shrinkage = np.concatenate([[0 * l2s], l2s / (values[:, None] + l2s)])
    return moments.mean, basis, fitted, shrinkage


def _residuals(problem: Problem, shift: Floats, basis: Floats, fitted: Floats, shrinkage: Floats) -> Floats:
    n, residuals = (
        problem.features,
        np.empty((count_rows(problem.source), shrinkage.shape[1], problem.shape[1])),
    )

    def fill(backend: Backend, rows: Rows, done: int) -> int:
        for block in rows.blocks(max(1, _VALUES_AT_ONCE // (n + residuals[0].size))):
            values = shifted_values(block := on_host(backend, block), shift)
            U, shifted = (values[:, :n] @ basis[1:] + basis[0]).T, Rows(values[:, :n], values[:, n:], block.w)
            found = held_out_residuals(U, shifted, 0.0, fitted, shrinkage)
            residuals[done : (done := done + block.size)] = found.transpose(2, 0, 1)
        return done

    problem.source.fold(fill, 0)
    return residuals


def _by_row_products(problem: Problem, l2s: Floats, keep: bool) -> HeldOutErrors | None:
    """With G = (R Rᵀ + l2)⁻¹, a row's scaled residual is (G y)ᵢ / Gᵢᵢ. None unless G is accurate."""
    moments, blocks = row_moments(problem), _host_blocks(problem.source)
    weights = np.concatenate([np.ones(block.size) if block.w is None else block.w for block in blocks])
    if keep and not weights.all():
        return None
    scales = np.sqrt(weights.astype(np.float64) / moments.weight)
    if moments.root is None:
        products, targets = _sparse_products(blocks, moments, scales)
    else:
        products, targets = moments.row_products, moments.target_root
    if not lifts(moments, products, float(l2s.min())):
        return None
    counted = np.flatnonzero(scales)
    products, targets, scales = products[np.ix_(counted, counted)], targets[counted], scales[counted]

    # The intercept fits `scales` with no penalty. That direction is made the strongest, and then left out.
    products += moments.centred * (2 * np.linalg.norm(products) + l2s.min()) * np.outer(scales, scales)
    values, axes = (part[..., : len(scales) - moments.centred] for part in dense.eigh(products))
    gains, along_axes = 1 / (values + l2s[:, None]), axes.T @ targets
    diagonals = gains @ (axes * axes).T

    squares = np.empty((len(l2s), targets.shape[1]))
    residuals = np.empty((len(scales), *squares.shape)) if keep else None
    for span in spans(0, len(l2s), max(1, _VALUES_AT_ONCE // targets.size)):
        errors = dense.product(axes, gains[span, :, None] * along_axes) / diagonals[span, :, None]
        squares[span] = moments.weight * (errors**2).sum(axis=1)
        if residuals is not None:
            residuals[:, span] = errors.swapaxes(0, 1) / scales[:, None, None]
    return HeldOutErrors(squares, residuals)


def _host_blocks(source: Source) -> list[Rows]:
    """Dense X is left out, since the moments hold it."""

    def collect(backend: Backend, rows: Rows, blocks: list[Rows]) -> list[Rows]:
        return [*blocks, on_host(backend, rows if source.schema.sparse else rows._replace(X=rows.Y))]

    nothing: list[Rows] = []
    return source.fold(collect, nothing)


def _sparse_products(blocks: list[Rows], moments: Moments, scales: Floats) -> tuple[Floats, Floats]:
    """R Rᵀ and the centred targets. Full columns are centred value by value, and the others in the sums."""
    require_matrices(len(scales), len(scales))
    X = SparseMatrix.from_scipy(sparse.vstack([block.X.to_scipy() for block in blocks], "csr", np.float64))
    n, mean = moments.features, moments.mean
    full = np.intersect1d(full_columns(X[sampled_rows(len(X), scales**2)]), moments.varied_columns)
    others = np.setdiff1d(moments.varied_columns, full)
    centred, rest = (
        X.columns(full).toarray() - mean[full] - moments.mean_low[full],
        X.columns(others).to_scipy(),
    )
    products, overlap = (rest @ rest.T).toarray(), rest @ mean[others] - mean[others] @ mean[others] / 2
    products += centred @ centred.T - overlap - overlap[:, None]
    products *= np.outer(scales, scales)
    targets = np.concatenate([shifted_targets(block, mean[n:]) for block in blocks])
    return products, (targets - moments.mean_low[n:]) * scales[:, None]
