"""The data and the jobs that `gdaccel bench` and the repository's benchmarks both time."""

from typing import Any, Literal, NamedTuple

import numpy as np

import gdaccel as gd
from gdaccel.core.protocols import Backend
from gdaccel.core.rows import Array, Floats, spans

NOISE = 0.1
INTERCEPT = 4.0
BATCH_RATE = 0.1
_GENERATED_VALUES = 1 << 18
_FEWEST_GENERATED_ROWS = 256
_MOST_FACTORS, _MOST_INDICATORS, _ROWS_PER_INDICATED = 10, 3, 1000
# A row's mean squared length bounds the Hessian's eigenvalues, so this keeps the stated rates stable.
_SQUARED_ROW_LENGTH = 8.0


class Table(NamedTuple):
    """y = 4 + Xβ + noise, where Xβ has a variance of 1. One learning rate suits every width."""

    X: Array
    y: Array
    theta: Floats

    def on(self, backend: Backend) -> "Table":
        """On the backend's device, with the transfer finished."""
        X, y = backend.to_device(self.X), backend.to_device(self.y)
        for array in (X, y):
            backend.to_host(array[-1:])
        return Table(X, y, self.theta)


def make_table(
    rows: int,
    features: int,
    dtype: str = "float64",
    order: Any = "C",
    *,
    condition: float | None = None,
    independent: bool = False,
) -> Table:
    """Columns that share factors and have their own units and offsets, and a few rare indicators.

    `condition` is κ of the standardised columns: by default 10 √features, up to 1,000. `independent` gives
    standard normal columns instead, on which descent at a stated rate converges in a few steps.
    """
    rng = np.random.default_rng(0)
    X, y = np.empty((rows, features), dtype=dtype, order=order), np.empty(rows, dtype=dtype)
    blocks = list(spans(0, rows, max(_FEWEST_GENERATED_ROWS, _GENERATED_VALUES // features)))
    if independent:
        beta = _fill_independent(X, blocks, rng)
    else:
        measured = features - min(_MOST_INDICATORS, features // 8)
        beta = np.full(features, NOISE)
        condition = condition or min(10 * features**0.5, 1000)
        beta[:measured] = _fill_correlated(X[:, :measured], blocks, rng, condition)
        X[:, measured:] = 0
        for column in range(measured, features):
            X[rng.integers(rows, size=2 + rows // _ROWS_PER_INDICATED), column] = 1
    for span in blocks:
        y[span] = INTERCEPT + X[span] @ beta + NOISE * rng.standard_normal(len(y[span]), dtype=np.float32)
    return Table(X, y, np.append(INTERCEPT, beta))


def _fill_independent(X: Array, blocks: list[slice], rng: np.random.Generator) -> Floats:
    """Returns β."""
    beta = rng.standard_normal(X.shape[1])
    for span in blocks:
        X[span] = rng.standard_normal(X[span].shape, dtype=np.float32)
    return beta / np.linalg.norm(beta)


def _fill_correlated(X: Array, blocks: list[slice], rng: np.random.Generator, condition: float) -> Floats:
    """Returns β. The columns' correlation matrix is loadingsᵀ loadings + own_share · I."""
    n = X.shape[1]
    loadings = rng.standard_normal((min(1 + n // 4, _MOST_FACTORS), n))
    loadings /= np.linalg.norm(loadings, axis=0)
    largest = np.linalg.norm(loadings, 2) ** 2
    own_share = largest / (condition**2 - 1 + largest)
    loadings *= np.sqrt(1 - own_share)

    units, offsets = 10 ** rng.uniform(0, 2, n), 3 * rng.standard_normal(n)
    units *= np.sqrt(_SQUARED_ROW_LENGTH / (units**2 @ (1 + offsets**2)))
    # A column's own part is uniform, which is several times quicker to draw than a normal.
    widths = np.sqrt(12 * own_share) * units
    mixing, starts, widths = (
        each.astype(X.dtype) for each in (loadings * units, offsets * units - widths / 2, widths)
    )
    for span in blocks:
        block = rng.random(X[span].shape, dtype=X.dtype)
        block *= widths
        block += starts
        block += rng.standard_normal((len(block), len(mixing)), dtype=X.dtype) @ mixing
        X[span] = block

    effects = rng.standard_normal(n)
    deviation = np.sqrt(((loadings @ effects) ** 2).sum() + own_share * effects @ effects)
    return np.asarray(effects / (deviation * units))


def step_size(features: int, batch_size: int) -> float:
    """A stable rate for a `Table`."""
    return 0.05 * batch_size / (features + 1 + batch_size)


def descend(table: Table, backend: Backend | str, *, steps: int, precompute: bool) -> gd.Solution:
    solver = gd.BatchGD(learning_rate=BATCH_RATE, max_epochs=steps, tol=None, precompute=precompute)
    return gd.solve(table.X, table.y, solver, backend=backend, progress=False)


def sweep(table: Table, backend: Backend | str, *, batch_size: int, epochs: int = 1) -> gd.Solution:
    rate = step_size(table.X.shape[1], batch_size)
    solver = gd.MiniBatchGD(batch_size=batch_size, learning_rate=rate, max_epochs=epochs, tol=None)
    return gd.solve(table.X, table.y, solver, backend=backend, progress=False)


class Job(NamedTuple):
    kind: Literal["normal", "gradient", "precomputed", "passes", "epoch"]
    steps: int = 0
    batch_size: int = 0

    def run(self, table: Table, backend: Backend) -> Floats:
        """The coefficients, or their gradient: host values, so the device has finished."""
        if self.kind == "normal":
            return gd.solve(table.X, table.y, "normal", backend=backend).coef
        if self.kind == "gradient":
            return gd.gradient(table.X, table.y, table.theta, backend=backend)[1:]
        if self.kind == "epoch":
            return sweep(table, backend, batch_size=self.batch_size).coef
        return descend(table, backend, steps=self.steps, precompute=self.kind == "precomputed").coef


JOBS = {
    "normal equation": Job("normal"),
    "one gradient": Job("gradient"),
    "batch, 1,000 steps precomputed": Job("precomputed", steps=1000),
    "batch, 10 steps per pass": Job("passes", steps=10),
    "mini-batch 256, one epoch": Job("epoch", batch_size=256),
    "SGD, one epoch": Job("epoch", batch_size=1),
}
