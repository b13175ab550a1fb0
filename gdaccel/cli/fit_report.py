"""What `gdaccel fit --json` prints."""

import math
from typing import Any

import numpy as np

import gdaccel as gd
from gdaccel.sources.tables.scan import Scan


def json_report(model: gd.Solution, summary: Any, data: Scan) -> dict[str, Any]:
    """One object; for several targets, an object from each one's name to its own."""
    if model.theta.ndim == 1:
        return _one_target(model, summary, data, str(data.target), None)
    names = model._target_names or data.target or ()
    return {name: _one_target(model, summary, data, name, index) for index, name in enumerate(names)}


def _one_target(
    model: gd.Solution, summary: Any, data: Scan, target: str, index: int | None
) -> dict[str, Any]:
    def number(value: Any) -> float | None:
        value = value[index] if np.ndim(value) else value
        return float(value) if math.isfinite(value) else None

    tests = {name: list(map(number, getattr(summary, name))) for name in ("std_error", "t", "p")}
    lower, upper = (map(number, limits) for limits in np.moveaxis(summary.conf_int(), -1, 0))
    rows: dict[str, list[Any]] = {**tests, "conf_int": list(map(list, zip(lower, upper, strict=True)))}
    names, freedom = model.feature_names or (), number(summary.df_residual)
    return {
        "target": target,
        "intercept": number(model.intercept),
        "coef": dict(zip(names, map(number, model.coef), strict=True)),
        "rows": data.rows,
        "rows_dropped": data.rows_dropped,
        "dropped_by": data.dropped_by,
        "cov": summary.cov,
        "clusters": summary.clusters,
        **{f"intercept_{name}": values[0] for name, values in rows.items()},
        **{name: dict(zip(names, values[1:], strict=True)) for name, values in rows.items()},
        **{
            name: number(getattr(summary, name))
            for name in ("r_squared", "adj_r_squared", "residual_std", "f", "f_p")
        },
        "df_residual": None if freedom is None else int(freedom),
        **{name: number(getattr(model, name)) for name in ("l2", "l1", "loss")},
        "rank": model.rank,
        "converged": model.converged,
        "epochs": model.epochs,
        "backend": model.backend,
        "notes": summary.notes,
    }
