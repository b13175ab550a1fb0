"""The covariance of θ, kept as its factors until it is asked for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gdaccel.core.memory import require_bytes
from gdaccel.core.pickling import tagged
from gdaccel.core.rows import Floats
from gdaccel.results.inference.sandwich import Sandwich
from gdaccel.results.inference.statistics import Statistics


@tagged
@dataclass(frozen=True, eq=False)
class FactoredCovariance:
    """B · middle · Bᵀ for each target, where B turns whitened coefficients into θ."""

    statistics: Statistics
    fit_intercept: bool
    # (k,) for classical errors, and otherwise (k, d, d). None where that would take too much memory.
    middles: Floats | None

    def matrices(self, sandwich: Sandwich | None) -> Floats:
        """(len(θ), len(θ), k). The sandwich measures again the middles that were not kept."""
        basis = self.statistics.whitening_at(0.0, self.fit_intercept)[1 - self.fit_intercept :]
        size, k = len(basis), len(self.statistics.target_variance)
        require_bytes(8 * size * size * k, f"{k:,} covariance matrices of {size:,} × {size:,}")
        if self.middles is not None and self.middles.ndim == 1:
            return np.multiply.outer(basis @ basis.T, self.middles)
        result = np.empty((k, size, size))
        for matrix, middle in zip(result, self._each_middle(sandwich), strict=True):
            product = basis @ middle @ basis.T
            matrix[:] = (product + product.T) / 2
        return np.moveaxis(result, 0, -1)

    def _each_middle(self, sandwich: Sandwich | None) -> Iterator[Floats]:
        if self.middles is not None:
            return iter(self.middles)
        if sandwich is None:
            raise ValueError(
                "the robust covariances of this many targets are computed from the data, which a pickled "
                "or copied summary does not hold; call summary(X, y, ...) again"
            )
        return (middle for targets in sandwich.batches() for middle in sandwich.middles(targets))
