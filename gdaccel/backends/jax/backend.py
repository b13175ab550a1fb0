"""Feeds rows to the jitted programs, in true float64 and without touching JAX's global settings."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.blockwise import BlockwiseBackend, can_chain, row_shares
from gdaccel.backends.host import DLPACK_HOST_DEVICES, adopt_on_host, row_major
from gdaccel.backends.jax import compiled, differentiated, float32, narrow
from gdaccel.backends.jax.batched import JaxPasses
from gdaccel.backends.jax.settings import for_passes
from gdaccel.backends.threads import reduce_rows
from gdaccel.core.batched import BatchedPasses
from gdaccel.core.rows import Array, Floats, Rows, is_native_float, is_on_host, spans
from gdaccel.core.sums import Gram, S, Slope, merged
from gdaccel.core.updates import Updates

_CPU_BLOCK_VALUES = 1 << 17
_GPU_BLOCK_VALUES = 1 << 25
_STAGED_VALUES = 1 << 21
_FEWEST_STAGED_ROWS = 32
# XLA's CPU client shares a host buffer that is aligned to this, instead of copying it.
_ALIGNMENT = 64
_GPU_ALIGNMENT = 16  # which XLA requires of an argument
# From here, a CPU gains more from float32 products than a refining pass costs.
_ROUGH_FEATURES = 256
_ROUGH_BLOCK_ROWS = 1024
_rough_gram = partial(portable.gram, rough=True)


class JaxBackend(BlockwiseBackend):
    name = "jax"

    def __init__(self, device: Any, autodiff: bool = False) -> None:
        self.device, self.autodiff = device, autodiff
        self.on_cpu = device.platform == "cpu"
        self.slow_float64 = float32.has_slow_float64(device)
        self.block_values = _CPU_BLOCK_VALUES if self.on_cpu else _GPU_BLOCK_VALUES

    def __repr__(self) -> str:
        return f"<gdaccel jax backend on {self.device}{', autodiff' * self.autodiff}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.device.platform, self.device.id, self.autodiff)

    @property
    def xp(self) -> Any:
        return jnp

    def scope(self) -> AbstractContextManager[None]:
        """It must cover transfers as well as calls."""
        return for_passes(self.device)

    def jit(self, function: Callable[..., Any]) -> Any:
        return jax.jit(function)

    def describe(self) -> str:
        return f"JAX {jax.__version__} on {'the CPU' if self.on_cpu else self.device.device_kind}"

    def adopt(self, array: Array) -> Array:
        if isinstance(array, jax.Array):
            array = array if array.devices() == {self.device} else self.to_device(array)
            # A mesh, even of this one device, puts its axes into the array's type; its shard has none.
            return array.addressable_data(0) if hasattr(array.sharding, "mesh") else array
        if is_on_host(array) or self.on_cpu or array.__dlpack_device__()[0] in DLPACK_HOST_DEVICES:
            return adopt_on_host(array)
        with self.scope():
            with suppress(jax.errors.JaxRuntimeError):  # XLA takes no view with gaps
                if (shared := jax.dlpack.from_dlpack(array)).unsafe_buffer_pointer() % _GPU_ALIGNMENT == 0:
                    return self.to_device(shared)
            return self.to_device(
                jax.dlpack.from_dlpack(array.clone() if hasattr(array, "clone") else array.copy())
            )

    def as_column(self, vector: Array) -> Array:
        # JAX would copy it; on a CPU, NumPy's view of it is shared both ways.
        shared = self.on_cpu and not is_on_host(vector) and is_native_float(vector)
        with self.scope():
            return self.to_device(np.asarray(vector)[:, None]) if shared else vector[:, None]

    def to_host(self, array: Array) -> Array:
        with self.scope():
            return adopt_on_host(array)

    def to_device(self, array: Array) -> Array:
        if isinstance(array, np.ndarray) and not is_native_float(array):
            array = array.astype(np.float64)
        with self.scope():
            return jax.device_put(array, self.device)

    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        if not rows.on_host:
            return rows
        stats = (not self.on_cpu and self.device.memory_stats()) or {}
        # Small data stays on the host, where it is padded to a size that is already compiled.
        if (
            _STAGED_VALUES
            < rows.size * rows.width
            < (stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)) / 16
        ):
            return rows.take(slice(None)).map(self.to_device)
        return row_major(rows) if random_access else rows

    def solve_unit_lower(self, matrix: Array, vector: Array) -> Array:
        return compiled.solve_unit_lower(matrix, vector)

    def batched(self, features: int) -> BatchedPasses:
        return JaxPasses(self.to_device, self.on_cpu, features)

    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        if rough and self.slow_float64 and float32.pays(rows):
            block = float32.block_rows(rows.width, self.block_values)
            return self.reduce(float32.gram, rows, block, *float32.split(shift))
        if self.on_cpu and rows.width <= narrow.WIDEST_GRAM:
            return self.reduce(narrow.gram, rows, narrow.BLOCK_ROWS, shift)
        if self.on_cpu and rough and rows.X.dtype == np.float32 and rows.X.shape[1] >= _ROUGH_FEATURES:
            return self.reduce(_rough_gram, rows, _ROUGH_BLOCK_ROWS, shift)
        return super().gram(rows, shift)

    def bucket_sums(self, rows: Rows, shift: Array, members: Array, signs: Array) -> Array:
        if rows.on_host:
            return compiled.bucket_sums(rows.take(members.ravel()).map(self.to_device), None, shift, signs)
        return compiled.bucket_sums(rows, members.ravel(), shift, signs)

    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        is_narrow = self.on_cpu and rows.width <= narrow.WIDEST_GRADIENT and theta.shape[1] == 1
        run = (differentiated if self.autodiff else narrow if is_narrow else portable).gradient
        return self.reduce(run, rows, self.block_rows(rows), shift, theta)

    def penalty_gradient(self, theta: Floats, l2: Floats) -> Floats:
        with self.scope():
            return np.array(differentiated.penalty_gradient(theta, l2))

    def predict(self, X: Array, theta: Floats) -> Array:
        # With x64 off, a float64 result would be truncated by the caller's next operation.
        dtype = (
            np.float64 if X.dtype == np.float64 or jax.config.jax_enable_x64 or is_on_host(X) else np.float32
        )
        block = max(1, self.block_values // sum(theta.shape))
        with self.scope():
            if is_on_host(X):
                return super().predict(X, theta)
            return compiled.predict(dtype, block, X, theta)

    def reduce(self, run: Callable[..., S], rows: Rows, block_rows: int, *arguments: Floats) -> S:
        block = _power_of_two_within(block_rows)
        size = max(block, _power_of_two_within(_STAGED_VALUES // rows.width))

        def of_span(span: slice) -> Any:
            with self.scope():
                if rows.on_host:
                    padded = _padded_size(span.stop - span.start)
                    sums = compiled.reduce(
                        run, block, self._staged(rows.take(span), padded), 0, padded, *arguments
                    )
                else:
                    sums = compiled.reduce(run, block, rows, span.start, span.stop, *arguments)
                return sums._make(map(np.array, sums))

        if not self.on_cpu:
            return merged(map(of_span, spans(0, rows.size, size if rows.on_host else rows.size)))
        # XLA runs a loop's small steps on one core.
        return reduce_rows(
            of_span, rows.size, least=size, most=size if rows.on_host else rows.size, unit=size
        )

    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        with self.scope():
            return np.array(super().sweep(rows, updates, theta))

    def sweep_block(self, rows: Rows, updates: Updates, theta: Array) -> Array:
        # Padding batches have a rate of zero.
        rates = np.zeros(_power_of_two_within(2 * len(updates.rates) - 1))
        rates[: len(updates.rates)] = updates.rates
        terms = self._padded_terms(rows, updates, updates.span, len(rates) * updates.batch_size)
        if self.chains(updates):
            return compiled.chained(*terms, rates, updates.decay, theta)
        return compiled.stepped(self.autodiff, *terms, rates, updates.decay, theta)

    def chains(self, updates: Updates) -> bool:
        return not (self.on_cpu or self.autodiff) and can_chain(updates)

    def span_gradient(self, rows: Rows, updates: Updates, span: slice, theta: Array) -> Array:
        terms = self._padded_terms(rows, updates, span, _padded_size(span.stop - span.start))
        return compiled.batch_gradient(self.autodiff, *terms, theta)

    def _padded_terms(
        self, rows: Rows, updates: Updates, span: slice, size: int
    ) -> tuple[Array, Array, Array]:
        order, count = updates.order, span.stop - span.start
        shares = np.zeros(size)
        shares[:count] = row_shares(updates, span)
        index: Array
        if order.listed is not None:
            index = np.resize(order.listed[span], size)
        else:
            index = compiled.row_numbers(order.sampling, size, span.start, order.m, order.window, order.keys)
        if rows.on_host:
            rows, index = rows.take(np.asarray(index)).map(self.to_device), None
        return compiled.terms(
            rows, index, shares, updates.constant, updates.shift, updates.basis, updates.deflation
        )

    def _staged(self, rows: Rows, size: int) -> Rows:
        """Host rows on the device, padded with zero-weight rows so that few sizes are ever compiled."""

        def stage(array: Array) -> Array:
            dtype = np.dtype(array.dtype if is_native_float(array) else np.float64)
            storage = np.empty(size * array[0].size * dtype.itemsize + _ALIGNMENT, dtype=np.uint8)
            start = -storage.ctypes.data % _ALIGNMENT
            padded = storage[start : start - _ALIGNMENT].view(dtype).reshape(size, *array.shape[1:])
            padded[: rows.size], padded[rows.size :] = array, array[0] if array.ndim == 2 else 0
            return jax.device_put(padded, self.device)

        return (rows._replace(w=np.ones(rows.size)) if rows.w is None else rows).map(stage)


def _power_of_two_within(count: int) -> int:
    return 1 << max(0, count.bit_length() - 1)


def _padded_size(rows: int) -> int:
    return max(_FEWEST_STAGED_ROWS, _power_of_two_within(2 * rows - 1))


def _reopen(platform: str, number: int, autodiff: bool) -> JaxBackend:
    return JaxBackend(next(device for device in jax.devices(platform) if device.id == number), autodiff)
