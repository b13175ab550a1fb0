"""Public calls under the strict settings that JAX users choose for their own code."""

from contextlib import contextmanager

import jax
import numpy as np
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.estimators import RidgeCV

SETTINGS = {
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_transfer_guard_host_to_device": "disallow",
    "jax_transfer_guard_device_to_device": "disallow",
    "jax_transfer_guard_device_to_host": "disallow",
    "jax_debug_nans": True,
}
THETA = np.arange(4.0)
CALLS = {
    "normal": lambda X, y, Y, labels: gd.solve(X, y, sample_weight=labels).theta,
    "batch": lambda X, y, *_: gd.solve(X, y, "batch").theta,
    "sgd": lambda X, y, Y, _: (
        gd.solve(X, Y, gd.SGD(max_epochs=2, tol=None, sampling="cyclic"), l2=[0, 1]).theta
    ),
    "predict": lambda X, y, *_: gd.solve(X, y).predict(X),
    "score": lambda X, y, *_: gd.solve(X, y).score(X, y),
    "cluster": lambda X, y, Y, labels: gd.solve(X, y).summary(X, y, cov="cluster", groups=labels).std_error,
    "interval": lambda X, y, *_: gd.solve(X, y).predict_interval(X),
    "check": lambda X, y, *_: gd.check_gradient(X, y, THETA).autodiff,
    "folds": lambda X, y, Y, labels: gd.ridge_path(X, y, [0.1, 1], cv=labels).cv_loss,
    "groups": lambda X, y, Y, labels: gd.solve_groups(X, y, labels).predict(X, labels),
    "rolling": lambda X, y, *_: gd.solve_rolling(X, y, 20).theta,
    "lasso": lambda X, y, Y, labels: gd.lasso_path(X, y, 3, cv=labels, bounds=(0, None)).coefs,
    "accumulator": lambda X, y, *_: gd.Accumulator().update(X, y).solve().theta,
    "estimator": lambda X, y, *_: RidgeCV().fit(X, y).coef_,
}


@contextmanager
def settings():
    """For the whole process, so that they reach gdaccel's threads too."""
    before = {name: jax.config.values[name] for name in SETTINGS}
    try:
        for name, value in SETTINGS.items():
            jax.config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            jax.config.update(name, value)


def assert_unaffected(call, place):
    rng = np.random.default_rng(0)
    X, Y = rng.random((200, 3), np.float32), rng.random((200, 2), np.float32)
    arrays = X, Y[:, 0], Y, np.arange(200, dtype=np.int32) % 4
    placed = [place(array) for array in arrays]
    with settings():
        found = CALLS[call](*placed)
    assert_allclose(found, CALLS[call](*arrays), rtol=1e-5, atol=1e-6)
