"""pandas, Polars and Arrow data behind one interface, that of Narwhals."""

from typing import Any

import narwhals.stable.v2 as nw


def wrap(data: Any, argument: str) -> "nw.DataFrame[Any] | nw.Series[Any] | None":
    if type(data).__module__.startswith("pyarrow"):
        import pyarrow as pa

        # Narwhals takes only the chunked forms.
        if isinstance(data, pa.Array | pa.RecordBatch):
            data = pa.chunked_array([data]) if isinstance(data, pa.Array) else pa.Table.from_batches([data])
    try:
        table = nw.from_native(data, allow_series=True, pass_through=True)
    except nw.exceptions.DuplicateError as error:
        raise ValueError(f"{argument} has repeated column names. {error}") from None
    if isinstance(table, nw.LazyFrame):
        raise TypeError(f"{argument} is a lazy frame; collect it first")
    return table if isinstance(table, nw.DataFrame | nw.Series) else None
