"""The fitted model."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gdaccel.core.encoding import Encoding
from gdaccel.core.history import History
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.rows import Floats
from gdaccel.inputs.matching import matched_by_name, matched_features
from gdaccel.inputs.opening import open_source
from gdaccel.results.loss_surface import LossSurface
from gdaccel.results.prediction import Predictor
from gdaccel.results.shapes import UserShapes
from gdaccel.results.statistics import Statistics
from gdaccel.results.storage.model_file import write_model
from gdaccel.results.storage.writing import PathLike

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from gdaccel.core.protocols import Backend
    from gdaccel.results.summary import Summary


@public
@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Versioned):
    """A fitted model. It holds only host data, so it pickles and loads on a machine with no GPU.

    Attributes
    ----------
    theta : [intercept, coef], or just `coef` without an intercept; with an axis of k for 2-D y
    loss : J at `theta`
    converged : whether the tolerance was met; None if there was none
    rank : of the centred features; None for descent
    history : `.epochs`, `.loss` and `.theta` at the start and after each epoch
    backend : the name of the backend that ran the fit
    feature_names : the frame's columns, or None
    """

    theta: Floats
    loss: Any
    converged: bool | None
    rank: int | None
    history: History = field(repr=False)
    backend: str
    feature_names: tuple[str, ...] | None
    fit_intercept: bool
    l2: Any
    _target_names: tuple[str, ...] | None = field(default=None, repr=False)
    _statistics: Statistics | None = field(default=None, repr=False)
    _sketch: LossSurface | None = field(default=None, repr=False)
    _encoding: Encoding | None = field(default=None, repr=False)
    _intercept_low: Floats | None = field(default=None, repr=False)

    @property
    def coef(self) -> Floats:
        return self.theta[1:] if self.fit_intercept else self.theta

    @property
    def intercept(self) -> Any:
        return self._shapes.per_target(self._full_theta[0])

    @property
    def epochs(self) -> int:
        return int(self.history.epochs[-1])

    def predict(self, X: Any) -> Any:
        """Xβ + b, in X's own library and on its device. Frames are matched by column name."""
        return self._predictor.predict(self._matched(X)[0])

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """R², averaged over the targets. Frames of features and of targets are matched by column name."""
        source = open_source(*self._matched(X, y), sample_weight, "auto")
        return float(np.mean(self._predictor.r_squared(source)))

    def summary(
        self,
        X: Any = None,
        y: Any = None,
        *,
        cov: str = "classical",
        groups: Any = None,
        sample_weight: Any = None,
        backend: "str | Backend" = "auto",
    ) -> "Summary":
        """Standard errors, t, p, intervals, R² and F. It prints as a table.

        Parameters
        ----------
        X, y, sample_weight
            The data of the fit. Classical errors of a normal-equation fit need none.
        cov
            "classical", "HC0" to "HC3", or "cluster".
        groups : (m,)
            Each row's cluster; for a scan, a column's name.
        backend
            What reads the data, as for `solve`.
        """
        from gdaccel.results.inference import summarise

        return summarise(self, X, y, cov, groups, sample_weight, backend)

    def plot(self, X: Any = None, y: Any = None) -> "Figure":
        """The loss curve and, for one feature, the path over J's contours and the line through X and y."""
        from gdaccel.results.comparing import plot

        return plot({"fit": self}, X, y)

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, whole or not at all, for `gdaccel.load`. Floats survive exactly."""
        write_model(self, path)

    def _matched(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """With the model's columns, in its order."""
        features = matched_features(X, self.feature_names, self._encoding, self._target_names)
        return features, matched_by_name(y, self._target_names, "y")

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self._full_theta, self.theta.ndim == 1, self._intercept_low)

    @property
    def _shapes(self) -> UserShapes:
        return UserShapes(self.fit_intercept, self.theta.ndim == 1)

    @property
    def _full_theta(self) -> Floats:
        return self._shapes.to_solver(self.theta)
