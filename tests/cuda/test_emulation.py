"""The emulation catches planted faults, and offers nothing that CuPy lacks."""

from types import ModuleType, SimpleNamespace

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.cupy import Card, CupyBackend, card
from gdaccel.backends.cupy.tuning import Tuning
from tests.cuda import device_arrays, emulation
from tests.cuda.cases import make_rows
from tests.cuda.host_kernels import KernelFault

FAULTS = {
    "no barrier after a store": ("tally);\n            __syncthreads();", "tally);", "race in shared memory"),
    "no barrier before reuse": (
        "filled);\n            __syncthreads();",
        "filled);",
        "race in shared memory",
    ),
    "one row too many": ("u * SLOTS < count &&", "u * SLOTS <= count &&", "read out of bounds"),
    "one cell too far": ("matrix + a * width + b", "matrix + a * width + b + 1", "out of bounds"),
    "a short shared array": ("centres[TILE_COLUMNS]", "centres[TILE_COLUMNS - 2]", "index out of bounds"),
    "a barrier for some": ("Tally tally;", "Tally tally; if (team) __syncthreads();", "part ways"),
    "a changed parameter": ("double* partials", "double* partials, int more", "gram_tensor takes"),
}


@pytest.mark.cuda_emulated
@pytest.mark.parametrize(("right", "wrong", "message"), FAULTS.values(), ids=FAULTS)
def test_a_planted_fault_is_caught(monkeypatch, right, wrong, message):
    source = card.kernel_source
    monkeypatch.setattr(card, "kernel_source", lambda *arguments: source(*arguments).replace(right, wrong))
    rows, shift, _ = make_rows(700, 16, "C", "f4")
    with emulation.emulated_backend(), pytest.raises(KernelFault, match=message):
        CupyBackend(Card(emulation.cupy, 0)).gram(rows, shift)


def test_a_pinned_buffer_refilled_too_early_is_caught(monkeypatch):
    monkeypatch.setattr(emulation.Event, "synchronize", lambda event: None)
    backend = CupyBackend(Card(emulation.cupy, 0, Tuning(staging_bytes=800)))
    with pytest.raises(AssertionError, match="refilled"):
        backend.to_device(np.ones(1000))


@pytest.mark.parametrize(
    "mix",
    [
        np.add,
        lambda d, h: d * h,
        lambda d, h: h @ d,
        lambda d, h: np.asarray(d),
        lambda d, h: d.__setitem__(..., h),
    ],
)
def test_host_and_device_arrays_do_not_mix(mix):
    with pytest.raises(TypeError):
        mix(emulation.cupy.ones(3), np.ones(3))


def missing_names(stand_in, real, path):
    """cuBLAS is left out where there is no card, since the library is seldom installed there."""
    for name, member in vars(stand_in).items():
        if name.startswith("_") or (name == "cublas" and "cupy" not in gd.available_backends()):
            continue
        if not hasattr(real, name):
            yield f"{path}.{name}"
        elif isinstance(member, ModuleType | SimpleNamespace | type):
            yield from missing_names(member, getattr(real, name), f"{path}.{name}")


def test_the_stand_in_offers_only_what_cupy_has(real_cupy):
    assert list(missing_names(emulation.cupy, real_cupy, "cupy")) == []
    assert list(missing_names(device_arrays.MemoryPool, real_cupy.cuda.MemoryPool, "pool")) == []
    assert all(
        hasattr(real_cupy.cuda.runtime, f"cudaDevAttr{name}") for name in emulation.Device(0).attributes
    )
    assert hasattr(real_cupy.RawKernel, "kernel")
    assert hasattr(real_cupy.cuda.function.Function, "ptr")
