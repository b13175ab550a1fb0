import os
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import gdaccel as gd
from tests.cluster import local_client
from tests.conftest import EMULATED, open_backend
from tests.oracles import conditioned, exact_theta, objective, qr_theta, textbook_descent

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def data(rng):
    X = rng.normal(5, 2, (600, 3))
    return X, X @ [1, -2, 3] + rng.normal(4, 1, 600)


def blocks(*arrays, rows=100):
    return [da.from_array(array, chunks=(rows, *array.shape[1:])) for array in arrays]


def with_unknown_lengths(array):
    return array.map_blocks(np.copy, chunks=((np.nan,) * array.numblocks[0], *array.chunks[1:]))


def table(X, y):
    return pd.DataFrame(X, columns=["a", "b", "c"]).assign(y=y)


cuts = st.lists(st.integers(0, 30), max_size=5).map(lambda at: tuple(np.diff([0, *sorted(at), 30]).tolist()))


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.tuples(cuts, cuts, cuts), st.tuples(*[st.booleans()] * 3), st.integers(1, 3))
def test_any_chunks_give_the_exact_fit(chunks, unknown, columns):
    rng = np.random.default_rng(1)
    X, y, w = rng.normal(size=(30, 3)), rng.normal(size=30), rng.integers(0, 3, 30)
    parts = [
        da.from_array(array, (rows, columns)[: array.ndim])
        for array, rows in zip((X, y, w), chunks, strict=True)
    ]
    parts = [with_unknown_lengths(part) if hide else part for part, hide in zip(parts, unknown, strict=True)]
    fit = gd.solve(*parts[:2], sample_weight=parts[2], l2=0.1)
    assert_allclose(fit.theta, exact_theta(X, y, w=w, l2=0.1), rtol=1e-12)


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_every_solver_on_every_backend(data, real_backend, solver):
    fit = gd.solve(*blocks(*data, rows=300), solver, backend=real_backend)
    assert objective(*data, fit.theta) == pytest.approx(objective(*data, qr_theta(*data)), rel=1e-3)
    assert (fit.backend, fit.converged) == (real_backend.name, True)


@pytest.fixture(params=[pytest.param("cupy", marks=pytest.mark.gpu), EMULATED])
def card(request):
    yield from open_backend(request.param)


def test_cupy_blocks_stay_on_the_card(data, card):
    with dask.config.set(scheduler="synchronous"):  # the emulated card serves one thread
        X, y = (part.map_blocks(card.to_device, meta=card.to_device(part._meta)) for part in blocks(*data))
        fit = gd.solve(X, y)
        predicted = fit.predict(X).to_delayed()[0].compute()
    assert fit.backend == "cupy"
    assert_allclose(fit.theta, qr_theta(*data))
    assert isinstance(predicted, card.xp.ndarray)
    assert_allclose(predicted.get(), data[0][:100] @ fit.coef + fit.intercept)


def test_frames_arrays_and_memory_mix(data):
    (X, y), frame = blocks(*data, rows=250), dd.from_pandas(table(*data), npartitions=3)
    features = frame[["a", "b", "c"]]
    for pair in [
        (features, frame.y),
        (features, frame[["y"]]),
        (features, frame.y.repartition(npartitions=2)),
        (features, y),
        (features, pd.Series(data[1])),
        (features.to_dask_array(), frame.y.to_dask_array()),
        (X, frame.y),
        (X, data[1]),
        (data[0], y),
    ]:
        assert_allclose(gd.solve(*pair).theta.ravel(), qr_theta(*data))
    assert_allclose(gd.solve(frame.a, frame.y).theta, qr_theta(data[0][:, :1], data[1]))


def test_filtered_parquet_with_empty_partitions(data, tmp_path):
    whole = table(*data).assign(day=np.arange(600), note="unused", a=lambda t: t.a.astype("Float64"))
    dd.from_pandas(whole, npartitions=12).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    frame = frame[frame.day >= 333]
    fit = gd.solve(frame[["a", "b", "c"]], frame.y)
    assert_allclose(fit.theta, qr_theta(data[0][333:], data[1][333:]))
    assert fit.feature_names == ("a", "b", "c")


