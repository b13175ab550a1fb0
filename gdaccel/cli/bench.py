"""`gdaccel bench`"""

import json
import time
from collections.abc import Callable, Iterator
from enum import StrEnum
from functools import partial
from itertools import product
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import numpy as np
import typer
from rich.console import Console
from rich.progress import track

import gdaccel as gd
from gdaccel.backends import every_backend
from gdaccel.cli.output import note, print_table
from gdaccel.cli.paths import check_figure_path, save_figure
from gdaccel.cli.workloads import JOBS, make_table
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend

_MOST_RUNS = 5
_SECONDS_A_CASE = 0.3
# The table, and a backend's own copy of it.
_COPIES = 2.2


class Dtype(StrEnum):
    float32 = "float32"
    float64 = "float64"


class Timing(NamedTuple):
    """In seconds. The speed-ups are over the NumPy backend."""

    samples: int
    features: int
    dtype: str
    job: str
    backend: str
    device: str
    first_call_seconds: float
    seconds: float
    transfer_seconds: float
    speedup: float
    speedup_with_transfer: float


def bench(
    samples: Annotated[
        list[int] | None, typer.Option(min=1, help="Rows; one or more. Default: 1000000.")
    ] = None,
    features: Annotated[
        list[int] | None, typer.Option(min=1, help="Columns; one or more. Default: 16.")
    ] = None,
    dtype: Annotated[Dtype, typer.Option(help="How the data is stored.")] = Dtype.float32,
    plot: Annotated[Path | None, typer.Option(help="Save a chart of the times here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the times as JSON.")] = False,
) -> None:
    """Time every solver on every backend and device of this machine."""
    if plot is not None:
        from gdaccel.results.figures import plot_bars

        check_figure_path(plot)
    shapes = list(product(samples or [1_000_000], features or [16]))
    for m, n in shapes:
        require_bytes(int(_COPIES * m * (n + 1) * np.dtype(dtype).itemsize), f"{m:,} × {n:,} {dtype}")
    backends, console = every_backend(), Console(stderr=True)
    cases = (timing for m, n in shapes for timing in _time_shape(m, n, dtype.value, backends))
    total = len(shapes) * len(backends) * len(JOBS)
    timings = list(
        track(
            cases,
            "timing",
            total,
            auto_refresh=False,
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
    )
    if as_json:
        print(json.dumps([timing._asdict() for timing in timings], indent=1))
    panels: dict[str, dict[str, dict[str, float]]] = {}
    for m, n in shapes:
        title, own = f"{m:,} × {n:,} {dtype}", [each for each in timings if each[:2] == (m, n)]
        for each in own:
            panels.setdefault(title, {}).setdefault(each.device, {})[each.job] = 1000 * each.seconds
        if not as_json:
            _print(title, own)
    if plot is not None:
        save_figure(plot_bars(panels, "milliseconds, with the data on the device"), plot)
        note(f"Saved {plot}")


def _time_shape(m: int, n: int, dtype: str, backends: list[Backend]) -> Iterator[Timing]:
    table = make_table(m, n, dtype)
    baseline: dict[str, float] = {}
    for backend in backends:
        transfer = 0.0 if backend.name == "numpy" else _times(partial(table.on, backend))[1]
        placed = table.on(backend)
        for job, run in JOBS.items():
            first, best = _times(partial(run, placed, backend))
            base = baseline.setdefault(job, best)
            yield Timing(
                m, n, dtype, job, backend.name, backend.describe(),
                first, best, transfer, base / best, base / (best + transfer),
            )  # fmt: skip
        del placed


def _times(run: Callable[[], Any]) -> tuple[float, float]:
    """The first call, which may compile, and the best of those after it."""
    times: list[float] = []
    while len(times) < 2 or (len(times) <= _MOST_RUNS and sum(times[1:]) < _SECONDS_A_CASE):
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return times[0], min(times[1:])


def _print(title: str, timings: list[Timing]) -> None:
    print(f"{title}; speed-ups are over {gd.get_backend('numpy').describe()}\n")
    rows = [
        [
            each.job,
            each.device.partition(",")[0],
            *(
                f"{1000 * seconds:,.1f}"
                for seconds in (each.seconds, each.transfer_seconds, each.first_call_seconds)
            ),
            *(f"{ratio:.2f}×" for ratio in (each.speedup, each.speedup_with_transfer)),
        ]
        for job in JOBS
        for each in timings
        if each.job == job
    ]
    print_table(
        ["job", "backend", "ms", "transfer ms", "first call ms", "speed-up", "with transfer"], rows, labels=2
    )
    print()
