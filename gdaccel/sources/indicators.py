"""From columns of numbers and level codes to blocks of features, dense or sparse."""

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from gdaccel.backends.integers import LARGEST_EXACT, LongColumns, is_blurred, is_long
from gdaccel.core.encoding import Encoding
from gdaccel.core.rows import Array
from gdaccel.core.sparse import SparseMatrix

# Runs of rows, each with a column for every term.
Pieces: TypeAlias = list[list[Array]]

# Below these widths, the dense passes are the quicker.
_FEWEST_FEATURES = 64
_FEWEST_FEATURES_PER_TERM = 6
_BLOCK_ENTRIES = (1 << 20, 1 << 23)


def term_widths(encoding: Encoding) -> list[int]:
    return [max(1, len(term.levels or ()) - 1) for term in encoding]


def is_mostly_indicators(encoding: Encoding) -> bool:
    return sum(term_widths(encoding)) > max(_FEWEST_FEATURES, _FEWEST_FEATURES_PER_TERM * len(encoding))


def suits_sparse_blocks(batches: Iterable[list[Array]], encoding: Encoding) -> bool:
    """Sparse blocks hold floats, so integers that floats would blur keep the blocks dense."""
    if not is_mostly_indicators(encoding):
        return False
    columns = next(each for each in batches if len(each[0]))[: len(encoding)]
    return not any(is_blurred(columns[at].min(), columns[at].max()) for at in long_integers(columns))


def sparse_block_rows(encoding: Encoding) -> int:
    """Enough to repay the n × n sums of a Gram pass."""
    fewest, most = _BLOCK_ENTRIES
    return max(1, min(max(fewest, sum(term_widths(encoding)) ** 2 // 4), most) // len(encoding))


def features_of(pieces: Pieces, encoding: Encoding, dtype: type, exact: dict[int, Any]) -> Array:
    """Numbers as they are, and codes as indicators. `exact` has the types of the terms not to be rounded."""
    widths = term_widths(encoding)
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


def sparse_features(pieces: Pieces, encoding: Encoding) -> SparseMatrix:
    """With one entry in every row for each term. A baseline level is a stored zero."""
    widths, shape = term_widths(encoding), (sum(len(piece[0]) for piece in pieces), len(encoding))
    values, columns, first = np.empty(shape), np.empty(shape, np.int32), 0
    for number, (term, *parts) in enumerate(zip(encoding, *pieces, strict=False)):
        column = np.concatenate(parts)
        if term.levels is None or len(term.levels) == 1:
            values[:, number], columns[:, number] = 1 if term.levels else column, first
        else:
            values[:, number], columns[:, number] = column > 0, first + np.maximum(column - 1, 0)
        first += widths[number]
    return equal_rows(values, columns, first)


def equal_rows(values: Array, columns: Array, features: int) -> SparseMatrix:
    """From two arrays that have a row for each of the block's."""
    starts = np.arange(0, values.size + 1, values.shape[1], dtype=columns.dtype)
    return SparseMatrix(values.ravel(), columns.ravel(), starts, features)


def entries_of(X: SparseMatrix) -> tuple[Array, Array]:
    """The arguments of `equal_rows`."""
    return X.data.reshape(len(X), -1), X.indices.reshape(len(X), -1)


def stacked(parts: Sequence[Array]) -> Array:
    """Blocks one below another: dense ones, or sparse ones with equal rows."""
    if not isinstance(parts[0], SparseMatrix):
        return np.concatenate(parts)
    values, columns = map(np.concatenate, zip(*map(entries_of, parts), strict=True))
    return equal_rows(values, columns, parts[0].shape[1])
