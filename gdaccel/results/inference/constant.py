"""Finds a constant among the features of a fit with no intercept: one column, or a combination of several."""

import numpy as np
from scipy.linalg import lapack

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.sparse import SparseMatrix
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.moments.whitening import Whitening
from gdaccel.sources.columns import targets_only

_MARGIN = 4
_SAMPLED_ROWS = 64
_CENTRED = 1e-6
_VARIANCE_ERROR = 1e-10
_PIVOT_MARGIN = 100


def has_own_constant(source: Source, moments: Moments, whitening: Whitening | None) -> bool:
    """The moments, which are about zero, rule out most designs. The rows decide the rest."""
    if moments.dropped_mean is None:
        return False
    mean = moments.dropped_mean[: moments.features]
    if _has_constant_column(source, moments, mean):
        return True
    has_covariance = moments.products is not None or (moments.root is not None and not moments.is_wide)
    # Standardised columns cannot add up to a constant, which spares their factor.
    if whitening is None and has_covariance and (abs(mean) > _CENTRED * moments.deviation[: len(mean)]).any():
        whitening = _independent_whitening(moments)
    return whitening is not None and _spans_constant(source, moments, mean, whitening)


def centred_target_variance(source: Source, moments: Moments) -> Floats:
    """From the moments about zero, or by a pass over y where that would cancel."""
    assert moments.dropped_mean is not None
    squares = moments.variance[moments.features :]
    variance = np.maximum(squares - moments.dropped_mean[moments.features :] ** 2, 0)
    is_accurate = (moments.rounding * squares <= _VARIANCE_ERROR * variance).all()
    if is_accurate or (isinstance(source, SummarisedSource) and not source.factor.centred):
        return variance
    targets = measure_variances(targets_only(source), centred=True)
    return targets.variance[targets.features :]


def _independent_whitening(moments: Moments) -> Whitening:
    """Of as many columns as are clearly independent, by pivoted Cholesky. It has no `root`."""
    columns = moments.varied_columns
    scale = moments.deviation[columns]
    correlation = moments.covariance_of(columns) / scale / scale[:, None]
    triangle, pivots, rank, _ = lapack.dpstrf(
        correlation.T, _PIVOT_MARGIN * moments.rounding, overwrite_a=True
    )
    kept, inverse = pivots[:rank] - 1, dense.inverse(np.triu(triangle[:rank, :rank]))
    basis = np.zeros((moments.features, rank))
    basis[columns[kept]] = inverse / scale[kept, None]
    return Whitening(basis, np.zeros((0, 0)), float(rank * (inverse**2).sum()))


def _has_constant_column(source: Source, moments: Moments, mean: Floats) -> bool:
    squares = moments.variance[: len(mean)]
    columns = np.flatnonzero(squares - mean**2 < _MARGIN * moments.rounding * squares)
    if not len(columns):
        return False
    if isinstance(source, SummarisedSource):
        return not (source.factor.centred and source.factor.varied[columns].all())
    # The moments show that no row is far off, and a sample that the column does not vary slightly.
    X, _, w = source.sample(_SAMPLED_ROWS)
    values = X.columns(columns).toarray() if isinstance(X, SparseMatrix) else np.asarray(X)[:, columns]
    values = values[slice(None) if w is None else w > 0].astype(np.float64)
    return bool((abs(values - values[:1]) <= moments.noise[columns]).all(axis=0).any())


def _spans_constant(source: Source, moments: Moments, mean: Floats, whitening: Whitening) -> bool:
    """Whether regressing 1 on the features leaves only rounding."""
    n, beta = len(mean), whitening.solve(mean[:, None])
    terms, stored = abs(beta[:, 0]) @ moments.deviation[:n], abs(beta[:, 0]) @ moments.noise[:n]
    if 1 - mean @ beta[:, 0] > _MARGIN * moments.rounding * terms**2 + stored**2:
        return False
    error = min(0.5, _MARGIN * moments.rounding * whitening.condition)
    if isinstance(source, SummarisedSource):
        spread = np.linalg.norm(source.factor.feature_root @ beta) if source.factor.centred else 0.0
        return bool(spread <= stored + min(error, 1e-6))
    shift, direction = np.zeros(n), np.concatenate([[[-1.0]], beta])
    sums = source.sum(lambda backend, rows: backend.project(rows, shift, direction))
    # β is itself inexact. One Newton step would remove this much of its residual.
    residual = sums.inner[0, 0] / moments.weight
    removable = (whitening.white_gradient(sums.outer[1:] / moments.weight) ** 2).sum()
    return bool(residual - removable <= error * residual + stored**2)
