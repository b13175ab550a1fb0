"""Checks of the small numeric arguments that several public functions share."""

from typing import Any

import numpy as np

from gdaccel.backends import backend_for
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.solvers.problem import Problem
from gdaccel.sources.inputs import read_argument


def host_floats(value: Any, argument: str) -> Floats:
    """A finite float64 copy on the host."""
    if isinstance(value, str):
        raise TypeError(f"{argument} must hold numbers, not {value!r}")
    values = np.asarray(value) if isinstance(value, float | int) else read_argument(value, argument).values
    if not isinstance(values, np.ndarray):
        backend = backend_for(values)
        values = backend.to_host(backend.adopt(values))
    values = values.astype(np.float64)
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite, but holds {values[~np.isfinite(values)][0]}")
    return values


def pose(source: Source, fit_intercept: bool, l2: Any) -> Problem:
    require_flag("fit_intercept", fit_intercept)
    k = source.schema.targets
    if type(l2) is float and 0 <= l2 < np.inf:
        return Problem(source, bool(fit_intercept), np.array([l2] * k))
    penalties = host_floats(l2, "l2")
    if penalties.shape not in ((), (k,)):
        raise ValueError(
            f"l2 must be a number, or one for each of the {k} targets; it has shape {penalties.shape}"
        )
    if penalties.min() < 0:
        raise ValueError(f"l2 must be ≥ 0, not {penalties.min()}")
    return Problem(source, bool(fit_intercept), np.full(k, penalties))
