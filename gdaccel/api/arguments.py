"""Checks of the small numeric arguments that several public functions share."""

import reprlib
from typing import Any

import numpy as np

from gdaccel.core.faults import LARGEST_MAGNITUDE
from gdaccel.core.protocols import Schema, Source
from gdaccel.core.rows import Floats
from gdaccel.core.settings import require_flag
from gdaccel.inputs.arrays import read_argument, to_host
from gdaccel.inputs.sparse import is_sparse as is_sparse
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


def sparse_frame_matrix(data: Any) -> Any:
    """A SciPy matrix, if this is a pandas frame with sparse columns of numbers; otherwise None."""
    from gdaccel.inputs.frames import sparse_matrix_of

    try:
        return sparse_matrix_of(data)
    except TypeError:
        return None


def is_numeric_frame(data: Any) -> bool:
    from gdaccel.inputs.frames import read_frame

    try:
        return read_frame(data, "X") is not None
    except TypeError:
        return False


def problem_of(source: Source, fit_intercept: bool, l2: Any, l1: Any = 0.0, bounds: Any = None) -> Problem:
    require_flag("fit_intercept", fit_intercept)
    return Problem(source, penalty_of(source.schema, l2, l1, bounds), bool(fit_intercept))


def penalty_of(schema: Schema, l2: Any, l1: Any, bounds: Any) -> Penalty:
    ridge, lasso = per_target(l2, "l2", schema.targets), per_target(l1, "l1", schema.targets)
    return Penalty(ridge, lasso) if bounds is None else Penalty.stated(ridge, lasso, _bounds(bounds, schema))


def _bounds(bounds: Any, schema: Schema) -> tuple[Any, Any]:
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise TypeError(
            f"bounds must be a pair (lower, upper), such as (0, None), not {reprlib.repr(bounds)}"
        )
    lower, upper = _bound(bounds[0], "lower", -np.inf, schema), _bound(bounds[1], "upper", np.inf, schema)
    lowest, highest = np.broadcast_arrays(np.atleast_1d(lower), upper)
    if len(crossed := np.flatnonzero(lowest > highest)):
        column = crossed[0]
        place = f" for column {column} (counting from 0)" if len(lowest) > 1 else ""
        raise ValueError(
            f"the lower bound {lowest[column]} is above the upper bound {highest[column]}{place}"
        )
    return lower, upper


def _bound(bound: Any, side: str, free: float, schema: Schema) -> Any:
    if bound is None:
        return free
    if isinstance(bound, tuple | list):
        bound = [free if each is None else each for each in bound]
    elif schema.feature_names and set(getattr(bound, "keys", tuple)()) == set(schema.feature_names):
        bound = [bound[name] for name in schema.feature_names]
    values = host_array(bound, f"the {side} bound")
    if values.shape not in ((), (schema.features,)):
        raise ValueError(
            f"the {side} bound must be None, a number, or one for each of the {schema.features} features; "
            f"it has shape {values.shape}"
        )
    if (unusable := np.isnan(values) | (values == -free)).any():
        raise ValueError(f"the {side} bound holds {values[unusable][0]}; use None or {free} for no bound")
    if (values * -np.sign(free) > LARGEST_MAGNITUDE).any():
        raise ValueError(
            f"the {side} bound forces a coefficient beyond ±{LARGEST_MAGNITUDE:g}; rescale the data"
        )
    return values if values.ndim else float(values)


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
