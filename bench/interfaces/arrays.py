"""The functions of `gdaccel` on arrays and frames."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import statsmodels.api as sm
from sklearn import linear_model

import gdaccel as gd
from bench import peers
from bench.interfaces.case import Case
from bench.test_accumulator import accumulated, updated_qr
from gdaccel import autodiff
from gdaccel.cli.workloads import descend, make_table, sweep

L2S = np.geomspace(1e-14, 1e-7, 20)
_DESCENT_TOLERANCE = 0.3


def _ridge(X, y, **options):
    """scikit-learn's fastest exact fit, at every size but the smallest."""
    return linear_model.Ridge(alpha=1e-15, solver="cholesky").fit(X, y, **options).coef_.T


def _formula(X, y):
    """With an intercept, but unchecked and unrefined."""
    mean = np.ones(len(X)) @ X / len(X)
    return np.linalg.solve(X.T @ X - len(X) * np.outer(mean, mean), (y - y.mean()) @ X)


def solvers(table):
    X, y, _ = table
    weights, Y = np.random.default_rng(0).uniform(0.5, 2, len(y)), np.column_stack([y, 2 * y, -y])
    yield Case("solve", "scikit-learn", lambda: gd.solve(X, y).coef, lambda: _ridge(X, y))
    yield Case("solve", "the bare formula", lambda: gd.solve(X, y).coef, lambda: _formula(X, y))
    yield Case(
        "solve, weights",
        "scikit-learn",
        lambda: gd.solve(X, y, sample_weight=weights).coef,
        lambda: _ridge(X, y, sample_weight=weights),
    )
    yield Case("solve, three targets", "scikit-learn", lambda: gd.solve(X, Y).coef, lambda: _ridge(X, Y))
    # The peer stops far from the optimum, so only the predictions agree.
    recipe, some = peers.scaled_sgd(X, y), X[:100] - X.mean(axis=0)
    for name in ("batch", "minibatch", "sgd"):
        yield Case(
            f'solve, "{name}"',
            "scaler + SGDRegressor",
            lambda name=name: some @ gd.solve(X, y, name).coef,
            lambda: some @ (lambda model: model[1].coef_ / model[0].scale_)(recipe()),
            _DESCENT_TOLERANCE,
        )


def stated_rates(table):
    """On independent columns, where both sides get near the truth and so near each other."""
    table = make_table(*table.X.shape, independent=True)
    steps, epochs = (1000, 50) if len(table.y) < 1000 else (100, 3)
    yield Case(
        "BatchGD, stated rate",
        "a NumPy loop",
        lambda: descend(table, "numpy", steps=steps, precompute="auto").coef,
        peers.numpy_descent(table, steps),
        _DESCENT_TOLERANCE,
    )
    for name, size, peer, loop in (
        ("MiniBatchGD", 20, "a NumPy loop", peers.numpy_epochs),
        ("SGD", 1, "SGDRegressor", peers.sklearn_epochs),
    ):
        yield Case(
            f"{name}, stated rate",
            peer,
            lambda size=size: sweep(table, "numpy", batch_size=size, epochs=epochs).coef,
            loop(table, size, epochs),
            _DESCENT_TOLERANCE,
        )


def calculus(table):
    X, y, theta = table
    beta, m = 2 * theta[1:], len(y)
    yield Case(
        "cost", "the bare formula", lambda: gd.cost(X, y, beta), lambda: np.mean((X @ beta - y) ** 2) / 2
    )
    yield Case(
        "gradient", "the bare formula", lambda: gd.gradient(X, y, beta), lambda: X.T @ (X @ beta - y) / m
    )
    yield Case("hessian", "the bare formula", lambda: gd.hessian(X), lambda: X.T @ X / m)
    yield Case(
        "convexity",
        "eigvalsh + matrix_rank",
        lambda: gd.convexity(X, fit_intercept=False).eigenvalues,
        lambda: np.linalg.eigvalsh(X.T @ X / m)[: np.linalg.matrix_rank(X)],
    )
    differentiated = jax.jit(jax.grad(lambda beta, X, y: jnp.mean((X @ beta - y) ** 2) / 2))

    def both():
        with jax.enable_x64(True):
            return [X.T @ (X @ beta - y) / m, np.asarray(differentiated(beta, X, y))]

    def checked():
        check = gd.check_gradient(X, y, beta)
        return [check.analytic, check.autodiff]

    yield Case("check_gradient", "jax.grad + the formula", checked, both)


