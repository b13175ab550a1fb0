"""The estimators, beside scikit-learn's of the same name."""

import numpy as np
from sklearn import linear_model

from bench.interfaces.case import Case
from gdaccel import estimators as own
from gdaccel.cli.workloads import make_table

_ALPHAS = np.geomspace(1e-2, 1e2, 10)
_STATED = {"learning_rate": "invscaling", "eta0": 0.01}


def estimators(table):
    X, y, _ = table

    def case(label, name, use, tolerance=1e-6, **options):
        ours, theirs = (getattr(library, name) for library in (own, linear_model))
        return Case(
            label, "scikit-learn", lambda: use(ours(**options)), lambda: use(theirs(**options)), tolerance
        )

    def fit(model):
        return model.fit(X, y).coef_

    def in_parts(model):
        for part in parts:
            model.partial_fit(*part)
        return model.coef_

    yield case("LinearRegression.fit", "LinearRegression", fit)
    yield case("Ridge.fit", "Ridge", fit)
    yield case("RidgeCV.fit", "RidgeCV", fit, 1e-4, alphas=_ALPHAS)
    yield case("RidgeCV.fit, cv=3", "RidgeCV", fit, 1e-4, cv=3)
    ours, theirs = own.Ridge().fit(X, y), linear_model.Ridge().fit(X, y)
    yield Case("Ridge.predict", "scikit-learn", lambda: ours.predict(X), lambda: theirs.predict(X))
    yield Case("Ridge.score", "scikit-learn", lambda: ours.score(X, y), lambda: theirs.score(X, y))

    # scikit-learn's SGD gets near the optimum only on independent, standardised columns.
    X, y, _ = make_table(*X.shape, independent=True)
    parts = list(zip(np.array_split(X, 10), np.array_split(y, 10), strict=True))
    yield case("SGDRegressor.fit", "SGDRegressor", fit, 0.3)
    yield case("SGDRegressor.fit, stated rate", "SGDRegressor", fit, 0.3, tol=1e-3, **_STATED)
    yield case("SGDRegressor.partial_fit", "SGDRegressor", in_parts, 1.0)
    yield case("SGDRegressor.partial_fit, stated rate", "SGDRegressor", in_parts, 0.3, **_STATED)
    yield Case(
        "GDRegressor.fit",
        "SGDRegressor",
        lambda: fit(own.GDRegressor()),
        lambda: fit(linear_model.SGDRegressor()),
        0.3,
    )
