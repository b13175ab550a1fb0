import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from tests.oracles import conditioned, exact_theta, objective, scaled_error

L2S = [1.0, 0.0, 1e-6, 1e3, 1e-2]


def contiguous(m, count):
    return np.repeat(np.arange(count), [len(part) for part in np.array_split(np.arange(m), count)])


def svd_theta(X, y, *, w=None, l2=0.0, intercept=True):
    """The smallest solution, for data in sensible units."""
    w = np.ones(len(y)) if w is None else w
    mean_x, mean_y = (np.average(each, axis=0, weights=w) * intercept for each in (X, y))
    root = np.sqrt(w / w.sum())
    U, s, Vt = np.linalg.svd((X - mean_x) * root[:, None], full_matrices=False)
    kept = s > 1e-12 * max(s[0], 1)
    beta = Vt[kept].T @ (s[kept] / (s[kept] ** 2 + l2) * (U[:, kept].T @ ((y - mean_y) * root)))
    return np.append(mean_y - mean_x @ beta, beta) if intercept else beta


def by_brute_force(X, y, l2s, folds, *, w=None, intercept=True, fit=svd_theta):
    """Each l2's θ, always with an intercept's entry, and its cross-validated loss."""
    w = np.ones(len(y)) if w is None else w

    def theta(rows, l2):
        found = fit(X[rows], y[rows], w=w[rows], l2=l2, intercept=intercept)
        return found if intercept else np.append(0.0, found)

    def loss(held, l2):
        return objective(X[held], y[held], theta(~held, l2), w=w[held]) * w[held].sum() / w.sum()

    losses = [sum(loss(folds == fold, l2) for fold in np.unique(folds[w > 0])) for l2 in l2s]
    return np.array([theta(slice(None), l2) for l2 in l2s]), np.array(losses)


def assert_path(path, thetas, losses, rtol=1e-9):
    assert_allclose(path.coefs, thetas[:, 1:], rtol=rtol, atol=rtol * 1e-3)
    assert_allclose(path.intercepts, thetas[:, 0], rtol=rtol, atol=rtol * 1e-3)
    assert_allclose(path.cv_loss, losses, rtol=1e-7)
    assert_allclose(path.best.coef, thetas[path.cv_loss.argmin(), 1:], rtol=rtol, atol=rtol * 1e-3)


def plain(rng, m=83, n=4):
    X = rng.standard_normal((m, n)) + 3
    return X, X @ rng.standard_normal(n) + 2 * rng.standard_normal(m)


@pytest.mark.parametrize("intercept", [True, False])
def test_weighted_labelled_folds_on_every_backend(rng, backend, intercept):
    X, y = plain(rng)
    folds = rng.choice([-3, 10, 40, 41], len(y))
    w = rng.uniform(0.5, 2, len(y)) * (folds != 10)
    placed = [backend.to_device(each) for each in (X, y, w)]
    path = gd.ridge_path(
        *placed[:2], L2S, cv=folds, backend=backend, fit_intercept=intercept, sample_weight=placed[2]
    )
    assert_path(path, *by_brute_force(X, y, L2S, folds, w=w, intercept=intercept))


@pytest.mark.parametrize("seed", range(40))
def test_any_shape_and_rank(seed):
    rng = np.random.default_rng(seed)
    m, n = rng.integers(2, 40, size=2)
    X = rng.standard_normal((m, n))
    if seed % 2:
        rank = rng.integers(1, n + 1)
        X = (rng.integers(-5, 6, (m, rank)) @ rng.integers(-5, 6, (rank, n))).astype(float)
    X[:, 0] *= seed % 5 > 0
    y, count, intercept = rng.standard_normal(m), int(rng.integers(2, m + 1)), seed % 3 > 0
    path = gd.ridge_path(X, y, L2S, cv=count, fit_intercept=intercept)
    assert_path(path, *by_brute_force(X, y, L2S, contiguous(m, count), intercept=intercept), rtol=1e-7)


def test_each_target_gets_its_own_best_l2(rng):
    X, y = plain(rng)
    Y = np.column_stack([X.sum(axis=1), rng.standard_normal(len(y)), y])
    path = pickle.loads(pickle.dumps(gd.ridge_path(pd.DataFrame(X, columns=list("abcd")), Y, L2S)))
    assert (path.coefs.shape, path.intercepts.shape, path.cv_loss.shape) == ((5, 4, 3), (5, 3), (5, 3))
    for j in range(3):
        thetas, losses = by_brute_force(X, Y[:, j], L2S, contiguous(len(y), 5))
        assert_allclose(path.cv_loss[:, j], losses, rtol=1e-7, atol=1e-25)
        assert path.best_l2[j] == L2S[losses.argmin()]
        assert_allclose(path.best.theta[:, j], thetas[losses.argmin()], atol=1e-12)
    assert len(set(path.best_l2)) > 1
    assert path.best.feature_names == tuple("abcd")


