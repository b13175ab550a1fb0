"""Imports, threads, forks, interrupts and other processors."""

import errno
import os
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

import gdaccel as gd
from gdaccel.backends import threads
from gdaccel.backends.numpy.compiling import kernel
from gdaccel.core.pool import ThreadPool
from gdaccel.core.sums import Projection

LARGE = """
import numpy as np, gdaccel as gd
X = np.random.default_rng(0).random((200_000, 9))
y = X @ np.arange(9.0) + np.sin(np.arange(200_000))
"""
posix_only = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and signals")


def run(*programs, **environment):
    command = [sys.executable, "-c", "\n".join(map(textwrap.dedent, programs))]
    result = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | environment, timeout=200
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


@pytest.fixture
def large(rng):
    X = rng.random((300_000, 9))
    return X, X @ np.arange(9.0) + rng.standard_normal(len(X))


def test_importing_and_small_fits_load_no_heavy_library():
    program = """
        import sys, gdaccel as gd
        for solver in ("normal", "batch", "minibatch", "sgd"):
            gd.solve([1, 2, 4], [1, 2, 3], solver)
        print(sorted({"numba", "cupy", "jax", "dask", "sklearn", "matplotlib", "pyarrow"} & set(sys.modules)))
    """
    assert run(program) == "[]"


def test_a_fit_from_jax_loads_where_no_other_backend_imports(tmp_path):
    (tmp_path / "fit").write_bytes(pickle.dumps(gd.solve([0, 1], [4, 7], backend="jax")))
    program = f"""
        import pickle, sys
        sys.modules["jax"] = sys.modules["cupy"] = None
        import gdaccel as gd
        print(pickle.load(open({str(tmp_path / "fit")!r}, "rb")).predict([2]), gd.available_backends())
        try:
            gd.solve([0, 1], [4, 7], backend="jax")
        except gd.BackendUnavailableError as error:
            print(error)
    """
    first, second = run(program).splitlines()
    assert first == "[10.] ['numpy']"
    assert "pip install jax" in second


def test_no_global_state_changes(large):
    def state():
        legacy = np.random.get_state()[1].tobytes()  # noqa: NPY002
        return dict(os.environ), np.geterr(), legacy, [each["num_threads"] for each in threadpool_info()]

    before = state()
    for solver in ("normal", "sgd"):
        gd.solve(*large, solver)
    assert state() == before


def test_fits_from_four_threads_equal_serial_ones(real_backend, large):
    def fit(job):
        return gd.solve(*large, gd.MiniBatchGD(seed=job) if job % 2 else "normal", backend=real_backend).theta

    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(list(pool.map(fit, range(8))), list(map(fit, range(8))))


def test_thread_limits_are_honoured_and_change_only_rounding(large, monkeypatch):
    theta = gd.solve(*large).theta
    with threadpool_limits(1):
        assert threads.thread_limit() == 1
        assert_allclose(gd.solve(*large).theta, theta, atol=1e-12)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert threads.thread_limit() == 1
    monkeypatch.setattr(threads, "thread_limit", lambda: 7)
    assert_allclose(gd.solve(*large).theta, theta, atol=1e-12)


def test_a_failure_on_a_worker_thread_reaches_the_caller(monkeypatch):
    monkeypatch.setattr(threads, "thread_limit", lambda: 2)
    failed = threading.Event()

    def work(span):
        if threading.current_thread().name.startswith("gdaccel"):
            failed.set()
            raise MemoryError
        failed.wait(30)
        return Projection(0, 0)

    with pytest.raises(MemoryError):
        threads.reduce_rows(work, 10_000, least=100, most=1000)


def test_fits_go_on_after_the_main_thread_has_ended(tmp_path, large):
    path = str(tmp_path / "rows.parquet")
    pq.write_table(pa.table([*large[0].T, large[1]], list("abcdefghiy")), path)
    program = f"""
        import atexit, threading

        def fit():
            for arguments in (X, y), (np.asfortranarray(X), y, "sgd"), (gd.scan({path!r}, target="y"),):
                print(np.allclose(gd.solve(*arguments).coef, range(9), atol=0.1))

        threading.Thread(target=lambda: (threading.main_thread().join(), fit())).start()
        atexit.register(fit)
    """
    assert run(LARGE, program).split() == ["True"] * 6


