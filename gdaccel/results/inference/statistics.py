"""What a direct fit keeps of its factorisation: enough for classical standard errors."""

from dataclasses import dataclass, replace

from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats
from gdaccel.solvers.moments.factorisation import Factorisation
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.problem import Problem


@tagged
@dataclass(frozen=True, eq=False)
class Statistics:
    """Without an intercept, the moments are taken about zero, and `mean` is zero."""

    rows: int  # those with a positive weight
    weight: float  # Σ w
    weighted: bool
    mean: Floats  # of the features: (n,)
    mean_low: Floats  # what rounding took from `mean`
    noise: Floats  # the size of each feature's rounding: (n,)
    target_variance: Floats  # (k,)
    # (n, rank). Its product with its own transpose is the pseudo-inverse of the features' covariance.
    # None for a penalised fit, or one with no more rows than features.
    inverse_root: Floats | None
    rounding: float  # the relative error to expect in that inverse

    @classmethod
    def of(cls, problem: Problem, factorisation: Factorisation) -> "Statistics":
        moments = factorisation.moments
        basis = None if problem.penalty.is_active or moments.is_wide else factorisation.unpenalised.basis
        return replace(
            cls.of_moments(problem, moments), inverse_root=basis, rounding=factorisation.inverse_error
        )

    @classmethod
    def of_moments(cls, problem: Problem, moments: Moments) -> "Statistics":
        n = problem.features
        return cls(
            rows=moments.rows,
            weight=moments.weight,
            weighted=problem.source.schema.weighted,
            mean=moments.mean[:n],
            mean_low=moments.mean_low[:n],
            noise=moments.noise[:n],
            target_variance=moments.variance[n:],
            inverse_root=None,
            rounding=moments.rounding,
        )
