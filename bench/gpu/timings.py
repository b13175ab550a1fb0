"""The timed parts. Each yields records; `python -m bench.gpu.timings PART FILE` appends them as JSON lines.

gdaccel is timed through its public calls with defaults; "pass_seconds" is the backend's pass alone.
"""

import itertools
import json
import statistics
import sys
import time
import traceback
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

import gdaccel as gd
from bench.gpu import peers
from gdaccel.backends.cupy import Card, CupyBackend
from gdaccel.backends.cupy.tuning import Tuning
from gdaccel.core.order import RowOrder
from gdaccel.core.rows import Rows
from gdaccel.core.updates import Updates

Record = dict[str, Any]
WIDTHS = (1, 2, 8, 16, 50, 100, 256, 1000)
_MOST_REPEATS, _ENOUGH_SECONDS = 7, 0.3
_RATE = 1e-4

# Alternatives to the defaults: the pass, the widths where the field matters, the field and its values.
TRIALS: list[tuple[str, tuple[int, ...], str, tuple[Any, ...]]] = [
    ("gradient", (1, 8, 16, 100, 256, 1000), "loads_in_flight", (16, 8, 32)),
    ("gradient", (8, 16, 50), "lane_columns", (4, 1, 2, 8)),
    ("gram", (4, 8), "widest_narrow_gram", (10, 0)),
    ("gram", (64, 100, 128, 170), "widest_tiled_gram", (176, 0)),
    ("gram", (256, 1000), "strip_columns", (128, 64, 256, 1024)),
    ("gram", (256, 1000), "panel_values", (1 << 24, 1 << 22, 1 << 26)),
]


def seconds(call: peers.Call) -> float:
    """The median wall time after a warm-up. The call must wait for the device."""
    call()
    times: list[float] = []
    while len(times) < _MOST_REPEATS and sum(times) < _ENOUGH_SECONDS:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


