"""The shapes of the Gram kernels that stage rows in shared memory (see kernels/staging.cuh)."""

from functools import cache
from typing import Any, NamedTuple

from gdaccel.backends.cupy.layout import LONGEST_SUM, THREADS, WARP, Tile, parts_of

FIXED_POINT = "long long"
_SUM_BYTES = {"float": 4, "double": 8, FIXED_POINT: 8}
_SHARED_BYTES, _HALF_OF_A_T4 = 48 << 10, 32 << 10  # of shared memory; every card gives a block the first
_TALLY_BYTES = 4 << 10
_LARGEST_SIDE = {4: 12, 8: 8}  # by the bytes of a sum; they then take over half of a thread's registers
_MOST_PATCHES, _FEW_PATCHES = 19, 8  # for a warp, with one block and with two on a multiprocessor
_FEWEST_INCOMING_REGISTERS, _MOST_INCOMING_REGISTERS = 16, 36
_HALF_OF_THE_REGISTERS = 128  # what a thread has if two blocks share a multiprocessor
_SPARE_REGISTERS = 26
_WARPS = THREADS // WARP


class Shape(NamedTuple):
    """What a variant depends on."""

    n: int
    k: int
    by_rows: bool
    itemsize: int
    target_itemsize: int
    weighted: bool

    @property
    def width(self) -> int:
        return 1 + self.n + self.k


class Plan(NamedTuple):
    tile_rows: int
    parts: int  # blocks that read the same rows
    outputs: int  # rows of partial sums from each such set of blocks
    constants: dict[str, Any]


