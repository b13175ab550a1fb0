"""A kernel that is wrong on the user's card is found out, named once, and replaced by the portable pass."""

import warnings

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.backends.cupy import Card, CupyBackend, card, checks
from tests.cuda.cases import assert_close, make_rows

_SGD = gd.MiniBatchGD(learning_rate=1e-4, batch_size=4, max_epochs=2, tol=None)
_THETA = np.linspace(1, 2, 17)


def normal(X, y, backend):
    return gd.solve(X, y, backend=backend).theta


def descent(X, y, backend):
    return gd.solve(X, y, _SGD, backend=backend).theta


def gradient(X, y, backend):
    return gd.gradient(X, y, _THETA, backend=backend)


def predict(X, y, backend):
    return backend.predict(X, _THETA[:, None])


def moments(X, y, backend):
    return backend.moments(make_rows(len(X), 16, "C", "f4")[0], np.ones(17)).squares


# The call, whether float64 is slow, the kernel, a piece of its text, and what is planted there.
FAULTS = [
    (normal, False, "gram_t", "r < filled ? centred : 0", "r < filled ? centred * (1 + 1e-9) : 0"),
    (normal, True, "gram_fixed", "exponent - BITS - 1", "exponent - BITS"),
    (gradient, False, "gradient", "lane() == s ? offset", "lane() <= s ? offset"),
    (gradient, False, "gradient does not compile", "Real z[UNROLL]", "Unreal z[UNROLL]"),
    (predict, False, "predict", "fitted[u] + intercept", "fitted[u]"),
    (moments, False, "moments", "weighted * shifted", "weighted * raw"),
    (descent, False, "sweep_panel", "order.row(start + i)", "start + i"),
]


@pytest.mark.parametrize(("call", "slow", "kernel", "right", "wrong"), FAULTS, ids=[f[2] for f in FAULTS])
def test_a_planted_fault_warns_once_and_changes_no_result(
    tuned, monkeypatch, call, slow, kernel, right, wrong
):
    sound, source = tuned().card, card.kernel_source
    monkeypatch.setattr(card, "kernel_source", lambda *arguments: source(*arguments).replace(right, wrong))
    backend = CupyBackend(Card(sound.xp, sound.number))
    backend.card.slow_float64 = slow
    X, y, _ = make_rows(300, 16, "C", "f4")[0]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for own in (X, X, np.asfortranarray(X)):
            assert_close(call(own, y[:, 0], backend), call(own, y[:, 0], gd.get_backend("numpy")), 1e-11)
    (message,) = (str(each.message) for each in caught)
    assert f"({sound.name}), the kernel {kernel}" in message


def test_each_variant_is_checked_once(tuned, monkeypatch):
    sound, probes, make = tuned().card, [], checks.Probe.__init__
    monkeypatch.setattr(checks.Probe, "__init__", lambda *a, **k: (probes.append(1), make(*a, **k))[1])
    backend, counts = CupyBackend(Card(sound.xp, sound.number)), []
    for m, order in [(50, "C"), (900, "C"), (50, "F")]:
        rows, shift, _ = make_rows(m, 16, order, "f4")
        backend.gram(rows, shift)
        counts.append(len(probes))
    assert counts == [1, 1, 2]


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"),
    [
        ("summaries_extend", "t >= count", "t + 1 >= count"),
        ("summaries_merge", "between = between + other[entry]", "between = between + other[entry].high"),
        ("summaries_eliminate", "weight * Doubled(l2)", "Doubled(l2)"),
    ],
)
def test_many_fits_survive_a_planted_fault(tuned, monkeypatch, kernel, right, wrong):
    sound, source = tuned().card, card.kernel_source
    monkeypatch.setattr(card, "kernel_source", lambda *arguments: source(*arguments).replace(right, wrong))
    X, y, _ = make_rows(40, 2, "C", "f8")[0]
    with pytest.warns(RuntimeWarning, match=f"the kernel {kernel} gave a wrong result") as caught:
        fits = gd.solve_rolling(X, y, 19, l2=0.1, backend=CupyBackend(Card(sound.xp, sound.number)))
    assert len(caught) == 1
    assert_close(fits.theta[18:], gd.solve_rolling(X, y, 19, l2=0.1).theta[18:], 1e-12)
