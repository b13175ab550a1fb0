"""Sparse ridge and sparse SGD beside scikit-learn, on documents and on one-hot categories."""

from functools import cache, lru_cache

import numpy as np
import pytest
from scipy.sparse.linalg import LinearOperator, cg
from sklearn.linear_model import Ridge, SGDRegressor

import gdaccel as gd
from bench.harness import QUICK, measure
from bench.sparse_data import categories, documents

TABLES = {
    "documents": lambda: documents(300_000, 200_000, 50),
    "long documents": lambda: documents(50_000, 30_000, 100),
    "many categories": lambda: categories(1_000_000, (12, 50, 300, 2000, 20_000)),
    "few categories": lambda: categories(1_000_000, (7, 12, 50, 300)),
}
if QUICK:
    TABLES = {"documents": lambda: documents(3000, 2000, 20), "categories": lambda: categories(5000, (7, 50))}
ALPHA, EPOCHS = 1.0, 5


@lru_cache(maxsize=1)
def table_of(name):
    return TABLES[name]()


def objective(table, coef, intercept, l2):
    return np.mean((table.X @ coef + intercept - table.y) ** 2) / 2 + l2 * coef @ coef / 2


@cache
def least_objective(name):
    """From SciPy's conjugate gradients, run until nothing more is gained."""
    table = X, y = table_of(name)
    (m, n), mean = X.shape, np.asarray(X.mean(axis=0)).ravel()
    diagonal = np.asarray(X.power(2).sum(axis=0)).ravel() - m * mean**2 + ALPHA

    def hessian_times(v):
        return X.T @ (X @ v - mean @ v) + ALPHA * v

    operators = (
        LinearOperator((n, n), each, dtype=float) for each in (hessian_times, lambda v: v / diagonal)
    )
    coef = cg(next(operators), X.T @ (y - y.mean()), rtol=1e-9, maxiter=300, M=next(operators))[0]
    return objective(table, coef, y.mean() - mean @ coef, ALPHA / m)


def coefficients(model):
    return (
        (model.coef, model.intercept) if isinstance(model, gd.Solution) else (model.coef_, model.intercept_)
    )


@pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn"])
@pytest.mark.parametrize("name", TABLES)
def test_ridge(benchmark, name, contender):
    """Both run with their defaults. scikit-learn stops early, so the excess over the least J is recorded."""
    table, least = table_of(name), least_objective(name)
    l2 = ALPHA / len(table.y)
    run = {"gdaccel": lambda: gd.solve(*table, l2=l2), "scikit-learn": lambda: Ridge(ALPHA).fit(*table)}
    model = measure(benchmark, run[contender], table, work="sparse ridge", contender=contender)
    excess = benchmark.extra_info["excess"] = objective(table, *coefficients(model), l2) / least - 1
    assert excess <= (1e-8 if contender == "gdaccel" else 0.5)


@pytest.mark.parametrize("contender", ["gdaccel", "scikit-learn"])
@pytest.mark.parametrize("name", TABLES)
def test_sgd(benchmark, name, contender):
    """Five shuffled epochs at a constant rate, on columns scaled to at most 1, as a stated rate needs."""
    X, y = table_of(name)
    X = X.copy()
    X.data /= np.maximum(abs(X).max(axis=0).toarray().ravel(), 1)[X.indices]
    table, rate, l2 = table_of(name)._replace(X=X), 0.01, 1e-5
    peer = SGDRegressor(alpha=l2, learning_rate="constant", eta0=rate, max_iter=EPOCHS, tol=None)
    run = {
        "gdaccel": lambda: gd.solve(X, y, gd.SGD(learning_rate=rate, max_epochs=EPOCHS, tol=None), l2=l2),
        "scikit-learn": lambda: peer.fit(X, y),
    }[contender]
    model = measure(benchmark, run, table, work="sparse SGD", contender=contender, passes=EPOCHS)
    loss = benchmark.extra_info["loss"] = objective(table, *coefficients(model), l2)
    assert loss < y.var() / 2 or contender != "gdaccel"