@cache
def squares_plan(shape: Shape, real: str) -> Plan:
    """For kernels/gram_tiled.cu and gram_fixed.cu."""
    sum_bytes, is_fixed = _SUM_BYTES[real], real == FIXED_POINT

    def pairs(side: int) -> int:
        sets = parts_of(shape.width, side)
        return sets * (sets + 1) // 2

    def registers(side: int) -> int:
        return side * side * sum_bytes // 4 + 2 * side * (1 if is_fixed else sum_bytes // 4)

    def allows_two_blocks(side: int) -> bool:
        return registers(side) + _FEWEST_INCOMING_REGISTERS + _SPARE_REGISTERS <= _HALF_OF_THE_REGISTERS

    def cycles_per_row(side: int) -> float:
        parts = parts_of(pairs(side), THREADS)
        groups = THREADS // parts_of(pairs(side), parts)
        # In products. A small square waits for shared memory instead, and staging a value costs about 8.
        multiplying = side * (max(side + 2, 8) if real == "float" else max(side + 0.7, 5.5))
        cycles = parts * (multiplying / groups + 8 * shape.width / THREADS)
        # Of two blocks, one can load or store while the other multiplies; narrow rows need that most.
        return cycles * (1 if allows_two_blocks(side) else 1.15 if shape.width > 32 else 2)

    side = min(range(3, _LARGEST_SIDE[sum_bytes] + 1), key=cycles_per_row)
    sets, parts = parts_of(shape.width, side), parts_of(pairs(side), THREADS)
    pitch = (sets * side + (shape.weighted and not is_fixed)) | 1  # odd, against bank conflicts
    row_bytes = 4 * pitch + 8 * shape.weighted if is_fixed else sum_bytes * pitch
    posted_bytes = 8 * side * THREADS * (2 * parts_of(pairs(side), parts) <= THREADS)
    budget = _HALF_OF_A_T4 if allows_two_blocks(side) and shape.width < 128 else _SHARED_BYTES
    tile = _tile(shape, (_cell_bytes(shape, budget) - posted_bytes) // row_bytes, registers(side))
    constants = {
        "SIDE": side,
        "SETS": sets,
        "ROW_PITCH": pitch,
        "COLUMN_PITCH": 1,
        "CELLS": tile.rows * pitch,
    }
    constants["WEIGHT_COLUMN"] = sets * side
    return Plan(tile.rows, parts, 1, constants | _shared_constants(shape, real, tile, parts, registers(side)))


@cache
def tensor_plan(shape: Shape) -> Plan:
    """For kernels/gram_tensor.cu."""
    sets = parts_of(shape.width, 8)
    count = sum(range(sets, 0, -2))
    team = next((team for team in (1, 2, 4) if count <= team * _FEW_PATCHES), _WARPS)
    parts = parts_of(count, _WARPS * _MOST_PATCHES)
    patches, columns = parts_of(count, team * parts), 8 * sets + shape.weighted
    # Neighbouring threads store neighbouring cells, and a pitch of 4 mod 8 spreads a fragment over the banks.
    cells = _cell_bytes(shape, _SHARED_BYTES) // 8
    registers = 8 * patches + 16
    if shape.by_rows or cells < columns * (8 + 4):  # the other way leaves no room for 8 rows
        tile = _tile(shape, cells // (8 * sets + 4), registers)
        pitches, size = (8 * sets + 4, 1), tile.rows * (8 * sets + 4)
    else:
        tile = _tile(shape, cells // columns - 4, registers)
        pitches, size = (1, tile.rows + 4), columns * (tile.rows + 4)
    constants = {"SETS": sets, "TEAM": team, "PATCHES": patches, "WEIGHT_COLUMN": 8 * sets, "CELLS": size}
    constants["ROW_PITCH"], constants["COLUMN_PITCH"] = pitches
    shared = _shared_constants(shape, "double", tile, parts, registers)
    return Plan(tile.rows, parts, _WARPS // team, constants | shared)


def _cell_bytes(shape: Shape, budget: int) -> int:
    """The shared memory left beside the shifts and the tally."""
    return budget - 12 * (shape.width + WARP) - _TALLY_BYTES * shape.weighted


def _tile(shape: Shape, fitting_rows: int, registers: int) -> Tile:
    """The tallest that fits in shared memory, and in the registers that carry it there."""
    tile = _tile_of_height(shape, 1 << (fitting_rows.bit_length() - 1))
    free = _HALF_OF_THE_REGISTERS - _SPARE_REGISTERS - registers
    most = (
        min(free, _MOST_INCOMING_REGISTERS)
        if free >= _FEWEST_INCOMING_REGISTERS
        else _MOST_INCOMING_REGISTERS
    )
    while _incoming_registers(shape, tile) > most and tile.unroll * tile.columns > 4 and tile.rows > 8:
        tile = _tile_of_height(shape, tile.rows // 2)
    return tile


def _tile_of_height(shape: Shape, height: int) -> Tile:
    n = shape.n
    if shape.by_rows:
        # Sixteen lanes store with no bank conflict. More let a thread use one shift for up to four rows, and
        # fewer leave fewer threads idle.
        most, fewest = max(16, 4 * THREADS // height), max(4 if n > 6 else 1, THREADS // height)
        choices = [1 << power for power in range(8, -1, -1) if fewest <= 1 << power <= most]
        lanes = next((lanes for lanes in choices if parts_of(n, lanes) * lanes <= 1.15 * n), choices[-1])
    else:
        lanes = THREADS // min(height, WARP if n > 6 else THREADS)
    return Tile(n, lanes, height * lanes // THREADS, shape.by_rows)


def _incoming_registers(shape: Shape, tile: Tile) -> int:
    beside = parts_of(tile.rows, THREADS) * (shape.k * shape.target_itemsize + 8 * shape.weighted)
    return (tile.unroll * tile.columns * shape.itemsize + beside) // 4


def _shared_constants(shape: Shape, real: str, tile: Tile, parts: int, registers: int) -> dict[str, Any]:
    registers += _incoming_registers(shape, tile) + _SPARE_REGISTERS
    return {
        **tile.constants(),
        "Real": real,
        "TARGETS": shape.k,
        "PARTS": parts,
        "LONGEST_SUM": LONGEST_SUM[real],
        "BLOCKS_PER_SM": 2 if registers <= _HALF_OF_THE_REGISTERS else 1,
    }
