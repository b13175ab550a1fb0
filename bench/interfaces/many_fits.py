"""Grouped and rolling fits, beside polars-ds where it is installed, and otherwise statsmodels or a loop."""

from importlib.util import find_spec

import numpy as np
import polars as pl
from statsmodels.regression.rolling import RollingOLS

import gdaccel as gd
from bench.interfaces.case import Case

_MOST_FEATURES, _MOST_ROWS = 12, 1_000_000


def many_fits(table):
    """On the columns that vary in every fit, as the peers need."""
    X, y = table.X[:_MOST_ROWS], table.y[:_MOST_ROWS]
    X = X[:, [len(np.unique(column[:50])) > 10 for column in X.T]][:, :_MOST_FEATURES]
    size = min(len(y) // 4, 30 * X.shape[1])
    groups = np.random.default_rng(0).permutation(len(y)) % (len(y) // size)
    peer, grouped, rolled = (_by_polars if find_spec("polars_ds") else _by_loop)(X, y, groups, size)
    yield Case("solve_groups", peer, lambda: gd.solve_groups(X, y, groups).coef[0], grouped, 1e-3)
    yield Case("solve_rolling", peer, lambda: gd.solve_rolling(X, y, size).coef[size], rolled, 1e-2)


def _by_polars(X, y, groups, window):
    import polars_ds

    frame = pl.DataFrame(X).with_columns(y=y, group=groups)
    names = frame.columns[:-2]
    each = polars_ds.lin_reg(*names, target="y", add_bias=True, singular_x_tol=0.0).alias("fit")
    rolling = polars_ds.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True).struct[0]
    return (
        "polars-ds",
        lambda: frame.group_by("group").agg(each).filter(group=0)["fit"][0][:-1],
        lambda: frame.select(rolling).to_series()[window][:-1],
    )


def _by_loop(X, y, groups, window):
    Z, members = np.column_stack([X, np.ones(len(y))]), np.argsort(groups)
    cuts = np.bincount(groups).cumsum()[:-1]
    return (
        "a loop",
        lambda: [np.linalg.lstsq(Z[rows], y[rows])[0] for rows in np.split(members, cuts)][0][:-1],  # noqa: RUF015
        lambda: RollingOLS(y, Z, window).fit(params_only=True).params[window, :-1],
    )
