"""What `gdaccel bench` holds each job against: the bare formula's time, and an answer in float64."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.cli.workloads import BATCH_RATE, INTERCEPT, Job, Table
from gdaccel.core.rows import Array, Floats, spans

_BLOCK_VALUES = 1 << 20
_REFINEMENTS = 2
# Past this, refining the Gram matrix's solution no longer gives a trustworthy reference.
_WORST_CONDITION = 1e13
_CHECKED_EPOCH_ROWS = 20_000


def bare_formula(job: Job, table: Table, backend: Any) -> Callable[[], Floats] | None:
    """The job as one would write it in the backend's library, in the data's dtype. None for an epoch.

    It gets no intercept to fit and a y without one, which is its best case.
    """
    if job.kind == "epoch":
        return None
    X, xp = table.X, backend.xp
    jit = backend.jit if backend.name == "jax" else lambda function: function
    scope = (lambda: X.device) if backend.name == "cupy" else backend.scope
    with scope():
        y, planted = table.y - INTERCEPT, backend.to_device(table.theta[1:].astype(X.dtype))
    normal = jit(lambda X, y: xp.linalg.solve(X.T @ X, X.T @ y))
    gradient = jit(lambda X, y, beta: X.T @ (X @ beta - y) / len(y))
    products = jit(lambda X, y: (X.T @ X / len(y), X.T @ y / len(y)))

    def descend(slope: Callable[[Array], Array]) -> Array:
        beta = xp.zeros_like(planted)
        for _ in range(job.steps):
            beta = beta - BATCH_RATE * slope(beta)
        return beta

    def descend_on_products() -> Array:
        gram, cross = map(backend.to_host, products(X, y))
        return _steps_on(gram, cross, job.steps)

    formulas: dict[str, Callable[[], Array]] = {
        "normal": partial(normal, X, y),
        "gradient": partial(gradient, X, y, planted),
        "precomputed": descend_on_products,
        "passes": partial(descend, partial(gradient, X, y)),
    }

    def run() -> Floats:
        with scope(), np.errstate(all="ignore"):
            return np.asarray(backend.to_host(formulas[job.kind]()))

    return run


class Reference:
    """The jobs' answers in float64, from plain NumPy on the host."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._solutions: dict[int, Floats | None] = {}

    def error(self, job: Job, answer: Floats, *, fit_intercept: bool = True) -> float | None:
        """Relative, in the columns' standardised units. None where the problem has no single answer."""
        first = 0 if fit_intercept else 1
        gram, cross = self._products
        cross = cross if fit_intercept else cross - INTERCEPT * gram[0]
        scale = np.sqrt(np.maximum(gram.diagonal() - gram[0] ** 2, 0))[1:]
        if job.kind == "gradient":
            return _relative(answer, self._gradient(self._table.theta)[1:], 1.0)
        if job.kind != "normal":
            theta = _steps_on(gram[first:, first:], cross[first:], job.steps)
            return _relative(answer, theta[1 - first :], scale)
        if first not in self._solutions:
            self._solutions[first] = self._solve(first)
        solution = self._solutions[first]
        return None if solution is None else _relative(answer, solution[1:], scale)

    def epoch_error(self, job: Job, backend: Any) -> float | None:
        """Over the first rows only, since the reference has no compiled loop."""
        X, y, theta = self._table
        head = Table(X[:_CHECKED_EPOCH_ROWS], y[:_CHECKED_EPOCH_ROWS], theta)
        expected = job.run(head, NumpyBackend(compiled=False))
        return _relative(job.run(head.on(backend), backend), expected, head.X.std(axis=0))

    @cached_property
    def _products(self) -> tuple[Floats, Floats]:
        """Of [1, X] with itself and with y, over the number of rows."""
        total = self._mean(lambda Z, y: np.column_stack([Z.T @ Z, y @ Z]))
        return total[:, :-1], total[:, -1]

    def _gradient(self, theta: Floats) -> Floats:
        return self._mean(lambda Z, y: (Z @ theta - y) @ Z)

    def _solve(self, first: int) -> Floats | None:
        """θ; its entries before `first` stay as planted."""
        gram, theta = self._products[0][first:, first:], self._table.theta.copy()
        lengths = np.sqrt(gram.diagonal())
        squares, axes = np.linalg.eigh(gram / lengths / lengths[:, None])
        if not squares[-1] < _WORST_CONDITION * squares[0]:
            return None
        basis = axes / np.sqrt(squares) / lengths[:, None]
        for _ in range(1 + _REFINEMENTS):
            theta[first:] -= basis @ (self._gradient(theta)[first:] @ basis)
        return theta

    def _mean(self, of_block: Callable[[Floats, Floats], Floats]) -> Floats:
        X, y, theta = self._table
        blocks = spans(0, len(y), max(len(theta), _BLOCK_VALUES // len(theta)))
        total = sum(of_block(np.column_stack([np.ones(len(y[span])), X[span]]), y[span]) for span in blocks)
        return np.asarray(total) / len(y)


def _steps_on(gram: Floats, cross: Floats, steps: int) -> Floats:
    theta = np.zeros_like(cross)
    for _ in range(steps):
        theta = theta - BATCH_RATE * (gram @ theta - cross)
    return theta


def _relative(found: Floats, expected: Floats, scale: Floats | float) -> float | None:
    size = np.linalg.norm(expected * scale)
    return float(np.linalg.norm((found - expected) * scale) / size) if size else None
