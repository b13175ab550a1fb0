"""Arrays on a card that is not the current one."""

import numpy as np
import pytest

import gdaccel as gd
from tests.cuda.cases import assert_close, make_rows
from tests.cuda.device_arrays import busy_devices
from tests.cuda.emulation import cupy, emulated_backend
from tests.cuda.test_transfer import Foreign

pytestmark = pytest.mark.cuda_emulated


@pytest.fixture
def second(monkeypatch):
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 2)
    with emulated_backend():
        yield gd.get_backend("cupy", device=1)


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_a_fit_works_on_its_own_card_alone(second, solver):
    X, Y, w = make_rows(700, 3, "F", "f8", 1, True)[0]
    placed = [second.to_device(array) for array in (X, Y[:, 0], w)]
    fit = gd.solve(*placed[:2], solver, sample_weight=placed[2])
    predicted = fit.predict(placed[0])
    assert predicted.device.id == 1
    assert_close(second.to_host(predicted), fit.predict(X))


@pytest.mark.parametrize("wrap", [lambda array: array, Foreign], ids=["cupy", "dlpack"])
@pytest.mark.parametrize("view", [np.s_[:], np.s_[::2]], ids=["whole", "strided"])
def test_a_copy_between_cards_waits_for_both(second, wrap, view):
    X = make_rows(50, 3, "F")[0].X
    moved = second.adopt(wrap(cupy.asarray(X)[view]))
    assert moved.device.id == 1
    assert 1 not in busy_devices  # or the first card might reuse the memory too soon
    np.testing.assert_array_equal(second.to_host(moved), X[view])
