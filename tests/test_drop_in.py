"""Programs written for scikit-learn's linear models, run with gdaccel's."""

import pickle
import tracemalloc
import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn import config_context, linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import accuracy_score, f1_score, get_scorer, roc_auc_score
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, cross_val_predict

import gdaccel as gd
from gdaccel import estimators
from tests.test_estimators import ALPHAS, assert_same, data, theta_of

# With these, scikit-learn's coordinate descent reaches the optimum too.
TIGHT = {"tol": 1e-13, "max_iter": 100_000}
PATH = ["alpha_", "alphas_", "mse_path_"]


def both(name, **options):
    return [getattr(library, name)(**options) for library in (estimators, linear_model)]


@pytest.mark.parametrize("positive", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(("shape", "targets"), [((60, 4), ()), ((60, 4), (1,)), ((12, 30), (3,))])
@pytest.mark.parametrize("name", ["Lasso", "ElasticNet"])
def test_l1_estimators(rng, name, shape, targets, fit_intercept, positive):
    options = TIGHT | {"alpha": 0.4, "fit_intercept": fit_intercept, "positive": positive}
    assert_same(name, options, *data(rng, *shape, targets), ["dual_gap_"], rtol=1e-7)


@pytest.mark.parametrize("shape", [(60, 4), (400, 30), (12, 420)])
@pytest.mark.parametrize("positive", [False, True])
def test_the_duality_gap_is_measured(rng, shape, positive):
    X, y, _ = data(rng, *shape)
    model = estimators.ElasticNet(0.1, positive=positive).fit(X, y)
    assert 0 <= model.dual_gap_ < 1e-11 * y.var()
    assert_allclose(model.solution_._gradient[:, 0], (model.predict(X) - y) @ X / len(y), atol=1e-10)
    # The same fit is not optimal for half of its l1, and the gap must bound by how much.
    fit = model.solution_
    model.solution_ = replace(fit, l1=0.025, loss=fit.loss - 0.025 * abs(fit.coef).sum())
    least = gd.solve(X, y, l1=0.025, l2=0.05, bounds=fit.bounds).loss
    assert 0 < model.solution_.loss - least <= model.dual_gap_ < model.solution_.loss


@pytest.mark.parametrize("options", [{}, {"positive": True}, {"fit_intercept": False}])
def test_the_duality_gap_is_measured_without_an_l1_penalty(rng, options):
    X, y, _ = data(rng, 60, 4)
    for alpha in (0.0, 0.1):
        model = estimators.ElasticNet(alpha, l1_ratio=0, **options).fit(X + 3, y)
        assert 0 <= model.dual_gap_ < 1e-20 * y.var()
    fit = model.solution_
    model.solution_ = replace(fit, l2=0.05, loss=fit.loss - 0.025 * (fit.coef**2).sum())
    least = gd.solve(X + 3, y, l2=0.05, bounds=fit.bounds, fit_intercept=fit.fit_intercept).loss
    assert 0 < model.solution_.loss - least <= model.dual_gap_


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("LassoCV", {"alphas": 6}),
        ("LassoCV", {"alphas": 6, "positive": True, "cv": KFold(4, shuffle=True, random_state=0)}),
        ("LassoCV", {"alphas": 6, "eps": 0.1, "cv": ShuffleSplit(3, random_state=0), "fit_intercept": False}),
        ("ElasticNetCV", {"alphas": 6, "l1_ratio": [0.2, 0.9]}),
        ("ElasticNetCV", {"alphas": [0.1, 3, 0.5], "l1_ratio": [0, 0.7], "cv": 3}),
    ],
    ids=repr,
)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_cross_validated_l1_estimators(rng, name, options):
    more = ["l1_ratio_"] * (name == "ElasticNetCV")
    assert_same(name, TIGHT | options, *data(rng, 61, 8), PATH + more, rtol=1e-7)