def results(table):
    X, y, _ = table
    fit, model, narrow = gd.solve(X, y), linear_model.LinearRegression().fit(X, y), X.astype(np.float32)
    model32 = linear_model.Ridge(1e-9).fit(narrow, y.astype(np.float32))
    yield Case("predict", "scikit-learn", lambda: fit.predict(X), lambda: model.predict(X))
    yield Case("predict", "the bare formula", lambda: fit.predict(X), lambda: X @ fit.coef + fit.intercept)
    yield Case(
        "predict, float32", "scikit-learn", lambda: fit.predict(narrow), lambda: model32.predict(narrow), 1e-3
    )
    yield Case("score", "scikit-learn", lambda: fit.score(X, y), lambda: model.score(X, y))
    Z, firms = sm.add_constant(X), np.arange(len(y)) % (len(y) // 10)
    for cov in ("classical", "HC1", "HC3", "cluster"):
        options = {"groups": firms} if cov == "cluster" else {}
        yield Case(
            f"solve + summary, {cov}",
            "statsmodels",
            lambda cov=cov, options=options: gd.solve(X, y).summary(X, y, cov=cov, **options).std_error,
            lambda cov=cov, options=options: (
                sm.OLS(y, Z).fit("pinv", cov.replace("classical", "nonrobust"), options).bse
            ),
        )
    years, classical = np.arange(len(y)) // (len(y) // 10), sm.OLS(y, Z).fit()
    yield Case(
        "solve + summary, two-way",
        "statsmodels",
        lambda: gd.solve(X, y).summary(X, y, cov="cluster", groups=(firms, years)).std_error[1],
        lambda: sm.OLS(y, Z).fit("pinv", "cluster", {"groups": np.column_stack([firms, years])}).bse[1],
        0.5,  # gdaccel first makes the covariance positive semi-definite
    )
    yield Case(
        "predict_interval",
        "statsmodels",
        lambda: fit.predict_interval(X),
        lambda: classical.get_prediction(Z).conf_int(obs=True),
    )
    yield Case(
        "ridge_path",
        "RidgeCV",
        lambda: gd.ridge_path(X, y, L2S).best.coef,
        lambda: linear_model.RidgeCV(L2S * len(y)).fit(X, y).coef_,
        0.2,  # five folds and leave-one-out may choose different penalties
    )


def frames(table):
    X, y, _ = table
    columns = {f"x{j}": X[:, j].copy() for j in range(X.shape[1])}
    mixed = pd.DataFrame(columns).assign(x0=(1e4 * X[:, 0]).astype(np.int64))
    given = {"pandas": pd.DataFrame(columns), "pandas, mixed dtypes": mixed, "Polars": pl.DataFrame(columns)}
    for name, frame in {**given, "Arrow": pa.table(columns)}.items():
        fit, model = gd.solve(frame, y), linear_model.Ridge(1e-15).fit(frame, y)
        yield Case(
            f"solve, {name}",
            "scikit-learn",
            lambda X=frame: gd.solve(X, y).coef,
            lambda X=frame: _ridge(X, y),
        )
        yield Case(
            f"predict, {name}",
            "scikit-learn",
            lambda X=frame, fit=fit: fit.predict(X),
            lambda X=frame, model=model: model.predict(X),
        )


def chunks(table):
    X, y, _ = table
    parts = list(zip(np.array_split(X, 20), np.array_split(y, 20), strict=True))
    yield Case(
        "Accumulator, 20 chunks", "an updated QR", lambda: accumulated(parts), lambda: updated_qr(parts)
    )
    lazy_X, lazy_Z, lazy_y = (
        da.from_array(array, (-(-len(y) // 4), *array.shape[1:]), name=False).persist()
        for array in (X, sm.add_constant(X), y)
    )
    yield Case(
        "solve, Dask",
        "Dask's lstsq",
        lambda: gd.solve(lazy_X, lazy_y).coef,
        lambda: da.linalg.lstsq(lazy_Z, lazy_y)[0].compute()[1:],
    )


def on_jax(table):
    """On independent columns, where the formulas agree although they fit no intercept."""
    table = make_table(*table.X.shape, independent=True)
    X, y, theta = table.on(gd.get_backend("jax"))
    normal, gradient = peers.jax_normal(table), peers.jax_gradient(table)
    yield Case("solve, JAX arrays", "the jitted formula", lambda: gd.solve(X, y).coef, normal, 0.1)
    yield Case("gradient, JAX arrays", "the jitted formula", lambda: gd.gradient(X, y, theta)[1:], gradient)
    yield Case(
        "MiniBatchGD, JAX arrays",
        "a jitted scan",
        lambda: sweep(table._replace(X=X, y=y), "jax", batch_size=20, epochs=30 if len(y) < 1000 else 2).coef,
        peers.jax_epochs(table, 20, 30 if len(y) < 1000 else 2),
        _DESCENT_TOLERANCE,
    )
    X32, y32 = (jnp.asarray(array, dtype=jnp.float32) for array in table[:2])
    ours = jax.jit(lambda X, y: autodiff.solve(X, y)[0])
    theirs = jax.jit(lambda X, y: jnp.linalg.lstsq(jnp.column_stack([X, jnp.ones_like(y)]), y, 1e-6)[0][:-1])
    yield Case(
        "autodiff.solve",
        "jitted lstsq",
        lambda: np.asarray(ours(X32, y32)),
        lambda: np.asarray(theirs(X32, y32)),
        1e-3,
    )
