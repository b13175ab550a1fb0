"""A frame's columns as the features that a scan made."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from gdaccel.core.encoding import Encoding, feature_names, tidy
from gdaccel.inputs.mapping import map_rows
from gdaccel.sources.frames import wrap
from gdaccel.sources.tables.scan import scan


def with_indicators(data: Any, encoding: Encoding) -> Any:
    """The frame in its own library, with a column for each feature; NaN where a label is missing."""
    frame = wrap(data, "X")
    if not isinstance(frame, nw.DataFrame):
        return data
    plain = {name for name, dtype in frame.schema.items() if dtype.is_numeric() or dtype == nw.Boolean}
    if all(term.levels is None and term.column in plain for term in encoding):
        return data
    table, columns, encoded = scan(data), [], []
    own_names = {tidy(str(name)) or f"column{number}": name for number, name in enumerate(frame.columns, 1)}
    for term in encoding:
        name = table.find_column(term.column)
        in_list = (
            name is None and term.column.endswith("]") and table.find_column(term.column.rpartition("[")[0])
        )
        if in_list or (name is not None and (term.levels or own_names[name] not in plain)):
            encoded.append(term)
            continue
        # The frame may hold a term's indicators already.
        for feature in term.features:
            if (name := table.find_column(feature)) is None:
                raise ValueError(f"X lacks the column {term.column!r}, which the model was fitted with")
            if own_names[name] != feature:
                columns.append(frame.get_column(own_names[name]).alias(feature))
    if features := feature_names(tuple(encoded)):
        values = map_rows(lambda _, X: np.asarray(X), table.encoded_as(tuple(encoded)), (len(features),))
        made = zip(features, values.T, strict=True)
        columns += [nw.new_series(name, column, backend=frame.implementation) for name, column in made]
    return frame.with_columns(*columns).to_native()
