"""J as a function of the intercept and the slope, which a one-feature fit keeps for its plot."""

from dataclasses import dataclass

import numpy as np

from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty


@tagged
@dataclass(frozen=True, eq=False)
class LossSurface:
    """Weighted moments of x and the first target. They fix J's contours, and hold no row of the data."""

    mean: Floats  # of (x, y); zeros without an intercept
    covariance: Floats  # (2, 2)

    @classmethod
    def of(cls, moments: Moments) -> "LossSurface":
        cross = moments.cross[0, 0]
        return cls(moments.mean[:2], np.array([[moments.variance[0], cross], [cross, moments.variance[1]]]))

    def loss(self, intercept: Floats, slope: Floats, penalty: Penalty) -> Floats:
        (xx, xy), (_, yy) = self.covariance
        miss = intercept + slope * self.mean[0] - self.mean[1]
        penalties = penalty.value(slope[..., None, None])[..., 0]
        return np.asarray((miss**2 + xx * slope**2 - 2 * xy * slope + yy) / 2 + penalties)

    def optimum(self, penalty: Penalty) -> Floats:
        """[intercept, slope]"""
        (xx, xy), _ = self.covariance
        rate = 1 / curvature if (curvature := xx + penalty.l2.item()) else 0.0
        slope = penalty.proximal(np.full((1, 1), rate * xy), rate).item()
        return np.array([self.mean[1] - slope * self.mean[0], slope])
