"""The lasso, the elastic net and bounds meet their optimality conditions."""

import json
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import nnls

import gdaccel as gd
from gdaccel.cli.workloads import make_table
from gdaccel.inputs.opening import open_source
from gdaccel.solvers.direct.lasso import costs, fit, working_set
from gdaccel.solvers.direct.lasso.coordinate_descent import CoordinateDescent
from gdaccel.solvers.moments.measure import measure_variances
from tests.optimality import (
    KINDS,
    assert_optimal,
    awkward_table,
    exact_optimum,
    largest_l1,
    objective,
    random_bounds,
)
from tests.oracles import conditioned, scaled_error


@pytest.fixture
def table(rng):
    return awkward_table(rng, "plain", 60, 8)


def assert_fit_is_optimal(X, y, found, *, w=None, tolerance=1e-11):
    penalty, intercept = {"l1": found.l1, "l2": found.l2}, found.intercept if found.fit_intercept else None
    assert_optimal(X, y, found.coef, intercept, **penalty, bounds=found.bounds, w=w, tolerance=tolerance)
    loss = objective(X, y, found.coef, found.intercept, **penalty, w=w)
    assert found.loss == pytest.approx(loss, rel=1e-6, abs=1e-18 * (y @ y))
    assert found.converged


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("route", ["moments", "compiled", "accumulator", "working set", "matrix-free"])
def test_random_problems_are_solved_exactly(kind, route, monkeypatch):
    monkeypatch.setattr(costs, "_COMPILED_VALUES", 0 if route == "compiled" else np.inf)
    if route in ("working set", "matrix-free"):
        monkeypatch.setattr(fit, "working_set_limit", lambda *_, **__: np.inf)
    if route == "matrix-free":
        monkeypatch.setattr(working_set, "passes_worth_trying", lambda *_: 201)
    rng = np.random.default_rng(KINDS.index(kind))
    for _ in range(4 if route == "matrix-free" else 12):
        m, n = rng.choice([2, 12, 40, 150]), rng.choice([2, 8, 40])
        X, y = awkward_table(rng, kind, m, n)
        l1, bounds = largest_l1(X, y) * rng.choice([0, 1e-8, 1e-3, 0.05, 0.5, 1]), random_bounds(rng, X)
        settings = {"l1": l1, "l2": rng.choice([0, 0, 1e-9, 0.1]), "fit_intercept": bool(rng.random() < 0.7)}
        settings["bounds"] = bounds if l1 or bounds else (0, None)
        w = rng.integers(4, size=m) + np.eye(m)[0] if rng.random() < 0.3 else None
        if route == "accumulator":
            found = gd.Accumulator().update(X, y, w).solve(**settings)
        else:
            found = gd.solve(X, y, sample_weight=w, **settings)
        assert_fit_is_optimal(X, y, found, w=w)


