"""Every container gives the clean array's result, unchanged; bad input gets one clear error."""

import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from tests.oracles import qr_theta

SOLVERS = ["normal", "batch", "minibatch", "sgd"]


@pytest.fixture(params=[60, 30_001])
def data(request, rng):
    X = rng.integers(0, 250, (request.param, 3)).astype(float)
    return X, X @ [0.5, -1, 2] + rng.integers(0, 9, len(X))


def polars_frame(X):
    return pytest.importorskip("polars").DataFrame(dict(zip("abc", X.T, strict=True)))


def unaligned(X):
    shifted = np.empty(X.nbytes + 1, dtype=np.uint8)[1:].view(X.dtype).reshape(X.shape)
    shifted[:] = X
    return shifted


def nullable_frame(X):
    types = {"a": "Float64", "b": "Int64", "c": "double[pyarrow]"}
    return pd.DataFrame(X, columns=list(types)).astype(types)


CONTAINERS = {
    "list": lambda X: X.tolist(),
    "objects": lambda X: X.astype(object),
    "Fortran": np.asfortranarray,
    "every second row": lambda X: np.repeat(X, 2, axis=0)[::2],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    **{
        dtype: lambda X, dtype=dtype: X.astype(dtype) for dtype in (">f8", ">f4", "f2", "f4", "u1", "i8", "g")
    },
    "pandas": lambda X: pd.DataFrame(X, columns=list("abc")),
    "nullable pandas": nullable_frame,
    "Polars": polars_frame,
    "Arrow table": lambda X: pa.concat_tables(
        [pa.table(dict(zip("abc", part.T, strict=True))) for part in (X[:9], X[9:])]
    ),
    "Arrow batch": lambda X: pa.record_batch(dict(zip("abc", X.T, strict=True))),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_containers_give_the_clean_result(real_backend, data, container):
    X, y = data
    given = CONTAINERS[container](X)
    fit = gd.solve(given, y, backend=real_backend)
    assert_allclose(fit.theta, qr_theta(X, y), rtol=1e-10)
    assert_allclose(np.asarray(fit.predict(given)), X @ fit.coef + fit.intercept, atol=1e-10)
    solver = gd.MiniBatchGD(learning_rate=1e-6, max_epochs=1, tol=None)
    assert_allclose(
        gd.solve(given, y, solver, backend=real_backend).theta, gd.solve(X, y, solver).theta, rtol=1e-10
    )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_read_only_memory_map_is_read_and_left_alone(real_backend, data, solver, tmp_path):
    np.save(tmp_path / "table.npy", np.column_stack(data))
    table = np.load(tmp_path / "table.npy", mmap_mode="r")
    weights = np.broadcast_to(2.0, len(table))
    fit = gd.solve(table[:, :3], table[:, 3], solver, sample_weight=weights, backend=real_backend)
    assert_allclose(fit.theta, gd.solve(*data, solver).theta, rtol=1e-8)
    assert_array_equal(table, np.column_stack(data))


@pytest.mark.parametrize("solver", SOLVERS)
def test_arguments_are_never_changed(backend, rng, solver):
    arguments = [rng.random((50, 2)), rng.random((50, 2)), rng.random(50), rng.random(2), rng.random((3, 2))]
    X, Y, w, l2, start = (array.copy() for array in arguments)
    gd.solve(
        X, Y, solver, sample_weight=w, l2=l2, theta0=None if solver == "normal" else start, backend=backend
    )
    for after, before in zip((X, Y, w, l2, start), arguments, strict=True):
        assert_array_equal(after, before)


def test_booleans(rng):
    X = rng.random((40_000, 2)) < 0.3
    y = X @ [2.0, -1.0] + 3
    assert_allclose(gd.solve(X, y).theta, [3, 2, -1])
    assert_allclose(
        gd.solve(pd.DataFrame(X).astype("boolean"), y, sample_weight=X[:, 0] | (y > 0)).theta, [3, 2, -1]
    )


def test_every_form_of_y(rng):
    X, y = rng.random((200_000, 2)), rng.random(200_000)
    theta = gd.solve(X, y).theta
    for flat in (pd.Series(y), pa.array(y), y.tolist()):
        assert_array_equal(gd.solve(X, flat).theta, theta)
    for column in (y[:, None], pd.DataFrame({"y": y})):
        fit = gd.solve(X, column)
        assert_array_equal(fit.theta, theta[:, None])
        assert (fit.intercept.shape, fit.loss.shape, fit.predict(X[:5]).shape) == ((1,), (1,), (5, 1))


@pytest.mark.parametrize("solver", ["normal", "batch", "sgd"])
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame, lambda X: X.astype(np.int32)])
def test_large_input_is_not_copied(rng, solver, container):
    if container is pd.DataFrame and solver == "sgd":
        pytest.skip("a random order over columns makes one row-major copy")
    X = rng.integers(0, 100, (1_000_000, 24)).astype(float)
    y, given = X[:, 0] + rng.random(len(X)), container(X)
    gd.solve(given, y, solver)
    tracemalloc.start()
    gd.solve(given, y, solver)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 10


