"""A pandas, Polars or Arrow frame as a table."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from gdaccel.sources.tables.formats.arrow_types import describe, simplified
from gdaccel.sources.tables.formats.table import EMPTY, Cells, Column, ReadOptions, Table


class FrameTable(Table):
    """Only the columns that are used become Arrow arrays, and most of those share the frame's memory."""

    def __init__(self, frame: Any, options: ReadOptions) -> None:
        super().__init__("the frame", None, options)
        self._name_columns([str(name) for name in frame.columns])
        self.rows, self._series = len(frame), list(frame.iter_columns())
        self.frame = frame.to_native()
        self._columns: dict[int, pa.Array | pa.ChunkedArray] = {}

    def _stored_column(self, position: int) -> Column:
        cells = self._cells(position)
        column = describe(pa.field("", cells.type), pa.types.is_dictionary(cells.type))
        return column._replace(kind=EMPTY) if cells.null_count == self.rows else column

    def _stored_batches(self, positions: Sequence[int], numbers: set[int], rows: int) -> Iterator[Cells]:
        columns = pa.table(list(map(self._cells, positions)), list(map(str, positions)))
        return (list(map(simplified, batch.columns)) for batch in columns.to_batches(rows) if len(batch))

    def _cells(self, position: int) -> "pa.Array | pa.ChunkedArray":
        if position not in self._columns:
            self._columns[position] = _to_arrow(self._series[position])
        return self._columns[position]


def _to_arrow(series: Any) -> "pa.Array | pa.ChunkedArray":
    if series.dtype in (nw.Int128, nw.UInt128):
        series = series.cast(nw.Float64)
    if not series.implementation.is_pandas():
        return series.to_native() if series.implementation.is_pyarrow() else series.to_arrow()
    native = series.to_native()
    if native.dtype.kind == "c":
        raise TypeError(f"column {native.name!r} is complex, and gdaccel fits real numbers only")
    if native.dtype == "category" and native.cat.categories.dtype.kind == "O":
        # Its values may be anything, such as the intervals of `pandas.cut`.
        return pa.array(native.astype("string"), from_pandas=True).dictionary_encode()
    with suppress(TypeError, OverflowError, pa.ArrowException):
        return pa.array(native, from_pandas=True)
    # Arrow takes no sparse column, nor one of Python objects of several types.
    with suppress(TypeError, ValueError):
        return pa.array(native.to_numpy(float, na_value=float("nan")))
    return pa.array(native.astype("string"), from_pandas=True)
