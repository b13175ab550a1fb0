"""The normal equation on real tables, with many targets and on dependent columns."""

from functools import lru_cache, partial

import numpy as np
import pytest

import gdaccel as gd
from bench import peers
from bench.harness import QUICK, measure
from gdaccel.cli.workloads import Table
from tests.datasets import flights

TARGETS = 100
linear_model = pytest.importorskip("sklearn.linear_model")
both = pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn"])


@lru_cache(maxsize=1)
def flights_table(indicators, dtype):
    """Arrival delay from the other numbers, and from the carrier, the airports and the month."""
    frame = flights().dropna()[:: 60 if QUICK else 1]
    X = frame[
        ["dep_delay", "dep_time", "arr_time", "sched_dep_time", "sched_arr_time", "air_time", "distance"]
    ]
    if indicators:
        labels = frame[["carrier", "origin", "dest", "month"]].astype(str)
        X = X.join(pytest.importorskip("pandas").get_dummies(labels, drop_first=True))
    X, y = np.ascontiguousarray(X, dtype=dtype), frame["arr_delay"].to_numpy(dtype)
    return Table(X, y, gd.solve(X, y).theta)


@pytest.mark.parametrize("contender", ["gdaccel", "NumPy", "intelex"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("indicators", [False, True])
def test_flights(benchmark, indicators, dtype, contender):
    table = flights_table(indicators, dtype)
    peer = {"NumPy": peers.numpy_normal, "intelex": peers.intelex_normal}.get(contender)
    run = peer(table) if peer else lambda: gd.solve(table.X, table.y).coef
    coef = measure(benchmark, run, table, work="normal equation, flights", contender=contender)
    assert contender != "gdaccel" or np.std(table.X @ coef - table.y) < 16


@lru_cache(maxsize=1)
def embeddings(dtype):
    """With a power-law spectrum, in a random basis."""
    rng, (m, n) = np.random.default_rng(0), (2000, 32) if QUICK else (100_000, 512)
    mixing = np.arange(1, n + 1)[:, None] ** -0.7 * np.linalg.qr(rng.standard_normal((n, n)))[0]
    X = rng.standard_normal((m, n), dtype=dtype) @ mixing.astype(dtype) + 0.1
    return Table(
        X,
        X @ rng.standard_normal((n, TARGETS), dtype=dtype) + rng.standard_normal((m, TARGETS), dtype=dtype),
        None,
    )


def assert_is_ridge(coef, table, alpha, contender):
    """The gradient must be small beside the one at zero."""
    X = table.X[:, :32] - table.X[:, :32].mean(axis=0, dtype=float)
    gradient = X.T @ (table.X @ coef - table.y) + alpha * coef[:32]
    assert np.linalg.norm(gradient) < (1e-6 if contender == "gdaccel" else 1e-2) * np.linalg.norm(
        X.T @ table.y
    )


def ridge(table, alpha, contender):
    if contender == "gdaccel":
        return gd.solve(table.X, table.y, l2=alpha / len(table.y)).coef
    return linear_model.Ridge(alpha).fit(table.X, table.y).coef_.T


@both
@pytest.mark.parametrize("work", ["ridge, 100 targets", "ridge, 100 targets with a penalty each"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_many_targets(benchmark, dtype, work, contender):
    table, alpha = embeddings(dtype), np.geomspace(0.1, 1e3, TARGETS) if "each" in work else 1.0
    coef = measure(benchmark, partial(ridge, table, alpha, contender), table, work=work, contender=contender)
    assert_is_ridge(coef, table, alpha, contender)


@both
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_path_of_many_targets(benchmark, dtype, contender):
    """Twenty penalties and five folds, against just three of scikit-learn's fits."""
    table, alphas = embeddings(dtype), np.geomspace(0.1, 1e3, 20)

    def run():
        if contender == "gdaccel":
            return gd.ridge_path(table.X, table.y, alphas / len(table.y)).coefs[2]
        return [ridge(table, alpha, contender) for alpha in alphas[:3]][2]

    coef = measure(benchmark, run, table, work="ridge path, 100 targets", contender=contender)
    assert_is_ridge(coef, table, alphas[2], contender)


@both
@pytest.mark.parametrize("kind", ["indicators", "low rank"])
def test_dependent_columns(benchmark, kind, contender):
    rng, (m, n) = np.random.default_rng(0), (300, 200) if QUICK else (2500, 1900)
    if kind == "indicators":
        X = np.hstack([np.eye(100)[rng.integers(100, size=m)] for _ in range(n // 100)])
    else:
        X = rng.standard_normal((m, 3 * n // 4)) @ rng.standard_normal((3 * n // 4, n)) / n**0.5
    table = Table(X, X @ rng.standard_normal(n) + rng.standard_normal(m), None)
    work = f"ridge on dependent columns, {kind}"
    coef = measure(benchmark, partial(ridge, table, 1.0, contender), table, work=work, contender=contender)
    assert_is_ridge(coef, table, 1.0, contender)


@both
def test_a_small_fit(benchmark, contender):
    rng = np.random.default_rng(0)
    X = rng.normal(3, 1, (150, 2))
    table = Table(X, X @ [1, 2] + rng.normal(4, 1, 150), None)
    run = (lambda: gd.solve(X, table.y).coef) if contender == "gdaccel" else peers.sklearn_normal(table)
    assert_is_ridge(
        measure(benchmark, run, table, work="a fit of 150 × 2", contender=contender), table, 0, contender
    )
