"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from gdaccel.core.encoding import Encoding
from gdaccel.core.history import History
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Floats
from gdaccel.inputs.matching import matched_by_name, matched_features
from gdaccel.inputs.opening import open_source
from gdaccel.results.inference.estimate import Estimate
from gdaccel.results.inference.intervals import predict_interval
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.inference.summarise import summarise
from gdaccel.results.inference.summary import Summary
from gdaccel.results.plots.loss_surface import LossSurface
from gdaccel.results.plots.run import Run
from gdaccel.results.prediction import Predictor
from gdaccel.results.shapes import UserShapes
from gdaccel.results.storage.model_file import write_model
from gdaccel.results.storage.writing import PathLike
from gdaccel.solvers.penalty import Penalty

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTTED_ROWS = 1000


@public
@dataclass(frozen=True, eq=False, kw_only=True)
class Solution(Versioned):
    """A fitted model. It holds only host data, so it pickles and loads on a machine with no GPU.

    Attributes
    ----------
    theta : [intercept, coef], or just `coef` without an intercept; with an axis of k for 2-D y
    loss : J at `theta`
    converged : whether the tolerance was met; None if there was none
    rank : of the centred features; None for descent, and with `l1` or `bounds`
    history : `.epochs`, `.loss` and `.theta` at the start and after each epoch
    backend : the name of the backend that ran the fit
    feature_names : the frame's columns, or None
    l2, l1, bounds : as given to the fit; `bounds` is None if nothing was bounded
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
    l1: Any = 0.0
    bounds: tuple[Any, Any] | None = None
    _target_names: tuple[str, ...] | None = field(default=None, repr=False)
    _statistics: Statistics | None = field(default=None, repr=False)
    _sketch: LossSurface | None = field(default=None, repr=False)  # as the saved format names it
    _encoding: Encoding | None = field(default=None, repr=False)
    _intercept_low: Floats | None = field(default=None, repr=False)
    _float32_target: bool = field(default=False, repr=False)
    _gradient: Floats | None = field(default=None, repr=False)  # as `Fit`'s, for a duality gap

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
        """Xβ + b, in X's own library and on its device. Frames are matched by column name.

        It is computed in float64, and rounded to float32 if X is float32 and the fitted y was.
        """
        return self._predictor.predict(self._matched(X)[0])

    def predict_interval(self, X: Any, level: float = 0.95, kind: str = "prediction") -> Any:
        """Classical lower and upper limits for each row, along a last axis of 2, in X's own library.

        Parameters
        ----------
        level
            The share of intervals that should hold the true value.
        kind
            "prediction", for a new y of average weight; or "mean", for its expected value.
        """
        return predict_interval(self._estimate, self._matched(X)[0], level, kind)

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
        backend: str | Backend = "auto",
    ) -> Summary:
        """Standard errors, t, p, intervals, R² and F. It prints as a table.

        Parameters
        ----------
        X, y, sample_weight
            The data of the fit. Classical errors of a normal-equation fit need none.
        cov
            "classical", "HC0" to "HC3", or "cluster".
        groups : (m,), or a pair of those
            Each row's cluster; for a scan, a column's name. A pair clusters two ways.
        backend
            What reads the data, as for `solve`.
        """
        X, y = (None, y) if X is None else self._matched(X, y)
        return summarise(self._estimate, X, y, cov, groups, sample_weight, backend)

    def plot(self, X: Any = None, y: Any = None) -> "Figure":
        """The loss curve and, for one feature, the path over J's contours and the line through X and y."""
        return plot_solutions({"fit": self}, X, y)

    def save(self, path: PathLike) -> None:
        """Writes the model as JSON, whole or not at all, for `gdaccel.load`. Floats survive exactly."""
        write_model(self, path)

    def _matched(self, X: Any, y: Any = None) -> tuple[Any, Any]:
        """With the model's columns, in its order."""
        features = matched_features(X, self.feature_names, self._encoding, self._target_names)
        return features, matched_by_name(y, self._target_names, "y")

    def _run(self, label: str) -> Run:
        path, intervals = self.history.theta.reshape(len(self.history.epochs), len(self.theta), -1), None
        path = path[:, :, 0] if self.fit_intercept else np.pad(path[:, :, 0], ((0, 0), (1, 0)))
        if self._statistics is not None and self._sketch is None:
            intervals = self.summary().conf_int().reshape(len(self.theta), -1, 2)[-len(self.coef) :, 0]
        return Run(
            label=label,
            epochs=self.history.epochs,
            path=path,
            loss=self.history.loss.reshape(len(path), -1).sum(axis=1),
            fit_intercept=self.fit_intercept,
            penalty=self._penalty.of_target(0),
            feature_names=self.feature_names,
            surface=self._sketch,
            intervals=intervals,
        )

    def _points(self, X: Any, y: Any) -> tuple[Floats, Floats]:
        """A sample of the data, to draw."""
        source = open_source(*self._matched(X, y), None, "auto")
        self._predictor.require_features(source.schema.features)
        if source.schema.features > 1:
            raise ValueError("the data can be drawn only for a fit with one feature; leave out X and y")
        sample = source.sample(_PLOTTED_ROWS)
        return np.asarray(sample.X, np.float64)[:, 0], np.asarray(sample.Y, np.float64)[:, 0]

    @property
    def _estimate(self) -> Estimate:
        predictor, penalty = self._predictor, self._penalty
        return Estimate(
            predictor=predictor,
            shapes=self._shapes,
            names=self.feature_names or tuple(f"x{j}" for j in range(len(self.coef))),
            target_names=self._target_names,
            encoding=self._encoding,
            loss=np.atleast_1d(self.loss),
            penalty=penalty.value(predictor.theta[1:]),
            is_penalised=penalty.is_active,
            converged=self.converged,
            statistics=self._statistics,
        )

    @property
    def _penalty(self) -> Penalty:
        return Penalty.stated(self.l2, self.l1, self.bounds)

    @property
    def _predictor(self) -> Predictor:
        return Predictor(self._full_theta, self.theta.ndim == 1, self._intercept_low, self._float32_target)

    @property
    def _shapes(self) -> UserShapes:
        return UserShapes(self.fit_intercept, self.theta.ndim == 1)

    @property
    def _full_theta(self) -> Floats:
        return self._shapes.to_solver(self.theta)


def plot_solutions(fits: Mapping[str, Solution], X: Any, y: Any) -> "Figure":
    """Fits of one problem, by label, with the data if X is given."""
    from gdaccel.results.plots.fits import plot_runs

    points = None if X is None else next(iter(fits.values()))._points(X, y)
    return plot_runs([fit._run(label) for label, fit in fits.items()], points)
