"""A frame's columns as the features that a scan made."""

from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse

from gdaccel.backends import get_backend
from gdaccel.backends.integers import LongColumns, kept_exact
from gdaccel.core.encoding import Encoding, feature_names, tidy
from gdaccel.core.rows import Array
from gdaccel.core.sparse import SparseMatrix
from gdaccel.inputs.arrays import read_argument
from gdaccel.inputs.frames import select_columns
from gdaccel.inputs.mapping import map_rows
from gdaccel.inputs.sparse import EncodedFrame
from gdaccel.sources.frames import wrap
from gdaccel.sources.indicators import is_mostly_indicators, term_widths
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


def sparsely_encoded(data: Any, encoding: Encoding) -> EncodedFrame | None:
    """`with_indicators` for many levels. None if the frame needs that: it has indicators or long integers."""
    frame = wrap(data, "X")
    if not (isinstance(frame, nw.DataFrame) and is_mostly_indicators(encoding)):
        return None
    table, labelled = scan(data), tuple(term for term in encoding if term.levels)
    if any(table.find_column(term.column) is None for term in labelled):
        return None
    numeric = tuple(term for term in encoding if not term.levels)
    numbers = np.empty((len(frame), 0))
    if numeric:
        chosen = select_columns(with_indicators(data, numeric), feature_names(numeric), "X")
        numbers = kept_exact(get_backend("numpy"), read_argument(chosen, "X").values)
        if isinstance(numbers, LongColumns):
            return None
    blocks = [_with_every_row(*block) for block in table.encoded_as(labelled).feature_blocks()]
    indicators = sparse.vstack([sparse.csr_array((0, sum(term_widths(labelled)))), *blocks])
    joined = sparse.hstack([sparse.csr_array(np.asarray(numbers[:], np.float64)), indicators], format="csr")
    is_indicator = np.repeat([bool(term.levels) for term in encoding], term_widths(encoding))
    places = np.argsort(is_indicator, kind="stable").astype(joined.indices.dtype)
    features = SparseMatrix(joined.data, places[joined.indices], joined.indptr, len(places))
    return EncodedFrame(data, features, feature_names(encoding))


def _with_every_row(X: Array, complete: Array | None) -> sparse.csr_array:
    """A row that lacks a label has a NaN for its first indicator."""
    block = X.to_scipy() if isinstance(X, SparseMatrix) else sparse.csr_array(X)
    if complete is None:
        return block
    missing = sparse.csr_array(([np.nan], [0], [0, 1]), (1, X.shape[1]))
    return sparse.vstack([block, missing], format="csr")[np.where(complete, complete.cumsum() - 1, len(X))]
