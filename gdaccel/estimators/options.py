"""Checks of scikit-learn's options, by name. Even one that changes nothing here must have a legal value."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gdaccel.core.settings import require_choice, require_count, require_flag, require_number

_RIDGE_SOLVERS = ("auto", "cholesky", "svd", "lsqr", "sparse_cg", "sag", "saga", "lbfgs")
_FLAGS = "fit_intercept positive shuffle warm_start early_stopping store_cv_results alpha_per_target"


def check_options(estimator: Any) -> None:
    for name, value in vars(estimator).items():
        if name in _CHECKS:
            _CHECKS[name](name, value)


def require_share(name: str, value: Any) -> None:
    require_number(name, value, allow_zero=True)
    if value > 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")


def _optional(check: Callable[..., None], **rules: Any) -> Callable[[str, Any], None]:
    return lambda name, value: None if value is None else check(name, value, **rules)


def _require_tol(name: str, value: Any) -> None:
    if not (isinstance(value, str) and value == "auto"):
        require_number(name, value, allow_zero=True)


def _require_squared_error(name: str, value: Any) -> None:
    if value != "squared_error":
        raise ValueError(f"gdaccel fits least squares only, so {name} must be 'squared_error', not {value!r}")


_CHECKS: dict[str, Callable[[str, Any], None]] = {
    **dict.fromkeys(_FLAGS.split(), require_flag),
    "solver": partial(require_choice, choices=_RIDGE_SOLVERS),
    "selection": partial(require_choice, choices=("cyclic", "random")),
    "gcv_mode": _optional(require_choice, choices=("auto", "svd", "eigen")),
    "penalty": _optional(require_choice, choices=("l2", "l1", "elasticnet")),
    "max_iter": _optional(require_count, least=1),
    "n_iter_no_change": _optional(require_count, least=1),
    "tol": _optional(_require_tol),
    "eps": require_number,
    "validation_fraction": require_share,
    "loss": _require_squared_error,
}
