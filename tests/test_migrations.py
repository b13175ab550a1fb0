"""What version 1 stored opens whole, and what is pickled today names only public classes."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from gdaccel import estimators
from tests.oracles import exact_theta
from tests.test_saving import assert_identical

FOLDER = Path(__file__).parent / "data" / "version-1"


def from_pickle():
    return pickle.loads((FOLDER / "objects.pickle").read_bytes())


LOADERS = {
    "pickle": from_pickle,
    "protocol 0": lambda: pickle.loads((FOLDER / "objects-protocol-0.pickle").read_bytes()),
    "joblib": lambda: joblib.load(FOLDER / "objects.joblib"),
    "pickled again": lambda: pickle.loads(pickle.dumps(from_pickle())),
}


@pytest.fixture(params=LOADERS)
def stored(request):
    return LOADERS[request.param]()


def theta_of(model):
    return np.append(model.intercept_, model.coef_)


def test_solutions(stored):
    X, y, w = stored["data"]
    for name in ("normal", "one feature", "two targets", "levels"):
        assert_identical(stored[name], gd.load(FOLDER / f"{name.replace(' ', '-')}.json"))
    assert_allclose(stored["normal"].theta, exact_theta(X, y, w=w))
    assert str(stored["normal"].summary()) == str(stored["summary"])
    today = gd.solve(X, y, sample_weight=w)
    assert_allclose(*(fit.summary(X, y, cov="HC3", sample_weight=w).p for fit in (stored["normal"], today)))
    assert_array_equal(stored["one feature"].history.epochs, range(4))
    assert len(stored["one feature"].plot().axes) == 3
    targets = pd.DataFrame({"q": -y, "p": y})
    assert stored["two targets"].score(X, targets) > 0.5
    levels = stored["levels"]
    predicted = levels.predict(pd.DataFrame({"x": [2.0], "kind": ["c"]}))
    assert predicted[0] == pytest.approx(levels.theta @ [1, 0, 1, 0, 2])


@pytest.mark.parametrize("name", ["accumulator", "accumulator on jax", "empty accumulator"])
def test_accumulators_take_more_rows(stored, name):
    X, y, _ = stored["data"]
    first = stored[name].rows
    assert first == (0 if "empty" in name else 30)
    assert_allclose(stored[name].update(X[first:], y[first:]).solve().theta, exact_theta(X, y))


def test_estimators_predict_and_continue(stored):
    X, y, _ = stored["data"]
    for name, expected in stored["predictions"].items():
        assert_allclose(stored[name].predict(X), expected)
    for name in ("linear", "ridge", "ridge, no intercept", "ridge, wide", "ridge, streamed", "batch"):
        model, first = stored[name], 3 if "wide" in name else 30
        expected = exact_theta(X, y, l2=getattr(model, "alpha", 0) / 40, intercept=model.fit_intercept)
        assert_allclose(theta_of(model.partial_fit(X[first:], y[first:]))[-len(expected) :], expected)
    assert_allclose(stored["linear"].singular_, np.linalg.svdvals(X - X.mean(axis=0)))
    assert_allclose(stored["stated"].partial_fit(X[30:], y[30:]).coef_, stored["stated, continued"])
    both = exact_theta(np.vstack([0 * X, X]), np.tile(y, 2))
    assert_allclose(theta_of(stored["unsolvable"].partial_fit(X, y)), both)
    assert_allclose(theta_of(stored["unfitted"].fit(X, y)), exact_theta(X, y, l2=2 / 40))


def test_other_results_and_settings(stored):
    X, y, _ = stored["data"]
    path, today = stored["path"], gd.ridge_path(X, y, [0.01, 1.0], cv=4)
    assert_allclose([*path.cv_loss, *path.best.predict(X)], [*today.cv_loss, *today.best.predict(X)])
    assert stored["convexity"].strictly_convex
    assert stored["check"].ok
    assert stored["diverged"].solution.epochs == stored["diverged"].history.epochs[-1] > 0
    assert stored["solvers"][2:] == [gd.MiniBatchGD(batch_size=7), gd.SGD(seed=4)]
    assert all(np.isfinite(gd.solve(X, y, solver).loss) for solver in stored["solvers"])


def test_an_old_pickle_opens_before_gdaccel_is_imported():
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))['accumulator'].rows)"
    assert int(subprocess.check_output([sys.executable, "-c", script, FOLDER / "objects.pickle"])) == 30


def test_a_new_pickle_names_only_public_classes():
    named = set()

    class Listing(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    X, y, _ = (stored := from_pickle())["data"]
    stored["today"] = estimators.SGDRegressor().fit(X, y), gd.tune_ridge(X, y, [1.0])
    stored["scans"] = gd.scan(pd.DataFrame({"x": [1, 2]}))
    Listing(io.BytesIO(pickle.dumps(stored))).load()
    own = {(module, name) for module, name in named if module.startswith("gdaccel")}
    assert len(own) > 15
    assert own <= {(module.__name__, name) for module in (gd, estimators) for name in module.__all__}


def test_a_pickle_from_a_later_release_is_refused():
    state = gd.solve([0, 1, 2], [4, 7, 10]).__getstate__()
    with pytest.raises(ValueError, match="newer than this gdaccel"):
        gd.Solution.__new__(gd.Solution).__setstate__({**state, "_version": state["_version"] + 1})


def test_a_scan_is_opened_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("kind,x,y\na,5,1\nb,3,6\na,9,3\nb,1,8\n")
    assert_allclose(gd.solve(pickle.loads((FOLDER / "scan.pickle").read_bytes())).theta, [2, 5])


def test_a_pickled_scan_opens_its_files_when_used(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("rows.csv").write_text("a;1\nb;6\n?;0\na;3\nb;8\n")
    scan = gd.scan("rows.csv", "column2", header=False, missing="?")
    fit, stored = gd.solve(scan), pickle.dumps(scan)
    assert b"gdaccel." not in stored
    monkeypatch.chdir(FOLDER)
    assert_allclose([fit.theta, gd.solve(pickle.loads(stored)).theta], [[2, 5], [2, 5]])
    (tmp_path / "rows.csv").write_text("a;1\nb;2\n")
    with pytest.raises(ValueError, match="has changed"):
        gd.solve(pickle.loads(stored))
    (tmp_path / "rows.csv").unlink()
    assert pickle.loads(stored).target == "column2"
    frame = pd.DataFrame({"kind": list("abab"), "y": [1, 6, 3, 8]})
    assert_allclose(gd.solve(pickle.loads(pickle.dumps(gd.scan(frame, "y")))).theta, [2, 5])
