"""Decides what a fit's summary can say, and reads the rows only if it must."""

from dataclasses import replace
from typing import Any

import numpy as np

from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice
from gdaccel.core.sums import FLOAT32_ROUNDING
from gdaccel.inputs.opening import open_labelled, open_source
from gdaccel.results.inference.estimate import Estimate
from gdaccel.results.inference.identification import identified, whitened
from gdaccel.results.inference.sandwich import LEVERAGE_POWERS, measure_sandwich
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.inference.summary import Summary
from gdaccel.solvers.descent.stochastic import SGD
from gdaccel.solvers.direct.normal import exact_fit
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.problem import Problem
from gdaccel.sources.labelled import Labelled

COVARIANCES = ("classical", *LEVERAGE_POWERS, "cluster")

_PENALISED = (
    "No standard errors: a penalty or a bound pulls the coefficients away from least squares, so the usual "
    "errors and tests would be wrong. Fit with l2=0, l1=0 and no bounds to get them."
)
_UNCONVERGED = (
    "No standard errors: descent did not converge to the least-squares solution, which is what they "
    "describe. Run more epochs, or use the normal equation."
)
_NO_FREEDOM = "No standard errors: the data has too few rows for this many coefficients."
_UNIDENTIFIED = (
    "Not identified: these columns are constant or linearly dependent, so other values of their "
    "coefficients fit equally well. Drop the redundant columns to get their standard errors."
)
_SATURATED = (
    "Some coefficients rest on a row with a leverage of 1, whose residual is zero whatever its variance, "
    "so they have no {cov} error."
)
_NO_WALD = (
    "No F test: the {cov} covariance of the slopes is singular, as it is when there are too few clusters "
    "or a coefficient rests on a single cluster or row."
)
_DESCENT = "Descent stops near the least-squares optimum; t, p and the intervals are about the optimum."
_ROUGH = (
    "These standard errors come from float32 products, with a relative error below {error:.0e}. "
    "Pass X and y for full accuracy."
)


def summarise(
    fit: Estimate, X: Any, y: Any, cov: str, groups: Any, sample_weight: Any, backend: str | Backend
) -> Summary:
    require_choice("cov", cov, COVARIANCES)
    if (cov == "cluster") != (groups is not None):
        raise ValueError('cov="cluster" and groups go together: give both or neither')
    if X is None and not (y is None and sample_weight is None):
        raise TypeError("X is required with y or sample_weight")
    source = clustered = None
    if X is not None:
        data = X, y, sample_weight, backend
        clustered = None if groups is None else open_labelled(*data, groups, "groups")
        source = _checked(fit, open_source(*data) if clustered is None else clustered.source)
    with np.errstate(all="ignore"):
        if fit.is_penalised or fit.converged is False:
            return _describe(fit, source, cov, _PENALISED if fit.is_penalised else _UNCONVERGED)
        return _infer(fit, source, cov, clustered)


def _checked(fit: Estimate, source: Source) -> Source:
    schema, statistics = source.schema, fit.statistics
    fit.predictor.require_columns(source)
    if statistics is None:
        return source
    if statistics.weighted != schema.weighted:
        raise ValueError(
            "this fit was weighted, so its summary needs the same sample_weight with X and y"
            if statistics.weighted
            else "this fit was not weighted, so its summary takes no sample_weight"
        )
    if not schema.weighted and source.size not in (None, statistics.rows):
        raise ValueError(f"X has {source.size:,} rows, but the model was fitted to {statistics.rows:,}")
    return source


def _describe(fit: Estimate, source: Source | None, cov: str, reason: str) -> Summary:
    """The estimates and how well they fit, with no errors."""
    shapes, statistics, theta = fit.shapes, fit.statistics, fit.theta
    n, unknown = len(theta) - 1, np.full(theta.shape[1], np.nan)
    rows, variance = (None, unknown) if statistics is None else (statistics.rows, statistics.target_variance)
    unexplained = np.maximum(2 * (fit.loss - fit.penalty), 0)
    if statistics is None and source is not None:
        spread = measure_variances(source, fit.fit_intercept)
        rows, variance = spread.rows, spread.variance[n:]
        measured = fit.predictor.mean_square(source, spread.mean[:n])
        _require_same_data(fit, spread.noise[:n], variance, measured + (2 * fit.loss - unexplained))
    return Summary(
        names=("intercept", *fit.names) if fit.fit_intercept else fit.names,
        theta=shapes.to_user(theta),
        optimum=shapes.to_user(theta),
        std_error=shapes.to_user(np.full(theta.shape, np.nan)),
        identified=None,
        cov=cov,
        rows=rows,
        clusters=None,
        df_model=np.nan,
        df_residual=np.nan,
        r_squared=shapes.per_target(np.where(variance > 0, 1 - unexplained / variance, np.nan)),
        adj_r_squared=shapes.per_target(unknown),
        residual_std=shapes.per_target(unknown),
        f=shapes.per_target(unknown),
        notes=(reason,),
    )


