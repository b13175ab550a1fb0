"""Times the jobs of `gdaccel bench`, and measures their answers' errors."""

import math
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gdaccel.cli.formulas import Reference, bare_formula
from gdaccel.cli.workloads import JOBS, Job, Table, make_table
from gdaccel.core.protocols import Backend

_MOST_RUNS = 5
_SECONDS_A_CASE = 0.3


class Timing(NamedTuple):
    """In seconds. The speed-ups are over the NumPy backend. A figure that was not measured is None."""

    samples: int
    features: int
    dtype: str
    job: str
    backend: str
    device: str
    first_call_seconds: float
    seconds: float
    transfer_seconds: float
    speedup: float | None
    speedup_with_transfer: float | None
    error: float | None
    formula_seconds: float | None
    formula_error: float | None


class Failure(NamedTuple):
    message: str


class _Runs(NamedTuple):
    first_seconds: float  # which may include compiling
    best_seconds: float
    answer: Any


def time_shape(m: int, n: int, dtype: str, backends: list[Backend]) -> Iterator[Timing | Failure]:
    """One for each backend and job. A fault in one is reported, and the others still run."""
    table = make_table(m, n, dtype)
    reference, baseline = Reference(table), dict[str, float]()
    for backend in backends:
        placed, transfer = table if backend.name == "numpy" else None, 0.0
        for name, job in JOBS.items():
            try:
                if placed is None:
                    _, transfer, placed = _runs(partial(table.on, backend))
                first, best, answer = _runs(partial(job.run, placed, backend))
                error = (
                    reference.epoch_error(job, backend)
                    if job.kind == "epoch"
                    else reference.error(job, answer)
                )
                if error is not None and not math.isfinite(error):
                    raise FloatingPointError("the answer is not finite")
            except Exception as fault:
                yield Failure(
                    f"{name} on {backend.describe()}, {m:,} × {n:,}: {type(fault).__name__}: {fault}"
                )
                continue
            if backend.name == "numpy":
                baseline[name] = best
            base = baseline.get(name)
            yield Timing(
                m, n, dtype, name, backend.name, backend.describe(), first, best, transfer,
                base and base / best, base and base / (best + transfer),
                error, *_formula_figures(job, placed, backend, reference),
            )  # fmt: skip


def _formula_figures(
    job: Job, table: Table, backend: Backend, reference: Reference
) -> tuple[float | None, float | None]:
    """Its time and its error."""
    try:
        if (formula := bare_formula(job, table, backend)) is None:
            return None, None
        _, seconds, answer = _runs(formula)
    except (MemoryError, RuntimeError, np.linalg.LinAlgError) as fault:
        warnings.warn(f"the bare formula failed on {backend.describe()}: {fault}", stacklevel=1)
        return None, None
    return seconds, reference.error(job, answer, fit_intercept=False) if np.isfinite(answer).all() else None


def _runs(run: Callable[[], Any]) -> _Runs:
    times: list[float] = []
    while len(times) < 2 or (len(times) <= _MOST_RUNS and sum(times[1:]) < _SECONDS_A_CASE):
        answer = None  # it may fill half of the device
        start = time.perf_counter()
        answer = run()
        times.append(time.perf_counter() - start)
    return _Runs(times[0], min(times[1:]), answer)
