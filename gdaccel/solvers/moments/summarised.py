"""An R factor as a source, so that the solvers can fit rows that are no longer there to read."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from gdaccel.backends import get_backend
from gdaccel.core.faults import SMALLEST_MAGNITUDE, refuse_tiny_column
from gdaccel.core.protocols import Backend, Schema
from gdaccel.core.rows import Floats, Rows
from gdaccel.core.sums import S, Slope
from gdaccel.solvers.moments.moments import Moments


@dataclass(frozen=True, eq=False)
class SummarisedSource:
    """It offers the moments and the gradient passes, which is all that a direct solver asks for."""

    schema: Schema
    factor: Moments
    backend_name: str  # of the backend that read the rows

    @property
    def backend(self) -> Any:
        return _FactorPasses(self.factor, self.backend_name)

    @property
    def size(self) -> int:
        return self.factor.rows

    def moments(self, centred: bool) -> Moments:
        if centred and not self.factor.centred:
            raise ValueError(
                "some of these rows were summarised by a fit with no intercept, which keeps no means; "
                "use fit_intercept=False, or fit them again"
            )
        moments = self.factor if centred else self.factor.about_zero()
        assert moments.root is not None
        nonzero = moments.root.any(axis=0) | (moments.mean != 0)
        if len(tiny := np.flatnonzero((moments.magnitude < SMALLEST_MAGNITUDE) & nonzero)):
            refuse_tiny_column(self.schema, int(tiny[0]))
        return moments

    def sum(self, reduce: Callable[[Backend, Rows], S]) -> S:
        return reduce(self.backend, Rows(self.factor.feature_root, self.factor.target_root))

    def sample(self, *_: Any) -> NoReturn:
        raise TypeError("this needs the rows themselves, and an Accumulator keeps only their summary")

    fold = sample

    def resident(self, *, random_access: bool) -> "SummarisedSource":
        return self


@dataclass(frozen=True, eq=False)
class _FactorPasses:
    factor: Moments
    name: str
    autodiff = False
    on_cpu, algebra = True, None

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self._through(get_backend("numpy").gradients, rows, shift, theta)

    def gradients(self, rows: Rows, shift: Floats, thetas: Floats, *, loss_only: bool = False) -> Slope:
        return self.gradient(rows, shift, thetas)

    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        return self._through(get_backend("numpy").doubled_gradient, rows, shift, theta)

    extended_gradient = doubled_gradient

    def _through(self, run: Callable[..., Slope], rows: Rows, shift: Floats, theta: Floats) -> Slope:
        """The factor's rows are centred and have no intercept, which meets the data only at the mean."""
        factor, n, beta = self.factor, self.factor.features, theta[1:]
        zeros, count = np.zeros_like(theta[:1]), theta.shape[1] // rows.Y.shape[1]
        sums = run(rows, np.zeros(n), np.concatenate([zeros, beta]))
        offset = (factor.mean[:n] - shift) + factor.mean_low[:n]
        high, low = np.tile(factor.mean[n:], count), np.tile(factor.mean_low[n:], count)
        miss = (theta[0] - high) + (offset @ beta - low)
        products = np.append(1.0, offset)[:, None] * miss
        products[1:] += sums.products[1:] + sums.low[1:]
        tally, squares = np.array([factor.weight, factor.rows, 0]), sums.squares + miss**2
        return Slope(tally, factor.weight * squares, factor.weight * products, np.zeros_like(theta))
