"""Converts between the user's shapes and the solvers', which always have an intercept and a target axis."""

from typing import Any, NamedTuple

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats


class UserShapes(NamedTuple):
    fit_intercept: bool
    flat_target: bool

    def shape(self, features: int, targets: int) -> tuple[int, ...]:
        rows = features + self.fit_intercept
        return (rows,) if self.flat_target else (rows, targets)

    def to_solver(self, theta: Floats) -> Floats:
        theta = theta[:, None] if self.flat_target else theta
        return theta if self.fit_intercept else np.concatenate([np.zeros((1, theta.shape[1])), theta])

    def to_user(self, theta: Floats) -> Floats:
        theta = theta if self.fit_intercept else theta[..., 1:, :]
        return theta[..., 0] if self.flat_target else theta

    def per_target(self, values: Floats) -> Any:
        return float(values[0]) if self.flat_target else values

    def history(self, history: History) -> History:
        loss = history.loss[:, 0] if self.flat_target else history.loss
        return History(history.epochs, loss, self.to_user(history.theta))