def test_more_than_two_billion_elements():
    # Overlapping rows make 2³¹ elements out of 270 MB; only the last rows set the last column.
    m, n = 2**26 + 999, 32
    values = np.zeros(m + n - 1, dtype=np.float32)
    values[-3:] = [1, -2, 5]
    X = np.lib.stride_tricks.sliding_window_view(values, n)
    assert X.size > 2**31
    assert_allclose(gd.solve(X, 7 + 3 * X[:, -1]).theta, [7, *[0] * (n - 1), 3], atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("argument", "value", "message"),
    [
        ("X", np.nan, r"X has a missing value \(NaN\) in row {}, column 2"),
        ("X", -np.inf, "X has an infinity in row {}, column 2"),
        ("y", np.inf, "y has an infinity in row {} "),
        ("sample_weight", np.nan, "sample_weight has a missing value .* in row {} "),
        ("sample_weight", -1e-9, "sample_weight has a negative weight in row {} "),
    ],
)
def test_a_bad_value_is_located(real_backend, data, solver, argument, value, message):
    arguments = {"X": data[0], "y": data[1], "sample_weight": np.ones(len(data[1]))}
    arguments[argument].flat[-1] = value
    with pytest.raises(ValueError, match=message.format(len(data[1]) - 1)):
        gd.solve(**arguments, solver=solver, backend=real_backend)


@pytest.mark.parametrize("container", [nullable_frame, polars_frame])
def test_a_missing_value_names_its_column(data, container):
    frame = container(data[0])
    if isinstance(frame, pd.DataFrame):
        frame.loc[5, "b"] = pd.NA
    else:
        frame[5, "b"] = None
    with pytest.raises(ValueError, match="row 5, column 'b'"):
        gd.solve(frame, data[1])


X3, Y3 = np.array([[1.0], [2.0], [4.0]]), np.array([1.0, 2.0, 3.0])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"y": [1, 2]}, ValueError, "X has 3 rows but y has 2"),
        ({"y": None}, TypeError, "y is required"),
        ({"y": np.ones((3, 1, 1))}, ValueError, "y must have shape"),
        ({"X": np.ones((0, 2)), "y": []}, ValueError, "no rows"),
        ({"X": np.ones((3, 0))}, ValueError, "no columns"),
        ({"X": np.ones((3, 2, 2))}, ValueError, "X must have shape"),
        ({"X": [[1, 2], [3], [4, 5]]}, ValueError, "rectangular"),
        ({"X": ["1", "2", "3"]}, TypeError, "encode"),
        ({"X": [[1], [None], [3]]}, ValueError, "missing value .* row 1"),
        ({"X": np.array([[1], ["two"], [3]], dtype=object)}, TypeError, "'two' in row 1, column 0"),
        ({"X": "data.csv"}, TypeError, "X must be an array"),
        ({"X": X3 + 1j}, TypeError, "complex"),
        ({"X": np.ma.masked_less(X3, 2)}, TypeError, "masked"),
        ({"X": pd.DataFrame({"town": list("abc")})}, TypeError, "column 'town'"),
        ({"X": pd.DataFrame(np.eye(3), columns=list("aba"))}, ValueError, "repeated column names"),
        ({"solver": gd.SGD(learning_rate=lambda t: 0.1 if t else 1)}, ValueError, "schedule failed"),
        ({"X": X3 * 1e200}, ValueError, "rescale"),
        ({"X": X3 * 1e-200}, ValueError, "rescale"),
        ({"sample_weight": [0, 0, 0]}, ValueError, "zero for every row"),
        ({"sample_weight": [1, 1]}, ValueError, "sample_weight has 2"),
        ({"sample_weight": np.ones((3, 1))}, ValueError, "sample_weight must have shape"),
        ({"l2": -1}, ValueError, "l2 must be ≥ 0"),
        ({"l2": np.nan}, ValueError, "l2 must be finite"),
        ({"l2": [1, 2]}, ValueError, "l2 must be a number"),
        ({"fit_intercept": "no"}, TypeError, "fit_intercept"),
        ({"solver": "newton"}, ValueError, "choose from auto, normal, batch"),
        ({"solver": gd.SGD}, TypeError, "instance"),
        ({"backend": "torch"}, ValueError, "choose from numpy"),
        ({"theta0": [0, 0]}, ValueError, "descent"),
        ({"solver": "sgd", "theta0": [0]}, ValueError, r"shape \(2,\)"),
        ({"solver": "sgd", "theta0": "ones"}, ValueError, "random"),
        ({"solver": "sgd", "callback": 3}, TypeError, "callback"),
        ({"solver": gd.SGD(learning_rate=lambda t: 0.01 - 0.01 * t)}, ValueError, "at t = 2"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        gd.solve(**{"X": X3, "y": Y3, **arguments})


@pytest.mark.parametrize(
    ("setting", "value", "error"),
    [
        ("learning_rate", 0, ValueError),
        ("learning_rate", np.nan, ValueError),
        ("learning_rate", "fast", ValueError),
        ("learning_rate", None, TypeError),
        ("max_epochs", -1, ValueError),
        ("max_epochs", 2.5, TypeError),
        ("tol", -1, ValueError),
        ("batch_size", 0, ValueError),
        ("sampling", "random", ValueError),
        ("seed", None, TypeError),
    ],
)
def test_bad_settings(setting, value, error):
    with pytest.raises(error, match=setting):
        gd.MiniBatchGD(**{setting: value})
