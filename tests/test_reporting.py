"""Covariances, frames, two-way clusters and prediction intervals, against statsmodels."""

import json
import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse
from typer.testing import CliRunner

import gdaccel as gd
from gdaccel.cli import app
from tests.test_summary import COVARIANCES, ours, theirs, uneven


@pytest.fixture
def panel(rng):
    X, y, firm = uneven(rng, 400)
    year = rng.integers(12, size=400)
    y += rng.standard_normal(17)[firm] * 3 + rng.standard_normal(12)[year] * (X[:, 1] - 5)
    return pd.DataFrame(X, columns=list("abc")).assign(y=y, firm=firm, year=year)


def two_way(panel, features=("a", "b", "c"), w=None):
    groups = panel[["firm", "year"]].to_numpy()
    return theirs(panel[list(features)].to_numpy(), panel.y.to_numpy(), "cluster", groups, w)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("cov", COVARIANCES)
def test_the_covariance_and_the_frame(rng, cov, intercept):
    X, y, groups = uneven(rng)
    summary = pickle.loads(pickle.dumps(ours(gd.solve(X, y, fit_intercept=intercept), X, y, cov, groups)))
    expected = theirs(X, y, cov, groups, intercept=intercept)
    assert_allclose(summary.covariance, expected.cov_params(), rtol=1e-8)
    frame = summary.to_frame()
    assert list(frame.index) == ["intercept"] * intercept + ["x0", "x1", "x2"]
    columns = [expected.params, expected.bse, expected.tvalues, expected.pvalues, expected.conf_int()]
    assert_allclose(frame[["estimate", "std_error", "t", "p", "lower", "upper"]], np.column_stack(columns))


def test_the_frame_of_several_targets_and_of_a_fit_with_no_errors(panel):
    X = panel[["a", "b"]]
    frame = gd.solve(X, panel[["y", "c"]]).summary().to_frame()
    assert_allclose(frame.loc["c"], gd.solve(X, panel.c).summary().to_frame())
    ridge = gd.solve(X, panel.y, l2=1).summary()
    assert np.isnan([*ridge.to_frame().p, *ridge.covariance.ravel()]).all()


