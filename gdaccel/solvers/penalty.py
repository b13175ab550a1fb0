"""The penalty on β, and its bounds. The intercept is always free."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.rows import Floats, Integers


@dataclass(frozen=True, eq=False)
class Penalty:
    """(l2 / 2) ‖β‖² + l1 ‖β‖₁ for each target, where lower ≤ β ≤ upper. β is (..., n, k)."""

    l2: Floats  # (k,)
    l1: Any = 0.0  # or (k,)
    lower: Any = -np.inf  # or (n, 1)
    upper: Any = np.inf

    @classmethod
    def none(cls, targets: int) -> "Penalty":
        return cls(np.zeros(targets))

    @classmethod
    def stated(cls, l2: Any, l1: Any, bounds: tuple[Any, Any] | None) -> "Penalty":
        """From the public form, in which each bound is None, a number or (n,)."""
        limits = (
            free if bound is None else bound[:, None] if isinstance(bound, np.ndarray) else bound
            for bound, free in zip(bounds or (None, None), (-np.inf, np.inf), strict=True)
        )
        return cls(np.atleast_1d(l2), np.atleast_1d(l1), *limits)

    @cached_property
    def bounds(self) -> tuple[Any, Any] | None:
        """In the public form; None if nothing is bounded."""
        lower, upper = map(_public_bound, (self.lower, self.upper))
        return None if lower is None and upper is None else (lower, upper)

    @cached_property
    def is_smooth(self) -> bool:
        """Whether it is a ridge penalty at most."""
        return self.bounds is None and not np.count_nonzero(self.l1)

    @cached_property
    def is_active(self) -> bool:
        return any(self.l2.tolist()) or not self.is_smooth

    def value(self, beta: Floats) -> Floats:
        ridge = self.l2 / 2 * np.einsum("...ik,...ik->...k", beta, beta)
        return np.asarray(ridge if self.is_smooth else ridge + self.l1 * abs(beta).sum(axis=-2))

    def gradient(self, beta: Floats) -> Floats:
        """Of the ridge term alone."""
        return self.l2 * beta

    def hessian_diagonal(self, features: int) -> Floats:
        """Shaped as θ. SGD applies it as a weight decay."""
        diagonal = np.zeros((features + 1, len(self.l2)))
        diagonal[1:] = self.l2
        return diagonal

    def projected(self, beta: Floats) -> Floats:
        """The nearest point within the bounds."""
        return np.minimum(np.maximum(beta, self.lower), self.upper)

    def proximal(self, beta: Floats, rate: Floats | float) -> Floats:
        """The soft threshold, then the projection."""
        threshold = rate * self.l1
        return self.projected(beta - np.minimum(np.maximum(beta, -threshold), threshold))

    def is_free(self, beta: Floats) -> NDArray[np.bool_]:
        """Which coefficients are at no bound, and at no zero that `l1` holds."""
        return np.asarray(((beta != 0) | (self.l1 == 0)) & (beta > self.lower) & (beta < self.upper))

    def interval(self, is_positive: Any) -> tuple[Floats, Floats]:
        """The limits within which the penalty is smooth, on one side of zero."""
        has_kink = self.l1 > 0
        low = np.where(has_kink & is_positive, np.maximum(self.lower, 0), self.lower)
        return low, np.where(has_kink & ~is_positive, np.minimum(self.upper, 0), self.upper)

    def gains(self, beta: Floats, gradient: Floats) -> tuple[Floats, Floats]:
        """How fast J falls as each coefficient rises, and as it falls; −inf where a bound forbids that.

        `gradient` is of J's smooth part. β is optimal exactly when no gain is positive.
        """
        rising = np.where(beta < 0, self.l1, -self.l1) - gradient
        falling = np.where(beta > 0, self.l1, -self.l1) + gradient
        rising[beta >= self.upper], falling[beta <= self.lower] = -np.inf, -np.inf
        return rising, falling

    def violation(self, beta: Floats, gradient: Floats) -> Floats:
        """Of each coefficient's optimality condition: the larger gain. A negative value is slack."""
        return np.maximum(*self.gains(beta, gradient))

    def of_target(self, target: int) -> "Penalty":
        return replace(self, l2=self.l2[[target]], l1=np.broadcast_to(self.l1, self.l2.shape)[[target]])

    def on_columns(self, columns: Integers) -> "Penalty":
        lower, upper = (bound[columns] if np.ndim(bound) else bound for bound in (self.lower, self.upper))
        return replace(self, lower=lower, upper=upper)


def _public_bound(bound: Any) -> Any:
    if isinstance(bound, np.ndarray):
        return bound[:, 0] if np.isfinite(bound).any() else None
    return bound if -np.inf < bound < np.inf else None
