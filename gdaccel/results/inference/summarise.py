"""Decides what a fit's summary can say, and reads the rows only if it must."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gdaccel.core.encoding import listing
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_choice
from gdaccel.core.sums import FLOAT32_ROUNDING
from gdaccel.inputs.clusterings import open_clusterings
from gdaccel.inputs.opening import open_source
from gdaccel.results.inference import notes
from gdaccel.results.inference.covariance import FactoredCovariance
from gdaccel.results.inference.estimate import Estimate
from gdaccel.results.inference.identification import Identification
from gdaccel.results.inference.robust import robust_errors
from gdaccel.results.inference.sandwich import LEVERAGE_POWERS, Sandwich
from gdaccel.results.inference.statistics import Statistics
from gdaccel.results.inference.summary import Summary
from gdaccel.solvers.descent.stochastic import SGD
from gdaccel.solvers.direct.normal import exact_fit
from gdaccel.solvers.moments.measure import measure_variances
from gdaccel.solvers.problem import Problem
from gdaccel.sources.labelled import Labelled

COVARIANCES = ("classical", *LEVERAGE_POWERS, "cluster")
# With more, the covariance would cost far more than the fit did.
_MOST_SEARCHED_FEATURES = 4096


def summarise(
    fit: Estimate, X: Any, y: Any, cov: str, groups: Any, sample_weight: Any, backend: str | Backend
) -> Summary:
    require_choice("cov", cov, COVARIANCES)
    if (cov == "cluster") != (groups is not None):
        raise ValueError('cov="cluster" and groups go together: give both or neither')
    if X is None and not (y is None and sample_weight is None):
        raise TypeError("X is required with y or sample_weight")
    source, clusterings = None, []
    if X is not None:
        clusterings = [] if groups is None else open_clusterings(X, y, sample_weight, backend, groups)
        source = clusterings[0].source if clusterings else open_source(X, y, sample_weight, backend)
        _require_same_shape(fit, source)
    with np.errstate(all="ignore"):
        if not (fit.is_penalised or fit.converged is False):
            return _infer(fit, source, cov, clusterings)
        # A working set or a sketch leaves no covariance in which a constant could have been found.
        if source is not None and (fit.statistics is None or not fit.statistics.has_constant):
            fit = _with_moments(fit, source)
        return _without_errors(fit, cov, notes.PENALISED if fit.is_penalised else notes.UNCONVERGED)


def _require_same_shape(fit: Estimate, source: Source) -> None:
    schema, statistics = source.schema, fit.statistics
    fit.predictor.require_columns(source)
    if statistics is None:
        return
    if statistics.weighted != schema.weighted:
        raise ValueError(
            "this fit was weighted, so its summary needs the same sample_weight with X and y"
            if statistics.weighted
            else "this fit was not weighted, so its summary takes no sample_weight"
        )
    if not schema.weighted and source.size not in (None, statistics.rows):
        raise ValueError(f"X has {source.size:,} rows, but the model was fitted to {statistics.rows:,}")


def _lacks_statistics(fit: Estimate) -> bool:
    """Without the features' means, a constant among them cannot be found."""
    return fit.statistics is None or (fit.statistics.true_mean is None and not fit.fit_intercept)


def _with_moments(fit: Estimate, source: Source) -> Estimate:
    """Enough for R². Only the search for a constant among the features needs their covariance."""
    problem = Problem.unpenalised(source, fit.fit_intercept)
    is_searched = not fit.fit_intercept and problem.features <= _MOST_SEARCHED_FEATURES
    moments = problem.moments if is_searched else measure_variances(source, fit.fit_intercept)
    fit = replace(fit, statistics=Statistics.of_moments(problem, moments))
    fit.require_same_data(fit.predictor.mean_square(source, fit.measured.mean))
    return fit


def _infer(fit: Estimate, source: Source | None, cov: str, clusterings: Sequence[Labelled]) -> Summary:
    descended = fit.statistics is None
    if source is None and (descended or cov != "classical"):
        subject = "the standard errors of a descent fit" if cov == "classical" else f"{cov} standard errors"
        raise ValueError(f"{subject} need the data: pass the X and y that the model was fitted to")
    if source is None or not (_lacks_statistics(fit) or fit.measured.is_rough):
        return _with_errors(fit, source, cov, clusterings)

    problem = Problem.unpenalised(source, fit.fit_intercept, allows_rough=False)
    exact = exact_fit(problem)
    fit = replace(fit, statistics=Statistics.of(problem, problem.factorisation))
    fit.require_same_data(
        fit.predictor.mean_square(source, fit.measured.mean) if descended else 2 * exact.loss
    )
    allowed = SGD.excess_allowed * exact.loss + 1e-20 * fit.measured.target_variance
    if fit.converged is None and np.any(fit.loss - exact.loss > allowed):
        return _without_errors(fit, cov, notes.UNCONVERGED)
    optimum = replace(fit, predictor=fit.predictor._replace(theta=exact.theta), loss=exact.loss)
    summary, theta = _with_errors(optimum, source, cov, clusterings), fit.shapes.to_user(fit.theta)
    if descended:
        return replace(summary, theta=theta, notes=(*summary.notes, notes.DESCENT))
    return replace(summary, theta=theta, optimum=theta)


