"""The saved form of a model."""

import copy
import json
import os
import pickle
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gdaccel as gd
from gdaccel.results.storage.writing import whole_file

VERSION_1 = Path(__file__).parent / "data" / "model-v1.json"


def assert_identical(a, b):
    if is_dataclass(a):
        for field in fields(a):
            assert_identical(getattr(a, field.name), getattr(b, field.name))
    elif isinstance(a, np.ndarray):
        assert (a.shape, a.dtype, a.tobytes()) == (b.shape, b.dtype, b.tobytes())
    else:
        assert a == b


@pytest.mark.parametrize("solver", ["normal", "sgd", gd.BatchGD(max_epochs=3, tol=None)])
@pytest.mark.parametrize(("n", "targets"), [(1, ()), (3, (1,)), (3, (2,)), (40, ())])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_every_field_survives_exactly(tmp_path, rng, solver, n, targets, fit_intercept):
    X, y = rng.standard_normal((30, n)), rng.standard_normal((30, *targets))
    fit = gd.solve(X, y, solver, fit_intercept=fit_intercept, l2=0.3 * (solver != "normal"))
    fit.save(tmp_path / "m.json")
    loaded = gd.load(tmp_path / "m.json")
    assert_identical(fit, loaded)
    np.testing.assert_array_equal(loaded.predict(X), fit.predict(X))
    assert str(loaded.summary()) == str(fit.summary())


def test_a_rank_of_zero_and_an_infinite_loss_survive(tmp_path):
    fit = replace(gd.solve(np.zeros((5, 2)), np.arange(5.0)), loss=np.inf)
    fit.save(tmp_path / "m.json")
    json.loads((tmp_path / "m.json").read_text(), parse_constant=pytest.fail)
    assert_identical(fit, gd.load(tmp_path / "m.json"))


def test_a_loaded_model_matches_columns_by_name(tmp_path, rng):
    frame = pd.DataFrame(rng.standard_normal((9, 2)), columns=["a", "b"])
    gd.solve(frame, frame.a + 100 * frame.b).save(tmp_path / "m.json")
    assert gd.load(tmp_path / "m.json").predict(pd.DataFrame({"b": [2], "a": [1]}))[0] == pytest.approx(201)


def test_a_model_from_jax_loads_without_it(tmp_path):
    gd.solve([0, 1, 2], [4, 7, 10], backend="jax").save(tmp_path / "m.json")
    script = (
        "import sys; sys.modules['jax'] = None; import gdaccel; print(*gdaccel.load('m.json').predict([5]))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert float(output) == pytest.approx(19)


def test_version_1_stays_readable():
    """Fitted to y = 1, 3 at level a and 6, 8 at level b."""
    fit = gd.load(VERSION_1)
    np.testing.assert_allclose(fit.predict(pd.DataFrame({"kind": ["b", "a"]})), [7, 2])
    np.testing.assert_allclose(fit.summary().std_error, [1, 2**0.5])
    assert len(fit.plot().axes) == 3
    assert_identical(fit, pickle.loads(pickle.dumps(fit)))


def places(node, path=()):
    children = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, child in children:
        yield (*path, key)
        yield from places(child, (*path, key))


def test_any_field_missing_or_of_the_wrong_kind_is_refused(tmp_path):
    document, removed = json.loads(VERSION_1.read_text()), object()
    for *parents, key in places(document):
        for wrong in (removed, {}, [[1], [2, 3]], 10**400):
            if wrong is removed and parents == ["statistics", "inverse_root", 0]:
                continue  # A lower rank is a valid shape.
            node = damaged = copy.deepcopy(document)
            for parent in parents:
                node = node[parent]
            node.pop(key) if wrong is removed else node.__setitem__(key, wrong)
            (tmp_path / "m.json").write_text(json.dumps(damaged))
            with pytest.raises(ValueError, match=r"m\.json is (damaged|not a gdaccel model)"):
                gd.load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "JSON is invalid"),
        (lambda text: b"", "is empty"),
        (lambda text: b"x,y\n1,2\n", "not JSON"),
        (lambda text: pickle.dumps({"theta": 1}), "not a gdaccel model"),
        (lambda text: b'{"a":' * 100_000, "JSON is invalid"),
        (lambda text: text.replace(b'"version": 1', b'"version": 3'), "version 3, which is newer"),
        (lambda text: text.replace(b'"rank"', b'"theta": [0, 0], "rank"'), "'theta' appears twice"),
        (lambda text: text.replace(b'"theta": [2.0', b'"theta": [NaN', 1), "theta must be made of finite"),
    ],
)
def test_other_files_are_refused(tmp_path, change, message):
    (tmp_path / "m.json").write_bytes(change(VERSION_1.read_bytes()))
    with pytest.raises(ValueError, match=message):
        gd.load(tmp_path / "m.json")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    def interrupted():
        with whole_file(tmp_path / "m.json") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    (tmp_path / "m.json").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("m.json", "old")]


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_saving_again_keeps_links_and_permissions(tmp_path):
    (tmp_path / "private.json").touch(mode=0o600)
    (tmp_path / "link.json").symlink_to("private.json")
    gd.load(VERSION_1).save(tmp_path / "link.json")
    assert (tmp_path / "private.json").stat().st_mode & 0o777 == 0o600
    assert gd.load(tmp_path / "private.json").feature_names == ("kind=b",)