def test_every_fold_counts_alike_in_the_choice_of_alpha(rng):
    X, y, w = data(rng, 40, 8)
    y[:10], w[:10] = -y[:10], 1e-3
    ours, theirs = (each.fit(X, y, w) for each in both("LassoCV", alphas=12, cv=4, **TIGHT))
    assert ours.alpha_ > gd.lasso_path(X, y, 12, cv=4, sample_weight=w).best_l1
    assert_allclose([ours.alpha_, *ours.coef_], [theirs.alpha_, *theirs.coef_], atol=1e-9)


def test_positive_coefficients(rng):
    X, y, w = data(rng, targets=(2,))
    assert_same("LinearRegression", {"positive": True}, X, y, w, [])
    ours, theirs = (each.fit(X, y, w) for each in both("Ridge", alpha=9.0, positive=True, tol=1e-12))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-4)
    assert ours.coef_.min() == 0
    streamed = clone(ours).fit(X[:20], y[:20], w[:20]).partial_fit(X[20:], y[20:], w[20:])
    assert_allclose(pickle.loads(pickle.dumps(streamed)).coef_, ours.coef_)


@pytest.mark.parametrize("class_weight", [None, "balanced"])
@pytest.mark.parametrize("kind", ["two", "three texts", "one", "several labels"])
def test_ridge_classifier(rng, kind, class_weight):
    X, y, w = data(rng, targets=(3,))
    labels = {
        "two": np.where(y[:, 0] > 1, 7, -2),
        "three texts": pd.Series(np.array(["z", "a", "m"])[y.argmax(axis=1)]),
        "one": np.full(60, 4),
        "several labels": (y > 0).astype(int),
    }[kind]
    ours, theirs = (each.fit(X, labels, w) for each in both("RidgeClassifier", class_weight=class_weight))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-12, strict=True)
    assert_allclose(ours.decision_function(X), theirs.decision_function(X), strict=True)
    assert_array_equal(ours.classes_, theirs.classes_)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))
    assert ours.score(X, labels, w) == theirs.score(X, labels, w)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    "options", [{"store_cv_results": True}, {"class_weight": "balanced"}, {"cv": 3}], ids=repr
)
def test_ridge_classifier_cv(rng, classes, options):
    X, y, w = data(rng, targets=(classes,))
    labels = np.array(["z", "a", "m"])[(y - y.mean(axis=0)).argmax(axis=1)]
    ours, theirs = (each.fit(X, labels, w) for each in both("RidgeClassifierCV", alphas=ALPHAS, **options))
    for name in ["alpha_", "best_score_", "coef_", *["cv_results_"] * ("store_cv_results" in options)]:
        assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12, strict=True)
    assert_array_equal(pickle.loads(pickle.dumps(ours)).predict(X), theirs.predict(X))


@pytest.mark.parametrize(("classes", "scoring"), [(2, "accuracy"), (2, "roc_auc"), (3, "f1_macro")])
def test_a_classifier_scores_the_fits_that_leave_each_row_out(rng, classes, scoring):
    X = rng.standard_normal((20, 3))
    labels = np.array(["z", "a", "m"])[(X + rng.standard_normal(X.shape))[:, :classes].argmax(axis=1)]
    metric, method = {
        "accuracy": (accuracy_score, "predict"),
        "roc_auc": (roc_auc_score, "decision_function"),
        "f1_macro": (partial(f1_score, average="macro"), "predict"),
    }[scoring]
    held_out = cross_val_predict(linear_model.RidgeClassifier(2.0), X, labels, cv=KFold(20), method=method)
    model = estimators.RidgeClassifierCV([2.0], scoring=scoring).fit(X, labels)
    assert model.best_score_ == pytest.approx(metric(labels, held_out))


def test_columns_of_labels_must_be_indicators(rng):
    X, y, _ = data(rng, targets=(2,))
    with pytest.raises(ValueError, match="columns of 0 and 1"):
        estimators.RidgeClassifier().fit(X, 1 + (y > 0))


def test_a_classifier_on_a_device(rng, real_backend):
    X, y, _ = data(rng)
    X, labels = X.astype(np.float32), (y > 0).astype(np.float32)
    placed, expected = (
        list(map(real_backend.to_device, (X, labels))),
        linear_model.RidgeClassifier().fit(X, labels),
    )
    model = estimators.RidgeClassifier().fit(*placed)
    assert_array_equal(model.predict(placed[0]), expected.predict(X), strict=True)
    assert type(model.decision_function(placed[0])) is type(placed[0])
    assert model.score(*placed) == expected.score(X, labels)


