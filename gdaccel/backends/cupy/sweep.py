"""Sequential updates on the device. Rows are gathered into panels, and one of three forms steps through each.

- "maps": runs of updates become affine maps side by side, which are then applied in order.
- "one block": one launch takes the batches in turn, for rows too wide for maps.
- "all blocks": a launch for each batch, when a batch is work enough for the whole card.
"""

import math

import numpy as np
from scipy.linalg import block_diag

from gdaccel.backends import portable
from gdaccel.backends.cupy import layout
from gdaccel.backends.cupy.card import Card, record
from gdaccel.backends.cupy.checks import Checks, Probe, are_close, kind_of
from gdaccel.backends.cupy.layout import THREADS, WARP, Tile, parts_of, power_of_two
from gdaccel.backends.cupy.transfer import Transfer
from gdaccel.backends.cupy.tuning import SweepForm
from gdaccel.core.order import KEY_COUNT, RowOrder
from gdaccel.core.rows import Array, Floats, Rows, is_native_float, spans
from gdaccel.core.updates import Updates

_CYCLIC, _LISTED, _SHUFFLED, _DRAWN = range(4)  # as in kernels/order.cuh
_EXTRA_COLUMNS = 2  # a panel's step and rate
_MOST_COLUMNS = 16  # of θ, in one thread's registers
_STAGED_VALUES = 4096


def can_sweep(card: Card, rows: Rows, updates: Updates) -> bool:
    """Whether θ fits in a block's registers and a batch in a panel."""
    batch_values = min(updates.batch_size, updates.size) * (rows.width + _EXTRA_COLUMNS)
    return rows.width <= THREADS * _MOST_COLUMNS and batch_values <= card.tuning.panel_values


