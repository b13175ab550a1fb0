"""From batches of columns to blocks of rows."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gdaccel.core.encoding import Encoding
from gdaccel.core.rows import Array, spans
from gdaccel.sources.indicators import (
    Pieces,
    features_of,
    is_mostly_indicators,
    long_integers,
    sparse_features,
    term_widths,
)
from gdaccel.sources.tables.batches import Field, block_rows, read_batches
from gdaccel.sources.tables.formats.table import Table


def feature_blocks(tables: Sequence[Table], encoding: Encoding) -> Iterator[tuple[Array, Array | None]]:
    width = sum(term_widths(encoding))
    dtype = np.float32 if stored_as_float32(tables, encoding).all() else np.float64
    for batch in read_batches(tables, list(map(Field.of, encoding))):
        if is_mostly_indicators(encoding) and not long_integers(columns := batch.complete_columns()):
            yield sparse_features([columns], encoding), batch.complete
            continue
        for span in spans(0, len(batch.columns[0]), block_rows(width)):
            complete = None if batch.complete is None else batch.complete[span]
            columns = [each[span] if complete is None else each[span][complete] for each in batch.columns]
            yield features_of([columns], encoding, dtype, long_integers(columns)), complete


def stored_as_float32(tables: Sequence[Table], terms: Encoding) -> Array:
    """For each table and term. Indicators are exact, so they do not count."""
    stored = [[each.column(each.locate(term.column)[0]).is_float32 for term in terms] for each in tables]
    return np.logical_and(stored, [term.levels is None for term in terms])


def regrouped(batches: Iterable[list[Array]], size: int) -> Iterator[Pieces]:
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
