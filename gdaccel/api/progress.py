"""A progress bar that appears only once a fit has run long enough to need one."""

import sys
import time
from typing import Any, Self

_QUIET_SECONDS = 1.5


class ProgressBar:
    """`show=None` means on a terminal, after a delay. The bar goes to standard error."""

    def __init__(self, show: bool | None) -> None:
        delay = 0.0 if show else _QUIET_SECONDS if show is None else float("inf")
        self._due = time.monotonic() + delay
        self._transient = show is None
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy sent to another process has no terminal to draw on.
        return ProgressBar, (False,)

    def __call__(self, epochs: float, max_epochs: int) -> None:
        if self._bar is None and time.monotonic() >= self._due:
            on_terminal = sys.stderr is not None and sys.stderr.isatty()
            self._bar = self._open(max_epochs) if on_terminal or not self._transient else None
            self._due = float("inf")
        if self._bar is not None:
            self._bar.update(self._bar.task_ids[0], completed=epochs)

    def _open(self, max_epochs: int) -> Any:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TimeElapsedColumn

        bar = Progress(
            "epoch {task.completed:,.1f} of at most {task.total:,}",
            BarColumn(),
            TimeElapsedColumn(),
            console=Console(stderr=True),
            transient=self._transient,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        bar.add_task("", total=max_epochs)
        bar.start()
        return bar
