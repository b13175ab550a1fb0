"""Before a kernel variant first meets the caller's rows, it must match the portable pass on a small input."""

import threading
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.layout import row_types
from gdaccel.backends.host import is_row_major
from gdaccel.core.rows import Array, Rows

# Far above float64's rounding on these inputs, and below float32's.
TOLERANCE = 1e-11


class FaultyKernelError(Exception):
    """Tells the backend to run the portable pass instead."""


class Checks:
    """One card's verdicts, which last for the process."""

    def __init__(self, card: Card) -> None:
        self._card, self._lock = card, threading.RLock()
        self._verdicts: dict[Hashable, bool] = {}
        self._warned: set[str] = set()

    def require(self, kernel: str, variant: Hashable, agrees: Callable[[], bool]) -> None:
        """Raises `FaultyKernelError` unless `agrees`, which runs once for each variant."""
        key = kernel, variant, self._card.slow_float64
        with self._lock:
            if key not in self._verdicts:
                fault = self._fault(agrees)
                self._verdicts[key] = not fault
                if fault and kernel not in self._warned:
                    self._warned.add(kernel)
                    self._warn(kernel, fault)
        if not self._verdicts[key]:
            raise FaultyKernelError(kernel)

    def blocks(
        self, blocks: Iterable[Rows], kernel: str, agrees: Callable[..., bool], *options: Hashable
    ) -> Iterator[Rows]:
        """The same blocks, each once `agrees(card, block, *options)` has held for a block of its kind."""
        for rows in blocks:
            self.require(kernel, (kind_of(rows), options), partial(agrees, self._card, rows, *options))
            yield rows

    def _warn(self, kernel: str, fault: str) -> None:
        warnings.warn(
            f"On CUDA device {self._card.number} ({self._card.name}), the kernel {kernel} {fault}. "
            "The portable pass is used in its place, which gives the right answer more slowly.",
            RuntimeWarning,
            stacklevel=1,
        )

    def _fault(self, agrees: Callable[[], bool]) -> str:
        try:
            with np.errstate(all="ignore"):
                return "" if agrees() else "gave a wrong result on a test input"
        except self._card.xp.cuda.compiler.CompileException as error:
            return f"does not compile ({str(error).strip()[:300]})"


def kind_of(rows: Rows) -> Hashable:
    """All that a variant takes from rows on the card."""
    return *((A.shape[1], is_row_major(A)) for A in rows[:2]), *row_types(rows).values()


class Probe:
    """Seeded rows of the same kind as some on the card, with a shift near their mean, and a θ.

    `size` defaults to several tiles and a ragged end. `n` and `k` limit the columns.
    """

    def __init__(self, card: Card, like: Rows, *, size: int = 0, n: int = 1 << 62, k: int = 1 << 62) -> None:
        n, k = min(n, like.X.shape[1]), min(k, like.Y.shape[1])
        self.rng = rng = np.random.default_rng(0)
        m, self.shift = size or 37 + 10_000 // (n + k), rng.normal(size=n + k)
        values = rng.normal(size=(m, n + k)) + self.shift
        X, Y = (
            np.array(part, own.dtype, order="C" if is_row_major(own) else "F")
            for part, own in ((values[:, :n], like.X), (values[:, n:], like.Y))
        )
        w = None if like.w is None else rng.uniform(-0.2, 1, m).clip(0).astype(like.w.dtype)
        self.host = Rows(X, Y, w)
        self.rows = self.host.map(card.xp.asarray)
        self.theta = rng.normal(size=(n + 1, k))


def are_close(actual: Iterable[Array], expected: Iterable[Any], tolerance: float = TOLERANCE) -> bool:
    """Each pair of arrays, relative to the largest entry. NaN is close to nothing."""
    return all(abs(a - b).max() <= tolerance * abs(b).max() for a, b in zip(actual, expected, strict=True))
