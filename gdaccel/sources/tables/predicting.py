"""Features for every row of some files, complete or not."""

from collections.abc import Iterator, Sequence

import numpy as np

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.rows import Floats, spans
from gdaccel.sources.tables.reading import Field, block_rows, fill_features, read_batches
from gdaccel.sources.tables.table import Table


def feature_blocks(tables: Sequence[Table], encoding: Encoding) -> Iterator[Floats]:
    """In the files' order. A row with a missing value is NaN throughout."""
    n = len(feature_names(encoding))
    for table in tables:
        for term in encoding:
            table.position(term.column)
    for batch in read_batches(tables, [Field.of(term) for term in encoding]):
        for span in spans(0, len(batch.columns[0]), block_rows(n)):
            X = np.empty((span.stop - span.start, n), order="F")
            fill_features(X, encoding, [column[span] for column in batch.columns])
            if batch.complete is not None:
                X[~batch.complete[span]] = np.nan
            yield X
