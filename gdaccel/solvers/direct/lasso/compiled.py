"""Poses a fit for the compiled active-set method, and says how far to trust its answer."""

from typing import TYPE_CHECKING

import numpy as np

from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.active_set import TIED, Minimum, norm
from gdaccel.solvers.direct.lasso.factor import ScaledHessian
from gdaccel.solvers.penalty import Penalty

if TYPE_CHECKING:
    from gdaccel.backends.numpy.lasso.active_set import Followed

# The largest error, as rounding × condition number, to accept from an R factor's Gram matrix.
SQUARED_ROOT_ERROR = 1e-8
# A root's columns are multiplied all at once if they are this many, and no more than this for each row.
_FEWEST_MULTIPLIED, _MOST_MULTIPLIED_PER_ROW = 400, 3


class CompiledActiveSet:
    """It takes the well-conditioned fits, from the moments alone, and leaves the rest to `ActiveSet`."""

    def __init__(self, hessian: ScaledHessian, penalty: Penalty) -> None:
        """Only the penalty's bounds are used."""
        moments, scale = hessian.moments, hessian.scale
        n, length = hessian.vectors.shape
        self.hessian = hessian
        self.is_root = hessian.has_root and not _FEWEST_MULTIPLIED <= n <= _MOST_MULTIPLIED_PER_ROW * length
        self.table = np.array([scale, 1 / scale, scale**-2, *hessian.bounds(penalty)])
        error = SQUARED_ROOT_ERROR if hessian.has_root else hessian.largest_error
        # Past the second limit, a direction may be no larger than its columns' rounding.
        noise = hessian.noise[moments.varied].max(initial=1e-99)
        self.most_condition = min(error / moments.rounding, noise**-2)

    def minimise(self, target: int, l1: float, beta: Floats) -> Minimum | None:
        """None if it failed or is in doubt. Either way, `beta` is moved to where it stopped."""
        hessian, found = self.hessian, self._run(target, np.array([[l1, self.hessian.l2]]), beta)
        beta[:] = found.x[0] / hessian.scale
        if not found.is_clear.any():
            return None
        distance, gradient = norm(found.x[0] * hessian.deviation), found.gradient * hessian.scale
        return Minimum(beta.copy(), gradient, found.variance[0], distance, found.condition[0], False)

    def follow(self, target: int, penalties: Floats, beta: Floats) -> tuple[Floats, Floats]:
        """For as many rows (l1, l2) as it can solve in turn, β and the condition numbers.

        If that is not all of them, there is one more β: where it stopped.
        """
        found = self._run(target, penalties, beta)
        return found.x / self.hessian.scale, found.condition

    def _run(self, target: int, penalties: Floats, beta: Floats) -> "Followed":
        from gdaccel.backends.numpy.lasso.active_set import follow

        hessian, moments, table = self.hessian, self.hessian.moments, self.table
        table[0] = moments.cross[:, target] / hessian.scale
        limits = np.array(
            [moments.rounding, moments.deviation[len(beta) + target], self.most_condition, TIED]
        )
        start = np.minimum(np.maximum(beta * hessian.scale, table[3]), table[4])
        vectors = hessian.vectors if self.is_root else hessian.covariance
        return follow(vectors, self.is_root, table, penalties, limits, start)
