"""Moving rows to the card, and what happens when it is full."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest

from gdaccel.backends import get_backend
from gdaccel.core.errors import BackendUnavailableError
from gdaccel.core.rows import Columns
from tests.cuda.cases import assert_close, make_rows

SMALL = {"panel_values": 3000, "staging_bytes": 40_000}
_VALUES = np.random.default_rng(0).normal(size=(9001, 5)) * 50


@contextmanager
def spare_memory(backend, size):
    pool = backend.xp.get_default_memory_pool()
    pool.free_all_blocks()
    before = pool.get_limit()
    pool.set_limit(size=pool.total_bytes() + size)
    try:
        yield
    finally:
        pool.set_limit(size=before)


@pytest.mark.parametrize(
    "array",
    [
        _VALUES,
        np.asfortranarray(_VALUES, "f4"),
        _VALUES[::-2, 1::2],
        _VALUES[:, 0],
        _VALUES.T,
        _VALUES.astype(">f8"),
        _VALUES.astype(np.longdouble),
        _VALUES > 0,
        np.broadcast_to(2.5, 20_000),
        np.array(2.5),
        _VALUES[:0],
        Columns(list(_VALUES.T)),
    ],
    ids=lambda array: f"{type(array).__name__}-{array.dtype}-{array.shape}",
)
def test_uploads_keep_every_value(tuned, array):
    backend = tuned(**SMALL)
    placed = backend.to_device(array)
    assert isinstance(placed, backend.xp.ndarray)
    expected = array[:] if isinstance(array, Columns) else array
    assert placed.shape == expected.shape
    np.testing.assert_array_equal(backend.to_host(placed), expected)


def test_threads_share_the_pinned_buffers(tuned):
    backend = tuned(**SMALL)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda scale: backend.to_device(_VALUES * scale).get(), range(8)))
    np.testing.assert_array_equal(results, [_VALUES * scale for scale in range(8)])


def test_rows_become_resident_in_the_order_that_will_be_read(tuned):
    backend = tuned(**SMALL)
    rows, _, _ = make_rows(9001, 3, "F", "f8", 2, True)
    placed = backend.resident(rows, random_access=False)
    assert placed.X.flags.f_contiguous
    assert backend.resident(placed, random_access=False) is placed
    for source in (rows, placed, rows._replace(X=Columns(list(rows.X.T)))):
        reordered = backend.resident(source, random_access=True)
        assert reordered.X.flags.c_contiguous
        for actual, expected in zip(reordered, rows, strict=True):
            np.testing.assert_array_equal(actual.get(), expected)


def test_rows_larger_than_the_card_stream(tuned):
    backend = tuned(**SMALL)
    rows, shift, theta = make_rows(40_000, 3, "F", "f8", 2, True)
    expected = backend.gradient(rows.map(backend.to_device), shift[:3], theta)
    with spare_memory(backend, rows.X.nbytes // 4):
        assert backend.resident(rows, random_access=False) is rows
        assert_close(backend.gradient(rows, shift[:3], theta).products, expected.products)


def test_a_full_card_gives_a_clear_error_and_recovers(tuned):
    backend, large = tuned(), np.ones((1 << 22, 2))
    with (
        spare_memory(backend, 1 << 20),
        pytest.raises(MemoryError, match=r"CUDA device \d.*streams in blocks"),
    ):
        backend.to_device(large)
    assert float(backend.to_device(large).sum()) == large.size


def test_device_rows_are_not_copied(tuned):
    backend = tuned()
    rows, shift, theta = make_rows(200_000, 1, "C", "f4")
    placed = rows.map(backend.to_device)
    with spare_memory(backend, rows.X.nbytes // 4):
        assert backend.gram(placed, shift).tally[0] == rows.size
        assert backend.gradient(placed, shift[:1], theta).tally[0] == rows.size


class Foreign:
    """Another library's array."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_dlpack_arrays_are_adopted_without_a_copy(tuned):
    backend = tuned()
    placed = backend.to_device(_VALUES)[::2]
    adopted = backend.adopt(Foreign(placed))
    assert (adopted.data.ptr, adopted.strides) == (placed.data.ptr, placed.strides)
    assert np.shares_memory(backend.adopt(Foreign(_VALUES)), _VALUES)


def test_one_backend_for_each_device(tuned):
    tuned()
    backend = get_backend("cupy")
    assert pickle.loads(pickle.dumps(backend)) is backend is get_backend("cupy", device=backend.card.number)
    assert backend.card.name in backend.describe()
    with pytest.raises(BackendUnavailableError, match="no CUDA device 99"):
        get_backend("cupy", device=99)
    with pytest.raises(TypeError, match="device number"):
        get_backend("cupy", device="cuda:0")
