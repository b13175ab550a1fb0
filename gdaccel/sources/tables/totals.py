"""Finds a row of totals at either end of a CSV file, where it would pass for an observation."""

import re
from collections.abc import Sequence

import numpy as np

from gdaccel.core.rows import Array

_TOTAL = re.compile(r"\b(sub)?(tota(l[es]?|al|ux)|sum(me|ma|a)?|somme|gesamt\w*|all|合[计計]|итого)\b", re.I)
# The cells above a labelled total may be rounded. Without a label, only a close match in enough rows counts.
_LABELLED_TOLERANCE, _UNLABELLED_TOLERANCE = 2e-2, 1e-5
_FEWEST_LABELLED_ROWS, _FEWEST_UNLABELLED_ROWS = 3, 10


class ColumnTotals:
    def __init__(self) -> None:
        self._rows = 0
        self._sums: Array = 0.0
        self._first: Array = None
        self._last: Array = None

    def add(self, columns: Sequence[Array], complete: Array | None) -> None:
        """`columns` are a batch's numbers."""
        if not self._rows and (complete is None or complete[0]):
            self._first = np.array([column[0] for column in columns], float)
        self._last = (
            np.array([each[-1] for each in columns], float) if complete is None or complete[-1] else None
        )
        add = np.add.reduce if complete is None else np.nansum
        with np.errstate(all="ignore"):
            self._sums += np.array([add(column, dtype=float) for column in columns])
        self._rows += len(columns[0])

    def find(self, first_text: str, last_text: str) -> int | None:
        """The index of a complete row that is the sum of the others."""
        for index, row, text in [(self._rows - 1, self._last, last_text), (0, self._first, first_text)]:
            if row is not None and self._rows >= _FEWEST_LABELLED_ROWS and self._is_total(row, text):
                return index
        return None

    def _is_total(self, row: Array, text: str) -> bool:
        # Columns of zeros and ones match by chance.
        with np.errstate(all="ignore"):
            ratio = np.where(np.isin(row, (0, 1)), np.inf, self._sums / row - 1)
        # Subtotals count every row a second time.
        if (
            _TOTAL.search(text)
            and (np.minimum(abs(ratio - 1), abs(ratio / 2 - 1)) < _LABELLED_TOLERANCE).any()
        ):
            return True
        matches = np.count_nonzero(abs(ratio - 1) < _UNLABELLED_TOLERANCE)
        return self._rows >= _FEWEST_UNLABELLED_ROWS and 2 * matches > len(row)
