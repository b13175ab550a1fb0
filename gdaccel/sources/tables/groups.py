"""A column of labels, for clustered standard errors."""

import tempfile
from typing import TYPE_CHECKING, Any

import numpy as np

from gdaccel.core.encoding import MISSING
from gdaccel.core.rows import Integers
from gdaccel.sources.tables.levels import Labels
from gdaccel.sources.tables.reading import Field, read_batches
from gdaccel.sources.tables.tally import no_rows_error

if TYPE_CHECKING:
    from gdaccel.sources.tables.scan import Scan


def group_codes(scan: "Scan", column: str) -> tuple[Integers, list[Any]]:
    """Mapped from a nameless temporary file, since even one number a row may not fit in memory."""
    labels = Labels()
    fields = [*map(Field.of, scan.encoding), *scan.outcome_fields(), Field(column, labels, is_label=True)]
    with tempfile.TemporaryFile() as file:
        for batch in read_batches(scan.tables, fields):
            codes = batch.columns[-1] if batch.complete is None else batch.columns[-1][batch.complete]
            if (codes == MISSING).any():
                raise ValueError(
                    f"the groups column {column!r} has a missing value in a row that the fit uses"
                )
            file.write(codes.astype(np.int64).data)
        if not file.tell():
            raise no_rows_error(scan.tables)
        file.flush()
        return np.asarray(np.memmap(file, np.int64, "r")), list(labels.codes)
