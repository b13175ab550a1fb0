"""The Hessian of the free coefficients, as a triangular factor that gains and loses columns.

Every product goes through SciPy's BLAS: NumPy has its own, and the two libraries' threads slow each other.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import blas, lapack, qr

from gdaccel.core.memory import require_bytes
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.moments import EPS, Moments, matrices_bytes
from gdaccel.solvers.penalty import Penalty

# A Cholesky pivot is trusted once it is this many times the covariances' rounding.
_PIVOT_MARGIN, _ROUGH_PIVOT_MARGIN = 100.0, 4.0
# The largest error, as rounding × condition number, at which refinement on a Cholesky factor converges well.
# Rough products are far better than their bound, and refinement gives up on them if they are not.
_FLOAT64_ERROR, _ROUGH_ERROR = 1e-3, 0.2
# A pivot this far above every column's rounding needs no closer look.
_CLEAR_PIVOT = 1e3
# A factor made without pivoting is kept if its pivots are this far above the resolution.
_UNPIVOTED_MARGIN = 10.0
_PANEL_COLUMNS = 16
# With fewer columns, multiplying them by all the others is quicker than copying out those that are wanted.
_FEWEST_GATHERED = 32


class ScaledHessian:
    """covariance + l2 for x = β · scale. The scales are powers of 2, so converting rounds nothing."""

    def __init__(self, moments: Moments, l2: float) -> None:
        n, self.moments, self.l2 = moments.features, moments, l2
        self.scale = np.ldexp(1.0, np.frexp(moments.variance[:n] + l2)[1] // 2)
        self.ridge = l2 / self.scale**2
        self.deviation, self.noise = moments.deviation[:n] / self.scale, moments.noise[:n] / self.scale
        # Below this, a Cholesky factor cannot tell a direction from an exact dependence.
        margin = _ROUGH_PIVOT_MARGIN if moments.is_rough else _PIVOT_MARGIN
        self.resolution = np.hypot(self.noise, (margin * moments.rounding) ** 0.5)
        self.largest_error = _ROUGH_ERROR if moments.is_rough else _FLOAT64_ERROR
        self.has_root = moments.root is not None
        # A row for each feature: its column of the root, or of the covariance.
        if self.has_root:
            self.vectors = np.divide(moments.feature_root.T, self.scale[:, None], order="C")
        else:
            self.vectors = np.divide(moments.covariance, self.scale[:, None], order="C")
            self.vectors /= self.scale

    @cached_property
    def covariance(self) -> Floats:
        if not self.has_root:
            return self.vectors
        return np.ascontiguousarray(blas.dgemm(1.0, self.vectors.T, self.vectors.T, trans_a=1).T)

    def bounds(self, penalty: Penalty) -> tuple[Floats, Floats]:
        """On x. A constant column is held as near zero as its bounds allow."""
        lower, upper = np.ravel(penalty.lower) * self.scale, np.ravel(penalty.upper) * self.scale
        nearest_zero, varied = np.minimum(np.maximum(lower, 0), upper), self.moments.varied
        return np.where(varied, lower, nearest_zero), np.where(varied, upper, nearest_zero)

    def covariance_times(self, x: Floats) -> Floats:
        # BLAS would wake its threads, which can take longer than the product.
        used = (
            x.nonzero()[0] if len(x) > _FEWEST_GATHERED and 4 * np.count_nonzero(x) < len(x) else slice(None)
        )
        product = np.einsum("j,ji->i", x[used], self.vectors[used])
        return np.einsum("ji,i->j", self.vectors, product) if self.has_root else product

    def square(self, columns: Integers) -> Floats:
        """These columns' Hessian."""
        if self.has_root:
            square = blas.dsyrk(1.0, self.vectors.take(columns, axis=0).T, trans=1)
            square += np.triu(square, 1).T
        else:
            square = self.block(columns, columns)
        if self.l2:
            square[np.diag_indices(len(square))] += self.ridge[columns]
        return square

    def block(self, rows: Integers, columns: Integers) -> Floats:
        """Of the covariance."""
        right = self.vectors.take(columns, axis=0)
        if not self.has_root:
            return right.take(rows, axis=1).T
        if len(columns) < _FEWEST_GATHERED:
            return blas.dgemm(1.0, right.T, self.vectors.T, trans_a=1).T.take(rows, axis=0)
        return blas.dgemm(1.0, self.vectors.take(rows, axis=0).T, right.T, trans_a=1)

    def root(self, columns: Integers) -> Floats:
        """Of these columns' Hessian."""
        return np.concatenate([self.vectors[columns].T, np.diag(np.sqrt(self.ridge[columns]))])


