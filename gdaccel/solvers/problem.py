"""The objective: J = (1 / 2W) Σ w (x·β + b − y)² + penalty(β), where W = Σ w."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.faults import check_sums
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Rows, is_on_host
from gdaccel.core.sums import ColumnSums, Slope
from gdaccel.solvers.moments.factorisation import factorise
from gdaccel.solvers.moments.measure import is_wide, measure_moments, measure_variances
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.whitening import Factorisation
from gdaccel.solvers.penalty import Penalty

# Past these sizes, descent works without an n × n matrix or a copy of wide data.
_MOST_FACTORED_FEATURES = 4096
_MOST_FACTORED_SPARSE_FEATURES = 200
_MOST_FACTORED_WIDE_VALUES = 1 << 23
# With fewer, float32 products save a CPU less than factoring them in vain would lose.
_ROUGH_ROWS_PER_FEATURE = 3

Precision: TypeAlias = Literal["float64", "extended", "doubled"]
_GRADIENT_PASSES = {"float64": "gradient", "extended": "extended_gradient", "doubled": "doubled_gradient"}


class Point(NamedTuple):
    """J and its gradient at θ = [prediction at x = shift, β]. A run of epochs adds a leading axis."""

    theta: Floats  # (n + 1, k)
    loss: Floats  # (k,)
    gradient: Floats  # (n + 1, k)
    shift: Floats  # (n,)
    weight: float  # Σ w
    excess: Floats | None = None  # no less than J minus its minimum, where the solver knows that

    def theta_at(self, shift: Floats | float) -> Floats:
        return moved(self.theta, shift - self.shift)

    def gradient_at(self, shift: Floats | float) -> Floats:
        """Not a copy, if the shift is this point's own."""
        if shift is self.shift:
            return self.gradient
        gradient = self.gradient.copy()
        gradient[..., 1:, :] += (self.shift - shift)[:, None] * gradient[..., :1, :]
        return gradient

    def mean_square_raised_by(self, amount: Floats) -> Floats:
        """Of the residuals, once the intercept is this much higher. J must have no penalty."""
        return np.asarray(np.maximum(2 * self.loss + amount * (2 * self.gradient[..., 0, :] + amount), 0))

    def where(self, keep: NDArray[np.bool_], other: "Point") -> "Point":
        """This point for the targets to keep, and the other for the rest."""
        if keep.all():
            return self
        theta, loss, gradient = (
            np.where(keep, own, alternative) for own, alternative in zip(self[:3], other[:3], strict=True)
        )
        return Point(theta, loss, gradient, self.shift, self.weight)

    def as_run(self) -> "Point":
        return Point(self.theta[None], self.loss[None], self.gradient[None], *self[3:])


def moved(theta: Floats, distance: Floats) -> Floats:
    """The same fit, with its intercept taken this much further along x."""
    theta = theta.copy()
    theta[..., 0, :] += dot(distance[:, None], theta[..., 1:, :])
    return theta


def dot(a: Floats, b: Floats) -> Floats:
    """For each target. BLAS would wake threads, which then slow the next pass."""
    return np.asarray(np.einsum("...ik,...ik->...k", a, b))


def without_targets(rows: Rows, count: int) -> Rows:
    """With this many targets of zeros."""
    on_host = is_on_host(rows.Y)
    return rows._replace(Y=np.broadcast_to(0.0, (rows.size, count)) if on_host else rows.Y[:, :count] * 0)


