"""The lasso and the elastic net, with penalties that they choose themselves."""

from numbers import Integral
from typing import Any, NamedTuple, Self

import numpy as np

import gdaccel as gd
from gdaccel.api.arguments import host_array, penalty_list
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_count
from gdaccel.estimators import inputs
from gdaccel.estimators.base import bounds_for, model_with
from gdaccel.estimators.inputs import Data
from gdaccel.estimators.lasso import L1Model
from gdaccel.estimators.options import require_share
from gdaccel.estimators.splitting import Splitting, routed, router_for, splitting_of

_FOLDS = 5


class _Validated(NamedTuple):
    """The path of one l1_ratio."""

    alphas: Floats  # falling
    errors: Floats  # mean squares: (alphas, splits)
    fitted: gd.Solution | None = None  # at one of the alphas, if that came free


class _L1ModelCV(L1Model):
    alphas: Any
    eps: float
    cv: Any

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """With metadata routing on, `params` such as `groups` go to the splitter."""
        data, ratios = self._read(X, y, sample_weight), self._ratios()
        data = data._replace(y=inputs.single_target(data.y, "fit each target separately"))
        if is_counted := isinstance(self.alphas, Integral):
            require_count("alphas", self.alphas, 1)
            if not ratios.all():
                raise ValueError(
                    "with l1_ratio=0 no alpha zeroes the coefficients, so list the alphas to try"
                )
        alphas = self.alphas if is_counted else np.sort(penalty_list(self.alphas, "alphas"))[::-1]
        cv = _FOLDS if self.cv is None else self.cv
        splitting = splitting_of(cv, data, routed(self, data.weights, params))
        paths = [self._validated(data, alphas, ratio, splitting) for ratio in ratios]
        errors = np.array([path.errors for path in paths])
        # Every split counts alike, whatever its size.
        which, index = np.unravel_index(errors.mean(axis=2).argmin(), errors.shape[:2])
        alpha, ratio, solution = paths[which].alphas[index], ratios[which], paths[which].fitted
        penalty = self._penalty(float(alpha), float(ratio))
        if solution is None or not abs(solution.l1 - penalty["l1"]) <= 1e-15 * solution.l1:
            solution = self._optimum(data, penalty)
        self._adopt(X, data, solution)
        self.alpha_, self.mse_path_ = alpha, np.squeeze(errors)
        self.alphas_ = (
            np.array([path.alphas for path in paths]) if is_counted and len(paths) > 1 else paths[0].alphas
        )
        if hasattr(self, "l1_ratio"):
            self.l1_ratio_ = ratio
        return self

    def get_metadata_routing(self) -> Any:
        return router_for(self)

    def _ratios(self) -> Floats:
        ratios = penalty_list(getattr(self, "l1_ratio", 1.0), "l1_ratio")
        require_share("l1_ratio", float(ratios.max()))
        return ratios

    def _validated(self, data: Data, alphas: Any, ratio: float, splitting: Splitting) -> _Validated:
        is_counted = isinstance(alphas, Integral)
        if splitting.folds is not None and ratio:
            path = self._path(data, alphas, ratio, splitting.folds)
            return _Validated(path.l1s / ratio if is_counted else alphas, 2 * path.fold_loss, path.best)
        if is_counted:
            alphas = self._path(data, 1, ratio).l1s / ratio * np.geomspace(1, self.eps, alphas)
        errors = [
            _mean_squares(data.take(test), self._thetas(data.take(train), alphas, ratio))
            for train, test in splitting.listed(data.rows)
        ]
        if not (errors := [each for each in errors if each is not None]):
            raise ValueError("every split's test rows have a sample_weight of zero")
        return _Validated(alphas, np.transpose(errors))

    def _path(self, data: Data, alphas: Any, ratio: float, folds: Any = None) -> gd.LassoPath:
        return gd.lasso_path(
            data.X, data.y, alphas if isinstance(alphas, Integral) else alphas * ratio, cv=folds,
            bounds=bounds_for(self.positive), l2_per_l1=(1 - ratio) / ratio, smallest=self.eps,
            **self._options(data),
        )  # fmt: skip

    def _thetas(self, data: Data, alphas: Floats, ratio: float) -> Floats:
        """(n + 1, alphas)"""
        if not ratio:
            fits = (self._optimum(data, self._penalty(alpha, ratio)) for alpha in alphas)
            return np.transpose([np.append(fit.intercept, fit.coef) for fit in fits])
        path = self._path(data, alphas, ratio)
        return np.vstack([path.intercepts, path.coefs.T])


def _mean_squares(test: Data, thetas: Floats) -> Any:
    """None for rows with no weight, which count as deleted."""
    weights = None if test.weights is None else host_array(test.weights, "sample_weight")
    if weights is not None and not weights.any():
        return None
    residuals = host_array(model_with(thetas).predict(test.X), "X") - host_array(test.y, "y")[:, None]
    return np.average(residuals**2, axis=0, weights=weights)


class ElasticNetCV(_L1ModelCV):
    """`ElasticNet`, with `alpha` and `l1_ratio` chosen by cross-validation.

    Parameters
    ----------
    l1_ratio
        A number, or a list of them to try.
    alphas, eps
        A list; or a count, from the alpha that zeroes every coefficient down to `eps` times that.
    cv
        None is 5 contiguous folds. Folds that divide the rows share a read of X; any other splitter takes
        a path for each split.
    precompute, max_iter, tol, copy_X, verbose, n_jobs, random_state, selection
        These change nothing: every fit is the optimum.
    backend
        As for `gdaccel.solve`.

    Attributes
    ----------
    alpha_, l1_ratio_, alphas_, mse_path_ : as in scikit-learn
    coef_, intercept_, n_iter_, dual_gap_, n_features_in_, feature_names_in_, solution_ : as `ElasticNet`'s
    """

    def __init__(
        self,
        *,
        l1_ratio: Any = 0.5,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        cv: Any = None,
        copy_X: bool = True,
        verbose: int = 0,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: Any = "auto",
    ) -> None:
        self.l1_ratio, self.eps, self.alphas, self.fit_intercept = l1_ratio, eps, alphas, fit_intercept
        self.precompute, self.max_iter, self.tol, self.cv, self.copy_X = precompute, max_iter, tol, cv, copy_X
        self.verbose, self.n_jobs, self.positive, self.random_state = verbose, n_jobs, positive, random_state
        self.selection, self.backend = selection, backend


class LassoCV(_L1ModelCV):
    """`Lasso`, with `alpha` chosen by cross-validation. Otherwise as `ElasticNetCV`."""

    def __init__(
        self,
        *,
        eps: float = 1e-3,
        alphas: Any = 100,
        fit_intercept: bool = True,
        precompute: Any = "auto",
        max_iter: int = 1000,
        tol: float = 1e-4,
        copy_X: bool = True,
        cv: Any = None,
        verbose: int = False,
        n_jobs: int | None = None,
        positive: bool = False,
        random_state: Any = None,
        selection: str = "cyclic",
        backend: Any = "auto",
    ) -> None:
        self.eps, self.alphas, self.fit_intercept, self.precompute = eps, alphas, fit_intercept, precompute
        self.max_iter, self.tol, self.copy_X, self.cv, self.verbose = max_iter, tol, copy_X, cv, verbose
        self.n_jobs, self.positive, self.random_state = n_jobs, positive, random_state
        self.selection, self.backend = selection, backend
