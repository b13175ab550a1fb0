"""What only a real card can show: size, streams, other libraries' arrays and its own arithmetic."""

import math

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.cupy import Card, CupyBackend
from gdaccel.backends.cupy.tuning import Tuning
from tests.cuda.cases import assert_close, make_rows
from tests.cuda.test_kernels import check_passes
from tests.cuda.test_sweep import FORMS, check_sweep, make_updates

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("order", ["C", "F"])
def test_more_than_2_to_the_31_elements(gpu, order):
    xp, m, n = gpu.xp, (1 << 27) + (1 << 24), 16
    if gpu.card.free_bytes() < 1.4 * 4 * m * n:
        pytest.skip("needs 14 GB on the card")
    # Small whole numbers keep y exact. Only the last rows say anything of the last coefficient.
    X, y = xp.empty((m, n), "f4", order=order), xp.full(m, 7, "f4")
    rng, beta = xp.random.default_rng(0), np.arange(1.0, n + 1)
    for j in range(n):
        column = xp.rint(4 * rng.standard_normal(m, dtype="f4"))
        if j == n - 1:
            column[:-1000] = 0
        X[:, j] = column
        y += float(beta[j]) * column
    fit = gd.solve(X, y)
    np.testing.assert_allclose(fit.theta, [7, *beta], rtol=1e-9)
    assert float(abs(fit.predict(X)[-2000:] - y[-2000:]).max()) < 1e-6
    off = gd.gradient(X, y, np.append(fit.theta[:-1], 0))
    np.testing.assert_allclose(off[-1], -n * float((X[-1000:, -1] ** 2).sum()) / m, rtol=1e-6)
    run = gd.solve(
        X, y, gd.MiniBatchGD(batch_size=64, learning_rate=0.01, max_epochs=1, tol=None, sampling="cyclic")
    )
    assert run.coef[-1] > 0.5 * n


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("n", [2, 16, 100, 400])
def test_a_full_grid_is_right_and_repeats_bit_for_bit(gpu, n, order):
    rows, shift, theta = make_rows(8_000_001 // n, n, order, "f4", 1, True)
    placed, updates = rows.map(gpu.to_device), make_updates(rows, theta, 1000)
    check_passes(gpu, placed, rows, shift, theta, 1e-11)
    check_sweep(gpu, placed, rows, updates, theta)

    def bits():
        results = (
            *gpu.gram(placed, shift),
            *gpu.gradient(placed, shift[:n], theta),
            gpu.sweep(placed, updates, theta),
        )
        return b"".join(result.tobytes() for result in results)

    assert len({bits() for _ in range(5)}) == 1


@pytest.mark.parametrize("n", [2, 16, 100, 200, 600])
def test_long_sums_round_no_more_than_they_report(gpu, n):
    """The widest goes through cuBLAS, which chooses its own order of summation."""
    rows, shift, _ = make_rows(20_000_000 // n, n)
    result = gpu.gram(rows.map(gpu.to_device), shift)
    expected = [math.fsum(column**2) for column in (rows.X - shift[:n]).T]
    errors = result.products.diagonal()[1:] / expected - 1
    assert np.sqrt(np.mean(errors**2)) < result.rounding


@pytest.mark.parametrize("shared", [0, 3, 30])
@pytest.mark.parametrize(("m", "n", "k"), [(20, 3, 9), (400, 180, 1), (1200, 540, 1)])
def test_repeated_rows_keep_ten_digits(gpu, m, n, k, shared):
    """Equal terms all round the same way, so an error grows with the length of a running sum."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(m, n)) + shared * rng.normal(size=(m, 1)) / n
    Y = X @ rng.normal(size=(n, k)) + 3 * rng.normal(size=(m, k))
    repeated = [gpu.to_device(np.repeat(A, 20_000_000 // (m * (n + k)), axis=0)) for A in (X, Y)]
    expected = np.linalg.lstsq(np.column_stack([np.ones(m), X]), Y)[0]
    assert_close(gd.solve(*repeated).theta, expected, 1e-10)


@pytest.mark.parametrize("form", FORMS)
def test_a_long_sequential_epoch(gpu, form):
    rows, _, theta = make_rows(50_000, 16, "C", "f4")
    backend = CupyBackend(Card(gpu.xp, gpu.card.number, Tuning(sweep_form=form)))
    check_sweep(backend, rows.map(gpu.to_device), rows, make_updates(rows, theta, 1), theta)


@pytest.mark.parametrize("n", [16, 300])
def test_no_tf32_rounding(gpu, n):
    value = 1 + 3 / 8192
    X = value * np.random.default_rng(0).choice([-1, 1], (4096, n)).astype("f4")
    assert_close(gd.hessian(gpu.to_device(X)).diagonal(), np.full(n, value**2))


def test_work_stays_on_the_current_stream(gpu):
    xp, rows = gpu.xp, make_rows(2_000_000, 4)[0]
    expected = gd.solve(rows.X, rows.Y, backend="numpy").theta
    with xp.cuda.Stream(non_blocking=True):
        X, Y, busy = gpu.to_device(rows.X / 2), gpu.to_device(rows.Y), xp.ones((8192, 8192))
        busy @ busy
        X *= 2
        np.testing.assert_allclose(gd.solve(X, Y).theta, expected, atol=1e-9)


def test_torch_tensors_are_read_in_place_after_their_pending_work(gpu):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    with torch.cuda.stream(torch.cuda.Stream()):
        X, busy = torch.randn(1_000_000, 3, device="cuda"), torch.ones(8192, 8192, device="cuda")
        y = torch.zeros(len(X), device="cuda")
        busy @ busy
        y += 2 * X[:, 0]
        fit = gd.solve(X.requires_grad_(), y)
        np.testing.assert_allclose(fit.coef, [2, 0, 0], atol=1e-9)
        assert gpu.adopt(X).data.ptr == X.data_ptr()
        assert torch.allclose(fit.predict(X).float(), y, atol=1e-5)


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA")
    return jax


def test_jax_arrays_are_read_in_place(gpu, jax):
    X = jax.random.normal(jax.random.key(0), (1_000_000, 3))
    assert gpu.adopt(X).data.ptr == X.unsafe_buffer_pointer()
    fit = gd.solve(X, 2 * X[:, 0], backend="cupy")
    np.testing.assert_allclose(fit.coef, [2, 0, 0], atol=1e-9)
    assert isinstance(fit.predict(X), jax.Array)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[1:], np.s_[::2]], ids=["whole", "unaligned", "gaps"])
def test_jax_reads_cupy_arrays(gpu, jax, order, view):
    X, Y, _ = make_rows(1001, 3, order, "f4")[0]
    fit = gd.solve(gpu.to_device(X)[view], gpu.to_device(Y)[view], backend="jax")
    assert_close(fit.theta, gd.solve(X[view], Y[view]).theta, 1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-11)])
@pytest.mark.parametrize(("m", "n"), [(4_000_000, 16), (30, 100)])
def test_the_traced_solve_and_its_derivative(jax, m, n, dtype, tolerance):
    from gdaccel.autodiff import solve

    rng = np.random.default_rng(0)
    X = rng.standard_normal((m, n), dtype)
    y = X.sum(axis=1) + rng.standard_normal(m, dtype)
    expected = gd.solve(X, y, l2=0.1).coef
    with jax.enable_x64(dtype == "f8"):
        # The coefficients are linear in y, so their derivative along y is themselves.
        results = jax.jvp(lambda y: solve(X, y, l2=0.1)[0], (y,), (y,))
    for result in results:
        assert_close(np.asarray(result), expected, tolerance)
