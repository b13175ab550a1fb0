import copy
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import linear_model
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import KFold, ShuffleSplit, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gdaccel as gd
from gdaccel import estimators
from gdaccel.estimators import (
    ElasticNet,
    ElasticNetCV,
    GDRegressor,
    Lasso,
    LassoCV,
    LinearRegression,
    Ridge,
    RidgeCV,
    SGDRegressor,
)
from tests.oracles import conditioned, exact_theta, objective, scaled_error, textbook_descent

ALPHAS = np.geomspace(1e-3, 1e3, 7)


def data(rng, m=60, n=4, targets=()):
    X = rng.standard_normal((m, n)) + 1
    y = X @ rng.standard_normal((n, *targets)) + 3 * rng.standard_normal((m, *targets))
    return X, y, rng.uniform(0.5, 4, m)


def assert_same(name, options, X, y, w, attributes, rtol=1e-8):
    ours, theirs = (
        getattr(library, name)(**options).fit(X, y, sample_weight=w) for library in (estimators, linear_model)
    )
    pairs = [(getattr(ours, each), getattr(theirs, each)) for each in ["coef_", "intercept_", *attributes]]
    pairs += [(ours.predict(X), theirs.predict(X)), (ours.score(X, y, w), theirs.score(X, y, w))]
    for actual, expected in pairs:
        assert np.shape(actual) == np.shape(expected)
        assert_allclose(actual, expected, rtol=rtol, atol=1e-11)


def theta_of(model):
    return np.append(model.intercept_, model.coef_)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("targets", [(), (1,), (3,)])
@pytest.mark.parametrize("shape", [(60, 4), (12, 30)])
def test_direct_estimators_give_what_scikit_learns_give(rng, shape, targets, fit_intercept, weighted):
    X, y, w = data(rng, *shape, targets)
    w, options = w if weighted else None, {"fit_intercept": fit_intercept}
    assert_same("LinearRegression", options, X, y, w, ["rank_", "singular_"])
    assert_same("Ridge", options | {"alpha": np.array([3, 0.1, 50]) if targets == (3,) else 3.0}, X, y, w, [])
    for more in [{}, {"alpha_per_target": targets != (1,)}, {"scoring": "neg_mean_squared_error"}, {"cv": 3}]:
        assert_same("RidgeCV", options | more | {"alphas": ALPHAS}, X, y, w, ["alpha_", "best_score_"])


@pytest.mark.parametrize(
    "options",
    [
        {"cv": KFold(4, shuffle=True, random_state=1)},
        {"cv": ShuffleSplit(3, random_state=1)},
        {"cv": TimeSeriesSplit(3)},
        {"cv": 3, "scoring": "neg_mean_squared_error"},
        {"cv": 3, "scoring": "neg_mean_absolute_error"},
    ],
    ids=repr,
)
def test_splitters_and_scorers(rng, options):
    assert_same("RidgeCV", options | {"alphas": ALPHAS[::2]}, *data(rng), ["alpha_", "best_score_"])


def test_leave_one_out_on_every_backend_against_refitting(rng, backend):
    X, y, w = data(rng, 14, 3)
    X = np.column_stack([X * [1e-4, 1, 1e4] + [0, 1e6, 0], np.arange(14) == 0])

    def miss(row):
        rest = np.arange(14) != row
        theta = exact_theta(X[rest], y[rest], w=w[rest], l2=1e-7 / w[rest].sum())
        return X[row] @ theta[1:] + theta[0] - y[row]

    placed = [backend.to_device(each) for each in (X, y, w)]
    model = RidgeCV([1e-7], backend=backend).fit(*placed)
    assert_allclose(-model.best_score_, np.mean(w * np.array(list(map(miss, range(14)))) ** 2), rtol=1e-6)


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"eta0": 0.02},
        {"learning_rate": "invscaling", "power_t": 0.5, "alpha": 0.1},
        {"learning_rate": "constant", "penalty": None, "fit_intercept": False},
        {"learning_rate": "optimal", "alpha": 0.5},
    ],
    ids=repr,
)
def test_stated_rates_give_scikit_learns_iterates(rng, options, weighted):
    X, y, w = data(rng)
    options = options | {"shuffle": False, "tol": None, "max_iter": 4}
    assert_same("SGDRegressor", options, X / 8, y, w / 4 if weighted else None, ["n_iter_", "t_"])


