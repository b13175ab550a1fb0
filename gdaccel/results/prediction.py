"""Applies a fitted θ to new rows."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from gdaccel.backends.integers import LongColumns
from gdaccel.core import doubled
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Array, Floats, is_float32
from gdaccel.inputs.mapping import map_rows
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.problem import Problem, moved
from gdaccel.sources.columns import targets_only


class Predictor(NamedTuple):
    theta: Floats  # (n + 1, k)
    flat_target: bool
    intercept_low: Floats | None = None  # what rounding took from an intercept beside values past 2⁵³
    float32_target: bool = False

    def predict(self, X: Any) -> Any:
        return map_rows(self.rounded, X, () if self.flat_target else self.theta.shape[1:])

    def rounded(self, backend: Backend, X: Array) -> Array:
        """`on_block`, in float32 if X is and y was."""
        return self.on_block(backend, X, float32=self.float32_target and is_float32(X))

    def on_block(self, backend: Backend, X: Array, *, float32: bool = False) -> Array:
        self.require_features(X.shape[1])
        theta = self.theta
        with np.errstate(all="ignore"):
            if isinstance(X, LongColumns):
                shift = np.nan_to_num(np.asarray(X[:1])[0], posinf=0, neginf=0)
                X, theta = X.minus(shift), self.theta_at(shift)
            result = backend.predict_float32(X, theta) if float32 else backend.predict(X, theta)
        if not self.flat_target:
            return result
        with backend.scope():
            return result[:, 0]

    def theta_at(self, shift: Floats) -> Floats:
        """With the prediction at x = shift for its intercept."""
        if self.intercept_low is None:
            return moved(self.theta, shift)
        return np.concatenate([[self._prediction_at(shift)[0]], self.theta[1:]])

    def _prediction_at(self, shift: Floats) -> tuple[Floats, Floats]:
        """The nearest float64 values, and what is left."""
        high, low = doubled.dot(np, np.append(1.0, shift)[:, None], self.theta)
        return doubled.two_sum(high, low + self.intercept_low)

    def mean_square(self, source: Source, shift: Floats) -> Floats:
        """Of the residuals, for each target."""
        is_plain = self.intercept_low is None
        point = Problem.unpenalised(source).checked(self.theta_at(shift), shift, loss_only=is_plain)
        if is_plain:
            return 2 * point.loss
        return point.mean_square_raised_by(self._prediction_at(shift)[1])

    def r_squared(self, source: Source) -> Floats:
        self.require_columns(source)
        shift = np.zeros(source.schema.features)
        if self.intercept_low is not None:
            shift = np.nan_to_num(np.asarray(source.sample(1).X, np.float64)[0], posinf=0, neginf=0)
        with np.errstate(all="ignore"):
            mean_square = self.mean_square(source, shift)
            targets = measure_variances(targets_only(source), centred=True)
            if targets.rows < 2:
                warnings.warn("R² is not defined for fewer than two rows, so the score is NaN", stacklevel=3)
            return targets.r_squared(mean_square)

    def require_columns(self, source: Source) -> None:
        self.require_features(source.schema.features)
        if (k := source.schema.targets) != self.theta.shape[1]:
            raise ValueError(f"y has {k} columns, but the model was fitted to {self.theta.shape[1]}")

    def require_features(self, count: int) -> None:
        if count != len(self.theta) - 1:
            hint = "; a single row is written [[x0, x1, ...]]" if count == 1 else ""
            raise ValueError(
                f"X has {count} columns, but the model was fitted to {len(self.theta) - 1}{hint}"
            )
