"""`gdaccel bench`"""

import json
import warnings
from enum import StrEnum
from itertools import groupby, product
from pathlib import Path
from typing import Annotated

import numpy as np
import typer
from rich.console import Console
from rich.progress import track

from gdaccel.backends import every_backend
from gdaccel.cli.info import describe_machine
from gdaccel.cli.output import note, print_table
from gdaccel.cli.saving import check_figure_path, save_figure
from gdaccel.cli.timing import Failure, Timing, time_shape
from gdaccel.cli.workloads import JOBS
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend

# The table, and a backend's own copy of it.
_COPIES = 2.2
_REFERENCE_MATRICES = 6
_HEADINGS = [
    "job", "backend", "ms", "formula ms", "over formula", "error", "formula error",
    "transfer ms", "first call ms", "over NumPy", "with transfer",
]  # fmt: skip
_LABELS = 2
# Together they are too wide for a terminal.
_TERMINAL_TABLES = slice(_LABELS, 7), slice(7, None)
_KEY = (
    "The formula is the job written out in the backend's library, on the same device. "
    "Errors are relative to a float64 reference. "
    "Ratios are speed-ups: above 1×, the row's backend is faster than the formula, or than the NumPy backend."
)


class Dtype(StrEnum):
    float32 = "float32"
    float64 = "float64"


def bench(
    samples: Annotated[
        list[int] | None, typer.Option(min=1, help="Rows; one or more. Default: 1000000.")
    ] = None,
    features: Annotated[
        list[int] | None, typer.Option(min=1, help="Columns; one or more. Default: 16.")
    ] = None,
    dtype: Annotated[Dtype, typer.Option(help="How the data is stored.")] = Dtype.float32,
    backend: Annotated[
        list[str] | None, typer.Option(help="numpy, cupy or jax; one or more. Default: all that can run.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Save a chart of the times here.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the times as JSON.")] = False,
    report: Annotated[
        bool,
        typer.Option("--report", help="Print Markdown for a bug report, with the hardware and versions."),
    ] = False,
) -> None:
    """Time every solver on every backend and device of this machine, beside the bare formula."""
    if as_json and report:
        raise ValueError("--json and --report each replace the table; choose one")
    if plot is not None:
        from gdaccel.results.plots.figures import plot_bars

        check_figure_path(plot)
    shapes = list(dict.fromkeys(product(samples or [1_000_000], features or [16])))
    for m, n in shapes:
        needed = _COPIES * m * (n + 1) * np.dtype(dtype).itemsize + _REFERENCE_MATRICES * 8 * n**2
        require_bytes(int(needed), _title(m, n, dtype))
    with warnings.catch_warnings(record=True) as caught:
        results = _measure(shapes, dtype.value, every_backend(backend or ()))
    timings = [each for each in results if isinstance(each, Timing)]
    problems = [f"error: {each.message}" for each in results if isinstance(each, Failure)]
    problems += dict.fromkeys(f"warning: {each.message}" for each in caught)
    by_shape = {_title(*shape): list(own) for shape, own in groupby(timings, lambda each: each[:3])}

    if as_json:
        print(json.dumps([timing._asdict() for timing in timings], indent=1))
    elif report:
        print(_markdown(by_shape, problems))
    else:
        for title, own in by_shape.items():
            print(f"{title}\n")
            for figures in _TERMINAL_TABLES:
                headings, *rows = (row[:_LABELS] + row[figures] for row in (_HEADINGS, *_rows(own)))
                print_table(headings, rows, labels=_LABELS)
                print()
        print(_KEY)
    for problem in [] if report else problems:
        note(problem)
    if plot is not None and timings:
        panels: dict[str, dict[str, dict[str, float]]] = {}
        for each in timings:
            panels.setdefault(_title(*each[:3]), {}).setdefault(each.device, {})[each.job] = (
                1000 * each.seconds
            )
        save_figure(plot_bars(panels, "milliseconds, with the data on the device"), plot)
        note(f"Saved {plot}")
    if len(timings) < len(results):
        raise typer.Exit(1)


def _measure(shapes: list[tuple[int, int]], dtype: str, backends: list[Backend]) -> list[Timing | Failure]:
    cases = (result for m, n in shapes for result in time_shape(m, n, dtype, backends))
    total, console = len(shapes) * len(backends) * len(JOBS), Console(stderr=True)
    hidden = not console.is_terminal
    return list(
        track(cases, "timing", total, auto_refresh=False, console=console, transient=True, disable=hidden)
    )


def _title(m: int, n: int, dtype: str) -> str:
    return f"{m:,} × {n:,} {dtype}"


def _rows(timings: list[Timing]) -> list[list[str]]:
    def cell(value: float | None, pattern: str, scale: float = 1) -> str:
        return "-" if value is None else pattern.format(scale * value)

    def row(each: Timing) -> list[str]:
        return [
            each.job,
            each.device.partition(",")[0],
            *(cell(seconds, "{:,.2f}", 1000) for seconds in (each.seconds, each.formula_seconds)),
            cell(each.formula_seconds, "{:.2f}×", 1 / each.seconds),
            *(cell(error, "{:.0e}") for error in (each.error, each.formula_error)),
            *(cell(seconds, "{:,.1f}", 1000) for seconds in (each.transfer_seconds, each.first_call_seconds)),
            *(cell(ratio, "{:.2f}×") for ratio in (each.speedup, each.speedup_with_transfer)),
        ]

    return [row(each) for job in JOBS for each in timings if each.job == job]


def _markdown(by_shape: dict[str, list[Timing]], problems: list[str]) -> str:
    lines = ["## gdaccel bench", ""]
    lines += [f"- {name}: {_as_code(text)}" for name, text in describe_machine().items()]
    rule = [":--"] * _LABELS + ["--:"] * (len(_HEADINGS) - _LABELS)
    for title, timings in by_shape.items():
        lines += ["", f"### {title}", ""]
        lines += [f"| {' | '.join(row)} |" for row in (_HEADINGS, rule, *_rows(timings))]
    lines += ["", _KEY]
    if problems:
        lines += ["", "### Problems", "", *(f"- {_as_code(problem)}" for problem in problems)]
    return "\n".join(lines)


def _as_code(text: str) -> str:
    """On one line, and never read as markup."""
    return "`{}`".format(" ".join(text.replace("`", "'").split()))