def test_streaming_at_a_stated_rate_gives_scikit_learns_iterates(rng):
    X, y, _ = data(rng)
    ours, theirs = SGDRegressor(eta0=0.03, shuffle=False), linear_model.SGDRegressor(eta0=0.03, shuffle=False)
    for rows in np.split(np.arange(60), [1, 2, 3, 20, 21, 45]):
        ours.partial_fit(X[rows], y[rows])
        theirs.partial_fit(X[rows], y[rows])
    assert_allclose(theta_of(ours), theta_of(theirs))
    assert ours.t_ == theirs.t_


@pytest.mark.parametrize("batch_size", [None, 7])
def test_gd_regressor_is_the_textbook_algorithm(rng, batch_size):
    X, y, w = data(rng)
    model = GDRegressor(
        learning_rate=0.05, alpha=0.3, batch_size=batch_size, max_iter=5, tol=None, shuffle=False
    )
    expected = textbook_descent(X, y, 0.05, [np.arange(60)] * 5, batch_size or 60, w=w, l2=0.3)[-1]
    assert_allclose(theta_of(model.fit(X, y, w)), expected)


@pytest.mark.parametrize("model", [SGDRegressor(), GDRegressor(), GDRegressor(batch_size=32)], ids=repr)
def test_defaults_need_no_scaling(rng, model):
    X = rng.uniform(0, 100, (200, 3)) * [1, 1e4, 1e-2]
    y = X @ [1, 1e-4, 100] + 10 * rng.standard_normal(200)
    best = objective(X, y, exact_theta(X, y, l2=model.alpha), l2=model.alpha)
    assert objective(X, y, theta_of(model.fit(X, y)), l2=model.alpha) < 1.001 * best


def test_scikit_learns_stopping_rule(rng):
    X, y, _ = data(rng)
    model = SGDRegressor(eta0=0.01, tol=1e-2, n_iter_no_change=3).fit(X, y)
    losses = model.solution_.history.loss[1:]
    stalled = losses[1:] > np.minimum.accumulate(losses)[:-1] - 1e-2
    assert "".join(map(str, 1 * stalled)).index("111") == model.n_iter_ - 4
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        SGDRegressor(eta0=0.01, tol=1e-2, max_iter=2).fit(X, y)


def test_starting_points(rng):
    X, y, _ = data(rng)
    options = {"learning_rate": "constant", "shuffle": False, "tol": None}
    half = SGDRegressor(max_iter=3, warm_start=True, **options).fit(X, y)
    started = SGDRegressor(max_iter=3, **options).fit(X, y, half.coef_, half.intercept_)
    expected = theta_of(linear_model.SGDRegressor(max_iter=6, **options).fit(X, y))
    assert_allclose(theta_of(started), expected)
    assert_allclose(theta_of(half.fit(X, y)), expected)


@pytest.mark.parametrize(
    "model",
    [
        SGDRegressor(eta0=0.02),
        SGDRegressor(learning_rate=gd.InverseTime(1, 50)),
        GDRegressor(learning_rate="invscaling"),
        GDRegressor(batch_size=7, eta0=0.05),
    ],
    ids=repr,
)
def test_ten_epochs_equal_ten_calls_with_a_pickle_midway(rng, real_backend, model):
    X, y, w = data(rng)
    whole = clone(model).set_params(max_iter=10, tol=None, random_state=3, backend=real_backend)
    stepped = clone(whole)
    for call in range(10):
        stepped.partial_fit(X, y, sample_weight=w)
        stepped = pickle.loads(pickle.dumps(stepped)) if call == 4 else stepped
    assert_allclose(theta_of(stepped), theta_of(whole.fit(X, y, sample_weight=w)), rtol=1e-11)
    assert stepped.t_ == whole.t_


