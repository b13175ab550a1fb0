"""The rank rule: a direction no larger than its columns' rounding is dropped, unless it explains y."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from gdaccel.core.protocols import EXACT
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.moments import Moments

# In units of the columns' rounding, the size from which a triangle's last rows are taken to be real.
_GAP = 1e3
# Chance gives an F statistic near 1, and this one about once in a billion.
_LEAST_F = 40.0
# The rounding of a column with few distinct values does follow y a little, however many rows there are.
_LEAST_SHARE = 0.03
_ROUNDING_MARGIN = 16.0
# As a share of a column's `noise`. Storing a value moves it by no more, so a larger direction is not that.
_HALF_ULP = 0.25
# Of the largest part that any column plays in a direction.
_LEAST_PART = 0.25


def reveal(root: Floats, order: Integers | None) -> tuple[Floats, Integers]:
    """The rows of a triangular root that are larger than rounding, and the order of its columns.

    `root` is in units in which every column's rounding is 1. `order`, if any, makes it triangular.
    """
    if order is None and len(root) >= root.shape[1] and not np.tril(root, -1).any():
        order = np.arange(root.shape[1])
    if order is not None and (rank := _clear_rank(triangle := root[:, order])) is not None:
        return triangle[:rank], order
    triangle, order = linalg.qr(root, mode="r", pivoting=True, check_finite=False)
    rank = _clear_rank(triangle)
    return triangle[: int((linalg.svdvals(triangle) > 1).sum()) if rank is None else rank], order


def _clear_rank(triangle: Floats) -> int | None:
    """None unless a few products show a gap, with the singular values on each side of it far from 1."""
    tails = np.einsum("ij,ij->i", triangle, triangle)[::-1].cumsum()
    rank = int((tails >= _GAP**2).sum())
    leading, left = triangle[:rank, :rank], triangle[rank:, rank:]
    if rank and not linalg.lapack.dpocon(leading, 1.0)[0] > 100:
        return None
    if rank and np.linalg.norm(left) >= 1 and left.shape[1] <= rank:
        # What is left of a dependent column holds the rounding of all the columns that make it up.
        relations = linalg.solve_triangular(leading, triangle[:rank, rank:], check_finite=False)
        lengths = np.linalg.qr(np.concatenate([np.eye(left.shape[1]), relations]), mode="r")
        left = linalg.solve_triangular(lengths, left.T, trans="T", check_finite=False)
    return rank if np.linalg.norm(left) < 1 else None


def row_space(triangle: Floats, order: Integers, noise: Floats) -> Floats:
    """An orthonormal basis (n, rank), in the user's units, of the directions that `reveal` kept."""
    rank, n = triangle.shape
    inverse = dense.inverse(triangle[:, :rank])
    relations = inverse @ triangle[:, rank:]
    uncertainty = np.linalg.norm(inverse, axis=1)[:, None] * np.hypot(1, np.linalg.norm(relations, axis=0))
    relations[rounding_sized(relations, uncertainty)] = 0
    spanning = np.empty((n, rank))
    spanning[order] = np.concatenate([np.eye(rank), relations.T]) * noise[order, None]
    return _orthonormalise(spanning)


def rounding_sized(relations: Floats, uncertainty: Floats) -> NDArray[np.bool_]:
    """The entries, in units of each column's rounding, that would only tie unrelated columns together."""
    return abs(relations) < np.minimum(uncertainty, 1e-3 * abs(relations).max(axis=0, initial=0))


def chance_gain(before: Floats, gain: Floats, added: Any, freedom: Any) -> Floats:
    """The most of y's unexplained variance that `added` directions of mere rounding might remove."""
    chance = (_LEAST_F + 2 * added) * np.maximum(before - gain, 0) / freedom
    return np.asarray(np.maximum(chance, _LEAST_SHARE * before))


def as_if_exact(moments: Moments, columns: NDArray[np.bool_] | bool) -> Moments:
    """With no storage rounding in these features."""
    return replace(moments, precision=np.where(columns, EXACT, moments.precision))


def exceeds_rounding(moments: Moments, beta: Floats, gradient: Floats) -> bool:
    """Whether the slopes' gradient is more than arithmetic leaves. Dropping an exact dependence adds none."""
    n, varied = moments.features, as_if_exact(moments, True).varied
    scale = moments.deviation[:n, None]
    terms = (abs(beta) * scale).sum(axis=0) + moments.deviation[n:]
    return bool((gradient[varied] / scale[varied] > _ROUNDING_MARGIN * moments.rounding * terms).any())


def look_rounded(sample: Floats) -> NDArray[np.bool_]:
    """Which columns use float32's last bit. Rounding sets it in half the values, and a year never does."""
    return np.asarray((sample.astype(np.float32).view(np.uint32) & 1).any(axis=0))


def exact_columns(
    moments: Moments, coarse: Floats, fine: Floats, added: int, rank: int, rounded: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """The features whose rounding-sized variation is real, since it explains far more of y than chance would.

    `coarse` are the slopes without the doubtful directions. `fine` has `added` more, and `rank` in all.
    `rounded` are the features that storing may have changed.
    """
    n, freedom = moments.features, moments.rows - moments.centred - rank
    if added < 1 or freedom < 1:
        return np.zeros(n, dtype=bool)
    step, noise, scale = fine - coarse, moments.noise[:n, None], moments.deviation[:n, None]
    before, gain = moments.residual_variance(coarse), -(step * moments.gradient(coarse)).sum(axis=0)
    parts = noise * abs(step)
    shares = parts / np.maximum(parts.max(axis=0), np.finfo(float).tiny)
    # A y computed from the values before they were rounded follows their rounding, up to this much.
    stored = (rounded[:, None] * noise * abs(coarse) * shares).sum(axis=0) ** 2
    stored *= gain < _HALF_ULP**2 * (parts**2).sum(axis=0)
    terms = (abs(coarse) * scale).sum(axis=0) + moments.deviation[n:]
    computed = _ROUNDING_MARGIN * moments.rounding * np.linalg.norm(step * scale, axis=0) * terms
    is_real = gain > np.maximum(chance_gain(before, gain, added, freedom), stored + computed)
    return np.asarray((shares[:, is_real] >= _LEAST_PART).any(axis=1))


def _orthonormalise(spanning: Floats) -> Floats:
    """Group by group, so that columns with no dependence between them exchange no rounding."""
    from scipy.sparse.csgraph import connected_components

    pattern = (spanning != 0).astype(np.float32)
    _, groups = connected_components(pattern.T @ pattern, directed=False)
    basis = pattern.astype(np.float64)
    for group in np.flatnonzero(np.bincount(groups, weights=pattern.sum(axis=0)) > 1):
        vectors = np.flatnonzero(groups == group)
        sizes = abs(spanning[:, vectors]).max(axis=1)
        # Largest rows first, with pivoting, keeps Householder QR accurate row by row (Cox and Higham).
        members = np.argsort(-sizes)[: np.count_nonzero(sizes)]
        block = np.ix_(members, vectors)
        basis[block] = linalg.qr(spanning[block], mode="economic", pivoting=True)[0]
    return basis
