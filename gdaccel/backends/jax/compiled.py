"""The jitted programs. Every setting that may change between fits is traced, so none recompiles them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular

from gdaccel.backends import portable
from gdaccel.backends.blockwise import CHAINED_ROWS
from gdaccel.backends.jax import differentiated
from gdaccel.core import order
from gdaccel.core.rows import Array, Rows

solve_unit_lower = partial(solve_triangular, lower=True, unit_diagonal=True)


@partial(jax.jit, static_argnums=(0, 1))
def reduce(
    run: Callable[..., Any], block: int, rows: Rows, start: Array, stop: Array, *arguments: Array
) -> Any:
    """The merged results of a pass over these rows, a block at a time so that its temporaries stay small.

    `start` is a multiple of `block`, and so is `stop` unless it is the end.
    """
    if rows.size <= block:
        return run(jnp, rows, *arguments)

    def of_block(number: Array) -> Any:
        return run(
            jnp, rows.map(lambda array: lax.dynamic_slice_in_dim(array, number * block, block)), *arguments
        )

    def nothing() -> Any:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(of_block, start))

    def of_tail() -> Any:
        return run(jnp, rows.take(slice(rows.size - rows.size % block, None)), *arguments)

    total = lax.cond(stop == rows.size, of_tail, nothing) if rows.size % block else nothing()
    return lax.fori_loop(start // block, stop // block, lambda i, total: total.merge(of_block(i)), total)


@partial(jax.jit, static_argnums=(0, 1))
def predict(dtype: Any, block: int, X: Array, theta: Array) -> Array:
    return lax.map(lambda row: portable.predict(jnp, row, theta).astype(dtype), X, batch_size=block)


@partial(jax.jit, static_argnums=(0, 1))
def row_numbers(
    sampling: order.Sampling, size: int, start: Array, m: Array, window: Array, keys: Array
) -> Array:
    positions = jnp.minimum(start + jnp.arange(size), m - 1)
    if sampling == "cyclic":
        return positions
    return (order.shuffled if sampling == "shuffle" else order.drawn)(positions, m, window, keys)


@jax.jit
def bucket_sums(rows: Rows, index: Array | None, shift: Array, signs: Array) -> Array:
    return portable.bucket_sums(jnp, rows if index is None else rows.take(index), shift, signs)


@jax.jit
def terms(rows: Rows, index: Array | None, shares: Array, *design: Array) -> tuple[Array, Array, Array]:
    """The rows z, their targets and their shares of their batch."""
    X, Y, w = rows if index is None else rows.take(index)
    return portable.design(jnp, X, *design), Y, shares if w is None else shares * w


@partial(jax.jit, static_argnums=0)
def batch_gradient(autodiff: bool, Z: Array, Y: Array, shares: Array, theta: Array) -> Array:
    return (differentiated if autodiff else portable).batch_gradient(Z, Y, shares, theta)


@partial(jax.jit, static_argnums=0)
def stepped(
    autodiff: bool, Z: Array, Y: Array, shares: Array, rates: Array, decay: Array, theta: Array
) -> Array:
    """One scan step for each batch."""

    def step(theta: Array, batch: tuple[Array, ...]) -> tuple[Array, None]:
        *own, rate = batch
        return theta - rate * (batch_gradient(autodiff, *own, theta) + decay * theta), None

    return lax.scan(step, theta, _grouped(len(rates), Z, Y, shares, rates[:, None]))[0]


@jax.jit
def chained(Z: Array, Y: Array, shares: Array, rates: Array, decay: Array, theta: Array) -> Array:
    """One scan step for each group of batches, since a GPU pays a launch for every step."""
    batch = len(Z) // len(rates)
    together = min(len(rates), 1 << (CHAINED_ROWS // batch).bit_length() - 1)
    batches = jnp.arange(together * batch) // batch

    def step(theta: Array, group: tuple[Array, ...]) -> tuple[Array, None]:
        Z, Y, shares, rates = group

        def for_target(y: Array, decay: Array, theta: Array) -> Array:
            return portable.chained_updates(jnp, solve_unit_lower, Z, y, shares, batches, rates, decay, theta)

        return jax.vmap(for_target, in_axes=1, out_axes=1)(Y, decay, theta), None

    return lax.scan(step, theta, _grouped(len(rates) // together, Z, Y, shares, rates))[0]


def _grouped(groups: int, *arrays: Array) -> tuple[Array, ...]:
    return tuple(array.reshape(groups, len(array) // groups, *array.shape[1:]) for array in arrays)
