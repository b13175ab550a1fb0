"""The timed parts. `python -m bench.gpu.timings PART FILE SCALE` appends one part's figures as JSON lines.

gdaccel is timed through its public calls with defaults; "pass_seconds" is the backend's pass alone.
"""

import faulthandler
import gc
import json
import sys
from collections.abc import Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import gdaccel as gd
from bench.gpu import peers, records
from bench.gpu.data import Shape
from bench.gpu.records import Case, Record, each_timed, seconds
from bench.gpu.trials import RATE, SWEEP_FORMS, TRIALS, one_pass, trial
from gdaccel.backends.cupy import Card, CupyBackend
from gdaccel.cli.workloads import Job

WIDTHS = (16, 100, 1, 1000, 256, 2, 8, 50)  # the most telling first, in case time runs out
SOME_WIDTHS = (16, 100, 1000)
_X_BYTES = 2 * 10**9
_FORMULAS = {"normal": (peers.normal, "gram"), "gradient": (peers.gradient, "gradient")}
_ROUTES = {True: "little float64", False: "full float64"}
_LARGEST_EXCESS = 1e-3
_HUNG_SECONDS = 45


class Bench:
    def __init__(self, backend: CupyBackend, scale: float = 1.0) -> None:
        """`scale` shrinks the row counts, for a small card or a rehearsal."""
        self.backend, self.xp, self.scale = backend, backend.xp, scale

    def ceilings(self) -> Iterator[Case]:
        def measure() -> Iterator[Record]:
            wait, side = self.backend.card.wait, max(8, int(8192 * self.scale**0.5))
            block = self.xp.ones(max(64, int(self.scale * 2**29)), "f4")
            figures = {"card": self.backend.describe()}
            figures["bytes_per_second"] = 2 * block.nbytes / seconds(lambda: (block.copy(), wait()))
            for dtype in ("f4", "f8"):
                # Constant factors would draw less power, and so let the card run faster.
                A = self.xp.asarray(np.random.default_rng(0).random((side // 2, side), dtype))
                figures[f"{dtype}_flops"] = 2 * len(A) * side**2 / seconds(lambda A=A: (A.T @ A, wait()))
            yield figures

        yield Case("ceilings", "", measure)

    def headline(self) -> Iterator[Case]:
        for m, n in [(100_000_000, 16), (10_000_000, 100)]:
            yield self._race("headline", "normal", self._shape(n, "f4", rows=m))

    def passes(self, widths: tuple[int, ...] = WIDTHS) -> Iterator[Case]:
        for (dtype, order), n in product([("f4", "C"), ("f8", "F"), ("f8", "C"), ("f4", "F")], widths):
            for kind in _FORMULAS:
                yield self._race(kind, kind, self._shape(n, dtype, order))

    def conditions(self, widths: tuple[int, ...] = SOME_WIDTHS) -> Iterator[Case]:
        for n, condition in product(widths, (1, 10, 1000)):
            yield self._race("by condition", "normal", self._shape(n, "f4", condition=condition))

    def routes(self, widths: tuple[int, ...] = SOME_WIDTHS) -> Iterator[Case]:
        """Both, whichever this card takes by itself."""
        for slow, route in _ROUTES.items():
            card = Card(self.xp, self.backend.card.number)
            card.slow_float64 = slow
            for n, kind in product(widths, _FORMULAS):
                yield self._race(f"{kind}, {route}", kind, self._shape(n, "f4"), CupyBackend(card))

    def jax_backend(self, widths: tuple[int, ...] = SOME_WIDTHS) -> Iterator[Case]:
        """On JAX's default device, against the jitted formula."""
        for n in widths:
            shape = self._shape(n, "f4")
            yield self._race("JAX gradient", "gradient", shape, gd.get_backend("jax"))
            for slow, route in _ROUTES.items():
                backend: Any = gd.get_backend("jax")
                backend.slow_float64 = slow
                yield self._race(f"JAX normal, {route}", "normal", shape, backend)

    def defaults(self, widths: tuple[int, ...] = SOME_WIDTHS) -> Iterator[Case]:
        """Each descent solver to its own tolerance, against the normal equation's formula."""

        def measure(solver: str, shape: Shape) -> Iterator[Record]:
            X, y, _ = shape.on_card(self.xp)
            ours = partial(gd.solve, X, y, solver, progress=False)
            if not (excess := ours().loss / gd.solve(X, y, "normal").loss - 1) < _LARGEST_EXCESS:
                raise AssertionError(f"the loss is {excess:.2g} above the least")
            yield {"seconds": seconds(ours)}
            yield from each_timed("peers", peers.everywhere(peers.normal, X, y))

        for n, solver in product(widths, ("sgd", "minibatch", "batch")):
            shape = self._shape(n, "f4", rows=min(1 << 22, _X_BYTES // (4 * n)))
            yield Case(f"default {solver}", str(shape), partial(measure, solver, shape))

    def epochs(
        self, widths: tuple[int, ...] = (16, 100, 256), batches: tuple[int, ...] = (1, 32, 512, 4096)
    ) -> Iterator[Case]:
        def measure(batch: int, shape: Shape) -> Iterator[Record]:
            X, y, _ = shape.on_card(self.xp)
            X, y = X[: len(X) // batch * batch], y[: len(X) // batch * batch]
            solver = gd.MiniBatchGD(batch_size=batch, learning_rate=RATE, max_epochs=1, tol=None)
            yield {"seconds": seconds(partial(gd.solve, X, y, solver))}
            yield from each_timed("peers", peers.epoch(X, y, batch, RATE))

        for n, batch in product(widths, batches):
            shape = self._shape(
                n, "f4", rows=min(3 * 10**8 // n, 1 << 22, 8192 * batch if batch > 1 else 1 << 22)
            )
            shape = shape._replace(rows=max(shape.rows, batch))
            yield Case(f"epoch, batch {batch}", str(shape), partial(measure, batch, shape))

    def host(self) -> Iterator[Case]:
        def measure(shape: Shape) -> Iterator[Record]:
            X, y, _ = shape.on_host()
            ours = partial(gd.solve, X, y, backend=self.backend)
            yield {"error": shape.checked_error(Job("normal"), ours().coef), "seconds": seconds(ours)}
            yield from each_timed("peers", peers.from_host(X, y))

        for shape in (self._shape(16, "f4"), self._shape(100, "f8")):
            yield Case("from the host", str(shape), partial(measure, shape))

    def lstsq(self) -> Iterator[Case]:
        for n in (16, 100):
            yield self._race("against lstsq", "normal", self._shape(n, "f8"), formula=peers.lstsq)

    def tune(
        self, trials: Any = TRIALS, sweep_widths: tuple[int, ...] = (16, 100, 256, 1000)
    ) -> Iterator[Case]:
        def case(name: str, shape: Shape, field: str, values: tuple[Any, ...]) -> Case:
            return Case(
                f"{name}: {field}", str(shape), partial(trial, self.backend.card, name, shape, field, values)
            )

        for name, widths, field, values in trials:
            for n, (dtype, order) in product(widths, [("f4", "C"), ("f4", "F"), ("f8", "C")]):
                yield case(name, self._shape(n, dtype, order), field, values)
        for n, batch in product(sweep_widths, (1, 32, 512, 4096)):
            shape = self._shape(n, "f4", rows=min(5 * 10**7 // n, 20_000 * batch))
            yield case(f"sweep {batch}", shape, "sweep_form", SWEEP_FORMS)

    def release(self) -> None:
        gc.collect()
        self.backend.card.wait()
        self.xp.get_default_memory_pool().free_all_blocks()
        if torch := sys.modules.get("torch"):
            torch.cuda.empty_cache()

    def _shape(self, n: int, dtype: str, order: str = "C", *, rows: int = 0, condition: Any = None) -> Shape:
        rows = rows or _X_BYTES // (n * np.dtype(dtype).itemsize)
        return Shape(max(int(rows * self.scale), 2 * n + 30), n, dtype, order, condition)

    def _race(self, work: str, kind: str, shape: Shape, backend: Any = None, formula: Any = None) -> Case:
        """The normal equation or one gradient, against the formula."""
        backend, job, (usual, pass_name) = backend or self.backend, Job(kind), _FORMULAS[kind]
        on_jax = backend.name == "jax"

        def measure() -> Iterator[Record]:
            X, y, theta = table = shape.on_host().on(backend) if on_jax else shape.on_card(self.xp)
            ours = partial(job.run, table, backend)
            yield {"error": shape.checked_error(job, ours()), "seconds": seconds(ours)}
            yield {"bytes": X.nbytes + y.nbytes, "pass_seconds": seconds(one_pass(backend, pass_name, X, y))}
            arrays = [X, y, backend.to_device(theta[1:].astype(X.dtype))] if kind == "gradient" else [X, y]
            others = partial(peers.jitted, backend) if on_jax else peers.everywhere
            yield from each_timed("peers", others(formula or usual, *arrays))

        return Case(work, f"{shape} on the CPU" if on_jax and backend.on_cpu else str(shape), measure)


if __name__ == "__main__":
    part, path, bench = sys.argv[1], Path(sys.argv[2]), Bench(gd.get_backend("cupy"), float(sys.argv[3]))
    with path.open("a") as file:
        for line in records.measured(part, getattr(bench, part)(), records.read(path), bench.release):
            print(json.dumps(line), file=file, flush=True)
            # No exception can interrupt a call that hangs. A new process goes on with the next case.
            faulthandler.dump_traceback_later(_HUNG_SECONDS, exit=True)
