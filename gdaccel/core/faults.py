"""Words the error once a pass's sums have shown that something is wrong with the data."""

from typing import NoReturn

import numpy as np

from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Floats, Rows
from gdaccel.core.sparse import SparseMatrix

# Squares of values beyond these leave float64's range.
LARGEST_MAGNITUDE = 1e140
SMALLEST_MAGNITUDE = 1e-140
_SCAN_VALUES = 1 << 20


class TinyColumnError(ValueError):
    """A column is too small to square. A part of the rows may be so when the whole is not."""


def check_sums(source: Source, tally: Floats, *sums: Floats) -> None:
    """Raises ValueError unless a pass's results show finite data with usable weights."""
    weight, positive, negative = tally
    if negative or not (weight < np.inf and all(np.isfinite(part).all() for part in sums)):
        check_values(source)
        raise ValueError(
            "sums of squares overflow float64: rescale the data so that values, weights and theta "
            f"stay within ±{LARGEST_MAGNITUDE:g}"
        )
    if not positive:
        raise ValueError("sample_weight is zero for every row; at least one weight must be positive")


def check_values(source: Source) -> None:
    """Reads the rows again, and raises ValueError for the first NaN, infinity or negative weight."""
    schema = source.schema

    def scan(backend: Backend, rows: Rows, first: int) -> int:
        width = rows.X.row_length + rows.Y.shape[1] if isinstance(rows.X, SparseMatrix) else rows.width
        for block in rows.blocks(max(1, int(_SCAN_VALUES / width))):
            _check_block(block.map(backend.to_host), first, schema)
            first += block.size
        return first

    source.fold(scan, 0)


def refuse_tiny_column(schema: Schema, column: int) -> NoReturn:
    """`column` counts through the features, then the targets."""
    name = f"X, column {_column_name(schema, column)}," if column < schema.features else "y"
    raise TinyColumnError(
        f"{name} is smaller than {SMALLEST_MAGNITUDE:g} throughout, so its squares vanish; rescale it"
    )


def _column_name(schema: Schema, column: int) -> str:
    return repr(schema.feature_names[column]) if schema.feature_names else str(column)


def _check_block(block: Rows, first: int, schema: Schema) -> None:
    for name, values in (("X", block.X), ("y", block.Y), ("sample_weight", block.w)):
        if values is None:
            continue
        skipped = 0
        if isinstance(values, SparseMatrix):
            faulty = values.row_numbers()[~np.isfinite(values.data)]
            skipped = int(faulty[0]) if len(faulty) else 0
            values = values[skipped : skipped + min(1, len(faulty))].toarray()
        bad = ~np.isfinite(values) | (values < 0) if values.ndim == 1 else ~np.isfinite(values)
        if not bad.any():
            continue
        where = np.unravel_index(np.argmax(bad), bad.shape)
        value, place = values[where], f"row {first + skipped + where[0]}"
        if name == "X":
            place += f", column {_column_name(schema, int(where[1]))}"
        elif name == "y" and not schema.flat_target:
            place += f", column {where[1]}"
        what = (
            "a missing value (NaN)"
            if np.isnan(value)
            else "an infinity"
            if np.isinf(value)
            else "a negative weight"
        )
        raise ValueError(f"{name} has {what} in {place} (counting from 0)")
