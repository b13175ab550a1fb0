"""scikit-learn's rule for stopping SGD."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gdaccel.core.rows import Floats


@dataclass
class StallRule:
    """A callback that stops after `patience` epochs in a row fail to lower the least error by `tol`."""

    error_of: Callable[[Floats, float], float]  # from θ and J
    tol: float
    patience: int
    least: float = np.inf
    stalls: int = 0

    def __call__(self, epoch: int, theta: Floats, loss: float) -> bool:
        error = self.error_of(theta, loss)
        self.stalls = self.stalls + 1 if self.least - error < self.tol else 0
        self.least = min(self.least, error)
        return self.is_met

    @property
    def is_met(self) -> bool:
        return self.stalls >= self.patience
