"""The estimators beside the `gd.solve` call that does their work, and beside scikit-learn's."""

import numpy as np
import pytest
from sklearn import linear_model

import gdaccel as gd
from bench.harness import QUICK, assert_near_truth, measure, shared_table
from gdaccel import estimators

# Small enough to leave the fit near the truth.
ALPHAS = np.geomspace(1e-8, 1e-2, 20)
SHAPES = [(10_000_000, 2, "float64"), (1_000_000, 100, "float64"), (200_000, 512, "float32")]
FIXED_SGD = {"learning_rate": "constant", "eta0": 1e-4, "max_iter": 2, "tol": None, "penalty": None}


def fitted(library, name, **options):
    return lambda X, y: getattr(library, name)(**options).fit(X, y).coef_


def both(name, **options):
    return {
        "gdaccel": fitted(estimators, name, **options),
        "scikit-learn": fitted(linear_model, name, **options),
    }


def solved(solver="normal", alpha=0.0):
    return {"gdaccel, solve": lambda X, y: gd.solve(X, y, solver, l2=alpha / len(X)).coef}


CASES = {
    "LinearRegression": both("LinearRegression") | solved(),
    "Ridge": both("Ridge", alpha=ALPHAS[0]) | solved(alpha=ALPHAS[0]),
    "RidgeCV": both("RidgeCV", alphas=ALPHAS),
    "SGDRegressor": both("SGDRegressor", **FIXED_SGD)
    | solved(gd.SGD(learning_rate=1e-4, max_epochs=2, tol=None)),
    "GDRegressor": {"gdaccel": fitted(estimators, "GDRegressor")} | solved("batch"),
}


@pytest.mark.parametrize(("name", "contender"), [(name, each) for name in CASES for each in CASES[name]])
@pytest.mark.parametrize("shape", [(50_000, 4, "float64")] if QUICK else SHAPES, ids=str)
def test_estimator(benchmark, shape, name, contender):
    # A stated rate reaches the truth only on independent columns.
    table, run = shared_table(*shape, independent=name == "SGDRegressor"), CASES[name][contender]
    # Loading the kernels would otherwise leave the first case too few rounds to show a 10% difference.
    run(table.X[:40_000], table.y[:40_000])
    coef = measure(benchmark, lambda: run(table.X, table.y), table, work=name, contender=contender)
    slack = 0.3 if name == "SGDRegressor" else 0.0
    assert_near_truth(coef, table, slack, contender=contender.partition(",")[0])
