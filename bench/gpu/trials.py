"""Alternatives to the defaults in `Tuning`, each timed on one pass alone."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from bench.gpu.data import Shape
from bench.gpu.records import Call, Record, each_timed
from gdaccel.backends.cupy import Card, CupyBackend
from gdaccel.backends.cupy.tuning import Tuning
from gdaccel.core.order import RowOrder
from gdaccel.core.rows import Rows
from gdaccel.core.updates import Updates

RATE = 1e-4
# The pass, the widths where the field matters, the field and its values.
TRIALS: list[tuple[str, tuple[int, ...], str, tuple[Any, ...]]] = [
    ("gradient", (1, 8, 16, 100, 256, 1000), "loads_in_flight", (16, 8, 32)),
    ("gradient", (8, 16, 50), "lane_columns", (4, 1, 2, 8)),
    ("gram", (4, 8), "widest_narrow_gram", (10, 0)),
    ("gradient", (16, 100, 256), "slow_float64_lane_columns", (16, 8)),
    ("gram", (64, 128, 170, 256), "widest_fixed_gram", (176, 0, 264)),
    ("gram", (100, 256, 512, 1000), "widest_tiled_gram", (528, 0)),
    ("gram", (600, 1000), "strip_columns", (128, 64, 256, 1024)),
    ("gram", (600, 1000), "panel_values", (1 << 24, 1 << 22, 1 << 26)),
]
SWEEP_FORMS = (None, "maps", "one block", "all blocks")


def trial(card: Card, name: str, shape: Shape, field: str, values: tuple[Any, ...]) -> Iterator[Record]:
    X, y, _ = shape.on_card(card.xp)
    tuned = {str(value): Card(card.xp, card.number, Tuning(**{field: value})) for value in values}
    yield from each_timed(
        "times", {key: one_pass(CupyBackend(own), name, X, y) for key, own in tuned.items()}
    )


def one_pass(backend: Any, name: str, X: Any, y: Any) -> Call:
    """A call of "gram", "gradient" or "sweep BATCH"."""
    rows, (m, n) = Rows(X, backend.as_column(y)), X.shape
    theta = np.zeros((n + 1, 1))
    if name == "gram":
        return partial(backend.gram, rows, np.zeros(n + 1), rough=True)
    if name == "gradient":
        return partial(backend.gradient, rows, np.zeros(n), theta)
    batch, order = int(name.split()[1]), RowOrder.draw("shuffle", m, np.random.default_rng(0))
    rates = np.broadcast_to(RATE, -(-m // batch))
    return partial(backend.sweep, rows, Updates(order, slice(0, m), batch, rates, theta, 1.0, 1.0), theta)
