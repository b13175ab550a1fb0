"""Moments as an R factor: a summary that can be solved as accurately as a QR, once the rows are gone."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.linalg import qr, solve_triangular

from gdaccel.backends.integers import on_host, shifted_values
from gdaccel.core.doubled import two_sum
from gdaccel.core.faults import TinyColumnError, check_sums
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Integers, Rows
from gdaccel.core.sums import FLOAT64_ROUNDING, merged
from gdaccel.solvers.moments.accurate_root import accurate_root
from gdaccel.solvers.moments.factorisation import factorise_if_clear
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.moments.whitening import Whitening

# A Gram matrix is trusted for what keeps this share of its square after cancelling.
_RESOLVED = 1e-3
_MOST_CONDITION = 4 / _RESOLVED
# Rounding grows with the coefficients of these rows alone, which can far exceed those of all the data.
_LARGEST_COEFFICIENTS = 100.0
# Below these sizes, Householder reflections are quicker than a Gram pass and its algebra.
_FEWEST_GRAM_VALUES = 1 << 16
_FEWEST_GRAM_ROWS_PER_FEATURE = 2
_BLOCK_VALUES = 1 << 17


def measure_r_factor(source: Source) -> Moments:
    """Raises ValueError for bad values."""
    schema, size = source.schema, source.size
    n, width = schema.features, schema.features + schema.targets
    if size is None or (size > _FEWEST_GRAM_ROWS_PER_FEATURE * n and size * width > _FEWEST_GRAM_VALUES):
        try:
            factor = _from_gram(source, measure_moments(source, centred=True))
        except TinyColumnError:
            factor = None
        if factor is not None:
            return factor
    else:
        sums = source.sum(lambda backend, rows: backend.moments(rows, np.zeros(width)))
        check_sums(source, sums.tally, sums.squares)
    return source.sum(partial(_by_reflections, schema.precision))


def r_factor_at(
    moments: Moments, whitening: Whitening, beta: Floats, gradient: Floats, residual_variance: Floats
) -> Moments:
    """From the unpenalised `whitening`, and what the rows gave at any slopes β near the optimum.

    Residuals that were formed row by row do not cancel, as the Gram matrix does in a close fit.
    """
    correction = whitening.white_gradient(gradient)
    left = np.sqrt(np.maximum(residual_variance - (correction**2).sum(axis=0), 0))
    root = np.zeros((len(correction) + 1, len(moments.mean)))
    root[:-1, : len(beta)], root[:-1, len(beta) :] = whitening.root, whitening.to_white(beta) - correction
    root[-1, len(beta) :] = left
    return replace(moments, rounding=FLOAT64_ROUNDING, is_rough=False).with_root(root)


def _from_gram(source: Source, moments: Moments) -> Moments | None:
    """None if the features are so nearly dependent that only reflections are accurate."""
    n = moments.features
    # Rank can be judged only on all the data, so a part of it keeps whatever float64 resolves.
    finest = replace(moments, precision=np.minimum(moments.precision, EPS))
    columns = np.flatnonzero((finest.deviation > finest.noise / 8)[:n])
    if not len(columns):
        return None
    clear = factorise_if_clear(finest, _MOST_CONDITION) if finest.varied[columns].all() else None
    whitening = _accurate_whitening(source, finest, columns) if clear is None else clear.unpenalised
    beta, spread = whitening.solve(moments.cross), moments.deviation[n:]
    size = np.linalg.norm(beta * moments.deviation[:n, None], axis=0)
    if not (size <= _LARGEST_COEFFICIENTS * np.maximum(spread, moments.noise[n:])).all():
        return None
    variance, gradient = moments.variance[n:] - (beta * moments.cross).sum(axis=0), np.zeros_like(beta)
    if clear is None or (variance < _RESOLVED * np.maximum(size, spread) ** 2).any():
        theta, shift = np.concatenate([moments.mean[None, n:], beta]), moments.mean[:n]
        sums = source.sum(lambda backend, rows: backend.gradient(rows, shift, theta))
        means = (sums.products + sums.low) / moments.weight
        variance = sums.squares / moments.weight - means[0] ** 2
        gradient = means[1:] - moments.mean_low[:n, None] * means[0]
    return r_factor_at(moments, whitening, beta, gradient, variance)


def _accurate_whitening(source: Source, moments: Moments, columns: Integers) -> Whitening:
    """With no direction dropped but for rounding, and the smallest standardised slopes."""
    n = moments.features
    scale, found = moments.deviation[columns], accurate_root(source, moments, columns, _RESOLVED)[0]
    # A dependent column leaves a row of rounding, which must not be inverted.
    found = found[(abs(found) * scale > moments.noise[columns] / 8).any(axis=1)]
    span, triangle = qr(found.T, mode="economic", check_finite=False)
    basis, root = np.zeros((n, len(found))), np.zeros((len(found), n))
    basis[columns] = solve_triangular(triangle, span.T, check_finite=False).T / scale[:, None]
    root[:, columns] = found * scale
    return Whitening(basis, root, np.inf)


def _by_reflections(precision: Floats, backend: Backend, rows: Rows) -> Moments:
    size = max(_BLOCK_VALUES // rows.width, 8 * len(precision))
    return merged(_block_factor(precision, on_host(backend, block)) for block in rows.blocks(size))


def _block_factor(precision: Floats, rows: Rows) -> Moments:
    if rows.w is not None:
        rows = rows.take(rows.w > 0)
    weights = np.ones(rows.size) if rows.w is None else rows.w.astype(np.float64)
    shares = weights / weights.sum()
    shift = np.concatenate([np.einsum("i,ij", shares, part) for part in rows[:2]], dtype=np.float64)
    values = shifted_values(rows, shift)
    offset = np.einsum("i,ij", shares, values)
    values -= offset
    values *= np.sqrt(shares)[:, None]
    mean, low = two_sum(shift, offset)
    return Moments(
        rows=rows.size,
        weight=float(weights.sum()),
        centred=True,
        mean=mean,
        mean_low=low,
        variance=np.zeros_like(mean),
        precision=precision,
    ).with_root(values)
