"""The complete rows of a scan as a source."""

from collections.abc import Iterator
from functools import partial
from itertools import chain

import numpy as np

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Rows
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.streamed import StreamedSource
from gdaccel.sources.tables.batches import block_rows
from gdaccel.sources.tables.blocks import features_of, regrouped
from gdaccel.sources.tables.complete_rows import CompleteRows

# Rows that fit in this are read once and kept.
KEPT_BYTES = 1 << 25


def open_rows(rows: CompleteRows, encoding: Encoding, flat_target: bool, backend: Backend) -> Source:
    """Starts the first pass, to see whether the rows are few enough to keep."""
    names = feature_names(encoding)
    targets = tuple(field.name for field in rows.fields if field.role == "target")
    stored = ([each.column(each.locate(term.column)[0]) for term in encoding] for each in rows.tables)
    single = np.array([[column.is_float32 for column in columns] for columns in stored])
    single &= [term.levels is None for term in encoding]  # indicators are exact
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
    )
    recorded = sum(table.rows or 0 for table in rows.tables)
    blocks, first, count = (read := partial(_read_blocks, rows, schema, dtype))(), [], 0
    for block in blocks:
        first.append(block)
        count += block.size
        # Wide data is solved without an n × n matrix, but only if its rows are counted in advance.
        if 8 * block.width * max(count, recorded) > KEPT_BYTES and count > len(names):
            return StreamedSource(backend, schema, read, rows.known_size, chain(iter(first), blocks))
    if len(first) == 1:
        return MemorySource(backend, schema, first[0])
    X, Y, w = (None if parts[0] is None else np.concatenate(parts) for parts in zip(*first, strict=True))
    return MemorySource(backend, schema, Rows(X, Y, w))


def _read_blocks(rows: CompleteRows, schema: Schema, dtype: type) -> Iterator[Rows]:
    """Blocks ignore where files and batches end, so that sums repeat bit for bit."""
    encoding = schema.encoding or ()
    for pieces in regrouped(rows, block_rows(schema.features + schema.targets)):
        X = features_of(pieces, encoding, schema.features, dtype)
        outcomes = zip(*(piece[len(encoding) :] for piece in pieces), strict=True)
        columns = [np.concatenate(parts, dtype=np.float64) for parts in outcomes]
        weights = columns.pop() if schema.weighted else None
        Y = columns[0][:, None] if len(columns) == 1 else np.stack(columns or [np.zeros(len(X))], axis=1)
        yield Rows(X, Y, weights)
