"""Every form of the sweep against a plain loop."""

import numpy as np
import pytest

from gdaccel.backends.cupy import sweep
from gdaccel.backends.cupy.card import COMPILER_OPTIONS, Kernel, kernel_source
from gdaccel.core.order import RowOrder
from gdaccel.core.rows import Columns, spans
from gdaccel.core.updates import Updates
from tests.cuda.cases import assert_close, make_rows

FORMS = ["maps", "one block", "all blocks"]


def plain_loop(rows, updates, theta):
    X, basis = rows.X.astype("f8"), updates.basis
    if basis is not None:
        X = (X - updates.shift) @ (np.diag(basis) if basis.ndim == 1 else basis)
    Z = np.column_stack([np.full(rows.size, updates.constant), X])
    w = updates.weight_scale * (np.ones(rows.size) if rows.w is None else rows.w.astype("f8"))
    order = updates.order.rows(np, updates.span)
    for rate, span in zip(updates.rates, spans(0, updates.size, updates.batch_size), strict=True):
        picked = order[span]
        pull = Z[picked].T @ (w[picked, None] * (Z[picked] @ theta - rows.Y[picked])) / len(picked)
        theta = theta - rate * (pull + updates.decay * theta)
    return theta


def make_updates(rows, theta, batch, sampling="shuffle", span=None):
    rng, span = np.random.default_rng(batch), span or slice(0, rows.size)
    rates = rng.uniform(1, 2, -((span.start - span.stop) // batch)) * 1e-4 / len(theta)
    order = RowOrder.draw(sampling, rows.size, rng)
    return Updates(order, span, batch, rates, 5 * rng.random(theta.shape), 1.0, 1.3)


def check_sweep(backend, placed, rows, updates, theta):
    result = backend.sweep(placed, updates, theta)
    assert_close(result - theta, plain_loop(rows, updates, theta) - theta, 1e-11)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("m", "batch", "shape"),
    [
        (301, 1, (1, "C", "f4", 1, False)),
        (2500, 1100, (3, "F", "f8", 2, True)),
        (1000, 7, (16, "C", "f4", 1, False)),
        (81, 1000, (16, "C", "f4", 1, False)),
        (333, 80, (70, "F", "f8", 2, True)),
        (23, 10, (300, "C", "f4", 1, False)),
        (23, 10, (1100, "C", "f4", 1, False)),
    ],
)
def test_each_form_gives_the_plain_loops_iterates(tuned, form, m, batch, shape):
    backend = tuned(sweep_form=form)
    rows, _, theta = make_rows(m, *shape)
    check_sweep(backend, rows.map(backend.to_device), rows, make_updates(rows, theta, batch), theta)


@pytest.mark.parametrize("place", ["device", "host", "columns", "integers"])
@pytest.mark.parametrize("sampling", ["shuffle", "replacement", "cyclic"])
def test_part_of_an_epoch_over_several_panels(tuned, sampling, place):
    backend = tuned(panel_values=5000)
    rows, _, theta = make_rows(5003, 3, "F", "f8", 2, True)
    if place == "integers":
        rows = rows._replace(X=rows.X.astype("i4"))
    placed = {"host": rows, "columns": rows._replace(X=Columns(list(rows.X.T)))}.get(place)
    updates = make_updates(rows, theta, 7, sampling, slice(2100, 5003))
    updates = updates._replace(rates=np.broadcast_to(1e-4, updates.rates.shape), constant=0.0)
    check_sweep(backend, placed or rows.map(backend.to_device), rows, updates, theta)


@pytest.mark.parametrize("shape", [(16,), (16, 16), (16, 5)], ids=str)
def test_whitened_rows(tuned, shape):
    rows, shift, theta = make_rows(400, 16, "C", "f4")
    theta = theta[: 1 + shape[-1]]
    basis = np.random.default_rng(0).normal(size=shape)
    updates = make_updates(rows, theta, 1)._replace(shift=shift[:16], basis=basis)
    check_sweep(tuned(), rows, rows, updates, theta)


@pytest.mark.parametrize(("m", "n", "batch"), [(900, 3, 800), (20, 4100, 1), (40, 4100, 20)])
def test_past_the_kernels_limits(tuned, m, n, batch):
    backend = tuned(panel_values=5000) if n == 3 else tuned()
    rows, _, theta = make_rows(m, n)
    check_sweep(backend, rows.map(backend.to_device), rows, make_updates(rows, theta, batch), theta)


_LIST_ROWS = """
extern "C" __global__ void list_rows(Order order, Index start, Index* out) {
    out[threadIdx.x] = order.row(start + threadIdx.x);
}
"""


@pytest.mark.parametrize("sampling", ["shuffle", "replacement"])
@pytest.mark.parametrize("m", [4097, 1 << 20, 10**7 + 1, 3 * 2**32 + 5])
def test_the_device_makes_the_same_order_as_the_host(tuned, sampling, m):
    xp, order = tuned().xp, RowOrder.draw(sampling, m, np.random.default_rng(m))
    code = kernel_source("order.cuh", {"THREADS": 256, "SLOW_FLOAT64": False}) + _LIST_ROWS
    kernel = xp.RawModule(code=code, options=COMPILER_OPTIONS).get_function("list_rows")
    for start in (0, m // 2, m - 256):
        out = xp.empty(256, "int64")
        kernel((1,), (256,), (sweep._order_record(order, None), start, out))
        np.testing.assert_array_equal(out.get(), order.rows(np, slice(start, start + 256)))


def test_small_batches_take_no_launch_for_each_step(tuned, monkeypatch):
    backend, launches = tuned(), []
    launch = Kernel.__call__
    monkeypatch.setattr(backend.checks, "require", lambda *_: None)
    monkeypatch.setattr(Kernel, "__call__", lambda *a: (launches.append(a), launch(*a)))
    rows, _, theta = make_rows(1000, 16, "C", "f4")
    for batch in (1, 32):
        backend.sweep(rows, make_updates(rows, theta, batch), theta)
    assert 0 < len(launches) <= 6
