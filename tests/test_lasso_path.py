"""`lasso_path`, and Accumulators as the folds of both paths."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gdaccel as gd
from gdaccel.solvers.direct.lasso import costs, selection
from tests.optimality import KINDS, assert_optimal, awkward_table, largest_l1, random_bounds
from tests.oracles import conditioned, scaled_error


def held_out_losses(X, y, labels, l1s, w, **settings):
    """(penalties, folds), from a separate fit to each training set."""

    def loss(held, l1):
        found = gd.solve(X[~held], y[~held], l1=l1, sample_weight=w[~held], **settings)
        return np.average((found.predict(X[held]) - y[held]) ** 2, weights=w[held], axis=0) / 2

    return np.array([[loss(labels == label, l1) for label in np.unique(labels)] for l1 in l1s])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("count", [5, 30], ids=["NumPy", "compiled"])
def test_every_fit_on_a_path_is_optimal(kind, count, monkeypatch):
    monkeypatch.setattr(costs, "_COMPILED_VALUES", 0 if count == 30 else np.inf)
    rng = np.random.default_rng(KINDS.index(kind))
    for m, n in ((100, 6), (60, 25), (15, 25), (12, 70)):
        X, y = awkward_table(rng, kind, m, n)
        bounds, share, centred = random_bounds(rng, X), rng.choice([0, 0, 0.5]), bool(rng.random() < 0.7)
        path = gd.lasso_path(X, y, count, cv=2, bounds=bounds, l2_per_l1=share, fit_intercept=centred)
        for l1, coef, intercept in zip(path.l1s, path.coefs, path.intercepts, strict=True):
            assert_optimal(X, y, coef, intercept if centred else None, l1=l1, l2=share * l1, bounds=bounds)


@pytest.fixture(params=[True, False], ids=["moments", "working sets"])
def either_method(request, monkeypatch):
    monkeypatch.setattr(selection, "path_suits_moments", lambda _: request.param)


def test_a_column_far_from_its_threshold_can_join_at_the_next_penalty():
    X = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]] * 1000)
    path = gd.lasso_path(X, X @ [3, 1], [100, 0.5], cv=None)
    np.testing.assert_allclose(path.coefs[-1], [2.5, 0.5])


@pytest.mark.usefixtures("either_method")
@pytest.mark.parametrize("shape", [(80, 6), (30, 450)])
def test_a_count_runs_from_no_coefficient_to_a_thousandth(rng, shape):
    X, y = awkward_table(rng, "plain", *shape)
    path = gd.lasso_path(X, y, 4, cv=None)
    np.testing.assert_allclose(path.l1s, largest_l1(X, y) * np.array([1, 0.1, 0.01, 0.001]))
    assert (path.coefs[0].any(), path.cv_loss, path.best) == (False, None, None)
    highest = gd.lasso_path(X, y, 1, cv=None, bounds=(None, 0)).l1s[0]
    assert highest == pytest.approx(((y.mean() - y) @ X).max() / len(y))


@pytest.mark.parametrize(("n", "convert"), [(6, np.asarray), (450, np.asarray), (450, sparse.csr_array)])
def test_losses_are_those_of_separate_fits(rng, either_method, n, convert):
    X, y = awkward_table(rng, "plain", 45, n)
    Y, w, labels = np.column_stack([y, X[:, 0]]), rng.random(45), rng.integers(3, size=45)
    l1s, settings = [0.3, 0.05, 1.0], {"l2": 0.01, "bounds": (-1, None)}
    path = gd.lasso_path(convert(X), Y, l1s, cv=labels, sample_weight=w, **settings)
    expected = held_out_losses(X, Y, labels, l1s, w, **settings)
    np.testing.assert_allclose(path.fold_loss, expected, rtol=1e-6)
    np.testing.assert_allclose(path.cv_loss, np.average(expected, 1, np.bincount(labels, w)), rtol=1e-6)
    assert path.best_l1.tolist() == path.l1s[path.cv_loss.argmin(axis=0)].tolist()
    best = gd.solve(X, Y, l1=path.best_l1, sample_weight=w, **settings)
    np.testing.assert_allclose(path.best.theta, best.theta, rtol=1e-9)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(path)).coefs, path.coefs)


def test_a_path_reads_dask_and_files(rng, tmp_path, either_method):
    from dask.array import from_array

    X, y = awkward_table(rng, "plain", 24, 30)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet(tmp_path / "rows.parquet")
    expected = gd.lasso_path(X, y, [0.5, 0.1], cv=3).fold_loss
    for data in ((from_array(X, (10, -1)), from_array(y, 10)), (gd.scan(tmp_path / "rows.parquet", "y"),)):
        np.testing.assert_allclose(gd.lasso_path(*data, l1s=[0.5, 0.1], cv=3).fold_loss, expected, rtol=1e-6)


def test_a_support_too_large_for_a_paths_factor_is_left_to_working_sets(rng, monkeypatch):
    X, y = awkward_table(rng, "plain", 20, 450)
    expected = gd.lasso_path(X, y, 3, l2=1.0, cv=2)
    monkeypatch.setattr(selection, "MOST_PATH_FEATURES", 100)
    monkeypatch.delattr(selection, "path_slopes")
    path = gd.lasso_path(X, y, 3, l2=1.0, cv=2)
    np.testing.assert_allclose(path.coefs, expected.coefs, atol=1e-10)
    np.testing.assert_allclose(path.cv_loss, expected.cv_loss, rtol=1e-6)


def test_an_ill_conditioned_path_is_accurate(rng):
    X = conditioned(rng, 90, 5, 1e7)
    y, l1s = X.sum(axis=1) + rng.standard_normal(90), np.geomspace(1e-4, 1e-11, 20)
    path = gd.lasso_path(X, y, l1s, cv=3)
    for l1, coef in zip(l1s, path.coefs, strict=True):
        assert scaled_error(X, coef, gd.solve(X, y, l1=l1).coef) < 1e-8
    expected = held_out_losses(X, y, np.arange(90) // 30, l1s[-4:], np.ones(90))
    np.testing.assert_allclose(path.fold_loss[-4:], expected, rtol=1e-5)


@pytest.mark.parametrize(("path_of", "argument"), [(gd.lasso_path, "l1s"), (gd.ridge_path, "l2s")])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_each_accumulator_is_a_fold(rng, path_of, argument, fit_intercept):
    X, y = awkward_table(rng, "plain", 60, 4)
    frame, settings = (
        pd.DataFrame(X, columns=list("abcd")),
        {argument: [0.5, 0.01], "fit_intercept": fit_intercept},
    )
    parts = [frame[:20], frame[20:40][list("dcba")], frame[40:]]
    folds = [gd.Accumulator().update(part, y[part.index]) for part in parts]
    path, expected = path_of(folds, **settings), path_of(frame, y, cv=3, **settings)
    for name in ("coefs", "intercepts", "cv_loss"):
        np.testing.assert_allclose(getattr(path, name), getattr(expected, name), rtol=1e-10)
    assert path.best.feature_names == tuple("abcd")
    assert [fold.rows for fold in folds] == [20, 20, 20]


def test_bad_folds_and_penalties_are_refused(rng):
    X, y = awkward_table(rng, "plain", 20, 3)
    rows = gd.Accumulator().update(X, y)
    for arguments, error, message in [
        (([rows],), ValueError, "at least 2 folds"),
        (([rows, gd.Accumulator()],), ValueError, "has no rows"),
        (([rows, X],), TypeError, "must be an Accumulator"),
        (([rows, rows], [0.1]), TypeError, "by keyword"),
        (([rows, gd.Accumulator().update(X[:, :2], y)],), ValueError, "2"),
        ((X, y, 0), ValueError, "l1s must be a whole number ≥ 1"),
        ((X, y, [0.1, -1]), ValueError, "l1s must be ≥ 0"),
    ]:
        with pytest.raises(error, match=message):
            gd.lasso_path(*arguments)
