"""pandas, Polars and Arrow data, read through Narwhals without copying numeric columns."""

from collections.abc import Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gdaccel.backends.integers import is_blurred, is_long
from gdaccel.core.rows import Array, Columns, Floats
from gdaccel.inputs.sparse import read_sparse
from gdaccel.inputs.whole_numbers import unrounded_column
from gdaccel.sources.frames import wrap

_ZEROS = ("0", "0.0", "False")  # as text, since pandas' NA cannot be compared
_TOO_WIDE = (nw.Int128, nw.UInt128)  # for NumPy
# A column this short is copied sooner than it is taken out of its frame.
_MOST_COPIED_ROWS = 4096


def read_frame(data: Any, argument: str) -> tuple[Array, tuple[str, ...] | None] | None:
    """A frame's or series' values and column names; None if `data` is neither. Missing reads as NaN."""
    table = wrap(data, argument)
    if table is None:
        return None
    if isinstance(table, nw.Series):
        if table.implementation.is_pandas() and _is_sparse(data.dtype):
            return read_frame(_densified(data), argument)
        return _values(table, argument), None
    names = tuple(map(str, table.columns))
    if not names:
        return np.empty((len(table), 0)), names
    is_short, dtypes = (
        len(table) <= _MOST_COPIED_ROWS,
        set(data.dtypes) if table.implementation.is_pandas() else set(),
    )
    if any(map(_is_sparse, dtypes)):
        matrix = sparse_matrix_of(data) if argument == "X" else None
        if matrix is not None:
            return read_sparse(matrix, argument), names
        return read_frame(data.apply(_densified), argument)
    if len(dtypes) == 1:
        dtype = dtypes.pop()
        # One NumPy dtype usually means one block, and the first and last columns show whether it does.
        if isinstance(dtype, np.dtype) and dtype.kind in "biuf" and (is_short or _is_one_block(data)):
            return data.to_numpy(), names
    schema = table.schema
    is_uniform = set(map(type, schema.values())) in ({nw.Float64}, {nw.Float32})
    if is_uniform and is_short and table.implementation.is_polars():
        return data.to_numpy(), names
    columns = [_column(table, name, dtype, argument) for name, dtype in schema.items()]
    return (Columns(columns) if len(columns) > 1 else columns[0][:, None]), names


def sparse_matrix_of(data: Any) -> sparse.csc_array | None:
    """Of a pandas frame with sparse columns. None for anything else, or if floats would blur its integers."""
    if not (hasattr(data, "iloc") and hasattr(data, "columns") and any(map(_is_sparse, set(data.dtypes)))):
        return None
    rows, values = [], []
    for name, column in data.items():
        if (
            _is_sparse(column.dtype)
            and column.dtype.kind in "biuf"
            and str(column.dtype.fill_value) in _ZEROS
        ):
            rows.append(column.array.sp_index.indices)
            values.append(column.array.sp_values)
        else:
            dense = _values(wrap(_densified(column), "X"), f"X, column {name!r},")
            rows.append(np.flatnonzero(dense))
            values.append(dense[rows[-1]])
    if any(is_long(each.dtype) and len(each) and is_blurred(each.min(), each.max()) for each in values):
        return None
    starts = np.cumsum([0, *map(len, rows)])
    return sparse.csc_array((np.concatenate(values), np.concatenate(rows), starts), data.shape)


def _is_sparse(dtype: Any) -> bool:
    return hasattr(dtype, "fill_value")


def _densified(column: Any) -> Any:
    return column.sparse.to_dense() if _is_sparse(column.dtype) else column


def select_columns(data: Any, names: Sequence[str], argument: str) -> Any:
    """A frame's columns in this order; anything else, unchanged."""
    table = wrap(data, argument)
    if not isinstance(table, nw.DataFrame):
        return data
    present = {str(name): position for position, name in enumerate(table.columns)}
    if missing := [name for name in names if name not in present]:
        raise ValueError(f"{argument} lacks the column {missing[0]!r}, which the model was fitted with")
    return data if list(present) == list(names) else table[:, [present[name] for name in names]].to_native()


def like_frame(values: Floats, data: Any, names: Sequence[str] = ()) -> Any:
    """Values for the rows of `data`, in its library and with its index; None if it is no frame."""
    table = wrap(data, "X")
    if table is None:
        return None
    if values.ndim == 1:
        result = nw.new_series("prediction", values, backend=table.implementation).to_native()
    else:
        names = names or [f"prediction_{j}" for j in range(values.shape[1])]
        columns = dict(zip(names, values.reshape(len(values), len(names)).T, strict=True))
        result = nw.from_dict(columns, backend=table.implementation).to_native()
    if table.implementation.is_pandas_like():
        result.index = data.index
    return result


def _is_one_block(frame: Any) -> bool:
    first, last = frame.iloc[:, 0].to_numpy(), frame.iloc[:, -1].to_numpy()
    return first.base is not None and first.base is last.base


def _column(table: "nw.DataFrame[Any]", name: str, dtype: Any, argument: str) -> NDArray[Any]:
    # Wrapping a column takes longer than fitting a short one.
    if dtype.is_float() or (dtype.is_integer() and not isinstance(dtype, _TOO_WIDE)):
        values = table.to_native()[name].to_numpy()
        if values.dtype.kind in "iuf":
            return np.asarray(values)
    return _values(table.get_column(name), f"{argument}, column {name!r},")


def _values(series: Any, label: str) -> NDArray[Any]:
    dtype = series.dtype
    if not (dtype.is_numeric() or dtype == nw.Boolean):
        dtype = (
            series.to_native().dtype if dtype == nw.Unknown and series.implementation.is_pandas() else dtype
        )
        raise TypeError(
            f"{label} holds {dtype} values; convert or encode them as numbers, "
            "or pass gd.scan(frame, target=...), which turns text into indicators and lists into features"
        )
    if dtype.is_decimal() or dtype in _TOO_WIDE:
        return unrounded_column(series.cast(nw.Float64).to_numpy(), series.to_list, label)
    if dtype not in (nw.Float32, nw.Float64) and series.null_count():
        series = series.cast(nw.Float64)
    values = series.to_numpy()
    return values if values.dtype.kind in "biuf" else series.cast(nw.Float64).to_numpy()
