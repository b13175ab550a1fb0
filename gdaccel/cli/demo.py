"""`gdaccel demo`"""

import time
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

import gdaccel as gd
from gdaccel.api.solve import SOLVERS
from gdaccel.cli.file_options import check_figure_path, save_figure
from gdaccel.cli.output import note, print_table
from gdaccel.core.memory import require_bytes
from gdaccel.core.rows import Floats

_PLOTTED_ROWS = 100
_BYTES_PER_ROW = 48


def demo(
    samples: Annotated[int, typer.Option(min=2, help="How many rows to make.")] = 100,
    plot: Annotated[Path | None, typer.Option(help="Save a figure of the descent paths here.")] = None,
) -> None:
    """Fit y = 4 + 3x + noise with four solvers on every available backend."""
    if plot is not None:
        check_figure_path(plot)
    require_bytes(samples * _BYTES_PER_ROW, f"{samples:,} rows")
    rng = np.random.default_rng(1)
    x = rng.uniform(0, 2, samples)
    y = 4 + 3 * x + rng.standard_normal(samples)
    backends = gd.available_backends()
    print(f"y = 4 + 3x + noise, {samples:,} rows. Times are of a second run, and include any transfer.\n")
    rows = [
        _timed_fit(x, y, solver, backend) for backend in backends for solver in SOLVERS if solver != "auto"
    ]
    print_table(["backend", "solver", "intercept", "slope", "J", "epochs", "ms"], rows, labels=2)
    print()
    for backend in backends if "jax" in backends else []:
        check = gd.check_gradient(x, y, [1.0, 1.0], backend=backend)
        verdict = "ok" if check.ok else "FAILED"
        print(f"jax.grad against {backend}'s gradient: {verdict}, relative error {check.relative_error:.1e}")
    if "jax" not in backends:
        note("The gradient check needs JAX. To install it: pip install jax")
    if plot is not None:
        x, y = x[:_PLOTTED_ROWS], y[:_PLOTTED_ROWS]
        save_figure(gd.plot(_textbook_fits(x, y), x, y), plot)
        note(f"Saved {plot}: textbook descent on the first {len(x)} rows.")


def _timed_fit(x: Floats, y: Floats, solver: str, backend: str) -> list[str]:
    gd.solve(x, y, solver, backend=backend)
    start = time.perf_counter()
    fit = gd.solve(x, y, solver, backend=backend)
    milliseconds = 1000 * (time.perf_counter() - start)
    return [
        backend,
        solver,
        *(f"{value:.4f}" for value in (*fit.theta, fit.loss)),
        str(fit.epochs),
        f"{milliseconds:.1f}",
    ]


def _textbook_fits(x: Floats, y: Floats) -> dict[str, gd.Solution]:
    """Stated rates, since the automatic ones go almost straight to the optimum and leave nothing to see."""
    solvers = {
        "batch": gd.BatchGD(learning_rate=0.1, max_epochs=300, tol=None),
        "mini-batch": gd.MiniBatchGD(batch_size=20, learning_rate=0.1, max_epochs=100, tol=None),
        "SGD": gd.SGD(learning_rate=gd.InverseTime(10, 50), sampling="replacement", max_epochs=50, tol=None),
    }
    descents = {label: gd.solve(x, y, solver, theta0=[1, 4.5]) for label, solver in solvers.items()}
    return {"normal equation": gd.solve(x, y), **descents}
