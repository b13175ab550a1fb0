"""What a solver hands back."""

from dataclasses import dataclass

from gdaccel.core.history import History
from gdaccel.core.rows import Floats


@dataclass(frozen=True, eq=False)
class Statistics:
    """What the normal equation learns of the data on its way; enough for classical standard errors.

    Moments are weighted means. Without an intercept they are taken about zero, and `mean` is zero.
    """

    rows: int  # those with a positive weight
    weight: float  # Σ w
    weighted: bool
    mean: Floats  # of the features: (n,)
    noise: Floats  # the size of each feature's rounding: (n,)
    target_variance: Floats  # (k,)
    # (n, rank). Its product with its own transpose is the pseudo-inverse of the features' covariance.
    # None for a penalised fit, or one with no more rows than features.
    inverse_root: Floats | None
    rounding: float  # the relative error to expect in that inverse


@dataclass(frozen=True, eq=False)
class Fit:
    """θ is (n + 1, k) in the user's units, with a first row of zeros when there is no intercept."""

    theta: Floats
    loss: Floats
    converged: bool | None
    history: History
    rank: int | None = None
    statistics: Statistics | None = None

    @classmethod
    def ending(cls, history: History, converged: bool | None) -> "Fit":
        return cls(history.theta[-1].copy(), history.loss[-1].copy(), converged, history)
