"""Sparse X with as many rows as the table, and about thirty times its columns."""

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import MaxAbsScaler

import gdaccel as gd
from bench.interfaces.case import Case
from bench.sparse_data import categories
from gdaccel import estimators

# scikit-learn stops early, so only the predictions agree.
_TOLERANCE = 0.05
_ALPHAS = np.geomspace(0.1, 100, 5)


def sparse(table):
    m, n = table.X.shape
    X, y = categories(m, (3, n, min(m // 10, 30 * n)))
    X, some = (X := MaxAbsScaler().fit_transform(X)), X[:100]
    fit, model = gd.solve(X, y, l2=1 / m), linear_model.Ridge().fit(X, y)

    def case(name, ours, peer):
        def theirs():
            return peer.fit(X, y).predict(some)

        return Case(f"{name}, sparse", "scikit-learn", lambda: ours().predict(some), theirs, _TOLERANCE)

    yield case("solve", lambda: gd.solve(X, y), linear_model.LinearRegression())
    yield case("solve, l2", lambda: gd.solve(X, y, l2=1 / m), linear_model.Ridge())
    yield case(
        "ridge_path", lambda: gd.ridge_path(X, y, _ALPHAS / m).best, linear_model.RidgeCV(_ALPHAS, cv=5)
    )
    for name, options in (
        ("LinearRegression", {}),
        ("Ridge", {}),
        ("RidgeCV", {"alphas": _ALPHAS}),
        ("Lasso", {"alpha": 0.003}),
        ("SGDRegressor", {"eta0": 0.01, "tol": 1e-3}),
    ):
        own, peer = (getattr(library, name)(**options) for library in (estimators, linear_model))
        yield case(f"{name}.fit", lambda own=own: own.fit(X, y), peer)._replace(
            tolerance=0.3 if name == "SGDRegressor" else _TOLERANCE
        )
    yield Case(
        "predict, sparse", "scikit-learn", lambda: fit.predict(X), lambda: model.predict(X), _TOLERANCE
    )
    yield Case(
        "score, sparse", "scikit-learn", lambda: fit.score(X, y), lambda: model.score(X, y), _TOLERANCE
    )
    yield Case(
        "gradient, sparse",
        "the bare formula",
        lambda: gd.gradient(X, y, fit.coef),
        lambda: X.T @ (X @ fit.coef - y) / m,
    )
