"""What every CPU benchmark records beside its time, and the machine's own limits."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import issparse

from gdaccel.backends.threads import thread_limit
from gdaccel.cli.workloads import NOISE, make_table
from gdaccel.core.rows import spans

QUICK = bool(os.environ.get("GDACCEL_BENCH_QUICK"))
X_BYTES = 2_000_000 if QUICK else 256_000_000
_SECONDS_A_CASE = 0.15
# A peer this slow is timed once, unless that call may have compiled it.
_SLOW_PEER_SECONDS = 1.0
_COMPILED_PEERS = ("JAX", "skglm")
_CHECKED_VALUES = 1 << 24
# BLAS and XLA leave threads spinning for a while, which would slow whoever is timed next.
SETTLING_SECONDS = 0.0 if QUICK else 0.15


def rows_for(features, dtype):
    return X_BYTES // (features * np.dtype(dtype).itemsize)


@lru_cache(maxsize=1)
def shared_table(rows, features, dtype, order="C", **options):
    return make_table(rows, features, dtype, order, **options)


def assert_near_truth(coef, table, slack=0.0, *, contender="gdaccel"):
    """Within what the noise allows, plus `slack` for a method that does not converge fully.

    The error is measured by how it moves the predictions, which does not depend on the columns' units or κ.
    """
    m, n = table.X.shape
    error = np.std(table.X[:: 1 + m * n // _CHECKED_VALUES] @ (np.asarray(coef) - table.theta[1:]))
    near = error < NOISE * (2 * np.sqrt(n) + 4) / np.sqrt(m - n) + slack
    if not near and contender != "gdaccel":
        pytest.xfail(f"{contender}'s coefficients are off by {error:.2g}")
    assert near


def assert_is_gradient(gradient, table, contender):
    """For β, at the planted θ. There it is only noise, so a float32 peer's rounding counts for much."""
    blocks = spans(0, len(table.y), max(1, _CHECKED_VALUES // table.X.shape[1]))
    expected = sum(
        (table.X[span] @ table.theta[1:] + table.theta[0] - table.y[span]) @ table.X[span] for span in blocks
    ) / len(table.y)
    allowed = 1e-8 if contender == "gdaccel" else 0.1
    assert np.linalg.norm(gradient - expected) < allowed * np.linalg.norm(expected)


def measure(benchmark, run, table, *, work, contender, passes=1, **recorded):
    """Times `run`, which must wait for its device, and returns its result. The first call is apart."""
    X, y = table.X, table.y
    x_bytes = X.data.nbytes + X.indices.nbytes if issparse(X) else X.nbytes
    order = "F" if isinstance(X, np.ndarray) and not X.flags.c_contiguous else "C"
    shape = {"rows": X.shape[0], "features": X.shape[1], "dtype": str(X.dtype), "order": order}
    benchmark.group = f"{work} {' '.join(map(str, shape.values()))}"
    time.sleep(SETTLING_SECONDS)
    result = benchmark.pedantic(run)
    if benchmark.stats is not None:
        times, resident = benchmark.stats.stats.data, _reset_peak()
        first = times[0]
        if first < _SLOW_PEER_SECONDS or contender.startswith(("gdaccel", *_COMPILED_PEERS)):
            warm = _seconds(run)
            times[:] = [warm, *(_seconds(run) for _ in range(0 if QUICK else _more_rounds(warm)))]
        seconds, read = float(np.median(times)), passes * (x_bytes + y.nbytes)
        extra = None if resident is None else _status_bytes("VmHWM") - resident
        benchmark.extra_info.update(
            work=work,
            contender=contender,
            first_call_seconds=first,
            rows_per_second=passes * X.shape[0] / seconds,
            gb_per_second=read / seconds / 1e9,
            peak_extra_bytes=extra,
            x_bytes=x_bytes,
            **shape,
            **recorded,
        )
    return result


def _more_rounds(seconds):
    return 0 if seconds > _SLOW_PEER_SECONDS else int(np.clip(_SECONDS_A_CASE / seconds, 2, 200))


def read_bandwidth():
    """Bytes a second with every allowed thread scanning its own part of a large array."""
    parts = np.array_split(np.ones(X_BYTES // 2, dtype=np.float32), thread_limit())
    time.sleep(SETTLING_SECONDS)
    with ThreadPoolExecutor(len(parts)) as pool:
        return 2 * X_BYTES / min(_seconds(lambda: list(pool.map(np.max, parts))) for _ in range(5))


@cache
def product_rate(dtype):
    """Floating-point operations a second in BLAS's square matrix product."""
    size = 200 if QUICK else 2000
    A, B = np.random.default_rng(0).random((2, size, size)).astype(dtype)
    return 2 * size**3 / min(_seconds(lambda: A @ B) for _ in range(5))


def _seconds(run):
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def _reset_peak():
    """The resident bytes, after making them the peak; None where the system cannot (it takes Linux)."""
    try:
        Path("/proc/self/clear_refs").write_text("5")
    except OSError:
        return None
    return _status_bytes("VmRSS")


def _status_bytes(field):
    return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])