def test_a_plain_fit_reads_each_block_once_after_its_sample(rng):
    X, reads = rng.normal(size=(6000, 3)), []

    def read(block, block_id=None):
        reads.append(block_id[0])
        return block

    lazy = blocks(X, rows=1000)[0].map_blocks(read, meta=X[:0])
    gd.solve(with_unknown_lengths(lazy), with_unknown_lengths(da.sin(lazy).sum(axis=1)))
    assert sorted(reads) == [0, 0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize("solver", ["normal", "sgd"])
def test_only_small_results_leave_the_workers(rng, solver):
    X, fetched = rng.normal(size=(40_000, 3)), []

    def scheduler(graph, keys, **options):
        results = dask.get(graph, keys)
        fetched.append(len(pickle.dumps(results)))
        return results

    with dask.config.set(scheduler=scheduler):
        fit = gd.solve(*blocks(X, X @ [1, 2, 3] + rng.normal(size=len(X)), rows=2000), solver)
    assert_allclose(fit.coef, [1, 2, 3], atol=0.05)
    assert 0 < max(fetched) < 4000


def test_hard_numerics(rng):
    i = np.arange(1000)
    for solver in ("normal", "batch", "sgd"):
        fit = gd.solve(*blocks(1_700_000_000_000 + i, 5 + 0.002 * i, rows=143), solver)
        assert fit.coef[0] == pytest.approx(0.002, rel=1e-4 if solver == "sgd" else 1e-10)
    X = conditioned(rng, 300, 4, 1e9)
    y = X.sum(axis=1) + rng.normal(size=300)
    assert_allclose(gd.solve(*blocks(X, y)).theta, exact_theta(X, y), rtol=1e-10)
    celsius = rng.normal(15, 8, 3000)
    fit = gd.solve(
        *blocks(np.c_[celsius, celsius + 273.15].astype("f4"), 4 * celsius + rng.normal(size=3000))
    )
    assert_allclose([*fit.coef, fit.rank], [2, 2, 1], atol=0.01)


def test_wide_data_of_unknown_length(rng):
    X, y = rng.normal(size=(10, 50_000)), rng.normal(size=10)
    fit = gd.solve(*map(with_unknown_lengths, blocks(X, y, rows=4)))
    assert_allclose(fit.coef, np.linalg.lstsq(X - X.mean(axis=0), y - y.mean(), rcond=1e-10)[0], atol=1e-14)


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
@pytest.mark.parametrize("direction", [1, -1])
def test_stochastic_descent_converges_on_sorted_blocks(solver, direction):
    x = np.linspace(0, 1, 4000)[::direction]
    assert_allclose(gd.solve(*blocks(x, x**2, rows=200), solver).theta, [-1 / 6, 1], atol=0.01)


def test_cyclic_sgd_is_the_textbook_loop(data):
    solver = gd.SGD(learning_rate=gd.InverseTime(1, 200), sampling="cyclic", max_epochs=2, tol=None)
    path = textbook_descent(*data, lambda t: 1 / (t + 200), [np.arange(600)] * 2, 1)
    assert_allclose(gd.solve(*blocks(*data, rows=55), solver).history.theta, path, rtol=1e-10)


def test_predictions_are_lazy_and_in_kind(data):
    frame, (X, _) = dd.from_pandas(table(*data).set_axis(np.arange(600) * 2), npartitions=3), blocks(*data)
    fit = gd.solve(frame[["a", "b", "c"]], frame.y)
    expected = data[0] @ fit.coef + fit.intercept
    by_name = fit.predict(frame[["c", "y", "b", "a"]])
    assert isinstance(by_name, dd.Series)
    pd.testing.assert_series_equal(
        by_name.compute(), pd.Series(expected, np.arange(600) * 2, name="prediction")
    )
    assert fit.predict(X).chunks == X.chunks[:1]
    assert_allclose(fit.predict(with_unknown_lengths(X.rechunk((70, 2)))).compute(), expected)
    assert fit.score(frame, frame.y) == pytest.approx(1 - (expected - data[1]).var() / data[1].var())
    both = gd.solve(X[:, 0], X[:, :2]).predict(X[:, 0])
    assert both.shape == (600, 2)
    assert_allclose(both.compute()[:, 0], data[0][:, 0])
    with pytest.raises(ValueError, match="lacks the column 'c'"):
        fit.predict(frame[["a", "b"]])
    with pytest.raises(ValueError, match="X has 2 columns"):
        fit.predict(X[:, :2])


def test_the_calculus_and_the_accumulator(data):
    (X, y), theta = data, np.array([1.0, 2, 3])
    lazy = list(map(with_unknown_lengths, blocks(X, y)))
    assert gd.cost(*lazy, theta) == pytest.approx(((X @ theta - y) ** 2).mean() / 2)
    assert_allclose(gd.gradient(*lazy, theta), X.T @ (X @ theta - y) / 600)
    assert_allclose(gd.hessian(lazy[0]), X.T @ X / 600)
    assert gd.convexity(lazy[0], sample_weight=abs(lazy[1])).strictly_convex
    assert_allclose(gd.Accumulator().update(*lazy).solve().theta, qr_theta(X, y))


def test_bad_input_is_named(data):
    X, y = blocks(*data)
    spoiled = data[0].copy()
    spoiled[599, 2] = np.nan
    frame = dd.from_pandas(table(spoiled, data[1]).assign(town="x"), npartitions=3)
    for error, message, arguments in [
        (ValueError, "row 599, column 'c'", (frame[["a", "b", "c"]], frame.y)),
        (TypeError, "column 'town'", (frame, frame.y)),
        (ValueError, "X has 600 rows but y has 599", (X, y[1:])),
        (ValueError, "X has 600 rows but y has 599", (X, data[1][1:])),
        (ValueError, "X has 600 rows but y has 599", map(with_unknown_lengths, (X, y[1:]))),
        (ValueError, "X has no rows", (X[y > 1e9], y[y > 1e9])),
        (ValueError, "X has no rows", (X[:0], y[:0])),
        (ValueError, "X must have shape", (X[:, :, None], y)),
        (ValueError, "but Dask declares", (X.map_blocks(lambda block: block[:, :2]), y)),
        (TypeError, "complex", (X * 1j, y)),
        (TypeError, "masked", (da.ma.masked_less(X, 0), y)),
    ]:
        with pytest.raises(error, match=message):
            gd.solve(*arguments)


@pytest.fixture(scope="module")
def client():
    pytest.importorskip("distributed")
    with local_client() as connected:
        yield connected


@pytest.fixture
def on_cluster(client):
    # A restarted worker is sent the configuration, which therefore cannot hold the client itself.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        yield client


@pytest.mark.parametrize("solver", ["normal", "batch", "sgd"])
def test_a_cluster_gives_the_same_bits_as_threads(on_cluster, data, solver):
    with dask.config.set(scheduler="threads"):
        expected = gd.solve(*blocks(*data), solver)
    fit = gd.solve(*dask.persist(*blocks(*data)), solver, progress=True)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).theta, expected.theta)