@pytest.mark.parametrize("scoring", [None, "r2", "neg_mean_absolute_error", "neg_mean_squared_error"])
@pytest.mark.parametrize(("shape", "targets"), [((60, 4), ()), ((60, 4), (3,)), ((12, 30), (1,))])
def test_leave_one_out_with_any_scorer(rng, scoring, shape, targets):
    options = {"alphas": ALPHAS, "scoring": scoring, "store_cv_results": True}
    options["alpha_per_target"] = targets == (3,)
    assert_same(
        "RidgeCV", options, *data(rng, *shape, targets), ["alpha_", "best_score_", "cv_results_"], 1e-6
    )


@pytest.mark.parametrize("name", ["RidgeCV", "LassoCV", "ElasticNetCV"])
def test_groups_reach_the_splitter(rng, name):
    (X, y, w), groups = data(rng), rng.integers(7, size=60)
    models = both(name, cv=GroupKFold(3), alphas=ALPHAS, **({} if name == "RidgeCV" else TIGHT))
    with pytest.raises(ValueError, match="enable_metadata_routing"):
        models[0].fit(X, y, groups=groups)
    with config_context(enable_metadata_routing=True):
        ours, theirs = (each.fit(X, y, sample_weight=w, groups=groups) for each in models)
        with pytest.raises(TypeError, match="group"):
            clone(ours).fit(X, y, group=groups)
    for attribute in ("coef_", "alpha_", "best_score_" if name == "RidgeCV" else "mse_path_"):
        assert_allclose(getattr(ours, attribute), getattr(theirs, attribute))


@pytest.mark.parametrize("cv", [None, GroupKFold(3)], ids=repr)
@pytest.mark.parametrize("requested", [True, False])
def test_weights_reach_a_scorer_that_requests_them(rng, cv, requested):
    (X, y, w), params = data(rng), {"groups": rng.integers(7, size=60)} if cv else {}
    with config_context(enable_metadata_routing=True):
        scorer = get_scorer("neg_mean_absolute_error").set_score_request(sample_weight=requested)
        models = both("RidgeCV", cv=cv, scoring=scorer)
        ours, theirs = (each.fit(X, y, sample_weight=w, **params) for each in models)
    assert ours.best_score_ == pytest.approx(theirs.best_score_)


@pytest.mark.parametrize(
    "model",
    [
        estimators.SGDRegressor(),
        estimators.SGDRegressor(eta0=0.01),
        estimators.SGDRegressor(tol=1e-3),
        estimators.SGDRegressor(learning_rate="adaptive"),
        estimators.SGDRegressor(early_stopping=True),
        estimators.GDRegressor(learning_rate=0.01, tol=1e-9),
        estimators.GDRegressor(batch_size=2),
    ],
    ids=repr,
)
def test_running_out_of_epochs_warns_as_scikit_learn_does(rng, model):
    X, y, _ = data(rng)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        clone(model).set_params(max_iter=1).fit(X, y)
    [warning] = caught
    assert isinstance(warning.message, ConvergenceWarning)
    assert isinstance(warning.message, gd.ConvergenceWarning)
    assert "max_iter=1" in str(warning.message)


def test_a_diverging_rate_is_not_taken_for_a_stall(rng):
    X, y, _ = data(rng, 20)
    with pytest.raises(gd.DivergenceError):
        estimators.SGDRegressor(eta0=0.01, tol=1e-3).fit(30 * X, y)


def test_the_adaptive_rate_falls_at_each_stall(rng):
    X, y, _ = data(rng)
    options = {"shuffle": False, "eta0": 0.02, "n_iter_no_change": 2}
    model = estimators.SGDRegressor(learning_rate="adaptive", tol=1e9, **options).fit(X, y)
    # With that tol, every epoch after the first is a stall.
    stepped = linear_model.SGDRegressor(learning_rate="constant", **options)
    for rate in [0.02, *np.repeat(0.02 / 5 ** np.arange(8), 2)]:
        stepped.set_params(eta0=rate).partial_fit(X, y)
    assert_allclose(theta_of(model), theta_of(stepped))
    assert model.t_ == stepped.t_


