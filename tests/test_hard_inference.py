"""Designs on which a summary could be confidently wrong."""

import pickle
import re
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from tests.test_summary import COVARIANCES, ours, theirs


def own_constants(rng, m=150):
    """Columns that span a constant, and others that span the same space beside an intercept."""
    hot, shares = np.eye(3)[rng.integers(3, size=m)], rng.dirichlet([1, 2, 3], m)
    return {
        "ones": (np.ones((m, 1)), hot[:, :0]),
        "a tenth": (np.full((m, 1), -0.1), hot[:, :0]),
        "indicators": (hot, hot[:, 1:]),
        "ones and indicators": (np.column_stack([np.ones(m), hot]), hot[:, 1:]),
        "shares": (shares, shares[:, 1:]),
    }


@pytest.mark.parametrize("cov", ["classical", "HC3", "cluster"])
@pytest.mark.parametrize("case", own_constants(np.random.default_rng(0)))
def test_a_constant_among_the_features_centres_r_squared_and_f(rng, case, cov):
    own, reduced = own_constants(rng)[case]
    x, groups, w = rng.standard_normal((150, 2)), rng.integers(20, size=150), rng.uniform(1, 2, 150)
    X, y = np.column_stack([x, own]), 50 + rng.standard_normal(150)
    fit = gd.solve(X, y, fit_intercept=False, sample_weight=w)
    summary, Z = ours(fit, X, y, cov, groups, sample_weight=w), sm.add_constant(np.column_stack([x, reduced]))
    plain, expected = sm.WLS(y, Z, w).fit(), theirs(Z[:, 1:], y, cov, groups, w)
    test = expected.f_test(np.eye(Z.shape[1])[1:])
    assert_allclose([summary.r_squared, summary.adj_r_squared], [plain.rsquared, plain.rsquared_adj], 1e-8)
    assert_allclose([summary.f, summary.f_p, summary.df_model], [test.fvalue, test.pvalue, test.df_num], 1e-8)
    assert "uncentred" not in str(summary)


@pytest.mark.parametrize("case", ["ones", "indicators"])
@pytest.mark.parametrize("level", [50, 1e9])
def test_every_route_to_a_fit_finds_its_constant(rng, tmp_path, case, level):
    X = np.column_stack([rng.standard_normal(150), own_constants(rng)[case][0]])
    y = level + X[:, 0] + rng.standard_normal(150)
    gd.solve(X, y, fit_intercept=False).save(tmp_path / "m.json")
    batches = gd.Accumulator().update(X[:70], y[:70]).update(X[70:], y[70:])
    for fit, data in [
        (gd.load(tmp_path / "m.json"), ()),
        (gd.solve(sparse.csr_array(X), y, fit_intercept=False), ()),
        (gd.solve(X, y, fit_intercept=False, l2=0.1 / level), ()),
        (batches.solve(fit_intercept=False), ()),
        (gd.ridge_path(X, y, [0.0], fit_intercept=False).best, ()),
        (gd.solve(X, y, "batch", fit_intercept=False), (X, y)),
        (gd.solve(X, y, "batch", fit_intercept=False, l2=0.1 / level), (X, y)),
    ]:
        assert fit.summary(*data).r_squared == pytest.approx(fit.score(X, y), abs=1e-5)


def test_a_model_saved_without_its_means_finds_its_constant_in_the_data(rng):
    X, y = sm.add_constant(rng.standard_normal(50)), 50 + rng.standard_normal(50)
    fit = gd.solve(X, y, fit_intercept=False)
    old = {"true_mean": None, "has_constant": False, "target_variance": np.mean(y**2, keepdims=True)}
    fit = replace(fit, _statistics=replace(fit._statistics, **old))
    assert "uncentred R²" in str(fit.summary())
    assert fit.summary(X, y).r_squared == pytest.approx(sm.OLS(y, X).fit().rsquared)


@pytest.mark.parametrize("spread", [1, 1e-3, 1e-9])
def test_a_nearly_constant_column_is_no_constant(rng, spread):
    X, y = np.column_stack([rng.random(150), 1 + spread * rng.random(150)]), 50 + rng.standard_normal(150)
    summary = gd.solve(X, y, fit_intercept=False).summary()
    assert summary.r_squared == pytest.approx(sm.OLS(y, X, hasconst=False).fit().rsquared)
    assert "uncentred R² 0.9" in str(summary)


@pytest.mark.parametrize("cov", ["HC0", "HC1", "cluster"])
@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("level", [0, 1e11])
def test_an_error_that_is_only_rounding_is_withheld(rng, cov, compiled, level):
    """Under HC, y is constant where x is 0 or 1. Each value of x is one cluster."""
    x = np.arange(300) % 3
    y = level + np.where((x == 2) | (cov == "cluster"), rng.standard_normal(300), 0.1 + 0.2 * x)
    X = np.eye(3)[x, 1:]
    summary = ours(gd.solve(X, y), X, y, cov, x, backend=NumpyBackend(compiled=compiled))
    assert np.isnan([*summary.std_error[:2], *summary.p[:2], summary.f, *summary.covariance[0]]).all()
    assert np.isnan(summary.p[2]) == (cov == "cluster")
    assert "only rounding" in summary.notes[0]


