"""A frame's columns as the features that a scan made."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gdaccel.core.encoding import MISSING, Encoding, feature_names
from gdaccel.sources.frames import wrap
from gdaccel.sources.tables.frame import FrameTable
from gdaccel.sources.tables.reading import Field, read_batches


def with_indicators(data: Any, encoding: Encoding) -> Any:
    """The frame in its own library, with a column for each feature; NaN where a label is missing."""
    frame = wrap(data, "X")
    if not isinstance(frame, nw.DataFrame):
        return data
    plain = {name for name, dtype in frame.schema.items() if dtype.is_numeric() or dtype == nw.Boolean}
    if not any(term.levels for term in encoding) and set(feature_names(encoding)) <= plain:
        return data
    table, names = FrameTable(frame, "X"), frame.columns
    columns, coded = [], []
    for term in encoding:
        position = table.lookup(term.column)
        if position is not None and (term.levels or names[position] not in plain):
            coded.append(term)
            continue
        # The frame may hold a term's indicators already.
        for feature in term.features:
            if (position := table.lookup(feature)) is None:
                raise ValueError(f"X lacks the column {term.column!r}, which the model was fitted with")
            if names[position] != feature:
                columns.append(frame.get_column(names[position]).alias(feature))
    batches = list(read_batches([table], list(map(Field.of, coded)))) if coded else []
    for at, term in enumerate(coded):
        codes = np.concatenate([np.empty(0, np.int32), *(batch.columns[at] for batch in batches)])
        for code, name in enumerate(term.features, start=1):
            values = np.where(codes == MISSING, np.float32("nan"), codes == code) if term.levels else codes
            columns.append(nw.new_series(name, values, backend=frame.implementation))
    return frame.with_columns(*columns).to_native()