def test_orthogonal_columns_are_soft_thresholded():
    X = np.array([[1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    found = gd.solve(X, 7 + X @ [3, -2, 0.5], l1=1, l2=1, bounds=(-0.25, None))
    np.testing.assert_allclose(found.theta, [7, 1, -0.25, 0], rtol=1e-15)


@pytest.mark.parametrize(("kappa", "dtype"), [(1e2, "f8"), (1e5, "f8"), (1e9, "f8"), (1e4, "f4")])
@pytest.mark.parametrize("penalty", ["l1", "bounds"])
@pytest.mark.parametrize("noise", [0, 1])
def test_free_coefficients_have_the_normal_equations_accuracy(rng, kappa, dtype, penalty, noise):
    X = (conditioned(rng, 300, 5, kappa) + rng.standard_normal(5)).astype(dtype)
    y = X @ [1, 2, -1, 3, 1] + 5 + noise * rng.standard_normal(300)
    settings = {"l1": 0.01 / kappa ** (2 - noise)} if penalty == "l1" else {"bounds": (0, None)}
    coef = gd.solve(X, y, **settings).coef
    assert scaled_error(X, coef, exact_optimum(X, y, coef, **settings)) < (1e-10 if dtype == "f8" else 1e-6)


@pytest.mark.parametrize("dependent", [False, True])
def test_float32_products_are_refined(rng, dependent):
    X, y = awkward_table(rng, "plain", 1500, 170)
    if dependent:
        X[:, 1] = X[:, 0] + 1e-5 * y
    found = gd.solve(X, y, bounds=(-1e9, 1e9))
    plain = gd.solve(X, y)
    assert scaled_error(X, found.coef, plain.coef) < 1e-10
    assert found.intercept == pytest.approx(plain.intercept, abs=1e-10)


def test_zeros_of_a_perfect_non_negative_fit_are_exact(rng):
    X, truth = rng.integers(9, size=(50, 6)), np.array([2, 0, 1, 0, 0, 3])
    assert gd.solve(X, X @ truth, bounds=(0, None)).coef.tolist() == truth.tolist()


def test_the_largest_useful_penalty_zeroes_everything(rng):
    for m in (20, 200, 2000):
        X, y = awkward_table(rng, "correlated", m, 12)
        assert not gd.solve(X, y, l1=largest_l1(X, y)).coef.any()
        assert np.count_nonzero(gd.solve(X, y, l1=largest_l1(X, y) * (1 - 1e-9)).coef) == 1


def test_non_negative_fit_agrees_with_lawson_and_hanson(table):
    np.testing.assert_allclose(gd.solve(*table, bounds=(0, None), fit_intercept=False).coef, nnls(*table)[0])


def test_the_support_of_wide_data_reaches_its_rank(rng):
    X, y = awkward_table(rng, "plain", 50, 600)
    found = gd.solve(X, y, l1=1e-7)
    assert np.count_nonzero(found.coef) == 49
    assert_fit_is_optimal(X, y, found)


@pytest.mark.parametrize("copied", ["dense", "sparse", "a few columns"])
@pytest.mark.parametrize("settings", [{}, {"l2": 0.01, "bounds": (-0.2, None), "fit_intercept": False}])
def test_coordinate_descent_finds_the_support_for_one_exact_solve(rng, monkeypatch, copied, settings):
    X, w = (1 + rng.standard_normal((100, 900))) * (rng.random((100, 900)) < 0.2), rng.random(100)
    y, starts, solve = 5 + X[:, :30].sum(axis=1) + rng.standard_normal(100), [], working_set.Optimiser.fit
    monkeypatch.setattr(
        working_set.Optimiser,
        "fit",
        lambda self, *rest: starts.append(self.beta.copy()) or solve(self, *rest),
    )
    if copied == "a few columns":
        monkeypatch.setattr(costs, "_MOST_WHOLLY_COPIED", 0)
        monkeypatch.setattr(costs, "_FEWEST_COPIED", 0)
    found = gd.solve(
        sparse.csr_array(X) if copied == "sparse" else X, y, l1=0.03, sample_weight=w, **settings
    )
    assert_fit_is_optimal(X, y, found, w=w)
    starts = [start for start in starts if start.any()]  # all but the trial of a few columns
    assert len(starts) <= 1 + (copied == "a few columns")
    assert abs(starts[0]).sum() == pytest.approx(abs(found.coef).sum(), rel=0.01)


def test_a_working_set_gives_way_when_tall_data_keeps_most_columns(rng):
    X, y = awkward_table(rng, "plain", 1200, 810)
    assert_fit_is_optimal(X, y, gd.solve(X, y, l1=0.05))


@pytest.mark.parametrize("l1", [0.1, 1e300])
def test_a_tiny_column_stays_at_zero_within_its_bounds(table, l1):
    X, y = table
    assert gd.solve(X * ([1e-100] + [1] * 7), y, l1=l1, bounds=(-1, 1)).coef[0] == 0


@pytest.mark.parametrize("l2", [1e-3, 1e-11])
def test_an_elastic_net_shares_equal_columns_equally(table, l2):
    X, y = table
    coef = gd.solve(X[:, [0, 0, 1]], y + 5 * X[:, 0], l1=0.1, l2=l2).coef
    assert coef[0] == pytest.approx(coef[1], rel=1e-12)


def test_nothing_is_kept_of_float32_products_that_prove_too_rough(rng):
    X = rng.standard_normal((1500, 170))
    X[:, 1] = X[:, 0] + 1e-3 * X[:, 1]
    y = X @ rng.standard_normal(170) + rng.standard_normal(1500)
    X = X.astype(np.float32)
    found, plain = gd.solve(X, y, bounds=(-1e9, 1e9)), gd.solve(X, y)
    assert scaled_error(X, found.coef, plain.coef) < 1e-6
    assert found.loss == pytest.approx(plain.loss, rel=1e-7)


def test_rounding_is_not_fitted_as_variation(rng):
    celsius = rng.normal(20, 5, 500).astype(np.float32)
    X, y = np.column_stack([celsius, celsius + np.float32(273.15)]), celsius + rng.standard_normal(500)
    assert abs(gd.solve(X, y, bounds=(-1e9, 1e9)).coef).max() < 2


def test_a_large_sparse_support_needs_no_matrix(rng):
    X = sparse.random_array((4000, 6000), density=1e-3, rng=rng, format="csr")
    y = X @ rng.standard_normal(6000) + rng.standard_normal(4000)
    gd.solve(X, y, l1=1e-4, l2=1e-4)  # so that no kernel is compiled while memory is traced
    tracemalloc.start()
    found = gd.solve(X, y, l1=1e-4, l2=1e-4)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    is_used, gradient = found.coef != 0, X.T @ (found.predict(X) - y) / 4000 + 1e-4 * found.coef
    assert peak < 8 * is_used.sum() ** 2 / 4
    np.testing.assert_allclose(gradient[is_used], -1e-4 * np.sign(found.coef[is_used]), rtol=1e-9)
    assert abs(gradient[~is_used]).max() <= 1e-4


@pytest.mark.parametrize("shape", [(60, 8), (20, 450)])
def test_each_target_has_its_own_penalties(rng, shape):
    X, y = awkward_table(rng, "plain", *shape)
    Y, l1, l2 = np.column_stack([y, X[:, 0] - y, 0 * y]), [0.1, 0.5, 0.1], [0.0, 0.3, 0.0]
    found = gd.solve(X, Y, l1=l1, l2=l2, bounds=(-1, None))
    assert found.l1.tolist() == l1
    for j in range(3):
        assert_optimal(
            X, Y[:, j], found.coef[:, j], found.intercept[j], l1=l1[j], l2=l2[j], bounds=(-1, None)
        )


@pytest.mark.parametrize("shape", [(60, 8), (12, 420)])
def test_every_backend(rng, real_backend, shape):
    X, y = awkward_table(rng, "plain", *shape)
    found = gd.solve(real_backend.to_device(X), y, l1=0.2, bounds=(-0.5, None), backend=real_backend)
    assert_fit_is_optimal(X, y, found)


@pytest.mark.parametrize("shape", [(60, 8), (20, 450)])
@pytest.mark.parametrize("kind", ["frame", "file", "dask", "sparse", "fortran"])
def test_every_kind_of_input(rng, tmp_path, kind, shape):
    X, y = awkward_table(rng, "plain", *shape)
    frame = pd.DataFrame(X).add_prefix("x")
    if kind == "file":
        frame.assign(y=y).to_parquet(tmp_path / "rows.parquet")
        data = (gd.scan(tmp_path / "rows.parquet", "y"),)
    elif kind == "dask":
        from dask.array import from_array

        data = from_array(X, (16, -1)), from_array(y, 16)
    else:
        data = {"frame": frame, "sparse": sparse.csr_array(X), "fortran": np.asfortranarray(X)}[kind], y
    assert_fit_is_optimal(X, y, gd.solve(*data, l1=0.2))


@pytest.mark.parametrize("penalty", [{"l1": 1e-5}, {"bounds": (0, None)}])
def test_correlated_rows_in_dask_are_read_at_most_twice(monkeypatch, penalty):
    from dask.array import from_array

    from gdaccel.sources.dask.source import DaskSource

    X, y, _ = make_table(2000, 30)
    reads, add_up = [], DaskSource.sum
    monkeypatch.setattr(DaskSource, "sum", lambda *arguments: reads.append(1) or add_up(*arguments))
    assert_fit_is_optimal(X, y, gd.solve(from_array(X, (1000, -1)), from_array(y, 1000), **penalty))
    assert len(reads) in (1, 2)


@pytest.mark.parametrize("solver", ["normal", "batch"])
def test_an_accumulator_gets_the_rows_of_such_a_fit(table, solver):
    gd.solve(*table, solver, l1=0.3, bounds=(0, None), into=(rows := gd.Accumulator()))
    np.testing.assert_allclose(rows.solve().theta, gd.solve(*table).theta, rtol=1e-10)
    assert rows.solve().loss == pytest.approx(gd.solve(*table).loss)


@pytest.mark.parametrize("precompute", [False, True])
def test_a_stated_rate_is_the_textbook_proximal_step(table, precompute):
    (X, y), solver = table, gd.BatchGD(learning_rate=0.2, max_epochs=20, tol=None, precompute=precompute)
    history = gd.solve(X, y, solver, l1=0.3, l2=0.1, bounds=(-0.4, 0.6)).history
    intercept, coef = 0.0, np.zeros(8)
    for theta, loss in zip(history.theta, history.loss, strict=True):
        np.testing.assert_allclose(theta, np.append(intercept, coef), rtol=1e-11)
        assert loss == pytest.approx(objective(X, y, coef, intercept, l1=0.3, l2=0.1), rel=1e-11)
        residuals = X @ coef + intercept - y
        intercept, coef = intercept - 0.2 * residuals.mean(), coef - 0.2 * (residuals @ X / 60 + 0.1 * coef)
        coef = np.clip(np.sign(coef) * np.maximum(abs(coef) - 0.2 * 0.3, 0), -0.4, 0.6)


@pytest.mark.parametrize("settings", [{}, {"learning_rate": 0.3}, {"learning_rate": 0.3, "tol": 1e-6}])
def test_batch_descent_stops_at_the_optimum(table, settings):
    found = gd.solve(*table, gd.BatchGD(**settings), l1=0.1, bounds=(0.01, None))
    assert found.converged
    assert found.coef.min() == 0.01
    assert found.loss == pytest.approx(gd.solve(*table, l1=0.1, bounds=(0.01, None)).loss, rel=1e-8)


def test_a_proximal_step_can_diverge(table):
    with pytest.raises(gd.DivergenceError):
        gd.solve(*table, gd.BatchGD(learning_rate=5), l1=0.1)


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"l1": -1}, ValueError, "l1 must be ≥ 0"),
        ({"l1": np.nan}, ValueError, "l1 must be finite"),
        ({"l1": [1, 2]}, ValueError, "each of the 1 targets"),
        ({"bounds": 0}, TypeError, "a pair"),
        ({"bounds": [(0, 1)] * 8}, TypeError, "a pair"),
        ({"bounds": (1, 0)}, ValueError, "lower bound 1.0 is above the upper bound 0.0"),
        ({"bounds": (np.arange(8), 5)}, ValueError, "for column 6"),
        ({"bounds": (np.nan, None)}, ValueError, "lower bound holds nan"),
        ({"bounds": (None, -np.inf)}, ValueError, "upper bound holds -inf"),
        ({"bounds": (1e200, None)}, ValueError, "rescale"),
        ({"bounds": (None, [1, 2])}, ValueError, "each of the 8 features"),
        ({"bounds": ("0", None)}, TypeError, "must hold numbers"),
        ({"l1": 1, "solver": "sgd"}, ValueError, '"normal" or "batch"'),
        ({"bounds": (0, None), "solver": "minibatch"}, ValueError, '"normal" or "batch"'),
    ],
)
def test_bad_settings_are_refused(table, settings, error, message):
    with pytest.raises(error, match=message):
        gd.solve(*table, **settings)


