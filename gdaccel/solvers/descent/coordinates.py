"""Coordinates in which stochastic steps are well conditioned, where there is no exact Hessian."""

from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.descent.preconditioner import Diagonal
from gdaccel.solvers.descent.sketch import Factor, Sketched, largest_gain
from gdaccel.solvers.moments import dense

# From this size, a batch's gradient is whitened for less than its rows take to deflate.
_FEWEST_WHITENED_ROWS = 32
# Deflating a row costs in proportion to the directions taken out.
_RANKS = (16, 64)
_SPARE_DIRECTIONS, _SUBSPACE_STEPS = 4, 2
# A direction is taken out if its variance is this many times a column's own.
_DOMINANT = 8.0
# A row's squared length, over the weakest direction's variance, is about how many rows it takes to shrink
# the error by e. Deflation is enough if an epoch is this many times as long.
_FEWEST_SHRINKINGS = 2.0


class Coordinates(NamedTuple):
    """β = basis · (I − deflation · deflationᵀ) · φ, for the targets that share one penalty."""

    targets: Integers
    l2: float
    basis: Floats  # 1-D for a diagonal one
    deflation: Floats | None
    # Of the Hessian in these coordinates, roughly.
    trace: float
    smallest: float
    largest: float

    def step(self, phi: Floats) -> Floats:
        """The change in θ."""
        beta = self._deflated(phi[1:])
        beta = self.basis[:, None] * beta if self.basis.ndim == 1 else dense.product(self.basis, beta)
        return np.concatenate([phi[:1], beta])

    def gradient(self, gradient: Floats) -> Floats:
        """With respect to φ, from that with respect to θ."""
        own = gradient[1:]
        own = self.basis[:, None] * own if self.basis.ndim == 1 else dense.product(self.basis.T, own)
        return np.concatenate([gradient[:1], self._deflated(own)])

    def _deflated(self, vectors: Floats) -> Floats:
        if self.deflation is None:
            return vectors
        return vectors - dense.product(self.deflation, dense.product(self.deflation.T, vectors))


def standardised(diagonal: Diagonal) -> list[Coordinates]:
    problem, variance = diagonal.problem, diagonal.moments.variance[: len(diagonal.centre)]
    groups, scales = list(diagonal.scales()), np.ones(problem.shape)
    for targets, _, scale in groups:
        scales[1:, targets] = scale[:, None]

    def multiply(vector: Floats) -> Floats:
        return (
            scales * problem.curvature(scales * vector.reshape(scales.shape), diagonal.centre).gradient
        ).ravel()

    largest = max(1.0, largest_gain(multiply, scales.size))
    return [
        Coordinates(targets, l2, scale, None, 1 + float((variance * scale**2).sum()), 0.0, largest)
        for targets, l2, scale in groups
    ]


def whitened(sketch: Sketched, batch_size: int) -> list[Coordinates]:
    return [_from_factor(sketch, factor, batch_size) for factor in sketch.factors]


def _from_factor(sketch: Sketched, factor: Factor, batch_size: int) -> Coordinates:
    basis, spread = dense.inverse(factor.triangle), sketch.distortion
    # The other backends multiply every row by a full basis, whatever the batch.
    whitens_gradients = batch_size >= _FEWEST_WHITENED_ROWS and sketch.problem.source.backend.name == "numpy"
    found = None if whitens_gradients else _deflated(sketch, factor, basis)
    if found is None:
        # Each batch reads the whole basis, so half the bytes take half the time.
        scaled = np.empty(basis.shape, np.float32 if sketch.is_rough else np.float64, order="F")
        np.multiply(basis, factor.scale[:, None], out=scaled, casting="same_kind")
        trace, extremes = (len(basis) + 1) / (1 - spread**2), ((1 + spread) ** -2, (1 - spread) ** -2)
        found = Coordinates(factor.targets, factor.l2, scaled, None, trace, *extremes)
    return found


def _deflated(sketch: Sketched, factor: Factor, inverse: Floats) -> Coordinates | None:
    """A diagonal plus a low rank, if that conditions the problem well enough.

    Each column is scaled by the part of it that no others explain. A shared factor and a pair of nearly
    equal columns then both show as one dominant direction, which is shrunk to the size of the rest.
    """
    n, own = len(inverse), np.sqrt(np.einsum("ij,ij->i", inverse, inverse))
    root = factor.triangle * own  # of the Hessian in those units
    for rank in _RANKS:
        with threadpool_limits(1, "blas"):  # its threads would go on spinning, and slow the sweep
            values, axes = _leading_axes(root, min(n, rank + _SPARE_DIRECTIONS))
        count = min(rank, int((values > _DOMINANT).sum()), len(values) - 1)
        trace = float(own @ own - values[:count].sum() + count + 1)
        deflation = axes[:, :count] * np.sqrt(1 - values[:count] ** -0.5)
        smallest = 1 / largest_gain(lambda v: Factor(*factor[:3], 1 / own).solve(v), n)
        if sketch.moments.rows * smallest > _FEWEST_SHRINKINGS * trace and values[count] < trace / 16:
            basis, largest = factor.scale * own, max(1.0, float(values[count]))
            return Coordinates(*factor[:2], basis, deflation if count else None, trace, smallest, largest)
    return None


def _leading_axes(root: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues of rootᵀ · root, descending, and their vectors, by subspace iteration."""
    axes = np.random.default_rng(0).standard_normal((len(root), count))
    for _ in range(_SUBSPACE_STEPS):
        axes = np.linalg.qr(root.T @ (root @ axes))[0]
    images = root @ axes
    values, rotation = np.linalg.eigh(images.T @ images)
    return values[::-1], axes @ rotation[:, ::-1]