def test_a_client_need_not_be_the_default_one(client, data):
    with dask.config.set(scheduler=client):
        assert_allclose(gd.solve(*dask.persist(*blocks(*data))).theta, qr_theta(*data))


@pytest.mark.parametrize("how", ["shuffle", "merge", "on disk"])
def test_a_shuffled_frame_never_parts_x_from_y(on_cluster, data, how):
    frame = dd.from_pandas(table(*data).assign(key=np.arange(600) % 7), npartitions=4)
    keys = dd.from_pandas(pd.DataFrame({"key": range(7)}), npartitions=2)
    locally = {"scheduler": "threads", "dataframe.shuffle.method": "disk"}
    with dask.config.set(locally if how == "on disk" else {}):
        frame = frame.merge(keys, on="key", broadcast=False) if how == "merge" else frame.shuffle("key")
        assert_allclose(gd.solve(frame[["a", "b", "c"]], frame.y).theta, qr_theta(*data))
        with pytest.raises(ValueError, match="separate runs of a Dask shuffle"):
            gd.solve(frame[["a", "b", "c"]].to_dask_array(), frame.y.to_dask_array())
        frame = frame.persist()
        assert_allclose(gd.solve(frame[["a", "b", "c"]].to_dask_array(), frame.y).theta, qr_theta(*data))


def test_persisted_columns_are_refused_only_after_a_shuffle(on_cluster, data):
    frame = dd.from_pandas(table(*data).assign(key=np.arange(600) % 7), npartitions=2).reset_index(drop=True)
    kept = frame.persist()
    X, y = (part.to_dask_array().persist() for part in (kept[["a", "b", "c"]], kept.y))
    assert_allclose(gd.solve(X, y).theta, qr_theta(*data))
    frame = frame.merge(dd.from_pandas(pd.DataFrame({"key": range(7)}), 2), on="key", broadcast=False)
    X, y = ((2 * part).repartition(npartitions=3).persist() for part in (frame[["a", "b", "c"]], frame.y))
    with pytest.raises(ValueError, match="separate runs of a Dask shuffle"):
        gd.solve(X, y)


def test_a_worker_killed_during_a_fit_changes_nothing(on_cluster, data, tmp_path):
    tester = os.getpid()

    def read(block, block_id=None):
        # This block's third read is in the first epoch of updates.
        if block_id[0] == 3:
            with open(tmp_path / "reads", "a") as log:
                log.write("x")
            if (tmp_path / "reads").read_text() == "x" * 3 and os.getpid() != tester:
                os._exit(1)
        return block

    (X, y), solver = blocks(*data), gd.SGD(max_epochs=2, tol=None)
    workers = set(on_cluster.nthreads())
    fit = gd.solve(X.map_blocks(read, meta=data[0][:0]), y, solver)
    assert workers - set(on_cluster.nthreads())
    assert_array_equal(fit.history.theta, gd.solve(X, y, solver).history.theta)
    on_cluster.wait_for_workers(2, timeout=30)  # closing a cluster while it restarts a worker can hang
