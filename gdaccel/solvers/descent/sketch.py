"""A preconditioner from a sketch: the rows, added with random signs into a few times n buckets.

Unlike a sample, a sketch keeps every rare value. Its Gram matrix is within a factor of about
(1 ± √(n / buckets))² of the true one in every direction.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.core.rows import Floats, Integers, is_native_float
from gdaccel.core.sums import FLOAT32_ROUNDING, Gram
from gdaccel.solvers.descent.preconditioner import Preconditioner
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.inverse_hessian import penalty_groups
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.problem import Point, Problem, dot
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.shards import ShardedSource

# A sketch saves most of a Gram pass and costs several gradient passes. This many features for each target,
# and one more, make that a gain; rows that are parsed or converted for every pass need more.
_FEATURES_PER_TARGET, _SLOW_READ = 80, 8
_FEWEST_ROWS_PER_FEATURE = 16
_BUCKETS_PER_FEATURE = (8, 64)
# The buckets' Gram matrix may cost as much as that of all the rows would at this width.
_GRAM_FEATURES = 64
# Each needs its own factor.
_MOST_PENALTIES = 4
_SAMPLE_ROWS = 32
_FLOAT32_RANGE = (1e-30, 1e30)
# The most that rounding may be of the weakest direction's variance.
_ROUNDING_SHARE = 0.25
_POWER_STEPS = 4
# By how much a sketch may overstate a direction's variance: under 2 on even rows, and the number of rows
# that share a bucket where each alone decides a coefficient.
_OVERSTATEMENT = 3.0


class Factor(NamedTuple):
    """For one penalty: covariance + l2 = RᵀR, where R = triangle / scale. A constant column's scale is 0."""

    targets: Integers
    l2: float
    triangle: Floats  # upper, in Fortran order
    scale: Floats

    def solve(self, vector: Floats) -> Floats:
        return self.scale * _unit_solve(self.triangle, self.scale * vector)


class Sketched(Preconditioner):
    """Its `moments` are estimates."""

    def __init__(self, problem: Problem, moments: Moments, factors: list[Factor], buckets: float) -> None:
        super().__init__(problem, moments)
        self.factors = factors
        self.distortion = (problem.features / buckets) ** 0.5

    def step(self, gradient: Floats) -> Floats:
        step = gradient.copy()
        for each in step.reshape(-1, *step.shape[-2:]):
            each[1:] = self._solve(each[1:])
        return step

    def excess(self, point: Point, step: Floats | None = None) -> Floats:
        gradient = point.gradient_at(self.centre)
        estimate = dot(gradient, self.step(gradient) if step is None else step) / 2
        return _OVERSTATEMENT * estimate + self._idle_penalty(point)

    def start(self, first: Point) -> Point:
        """From zero, the buckets' own fit, where that is better."""
        if first.theta.any():
            return super().start(first)
        theta = self.moments.through_the_mean(self._solve(self.moments.cross))
        point = self.problem.evaluate(theta, self.centre)
        is_better = point.loss <= first.loss
        return point if is_better.all() else point.where(is_better, super().start(first))

    @cached_property
    def is_rough(self) -> bool:
        """Whether float32 is as precise as the factors are, and holds their inverses."""
        scales = np.concatenate([each.scale[each.scale > 0] for each in self.factors])
        return self.moments.rounding >= FLOAT32_ROUNDING and _within_float32(scales**2)

    def _solve(self, vectors: Floats) -> Floats:
        result = np.empty(vectors.shape)
        for factor in self.factors:
            for target in factor.targets:
                result[:, target] = factor.solve(vectors[:, target])
        return result


def sketch_pays(problem: Problem) -> bool:
    source, (n, k) = problem.source, (problem.features, problem.shape[1])
    in_place = isinstance(source, ShardedSource) or (
        isinstance(source, MemorySource) and is_native_float(source.rows.X)
    )
    return (
        n >= _FEATURES_PER_TARGET * (k + 1) * (1 if in_place else _SLOW_READ)
        and (source.size or 0) >= _FEWEST_ROWS_PER_FEATURE * n
        and not source.schema.sparse
        and len(penalty_groups(problem.penalty.l2)) <= _MOST_PENALTIES
    )


def bucket_depth(m: int, n: int) -> int:
    """How many rows to add into each bucket. More buckets cost more to multiply, and save passes."""
    fewest, most = _BUCKETS_PER_FEATURE
    buckets = min(max(_GRAM_FEATURES * m / n, fewest * n), most * n)
    return max(2, round(m / buckets))