@pytest.mark.parametrize("cov", ["HC1", "cluster"])
def test_an_error_that_is_small_but_real_is_kept(rng, cov):
    x, groups = np.arange(300) % 2, np.arange(300) % 30
    y = 3 + x + rng.standard_normal(300) * np.where(x, 1, 1e-6)
    summary = ours(gd.solve(x, y), x, y, cov, groups)
    # With a mean for each value of x, nothing cancels in statsmodels' sandwich.
    means = theirs(np.eye(2)[x], y, cov, groups, intercept=False)
    assert summary.std_error[0] == pytest.approx(means.bse[0], rel=1e-7)


@pytest.mark.parametrize("cov", COVARIANCES)
@pytest.mark.parametrize(("dtype", "m"), [(np.float64, 100), (np.float64, 5000), (np.float32, 5000)])
def test_an_exact_fit_has_no_tests(rng, cov, dtype, m):
    X = (rng.random((m, 4)) * [1000, 200, 1, 1]).astype(dtype)
    total, groups = X[:, 0] + X[:, 1], rng.integers(20, size=m)
    Y = pd.DataFrame({"total": total, "noisy": total + rng.normal(0, 0.01, m).astype(dtype)})
    summary = ours(gd.solve(X, Y), X, Y, cov, groups)
    assert (summary.std_error[:, 0] == 0).all()
    assert np.isnan([*summary.p[:, 0], *summary.conf_int()[:, 0, 0], summary.f_p[0]]).all()
    assert "of target 'total' is exact" in summary.notes[0]
    expected = theirs(X.astype(float), Y.noisy.to_numpy(float), cov, groups)
    assert_allclose(summary.std_error[:, 1], expected.bse, rtol=1e-6)


def test_an_exact_fit_is_seen_on_every_route(rng):
    X = rng.standard_normal((2000, 260))
    y, few = X[:, 0] + 0.1 * X[:, 1], X[:, :5]
    for summary in [
        gd.solve(X, y).summary(),
        gd.solve(X, y).summary(X, y),
        gd.solve(few, y, "batch").summary(few, y),
        gd.Accumulator().update(few[:900], y[:900]).update(few[900:], y[900:]).solve().summary(),
        gd.solve(few, 0 * y + 0.1).summary(),
    ]:
        assert np.isnan(summary.p).all()
        assert "The fit is exact" in str(summary)


@pytest.mark.parametrize("cov", COVARIANCES)
def test_memory_does_not_grow_as_targets_times_features_squared(rng, monkeypatch, cov):
    m, n, k = 100, 60, 300
    X, Y, groups = rng.standard_normal((m, n)), rng.standard_normal((m, k)), np.arange(m) % 80
    fit, backend = gd.solve(X, Y), NumpyBackend(compiled=False)
    monkeypatch.setattr("gdaccel.results.inference.sandwich._BATCH_VALUES", 1 << 15)
    tracemalloc.start()
    summary = ours(fit, X, Y, cov, groups, backend=backend)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * k * n * n / 3
    expected = theirs(X, Y[:, -1], cov, groups)
    assert_allclose([*summary.std_error[:, -1], summary.f[-1]], [*expected.bse, expected.fvalue])
    assert_allclose(summary.covariance[..., -1], expected.cov_params(), atol=1e-12)
    copy = pickle.loads(pickle.dumps(summary))
    assert len(pickle.dumps(copy)) < 8 * k * n * n / 10
    if cov != "classical":
        with pytest.raises(ValueError, match="pickled"):
            _ = copy.covariance


@pytest.mark.parametrize("shared", [0, 1, 3])
@pytest.mark.parametrize("has_ones", [False, True])
def test_every_digit_printed_from_float32_products_is_right(rng, shared, has_ones):
    X = rng.standard_normal((3000, 260)) + shared * rng.standard_normal((3000, 1))
    X[:, 0] = 1 if has_ones else X[:, 0]
    y = 5 + X @ rng.standard_normal(260) / 8 + rng.standard_normal(3000)
    fit = gd.solve(X, y, fit_intercept=not has_ones)
    rough, exact = fit.summary(), fit.summary(X, y)
    lines, expected = str(rough).splitlines(), exact.to_frame().to_numpy()
    printed = [cell for line in lines[1 : 1 + len(expected)] for cell in line.split()[2:]]
    printed += re.search(r"\nF (\S+), p (\S+)", str(rough)).groups()
    for cell, value in zip(printed, [*expected[:, 1:].ravel(), exact.f, exact.f_p], strict=True):
        if cell.startswith("<"):
            assert value < float(cell[1:])
        else:
            digits = len(re.sub(r"\D", "", cell.partition("e")[0]).strip("0"))
            assert abs(float(cell) - value) <= 10.0 ** (np.floor(np.log10(abs(float(cell)))) - digits + 1)
    assert rough.r_squared == pytest.approx(exact.r_squared, abs=1e-5)