def test_a_pool_that_can_start_no_thread_works_on_the_callers(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    with ThreadPool(2) as pool:
        assert list(pool.map(abs, [-1, -2, 3])) == [1, 2, 3]


@posix_only
def test_a_fit_after_a_fork():
    program = """
        import os
        theta = gd.solve(X, y).theta
        if not (child := os.fork()):
            os._exit(int((gd.solve(X, y).theta != theta).any()))
        print(os.waitpid(child, 0)[1])
    """
    assert run(LARGE, program) == "0"


@posix_only
def test_an_interrupt_ends_an_endless_fit_and_leaves_the_process_usable():
    program = """
        import os, signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        theta = gd.solve(X, y).theta
        for kind, more in ((gd.SGD, {}), (gd.BatchGD, {"precompute": False})):
            gd.solve(X, y, kind(learning_rate=0.01, max_epochs=1, tol=None, **more))
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                gd.solve(X, y, kind(learning_rate=0.01, max_epochs=10**9, tol=None, **more))
            except KeyboardInterrupt:
                print((gd.solve(X, y).theta == theta).all())
    """
    assert run(LARGE, program).split() == ["True", "True"]


def test_a_second_process_compiles_nothing_and_a_damaged_cache_is_mended(tmp_path):
    def cached():
        program = "print(np.allclose(gd.solve(X[:, 0].copy(), y).coef, np.polyfit(X[:, 0], y, 1)[0]))"
        assert run(LARGE, program, NUMBA_CACHE_DIR=str(tmp_path)) == "True"
        return {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*.nb?")}

    for file in cached():
        os.truncate(file, 40)
    mended = cached()
    assert all(file.stat().st_size > 40 for file in mended)
    assert cached() == mended != {}


def test_a_kernel_survives_each_fault_of_its_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))

    def total(dtype):
        def add(values):
            return values[0] + values[1]

        return kernel(inputs=1)(add)(np.array([1, 2], dtype))

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    assert total(np.float64) == 3
    for pattern in ("*.nbc", "*.nbi"):
        os.truncate(next(tmp_path.rglob(pattern)), 0)
        assert total(np.float64) == 3
    # Only the new index reaches the disk, and it names the file that still holds the float64 code.
    os.truncate(next(tmp_path.rglob("*.nbi")), 0)
    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_save_data", full)
    assert total(np.int64) == total(np.int64) == 3


def test_kernels_compile_although_numba_is_switched_off(tmp_path):
    program = """
        print(np.allclose(gd.solve(X[:, 0].copy(), y).coef, np.polyfit(X[:, 0], y, 1)[0]))
        import numba
        print(numba.njit(own := lambda: 0) is own)
    """
    assert run(LARGE, program, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path)).split() == ["True"] * 2


def test_kernels_run_where_no_cache_can_be_written():
    # With this setting, Numba looks for its cache only inside a notebook, and finds none.
    program = "print(gd.solve(X, y).coef.round(1).tolist() == list(range(9)))"
    assert run(LARGE, program, NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator") == "True"


x86_only = pytest.mark.skipif(
    not np._core._multiarray_umath.__cpu_features__.get("AVX2"), reason="needs an x86 processor with AVX2"
)


@x86_only
def test_the_kernels_keep_their_contract_on_avx2():
    program = """
        import pytest, sys
        from gdaccel.backends.numpy.simd import LANES
        assert LANES == 4
        sys.exit(pytest.main(["-pno:cacheprovider", "tests/test_passes.py", "-k", "numpy-compiled"]))
    """
    assert "passed" in run(program, NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")


@x86_only
def test_the_kernels_compile_for_arm(tmp_path):
    program = """
        import gc, re, llvmlite.binding as llvm
        gd.solve(X, y, "sgd")
        gd.solve(np.column_stack([X, X[:, 0] + 1e-8 * np.cos(y)]), y)
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        arm = llvm.Target.from_triple("aarch64-linux-gnu").create_target_machine()
        for each in gc.get_objects():
            if type(each).__name__ == "CPUDispatcher" and each.__name__ in ("_accumulate", "_advance"):
                for text in each.inspect_llvm().values():
                    module = llvm.parse_assembly(re.sub(r'(?m)^target .*$|"target-\\w+"="[^"]*"', "", text))
                    print("fmla" in arm.emit_assembly(module))
    """
    environment = {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": "", "NUMBA_CACHE_DIR": str(tmp_path)}
    assert run(LARGE, program, **environment).split() == ["True"] * 4