@pytest.mark.parametrize("n", [8, 450])
def test_missing_values_are_named(rng, n):
    X, y = awkward_table(rng, "plain", 20, n)
    X[3, 5] = np.nan
    with pytest.raises(ValueError, match="row 3, column 5"):
        gd.solve(X, y, l1=0.1)


def test_bounds_that_bound_nothing_are_an_ordinary_fit(table):
    found = gd.solve(*table, bounds=([None] * 8, np.inf))
    assert (found.bounds, found.rank) == (None, 8)


def test_named_bounds_are_matched_to_a_frames_columns():
    frame = pd.DataFrame({"a": [0, 1, 0], "b": [0, 0, 1]})
    assert gd.solve(frame, [0, 5, 5], bounds=(None, pd.Series({"b": 2, "a": 1}))).coef.tolist() == [1, 2]


@pytest.mark.parametrize("upper", [None, 2.0, np.array([np.inf, 1, 2, 3, 4, 5, 6, 7])])
def test_the_penalty_is_saved(table, tmp_path, upper):
    (found := gd.solve(*table, l1=0.1, bounds=(0, upper))).save(path := tmp_path / "fit.json")
    for copy in (gd.load(path), pickle.loads(pickle.dumps(found))):
        np.testing.assert_equal((copy.l1, copy.bounds, copy.theta), (0.1, (0, upper), found.theta))
    for damaged in ([3, 1], [0], [[0, 1], None], ["nan", None], 0):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"bounds": damaged}))
        with pytest.raises(ValueError, match="damaged: bounds"):
            gd.load(path)


