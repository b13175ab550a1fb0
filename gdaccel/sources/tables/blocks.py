"""From columns of numbers and level codes to blocks of features."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from gdaccel.backends.integers import LARGEST_EXACT, LongColumns, is_long
from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.rows import Array, spans
from gdaccel.sources.tables.batches import Field, block_rows, read_batches
from gdaccel.sources.tables.formats.table import Table

# Runs of rows, each with a column for every term.
Pieces: TypeAlias = list[list[Array]]


def features_of(pieces: Pieces, encoding: Encoding, dtype: type, exact: dict[int, Any]) -> Array:
    """Numbers as they are, and codes as indicators. `exact` has the types of the terms not to be rounded."""
    widths = [max(1, len(term.levels or ()) - 1) for term in encoding]
    X: Array = np.empty((sum(len(piece[0]) for piece in pieces), sum(widths)), dtype, order="F")
    at, integers = 0, {}
    for number, (term, *parts) in enumerate(zip(encoding, *pieces, strict=False)):
        if number in exact:
            integers[at] = np.concatenate(parts, dtype=exact[number], casting="unsafe")
        elif term.levels is None:
            np.concatenate(parts, out=X[:, at], casting="unsafe")
        else:
            codes = np.concatenate(parts)
            X[:, at : at + widths[number]] = len(term.levels) == 1
            rows = np.flatnonzero(codes > 0)
            X[rows, at - 1 + codes[rows]] = 1
        at += widths[number]
    return LongColumns([integers.get(at, column) for at, column in enumerate(X.T)]) if integers else X


def long_integers(columns: Sequence[Array]) -> dict[int, Any]:
    """The types of the columns that start with an integer that a float would round."""
    longs = {at: each for at, each in enumerate(columns) if is_long(each.dtype) and len(each)}
    return {at: each.dtype for at, each in longs.items() if abs(int(each[0])) > LARGEST_EXACT}


def feature_blocks(tables: Sequence[Table], encoding: Encoding) -> Iterator[tuple[Array, Array | None]]:
    size = block_rows(len(feature_names(encoding)))
    for table in tables:
        for term in encoding:
            table.locate(term.column)
    for batch in read_batches(tables, list(map(Field.of, encoding))):
        for span in spans(0, len(batch.columns[0]), size):
            complete = None if batch.complete is None else batch.complete[span]
            columns = [each[span] if complete is None else each[span][complete] for each in batch.columns]
            yield features_of([columns], encoding, np.float64, long_integers(columns)), complete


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
