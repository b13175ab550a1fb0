"""The batched passes as CUDA kernels, with a thread for each summary. One build serves every width."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from gdaccel.backends.batched.passes import Move, PortablePasses
from gdaccel.backends.cupy.card import Card
from gdaccel.backends.cupy.checks import Checks, FaultyKernelError, Probe, are_close
from gdaccel.backends.cupy.layout import parts_of, row_types, rows_record
from gdaccel.backends.cupy.transfer import Transfer
from gdaccel.core.batched import Eliminated, Elimination, Runs, Table, eliminated_size, summary_size
from gdaccel.core.rows import Array, Integers, Rows

# Small blocks spread a few thousand summaries over all the multiprocessors.
_THREADS = 64
_RUNS_PER_PROCESSOR = 256
_PROBE_FEATURES, _PROBE_RUNS, _PROBE_STEPS = 3, _THREADS + 5, 6


class CudaPasses(PortablePasses):
    """Each kernel runs once it has matched its portable definition, which runs in its place otherwise."""

    def __init__(
        self, card: Card, checks: Checks, transfer: Transfer, to_device: Move, features: int
    ) -> None:
        super().__init__(card.xp, to_device, lambda array: array.get(), features)
        self._card, self._checks, self._transfer = card, checks, transfer
        self._kernels = _Kernels(card, transfer, features)
        self.lanes, self.batch_bytes = _RUNS_PER_PROCESSOR * card.processors, 4 * card.tuning.panel_values

    def empty(self, count: int) -> Table:
        with self._card.selected():
            return super().empty(count)

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        with self._card.selected():
            rows, runs = self._on_card(rows, runs)
            with suppress(FaultyKernelError):
                self._require("summaries_extend", _extending_agrees, rows)
                return self._kernels.extend(table, slots, rows, runs)
            return super().extend(table, slots, rows, runs)

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        with self._card.selected():
            rows, runs = self._on_card(rows, runs)
            with suppress(FaultyKernelError):
                self._require("summaries_extend", _extending_agrees, rows)
                return self._kernels.trace(seeds, slots, rows, runs, steps)
            return super().trace(seeds, slots, rows, runs, steps)

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        with self._card.selected():
            with suppress(FaultyKernelError):
                self._require("summaries_merge", _merging_agrees)
                return self._kernels.merge(table, slots, other, other_slots)
            return super().merge(table, slots, other, other_slots)

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated:
        with self._card.selected():
            with suppress(FaultyKernelError):
                self._require("summaries_eliminate", _eliminating_agrees)
                return self._kernels.eliminate(table, slots, how)
            return super().eliminate(table, slots, how)

    def _on_card(self, rows: Rows, runs: Runs) -> tuple[Rows, Runs]:
        rows, runs = self.localised(rows, runs)
        return rows.map(self._transfer.whole), runs

    def _require(self, kernel: str, agrees: Callable[["_Trial"], bool], rows: Rows | None = None) -> None:
        variant = None if rows is None else tuple(row_types(rows).values())
        self._checks.require(kernel, variant, lambda: agrees(_Trial(self._card, self._transfer, rows)))


class _Kernels:
    """The launches, for rows that are on the card and are all of the runs' span."""

    def __init__(self, card: Card, transfer: Transfer, features: int) -> None:
        self._card, self._transfer, self._empty = card, transfer, card.xp.empty
        self._features, self._width, self._size = features, features + 2, summary_size(features)

    def extend(self, table: Table, slots: Integers, rows: Rows, runs: Runs) -> Table:
        return self._advance(table, slots, rows, runs, table, 0)

    def trace(self, seeds: Table, slots: Integers, rows: Rows, runs: Runs, steps: int) -> Table:
        return self._advance(seeds, slots, rows, runs, self._empty((self._size, steps * len(slots))), steps)

    def merge(self, table: Table, slots: Integers, other: Table, other_slots: Integers) -> Table:
        if count := len(slots):
            plan, work = self._plan(slots, other_slots), self._empty((2 * self._width, count))
            tables = table, table.shape[1], other, other.shape[1]
            self._launch("summaries_merge", {}, count, plan, count, self._width, *tables, work)
        return table

    def eliminate(self, table: Table, slots: Integers, how: Elimination) -> Eliminated:
        count, settings = len(slots), (self._card.placed(how.floors), float(how.l2), int(how.centred))
        work = self._empty((self._size + 2 * self._width, count))
        out = self._empty((eliminated_size(self._features), count))
        chosen = self._plan(slots), count, self._width, table, table.shape[1]
        self._launch("summaries_eliminate", {}, count, *chosen, *settings, work, out)
        return Eliminated.split(out.get(), self._features)

    def _advance(
        self, table: Table, slots: Integers, rows: Rows, runs: Runs, out: Table, steps: int
    ) -> Table:
        count, is_ordered = len(slots), runs.order is not None
        order = self._transfer.upload(np.zeros(1) if runs.order is None else runs.order, np.int32)
        plan = self._plan(slots, runs.starts, runs.counts), count, order, int(is_ordered), runs.step
        tables = table, table.shape[1], out, steps, self._empty((2 * self._width, count))
        self._launch(
            "summaries_extend", row_types(rows), count, rows_record(rows), self._width, *plan, *tables
        )
        return out

    def _plan(self, *parts: Integers) -> Array:
        return self._transfer.upload(np.concatenate(parts), np.int64)

    def _launch(self, name: str, constants: dict[str, Any], count: int, *arguments: Any) -> None:
        self._card.kernel(name, THREADS=_THREADS, **constants)((parts_of(count, _THREADS),), *arguments)


