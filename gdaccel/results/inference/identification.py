"""Which entries of θ the data determines, when the features are dependent."""

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from gdaccel.core.rows import Floats
from gdaccel.results.inference.statistics import Statistics
from gdaccel.solvers.moments.moments import EPS

# How far above its expected rounding a quantity must be to count as real.
_MARGIN = 64


def identified(statistics: Statistics, basis: Floats) -> NDArray[np.bool_]:
    """For [intercept, β]: whether no change that leaves all predictions as they are can move that entry."""
    n, rank = basis.shape
    if rank == n:
        return np.ones(n + 1, dtype=bool)
    lengths, unit = _unit_rows(basis)
    left, values, _ = linalg.svd(unit) if rank else (np.eye(n), np.ones(1), None)
    null = left[:, rank:]
    tied = np.linalg.norm(null, axis=1) > min(1e-3, _MARGIN * EPS * values[0] / values[-1])
    # Such a change of β moves the intercept by mean · change. A constant column is a change by itself.
    constant = ~basis.any(axis=1)
    changes = null * (tied & ~constant)[:, None] / lengths[:, None]
    moved = abs(statistics.mean @ changes) > _MARGIN * statistics.noise @ abs(changes)
    return np.append(not (moved.any() or statistics.mean[constant].any()), ~tied)


def whitened(basis: Floats, beta: Floats) -> Floats:
    """φ with basis · φ = β."""
    if not basis.shape[1]:
        return beta[:0]
    lengths, unit = _unit_rows(basis)
    return linalg.lstsq(unit, beta / lengths[:, None], cond=0.0, lapack_driver="gelsy")[0]


def _unit_rows(basis: Floats) -> tuple[Floats, Floats]:
    """Scaling the rows takes the features' units away."""
    lengths = np.linalg.norm(basis, axis=1)
    lengths[lengths == 0] = 1
    return lengths, basis / lengths[:, None]
