import copy
import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.api import accumulator
from gdaccel.solvers.moments import r_factor
from tests.datasets import NIST_SETS, correct_digits, nist
from tests.oracles import conditioned, exact_theta, objective, qr_theta, scaled_error


@pytest.fixture(params=["waiting", "reflections", "gram"])
def route(request, monkeypatch):
    """Sends small chunks down each of the paths that size would otherwise choose."""
    if request.param != "waiting":
        monkeypatch.setattr(accumulator, "is_small", lambda schema, size: False)
    if request.param == "gram":
        monkeypatch.setattr(r_factor, "_FEWEST_GRAM_VALUES", 0)


def accumulate(X, y, chunks, w=None, backend="auto"):
    total = gd.Accumulator(backend)
    for rows in np.array_split(np.arange(len(y)), chunks):
        total.update(X[rows], y[rows], None if w is None else w[rows])
    return total


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("l2", [0.0, 0.3])
def test_matches_rational_arithmetic(route, real_backend, rng, intercept, l2):
    X, w = rng.normal(5, 2, (90, 3)), rng.integers(0, 4, 90)
    y = X @ [1, -2, 3] + rng.normal(4, 1, 90)
    fit = accumulate(X, y, 3, w, real_backend).solve(l2, intercept)
    truth = exact_theta(X, y, w=w, l2=l2, intercept=intercept)
    assert_allclose(fit.theta, truth, rtol=1e-11)
    assert fit.loss == pytest.approx(objective(X, y, truth if intercept else np.append(0, truth), w=w, l2=l2))
    assert (fit.rank, fit.backend) == (3, real_backend.name)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 30), min_size=1, max_size=7), st.integers(1, 6), st.integers(0, 999))
def test_any_split_merged_in_any_order_is_the_whole_fit(sizes, n, seed):
    rng = np.random.default_rng(seed)
    chunks = [(rng.normal(rng.normal(0, 9), 1, (m, n)), rng.normal(size=(m, 2))) for m in sizes]
    parts = [pickle.loads(pickle.dumps(gd.Accumulator().update(*chunk))) for chunk in chunks]
    while len(parts) > 1:
        taken = parts.pop(rng.integers(len(parts)))
        parts[rng.integers(len(parts))].merge(taken)
    X, Y = map(np.concatenate, zip(*chunks, strict=True))
    beta = np.linalg.lstsq(X - X.mean(axis=0), Y - Y.mean(axis=0), rcond=1e-10)[0]
    assert_allclose(parts[0].solve().coef, beta, atol=1e-9)


@pytest.mark.parametrize("kappa", [1e1, 1e3, 1e5, 1e8, 1e11])
@pytest.mark.parametrize("noise", [0, 1e-6, 1])
def test_as_accurate_as_a_qr_of_all_the_rows(route, rng, kappa, noise):
    X = conditioned(rng, 300, 5, kappa)
    y = X @ rng.normal(size=5) + noise * rng.normal(size=300)
    truth = exact_theta(X, y)[1:]
    allowed = 30 * max(scaled_error(X, qr_theta(X, y)[1:], truth), 1e-16 * kappa)
    assert scaled_error(X, accumulate(X, y, 4).solve().coef, truth) < allowed


def test_a_nearly_singular_chunk_does_not_spoil_the_rest(route, rng):
    X = rng.normal(size=(200, 3))
    X[:100, 1] = X[:100, 0] + 1e-13 * rng.normal(size=100)
    y = X @ [1, 2, 3] + rng.normal(size=200)
    assert_allclose(accumulate(X, y, 2).solve().coef, exact_theta(X, y)[1:], rtol=1e-13)


@pytest.mark.parametrize("name", NIST_SETS)
def test_certified_estimates(route, reference_data, name):
    X, y, intercept, certified, _ = nist(reference_data, name)
    fit = accumulate(X, y, 2).solve(fit_intercept=intercept)
    assert correct_digits(fit.theta, certified) > {"Filip": 6.5, "Wampler4": 7, "Wampler5": 5}.get(name, 8.5)


