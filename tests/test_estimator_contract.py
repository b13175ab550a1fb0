import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from gdaccel import estimators
from gdaccel.estimators import (
    ElasticNet,
    ElasticNetCV,
    GDRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeClassifier,
    RidgeClassifierCV,
    RidgeCV,
    SGDRegressor,
)

ALL = [
    LinearRegression(),
    Ridge(),
    RidgeCV(),
    RidgeCV(cv=3),
    RidgeClassifier(),
    RidgeClassifierCV(),
    Lasso(),
    ElasticNet(),
    LassoCV(alphas=4, cv=3),
    ElasticNetCV(alphas=4, cv=3),
    SGDRegressor(),
    GDRegressor(),
    GDRegressor(batch_size=8),
]


def excused(estimator):
    if isinstance(estimator, SGDRegressor):
        return {
            f"check_sample_weight_equivalence_on_{kind}_data": "a repeated row is visited twice"
            for kind in ("dense", "sparse")
        }
    return {}


@parametrize_with_checks(ALL, expected_failed_checks=excused)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ALL, ids=repr)
def test_column_names_are_checked(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


@pytest.mark.parametrize("name", [name for name in estimators.__all__ if name != "GDRegressor"])
def test_every_parameter_of_scikit_learns_exists(name):
    theirs, ours = (getattr(library, name)().get_params() for library in (linear_model, estimators))
    assert ours.keys() >= theirs.keys() | {"backend"}


def test_a_pipeline_in_a_parallel_search(rng):
    X = pd.DataFrame(rng.standard_normal((120, 3)), columns=list("abc"))
    y = X.a * X.b + rng.standard_normal(120)

    def search(model, jobs):
        pipeline = make_pipeline(PolynomialFeatures(), StandardScaler(), model)
        return GridSearchCV(pipeline, {"ridge__alpha": [0.1, 10, 1000]}, n_jobs=jobs).fit(X, y)

    ours, theirs = search(Ridge(), 2), search(linear_model.Ridge(), None)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])
    assert_allclose(ours.predict(X), theirs.predict(X))
    assert isinstance(ours.predict(X), np.ndarray)