@pytest.mark.parametrize("first", ["fit", "partial_fit"])
@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize("cuts", [[1, 2, 30], [3, 50], [40]])
@pytest.mark.parametrize("model", [LinearRegression(), Ridge(5.0), GDRegressor(alpha=0.1)], ids=repr)
def test_chunks_give_the_fit_to_all_the_rows(rng, model, cuts, fit_intercept, first):
    X, y, w = data(rng)
    X[:, 0], X[:, 1] = np.arange(60) + 1e3, np.arange(60) >= 45
    model = clone(model).set_params(fit_intercept=fit_intercept)
    for number, rows in enumerate(np.split(np.arange(60), cuts)):
        getattr(model, "partial_fit" if number else first)(X[rows], y[rows], w[rows])
        model = pickle.loads(pickle.dumps(model))
    l2 = getattr(model, "alpha", 0) / (w.sum() if isinstance(model, Ridge) else 1)
    expected = exact_theta(X, y, w=w, l2=l2, intercept=fit_intercept)
    assert_allclose(theta_of(model)[1 - fit_intercept :], expected, rtol=1e-8)


@pytest.mark.parametrize("snapshot", [copy.copy, copy.deepcopy, lambda model: model])
def test_a_streamed_fit_is_that_of_the_settings_and_rows_at_its_call(rng, snapshot):
    X, y, _ = data(rng)
    model = Ridge(5.0).partial_fit(X[:20], y[:20]).partial_fit(X[20:40], y[20:40])
    kept = snapshot(model)
    if kept is not model:
        model.partial_fit(X[40:], y[40:])
    kept.set_params(alpha=0.0, fit_intercept=False)
    assert_allclose(theta_of(kept), exact_theta(X[:40], y[:40], l2=5 / 40))


def test_a_stream_that_cannot_be_solved_yet_still_pickles(rng):
    X, y, _ = data(rng)
    model = pickle.loads(pickle.dumps(LinearRegression().partial_fit(1e-200 * X, y)))
    with pytest.raises(ValueError, match="rescale"):
        model.predict(X)
    assert_allclose(theta_of(model.partial_fit(X, y)), exact_theta(np.vstack([0 * X, X]), np.tile(y, 2)))


def test_a_fit_replaces_a_stream_that_was_never_read(rng):
    X, y, _ = data(rng)
    model = LinearRegression().partial_fit(X[:20], -y[:20]).fit(X, y)
    assert_allclose(theta_of(copy.copy(model)), exact_theta(X, y))


def test_one_hot_columns_in_a_pipeline(rng):
    levels, y = rng.integers(9, size=(90, 1)), rng.random(90)
    ours = make_pipeline(OneHotEncoder(), Ridge()).fit(levels, y)
    theirs = make_pipeline(OneHotEncoder(sparse_output=False), linear_model.Ridge()).fit(levels, y)
    assert_allclose(ours.predict(levels), theirs.predict(levels))


def test_partial_fit_after_fit_keeps_ill_conditioned_rows_and_their_errors(rng):
    X = conditioned(rng, 200, 4, 1e6)
    y = X.sum(axis=1) + 1e-6 * rng.standard_normal(200)
    model = LinearRegression().fit(X[:120], y[:120]).partial_fit(X[120:], y[120:])
    assert scaled_error(X, model.coef_, exact_theta(X, y)[1:]) < 1e-8
    assert_allclose(model.solution_.summary().std_error, gd.solve(X, y).summary().std_error, rtol=1e-6)


