"""Sums over the rows that share a code, on the host."""

import numpy as np
from scipy.sparse import csc_array, csr_array, hstack

from gdaccel.backends import portable
from gdaccel.core.rows import Array, Floats, Integers, Rows
from gdaccel.core.sums import ClusterSums


def compacted(codes: Integers, count: int) -> tuple[slice | Integers, Integers, int]:
    """Which of the `count` clusters to make room for, each row's code among those, and their number."""
    if count <= len(codes):
        return slice(None), codes, count
    members, own = np.unique(codes, return_inverse=True)
    return members, own, len(members)


def sum_by_code(codes: Integers, count: int, factors: Floats, values: Array) -> Array:
    """Σ factor · row of `values`, for each code. It is sparse if `values` is."""
    return csc_array((factors, codes, np.arange(len(codes) + 1)), (count, len(codes))) @ values


def sparse_cluster_sums(rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int) -> ClusterSums:
    """Only the columns with a shift are filled in."""
    ones = csr_array(np.ones((rows.size, 1)))
    X = rows.X.to_scipy() - ones @ csr_array(shift[None])
    residual = X @ theta[1:] + (theta[0] - rows.Y)
    weighted, Z = portable.weigh(rows, residual).astype(np.float64), hstack([ones, X], format="csr")
    scores = [csr_array(sum_by_code(codes, count, factors, Z)) for factors in weighted.T.copy()]
    return ClusterSums(portable.tally(np, rows), (weighted * residual).sum(axis=0), scores)