class Factor(NamedTuple):
    """RᵀR is the Hessian of `columns`, which are linearly independent."""

    hessian: ScaledHessian
    by_qr: bool  # of the rows' root, which is slower than Cholesky but does not square the condition number
    columns: Integers = np.arange(0)
    triangle: Floats = np.zeros((0, 0))

    @property
    def resolution(self) -> Floats:
        """For each of the Hessian's columns, the smallest variation that counts."""
        return self.hessian.noise if self.by_qr else self.hessian.resolution

    def solve(self, vector: Floats) -> Floats:
        if not len(vector):
            return vector
        return blas.dtrsv(self.triangle, blas.dtrsv(self.triangle, vector, trans=1), overwrite_x=True)

    def times(self, vector: Floats) -> Floats:
        return np.asarray(np.einsum("ij,i->j", self.triangle, np.einsum("ij,j->i", self.triangle, vector)))

    def condition(self) -> float:
        """How much the solution magnifies the covariances' rounding."""
        size = len(self.columns)
        return size and size**0.5 / max(lapack.dpocon(self.triangle, 1.0)[0], 1e-300)

    @classmethod
    def starting(cls, hessian: ScaledHessian, columns: Integers) -> "Factor":
        """Of as many of these as are independent. Pivoting is slow, so it is first tried without."""
        if len(columns) > _PANEL_COLUMNS:
            _require_room(len(columns))
            triangle, has_failed = dense.cholesky(hessian.square(columns).T)
            least = np.maximum(_CLEAR_PIVOT * hessian.noise, _UNPIVOTED_MARGIN * hessian.resolution)
            if not has_failed and triangle.diagonal().min() > least[columns].max():
                return cls(hessian, False, columns, np.asfortranarray(triangle))
        return cls(hessian, by_qr=False).extended(columns)

    def extended(self, candidates: Integers) -> "Factor":
        """With as many of these columns as are independent of the others."""
        old = len(self.columns)
        if not len(candidates):
            return self
        _require_room(old + len(candidates))
        lead, shared, corner, order = (self._reflect if self.by_qr else self._eliminate)(candidates)
        columns = np.concatenate([self.columns, candidates[order]])
        if not len(order):
            return self
        triangle = np.zeros((len(columns), len(columns)), order="F")
        triangle[:old, :old], triangle[:old, old:], triangle[old:, old:] = lead, shared[:, order], corner
        resolution = self.resolution[columns]
        if abs(corner[-1, -1]) < _CLEAR_PIVOT * resolution.max():
            # Each column of the inverse combines the features into one of unit variance.
            combinations = blas.dtrsm(1.0, triangle, np.eye(len(columns), len(order), -old, order="F"))
            is_clear = ((combinations * resolution[:, None]) ** 2).sum(axis=0) < 1
            if not is_clear.all():
                size = old + int(is_clear.argmin())
                columns, triangle = columns[:size], np.asfortranarray(triangle[:size, :size])
        return Factor(self.hessian, self.by_qr, columns, triangle)

    def without(self, dropped: NDArray[np.bool_]) -> "Factor":
        """The dropped columns' rows are folded into the rest by reflections."""
        kept, first = (~dropped).nonzero()[0], int(dropped.argmax())
        triangle = np.zeros((len(kept), len(kept)), order="F")
        triangle[:first, :first] = self.triangle[:first, :first]
        if len(later := kept[first:]):
            moved = self.triangle.T[later]
            tail, rows = moved.take(later, axis=1).T, moved[:, dropped].T
            triangle[:first, first:] = moved[:, :first].T
            triangle[first:, first:] = lapack.dtpqrt(0, min(len(later), _PANEL_COLUMNS), tail, rows, 1, 1)[0]
        return Factor(self.hessian, self.by_qr, self.columns[kept], triangle)

    def _eliminate(self, candidates: Integers) -> tuple[Floats, Floats, Floats, Integers]:
        """The new factor's three blocks, and the candidates' order in it."""
        hessian, shared = self.hessian, np.zeros((0, len(candidates)))
        schur = hessian.square(candidates)
        if len(self.columns):
            shared = hessian.block(self.columns, candidates)
            shared = blas.dtrsm(1.0, self.triangle, shared, trans_a=1, overwrite_b=True)
            schur = blas.dsyrk(-1.0, shared, 1.0, schur, trans=1, overwrite_c=True)
        corner, pivots, rank, _ = lapack.dpstrf(schur, tol=hessian.moments.rounding, overwrite_a=True)
        return self.triangle, shared, np.triu(corner[:rank, :rank]), pivots[:rank] - 1

    def _reflect(self, candidates: Integers) -> tuple[Floats, Floats, Floats, Integers]:
        old, joint = len(self.columns), np.concatenate([self.columns, candidates])
        whole = qr(self.hessian.root(joint), mode="r", check_finite=False)[0][: len(joint)]
        corner, pivots = qr(whole[old:, old:], mode="r", pivoting=True, check_finite=False)
        rank = int((abs(corner.diagonal()) > EPS).sum())
        return whole[:old, :old], whole[:old, old:], corner[:rank, :rank], pivots[:rank]


def _require_room(columns: int) -> None:
    require_bytes(matrices_bytes(columns, columns) // 2, f"a fit with {columns:,} free coefficients")