class _Trial:
    """Seeded rows and their summaries, for the kernels and for the portable passes on the host."""

    def __init__(self, card: Card, transfer: Transfer, like: Rows | None) -> None:
        n, m, self.slots = _PROBE_FEATURES, _PROBE_RUNS * _PROBE_STEPS, np.arange(_PROBE_RUNS)
        like = like or Rows(np.empty((1, 1)), np.empty((1, 1)))
        self.probe = Probe(card, like._replace(X=np.empty((1, n), like.X.dtype)), size=m)
        self.fused, self.portable = _Kernels(card, transfer, n), PortablePasses(np, np.asarray, np.asarray, n)
        self.runs = Runs(slice(0, m), self.slots * _PROBE_STEPS, np.full(_PROBE_RUNS, _PROBE_STEPS))
        self._placed = card.placed

    def tables(self) -> tuple[Table, Table]:
        """The same summaries, on the card and on the host."""
        table = self.portable.extend(self.portable.empty(_PROBE_RUNS), self.slots, self.probe.host, self.runs)
        return self._placed(table), table


def _extending_agrees(trial: _Trial) -> bool:
    probe, slots, (placed, table) = trial.probe, trial.slots[::-1], trial.tables()
    shuffled = trial.runs._replace(
        counts=trial.slots % _PROBE_STEPS, order=probe.rng.permutation(probe.host.size)
    )
    backwards = shuffled._replace(starts=shuffled.starts + _PROBE_STEPS - 1, order=None, step=-1)
    placed = trial.fused.extend(placed, slots, probe.rows, shuffled)
    table = trial.portable.extend(table, slots, probe.host, shuffled)
    return _are_same(
        trial.fused.trace(placed, slots, probe.rows, backwards, _PROBE_STEPS),
        trial.portable.trace(table, slots, probe.host, backwards, _PROBE_STEPS),
    )


def _merging_agrees(trial: _Trial) -> bool:
    own, others, slots = trial.tables(), trial.tables(), trial.slots
    return _are_same(
        trial.fused.merge(own[0], slots, others[0], slots[::-1]),
        trial.portable.merge(own[1], slots, others[1], slots[::-1]),
    )


def _eliminating_agrees(trial: _Trial) -> bool:
    # These floors are so high that some features are skipped.
    floors, (placed, table) = np.full((2, _PROBE_FEATURES + 2), 0.2), trial.tables()
    return all(
        are_close(
            [np.concatenate(trial.fused.eliminate(placed, trial.slots, how))],
            [np.concatenate(trial.portable.eliminate(table, trial.slots, how))],
        )
        for how in (Elimination(floors, 0.0, True), Elimination(floors, 0.5, False))
    )


def _are_same(placed: Table, table: Table) -> bool:
    """To doubled precision, which a compiler that reorders sums would lose."""
    error, count = placed.get() - table, len(table) // 2 - 1
    return bool(abs(error[:count] + error[count:-2]).max() < 1e-24 and not error[-2:].any())
