"""The n × n algebra of an ordinary fit, done without waking BLAS's threads where that is affordable.

Once woken, OpenBLAS's threads spin for about 0.1 s, which halves the speed of the pass that follows.
Products of small tiles and `einsum` use none.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
from scipy.linalg import lapack

from gdaccel.core.protocols import Algebra, Backend
from gdaccel.core.rows import Floats

# Below these sizes OpenBLAS starts no threads; above them, its threads gain more than is lost.
_TILED_SIZES = range(100, 1600)
_TILE = 64
_THREADED_PRODUCT_VALUES = 1 << 16
_MOST_BANDED = 128
_card_backend: ContextVar[Backend | None] = ContextVar("card_backend", default=None)


@contextmanager
def beside(card_backend: Backend) -> Iterator[None]:
    """For a fit whose passes run on a card: spinning threads do no harm, and the card can take large work."""
    token = _card_backend.set(card_backend)
    try:
        yield
    finally:
        _card_backend.reset(token)


def _card_algebra(order: int) -> Algebra | None:
    algebra = None if (backend := _card_backend.get()) is None else backend.algebra
    return algebra if algebra is not None and order >= algebra.smallest else None


def _is_tiled(order: int) -> bool:
    return order in _TILED_SIZES and _card_backend.get() is None


def cholesky(symmetric: Floats) -> tuple[Floats, bool]:
    """The upper factor, and whether it failed. May overwrite its argument."""
    if (algebra := _card_algebra(len(symmetric))) is not None:
        factor = algebra.cholesky(symmetric)
        return (symmetric, True) if factor is None else (factor, False)
    if not _is_tiled(len(symmetric)):
        triangle, status = lapack.dpotrf(symmetric.T, overwrite_a=True)
        return triangle, status != 0
    triangle, tiles = _tiled(symmetric)
    for k, row in enumerate(tiles):
        row[:k] = 0
        row[k:] -= (tiles[:k, k, None].mT @ tiles[:k, k:]).sum(axis=0)
        row[k], status = lapack.dpotrf(row[k])
        if status:
            return triangle, True
        # Multiplying by an inverse is as accurate as a triangular solve after one correction.
        undo, rest = lapack.dtrtri(row[k])[0].T, row[k + 1 :]
        solved = undo @ rest
        rest[:] = solved + undo @ (rest - row[k].T @ solved)
    return triangle, False


def inverse(triangle: Floats) -> Floats:
    """Of an upper triangle."""
    if (algebra := _card_algebra(len(triangle))) is not None:
        return algebra.inverse(triangle)
    if not _is_tiled(len(triangle)):
        return lapack.dtrtri(triangle)[0] if len(triangle) else triangle
    result, tiles = _tiled(triangle)
    for k in range(len(tiles)):
        tiles[k, k] = lapack.dtrtri(tiles[k, k])[0]
        for i in range(k):
            tiles[i, k] = -(tiles[i, i:k] @ tiles[i:k, k]).sum(axis=0) @ tiles[k, k]
    return result


def _tiled(square: Floats) -> tuple[Floats, Floats]:
    """A copy, and a view of it as a grid of tiles, filled out with the identity."""
    n, count = len(square), -(-len(square) // _TILE)
    side = -(-n // (8 * count)) * 8
    padded = np.eye(count * side, count * side + 8)  # so that rows do not all fall into one cache set
    padded[:n, :n] = square
    return padded[:n, :n], padded[:, :-8].reshape(count, side, count, side).swapaxes(1, 2)


def eigh(symmetric: Floats) -> tuple[Floats, Floats]:
    """Ascending eigenvalues, and their vectors. Taken as a full band, a small matrix needs only rotations."""
    n = len(symmetric)
    if n <= _MOST_BANDED:
        rows, columns = np.tril_indices(n)
        band = np.zeros((n, n), order="F")
        band[rows - columns, columns] = symmetric[rows, columns]
        values, vectors, status = lapack.dsbevd(band, lower=True)
        if not status:
            return values, vectors
    return np.linalg.eigh(symmetric)


def product(matrix: Floats, vectors: Floats) -> Floats:
    """`vectors` may be a stack, which is multiplied as one matrix."""
    if vectors.ndim == 3 and matrix.size > _THREADED_PRODUCT_VALUES and len(vectors) > 1:
        return np.tensordot(matrix, vectors, (1, 1)).swapaxes(0, 1)
    if vectors.shape[1:] == (1,) and matrix.size > _THREADED_PRODUCT_VALUES:
        return np.einsum("ij,jk->ik", matrix, vectors)
    return matrix @ vectors