@dataclass(frozen=True, eq=False)
class Problem:
    """A source of rows and a penalty. What is measured of the rows is measured once, when first needed.

    Without an intercept, θ keeps its first row, at zero, and every mean counts as zero.
    """

    source: Source
    penalty: Penalty
    fit_intercept: bool = True
    # Whether the moments may come from float32 products, for a solver that refines against the rows.
    allows_rough: bool = True
    # No fit from what is measured will have a smaller ridge penalty, which may spare finding the rank.
    least_l2: float = 0.0
    # Shared with copies that differ only in the penalty or in where the rows are kept.
    _measured: dict[str, Any] = field(default_factory=dict, repr=False)

    @classmethod
    def unpenalised(
        cls, source: Source, fit_intercept: bool = True, *, allows_rough: bool = True
    ) -> "Problem":
        return cls(source, Penalty.none(source.schema.targets), fit_intercept, allows_rough)

    @classmethod
    def measured(cls, source: Source, moments: Moments, least_l2: float = 0.0) -> "Problem":
        """Unpenalised, for rows whose moments are known."""
        penalty = Penalty.none(source.schema.targets)
        return cls(source, penalty, moments.centred, least_l2=least_l2, _measured={"moments": moments})

    @property
    def features(self) -> int:
        return self.source.schema.features

    @property
    def shape(self) -> tuple[int, int]:
        """Of θ."""
        return self.features + 1, self.source.schema.targets

    @property
    def origin(self) -> Floats:
        return np.zeros(self.features)

    def evaluate(self, theta: Floats, shift: Floats, *, precision: Precision = "float64") -> Point:
        """One pass. The loss may be infinite; see `checked`."""
        name = _GRADIENT_PASSES[precision]
        sums: Slope = self.source.sum(lambda backend, rows: getattr(backend, name)(rows, shift, theta))
        return self._point(sums, theta, shift)

    def curvature(self, direction: Floats, shift: Floats) -> Point:
        """One pass with y = 0, whose gradient is the Hessian times the direction. Nothing cancels."""
        k = direction.shape[1]
        sums = self.source.sum(
            lambda backend, rows: backend.gradient(without_targets(rows, k), shift, direction)
        )
        return self._point(sums, direction, shift)

    def evaluate_run(self, thetas: Floats, shift: Floats, *, loss_only: bool = False) -> Point:
        """One pass for a stack of θ. With `loss_only`, the gradients mean nothing."""
        (count, d, k), abreast = thetas.shape, thetas.swapaxes(0, 1).reshape(thetas.shape[1], -1)
        sums = self._gradient_sums(abreast, shift, loss_only)
        products, low = (part.reshape(d, count, k).swapaxes(0, 1) for part in (sums.products, sums.low))
        sums = Slope(sums.tally, sums.squares.reshape(count, k), products, low)
        return self._point(sums, thetas, shift)

    def checked(self, theta: Floats, shift: Floats, *, loss_only: bool = False) -> Point:
        """`evaluate`, for a first pass over rows that may hold bad values."""
        sums = self._gradient_sums(theta, shift, loss_only)
        check_sums(self.source, sums.tally, sums.squares, sums.products)
        return self._point(sums, theta, shift)

    def at_zero(self) -> Point:
        """θ = 0, from y alone. The slopes' gradient is NaN, and X has yet to be checked."""
        k, is_sparse = self.shape[1], self.source.schema.sparse

        def of_targets(backend: Backend, rows: Rows) -> ColumnSums:
            own = backend.for_block(rows.Y) if is_sparse else backend
            return own.moments(rows._replace(X=rows.Y), np.zeros(2 * k))

        sums = self.source.sum(of_targets)
        check_sums(self.source, sums.tally, sums.squares)
        weight, gradient = float(sums.tally[0]), np.full(self.shape, np.nan)
        gradient[0] = -sums.sums[:k] * (self.fit_intercept / weight)
        return Point(np.zeros(self.shape), sums.squares[:k] / (2 * weight), gradient, self.origin, weight)

    @property
    def can_factor(self) -> bool:
        """Whether the exact Hessian is cheap enough for descent to use."""
        if self.source.schema.sparse:
            return self.features <= _MOST_FACTORED_SPARSE_FEATURES
        if is_wide(self.source):
            return (self.source.size or 0) * self.features <= _MOST_FACTORED_WIDE_VALUES
        return self.features <= _MOST_FACTORED_FEATURES

    @property
    def moments(self) -> Moments:
        """With the covariances, to float64's accuracy."""
        known: Moments | None = self._measured.get("moments")
        if known is None or known.is_rough:
            known = self._measured["moments"] = measure_moments(self.source, self.fit_intercept)
        return known

    @property
    def rough_moments(self) -> Moments:
        """From float32 products, if those are allowed and quicker."""
        known: Moments | None = self._measured.get("moments")
        if known is None:
            source = self.source
            is_short = (
                source.backend.on_cpu and (source.size or np.inf) < _ROUGH_ROWS_PER_FEATURE * self.features
            )
            known = measure_moments(source, self.fit_intercept, rough=self.allows_rough and not is_short)
            self._measured["moments"] = known
        return known

    @property
    def factorisation(self) -> Factorisation:
        known: Factorisation | None = self._measured.get("factorisation")
        if known is None:
            known = factorise(self.source, self.rough_moments, self.least_l2)
            self._measured.update(factorisation=known, moments=known.moments)
        return known

    @property
    def known_moments(self) -> Moments | None:
        """Those that a solver has needed so far, if any."""
        return self._measured.get("moments") or self._measured.get("variances")

    @property
    def variances(self) -> Moments:
        """The means and variances. The covariances may be missing."""
        if self.known_moments is None or self.known_moments.is_rough:
            self._measured["variances"] = measure_variances(self.source, self.fit_intercept)
        known: Moments = self._measured.get("variances") or self._measured["moments"]
        return known

    @cached_property
    def decay(self) -> Floats:
        return self.penalty.hessian_diagonal(self.features)

    def hessian(self) -> Floats:
        """Of the unpenalised J, (n + 1, n + 1). Without an intercept, the first row and column are zero."""
        means = np.concatenate([[float(self.fit_intercept)], self.moments.mean[: self.features]])
        covariance = self.moments.covariance  # first, since it refuses a matrix too large for memory
        hessian = np.outer(means, means)
        hessian[1:, 1:] += covariance
        return hessian

    def _gradient_sums(self, thetas: Floats, shift: Floats, loss_only: bool) -> Slope:
        return self.source.sum(
            lambda backend, rows: backend.gradients(rows, shift, thetas, loss_only=loss_only)
        )

    def _point(self, sums: Slope, theta: Floats, shift: Floats) -> Point:
        weight = float(sums.tally[0])
        gradient, loss = (sums.products + sums.low) / weight, sums.squares / (2 * weight)
        if self.penalty.is_active:
            gradient[..., 1:, :] += self.penalty.gradient(theta[..., 1:, :])
            loss += self.penalty.value(theta[..., 1:, :])
        if not self.fit_intercept:
            gradient[..., 0, :] = 0
        return Point(theta, loss, gradient, shift, weight)
