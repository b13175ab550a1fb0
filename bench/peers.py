"""What users would run instead. Each takes a table, prepares its data, and returns the call to time.

The formulas get no intercept to fit and a y without one, which is their best case.
"""

import warnings

import numpy as np
import pytest

from gdaccel.cli.workloads import step_size


def _on_jax(function, *arrays):
    jax = pytest.importorskip("jax")
    with jax.enable_x64(True):
        placed, compiled = (
            [jax.block_until_ready(jax.device_put(array)) for array in arrays],
            jax.jit(function),
        )

    def run():
        with jax.enable_x64(True):
            return np.asarray(compiled(*placed))

    return run


def _bare(table):
    return table.X, table.y - 4, table.theta[1:].astype(table.X.dtype)


def numpy_normal(table):
    X, y, _ = _bare(table)
    return lambda: np.linalg.solve(X.T @ X, X.T @ y)


def jax_normal(table):
    jnp = pytest.importorskip("jax.numpy")
    return _on_jax(lambda X, y: jnp.linalg.solve(X.T @ X, X.T @ y), *_bare(table)[:2])


def _estimator(module, name, table, **settings):
    kind = getattr(pytest.importorskip(module), name)
    return lambda: kind(**settings).fit(table.X, table.y).coef_


def intelex_normal(table):
    return _estimator("sklearnex.linear_model", "LinearRegression", table)


def ridge_normal(table):
    return _estimator("sklearn.linear_model", "Ridge", table, alpha=1e-9, solver="cholesky")


def sklearn_normal(table):
    return _estimator("sklearn.linear_model", "LinearRegression", table)


def _gradient(X, y, theta):
    return X.T @ (X @ theta - y) / len(y)


def numpy_gradient(table):
    arrays = _bare(table)
    return lambda: _gradient(*arrays)


def jax_gradient(table):
    return _on_jax(_gradient, *_bare(table))


def numpy_descent(table, steps):
    X, y, beta = _bare(table)

    def run():
        theta = np.zeros_like(beta)
        for _ in range(steps):
            theta = theta - 0.1 * _gradient(X, y, theta)
        return theta

    return run


def numpy_epochs(table, batch_size, epochs):
    X, y, beta = _bare(table)
    rate = step_size(len(beta), batch_size)

    def run():
        theta, rng = np.zeros_like(beta), np.random.default_rng(0)
        for _ in range(epochs):
            order = rng.permutation(len(y))
            A, b = X[order], y[order]
            for i in range(0, len(y), batch_size):
                theta = theta - rate * _gradient(A[i : i + batch_size], b[i : i + batch_size], theta)
        return theta

    return run


def sklearn_epochs(table, batch_size, epochs):
    """It has no mini-batches, so it takes one row at a time whatever the batch size."""
    rate = step_size(table.X.shape[1], 1)
    settings = {"penalty": None, "learning_rate": "constant", "eta0": rate, "max_iter": epochs, "tol": None}
    return _estimator("sklearn.linear_model", "SGDRegressor", table, random_state=0, **settings)


def jax_epochs(table, batch_size, epochs):
    """A jitted scan. NumPy draws the permutations, since XLA's sort is many times slower on a CPU."""
    jax = pytest.importorskip("jax")
    X, y, beta = _bare(table)
    rate, used = step_size(len(beta), batch_size), len(y) - len(y) % batch_size

    @jax.jit
    def epoch(X, y, theta, order):
        return jax.lax.scan(lambda t, rows: (t - rate * _gradient(X[rows], y[rows], t), None), theta, order)[
            0
        ]

    with jax.enable_x64(True):
        X, y = jax.block_until_ready(jax.device_put((X, y)))

    def run():
        theta, rng = np.zeros_like(beta), np.random.default_rng(0)
        with jax.enable_x64(True):
            for _ in range(epochs):
                theta = epoch(X, y, theta, rng.permutation(len(y))[:used].reshape(-1, batch_size))
            return np.asarray(theta)

    return run


def scaled_sgd(X, y):
    """scikit-learn's recipe, with its defaults; it need not reach the optimum."""
    pytest.importorskip("sklearn")
    from sklearn.linear_model import SGDRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    def run():
        with warnings.catch_warnings(action="ignore"):
            return make_pipeline(StandardScaler(), SGDRegressor(random_state=0)).fit(X, y)

    return run