@pytest.mark.parametrize("settings", [{"l1": 0.1}, {"bounds": (0, None)}])
def test_the_summary_has_no_standard_errors(table, settings):
    found = gd.solve(*table, **settings)
    for summary in (found.summary(), found.summary(*table, cov="HC1")):
        assert np.isnan(summary.std_error).all()
        assert "l1=0 and no bounds" in summary.notes[0]
        assert summary.r_squared == pytest.approx(found.score(*table))


def test_the_command_line_takes_both(table, tmp_path):
    """In a process of its own, to show too that a small fit loads no compiler."""
    pd.DataFrame(table[0]).add_prefix("x").assign(y=table[1]).to_csv(path := tmp_path / "a.csv", index=False)
    script = "import sys, atexit, runpy; atexit.register(lambda: print('numba' in sys.modules)); "
    arguments = ["fit", str(path), "--target", "y", "--l1", "0.1", "--positive", "--json"]
    command = [sys.executable, "-c", script + "runpy.run_module('gdaccel', run_name='__main__')", *arguments]
    report, loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.rsplit(
        None, 1
    )
    coef, intercept = (json.loads(report)[key] for key in ("coef", "intercept"))
    assert_optimal(*table, np.array(list(coef.values())), intercept, l1=0.1, bounds=(0, None))
    assert loaded == "False"


@pytest.mark.parametrize("rows", [1, 5])
def test_many_constant_columns_sit_on_a_bound_that_excludes_zero(rows):
    fit = gd.solve(np.ones((rows, 450)), np.arange(rows), l1=0.1, bounds=(0.01, None))
    assert (fit.coef == 0.01).all()
    assert fit.intercept == pytest.approx((rows - 1) / 2 - 4.5)


@pytest.mark.parametrize("offsets", [(2**60, 0), (0, 2**60)])
def test_coordinate_descent_centres_long_integers_exactly(rng, offsets):
    X, y = rng.integers(20, size=(30, 8)), rng.integers(50, size=30)
    source = open_source(X + offsets[0], y + offsets[1], None, "numpy")
    descent = CoordinateDescent(source, measure_variances(source, True))
    assert abs(descent.residuals.sum()) < 1e-5
    assert abs(descent.columns.values.reshape(8, 30).sum(axis=1)).max() < 1e-5
