import os
from pathlib import Path

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend

# JAX would otherwise reserve most of a GPU, and leave CuPy's tests without memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# Idle BLAS threads would otherwise spin on the cores that the other test process needs.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "12")

DEVICE_BACKENDS = ["jax", pytest.param("cupy", marks=pytest.mark.gpu)]
EMULATED = pytest.param("cupy-emulated", marks=pytest.mark.cuda_emulated)


def open_backend(name):
    if name == "cupy-emulated":
        from tests.cuda.emulation import emulated_backend

        with emulated_backend() as emulated:
            yield emulated
    elif name.startswith("numpy-"):
        yield NumpyBackend(compiled=name == "numpy-compiled")
    elif name == "cupy" and name not in gd.available_backends():
        pytest.skip("needs CuPy and a CUDA device")
    else:
        yield gd.get_backend(name)


@pytest.fixture(params=["numpy-portable", "numpy-compiled", *DEVICE_BACKENDS, EMULATED])
def backend(request):
    """Every implementation of the passes. For small data: emulated CUDA is slow."""
    yield from open_backend(request.param)


@pytest.fixture(params=["numpy", *DEVICE_BACKENDS])
def real_backend(request):
    """The backends as users get them."""
    yield from open_backend(request.param)


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("GDACCEL_REFERENCE_DATA")
    if not folder:
        pytest.skip("set GDACCEL_REFERENCE_DATA to the folder of published data sets")
    return Path(folder)
