"""`summary` beside statsmodels, and `ridge_path` beside one fit and scikit-learn's RidgeCV."""

from functools import cache, lru_cache
from types import SimpleNamespace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn.linear_model import RidgeCV

import gdaccel as gd
from bench.harness import QUICK, measure, shared_table

L2S = np.geomspace(1e-6, 1e2, 20)
PATH_SHAPES = [(1_000_000, 100, 1, "float64"), (200_000, 512, 100, "float32")]
CLUSTERS = 1000


@cache
def expected_errors(rows, features, cov):
    """From the textbook formulas, which are accurate on this well-conditioned table."""
    table = shared_table(rows, features, "float64")
    Z = sm.add_constant(table.X)
    inverse = np.linalg.inv(Z.T @ Z)
    influence = Z @ inverse
    residuals, freedom = table.y - Z @ (table.y @ influence), rows - features - 1
    if cov == "classical":
        return np.sqrt(inverse.diagonal() * (residuals @ residuals) / freedom)
    if cov == "HC3":
        residuals /= 1 - np.einsum("ij,ij->i", influence, Z)
    influence *= residuals[:, None]
    correction = rows / freedom if cov == "HC1" else 1.0
    if cov == "cluster":
        influence = influence.reshape(-1, CLUSTERS, features + 1).sum(axis=0)
        correction = CLUSTERS / (CLUSTERS - 1) * (rows - 1) / freedom
    return np.sqrt(correction * np.einsum("ij,ij->j", influence, influence))


@pytest.mark.parametrize("contender", ["gdaccel", "statsmodels"])
@pytest.mark.parametrize("cov", ["classical", "HC1", "HC3", "cluster"])
def test_summary(benchmark, cov, contender):
    """The fit and its errors. statsmodels is handed its column of ones."""
    shape = (5000, 10) if QUICK else (1_000_000, 50)
    table, expected = shared_table(*shape, "float64"), expected_errors(*shape, cov)
    X, y, Z = table.X, table.y, sm.add_constant(table.X)
    options = {"groups": np.arange(len(y)) % CLUSTERS} if cov == "cluster" else {}
    run = {
        "gdaccel": lambda: gd.solve(X, y).summary(X, y, cov=cov, **options).std_error,
        "statsmodels": lambda: sm.OLS(y, Z).fit("pinv", cov.replace("classical", "nonrobust"), options).bse,
    }[contender]
    errors = measure(benchmark, run, table, work=f"summary, {cov}", contender=contender)
    assert_allclose(errors, expected, rtol=1e-8)


@lru_cache(maxsize=1)
def probe(rows, features, targets, dtype):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), dtype=dtype)
    coef = rng.standard_normal((features, targets), dtype=dtype)
    y = X @ coef + rng.standard_normal((rows, targets), dtype=dtype)
    return SimpleNamespace(X=X, y=y.squeeze(), coef=coef.squeeze())


PATH_CONTENDERS = {
    "gdaccel": lambda X, y: gd.ridge_path(X, y, L2S).best.coef,
    "gdaccel, one fit": lambda X, y: gd.solve(X, y).coef,
    "scikit-learn RidgeCV": lambda X, y: RidgeCV(L2S * len(X), alpha_per_target=True).fit(X, y).coef_.T,
}


@pytest.mark.parametrize("contender", PATH_CONTENDERS)
@pytest.mark.parametrize("shape", [(5000, 10, 3, "float32")] if QUICK else PATH_SHAPES, ids=str)
def test_ridge_path(benchmark, shape, contender):
    """scikit-learn runs its default, leave-one-out; with cv=5 it would make a hundred separate fits."""
    table, work = probe(*shape), f"ridge path against RidgeCV, {shape[2]} targets"
    run = PATH_CONTENDERS[contender]
    coef = measure(benchmark, lambda: run(table.X, table.y), table, work=work, contender=contender)
    assert abs(coef - table.coef).max() < 8 / np.sqrt(shape[0])