@pytest.mark.parametrize("model", [LinearRegression(), SGDRegressor(), SGDRegressor(eta0=0.01)], ids=repr)
def test_a_bad_chunk_changes_nothing(rng, model):
    X, y, _ = data(rng)
    model, clean = (clone(model).partial_fit(X[:30], y[:30]) for _ in range(2))
    for call in (model.partial_fit, model.fit):
        with pytest.raises(ValueError, match=r"NaN\) in row 29"):
            call(X[30:], np.append(y[30:-1], np.nan))
    assert_allclose(*(theta_of(each.partial_fit(X[30:], y[30:])) for each in (model, clean)), rtol=0)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(positive="yes"),
        LinearRegression(tol=-1.0),
        Ridge(solver="newton"),
        Ridge(max_iter=0),
        Ridge(alpha=-1),
        RidgeCV(cv=3, store_cv_results=True),
        RidgeCV(alphas=[0.0]),
        Lasso(alpha=-1.0),
        Lasso(selection="greedy"),
        ElasticNet(l1_ratio=1.5),
        ElasticNetCV(l1_ratio=0),
        ElasticNetCV(l1_ratio=[0.5, 2]),
        LassoCV(alphas=[1, -1]),
        LassoCV(eps=0),
        SGDRegressor(loss="huber"),
        SGDRegressor(penalty="l3"),
        SGDRegressor(learning_rate="pa1"),
        SGDRegressor(early_stopping=True, penalty="l1"),
        SGDRegressor(average=10, eta0=0.01, tol=None),
        GDRegressor(batch_size=0),
        GDRegressor(backend="tpu"),
    ],
    ids=repr,
)
def test_bad_and_unsupported_options_are_refused_by_name(rng, model):
    X, y, _ = data(rng)
    with pytest.raises((ValueError, TypeError), match=repr(model).partition("(")[2].partition("=")[0]):
        model.fit(X, y)


@pytest.mark.parametrize(
    "model",
    [
        LinearRegression(),
        RidgeCV(cv=3),
        RidgeCV(scoring="r2"),
        LassoCV(alphas=3, cv=TimeSeriesSplit(2)),
        SGDRegressor(),
        GDRegressor(),
    ],
    ids=repr,
)
def test_device_arrays_stay_on_their_device(rng, real_backend, model):
    X, y, _ = (each.astype(np.float32) for each in data(rng))
    placed, expected = [real_backend.to_device(each) for each in (X, y)], clone(model).fit(X, y)
    model = clone(model).fit(*placed)
    assert model.solution_.backend == real_backend.name
    assert type(model.predict(placed[0])) is type(placed[0])
    assert model.predict(placed[0]).dtype == np.float32
    assert_allclose(real_backend.to_host(model.predict(placed[0])), expected.predict(X), rtol=1e-5)
    assert model.score(*placed) == pytest.approx(expected.score(X, y))
    with pytest.raises(ValueError, match="infinity in row 0"):
        model.predict(real_backend.to_device(np.full((1, 4), np.inf, dtype=np.float32)))


def test_frames_of_any_column_type(rng):
    pl = pytest.importorskip("polars")
    X, y, _ = data(rng)
    X[:, :2] = X[:, :2].round()
    frame, expected = pd.DataFrame(X, columns=list("abcd")), linear_model.Ridge().fit(X, y).predict(X)
    for table in [frame.astype({"a": "Int64"}), frame.astype({"b": object}), pl.from_pandas(frame)]:
        model = Ridge().fit(table, pd.Series(y), sample_weight=1.0)
        assert list(model.feature_names_in_) == list("abcd")
        assert_allclose(model.predict(table), expected)
    with pytest.raises(TypeError, match="masked"):
        Ridge().fit(np.ma.masked_less(X, 0), y)


@pytest.mark.parametrize("framed", [False, True])
def test_x_is_not_copied(rng, framed):
    X = rng.integers(100, size=(500_000, 24), dtype=np.int32).astype(np.float32)
    y, size = X[:, 0] + rng.standard_normal(len(X)), X.nbytes
    X = pd.DataFrame(X) if framed else X
    Ridge().fit(X, y)
    tracemalloc.start()
    Ridge().fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < size / 10


@pytest.mark.parametrize("name", ["LinearRegression", "Ridge", "SGDRegressor", "GDRegressor"])
def test_a_pickled_fit_to_wide_data_holds_none_of_its_rows(rng, name):
    X, y = rng.standard_normal((30, 200)), rng.standard_normal(30)
    kept = pickle.loads(pickle.dumps(getattr(estimators, name)().fit(X, y)))._rows._factor.feature_root
    likeness = np.corrcoef(kept, X - X.mean(axis=0))[: len(kept), len(kept) :]
    assert abs(likeness).max() < 0.9
