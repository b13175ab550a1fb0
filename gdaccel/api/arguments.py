"""Checks of the small numeric arguments that several public functions share."""

from typing import Any

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.inputs.arrays import read_argument, to_host
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem


def host_array(value: Any, argument: str) -> Floats:
    """A float64 copy on the host."""
    if isinstance(value, str):
        raise TypeError(f"{argument} must hold numbers, not {value!r}")
    values = np.asarray(value) if isinstance(value, float | int) else read_argument(value, argument).values
    return np.array(to_host(values), dtype=np.float64)


def host_floats(value: Any, argument: str) -> Floats:
    """A finite float64 copy on the host."""
    values = host_array(value, argument)
    if not np.isfinite(values).all():
        raise ValueError(f"{argument} must be finite, but holds {values[~np.isfinite(values)][0]}")
    return values


def is_numeric_frame(data: Any) -> bool:
    from gdaccel.inputs.frames import read_frame

    try:
        return read_frame(data, "X") is not None
    except TypeError:
        return False


def problem_of(source: Source, fit_intercept: bool, l2: Any) -> Problem:
    require_flag("fit_intercept", fit_intercept)
    return Problem(source, Penalty(per_target(l2, "l2", source.schema.targets)), bool(fit_intercept))


def per_target(value: Any, argument: str, targets: int) -> Floats:
    """A penalty's strength for each target."""
    if type(value) is float and 0 <= value < np.inf:
        return np.array([value] * targets)
    strengths = host_floats(value, argument)
    if strengths.shape not in ((), (targets,)):
        raise ValueError(
            f"{argument} must be a number, or one for each of the {targets} targets; "
            f"it has shape {strengths.shape}"
        )
    return np.full(targets, _not_negative(strengths, argument))


def penalty_list(values: Any, argument: str) -> Floats:
    if values is None:
        raise TypeError(f"{argument} is required")
    penalties = np.atleast_1d(host_floats(values, argument))
    if penalties.ndim != 1 or not len(penalties):
        raise ValueError(f"{argument} must be a list of one or more numbers; it has shape {penalties.shape}")
    return _not_negative(penalties, argument)


def _not_negative(values: Floats, argument: str) -> Floats:
    if values.min() < 0:
        raise ValueError(f"{argument} must be ≥ 0, not {values.min()}")
    return values
