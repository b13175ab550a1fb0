"""Ordinary input on which a least-squares solver can be confidently wrong."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.model_selection import LeaveOneOut

import gdaccel as gd
from gdaccel.estimators import GDRegressor, LinearRegression, Ridge, RidgeCV, SGDRegressor
from tests.oracles import exact_theta, qr_theta

NANOSECONDS = 1_700_000_000_123_456_789


def start_and_end(rng, m=2000):
    start, duration = 1.7e9 + rng.uniform(0, 365 * 86400, m), rng.exponential(0.5, m)
    return np.column_stack([start, start + duration]), 5 * duration + 0.1 * rng.standard_normal(m)


@pytest.mark.parametrize("model", [Ridge(), LinearRegression(), SGDRegressor(), GDRegressor()], ids=repr)
def test_partial_fit_after_fit_keeps_a_weak_direction(rng, model):
    X, y = start_and_end(rng)
    l2 = getattr(model, "alpha", 0) / (2000 if isinstance(model, Ridge) else 1)
    model = clone(model).fit(X[:1990], y[:1990]).partial_fit(X[1990:], y[1990:])
    assert_allclose(model.coef_, exact_theta(X, y, l2=l2)[1:], rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rows_that_came_through_a_wide_fit_keep_float64s_accuracy(rng, dtype):
    X = (rng.standard_normal((1200, 200)) + 3 * rng.standard_normal((1200, 1))).astype(dtype)
    y = rng.standard_normal(1200)
    model = LinearRegression().fit(X[:600], y[:600]).partial_fit(X[600:], y[600:])
    assert_allclose(model.coef_, qr_theta(X, y)[1:], rtol=0, atol=1e-11)


@pytest.mark.parametrize("solver", ["normal", "sgd"])
def test_a_fit_hands_its_rows_to_an_accumulator(rng, solver):
    X, y, w = rng.normal(3, 1, (50, 3)), rng.standard_normal(50), rng.random(50)
    rows = gd.Accumulator().update(X[:10], y[:10], w[:10])
    gd.solve(X[10:], y[10:], solver, l2=0.5, sample_weight=w[10:], into=rows)
    fit, expected = rows.solve(), gd.solve(X, y, sample_weight=w)
    assert_allclose([*fit.theta, fit.loss], [*exact_theta(X, y, w=w), expected.loss])
    gd.solve(X, y, fit_intercept=False, into=rows)
    with pytest.raises(ValueError, match="keeps no means"):
        rows.solve()


def years(rng, m=400):
    year = rng.integers(2020, 2024, m)
    return np.column_stack([year, year**2]).astype(np.float32), (year - 2021.0) ** 2


def test_float32_that_is_stored_exactly_keeps_its_rank(rng, backend):
    fit = gd.solve(*years(rng), backend=backend)
    assert fit.rank == 2
    assert_allclose(fit.coef, [-4042, 1], rtol=1e-6)


def test_exact_float32_through_every_call(rng):
    X, y = years(rng, 4000)
    y = y + rng.standard_normal(len(y))
    expected = exact_theta(X, y)[1:]
    assert_allclose(
        gd.Accumulator().update(X[:900], y[:900]).update(X[900:], y[900:]).solve().coef, expected, 1e-5
    )
    assert_allclose(gd.ridge_path(X, y, [0.0, 1.0]).best.coef, expected, 1e-6)
    assert_allclose(gd.solve(X, y, "batch").coef, expected, 1e-3)
    assert_allclose(Ridge(0.0).fit(X[:3000], y[:3000]).partial_fit(X[3000:], y[3000:]).coef_, expected, 1e-5)


def test_a_direction_that_only_later_rows_show_to_be_real(rng):
    X, y = years(rng, 2000)
    y = y + 4 * rng.standard_normal(len(y))
    model = LinearRegression().fit(X[:100], y[:100])
    assert model.rank_ == 1
    assert_allclose(model.partial_fit(X[100:], y[100:]).coef_, exact_theta(X, y)[1:], 1e-5)


def test_rounding_stays_dropped_beside_a_real_direction(rng):
    X, y = years(rng, 3000)
    celsius = rng.normal(15, 8, 3000)
    X = np.column_stack([X, celsius, celsius + 273.15]).astype(np.float32)
    fit = gd.solve(X, y + 4 * celsius + rng.normal(0, 0.01, 3000))
    assert fit.rank == 3
    assert_allclose(fit.coef, [-4042, 1, 2, 2], rtol=2e-3)
    assert gd.solve(X[:, 2:], 4 * celsius).rank == 1


@pytest.mark.parametrize(("dtype", "start", "step"), [(np.float32, 2**30, 128), (np.float64, 2**60, 256)])
def test_a_column_that_varies_only_in_its_last_bits(rng, dtype, start, step):
    i = rng.integers(4, size=200)
    x = (start + step * i).astype(dtype)
    assert gd.solve(x, 3.0 * i).coef[0] == pytest.approx(3 / step)
    assert gd.solve(x, rng.standard_normal(200)).rank == 0


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_integers_past_float64s_digits(real_backend, solver):
    i = np.arange(1000)
    fit = gd.solve(NANOSECONDS + i, 2 * i + 0.5, solver, backend=real_backend)
    assert fit.coef[0] == pytest.approx(2, rel=1e-8)
    assert_allclose(fit.predict(NANOSECONDS + i), 2 * i + 0.5, atol=1e-5)


def test_long_integers_through_every_call(rng, tmp_path):
    dd = pytest.importorskip("dask.dataframe")
    small = pd.DataFrame({"start": rng.integers(10**6, size=300), "z": rng.standard_normal(300)})
    small["end"] = small.start + rng.integers(100, size=300)
    y = 3 * (small.end - small.start) + small.z + rng.standard_normal(300)
    X, firm = small.assign(start=small.start + NANOSECONDS, end=small.end + NANOSECONDS), np.arange(300) % 9
    expected, fit = gd.solve(small, y), gd.solve(X, y)
    fit.save(tmp_path / "m.json")
    fits = [
        gd.load(tmp_path / "m.json"),
        gd.Accumulator().update(X[:100], y[:100]).update(X[100:], y[100:]).solve(),
        gd.ridge_path(X, y, [0.0], cv=firm).best,
        gd.solve(dd.from_pandas(X, npartitions=3), y),
        LinearRegression().fit(X[:100], y[:100]).partial_fit(X[100:], y[100:]),
    ]
    for each in fits:
        assert_allclose(each.predict(X), expected.predict(small), atol=1e-6)
    assert fit.score(X, y) == pytest.approx(expected.score(small, y))
    for options in ({"cov": "HC3"}, {"cov": "cluster", "groups": firm}):
        errors = fit.summary(X, y, **options).std_error, expected.summary(small, y, **options).std_error
        assert_allclose(errors[0][1:], errors[1][1:], rtol=1e-6)
    assert gd.solve(np.arange(50), NANOSECONDS + 2 * np.arange(50)).coef[0] == pytest.approx(2)
    wide = np.array([[0, 1, 5], [3, 0, 1]], dtype=np.uint64)
    assert_allclose(gd.solve(wide + 2**63, [1, 2]).coef, gd.solve(wide, [1, 2]).coef)


def test_long_integers_in_containers_that_convert_to_floats(rng):
    pl = pytest.importorskip("polars")
    i, z = rng.integers(1000, size=50), rng.standard_normal(50)
    rows, y = [[NANOSECONDS + int(a), b] for a, b in zip(i, z, strict=True)], 2 * i + 3 * z
    frame = pl.DataFrame(rows, orient="row", schema=["t", "z"])
    wide = [frame.cast({"t": dtype}) for dtype in (pl.Int128, pl.Decimal(30, 0))]
    for X in (rows, np.array(rows, dtype=object), *wide):
        assert_allclose(gd.solve(X, y).coef, [2, 3])
        assert_allclose(LinearRegression().fit(X, y).predict(X), y, atol=1e-6)
    with pytest.raises(ValueError, match="subtract a constant"):
        gd.solve([10**20 + int(a) for a in i], y)


DAYS, LETTERS = pd.date_range("2024", periods=4, tz="UTC"), list("abcd")
NAMED = pd.MultiIndex.from_arrays([LETTERS, DAYS], names=["firm", "day"])


@pytest.mark.parametrize(
    ("own", "other"),
    [
        (DAYS, DAYS.tz_convert("Asia/Tokyo")),
        (pd.RangeIndex(4), pd.Index(range(4), dtype="Int64")),
        (pd.CategoricalIndex(LETTERS, LETTERS[::-1], ordered=True), pd.CategoricalIndex(LETTERS)),
        (pd.Index([1, 1, 2, np.nan]), pd.Index([1, 1, 2, None], dtype="Int8")),
        (NAMED, NAMED.swaplevel()),
    ],
)
def test_an_index_is_judged_by_its_labels_and_not_its_type(own, other):
    x, y = pd.Series([0, 1, 2, 3], own), pd.Series([0, 2, 4, 6], other)
    assert gd.solve(x, y).coef[0] == pytest.approx(2)
    with pytest.raises(ValueError, match="different orders"):
        gd.solve(x[::-1], y)


def test_labels_in_another_order_across_dask_partitions(rng):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"x": rng.standard_normal(60)}).assign(y=lambda rows: 3 * rows.x)
    moved = frame.sort_values("x")
    by_label, as_moved = (dd.from_pandas(moved, npartitions=3, sort=sort) for sort in (True, False))
    for X, y in [(by_label, moved.y), (as_moved, by_label.y), (as_moved, frame.y)]:
        with pytest.raises(ValueError, match="different orders"):
            gd.solve(X[["x"]], y)
    for y in (as_moved.y.reset_index(drop=True), as_moved.y.repartition(npartitions=2), moved.y):
        assert gd.solve(as_moved[["x"]], y).coef[0] == pytest.approx(3)


def test_the_same_labels_in_another_order_are_refused(rng):
    frame = pd.DataFrame({"x": rng.standard_normal(50), "w": 1.0, "firm": np.arange(50) % 5})
    frame["y"], moved = 3 * frame.x + rng.standard_normal(50), frame.sort_values("x")
    X, fit = frame[["x"]], gd.solve(frame[["x"]], frame.y)
    for call in (
        lambda: gd.solve(moved[["x"]], frame.y),
        lambda: gd.solve(X.to_numpy(), frame.y, sample_weight=moved.w),
        lambda: gd.Accumulator().update(moved.x, frame.y),
        lambda: gd.cost(moved.x, frame.y, [3.0]),
        lambda: gd.ridge_path(X, frame.y, [1.0], cv=moved.firm),
        lambda: fit.score(moved, frame.y),
        lambda: fit.summary(X, frame.y, cov="cluster", groups=moved.firm),
    ):
        with pytest.raises(ValueError, match=r"different orders.*\.loc.*to_numpy"):
            call()
    assert_allclose(
        gd.solve(X[5:], frame.y[5:].reset_index(drop=True)).theta, exact_theta(X[5:], frame.y[5:])
    )
    assert_allclose(LinearRegression().fit(moved[["x"]], frame.y).coef_, exact_theta(moved.x, frame.y)[1:])


@pytest.mark.parametrize("value", [np.datetime64("2024-01-01", "ns"), np.timedelta64(5, "ns")])
def test_dates_in_list_rows_are_refused(value):
    with pytest.raises(TypeError, match=r"datetime64|timedelta64"):
        gd.solve([[1.5, value], [2.5, value], [3.0, value]], [1, 2, 3])
    for rows in ([[1.5, np.array(value)], [2.5, np.array(value)]], [[1.5], np.array([value])]):
        with pytest.raises(TypeError, match=r"datetime64|timedelta64"):
            gd.solve(rows, [1, 2])


@pytest.mark.parametrize("solver", ["normal", "batch"])
def test_a_penalty_for_each_target_takes_no_matrix_for_each(rng, solver):
    X, Y, l2 = rng.standard_normal((300, 100)), rng.standard_normal((300, 400)), np.geomspace(1e-3, 1e3, 400)
    gd.solve(X, Y, solver, l2=l2)
    tracemalloc.start()
    fit = gd.solve(X, Y, solver, l2=l2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 100**2 * 8 / 3
    assert_allclose(fit.theta[:, 123], gd.solve(X, Y[:, 123], l2=l2[123]).theta, atol=1e-11)


def test_one_row_has_no_score(rng):
    X, y = rng.standard_normal((20, 2)), rng.standard_normal(20)
    for model in (gd.solve(X, y), Ridge().fit(X, y)):
        with pytest.warns(UserWarning, match="fewer than two rows"):
            assert np.isnan(model.score(X[:1], y[:1]))
    alphas = [1e-3, 1e3]
    assert RidgeCV(alphas, cv=LeaveOneOut()).fit(X, y).alpha_ == RidgeCV(alphas).fit(X, y).alpha_ == 1e3
    with pytest.raises(ValueError, match="two or more rows"):
        RidgeCV(alphas, cv=LeaveOneOut(), scoring="r2").fit(X, y)


@pytest.fixture
def merged(rng):
    dask, dd = pytest.importorskip("dask"), pytest.importorskip("dask.dataframe")
    firm = rng.integers(20, size=2000)
    frame = pd.DataFrame(
        {"id": range(2000), "firm": firm, "x": rng.standard_normal(20)[firm] + rng.random(2000)}
    )
    frame["y"] = 3 * frame.x + rng.standard_normal(20)[firm]
    left, right = (
        dd.from_pandas(frame[names], npartitions=6) for names in (["id", "x"], ["id", "firm", "y"])
    )
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield frame, left.merge(right, on="id", broadcast=False)


def test_labels_stay_with_their_rows_through_a_dask_merge(merged):
    fit = gd.solve(merged[0][["x"]], merged[0].y)
    assert_allclose(*(fit.summary(d[["x"]], d.y, cov="cluster", groups=d.firm).std_error for d in merged))
    assert_allclose(*(gd.ridge_path(d[["x"]], d.y, [0.1, 9.0], cv=d.firm % 5).cv_loss for d in merged))


def test_separate_runs_of_a_dask_merge_are_refused(merged):
    frame, d = merged
    X, y = d[["x"]].persist(), d.y.persist()
    pairs = [(X, d.y), (d[["x"]], y), (X, y), (d[["x"]], y.compute()), (X.compute(), d.y)]
    for pair in [*pairs, (X, y.compute().to_numpy()), (X.compute(), y)]:
        with pytest.raises(ValueError, match="Dask shuffle"):
            gd.solve(*pair)
    d, expected = d.persist(), exact_theta(frame.x, frame.y)
    assert_allclose(gd.solve(d[["x"]], d.y).theta, expected)
    d = d.set_index("id")
    assert_allclose(gd.solve(d[["x"]].persist(), d.y.persist()).theta, expected)


def test_rows_that_dask_moved_are_not_paired_with_those_it_did_not(rng):
    dd = pytest.importorskip("dask.dataframe")
    frame = pd.DataFrame({"x": rng.standard_normal(60), "id": rng.permutation(60)})
    frame["y"] = 3 * frame.x
    whole = dd.from_pandas(frame, npartitions=3)
    indexed = whole.set_index("id").persist()
    pairs = [(indexed[["x"]], whole.y), (indexed[["x"]], frame.y), (frame[["x"]], indexed.y)]
    pairs += [(indexed.repartition(npartitions=2)[["x"]].persist(), whole.y)]
    pairs += [(dd.from_pandas(frame[::-1], 3, sort=False).shuffle("id")[["x"]].persist(), frame.y.to_numpy())]
    for pair in pairs:
        with pytest.raises(ValueError, match="Dask shuffle"):
            gd.solve(*pair)
    for _ in range(3):
        whole = whole.assign(x=whole.x.fillna(0) * 1)
    for pair in [(indexed[["x"]], indexed.y.compute()), (whole[["x"]].persist(), frame.y.to_numpy())]:
        assert gd.solve(*pair).coef[0] == pytest.approx(3)


def test_columns_that_were_persisted_together_are_fitted(merged):
    dask, (frame, d) = pytest.importorskip("dask"), merged
    expected = exact_theta(frame.x, frame.y)
    assert_allclose(gd.solve(*dask.persist(d[["x"]], d.y)).theta, expected)
    d = d.persist()
    assert_allclose(gd.solve(d[["x"]].persist(), d.y.persist()).theta, expected)


def test_the_calculus_takes_a_scan(rng):
    frame = pd.DataFrame(rng.standard_normal((30, 3)), columns=["a", "b", "y"])
    X = frame[["a", "b"]].to_numpy()
    for scan in (gd.scan(frame, target="y"), gd.scan(frame, exclude="y")):
        assert_allclose(gd.hessian(scan), X.T @ X / 30)
        assert gd.convexity(scan).strictly_convex


@pytest.mark.parametrize("others", [0, 260])
def test_bounds_and_the_lasso_keep_exact_float32(rng, others):
    X, y = years(rng, 600)
    X = np.column_stack([X, rng.standard_normal((600, others), dtype=np.float32)])
    assert_allclose(gd.solve(X, y, bounds=(-1e30, None)).coef[:2], [-4042, 1], rtol=1e-6)
    assert_allclose(gd.solve(X, y, l1=1e-12).coef[:2], [-4042, 1], rtol=1e-6)
    assert_allclose(gd.lasso_path(X, y, [1e-12], cv=None).coefs[0, :2], [-4042, 1], rtol=1e-6)


@pytest.mark.parametrize("trend", [[1e6, 0, 0], [0, 0, 1e7]])
def test_exact_float32_beside_a_strong_trend(rng, trend):
    year = rng.integers(2020, 2023, 300)
    X = np.column_stack([year, year**2, rng.standard_normal(300)]).astype(np.float32)
    y = (year - 2021.0) ** 2 + X @ np.array(trend)
    assert_allclose(gd.solve(X, y).coef - trend, [-4042, 1, 0], rtol=1e-5, atol=1e-5)
    assert gd.solve_groups(X, y, 0 * year).rank == [3]


@pytest.mark.parametrize("penalty", [{"l2": 1e-3}, {"l1": 1e-3}])
def test_a_constant_among_many_dependent_indicators(rng, penalty):
    X = np.hstack([np.eye(levels)[rng.permutation(900) % levels] for levels in (3, 300)])
    y = 50 + rng.standard_normal(900)
    fit = gd.solve(X, y, fit_intercept=False, **penalty)
    assert fit.summary(X, y).r_squared == pytest.approx(fit.score(X, y))


@pytest.mark.parametrize(("start", "solver"), [(0, "normal"), (NANOSECONDS, "normal"), (0, "batch")])
def test_a_long_integer_target_is_scored_exactly(real_backend, start, solver):
    i = np.arange(300)
    small = 3 * i + i % 2 + i % 7
    x, y = start + i if start else real_backend.to_device(i), NANOSECONDS + 77 + small
    fit, expected = gd.solve(x, y, solver, backend=real_backend), gd.solve(i, small)
    assert fit.coef[0] == pytest.approx(expected.coef[0])
    assert 1 - fit.score(x, y) == pytest.approx(1 - expected.score(i, small))
    for errors in ({}, {"cov": "HC3"}, {"cov": "cluster", "groups": i % 7}):
        found = fit.summary(x, y, backend=real_backend, **errors).std_error[1]
        assert found == pytest.approx(expected.summary(i, small, **errors).std_error[1])
    assert gd.solve(i, wide := NANOSECONDS + 10**9 * i).score(i, wide) == pytest.approx(1)
