"""Chooses, for each pass, between a fused kernel and the portable form."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial, wraps
from typing import Any, TypeVar, cast

import numpy as np

from gdaccel.backends import portable
from gdaccel.backends.blockwise import BlockwiseBackend
from gdaccel.backends.cupy import streaming
from gdaccel.backends.cupy.algebra import CardAlgebra
from gdaccel.backends.cupy.batched import CudaPasses
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.checks import Checks, FaultyKernelError, kind_of
from gdaccel.backends.cupy.gram import choose_route, gram, gram_agrees
from gdaccel.backends.cupy.layout import LONGEST_PRODUCT, MOST_FUSED_COLUMNS
from gdaccel.backends.cupy.sparse import CupySparseBackend
from gdaccel.backends.cupy.sweep import Sweep, can_sweep
from gdaccel.backends.cupy.transfer import Transfer, float_bytes, float_dtype
from gdaccel.backends.host import DLPACK_HOST_DEVICES, adopt_on_host, is_row_major
from gdaccel.core.batched import BatchedPasses
from gdaccel.core.rows import Array, Floats, Integers, Rows, is_on_host, spans
from gdaccel.core.sums import ClusterSums, ColumnSums, Gram, S, Slope
from gdaccel.core.updates import Updates

_Method = TypeVar("_Method", bound=Callable[..., Any])
_PANELS_OF_HEADROOM = 6  # what the hungriest pass holds at once
_PANELS_PER_SWEEP = 8


def _on_card(method: _Method) -> _Method:
    @wraps(method)
    def selecting(self: "CupyBackend", *arguments: Any, **keywords: Any) -> Any:
        with self.card.selected():
            return method(self, *arguments, **keywords)

    return cast(_Method, selecting)


class CupyBackend(BlockwiseBackend):
    name = "cupy"
    on_cpu = False
    takes_sparse = True

    def __init__(self, card: Card) -> None:
        self.card, self.checks, self._transfer = card, Checks(card), Transfer(card)
        self.algebra = CardAlgebra(card, self._transfer)
        self.block_values = card.tuning.panel_values

    def __reduce__(self) -> tuple[Any, ...]:
        from gdaccel.backends.cupy import create

        return create, (self.card.number,)

    def __repr__(self) -> str:
        return f"get_backend('cupy', device={self.card.number})"

    @property
    def xp(self) -> Any:
        return self.card.xp

    @property
    def sparse(self) -> BlockwiseBackend:
        return CupySparseBackend(self, self.card)

    def describe(self) -> str:
        return f"CuPy {self.xp.__version__} on {self.card.name} (device {self.card.number})"

    @_on_card
    def adopt(self, array: Array) -> Array:
        if is_on_host(array):
            return array
        if not isinstance(array, self.xp.ndarray):
            if getattr(array, "requires_grad", False):  # PyTorch exports no tensor that it tracks
                array = array.detach()
            if array.__dlpack_device__()[0] in DLPACK_HOST_DEVICES:
                return adopt_on_host(array)
            # The producer makes the current stream of its own device wait for its pending work.
            array = self.xp.from_dlpack(array)
        return self.to_device(array)

    def to_host(self, array: Array) -> Array:
        if not isinstance(array, self.xp.ndarray):
            return array
        with array.device:  # `get` copies on the current device's stream, wherever the array is
            return array.get()

    @_on_card
    def to_device(self, array: Array) -> Array:
        if isinstance(array, self.xp.ndarray):
            return array if array.device.id == self.card.number else self._transfer.from_other_card(array)
        array = array if is_on_host(array) else np.asarray(array)
        return self._transfer.upload(
            array, array.dtype.newbyteorder("=") if array.dtype.itemsize <= 8 else np.float64
        )

    @_on_card
    def resident(self, rows: Rows, *, random_access: bool) -> Rows:
        reorder = not rows.on_host and random_access and not is_row_major(rows.X)
        if not (rows.on_host or reorder):
            return rows
        needed = rows.X.nbytes if reorder else sum(float_bytes(array) for array in rows if array is not None)
        if needed + _PANELS_OF_HEADROOM * min(8 * self.block_values, 2 * needed) > self.card.free_bytes():
            return rows
        try:
            if reorder:
                return rows._replace(X=self.xp.ascontiguousarray(rows.X))
            order = "C" if random_access else ""
            return rows.map(lambda array: self._transfer.upload(array, float_dtype(array), order))
        except self.xp.cuda.memory.OutOfMemoryError:  # the free memory was in pieces, or was taken meanwhile
            return rows

    def solve_unit_lower(self, matrix: Array, vector: Array) -> Array:
        from cupyx.scipy.linalg import solve_triangular

        return solve_triangular(matrix, vector, lower=True, unit_diagonal=True)

    def batched(self, features: int) -> BatchedPasses:
        return CudaPasses(self.card, self.checks, self._transfer, self.to_device, features)

    @_on_card
    def moments(self, rows: Rows, shift: Floats) -> ColumnSums:
        if max(rows.X.shape[1], rows.Y.shape[1]) <= MOST_FUSED_COLUMNS:
            with suppress(FaultyKernelError):
                blocks = self._blocks(rows, "moments", streaming.moments_agree)
                return streaming.moments(self.card, blocks, shift, rows.X.shape[1])
        return super().moments(rows, shift)

    @_on_card
    def gram(self, rows: Rows, shift: Floats, *, rough: bool = False) -> Gram:
        # With many targets the portable pass is quicker, since it does not multiply them by each other.
        if rows.Y.shape[1] <= max(rows.X.shape[1], self.card.tuning.strip_columns):
            with suppress(FaultyKernelError):
                route = choose_route(self.card, rows, rough=rough)
                blocks = self._blocks(rows, route.kernel, gram_agrees, route)
                return gram(self.card, blocks, shift, rows.X.shape[1], route)
        return super().gram(rows, shift)

    project = _on_card(BlockwiseBackend.project)
    scatter = _on_card(BlockwiseBackend.scatter)
    leave_one_out = _on_card(BlockwiseBackend.leave_one_out)

    @_on_card
    def block_cluster_sums(
        self, rows: Rows, shift: Floats, theta: Floats, codes: Integers, count: int
    ) -> ClusterSums:
        if rows.on_host:  # sending them takes longer than summing them
            return super().block_cluster_sums(rows, shift, theta, codes, count)
        xp, placed = self.xp, self.to_device(codes)

        def sum_by_cluster(factors: Array, values: Array) -> Array:
            sums = xp.zeros((count, values.shape[1]))
            xp.add.at(sums, placed, factors[:, None] * values)
            return sums

        sums = portable.cluster_sums(xp, rows, self.to_device(shift), self.to_device(theta), sum_by_cluster)
        return ClusterSums(*map(self.to_host, sums))

    @_on_card
    def gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if self._is_fused(theta):
            with suppress(FaultyKernelError):
                return self._fused_gradient(rows, shift, theta, doubled=False)
        return super().gradient(rows, shift, theta)

    @_on_card
    def doubled_gradient(self, rows: Rows, shift: Floats, theta: Floats) -> Slope:
        if max(rows.X.shape[1], rows.Y.shape[1]) <= MOST_FUSED_COLUMNS:
            with suppress(FaultyKernelError):
                return self._fused_gradient(rows, shift, theta, doubled=True)
        return super().doubled_gradient(rows, shift, theta)

    @_on_card
    def predict(self, X: Array, theta: Floats) -> Array:
        try:
            result = self._fused_predict(X, theta) if self._is_fused(theta) else super().predict(X, theta)
        except FaultyKernelError:
            result = super().predict(X, theta)
        # X may be borrowed from a library that will reuse its memory, on another stream, once we return.
        self.card.wait()
        return result

    def sweep_rows(self, rows: Rows) -> int:
        return min(1 << 22, (1 if rows.on_host else _PANELS_PER_SWEEP) * self.block_rows(rows))

    @_on_card
    def sweep(self, rows: Rows, updates: Updates, theta: Floats) -> Floats:
        if can_sweep(self.card, rows, updates):
            with suppress(FaultyKernelError):
                return Sweep(self.card, self._transfer, rows, updates).run(theta, self.checks)
        return super().sweep(rows, updates, theta)

    def reduce(self, run: Callable[..., S], rows: Rows, block_rows: int, *arguments: Floats) -> S:
        if run in (portable.gram, portable.gradient):  # solvers count on their rounding
            block_rows = min(block_rows, LONGEST_PRODUCT)
        return super().reduce(run, rows, block_rows, *arguments)

    def _is_fused(self, theta: Floats) -> bool:
        return len(theta) - 1 <= MOST_FUSED_COLUMNS and theta.shape[1] <= self.card.tuning.most_fused_targets

    def _blocks(self, rows: Rows, kernel: str, agrees: Callable[..., bool], *options: Any) -> Iterator[Rows]:
        return self.checks.blocks(self._transfer.blocks(rows), kernel, agrees, *options)

    def _fused_gradient(self, rows: Rows, shift: Floats, theta: Floats, *, doubled: bool) -> Slope:
        # Leaving out a zero shift takes another build, which pays only where float64 is scarce.
        shifted = doubled or not self.card.slow_float64 or bool(shift.any())
        blocks = self._blocks(rows, "gradient", streaming.gradient_agrees, doubled, shifted)
        return streaming.gradient(self.card, blocks, shift, theta, doubled, shifted)

    def _fused_predict(self, X: Array, theta: Floats) -> Array:
        on_host, (m, k) = is_on_host(X), (X.shape[0], theta.shape[1])
        thetas = self.card.placed(theta.T)
        result = (np if on_host else self.xp).empty((m, k))
        for span in spans(0, m, self._transfer.block_rows(X)):
            out = self.xp.empty((span.stop - span.start, k)) if on_host else result[span]
            block = Rows(self._transfer.readable(X, span), out)
            self.checks.require(
                "predict", kind_of(block), partial(streaming.predict_agrees, self.card, block)
            )
            streaming.predict(self.card, block.X, thetas, out)
            if on_host:
                out.get(out=result[span])
        return result