def hard_cases(rng, m=60):
    normal = rng.standard_normal((m, 3))
    outlier = normal.copy()
    outlier[0] *= 1e7
    return {
        "units": normal * [1e-5, 1, 1e5],
        "units and correlation": (normal + 30 * normal[:, :1]) * [1e5, 1e-5, 1],
        "mild units": normal * [1, 70, 2000],
        "float32 units": (normal * [1e-5, 1, 1e5]).astype(np.float32),
        "huge float32": (normal * 1e25).astype(np.float32),
        "outlier": outlier,
        "condition 1e4": conditioned(rng, m, 3, 1e4),
        "condition 1e9": conditioned(rng, m, 3, 1e9),
        "dying column": np.column_stack([normal[:, :2], 1e-3 ** np.arange(m)]),
    }


@pytest.mark.parametrize("case", hard_cases(np.random.default_rng(0)))
def test_hard_data_against_rational_arithmetic(rng, case):
    X = hard_cases(rng)[case]
    y = (X / X.std(axis=0, dtype=float)).sum(axis=1) + 0.1 * rng.standard_normal(len(X))
    l2s, folds = [0.0, 1e-18, 1e-10, 1e-4, 1.0, 1e8], contiguous(len(y), 5)
    l2s = l2s[3:] if case == "dying column" else l2s
    path, (thetas, losses) = gd.ridge_path(X, y, l2s), by_brute_force(X, y, l2s, folds, fit=exact_theta)
    assert_allclose(path.coefs, thetas[:, 1:], rtol=1e-6 if X.dtype == np.float32 else 1e-9)
    assert_allclose(path.cv_loss, losses, rtol=1e-6)


def test_many_badly_scaled_columns(rng):
    X = rng.standard_normal((400, 60)) * rng.permutation(np.geomspace(1e-7, 1e7, 60))
    y = (X / X.std(axis=0)).sum(axis=1) + rng.standard_normal(400)
    l2s = [0.0, 1e-10, 1.0, 1e10]
    for l2, coef in zip(l2s, gd.ridge_path(X, y, l2s).coefs, strict=True):
        assert_allclose(coef, gd.solve(X, y, l2=l2).coef, rtol=1e-9)


def test_an_offset_costs_nothing(rng, real_backend):
    i = np.arange(1000)
    y = 5 + 0.002 * i + 1e-3 * rng.standard_normal(1000)
    path = gd.ridge_path(1_700_000_000_000 + i, y, L2S, backend=real_backend)
    thetas, losses = by_brute_force(i[:, None], y, L2S, contiguous(1000, 5))
    assert_allclose(path.coefs, thetas[:, 1:], rtol=1e-10)
    assert_allclose(path.cv_loss, losses, rtol=1e-7)


def test_the_rank_rule_is_that_of_solve(rng):
    celsius = (20 + 8 * rng.standard_normal(500)).astype(np.float32)
    X, y = np.column_stack([celsius, celsius + np.float32(273.15)]), 4 * celsius + rng.standard_normal(500)
    assert_allclose(gd.ridge_path(X, y, [0.0, 1e-12]).coefs, 2, atol=0.02)
    u, v = rng.standard_normal((2, 500))
    path = gd.ridge_path(np.column_stack([1e5 * u, 3e5 * u, 1e-5 * v]), u + v, [0.0])
    assert_allclose(path.coefs[0], [1e-6, 3e-6, 1e5], rtol=1e-9)
    assert 0 <= path.cv_loss[0] < 1e-25


def test_a_level_that_only_one_fold_has(rng):
    level = np.append([3, 3], rng.integers(3, size=98))
    X, y = np.eye(4)[level], level + rng.standard_normal(100)
    assert_path(gd.ridge_path(X, y, L2S), *by_brute_force(X, y, L2S, contiguous(100, 5)))


class Counting(NumpyBackend):
    """Counts the rows that its passes read."""

    rows = 0

    def gram(self, rows, shift, *, rough=False):
        self.rows += rows.size
        return super().gram(rows, shift, rough=rough)

    def gradient(self, rows, shift, theta):
        self.rows += rows.size
        return super().gradient(rows, shift, theta)

    def project(self, rows, shift, directions):
        self.rows += rows.size
        return super().project(rows, shift, directions)


