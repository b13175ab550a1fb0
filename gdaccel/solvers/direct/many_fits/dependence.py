"""For fits with dependent features: whether the rank rule would agree, and the solution of smallest ‖β‖.

Each skipped feature gives a null vector: itself less its regression on the kept features. What is asked of
those vectors is again a stack of small least-squares problems, which the same passes solve.
"""

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.batched import BatchedPasses
from gdaccel.core.rows import Floats, Integers, Rows
from gdaccel.solvers.direct.many_fits.segments import summarise_ranges
from gdaccel.solvers.direct.many_fits.swept import Swept, keeping_all
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.moments.rank import rounding_sized

# Room for the error in a residual that is as small as the arithmetic's rounding.
_CLEARLY_WITHIN = 0.7
# The guarantee is for full rank. A dependent fit may be this many times less accurate than the goal.
_SLACK = 100.0


class NullSpace:
    def __init__(self, passes: BatchedPasses, swept: Swept, precision: Floats) -> None:
        self._passes, self.swept, noise = passes, swept, swept.noise(precision)
        n, skipped, matrix = swept.features, ~swept.kept, swept.parts.matrix
        # vectors[i, j] is feature i's part in the null vector of feature j; a kept feature has none.
        self._vectors = np.where(swept.kept[:, None] & skipped, -matrix[swept.places[1:-1, 1:-1]], 0.0)
        self._vectors[range(n), range(n)] = skipped
        self._residuals = np.sqrt(abs(matrix[swept.places.diagonal()[1:-1]]) / swept.weight) * skipped

        in_noise = self._vectors * noise[:, None]
        self._lengths = np.sqrt((in_noise * in_noise).sum(axis=0))
        uncertainty = (np.sqrt(swept.inverse_diagonal[1:]) * noise)[:, None] * self._lengths
        self._is_constant = swept.deviation[:-1] <= noise
        spurious = swept.kept[:, None] & (self._is_constant | rounding_sized(in_noise, uncertainty))
        self._relations = np.where(spurious, 0.0, self._vectors)
        # Each relation's value on every row, which the intercept must make up for.
        removed = ((self._vectors - self._relations) * swept.mean[:-1, None]).sum(axis=0)
        self._levels = matrix[swept.places[0, 1:-1]] * skipped - removed

    def is_within(self, noise: Floats, fits: Integers) -> NDArray[np.bool_]:
        """Whether, in these fits, every combination of the null vectors is smaller than this rounding."""
        residuals, noise = self._residuals[:, fits], noise[:, fits]
        # A vector has at least its own feature's rounding, which is often enough.
        is_within = np.where(residuals > 0, residuals / noise, 0.0).sum(axis=0) < _CLEARLY_WITHIN
        if len(rest := np.flatnonzero(~is_within)):
            design = self._vectors[:, :, fits[rest]] * noise[:, None, rest]
            reach = np.sqrt(
                self._regress(design, np.zeros(design.shape[::2])).inverse_diagonal[1:] / len(design)
            )
            is_known = ((reach > 0) | (residuals[:, rest] == 0)).all(axis=0)
            is_within[rest] = is_known & ((residuals[:, rest] * reach).sum(axis=0) < _CLEARLY_WITHIN)
        return np.asarray(is_within)

    def is_sharp(self, goal: float, l2: float) -> NDArray[np.bool_]:
        """Whether the relations hold so closely that it does not matter which features were skipped."""
        swept = self.swept
        if l2:  # a penalised fit kept them all, so their remainders must be too small to have had any effect
            sizes = np.maximum((self._relations**2).sum(axis=0), 1)
            return np.asarray((self._residuals**2 / sizes).sum(axis=0) <= _SLACK * goal * l2)
        sizes = np.sqrt((self._vectors**2 * swept.variance[:-1, None]).sum(axis=0))
        return np.asarray((self._is_constant | (self._residuals <= _SLACK * goal * sizes)).all(axis=0))

    def unidentified(self) -> NDArray[np.bool_]:
        """Which entries of θ could change without changing any prediction."""
        return np.vstack([(abs(self._levels) > self._lengths).any(axis=0), self._relations.any(axis=1)])

    def smallest(self, theta: Floats, goal: float) -> tuple[Floats, NDArray[np.bool_]]:
        """θ less its part in the null space, and whether that kept enough digits."""
        projection = self._regress(self._relations, theta[1:])
        amounts = projection.theta[1:]
        terms = self._relations * amounts
        smallest = np.vstack([theta[0] + (self._levels * amounts).sum(axis=0), theta[1:] - terms.sum(axis=1)])
        error = EPS + projection.rounding * projection.condition()
        error *= self.swept.size(abs(terms).sum(axis=1))
        is_accurate = error <= _SLACK * goal * self.swept.size(smallest[1:]) + EPS * self.swept.deviation[-1]
        return smallest, is_accurate & (projection.kept != self.swept.kept).all(axis=0)

    def _regress(self, design: Floats, target: Floats) -> Swept:
        """Least squares without an intercept, for a stack of square problems."""
        n, count = target.shape
        rows = Rows(design.transpose(2, 0, 1).reshape(-1, n), target.T.reshape(-1, 1))
        table = summarise_ranges(self._passes, rows, n * np.arange(count + 1))
        return Swept(self._passes.eliminate(table, np.arange(count), keeping_all(n, 0.0, False)))