def _infer(fit: Estimate, source: Source | None, cov: str, clustered: Labelled | None) -> Summary:
    statistics = fit.statistics
    if source is None and (statistics is None or cov != "classical"):
        subject = "the standard errors of a descent fit" if cov == "classical" else f"{cov} standard errors"
        raise ValueError(f"{subject} need the data: pass the X and y that the model was fitted to")
    if source is None or (statistics is not None and statistics.rounding < FLOAT32_ROUNDING):
        return _with_errors(fit, source, cov, clustered)

    problem = Problem.unpenalised(source, fit.fit_intercept, allows_rough=False)
    exact, remeasured = exact_fit(problem), Statistics.of(problem, problem.factorisation)
    descended, variance = statistics is None, remeasured.target_variance
    measured = fit.predictor.mean_square(source, remeasured.mean) if descended else 2 * exact.loss
    _require_same_data(fit, remeasured.noise, variance, measured)
    fit = fit._replace(statistics=remeasured)
    if not descended:
        return _with_errors(fit, source, cov, clustered)
    if fit.converged is None and np.any(
        fit.loss - exact.loss > SGD.excess_allowed * exact.loss + 1e-20 * variance
    ):
        return _describe(fit, None, cov, _UNCONVERGED)
    optimum = fit._replace(predictor=fit.predictor._replace(theta=exact.theta), loss=exact.loss)
    summary = _with_errors(optimum, source, cov, clustered)
    return replace(summary, theta=fit.shapes.to_user(fit.theta), notes=(*summary.notes, _DESCENT))


def _with_errors(fit: Estimate, source: Source | None, cov: str, clustered: Labelled | None) -> Summary:
    """For a fit at the optimum, with its statistics."""
    statistics, theta, shapes = fit.statistics, fit.theta, fit.shapes
    assert statistics is not None
    plain, basis = _describe(fit, None, cov, _NO_FREEDOM), statistics.inverse_root
    if basis is None or (freedom := statistics.rows - basis.shape[1] - fit.fit_intercept) < 1:
        return plain
    unexplained = 2 * fit.loss
    explained, notes, clusters = np.maximum(statistics.target_variance - unexplained, 0), [], None
    if statistics.rounding >= FLOAT32_ROUNDING:
        # The difference above would be mostly rounding when little is explained.
        explained = (whitened(basis, theta[1:]) ** 2).sum(axis=0)
        notes.append(_ROUGH.format(error=statistics.rounding))
    known = identified(statistics, basis)
    if cov == "classical":
        variance = _classical_variance(statistics, basis)[:, None] * unexplained / freedom
        f = explained / unexplained * freedom / (basis.shape[1] or np.nan)
    else:
        assert source is not None
        sandwich = measure_sandwich(
            source, statistics, fit.predictor.theta_at(statistics.mean), fit.fit_intercept, cov, clustered
        )
        measured = sandwich.mean_square if sandwich.rows == statistics.rows else np.inf
        _require_same_data(fit, statistics.noise, statistics.target_variance, measured)
        variance, f, clusters = (
            sandwich.variance,
            sandwich.wald(whitened(basis, theta[1:])),
            sandwich.clusters,
        )
        if np.isnan(variance[known]).any():
            notes.append(_SATURATED.format(cov=cov))
        elif basis.shape[1] and np.isnan(f).any():
            notes.append(_NO_WALD.format(cov=cov))
    if not known.all():
        notes.append(_UNIDENTIFIED)
    left = np.where(statistics.target_variance > 0, unexplained / (explained + unexplained), np.nan)
    return replace(
        plain,
        std_error=shapes.to_user(np.where(known[:, None], np.sqrt(variance), np.nan)),
        identified=known[1 - fit.fit_intercept :],
        clusters=clusters,
        df_model=basis.shape[1],
        df_residual=freedom,
        r_squared=shapes.per_target(1 - left),
        adj_r_squared=shapes.per_target(1 - left * (statistics.rows - fit.fit_intercept) / freedom),
        residual_std=shapes.per_target(np.sqrt(unexplained * statistics.rows / freedom)),
        f=shapes.per_target(f),
        notes=tuple(notes),
    )


def _classical_variance(statistics: Statistics, basis: Floats) -> Floats:
    """The diagonal of the inverse Hessian."""
    return np.append(1 + ((statistics.mean @ basis) ** 2).sum(), (basis**2).sum(axis=1))


def _require_same_data(fit: Estimate, noise: Floats, variance: Floats, twice_loss: Any) -> None:
    """The loss on the given rows must be the fit's own, to rounding."""
    theta = abs(fit.theta)
    rounding = 8 * noise @ theta[1:] + 1e-14 * theta[0] + 1e-6 * np.sqrt(variance)
    if np.any(abs(np.sqrt(twice_loss) - np.sqrt(2 * fit.loss)) > rounding + 1e-6 * np.sqrt(2 * fit.loss)):
        raise ValueError(
            "this is not the data that the model was fitted to: its summary needs the same X and y, "
            "and the same sample_weight if the fit was weighted"
        )
