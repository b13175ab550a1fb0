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


def leaves_a_gradient(moments: Moments, beta: Floats) -> bool:
    """Whether these slopes miss the optimum by more than rounding. Dropping an exact dependence does not."""
    n, varied = moments.features, moments.varied
    scale = moments.deviation[:n, None]
    terms = (abs(beta) * scale).sum(axis=0) + moments.deviation[n:]
    gradient = abs(moments.gradient(beta)[varied]) / scale[varied]
    return bool((gradient > _ROUNDING_MARGIN * moments.rounding * terms).any())


def exact_columns(moments: Moments, coarse: Floats, fine: Floats, added: int, rank: int) -> NDArray[np.bool_]:
    """The features whose rounding-sized variation is real, since it explains far more of y than chance would.

    `coarse` are the slopes without the doubtful directions. `fine` has `added` more, and `rank` in all.
    """
    n, freedom = moments.features, moments.rows - moments.centred - rank
    if added < 1 or freedom < 1:
        return np.zeros(n, dtype=bool)
    step, noise, scale = fine - coarse, moments.noise[:n, None], moments.deviation[:n, None]
    before, gain = moments.residual_variance(coarse), -(step * moments.gradient(coarse)).sum(axis=0)
    # A y computed from the values before they were rounded follows their rounding, up to this much.
    stored = (noise * abs(coarse)).sum(axis=0) ** 2
    terms = (abs(coarse) * scale).sum(axis=0) + moments.deviation[n:]
    computed = _ROUNDING_MARGIN * moments.rounding * np.linalg.norm(fine * scale, axis=0) * terms
    is_real = gain > np.maximum(chance_gain(before, gain, added, freedom), stored + computed)
    parts = (noise * abs(step))[:, is_real]
    return np.asarray((parts >= _LEAST_PART * parts.max(axis=0)).any(axis=1))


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