def _without_errors(fit: Estimate, cov: str, reason: str) -> Summary:
    """The estimates, and how well they fit."""
    shapes, statistics, unknown = fit.shapes, fit.statistics, np.full(len(fit.loss), np.nan)
    variance, theta = unknown if statistics is None else statistics.target_variance, shapes.to_user(fit.theta)
    return Summary(
        names=("intercept", *fit.names) if fit.fit_intercept else fit.names,
        theta=theta,
        optimum=theta,
        std_error=np.full(theta.shape, np.nan),
        identified=None,
        cov=cov,
        rows=None if statistics is None else statistics.rows,
        clusters=None,
        df_model=np.nan,
        df_residual=np.nan,
        centred=fit.fit_intercept if statistics is None else statistics.has_constant,
        r_squared=shapes.per_target(np.where(variance > 0, 1 - fit.mean_square / variance, np.nan)),
        adj_r_squared=shapes.per_target(unknown),
        residual_std=shapes.per_target(unknown),
        f=shapes.per_target(unknown),
        notes=(reason,),
        _target_names=fit.target_names,
        _encoding=fit.encoding,
    )


def _with_errors(fit: Estimate, source: Source | None, cov: str, clusterings: Sequence[Labelled]) -> Summary:
    """For a fit at the optimum, with its statistics."""
    statistics, shapes, freedom = fit.measured, fit.shapes, fit.df_residual
    plain = _without_errors(fit, cov, notes.NO_FREEDOM)
    if not freedom:
        return plain
    identification, is_exact = Identification(statistics), fit.is_exact
    known, slopes = identification.identified, statistics.rows - freedom - statistics.has_constant
    unexplained, explained = fit.mean_square, _explained_variance(fit, identification)
    sandwich, middles, found = None, None, list[str]()
    if cov == "classical":
        middles = unexplained / freedom
        variance = _inverse_hessian_diagonal(identification)[:, None] * middles
        f = explained / (slopes or np.nan) / middles
    else:
        assert source is not None
        sandwich = Sandwich(fit, source, cov, clusterings)
        variance, f, middles, found = robust_errors(sandwich, identification.whitened(fit.theta[1:]), known)
    variance[:, is_exact], f[is_exact] = 0, np.nan
    variance[~known] = np.nan
    left = np.where(statistics.target_variance > 0, unexplained / (explained + unexplained), np.nan)
    clusters = sandwich.clusters[:2] if sandwich else []
    return replace(
        plain,
        std_error=shapes.to_user(np.sqrt(variance)),
        identified=known[1 - fit.fit_intercept :],
        clusters=clusters[0] if len(clusters) == 1 else tuple(clusters) or None,
        df_model=slopes,
        df_residual=freedom,
        r_squared=shapes.per_target(1 - left),
        adj_r_squared=shapes.per_target(1 - left * (slopes + freedom) / freedom),
        residual_std=shapes.per_target(np.sqrt(unexplained * statistics.rows / freedom) * ~is_exact),
        f=shapes.per_target(f),
        notes=(*_remarks(fit), *found, *[notes.UNIDENTIFIED] * (not known.all())),
        _relative_error=statistics.rounding * statistics.is_rough,
        _factors=FactoredCovariance(statistics, fit.fit_intercept, middles),
        _sandwich=sandwich if middles is None else None,
    )


def _inverse_hessian_diagonal(identification: Identification) -> Floats:
    statistics = identification.statistics
    centre = statistics.mean @ statistics.basis
    return np.concatenate([[1 + centre @ centre], identification.lengths**2])


def _explained_variance(fit: Estimate, identification: Identification) -> Floats:
    statistics = fit.measured
    explained = np.maximum(statistics.target_variance - fit.mean_square, 0)
    if not statistics.is_rough or statistics.has_constant != fit.fit_intercept:
        return explained
    # y's variance is rough too, so that difference is mostly rounding when little is explained.
    fitted = (identification.whitened(fit.theta[1:]) ** 2).sum(axis=0)
    is_closer = statistics.rounding * fitted < FLOAT32_ROUNDING * statistics.target_variance
    return np.where(is_closer, fitted, explained)


def _remarks(fit: Estimate) -> list[str]:
    remarks = [notes.ROUGH.format(error=fit.measured.rounding)] if fit.measured.is_rough else []
    if len(exact := fit.is_exact.nonzero()[0]):
        names = [fit.target_names[j] if fit.target_names else str(j) for j in exact]
        remarks.append(
            notes.EXACT_FIT.format(of="" if len(fit.loss) == 1 else f" of target {listing(names)}")
        )
    return remarks
