"""The penalty on β. The intercept is never penalised."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdaccel.core.rows import Floats


@dataclass(frozen=True, eq=False)
class Penalty:
    """(l2 / 2) ‖β‖², for each target. β is (..., n, k)."""

    l2: Floats  # (k,)

    @classmethod
    def none(cls, targets: int) -> "Penalty":
        return cls(np.zeros(targets))

    @cached_property
    def is_active(self) -> bool:
        return any(self.l2.tolist())

    def value(self, beta: Floats) -> Floats:
        return np.asarray((self.gradient(beta) * beta).sum(axis=-2) / 2)

    def gradient(self, beta: Floats) -> Floats:
        return self.l2 * beta

    def hessian_diagonal(self, features: int) -> Floats:
        """Shaped as θ. SGD applies it as a weight decay."""
        diagonal = np.zeros((features + 1, len(self.l2)))
        diagonal[1:] = self.l2
        return diagonal