class Sweep:
    """One call's updates, with what they share placed on the device."""

    def __init__(
        self, card: Card, transfer: Transfer, rows: Rows, updates: Updates, form: SweepForm | None = None
    ) -> None:
        self.card, self.transfer, self.rows, self.updates = card, transfer, rows, updates
        self.d, self.k = updates.decay.shape
        self.batch = int(min(updates.batch_size, updates.size))
        self.decays = card.placed(updates.decay.T)
        n, shift, basis = rows.X.shape[1], updates.shift, updates.basis
        gain = basis if basis is not None and basis.ndim == 1 else np.ones(n)
        self.scaling = card.placed(
            np.concatenate([np.zeros(n) if basis is None or shift is None else shift, gain])
        )
        self.mixing = None
        if basis is not None and basis.ndim == 2:
            self.mixing = transfer.upload(block_diag(1.0, basis, np.eye(self.k + _EXTRA_COLUMNS)), np.float64)
        self.deflation = None
        if updates.deflation is not None:
            padding = (1, self.k + _EXTRA_COLUMNS), (0, 0)
            self.deflation = transfer.upload(np.pad(updates.deflation, padding), np.float64)
        self.height = card.tuning.panel_values // (rows.width + _EXTRA_COLUMNS) // self.batch * self.batch
        form = form or card.tuning.sweep_form or self._fastest_form(min(self.height, updates.size))
        self.form: SweepForm = "one block" if form == "maps" and not self._maps_fit() else form

    def run(self, theta: Floats, checks: Checks | None) -> Floats:
        thetas, span = self.card.placed(theta.T), self.updates.span
        for part in spans(span.start, span.stop, self.height):
            thetas = self._advance(self._panel(self.updates.part(part), checks), thetas)
        return np.ascontiguousarray(thetas.get().T)

    def _check(self, checks: Checks, rows: Rows) -> None:
        kernels = "sweep_panel with " + (
            "sweep_maps and apply_maps" if self.form == "maps" else "sweep_steps"
        )
        variant = kind_of(rows), self.d, self.form, self._step_tile()
        checks.require(kernels, variant, lambda: self._agrees(rows))

    def _agrees(self, like: Rows) -> bool:
        """Whether these kernels take a shuffled epoch over a probe as the definition does."""
        batch = min(self.batch, 16 * self._step_tile().slots)  # a longer one would get the same variant
        probe = Probe(self.card, like, size=max(2 * batch + 1, 37), k=2)
        (X, Y, w), rng, n = probe.host, probe.rng, like.X.shape[1]
        basis = rng.random(n) if self.d == n + 1 else rng.normal(size=(n, self.d - 1)) / n
        theta, order = probe.theta[: self.d], RowOrder.draw("shuffle", len(X), rng)
        rates, decay = rng.random(parts_of(len(X), batch)) / (4 * self.d), rng.random(theta.shape)
        updates = Updates(order, slice(0, len(X)), batch, rates, decay, 1.0, 1.0, probe.shift[:n], basis)
        actual = Sweep(self.card, self.transfer, probe.rows, updates, self.form).run(theta, None)
        Z, w = portable.design(np, X, 1.0, updates.shift, basis), np.ones(len(X)) if w is None else w
        for rate, span in zip(rates, spans(0, len(X), batch), strict=True):
            own = order.rows(np, span)
            pull = portable.batch_gradient(Z[own], Y[own], w[own].astype(np.float64) / len(own), theta)
            theta = theta - rate * (pull + decay * theta)
        return are_close([actual], [theta])

    def _panel(self, updates: Updates, checks: Checks | None) -> Array:
        xp, rows, order, span = self.card.xp, self.rows, updates.order, updates.span
        if rows.on_host or not all(array is None or is_native_float(array) for array in rows):
            which = span if order.sampling == "cyclic" else order.rows(np if rows.on_host else xp, span)
            rows = rows.take(which).map(self.transfer.whole)
            order, span = RowOrder("cyclic", updates.size), slice(0, updates.size)
        if checks:
            self._check(checks, rows)
        constant_rate = updates.rates.strides == (0,)
        rates = self.transfer.whole(updates.rates[:1] if constant_rate else updates.rates).astype(
            np.float64, copy=False
        )
        listed = None if order.listed is None else xp.asarray(np.array(order.listed, dtype=np.int64))
        panel = xp.empty((updates.size, rows.width + _EXTRA_COLUMNS))
        self.card.kernel("sweep_panel", **layout.panel_constants(rows))(
            layout.panel_grid(*panel.shape),
            layout.rows_record(rows),
            _order_record(order, listed),
            record(rates.data.ptr, 0 if constant_rate else 1, 0),
            self.scaling,
            *map(int, (span.start, updates.size, self.batch)),
            *map(float, (updates.constant, updates.weight_scale)),
            panel,
        )
        if self.deflation is not None:
            panel -= (panel @ self.deflation) @ self.deflation.T
        return panel if self.mixing is None else panel @ self.mixing

    def _advance(self, panel: Array, thetas: Array) -> Array:
        count = len(panel)
        updates = record(panel.data.ptr, self.decays.data.ptr, count, self.d, self.k, self.batch)
        if self.form == "maps":
            return self._by_maps(updates, count, thetas)
        return self._by_steps(updates, count, thetas, self._step_blocks() if self.form == "all blocks" else 1)

    def _fastest_form(self, count: int) -> SweepForm:
        tuning, batches = self.card.tuning, parts_of(count, self.batch)
        tiles, blocks = parts_of(self.batch, self._step_tile().rows), self._step_blocks()
        shared_tiles = parts_of(tiles, blocks) + parts_of(blocks, self._step_tile().rows)
        seconds: dict[SweepForm, float] = {
            "one block": batches * tiles * tuning.tile_seconds,
            "all blocks": batches * max(tuning.launch_seconds, (2 + shared_tiles) * tuning.tile_seconds),
        }
        if self._maps_fit():
            runs, operations = (
                self._most_runs(count),
                self.k * self.d * (self.d + 1) * (2 * count + 3 * batches),
            )
            building = operations / (tuning.map_efficiency * self.card.float64_rate)
            seconds["maps"] = (
                max(building, count / runs * tuning.map_row_seconds) + runs * tuning.map_apply_seconds
            )
        return min(seconds, key=seconds.__getitem__)

    def _maps_fit(self) -> bool:
        return self.d <= WARP * _MOST_COLUMNS and self.k <= WARP

    def _most_runs(self, count: int) -> int:
        """Past this, applying another map costs more than the shorter runs save."""
        tuning = self.card.tuning
        balanced = math.isqrt(int(count * tuning.map_row_seconds / tuning.map_apply_seconds))
        return max(1, min(balanced, parts_of(count, self.batch)))

    def _by_maps(self, updates: Array, count: int, thetas: Array) -> Array:
        card, d, k = self.card, self.d, self.k
        lanes = min(WARP, power_of_two(parts_of(d, 9)))
        tile = Tile(d, lanes, 1, threads=min(THREADS, WARP * parts_of((d + 1) * lanes, WARP)))
        build = card.kernel("sweep_maps", STAGED_VALUES=_STAGED_VALUES, **tile.constants())
        groups = parts_of(d + 1, tile.slots)
        most_runs = max(1, min(self._most_runs(count), build.resident_blocks // (groups * k)))
        run_rows = self.batch * parts_of(parts_of(count, self.batch), most_runs)
        runs = parts_of(count, run_rows)
        maps = card.xp.empty((k, runs, d + 1, d))
        build((groups, runs, k), updates, run_rows, maps)
        tile = Tile(d, max(WARP, power_of_two(parts_of(d, 2))), 1).loading(card.tuning.loads_in_flight)
        card.kernel("apply_maps", **tile.constants())((k,), maps, runs, d, thetas)
        return thetas

    def _step_tile(self) -> Tile:
        # A small batch spreads each row over more lanes, so that no team of them is left without a row.
        lanes = max(
            power_of_two(parts_of(self.d, 4)), min(power_of_two(self.d), THREADS // power_of_two(self.batch))
        )
        tile = Tile(self.d, min(THREADS, lanes), 1)
        return tile.loading(
            2 * self.card.tuning.loads_in_flight, min(8, power_of_two(parts_of(self.batch, tile.slots)))
        )

    def _step_blocks(self) -> int:
        """Each block reads its share of a batch and a part of θ from every block, so about √batch is best."""
        tiles = parts_of(self.batch, self._step_tile().rows)
        return min(tiles, math.isqrt(self.batch), 2 * self.card.processors)

    def _by_steps(self, updates: Array, count: int, thetas: Array, blocks: int) -> Array:
        kernel = self.card.kernel("sweep_steps", **self._step_tile().constants())
        buffers = [self.card.xp.empty((self.k, blocks, self.d)) for _ in range(2)]
        incoming, parts = thetas, 1
        for turn, span in enumerate(spans(0, count, count if blocks == 1 else self.batch)):
            kernel((blocks, self.k), updates, span.start, span.stop, incoming, parts, buffers[turn & 1])
            incoming, parts = buffers[turn & 1], blocks
        return incoming.sum(axis=1)


def _order_record(order: RowOrder, listed: Array | None) -> Array:
    """An `Order` of kernels/order.cuh."""
    if order.keys is not None:
        return record(
            _SHUFFLED if order.sampling == "shuffle" else _DRAWN, 0, order.m, order.window, *order.keys
        )
    kind, address = (_CYCLIC, 0) if listed is None else (_LISTED, listed.data.ptr)
    return record(kind, address, order.m, order.window, *[0] * KEY_COUNT)