@pytest.mark.parametrize("dtype", [np.int64, np.float64])
def test_timestamps(route, dtype):
    i = np.arange(1000)
    fit = accumulate((1_700_000_000_000 + i).astype(dtype), 5 + 0.002 * i, 7).solve()
    assert fit.coef[0] == pytest.approx(0.002, rel=1e-13)
    assert 0 <= fit.loss < 1e-28


def test_dependent_columns_get_the_smallest_solution(route, rng):
    level = rng.choice(4, 400, p=[0.1, 0.2, 0.3, 0.4])
    for levels in (level, np.sort(level)):
        fit = accumulate(np.eye(4)[levels], np.array([1.0, 2, 3, 6])[levels], 5).solve()
        assert_allclose(fit.theta, [3, -2, -1, 0, 3], atol=1e-12)
    u, v = rng.normal(size=(2, 400))
    fit = accumulate(np.column_stack([u, u + 2]), 4 * u + 1, 5).solve()
    assert_allclose([*fit.theta, fit.rank], [-3, 2, 2, 1])
    assert_allclose(accumulate(np.c_[1e5 * u, 3e5 * u, 1e-5 * v], u + v, 5).solve().coef, [1e-6, 3e-6, 1e5])
    assert_allclose(accumulate(np.c_[u, 0 * u + 0.1, 0 * u], 2 * u + 1, 5).solve().theta, [1, 2, 0, 0])


def test_float32_rounding_is_not_signal(route, rng):
    celsius = rng.normal(15, 8, 3000)
    X = np.column_stack([celsius, celsius + 273.15]).astype(np.float32)
    fit = accumulate(X, 4 * celsius + rng.normal(size=3000), 6).solve()
    assert_allclose([*fit.coef, fit.rank], [2, 2, 1], atol=0.01)


def test_wide_data_needs_no_square_matrix(rng):
    X, y = rng.normal(size=(20, 50_000)), rng.normal(size=20)
    fit = accumulate(X, y, 3).solve()
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0], atol=1e-14)
    assert fit.rank == 19


def test_one_row_and_zero_weights(route, rng):
    assert_allclose(gd.Accumulator().update([[1, 2]], [5]).solve().theta, [5, 0, 0])
    X, y, w = rng.normal(size=(12, 6)), rng.normal(size=12), np.arange(12) % 2
    fit = accumulate(X, np.where(w, y, 1e6), 3, w).solve()
    assert_allclose(fit.theta, gd.solve(X[1::2], y[1::2]).theta)
    assert fit.rank == 5


def test_a_column_may_vanish_in_one_chunk_but_not_in_all(route):
    x = np.exp(-np.arange(700.0))
    assert_allclose(accumulate(x, 3 * x + 1, 7).solve().theta, [1, 3])
    with pytest.raises(ValueError, match="column 0, is smaller"):
        accumulate(x[400:], x[:300], 2).solve()


def test_large_and_tiny_chunks_mix_and_the_state_stays_small(rng):
    X = rng.normal(100, 1, (250_000, 4)).astype(np.float32)
    y = X @ [1.0, 2, 3, 4] + 1e-3 * rng.normal(size=len(X))
    total = accumulate(X[:200_000], y[:200_000], 900).merge(accumulate(X[200_000:], y[200_000:], 1))
    assert_allclose(total.solve().coef, qr_theta(X, y)[1:], rtol=1e-12)
    assert len(pickle.dumps(total.update(X[:500], y[:500]))) < 2000


def test_statistics_are_those_of_the_rows(route, rng):
    X, y, w = rng.normal(3, 1, (80, 3)), rng.normal(size=80), rng.integers(0, 3, 80)
    own, whole = accumulate(X, y, 3, w).solve()._statistics, gd.solve(X, y, sample_weight=w)._statistics
    assert (own.rows, own.weight, own.weighted) == (whole.rows, whole.weight, True)
    assert_allclose(own.inverse_root @ own.inverse_root.T, whole.inverse_root @ whole.inverse_root.T)
    assert_allclose([*own.mean, *own.target_variance], [*whole.mean, *whole.target_variance])