def sketched(problem: Problem) -> Sketched | None:
    """None unless the sketch shows every direction clearly. Bad values never do."""
    source, n, m = problem.source, problem.features, problem.source.size or 1
    depth, shift = bucket_depth(m, n), np.zeros(n + problem.shape[1])
    if problem.fit_intercept:
        # A median is never far from the mean, and is exact for a constant.
        sample = source.sample(_SAMPLE_ROWS)
        values = np.concatenate([sample.X, sample.Y], axis=1, dtype=np.float64)
        shift = np.sort(values, axis=0)[len(values) // 2]
    if abs(shift).max() > LARGEST_EXACT:
        return None  # the intercept then needs the exact means

    def attempt(rough: bool) -> Gram:
        return source.sum(lambda backend, rows: backend.sketch(rows, shift, depth, rough=rough))

    for rough in (True, False):
        gram = attempt(rough)
        if (moments := _estimated_moments(problem, gram, shift)) is not None:
            factors = [_factor(moments, *group) for group in penalty_groups(problem.penalty.l2)]
            if all(factors):
                return Sketched(problem, moments, [each for each in factors if each], m / depth)
        if gram.rounding < FLOAT32_ROUNDING:
            break
    return None


def _estimated_moments(problem: Problem, gram: Gram, shift: Floats) -> Moments | None:
    """None if float32 could not hold the products, or a column cancelled in the buckets."""
    n = problem.features
    weight = gram.products[n + 1, n + 1]
    squares = np.concatenate([gram.products.diagonal()[1 : n + 1], gram.target_squares]) / weight
    offset = np.delete(gram.products[n + 1, 1:], n) * (problem.fit_intercept / weight)
    if not (weight > 0 and np.isfinite(squares).all()):
        return None
    if gram.rounding >= FLOAT32_ROUNDING and not _within_float32(np.append(squares[squares > 0], weight)):
        return None
    products = np.multiply.outer(-weight * offset[:n], offset)
    products[:, :n] += gram.products[1 : n + 1, 1 : n + 1]
    products[:, n:] += gram.products[1 : n + 1, n + 2 :]
    products /= weight
    variance = np.maximum(squares - offset**2, 0)
    inflation = np.divide(squares, variance, out=np.ones_like(squares), where=squares > 0)
    moments = Moments(
        rows=problem.source.size or 1,
        weight=float(weight),
        centred=problem.fit_intercept,
        mean=shift + offset,
        mean_low=np.zeros_like(shift),
        variance=variance,
        precision=problem.source.schema.precision,
        rounding=float(gram.rounding * inflation[:n].mean()),
        products=products,
    )
    return moments if moments.varied.all() or (moments.varied == problem.variances.varied).all() else None


def _within_float32(squares: Floats) -> bool:
    return bool(((squares > _FLOAT32_RANGE[0]) & (squares < _FLOAT32_RANGE[1])).all())


def _factor(moments: Moments, targets: Integers, l2: float) -> Factor | None:
    n, varied = moments.features, moments.varied
    scale = varied / np.sqrt(moments.variance[:n] + l2 + ~varied)
    unit = moments.covariance * scale
    unit *= scale[:, None]
    np.fill_diagonal(unit, 1.0)
    triangle, failed = dense.cholesky(unit)
    if failed:
        return None
    triangle = np.asfortranarray(triangle)
    rounding = moments.rounding * n**0.5 + (moments.noise[:n] * scale).max() ** 2
    is_clear = rounding * largest_gain(lambda vector: _unit_solve(triangle, vector), n) < _ROUNDING_SHARE
    return Factor(targets, l2, triangle, scale) if is_clear else None


def _unit_solve(triangle: Floats, vector: Floats) -> Floats:
    return np.asarray(blas.dtrsv(triangle, blas.dtrsv(triangle, vector, trans=1)))


def largest_gain(multiply: Callable[[Floats], Floats], size: int) -> float:
    """About the largest eigenvalue of a symmetric matrix, from below, by power iteration."""
    vector = np.random.default_rng(0).standard_normal(size)
    for _ in range(_POWER_STEPS):
        vector = multiply(vector / max(_length(vector), 1e-300))
    return _length(vector)


def _length(vector: Floats) -> float:
    return float(np.einsum("i,i", vector, vector)) ** 0.5
