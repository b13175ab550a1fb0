"""The portable batched passes under `jit`. Sizes are padded, so that a few programs serve all groups."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from gdaccel.backends.batched import portable
from gdaccel.backends.batched.passes import Move, PortablePasses, gathered
from gdaccel.core.batched import Elimination, Runs, Table
from gdaccel.core.rows import Array, Integers, Rows

_FEWEST_SUMMARIES = 64


class JaxPasses(PortablePasses):
    """A table has a row for each summary, which XLA can write in place."""

    def __init__(self, to_device: Move, on_cpu: bool, features: int) -> None:
        super().__init__(jnp, to_device, np.asarray, features)
        self._on_cpu = on_cpu
        self.lanes = 1 << 12 if on_cpu else 1 << 15
        # A whole batch needs no padding.
        most = max(1, (1 << 23 if on_cpu else 1 << 27) // (8 * self.size))
        self._most = 1 << most.bit_length() - 1
        self.batch_bytes = 8 * self.size * self._most

    def empty(self, count: int) -> Table:
        return _zeros(self.size, max(self.padded(count), 1 << (count - 1).bit_length()))

    def padded(self, count: int) -> int:
        size = min(_FEWEST_SUMMARIES, self._most)
        while size < min(count, self._most):
            size = min(8 * size, self._most)
        return -(-count // size) * size

    def localised(self, rows: Rows, runs: Runs) -> tuple[Rows, Runs]:
        if rows.on_host:
            return super().localised(rows, runs)
        # A CPU's arrays are shared with NumPy. Elsewhere, a slice would be a copy, and of a new shape.
        return super().localised(rows.map(self.to_host), runs) if self._on_cpu else (rows, runs)

    def take(self, table: Table, slots: Integers) -> Array:
        return _take(table, self._padded_slots(table, slots))

    def put(self, table: Table, slots: Integers, summaries: Array) -> Table:
        return _put(table, self._padded_slots(table, slots), summaries)

    def gather(self, rows: Rows, numbers: Integers, active: Array) -> tuple[Array, Array]:
        return gathered(np, rows, numbers, active) if rows.on_host else _gathered(rows, numbers, active)

    def add_rows(self, state: Array, values: Array, weights: Array) -> Array:
        return self.merged(state, _of_rows(self.features, values, weights))

    def merged(self, first: Array, second: Array) -> Array:
        # In one program, XLA would work out the means again for every product.
        return _merge(self.features, first, second, _merge_means(self.features, first, second))

    def eliminated(self, summaries: Array, how: Elimination) -> Array:
        return _eliminate(self.features, summaries, *how)

    def _padded_slots(self, table: Table, slots: Integers) -> Integers:
        """The extra ones are past the end, where reads give zeros and writes are dropped."""
        return np.pad(slots, (0, self.padded(len(slots)) - len(slots)), constant_values=len(table))


_gathered = jax.jit(partial(gathered, jnp))
_of_rows = jax.jit(partial(portable.of_rows, jnp), static_argnums=0)
_merge_means = jax.jit(partial(portable.merge_means, jnp), static_argnums=0)
_merge = jax.jit(partial(portable.merge, jnp), static_argnums=0)
_eliminate = jax.jit(partial(portable.eliminate, jnp, jax.lax.fori_loop), static_argnums=0)


@partial(jax.jit, static_argnums=(0, 1))
def _zeros(size: int, count: int) -> Table:
    return jnp.zeros((count, size))


@jax.jit
def _take(table: Table, slots: Array) -> Array:
    return table.at[slots].get(mode="fill", fill_value=0.0).T


@partial(jax.jit, donate_argnums=0)
def _put(table: Table, slots: Array, summaries: Array) -> Table:
    return table.at[slots].set(summaries.T, mode="drop")
