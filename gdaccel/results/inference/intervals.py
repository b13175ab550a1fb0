"""Classical intervals for the mean of y, or for a new y, at new rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import special

from gdaccel.core import doubled
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, Floats, is_on_host, spans
from gdaccel.core.settings import require_choice, require_number
from gdaccel.inputs.mapping import map_rows
from gdaccel.results.inference import notes
from gdaccel.results.inference.estimate import Estimate
from gdaccel.results.inference.identification import MARGIN, Identification
from gdaccel.results.prediction import Predictor
from gdaccel.solvers.moments.moments import EPS

_BLOCK_VALUES = 1 << 19
# A row may break a dependence among the features by this share of their deviations.
_SLACK = 1e-4


def t_quantile(level: float, freedom: float) -> float:
    """Of Student's t, for a two-sided interval."""
    require_number("level", level)
    if level >= 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")
    return float(-special.stdtrit(freedom, (1 - level) / 2))


def predict_interval(fit: Estimate, X: Any, level: float, kind: str) -> Any:
    require_choice("kind", kind, ("prediction", "mean"))
    if fit.statistics is None and not fit.is_penalised:
        raise ValueError('intervals need the factor that the normal equation keeps; fit with solver="normal"')
    if fit.is_penalised or not fit.df_residual:
        reason = notes.PENALISED if fit.is_penalised else notes.NO_FREEDOM
        raise ValueError(reason.replace("No standard errors", "this fit has no intervals"))
    statistics, k = fit.measured, len(fit.loss)
    directions, rounding, slack = _directions(Identification(statistics))
    high, low = -statistics.mean @ directions, 0.0
    if fit.predictor.intercept_low is not None:  # features past 2⁵³
        high, low = doubled.dot(np, -statistics.mean[:, None], directions)
    limits = _Limits(
        fit.predictor,
        Predictor(np.concatenate([[high], directions]), False, low - statistics.mean_low @ directions),
        rounding,
        slack,
        least_variance=fit.fit_intercept + statistics.rows * (kind == "prediction"),
        scale=t_quantile(level, fit.df_residual) * np.sqrt(fit.mean_square / fit.df_residual),
    )
    if fit.shapes.flat_target:
        return map_rows(limits.on_block, X, (2,), ("lower", "upper"))
    names = [f"{target}_{side}" for target in fit.target_names or range(k) for side in ("lower", "upper")]
    return map_rows(limits.on_block, X, (k, 2), names)


def _directions(identification: Identification) -> tuple[Floats, Floats, Floats]:
    """The whitening directions, then those in which the fitted rows do not vary; and two limits on those."""
    statistics, constant = identification.statistics, np.flatnonzero(identification.constant)
    fixed = np.zeros((len(statistics.mean), len(constant)))
    fixed[constant, range(len(constant))] = 1
    fixed = np.hstack([identification.null_space, fixed])
    # Each of these two is near a varying feature's deviation, or else above it.
    deviation = np.minimum(
        1 / np.where(identification.constant, np.inf, identification.lengths), statistics.noise / EPS
    )
    slack = _SLACK * np.linalg.norm(deviation[:, None] * fixed, axis=0)
    return np.hstack([statistics.basis, fixed]), MARGIN * statistics.noise @ abs(fixed), slack


class _Limits(NamedTuple):
    predictor: Predictor
    coordinates: Predictor  # of a row: its whitened features, then its departures from each dependence
    rounding: Floats  # of each departure, for a row near the mean
    slack: Floats
    least_variance: int  # at the mean, in units of σ² / rows
    scale: Floats  # t · σ / √rows: (k,)

    def on_block(self, backend: Backend, X: Array) -> Array:
        fitted = backend.to_host(self.predictor.rounded(backend, X))
        distances, (n, width) = np.empty(X.shape[0]), self.coordinates.theta.shape
        with np.errstate(all="ignore"), backend.scope():
            for span in spans(0, len(distances), max(_BLOCK_VALUES // (n + width), min(n, width))):
                distances[span] = self._squared_distances(backend, X[span])
            reach = np.sqrt(self.least_variance + distances)[:, None, None] * np.outer(self.scale, [-1, 1])
            limits = (fitted[..., None] + (reach[:, 0] if fitted.ndim == 1 else reach)).astype(fitted.dtype)
        return limits if is_on_host(X) else backend.to_device(limits)

    def _squared_distances(self, backend: Backend, X: Array) -> Floats:
        """Mahalanobis, from the fitted rows. NaN for a row whose prediction the data does not determine."""
        coordinates = self.coordinates.on_block(backend, X)
        rank = coordinates.shape[1] - len(self.slack)
        distances = backend.to_host((coordinates[:, :rank] ** 2).sum(axis=1))
        if not len(self.slack):
            return distances
        allowed = np.outer(1 + np.sqrt(distances), self.rounding) + self.slack
        return np.where(
            (abs(backend.to_host(coordinates[:, rank:])) > allowed).any(axis=1), np.nan, distances
        )
