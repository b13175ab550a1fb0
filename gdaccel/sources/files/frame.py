"""A pandas, Polars or Arrow frame as a table."""

from collections.abc import Iterator, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import pyarrow as pa

from gdaccel.sources.files.table import Cells
from gdaccel.sources.files.typed import TypedTable


class FrameTable(TypedTable):
    """Only the columns that are used become Arrow arrays, and most of those share the frame's memory."""

    def __init__(self, frame: "nw.DataFrame[Any]", label: str) -> None:
        super().__init__([str(name) for name in frame.columns], len(frame))
        self.label, self._series = label, list(frame.iter_columns())
        self._columns: dict[int, pa.Array | pa.ChunkedArray] = {}

    def is_category(self, position: int) -> bool:
        return pa.types.is_dictionary(self._stored_type(position))

    def _stored_type(self, position: int) -> pa.DataType:
        return self._column(position).type

    def _stored_batches(self, positions: Sequence[int], rows: int) -> Iterator[Cells]:
        columns = pa.table([self._column(position) for position in positions], list(map(str, positions)))
        return (batch.columns for batch in columns.to_batches(rows) if len(batch))

    def _column(self, position: int) -> "pa.Array | pa.ChunkedArray":
        if position not in self._columns:
            self._columns[position] = _to_arrow(self._series[position])
        return self._columns[position]


def _to_arrow(series: Any) -> "pa.Array | pa.ChunkedArray":
    if not series.implementation.is_pandas():
        return series.to_native() if series.implementation.is_pyarrow() else series.to_arrow()
    native = series.to_native()
    try:
        if series.dtype not in (nw.Categorical, nw.Enum) or native.cat.categories.dtype.kind != "O":
            return pa.array(native, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        pass  # A column of Python objects may mix words with numbers.
    # A category may hold anything, such as the intervals of `pandas.cut`.
    texts = pa.array(native.astype("string"), from_pandas=True)
    return texts.dictionary_encode() if native.dtype == "category" else texts
