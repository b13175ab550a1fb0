"""A column of labels that puts the rows of a fit into clusters or groups."""

import tempfile
from typing import Any

import numpy as np

from gdaccel.core.encoding import MISSING, Term, level_names, value_of
from gdaccel.core.rows import Integers, spans
from gdaccel.sources.tables.batches import Field, Labels, read_batches
from gdaccel.sources.tables.complete_rows import CompleteRows
from gdaccel.sources.tables.kinds import is_stored_as_text


def group_codes(rows: CompleteRows, column: str) -> tuple[Integers, list[Any]]:
    """The codes are mapped from a nameless temporary file, since even they may not fit in memory."""
    labels = Labels(numbered=not is_stored_as_text(rows.tables, column))
    used = np.zeros(0, bool)
    with tempfile.TemporaryFile() as file:
        for batch in read_batches(rows.tables, [*rows.fields, Field(column, labels, "groups")]):
            codes = batch.columns[-1] if batch.complete is None else batch.columns[-1][batch.complete]
            if (codes == MISSING).any():
                fault = f"the groups column {column!r} has a missing value in a row that the fit uses"
                offer = "; to keep NA and its like as labels, pass --missing '' (in Python, missing=[])"
                raise ValueError(fault + offer * any(labels.markers))
            used = np.pad(used, (0, len(labels.codes) - len(used)))
            used[codes] = True
            file.write(codes.astype(np.int64).data)
        if not file.tell():
            rows.counted()  # says why there are no rows
        file.flush()
        all_codes = np.asarray(np.memmap(file, np.int64, "r+"))
    names = level_names(column, [text for text, code in labels.codes.items() if used[code]], labels.numbered)
    levels = Term.of(column, set(names), labels.numbered).levels or ()
    ranks, final = {level: rank for rank, level in enumerate(levels)}, np.zeros(len(used), np.int64)
    final[used] = [ranks[name] for name in names]
    for span in spans(0, len(all_codes), 1 << 20):
        all_codes[span] = final[all_codes[span]]
    if not labels.numbered or None in map(value_of, levels):
        return all_codes, list(levels)
    return all_codes, [float(level) if "." in level else int(level) for level in levels]
