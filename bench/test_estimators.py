"""Each estimator beside scikit-learn's of the same name, with default options, on columns scaled for it."""

from functools import lru_cache

import numpy as np
import pytest
from sklearn import linear_model
from sklearn.preprocessing import MaxAbsScaler, scale

from bench.harness import QUICK, measure
from bench.sparse_data import SparseTable, categories, documents
from gdaccel import estimators
from gdaccel.cli.workloads import Table, make_table

LIBRARIES = {"gdaccel": estimators, "scikit-learn": linear_model}
NAMES = [name for name in estimators.__all__ if hasattr(linear_model, name)]


def dense(*shape):
    table = make_table(*shape, "C")
    return table._replace(X=scale(table.X.astype(np.float64)).astype(table.X.dtype))


def one_hot(*shape):
    X, y = categories(*shape)
    return SparseTable(MaxAbsScaler().fit_transform(X), y)


def few_embeddings(m, n):
    """With a power-law spectrum, and so many rows that they are nearly dependent."""
    rng = np.random.default_rng(0)
    mixing = np.arange(1, n + 1)[:, None] ** -0.7 * np.linalg.qr(rng.standard_normal((n, n)))[0]
    X = (rng.standard_normal((m, n)) @ mixing + 0.1).astype(np.float32)
    return Table(X, X @ rng.standard_normal(n, dtype=np.float32), None)


TABLES = {
    "few embeddings": lambda: few_embeddings(700, 768),
    "small": lambda: dense(150, 2, "float64"),
    "tall": lambda: dense(100_000, 100, "float64"),
    "float32": lambda: dense(30_000, 512, "float32"),
    "wide": lambda: dense(300, 10_000, "float64"),
    "small one-hot": lambda: one_hot(150, (3, 5)),
    "one-hot": lambda: one_hot(100_000, (7, 12, 50, 300)),
    "documents": lambda: documents(20_000, 20_000, 50),
}
if QUICK:
    TABLES = {name: TABLES[name] for name in ("small", "small one-hot")}
# These take scikit-learn many seconds, or an m × m matrix.
LEFT_OUT = {
    "few embeddings": ["LassoCV", "ElasticNetCV"],
    "float32": ["LassoCV", "ElasticNetCV", "SGDRegressor"],
    "wide": ["LassoCV", "ElasticNetCV"],
    "one-hot": ["LassoCV", "ElasticNetCV"],
    "documents": ["LinearRegression", "RidgeCV", "RidgeClassifierCV", "LassoCV", "ElasticNetCV"],
}
CASES = [(table, name) for table in TABLES for name in NAMES if name not in LEFT_OUT.get(table, ())]


@lru_cache(maxsize=1)
def table_of(name):
    return TABLES[name]()


def job(table, name, contender):
    """The model, and its target. The L1 penalty is a twentieth of the one that zeroes every coefficient."""
    X, y, options = table.X, table.y, {}
    if name in ("Lasso", "ElasticNet"):
        options["alpha"] = float(abs(X.T @ (y - y.mean())).max()) / len(y) / 20
    if name.startswith("RidgeClassifier"):
        y = np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
    return getattr(LIBRARIES[contender], name)(**options), y


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("contender", LIBRARIES)
@pytest.mark.parametrize(("table_name", "name"), CASES)
def test_fit(benchmark, table_name, name, contender):
    table = table_of(table_name)
    model, y = job(table, name, contender)
    measure(benchmark, lambda: model.fit(table.X, y), table, work=name, contender=contender)
    score = benchmark.extra_info["score"] = model.score(table.X, y)
    assert score > 0.15 or contender != "gdaccel"


@pytest.mark.parametrize("contender", LIBRARIES)
@pytest.mark.parametrize("table_name", TABLES)
def test_predict(benchmark, table_name, contender):
    table = table_of(table_name)
    model = LIBRARIES[contender].Ridge().fit(table.X, table.y)
    found = measure(
        benchmark, lambda: model.predict(table.X), table, work="Ridge.predict", contender=contender
    )
    np.testing.assert_allclose(found, table.X @ model.coef_ + model.intercept_, atol=1e-3)
