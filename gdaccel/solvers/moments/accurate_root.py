"""A square root of the correlation matrix as accurate as a QR of the rows would give.

The Gram matrix cannot see a direction weaker than √eps. So the nearly dependent columns are replaced by
what is left of them after regressing on the others, formed row by row in a further pass, until every
column is either resolved or no larger than its rounding.
"""

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments.moments import Moments

# A column is resolved once this share of its square lies outside the span of those before it.
_RESOLVED = 1e-6
# Each pass resolves columns whose squares are smaller by that share again, down to this.
_WEAKEST = 1e-48


def accurate_root(
    source: Source, moments: Moments, columns: Integers, resolved: float = _RESOLVED
) -> tuple[Floats, Integers]:
    """R, such that RᵀR is the correlation matrix of these features; and an order that makes it triangular."""
    scale = moments.deviation[columns]
    noise = moments.noise[columns] / scale
    gram = moments.covariance_of(columns) / scale
    gram /= scale[:, None]
    # The working columns are (standardised features) · combine, and `undo` is the inverse of `combine`.
    combine, undo, factor = np.eye(len(columns)), np.eye(len(columns)), np.zeros(gram.shape)
    strong, pending = np.arange(0), np.arange(len(columns))
    replaced = np.zeros(len(columns), dtype=bool)
    most_passes = round(np.log(_WEAKEST) / np.log(resolved))
    for passes in range(most_passes + 1):
        strong, pending = _extend_factor(factor, gram, strong, pending, resolved)
        # What is left of a weak column matters only if it could exceed that column's rounding.
        unexplained = np.sqrt(abs(gram[pending, pending]) * resolved)
        pending = pending[unexplained > np.linalg.norm(noise[:, None] * combine[:, pending], axis=0) / 8]
        if not len(pending) or passes == most_passes:
            break
        coefficients = np.zeros((len(columns), len(pending)))
        coefficients[strong] = solve_triangular(
            factor[: len(strong), strong], factor[: len(strong), pending], check_finite=False
        )
        combine[:, pending] -= combine @ coefficients
        replaced[pending] = True
        undo[:, replaced] += coefficients @ undo[np.ix_(pending, replaced)]
        outer, inner = combined_covariances(source, moments, columns, combine[:, replaced] / scale[:, None])
        gram[:, replaced] = outer / scale[:, None]
        gram[replaced] = gram[:, replaced].T
        gram[np.ix_(replaced, replaced)] = inner
    root = factor[: len(strong)]
    root[:, replaced] = root @ undo[:, replaced]
    return root, np.append(strong, np.setdiff1d(np.arange(len(columns)), strong))


def _extend_factor(
    factor: Floats, gram: Floats, strong: Integers, pending: Integers, resolved: float
) -> tuple[Integers, Integers]:
    """Continues a pivoted Cholesky factorisation over the pending columns: the strong, and the weak."""
    done = len(strong)
    lengths, left = np.sqrt(abs(gram[pending, pending])) + 1e-150, gram
    if done:
        between = gram[np.ix_(strong, pending)]
        shared = factor[:done, pending] = solve_triangular(
            factor[:done, strong], between, "T", check_finite=False
        )
        left = gram[np.ix_(pending, pending)] - shared.T @ shared
    left = left / lengths
    left /= lengths[:, None]
    if left.diagonal().max() <= resolved:  # LAPACK does not test the first pivot
        return strong, pending
    triangle, pivots, rank, _ = lapack.dpstrf(left.T, tol=resolved, overwrite_a=True)
    order = pending[pivots - 1]
    factor[done : done + rank, order] = np.triu(triangle[:rank]) * lengths[pivots - 1]
    return np.append(strong, order[:rank]), order[rank:]


def combined_covariances(
    source: Source, moments: Moments, columns: Integers, combinations: Floats
) -> tuple[Floats, Floats]:
    """Covariances of these combinations of the columns: with the columns, and with one another."""
    directions = np.zeros((source.schema.features + 1, combinations.shape[1]))
    directions[columns + 1] = combinations
    directions[0] = -moments.mean_low[columns] @ combinations
    shift = moments.mean[: source.schema.features]
    sums = source.sum(lambda backend, rows: backend.project(rows, shift, directions))
    means = sums.outer[0] * (moments.centred / moments.weight)
    outer = sums.outer[columns + 1] / moments.weight - moments.mean_low[columns, None] * means
    return outer, sums.inner / moments.weight - means[:, None] * means
