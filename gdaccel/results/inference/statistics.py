"""What a direct fit keeps of its factorisation: enough for classical standard errors."""

from dataclasses import dataclass

import numpy as np

from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats
from gdaccel.results.inference.constant import centred_target_variance, has_own_constant
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.whitening import Factorisation, Whitening
from gdaccel.solvers.problem import Problem

# Float64 products stay far below this error, and float32 ones far above it.
_LEAST_ROUGH = 1e-9


@tagged
@dataclass(frozen=True, eq=False)
class Statistics:
    """Without an intercept, the features' moments are taken about zero, and `mean` is zero."""

    rows: int  # those with a positive weight
    weight: float  # Σ w
    weighted: bool
    mean: Floats  # of the features: (n,)
    mean_low: Floats  # what rounding took from `mean`
    true_mean: Floats | None  # of [x, y], with or without an intercept; None where it was not kept
    noise: Floats  # the size of each feature's rounding: (n,)
    has_constant: bool  # the intercept, or a combination of the features
    target_variance: Floats  # about zero unless there is a constant: (k,)
    # (n, rank). Its product with its own transpose is the pseudo-inverse of the features' covariance.
    # None for a penalised fit, or one with no more rows than features.
    inverse_root: Floats | None
    rounding: float  # the relative error to expect in that inverse

    @classmethod
    def of(cls, problem: Problem, factorisation: Factorisation) -> "Statistics":
        moments = factorisation.moments
        whitening = None if problem.penalty.is_active or moments.is_wide else factorisation.unpenalised
        return cls.of_moments(problem, moments, whitening, factorisation.inverse_error)

    @classmethod
    def of_moments(
        cls, problem: Problem, moments: Moments, whitening: Whitening | None = None, rounding: float = 0.0
    ) -> "Statistics":
        n, source = problem.features, problem.source
        is_own = not moments.centred and has_own_constant(source, moments, whitening)
        return cls(
            rows=moments.rows,
            weight=moments.weight,
            weighted=source.schema.weighted,
            mean=moments.mean[:n],
            mean_low=moments.mean_low[:n],
            true_mean=moments.mean if moments.centred else moments.dropped_mean,
            noise=moments.noise[:n],
            has_constant=moments.centred or is_own,
            target_variance=centred_target_variance(source, moments) if is_own else moments.variance[n:],
            inverse_root=whitening and whitening.basis,
            rounding=rounding or moments.rounding,
        )

    @property
    def is_rough(self) -> bool:
        """Whether it comes from float32 products."""
        return self.rounding > _LEAST_ROUGH

    @property
    def basis(self) -> Floats:
        """`inverse_root`, for a fit that has one."""
        assert self.inverse_root is not None
        return self.inverse_root

    def whitening_at(self, shift: Floats | float, fit_intercept: bool) -> Floats:
        """B, (n + 1, d), such that u = [1, x − shift] · B has the identity for its weighted mean uᵀu.

        At a shift of zero it also turns the coefficients of u into θ.
        """
        n, rank = self.basis.shape
        basis, first = np.zeros((n + 1, fit_intercept + rank)), int(fit_intercept)
        basis[0, :first], basis[1:, first:] = 1, self.basis
        basis[0, first:] = ((shift - self.mean) - self.mean_low) @ self.basis
        return basis
