"""A fit's residuals, as the arguments from which a pass computes them."""

from typing import NamedTuple

from gdaccel.backends.integers import with_exact_intercept
from gdaccel.core.rows import Floats, Rows


class Residuals(NamedTuple):
    """Those of some targets, at θ = [prediction at x = shift, β]."""

    targets: slice
    shift: Floats
    theta: Floats
    intercept_low: Floats  # what rounding took from the intercept

    def arguments(self, rows: Rows) -> tuple[Rows, Floats, Floats]:
        """What a pass over the residuals starts with."""
        rows, theta = with_exact_intercept(rows.with_targets(self.targets), self.theta, self.intercept_low)
        return rows, self.shift, theta
