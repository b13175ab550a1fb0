"""J as a function of the intercept and the slope, which a one-feature fit keeps for its plot."""

from dataclasses import dataclass

import numpy as np

from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats
from gdaccel.solvers.moments.moments import Moments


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

    def loss(self, intercept: Floats, slope: Floats, l2: float) -> Floats:
        (xx, xy), (_, yy) = self.covariance
        miss = intercept + slope * self.mean[0] - self.mean[1]
        return np.asarray((miss**2 + (xx + l2) * slope**2 - 2 * xy * slope + yy) / 2)

    def optimum(self, l2: float) -> Floats:
        """[intercept, slope]"""
        (xx, xy), _ = self.covariance
        slope = xy / (xx + l2) if xx + l2 else 0.0
        return np.array([self.mean[1] - slope * self.mean[0], slope])
