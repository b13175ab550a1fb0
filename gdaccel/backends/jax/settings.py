"""Shields gdaccel's code from the JAX settings that a caller chose for their own, on this thread only."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import jax


@contextmanager
def standard_rules() -> Iterator[None]:
    """JAX's default broadcasting, promotion and transfers."""
    with (
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
    ):
        yield


def off_mesh() -> AbstractContextManager[Any]:
    """While the caller's mesh is current, JAX refuses to compute on one of its devices alone."""
    scope: AbstractContextManager[Any] = jax.set_mesh(None)
    return scope


@contextmanager
def for_passes(device: Any) -> Iterator[None]:
    """True float64 and no TF32, on this device. A NaN must reach the sums, where it is reported."""
    with (
        jax.enable_x64(True),
        jax.default_matmul_precision("highest"),
        jax.default_device(device),
        jax.debug_nans(False),
        jax.debug_infs(False),
        standard_rules(),
        off_mesh(),
    ):
        yield
