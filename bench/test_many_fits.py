"""Grouped and rolling fits beside the Polars plugins, which are given a frame and return only coefficients.

gdaccel is given the same frame, and also returns standard errors, R², losses and ranks.
"""

from functools import lru_cache

import numpy as np
import polars as pl
import pytest

import gdaccel as gd
from bench.harness import QUICK, measure, shared_table

# Groups, rows in each, and features.
SHAPES = [(50_000, 100, 5), (200_000, 10, 2), (20_000, 200, 20), (2000, 2500, 10)]
# Rows, the window, and features.
WINDOWS = [(1_000_000, 250, 5), (1_000_000, 60, 1), (200_000, 5000, 20)]
MODULES = {"polars-ds": "polars_ds", "polars-ols": "polars_ols"}


@lru_cache(maxsize=1)
def frame_of(rows, n):
    """Without the rare indicators, which would be constant in most fits, where the peers fail."""
    table = shared_table(rows, n, "float64", "F")
    X = table.X + 0.0
    rare = np.flatnonzero([len(np.unique(column[:1000])) <= 2 for column in X.T])
    X[:, rare] = np.random.default_rng(1).standard_normal((rows, len(rare)))
    names = [f"x{j}" for j in range(n)]
    return table, pl.DataFrame({**dict(zip(names, X.T, strict=True)), "y": table.y}), names


def peer(contender):
    return None if contender == "gdaccel" else pytest.importorskip(MODULES[contender])


def assert_near_solve(coef, frame, names, contender):
    exact = gd.solve(frame[names], frame["y"]).coef
    scale = frame[names].std().to_numpy()[0]
    error = np.linalg.norm((coef - exact) * scale) / np.linalg.norm(exact * scale)
    if contender != "gdaccel" and not error < 1e-4:
        pytest.xfail(f"{contender}'s coefficients are off by {error:.2g}")
    assert error < (1e-10 if contender == "gdaccel" else 1e-4)


@pytest.mark.parametrize("contender", ["gdaccel", *MODULES])
@pytest.mark.parametrize("labels", ["sorted", "shuffled", "shuffled text"])
@pytest.mark.parametrize(("count", "size", "n"), [(200, 50, 3)] if QUICK else SHAPES)
def test_groups(benchmark, count, size, n, labels, contender):
    module, (table, frame, names) = peer(contender), frame_of(count * size, n)
    codes = 1000 + np.repeat(np.arange(count), size)
    codes = codes if labels == "sorted" else np.random.default_rng(0).permutation(codes)
    frame = frame.with_columns(group=pl.Series(codes).cast(pl.String if "text" in labels else pl.Int64))
    first = frame["group"].min()

    def run():
        if module is None:
            return gd.solve_groups(frame[names], frame["y"], frame["group"])
        if contender == "polars-ds":
            # By default it returns no fit for correlated columns.
            fit = module.lin_reg(*names, target="y", add_bias=True, singular_x_tol=0.0)
        else:
            fit = pl.col("y").least_squares.ols(*names, add_intercept=True, mode="coefficients")
        return frame.group_by("group").agg(fit.alias("fit"))

    fits = measure(benchmark, run, table, work=f"{count:,} groups, {labels}", contender=contender)
    coef = fits.coef[0] if module is None else _coefficients(fits.filter(group=first)["fit"][0], names)
    assert_near_solve(coef, frame.filter(group=first), names, contender)


@pytest.mark.parametrize("contender", ["gdaccel", *MODULES])
@pytest.mark.parametrize(("rows", "window", "n"), [(10_000, 50, 3)] if QUICK else WINDOWS)
def test_windows(benchmark, rows, window, n, contender):
    module, (table, frame, names) = peer(contender), frame_of(rows, n)

    def run():
        if module is None:
            return gd.solve_rolling(frame[names], frame["y"], window)
        if contender == "polars-ds":
            fit = module.rolling_lin_reg(*names, target="y", window_size=window, add_bias=True).struct[0]
        else:
            options = {"window_size": window, "add_intercept": True, "mode": "coefficients"}
            fit = pl.col("y").least_squares.rolling_ols(*names, **options)
        return frame.select(fit.alias("fit"))

    fits = measure(benchmark, run, table, work=f"windows of {window:,}", contender=contender)
    coef = fits.coef[-1] if module is None else _coefficients(fits["fit"][-1], names)
    assert_near_solve(coef, frame[-window:], names, contender)


def _coefficients(fit, names):
    """From a list with the intercept last, or a struct."""
    return np.array([fit[name] for name in names] if isinstance(fit, dict) else fit[: len(names)])
