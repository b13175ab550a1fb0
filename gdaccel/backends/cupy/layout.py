"""How arrays are described to kernels, and how a block's threads share out a tile (see kernels/tile.cuh)."""

from typing import Any, NamedTuple

from gdaccel.backends.cupy.card import Card, Kernel, record
from gdaccel.backends.host import is_row_major
from gdaccel.core.rows import Array, Rows

THREADS = 256
WARP = 32
MOST_FUSED_COLUMNS = 2048  # the shift and θ must fit in 48 KB of shared memory
# Terms in a running sum before it joins a total, which bounds its rounding, or in fixed point its size.
LONGEST_SUM = {"double": 4096, "float": 1024, "long long": 2040}
_LONGEST_STREAMED_SUM = 512  # shorter, since there it costs only more blocks
# Rows in one cuBLAS product, which may add them all up in a single running sum.
LONGEST_PRODUCT = 1 << 16
_REGISTERS_PER_SM, _MOST_THREADS_PER_SM = 65536, 1024  # on every card from sm_75 on, at least
_INDEX_REGISTERS = 24
_PANEL_ROWS, _PANEL_COLUMNS = 64, 32


def parts_of(total: int, size: int) -> int:
    return -(-total // size)


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


class Tile(NamedTuple):
    n: int
    lanes: int
    unroll: int
    by_rows: bool = True
    threads: int = THREADS

    @property
    def columns(self) -> int:
        return parts_of(self.n, self.lanes)

    @property
    def slots(self) -> int:
        return self.threads // self.lanes

    @property
    def rows(self) -> int:
        return self.slots * self.unroll

    def constants(self) -> dict[str, Any]:
        return {
            "THREADS": self.threads,
            "LANES": self.lanes,
            "COLUMNS": self.columns,
            "UNROLL": self.unroll,
            "BY_ROWS": self.by_rows,
        }

    def streaming_constants(self, state_registers: int, value_registers: int = 2) -> dict[str, Any]:
        """With an occupancy to compile for; given none, the compiler delays loads to save registers."""
        registers = _INDEX_REGISTERS + state_registers + self.unroll * (self.columns + 2) * value_registers
        blocks = _REGISTERS_PER_SM // (self.threads * registers)
        return {
            **self.constants(),
            "BLOCKS_PER_SM": max(1, min(blocks, _MOST_THREADS_PER_SM // self.threads)),
        }

    def loading(self, values: int, most_rows: int = 8) -> "Tile":
        """With about this many values for each thread."""
        return self._replace(unroll=max(1, min(values // self.columns, most_rows)))

    def blocks(self, kernel: Kernel, m: int, targets: int = 1) -> int:
        """Whole waves of blocks for each target, and enough of them to keep every thread's sums short."""
        wave = max(1, kernel.resident_blocks // targets)
        return min(parts_of(m, self.rows), wave * parts_of(m, wave * self.slots * _LONGEST_STREAMED_SUM))


def streaming_tile(card: Card, X: Array, *, doubled: bool = False) -> Tile:
    """The tile for a pass that is bound by reading X."""
    n, by_rows, tuning = X.shape[1], is_row_major(X), card.tuning
    if card.slow_float64 and X.itemsize == 4 and not doubled:
        # The fewer lanes share a row, the less float64 work goes into adding up their shares.
        lanes = power_of_two(parts_of(n, tuning.slow_float64_lane_columns))
        if by_rows or lanes <= WARP:
            lanes = max(lanes, 2) if by_rows and n > 8 else lanes  # or each load would touch 32 cache lines
            tile = Tile(n, lanes, 1, by_rows).loading(tuning.loads_in_flight)
            return (
                tile._replace(unroll=2) if by_rows and tile.unroll < 4 and lanes > 1 else tile
            )  # to take turns
    lanes, threads = power_of_two(parts_of(n, 8)), THREADS
    if by_rows and n <= WARP * tuning.lane_columns:
        lanes = power_of_two(parts_of(n, tuning.lane_columns))
    elif not by_rows and lanes > WARP and not doubled:
        # A column should be read eight rows at a time, to use all of a 32-byte sector.
        lanes = power_of_two(parts_of(n, 16))
        threads = THREADS if lanes == WARP else 2 * THREADS
    return Tile(n, lanes, 1, by_rows, threads).loading(4 if doubled else tuning.loads_in_flight)


def c_type(array: Array) -> str:
    return "float" if array.itemsize == 4 else "double"


def row_types(rows: Rows) -> dict[str, Any]:
    """The constants that kernels/rows.cuh needs."""
    weight = "float" if rows.w is None else c_type(rows.w)
    return {
        "Feature": c_type(rows.X),
        "Target": c_type(rows.Y),
        "Weight": weight,
        "WEIGHTED": rows.w is not None,
    }


def panel_constants(rows: Rows) -> dict[str, Any]:
    """The constants that kernels/panel.cuh needs."""
    shape = {"THREADS": THREADS, "PANEL_ROWS": _PANEL_ROWS, "PANEL_COLUMNS": _PANEL_COLUMNS}
    return {**shape, "BY_ROWS": is_row_major(rows.X), **row_types(rows)}


def panel_grid(count: int, width: int) -> tuple[int, int]:
    return parts_of(count, _PANEL_ROWS), parts_of(width, _PANEL_COLUMNS)


def matrix_fields(array: Array | None) -> tuple[int, int, int]:
    """A `Matrix` of kernels/common.cuh; a vector is one column."""
    if array is None:
        return 0, 0, 0
    strides = (*array.strides, 0)
    return array.data.ptr, strides[0] // array.itemsize, strides[1] // array.itemsize


def rows_record(rows: Rows) -> Any:
    """A `Rows` of kernels/rows.cuh. It holds bare addresses: keep the arrays alive until the launch."""
    return record(
        *matrix_fields(rows.X), *matrix_fields(rows.Y), *matrix_fields(rows.w), *rows.X.shape, rows.Y.shape[1]
    )
