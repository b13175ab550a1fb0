"""A frame's columns as the features that a scan made."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.sources.tables.blocks import feature_blocks
from gdaccel.sources.tables.formats.frame import open_frame
from gdaccel.sources.tables.formats.table import ReadOptions


def with_indicators(data: Any, encoding: Encoding) -> Any:
    """The frame in its own library, with a column for each feature; NaN where a label is missing."""
    if (table := open_frame(data, "X", ReadOptions())) is None:
        return data
    frame, names = table.frame, table.frame.columns
    plain = {name for name, dtype in frame.schema.items() if dtype.is_numeric() or dtype == nw.Boolean}
    columns, encoded = [], []
    for term in encoding:
        position = table.lookup(term.column)
        if table.element(term.column) or (
            position is not None and (term.levels or names[position] not in plain)
        ):
            encoded.append(term)
            continue
        # The frame may hold a term's indicators already.
        for feature in term.features:
            if (position := table.lookup(feature)) is None:
                raise ValueError(f"X lacks the column {term.column!r}, which the model was fitted with")
            if names[position] != feature:
                columns.append(frame.get_column(names[position]).alias(feature))
    if features := feature_names(tuple(encoded)):
        values, start = np.empty((len(features), len(frame))), 0
        for block in feature_blocks([table], tuple(encoded)):
            values[:, start : (start := start + len(block))] = block.T
        made = zip(features, values, strict=True)
        columns += [nw.new_series(name, column, backend=frame.implementation) for name, column in made]
    return frame.with_columns(*columns).to_native() if columns else data
