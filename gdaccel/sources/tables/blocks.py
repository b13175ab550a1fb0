"""From columns of numbers and level codes to blocks of features."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.rows import Array, Floats, spans
from gdaccel.sources.tables.batches import Field, block_rows, read_batches
from gdaccel.sources.tables.formats.table import Table


def features_of(pieces: Sequence[Sequence[Array]], encoding: Encoding, width: int, dtype: type) -> Array:
    """The rows of the pieces, each a column for every term: numbers as they are, and codes as indicators."""
    X, at = np.empty((sum(len(piece[0]) for piece in pieces), width), dtype, order="F"), 0
    for term, parts in zip(encoding, zip(*pieces, strict=True), strict=False):
        if term.levels is None:
            np.concatenate(parts, out=X[:, at], casting="unsafe")
        elif len(term.levels) == 1:
            X[:, at] = 1
        else:
            codes = np.concatenate(parts)
            X[:, at : at + len(term.levels) - 1] = 0
            rows = np.flatnonzero(codes > 0)
            X[rows, at - 1 + codes[rows]] = 1
        at += max(1, len(term.levels or ()) - 1)
    return X


def feature_blocks(tables: Sequence[Table], encoding: Encoding) -> Iterator[Floats]:
    """Every row, in order. One with a missing value is NaN throughout."""
    width = len(feature_names(encoding))
    for table in tables:
        for term in encoding:
            table.locate(term.column)
    for batch in read_batches(tables, list(map(Field.of, encoding))):
        for span in spans(0, len(batch.columns[0]), block_rows(width)):
            X = features_of([[column[span] for column in batch.columns]], encoding, width, np.float64)
            if batch.complete is not None:
                X[~batch.complete[span]] = np.nan
            yield X


def regrouped(batches: Iterable[list[Array]], size: int) -> Iterator[list[list[Array]]]:
    """Pieces of the batches that have `size` rows together, but for the last."""
    pieces, room = [], size
    for columns in batches:
        count, start = len(columns[0]), 0
        while taken := min(count - start, room):
            pieces.append(columns if taken == count else [each[start : start + taken] for each in columns])
            start, room = start + taken, room - taken
            if not room:
                yield pieces
                pieces, room = [], size
    if pieces:
        yield pieces
