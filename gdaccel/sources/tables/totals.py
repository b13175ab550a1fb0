"""Finds a row of totals at either end of a CSV file, where it would pass for an observation."""

import re
from collections.abc import Sequence

import numpy as np

from gdaccel.core.rows import Array

_LABEL = re.compile(r"\b(sub)?(tota(l[es]?|al|ux)|sum(me|ma|a)?|somme|gesamt\w*|all|合[计計]|итого)\b", re.I)
# The cells above a labelled total may be rounded. Without a label, only a close match in enough rows counts.
_LABELLED_TOLERANCE, _UNLABELLED_TOLERANCE = 2e-2, 1e-5
_FEWEST_LABELLED, _FEWEST_UNLABELLED = 3, 10


class Totals:
    def __init__(self) -> None:
        self._rows, self._sums, self._ends = 0, np.zeros(()), list[Array]()

    def add(self, columns: Sequence[Array], complete: Array | None) -> None:
        """Keeps the sums, and the first and last rows; zeros for a row that is dropped, and so harmless."""
        add, kept = (np.sum, [1]) if complete is None else (np.nansum, complete)
        first, last = (np.array([each[row] for each in columns], float) * kept[row] for row in (0, -1))
        self._rows, self._ends = self._rows + len(columns[0]), [*(self._ends[:1] or [first]), last]
        self._sums = self._sums + [add(each, dtype=float) for each in columns]

    def find(self, *texts: str) -> int | None:
        """The index of the row that is the sum of the others, given the texts of the first and the last."""
        for index, row, text in zip((0, self._rows - 1), self._ends, texts, strict=False):
            # Columns of zeros and ones match by chance.
            ratio = self._sums / np.where(np.isin(row, (0, 1)), np.nan, row) - 1
            close = np.minimum(abs(ratio - 1), abs(ratio / 2 - 1))  # subtotals count every row again
            if self._rows >= _FEWEST_LABELLED and _LABEL.search(text) and any(close < _LABELLED_TOLERANCE):
                return index
            if self._rows >= _FEWEST_UNLABELLED and np.mean(abs(ratio - 1) < _UNLABELLED_TOLERANCE) > 0.5:
                return index
        return None