class Bench:
    def __init__(self, backend: CupyBackend, scale: float = 1.0) -> None:
        """`scale` shrinks the row counts, for a rehearsal."""
        self.backend, self.xp, self.scale = backend, backend.xp, scale

    def data(self, m: int, n: int, dtype: str, order: str = "C") -> tuple[Any, Any, Any]:
        """X, y and the planted β, on the card."""
        self.xp.get_default_memory_pool().free_all_blocks()
        rng, m = self.xp.random.default_rng(0), max(int(m * self.scale), 2 * n + 2)
        X = (
            rng.standard_normal((m, n), dtype=dtype)
            if order == "C"
            else rng.standard_normal((n, m), dtype=dtype).T
        )
        beta = rng.standard_normal(n, dtype=dtype)
        return X, X @ beta + rng.standard_normal(m, dtype=dtype), beta

    def race(self, work: str, X: Any, ours: peers.Call, others: dict[str, peers.Call]) -> Record:
        record = {
            "work": work,
            "shape": _shape(X),
            "bytes": X.nbytes + len(X) * X.itemsize,
            "seconds": seconds(ours),
        }
        record["peers"] = {}
        for name, call in others.items():
            try:
                record["peers"][name] = seconds(call)
            except Exception:  # such as a size that the peer cannot take
                traceback.print_exc()
                record["peers"][name] = None
        return record

    def ceilings(self) -> Iterator[Record]:
        wait = self.backend.card.wait
        X = self.data(1 << 25, 16, "f4")[0]
        record = {"work": "ceilings", "card": self.backend.describe()}
        record["bytes_per_second"] = 2 * X.nbytes / seconds(lambda: (X.copy(), wait()))
        for dtype in ("f4", "f8"):
            A = self.data(0, int(8192 * self.scale**0.5), dtype)[0]
            flops = 2 * len(A) * A.shape[1] ** 2
            record[f"{dtype}_flops"] = flops / seconds(lambda A=A: (A.T @ A, wait()))
        yield record

    def headline(self) -> Iterator[Record]:
        for m, n in [(100_000_000, 16), (10_000_000, 100)]:
            yield self._normal("headline", *self.data(m, n, "f4"))

    def passes(self, widths: tuple[int, ...] = WIDTHS) -> Iterator[Record]:
        for (dtype, order), n in itertools.product(
            [("f4", "C"), ("f8", "F"), ("f8", "C"), ("f4", "F")], widths
        ):
            X, y, beta = self.data(2 * 10**9 // (n * np.dtype(dtype).itemsize), n, dtype, order)
            yield self._normal("normal", X, y, beta)
            ours = partial(gd.gradient, X, y, np.append(0.0, beta.get()))
            record = self.race("gradient", X, ours, peers.everywhere(peers.gradient, X, y, beta))
            yield {**record, "pass_seconds": seconds(_pass(self.backend, "gradient", X, y))}

    def _normal(self, work: str, X: Any, y: Any, beta: Any) -> Record:
        # The noise has unit variance, so each coefficient's standard error is about 1 / √m.
        error = abs(gd.solve(X, y).coef - beta.get()).max() * len(X) ** 0.5
        if not error < 10:
            raise AssertionError(f"{_shape(X)}: the fit is {error:.3g} standard errors from the planted β")
        record = self.race(work, X, partial(gd.solve, X, y), peers.everywhere(peers.normal, X, y))
        return {**record, "pass_seconds": seconds(_pass(self.backend, "gram", X, y))}

    def epochs(
        self, widths: tuple[int, ...] = (16, 100, 256), batches: tuple[int, ...] = (1, 32, 512, 4096)
    ) -> Iterator[Record]:
        for n, batch in itertools.product(widths, batches):
            X, y, _ = self.data(
                min(1 << 22, 3 * 10**8 // n, 1 << 22 if batch == 1 else 8192 * batch), n, "f4"
            )
            X, y = X[: len(X) // batch * batch], y[: len(X) // batch * batch]
            solver = gd.MiniBatchGD(batch_size=batch, learning_rate=_RATE, max_epochs=1, tol=None)
            yield self.race(
                f"epoch, batch {batch}", X, partial(gd.solve, X, y, solver), peers.epoch(X, y, batch, _RATE)
            )

    def host(self) -> Iterator[Record]:
        for n, dtype in [(16, "f4"), (100, "f8")]:
            X, y, _ = (a.get() for a in self.data(2 * 10**9 // (n * np.dtype(dtype).itemsize), n, dtype))
            yield self.race(
                "from the host", X, partial(gd.solve, X, y, backend=self.backend), peers.from_host(X, y)
            )

    def lstsq(self) -> Iterator[Record]:
        for n in (16, 100):
            X, y, _ = self.data(25 * 10**7 // n, n, "f8")
            yield self.race("against lstsq", X, partial(gd.solve, X, y), peers.everywhere(peers.lstsq, X, y))

    def tune(
        self, trials: Any = TRIALS, sweep_widths: tuple[int, ...] = (16, 100, 256, 1000)
    ) -> Iterator[Record]:
        for name, widths, field, values in trials:
            for n, (dtype, order) in itertools.product(widths, [("f4", "C"), ("f4", "F"), ("f8", "C")]):
                X, y, _ = self.data(2 * 10**9 // (n * np.dtype(dtype).itemsize), n, dtype, order)
                yield self._trial(name, X, y, field, values)
        for n, batch in itertools.product(sweep_widths, (1, 32, 512, 4096)):
            X, y, _ = self.data(min(5 * 10**7 // n, 20_000 * batch), n, "f4")
            yield self._trial(f"sweep {batch}", X, y, "sweep_form", (None, "maps", "one block", "all blocks"))

    def _trial(self, name: str, X: Any, y: Any, field: str, values: tuple[Any, ...]) -> Record:
        times = {}
        for value in values:
            backend = CupyBackend(Card(self.xp, self.backend.card.number, Tuning(**{field: value})))
            times[str(value)] = seconds(_pass(backend, name, X, y))
        return {"work": "tune", "pass": name, "shape": _shape(X), "field": field, "times": times}


def _pass(backend: CupyBackend, name: str, X: Any, y: Any) -> peers.Call:
    """A call of "gram", "gradient" or "sweep BATCH"."""
    rows, (m, n) = Rows(X, y[:, None]), X.shape
    theta = np.zeros((n + 1, 1))
    if name == "gram":
        return partial(backend.gram, rows, np.zeros(n + 1))
    if name == "gradient":
        return partial(backend.gradient, rows, np.zeros(n), theta)
    batch, order = int(name.split()[1]), RowOrder.draw("shuffle", m, np.random.default_rng(0))
    rates = np.broadcast_to(_RATE, -(-m // batch))
    return partial(backend.sweep, rows, Updates(order, slice(0, m), batch, rates, theta, 1.0, 1.0), theta)


def _shape(X: Any) -> str:
    return f"{len(X):.3g}x{X.shape[1]} f{8 * X.itemsize} {'C' if X.flags.c_contiguous else 'F'}"


if __name__ == "__main__":
    part, path = sys.argv[1:]
    with open(path, "a") as file:
        for result in getattr(Bench(gd.get_backend("cupy")), part)():
            print(json.dumps(result), file=file, flush=True)
