import gc
import os
from contextlib import ExitStack

import pytest

from gdaccel.backends import get_backend
from gdaccel.backends.cupy import Card, CupyBackend
from gdaccel.backends.cupy.tuning import Tuning
from gdaccel.core.errors import BackendUnavailableError
from tests.cuda.emulation import emulated_backend


@pytest.fixture
def gpu():
    try:
        backend = get_backend("cupy")
    except BackendUnavailableError as error:
        pytest.skip(str(error).splitlines()[0])
    # Blocks left in the pool would let a test allocate past the limit it sets.
    gc.collect()
    backend.xp.get_default_memory_pool().free_all_blocks()
    return backend


@pytest.fixture(
    params=[
        pytest.param("emulated", marks=pytest.mark.cuda_emulated),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ]
)
def tuned(request):
    """Makes the CuPy backend with some `Tuning` fields changed, on the host and on a real card."""
    if request.param == "gpu":
        card = request.getfixturevalue("gpu").card
        yield lambda **changes: CupyBackend(Card(card.xp, card.number, Tuning(**changes)))
        return
    with ExitStack() as stack:
        yield lambda **changes: stack.enter_context(emulated_backend(**changes))


@pytest.fixture
def slow_card(tuned, monkeypatch):
    """As `tuned`, with the card taken for one that has little float64, such as a T4."""

    def make(**changes):
        backend = tuned(**changes)
        monkeypatch.setattr(backend.card, "slow_float64", True)
        monkeypatch.setattr(backend.card, "float64_tensor_cores", False)
        return backend

    return make


@pytest.fixture
def real_cupy():
    """The installed CuPy, which imports and compiles with no card or driver."""
    try:
        import cupy

        cupy.cuda.nvrtc.getVersion()
    except (ImportError, RuntimeError) as error:
        refuse = pytest.fail if os.environ.get("CI") else pytest.skip
        refuse(f'needs CuPy and NVRTC, as in the "test-cuda" extra: {error}')
    return cupy
