"""Rows in a nameless temporary file, for solvers that visit them in random order.

CSV and compressed data can be read only from the start, and a sorted file's blocks are each unlike the whole.
"""

import tempfile
import weakref
from collections.abc import Iterator

import numpy as np

from gdaccel.backends.integers import LongColumns
from gdaccel.core.rows import Array, Integers, Rows, spans
from gdaccel.core.sparse import SparseMatrix
from gdaccel.sources.indicators import entries_of, equal_rows

# A mixed block is made of this many runs of rows, from all over the file.
_RUNS_PER_BLOCK = 64


class Spool:
    """Takes blocks of one size, but for the last, and gives back blocks of that size."""

    def __init__(self, blocks: Iterator[Rows]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._rows = 0
        for block in blocks:
            if not self._rows:
                self._block_rows, self._features, named = block.size, block.X.shape[1], _fields(block)
                self._record = np.dtype([(name, _row_type(part)) for name, part in named.items()], align=True)
            self._write(block)
            self._rows += block.size
        self._run_rows = max(1, self._block_rows // _RUNS_PER_BLOCK)

    def blocks(self) -> Iterator[Rows]:
        for span in spans(0, self._rows, self._block_rows):
            yield self._read(np.array([span.start]), self._block_rows)

    def mixed_blocks(self, rng: np.random.Generator) -> Iterator[Rows]:
        starts = rng.permutation(-(-self._rows // self._run_rows)) * self._run_rows
        for span in spans(0, len(starts), _RUNS_PER_BLOCK):
            yield self._read(starts[span], self._run_rows)

    def _write(self, block: Rows) -> None:
        records = np.zeros(block.size, self._record)
        for name, part in _fields(block).items():
            records[name] = np.rec.fromarrays(part.columns) if isinstance(part, LongColumns) else part
        try:
            self._file.write(records.view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise OSError(
                f"shuffling needs a copy of the rows in {tempfile.gettempdir()}: {error.strerror}. "
                'Set TMPDIR to a larger disk, or use the "normal" or "batch" solver.'
            ) from None

    def _read(self, starts: Integers, length: int) -> Rows:
        records, filled = np.empty(len(starts) * length, self._record), 0
        for start in starts.tolist():
            self._file.seek(start * self._record.itemsize)
            filled += (
                self._file.readinto(records[filled : filled + length].view(np.uint8).data) // records.itemsize
            )
        parts = {name: _matrix(records[name][:filled]) for name in self._record.names or ()}
        if "columns" in parts:
            parts["X"] = equal_rows(parts["X"], parts.pop("columns"), self._features)
        return Rows(**parts)


def _fields(block: Rows) -> dict[str, Array]:
    """Arrays with a row for each of the block's. A sparse X must have rows of equal length."""
    fields = {name: part for name, part in block._asdict().items() if part is not None}
    if isinstance(block.X, SparseMatrix):
        fields["X"], fields["columns"] = entries_of(block.X)
    return fields


def _row_type(part: Array) -> np.dtype:
    """Long integers keep their own type, in a field for each column."""
    if isinstance(part, LongColumns):
        return np.dtype([("", column.dtype) for column in part.columns], align=True)
    return np.dtype((part.dtype, part.shape[1:]))


def _matrix(values: Array) -> Array:
    return LongColumns([values[name] for name in values.dtype.names]) if values.dtype.names else values
