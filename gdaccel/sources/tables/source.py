"""The complete rows of a scan as a source."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import chain

import numpy as np

from gdaccel.backends.integers import LongColumns, is_long, reader_of
from gdaccel.core.encoding import Encoding, Term, feature_names
from gdaccel.core.protocols import EXACT, Backend, Schema, Source
from gdaccel.core.rows import Rows
from gdaccel.sources.indicators import (
    features_of,
    long_integers,
    sparse_block_rows,
    sparse_features,
    stacked,
    suits_sparse_blocks,
)
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.streamed import StreamedSource
from gdaccel.sources.tables.batches import block_rows
from gdaccel.sources.tables.blocks import regrouped, stored_as_float32
from gdaccel.sources.tables.complete_rows import CompleteRows

# Rows that fit in this are read once and kept.
KEPT_BYTES = 1 << 25


def open_rows(rows: CompleteRows, encoding: Encoding, flat_target: bool, backend: Backend) -> Source:
    """Starts the first pass, to see whether the rows are few enough to keep."""
    names = feature_names(encoding)
    targets = tuple(field.name for field in rows.fields if field.role == "target")
    single = stored_as_float32(rows.tables, encoding)
    rough = np.repeat(single.any(axis=0), [len(term.features) for term in encoding])
    dtype = np.float32 if single.all() else np.float64
    schema = Schema(
        features=len(names),
        targets=len(targets) or 1,
        flat_target=flat_target and len(targets) < 2,
        weighted=rows.fields[-1].role == "weights",
        precision=np.where(rough, np.finfo(np.float32).eps, np.finfo(np.float64).eps),
        feature_names=names,
        encoding=encoding,
        target_names=targets if len(targets) > 1 else None,
        row_length=len(encoding) if backend.takes_sparse and suits_sparse_blocks(rows, encoding) else None,
        float32_target=bool(stored_as_float32(rows.tables, tuple(map(Term, targets))).all()),
    )
    recorded = sum(table.rows or 0 for table in rows.tables)
    kept_rows = KEPT_BYTES // (8 * (1 + schema.features + schema.targets))
    kept_rows = 2 * sparse_block_rows(encoding) if schema.sparse else kept_rows
    blocks, first, count = (read := partial(_read_blocks, rows, schema, dtype))(), list[Rows](), 0
    for block in blocks:
        backend = backend.for_block(block.X)
        if not first and (reader := reader_of(backend, block)) is not backend:
            columns = block.X.columns if isinstance(block.X, LongColumns) else [block.X]
            longs = [is_long(column.dtype) for column in columns]
            schema = replace(schema, precision=np.where(longs, EXACT, schema.precision))
        first.append(block)
        count += block.size
        # Wide data is solved without an n × n matrix, but only if its rows are counted in advance.
        is_large = max(count, recorded) > kept_rows and count > len(names)
        if is_large or (reader is not backend and len(first) > 1):  # joining would round long integers
            return StreamedSource(reader, schema, read, rows.known_size, chain(iter(first), blocks))
    if len(first) == 1:
        return MemorySource(reader, schema, first[0])
    X, Y, w = (None if parts[0] is None else stacked(parts) for parts in zip(*first, strict=True))
    return MemorySource(backend, schema, Rows(X, Y, w))


def _read_blocks(rows: CompleteRows, schema: Schema, dtype: type) -> Iterator[Rows]:
    """Blocks ignore where files and batches end, so that sums repeat bit for bit."""
    encoding, exact = schema.encoding or (), None
    targets = tuple(Term(field.name) for field in rows.fields if field.role == "target")
    size = sparse_block_rows(encoding) if schema.sparse else block_rows(schema.features + schema.targets)
    for pieces in regrouped(rows, size):
        outcomes = [piece[len(encoding) :] for piece in pieces]
        exact = exact or (long_integers(pieces[0]), long_integers(outcomes[0]))
        X = (
            sparse_features(pieces, encoding)
            if schema.sparse
            else features_of(pieces, encoding, dtype, exact[0])
        )
        Y = features_of(outcomes, targets, np.float64, exact[1]) if targets else np.zeros((X.shape[0], 1))
        w = np.concatenate([piece[-1] for piece in pieces], dtype=np.float64) if schema.weighted else None
        yield Rows(X, Y, w)