def test_frames_are_matched_by_name(route, rng):
    frame = pd.DataFrame(rng.normal(size=(30, 2)), columns=["a", "b"])
    y = frame.a + 100 * frame.b
    total = gd.Accumulator().update(frame[:10], y[:10]).update(frame[10:20][["b", "a"]], y[10:20])
    fit = total.merge(gd.Accumulator().update(frame[20:][["b", "a"]], y[20:])).solve()
    assert_allclose(fit.coef, [1, 100])
    assert fit.feature_names == ("a", "b")
    with pytest.raises(ValueError, match="lacks the column 'b'"):
        total.update(frame[["a"]], y)
    with pytest.raises(ValueError, match="has the column 'c'"):
        total.update(frame.assign(c=1), y)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": np.r_[np.ones((8, 2)), [[1, np.nan]]]}, "X has a missing value .* row 8, column 1"),
        ({"y": np.r_[np.ones(8), np.inf]}, "y has an infinity in row 8"),
        ({"sample_weight": np.r_[np.ones(8), -1]}, "negative weight in row 8"),
        ({"sample_weight": np.zeros(9)}, "zero for every row"),
        ({"X": np.eye(9, 2) * 1e200}, "overflow"),
        ({"X": np.ones((0, 2)), "y": np.ones(0)}, "no rows"),
        ({"X": np.ones((9, 3))}, "X has 3 columns, but earlier rows had 2"),
        ({"y": np.ones((9, 2))}, "y has 2 columns, but earlier rows had 1"),
    ],
)
def test_a_bad_chunk_changes_nothing(route, rng, change, message):
    X, y = rng.normal(size=(9, 2)), rng.normal(size=9)
    total = gd.Accumulator().update(X, y)
    with pytest.raises(ValueError, match=message):
        total.update(**{"X": X, "y": y} | change)
    assert_allclose(total.solve().theta, exact_theta(X, y))


def test_misuse_is_named():
    with pytest.raises(ValueError, match="no rows"):
        gd.Accumulator().merge(gd.Accumulator()).solve()
    with pytest.raises(TypeError, match="merges with another"):
        gd.Accumulator().merge([1])
    with pytest.raises(ValueError, match="unknown backend"):
        gd.Accumulator("torch")


def test_copies_reused_buffers_and_threads_do_not_interfere(rng):
    X, y = rng.normal(size=(400, 2)), rng.normal(size=400)
    buffer = X[:10].copy()
    total = gd.Accumulator().update(buffer, y[:10])
    buffer[:] = 0
    snapshot = copy.copy(total)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: total.update(X[i : i + 10], y[i : i + 10]).solve(), range(10, 400, 10)))
    assert_allclose(total.solve().theta, qr_theta(X, y))
    assert_allclose(snapshot.solve().theta, qr_theta(X[:10], y[:10]))


def test_scans_must_agree_on_their_levels(tmp_path):
    def scan(first_level):
        path = tmp_path / f"{first_level}.csv"
        pd.DataFrame({"kind": [first_level, "z"] * 4, "y": [1, 3] * 4}).to_csv(path, index=False)
        return gd.scan(path, target="y")

    total = gd.Accumulator().update(scan("a")).update(scan("a"))
    assert_allclose(total.solve().predict(pd.DataFrame({"kind": ["z", "a"]})), [3, 1])
    with pytest.raises(ValueError, match="'kind' has other levels"):
        total.update(scan("b"))


def test_a_chunk_is_released_at_once(rng):
    """A reference cycle would keep every chunk until the collector next ran."""
    X = rng.normal(size=(100_000, 3))
    y = X.sum(axis=1)
    gd.Accumulator().update(X, y)  # compiling leaves cycles of its own
    X = X.copy()
    alive = weakref.ref(X)
    gc.disable()
    try:
        gd.Accumulator().update(X, y)
        del X
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("l2", [1e-5, 1e-2, 10.0])
def test_ridge_shares_equal_columns_in_large_units_equally(rng, l2):
    X = rng.normal(size=(60, 3))
    X, y = X[:, [0, 1, 2, 0]] * [1e4, 1, 1e-3, 1e4], X.sum(axis=1) + rng.normal(size=60)
    assert scaled_error(X, accumulate(X, y, 2).solve(l2).coef, exact_theta(X, y, l2=l2)[1:]) < 1e-10