def test_early_stopping_holds_out_scikit_learns_rows(rng):
    options = {"early_stopping": True, "eta0": 0.003, "tol": 1e-3, "shuffle": False, "random_state": 3}
    options |= {"learning_rate": "constant", "validation_fraction": 0.3}
    assert_same("SGDRegressor", options, *data(rng), ["n_iter_", "t_"])
    X, y, _ = data(rng)
    with pytest.raises(ValueError, match="row 59"):
        estimators.SGDRegressor(**options).fit(X, np.append(y[:-1], np.nan))


@pytest.mark.parametrize(
    ("options", "ratio"),
    [({"penalty": "l1"}, 1), ({"penalty": "elasticnet"}, 0.15), ({"average": True}, 0)],
    ids=repr,
)
def test_l1_penalties_and_averaging_give_sgds_optimum(rng, options, ratio):
    X, y, w = data(rng)
    model = estimators.SGDRegressor(alpha=2.0, **options)
    expected = gd.solve(X, y, l1=2 * ratio / w.mean(), l2=2 * (1 - ratio) / w.mean(), sample_weight=w).theta
    assert_allclose(theta_of(model.fit(X, y, sample_weight=w)), expected)
    model.fit(X[:20], y[:20], sample_weight=w[:20]).partial_fit(X[20:], y[20:], w[20:])
    assert_allclose(theta_of(model), expected)
    assert_allclose(model.sparsify().predict(X), X @ expected[1:] + expected[0])


@pytest.mark.parametrize("name", estimators.__all__)
def test_sparse_input_gives_the_dense_copys_model(rng, name):
    X, y, w = data(rng, 700, 6)
    X, y = X * (X > 1.3), (y > 0).astype(int)
    model = getattr(estimators, name)(**{"alpha": 0.02} if name in ("Lasso", "ElasticNet") else {})
    expected = clone(model).fit(X, y, sample_weight=w)
    for kind in (sparse.csr_array, sparse.coo_matrix):
        model.fit(kind(X), y, sample_weight=w)
        assert_allclose(model.predict(kind(X)), expected.predict(X), atol=0.02 if "GD" in name else 1e-9)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(sparse.csr_array(np.full((1, 6), np.nan)))


@pytest.fixture
def hashed(rng):
    X = sparse.random_array((3000, 20_000), density=5e-4, format="csr", random_state=rng)
    return X, X @ rng.standard_normal(20_000)


@pytest.mark.parametrize(
    "model",
    [estimators.Ridge(), estimators.RidgeCV([1.0], cv=2), estimators.SGDRegressor(max_iter=2, tol=None)],
    ids=repr,
)
def test_wide_sparse_data_takes_no_dense_matrix(hashed, model):
    clone(model).fit(*hashed)
    tracemalloc.start()
    model = clone(model).fit(*hashed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    if isinstance(model, estimators.Ridge):
        with pytest.raises(ValueError, match="give every chunk to partial_fit"):
            model.partial_fit(*hashed)


def test_a_stream_too_wide_to_summarise_runs_scikit_learns_epochs(hashed):
    (X, y), models = hashed, both("SGDRegressor", shuffle=False, fit_intercept=False)
    ours, theirs = (each.partial_fit(X[:900], y[:900]).partial_fit(X[900:], y[900:]) for each in models)
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-12)


@pytest.mark.parametrize("model", [estimators.Ridge(fit_intercept=False), estimators.Lasso(0.1)], ids=repr)
def test_float32_predictions_survive_a_change_of_coefficients(rng, model):
    X, y, _ = (each.astype(np.float32) for each in data(rng))
    model = clone(model).fit(X, y)
    model.coef_ = 2 * model.coef_
    assert_allclose(model.predict(X), (X @ model.coef_ + model.intercept_).astype(np.float32), strict=True)