@pytest.mark.parametrize("balanced", [False, True])
def test_two_way_clusters(rng, panel, balanced):
    if balanced:
        panel = panel.assign(firm=np.arange(400) // 16, year=np.arange(400) % 16)
    X, w = panel[["a", "b", "c"]], rng.uniform(1, 2, 400)
    groups = panel.firm.astype(str), list(panel.year)
    summary = ours(gd.solve(X, panel.y, sample_weight=w), X, panel.y, "cluster", groups, sample_weight=3 * w)
    expected = two_way(panel, w=w)
    assert_allclose(summary.covariance, expected.cov_params())
    assert_allclose(summary.p, expected.pvalues)
    assert summary.f == pytest.approx(expected.f_test(np.eye(4)[1:]).fvalue)
    assert f"({panel.firm.nunique()} and {panel.year.nunique()} clusters)" in str(summary)


def test_two_way_clusters_of_every_source(panel, tmp_path):
    panel.to_csv(path := tmp_path / "panel.csv", index=False)
    features, expected = ["a", "b", "c"], two_way(panel).bse
    X, y, pair = (
        panel[features].to_numpy(),
        panel.y.to_numpy(),
        (panel.firm.to_numpy(), panel.year.to_numpy()),
    )
    lazy = dd.from_pandas(panel, npartitions=3).shuffle("a")
    fit = gd.solve(panel[features], y)
    for data, groups in [
        ((gd.scan(path, target="y"), None), ("firm", "year")),
        ((lazy[features], lazy.y), (lazy.firm, lazy.year)),
        ((da.from_array(X, chunks=(150, 3)), y), (pair[0], da.from_array(pair[1], chunks=90))),
        ((sparse.csr_array(X), y), pair),
    ]:
        assert_allclose(ours(fit, *data, "cluster", groups).std_error, expected)
    command = ["fit", str(path), "--target", "y", "--groups", "firm", "--groups", "year", "--json"]
    report = json.loads(CliRunner().invoke(app, command, catch_exceptions=False).stdout)
    assert_allclose(list(report["std_error"].values()), expected[1:])
    assert report["clusters"] == [17, 12]


def test_what_groups_may_be(panel):
    X, y, firm = panel[["a"]], panel.y, panel.firm
    fit = gd.solve(X, y)
    expected = ours(fit, X, y, "cluster", firm).std_error
    for same in (tuple(firm), tuple(map(str, firm)), (firm,), (firm, firm), (firm, np.arange(400))):
        assert_allclose(ours(fit, X, y, "cluster", same).std_error, expected)
    for groups, message in [
        ((firm, firm, firm), "one way or two"),
        ((firm, firm[1:]), r"groups\[1\] has 399"),
        ((firm, firm[::-1]), "different orders"),
        ((firm, 0 * firm), "at least 2 clusters"),
    ]:
        with pytest.raises(ValueError, match=message):
            ours(fit, X, y, "cluster", groups)


def test_a_negative_two_way_variance_is_explained():
    firm, year = np.indices((4, 4)).reshape(2, -1)
    y, x = (-1.0) ** (firm + year), firm + year**2
    summary = ours(gd.solve(x, y), x, y, "cluster", (firm, year))
    assert np.isnan(summary.std_error).all()
    assert "negative variance" in summary.notes[0]


@pytest.mark.parametrize("clusters", [7, 900])
def test_clusters_of_sparse_rows_and_of_long_integers(rng, clusters):
    groups, ticks = rng.integers(clusters, size=2000), rng.integers(1000, size=2000)
    X = np.column_stack([ticks, np.eye(130)[rng.integers(130, size=2000), 1:]])
    y = ticks / 100 + rng.standard_normal(2000)
    expected = theirs(X, y, "cluster", groups).bse[1:]
    offset = np.eye(1, 130, dtype=np.int64)
    for moved in (sparse.csr_array(X + 1e9 * offset), X.astype(np.int64) + 17 * 10**17 * offset):
        assert_allclose(ours(gd.solve(moved, y), moved, y, "cluster", groups).std_error[1:], expected, 1e-6)


def limits(X, y, new, kind, level=0.95, w=1.0, intercept=True):
    design = (lambda X: sm.add_constant(X, has_constant="add")) if intercept else np.asarray
    fitted = sm.WLS(y, design(X), w / np.mean(w)).fit().get_prediction(design(new), weights=1.0)
    return fitted.conf_int(obs=kind == "prediction", alpha=1 - level)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("kind", ["prediction", "mean"])
def test_intervals_of_a_loaded_model(rng, tmp_path, kind, intercept):
    (X, y, _), new = uneven(rng), rng.standard_normal((9, 3)) * 20
    w = rng.uniform(1, 3, len(y))
    gd.solve(X, np.column_stack([y, -y]), sample_weight=w, fit_intercept=intercept).save(tmp_path / "m.json")
    found = gd.load(tmp_path / "m.json").predict_interval(new, 0.8, kind)
    expected = limits(X, y, new, kind, 0.8, w, intercept)
    assert_allclose(found, np.stack([expected, -expected[:, ::-1]], axis=1))


def test_intervals_stay_on_the_device(rng, backend):
    X, y, _ = uneven(rng)
    found = gd.solve(X, y).predict_interval(placed := backend.to_device(X))
    assert type(found) is type(placed)
    assert_allclose(backend.to_host(found), limits(X, y, X, "prediction"))


def test_intervals_of_every_source(panel, tmp_path):
    X, new = panel[["a", "b"]], panel[["b", "y", "a"]][5:60]
    fit, expected = gd.solve(X, panel.y), limits(X.to_numpy(), panel.y, X[5:60].to_numpy(), "prediction")
    new.to_csv(tmp_path / "new.csv", index=False)
    frame = fit.predict_interval(new)
    assert (list(frame.columns), list(frame.index)) == (["lower", "upper"], list(new.index))
    for found in [
        frame,
        fit.predict_interval(pl.from_pandas(new)),
        fit.predict_interval(gd.scan(tmp_path / "new.csv")),
        fit.predict_interval(dd.from_pandas(new, npartitions=2)).compute(),
        fit.predict_interval(sparse.csr_array(X[5:60].to_numpy())),
    ]:
        assert_allclose(found, expected)
    both = gd.solve(X, panel[["c", "y"]])
    assert_allclose(both.predict_interval(new)[["y_lower", "y_upper"]], expected)
    assert_allclose(both.predict_interval(da.from_array(X[5:60].to_numpy(), chunks=(20, 2)))[:, 1], expected)


def test_intervals_of_long_integers(rng):
    ticks = np.arange(200)
    y, stamps = ticks + rng.standard_normal(200), ticks + 17 * 10**17
    found = gd.solve(stamps, y).predict_interval(stamps, kind="mean")
    assert_allclose(found, limits(ticks, y, ticks, "mean"), atol=1e-7)


def test_a_row_that_breaks_a_dependence_has_no_interval(rng):
    x, hot = rng.standard_normal(100), np.eye(3)[rng.integers(3, size=100)]
    X, y = np.column_stack([x, hot[:, 1:], hot[:, 0], np.full(100, 7.0), 2 * x]), rng.standard_normal(100)
    fit = gd.solve(X, y)
    assert_allclose(fit.predict_interval(X), limits(X[:, :3], y, X[:, :3], "prediction"))
    assert np.isnan(fit.predict_interval(X[:6] + np.eye(6))).all()


def test_bad_requests_for_intervals(rng):
    X, y, _ = uneven(rng)
    for fit, arguments, message in [
        (gd.solve(X, y), (X, 95), "between 0 and 1"),
        (gd.solve(X, y), (X, 0.9, "confidence"), "kind must be one of"),
        (gd.solve(X, y), (X[:, 1:],), "X has 2 columns"),
        (gd.solve(X, y, l2=1), (X,), "no intervals: a penalty"),
        (gd.solve(X[:4], y[:4]), (X,), "too few rows"),
        (gd.solve(X, y, "batch"), (X,), 'solver="normal"'),
    ]:
        with pytest.raises(ValueError, match=message):
            fit.predict_interval(*arguments)


def test_the_table_abridges_a_long_category(rng):
    frame = pd.DataFrame({"id": [f"n{i % 100:02}" for i in range(500)], "x": rng.random(500)})
    summary = gd.solve(gd.scan(frame.assign(y=rng.random(500)), target="y")).summary()
    labels = [line.split()[0] for line in str(summary).splitlines()[1:9]]
    assert labels == ["intercept", *(f"id=n0{i}" for i in range(1, 6)), "...", "x"]
    assert "94 more levels of id" in summary._repr_html_()
    assert "to_frame" in str(summary)
    assert len(summary.to_frame()) == 101