@pytest.mark.parametrize("labelled", [False, True])
def test_ordinary_data_is_read_once(rng, monkeypatch, labelled):
    monkeypatch.setattr("gdaccel.sources.folds._GATHERED_VALUES", 1 << 15)
    X, y = plain(rng, 30_000, 12)
    X[:, 0], backend = np.linspace(0, 3, len(y)), Counting()
    folds = rng.integers(5, size=len(y)) if labelled else contiguous(len(y), 5)
    path = gd.ridge_path(X, y, L2S, cv=folds if labelled else 5, backend=backend)
    assert backend.rows == len(y)
    thetas, losses = by_brute_force(X, y, L2S, folds)
    assert max(scaled_error(X, *pair) for pair in zip(path.coefs, thetas[:, 1:], strict=True)) < 1e-11
    assert_allclose(path.cv_loss, losses, rtol=1e-9)


def test_dask_arrays_and_files(rng, tmp_path, monkeypatch):
    import dask.array as da

    monkeypatch.setattr("gdaccel.sources.tables.source.KEPT_BYTES", 0)
    X, y = plain(rng)
    X[:, 3] = X[:, 0] + 1e-3 * X[:, 3]  # so that each fold is read again
    expected = by_brute_force(X, y, L2S, contiguous(len(y), 3))
    assert_path(gd.ridge_path(da.from_array(X, chunks=(20, 4)), da.from_array(y), L2S, cv=3), *expected)
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_parquet(tmp_path / "rows.parquet")
    assert_path(gd.ridge_path(gd.scan(tmp_path / "rows.parquet", target="y"), l2s=L2S, cv=3), *expected)


def test_bad_requests(rng):
    X, y = plain(rng)
    for changes, error, message in [
        ({"l2s": []}, ValueError, "one or more numbers"),
        ({"l2s": [1, -1]}, ValueError, "l2s must be ≥ 0"),
        ({"l2s": [np.nan]}, ValueError, "l2s must be finite"),
        ({"l2s": None}, TypeError, "l2s is required"),
        ({"cv": 1}, ValueError, "cv must be a whole number ≥ 2"),
        ({"cv": 2.5}, TypeError, "cv must be a whole number"),
        ({"cv": 84}, ValueError, "more folds than there are rows"),
        ({"cv": [0, 1]}, ValueError, "83 rows but cv has 2"),
        ({"cv": np.zeros(83)}, ValueError, "at least 2 folds"),
        ({"cv": np.append(np.arange(82), np.nan)}, ValueError, "cv has a missing value in row 82"),
        ({"y": np.append(y[:-1], np.inf)}, ValueError, "y has an infinity in row 82"),
        ({"sample_weight": np.append(np.ones(82), -1)}, ValueError, "negative weight in row 82"),
        ({"sample_weight": np.zeros(83)}, ValueError, "zero for every row"),
        ({"X": X * 1e-170}, ValueError, "smaller than"),
    ]:
        with pytest.raises(error, match=message):
            gd.ridge_path(**{"X": X, "y": y, "l2s": L2S} | changes)


def one_hot(rng, m, levels):
    X = np.hstack([np.eye(count)[rng.integers(count, size=m)] for count in levels])
    return X, X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(m)


@pytest.mark.parametrize("unit", [1.0, 1e5])
@pytest.mark.parametrize("folds", [3, 7, 40])
def test_penalties_that_lift_dependent_columns(rng, folds, unit):
    X, y = one_hot(rng, 200, (3, 8))
    X, l2s = np.column_stack([X, unit * rng.standard_normal(200)]), [1e-2, 1e-5, 1.0]
    assert_path(gd.ridge_path(X, y, l2s, cv=folds), *by_brute_force(X, y, l2s, contiguous(200, folds)), 1e-8)


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_sparse_data_descends(rng, intercept):
    X, y = one_hot(rng, 1000, (4, 20, 700))
    options = {"cv": rng.integers(2, size=1000), "sample_weight": rng.uniform(0.5, 2, 1000)}
    options["fit_intercept"], l2s = intercept, np.array([1e-3, 1.0, 1e-2])
    path, exact = (gd.ridge_path(each, y, l2s, **options) for each in (sparse.csr_array(X), X))
    assert path.best.epochs > 0 == exact.best.epochs
    assert_allclose(path.coefs, exact.coefs, atol=1e-3)
    assert_allclose(path.cv_loss, exact.cv_loss, rtol=1e-4)
    found, exact = (
        gd.tune_ridge(each, np.c_[y, -y], 1e3 * l2s, **options) for each in (sparse.csr_array(X), X)
    )
    assert found.best.epochs > 0
    assert_allclose(found.scores, exact.scores, atol=1e-4)
    assert_allclose(found.best.coef, exact.best.coef, atol=1e-3)
