"""The lasso, bounds and the choice of a penalty, on standardised columns."""

import numpy as np
from sklearn import linear_model
from sklearn.preprocessing import scale

import gdaccel as gd
from bench.interfaces.case import Case
from gdaccel import estimators

# scikit-learn stops early, so only the predictions agree.
_TOLERANCE = 0.05


def penalties(table):
    X, y = scale(table.X), table.y
    l1, some, classes = abs((y - y.mean()) @ X).max() / len(y) / 30, X[:100], y > np.median(y)
    l1s, alphas = l1 * np.geomspace(30, 0.3, 20), np.geomspace(1e-2, 1e2, 10)

    def case(name, ours, peer, target=y):
        def theirs():
            return some @ peer.fit(X, target).coef_.T

        return Case(name, "scikit-learn", lambda: some @ ours(), theirs, _TOLERANCE)

    lasso, folded = linear_model.Lasso(l1, precompute=True), linear_model.LassoCV(alphas=l1s)
    yield case("solve, l1", lambda: gd.solve(X, y, l1=l1).coef, lasso)
    yield case(
        "solve, bounds",
        lambda: gd.solve(X, y, bounds=(0, None)).coef,
        linear_model.LinearRegression(positive=True),
    )
    yield case("lasso_path", lambda: gd.lasso_path(X, y, l1s).best.coef, folded)
    yield case("tune_ridge", lambda: gd.tune_ridge(X, y, alphas).best.coef, linear_model.RidgeCV(alphas))
    for name, options, target in (
        ("Lasso", {"alpha": l1}, y),
        ("ElasticNet", {"alpha": l1}, y),
        ("LassoCV", {"alphas": l1s}, y),
        ("ElasticNetCV", {"alphas": l1s}, y),
        ("RidgeClassifier", {}, classes),
    ):
        own, peer = (getattr(library, name)(**options) for library in (estimators, linear_model))
        yield case(f"{name}.fit", lambda own=own, target=target: own.fit(X, target).coef_.T, peer, target)
