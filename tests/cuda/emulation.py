"""The real CuPy backend, on a stand-in for the `cupy` module that runs its kernels on the host."""

import ctypes
import os
import sys
from contextlib import contextmanager, nullcontext
from functools import cache
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
import scipy.linalg

from gdaccel.backends.cupy import Card, CupyBackend, create
from gdaccel.backends.cupy.tuning import Tuning
from tests.cuda import device_arrays, host_kernels
from tests.cuda.device_arrays import (
    CAPACITY,
    Device,
    copies_in_flight,
    current_device,
    ndarray,
    on_device,
    pool,
)

_AS_IN_NUMPY = (
    "arange ascontiguousarray asfortranarray broadcast_to concatenate cumprod eye full isfinite maximum "
    "ones rint sqrt stack triu where zeros"
)


class Event:
    def __init__(self, disable_timing):
        self._earlier = set()

    def record(self, stream):
        self._earlier = set(copies_in_flight)

    def synchronize(self):
        copies_in_flight.difference_update(self._earlier)


def _asarray(a, dtype=None):
    if isinstance(a, ndarray):
        return a if dtype is None else a.astype(dtype, copy=False)
    return ndarray(np.array(a, dtype))


def _empty(shape, dtype=float, order="C"):
    values = np.empty(shape, dtype, order)
    values.ravel("K").view(np.uint8)[...] = 0xFF  # NaN, if read unwritten
    return ndarray(values)


def _alloc_pinned_memory(size):
    memory = np.empty(size, np.uint8)
    copies_in_flight.discard(memory.ctypes.data)
    return memory.data


def _from_dlpack(array):
    with Device(array.__dlpack_device__()[1]):
        return ndarray(np.from_dlpack(array))


def _synchronize():
    copies_in_flight.clear()
    device_arrays.busy_devices.discard(current_device())


def _sgemm_strided_batched(
    handle, turn_a, turn_b, m, n, k, alpha, a, lda, step_a, b, ldb, step_b, beta, c, ldc, step_c, count
):
    def stack(address, rows, columns, leading, step, turned=False):
        """Column-major matrices, which must lie within one allocation."""
        rows, columns = (columns, rows) if turned else (rows, columns)
        size = 4 * (step * (count - 1) + leading * (columns - 1) + rows)
        with device_arrays.reachable_ranges() as ranges:
            assert leading >= rows
            assert any(start <= address <= int(stop) - size for start, stop in ranges)
        memory = (ctypes.c_char * size).from_address(address)
        view = np.ndarray((count, rows, columns), "f4", memory, strides=(4 * step, 4, 4 * leading))
        return view.mT if turned else view

    assert [ctypes.c_float.from_address(each).value for each in (alpha, beta)] == [1, 0]
    with np.errstate(all="ignore"):
        product = stack(a, m, k, lda, step_a, turn_a) @ stack(b, k, n, ldb, step_b, turn_b)
    stack(c, m, n, ldc, step_c)[...] = product


def _generator(seed):
    return SimpleNamespace(standard_normal=on_device(np.random.default_rng(seed).standard_normal))


def _module(name, **members):
    module = ModuleType(name)
    vars(module).update(members)
    return module


cupy = _module(
    "cupy",
    **{name: on_device(getattr(np, name)) for name in _AS_IN_NUMPY.split()},
    __version__="(emulated)",
    ndarray=ndarray,
    add=SimpleNamespace(at=lambda *arrays: np.add.at(*map(device_arrays.unwrap, arrays))),
    asarray=_asarray,
    empty=_empty,
    from_dlpack=_from_dlpack,
    get_default_memory_pool=lambda: pool,
    linalg=SimpleNamespace(
        cholesky=on_device(np.linalg.cholesky),
        solve=on_device(np.linalg.solve),
        lstsq=on_device(lambda a, b: np.linalg.lstsq(a, b)[0]),
    ),
    random=SimpleNamespace(
        default_rng=_generator, permutation=on_device(np.random.default_rng(0).permutation)
    ),
    RawModule=host_kernels.RawModule,
    cuda=SimpleNamespace(
        Device=Device,
        Event=Event,
        alloc_pinned_memory=_alloc_pinned_memory,
        cublas=SimpleNamespace(CUBLAS_OP_N=0, CUBLAS_OP_T=1, sgemmStridedBatched=_sgemm_strided_batched),
        get_cublas_handle=lambda: 1,
        get_current_stream=lambda: SimpleNamespace(synchronize=_synchronize),
        compiler=SimpleNamespace(CompileException=host_kernels.CompileError),
        driver=SimpleNamespace(occupancyMaxActiveBlocksPerMultiprocessor=lambda function, threads, shared: 1),
        memory=SimpleNamespace(OutOfMemoryError=device_arrays.OutOfMemoryError),
        runtime=SimpleNamespace(
            getDevice=current_device,
            getDeviceCount=lambda: 1,
            getDeviceProperties=lambda device: {"name": b"the host"},
            memGetInfo=lambda: (CAPACITY - pool.used_bytes(), CAPACITY),
        ),
    ),
)
_cupyx = _module("cupyx", errstate=lambda linalg: nullcontext())
_linalg = _module(
    "cupyx.scipy.linalg",
    solve_triangular=on_device(
        lambda a, b, **options: scipy.linalg.solve_triangular(a, b, check_finite=False, **options)
    ),
)


@cache
def _tuned(tuning):
    return CupyBackend(Card(cupy, 0, tuning))


@contextmanager
def emulated_backend(**tuning):
    """Yields the backend, with any `Tuning` fields changed. Meanwhile `import cupy` gives the stand-in."""
    if host_kernels.COMPILER is None:
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse("running the CUDA kernels on the host needs Linux and g++")
    with pytest.MonkeyPatch.context() as patch:
        for module in (cupy, _cupyx, _linalg):
            patch.setitem(sys.modules, module.__name__, module)
        yield _tuned(Tuning(**tuning)) if tuning else create()
