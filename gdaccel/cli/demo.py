"""`gdaccel demo`"""

import math
import time
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import numpy as np
import typer

import gdaccel as gd
from gdaccel.cli.output import note, print_table
from gdaccel.cli.saving import check_figure_path, save_figure
from gdaccel.core.memory import require_bytes
from gdaccel.core.rows import Floats

_PLOTTED_ROWS = 100
_BYTES_PER_ROW = 48
_START = [1, 4.5]


class _Method(NamedTuple):
    name: str
    rate: str
    solver: gd.NormalEquation | gd.BatchGD | gd.MiniBatchGD | gd.SGD

    def fit(self, x: Floats, y: Floats, backend: str = "numpy") -> gd.Solution:
        start = None if isinstance(self.solver, gd.NormalEquation) else _START
        return gd.solve(x, y, self.solver, backend=backend, theta0=start)


def demo(
    samples: Annotated[int, typer.Option(min=2, help="How many rows to make.")] = 100,
    plot: Annotated[Path | None, typer.Option(help="Save a figure of the descent paths here.")] = None,
) -> None:
    """Fit y = 4 + 3x + noise with the four textbook methods on every available backend."""
    if plot is not None:
        check_figure_path(plot)
    require_bytes(samples * _BYTES_PER_ROW, f"{samples:,} rows")
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 2, samples)
    y = 4 + 3 * x + rng.standard_normal(samples)
    backends = gd.available_backends()
    print(f"y = 4 + 3x + noise, {samples:,} rows. Times are of a second run, and include any transfer.\n")
    methods = _methods(samples, record="epoch")
    rows = [[backend, *_timed_fit(x, y, method, backend)] for backend in backends for method in methods]
    print_table(["backend", "solver", "rate", "intercept", "slope", "J", "epochs", "ms"], rows, labels=3)
    print()
    for backend in backends if "jax" in backends else []:
        check = gd.check_gradient(x, y, [1.0, 1.0], backend=backend)
        verdict = "ok" if check.ok else "FAILED"
        print(f"jax.grad against {backend}'s gradient: {verdict}, relative error {check.relative_error:.1e}")
    if "jax" not in backends:
        note("The gradient check needs JAX. To install it: pip install jax")
    if plot is not None:
        x, y = x[:_PLOTTED_ROWS], y[:_PLOTTED_ROWS]
        fits = {method.name: method.fit(x, y) for method in _methods(len(x), record="update")}
        save_figure(gd.plot(fits, x, y), plot)
        note(f"Saved {plot}: textbook descent on the first {len(x)} rows.")


def _timed_fit(x: Floats, y: Floats, method: _Method, backend: str) -> list[str]:
    method.fit(x, y, backend)
    start = time.perf_counter()
    fit = method.fit(x, y, backend)
    milliseconds = 1000 * (time.perf_counter() - start)
    values = (f"{value:.4f}" for value in (*fit.theta, fit.loss))
    return [method.name, method.rate, *values, str(fit.epochs), f"{milliseconds:.1f}"]


def _methods(rows: int, record: Literal["epoch", "update"]) -> list[_Method]:
    """Stated rates, since the automatic ones go almost straight to the optimum and leave nothing to see."""
    # The stochastic methods need a number of updates, so more rows take fewer epochs.
    epochs = math.ceil(5000 / max(rows, _PLOTTED_ROWS))
    mini = gd.MiniBatchGD(batch_size=10, learning_rate=0.1, max_epochs=2 * epochs, tol=None, record=record)
    schedule = gd.InverseTime(10, 50)
    sgd = gd.SGD(learning_rate=schedule, sampling="replacement", max_epochs=epochs, tol=None, record=record)
    return [
        _Method("normal", "-", gd.NormalEquation()),
        _Method("batch", "0.1", gd.BatchGD(learning_rate=0.1, max_epochs=500, tol=None)),
        _Method("mini-batch", "0.1", mini),
        _Method("SGD", "10/(t+50)", sgd),
    ]
