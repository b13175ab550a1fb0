"""The rows that have a value in every used column, and counts of those that do not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from gdaccel.core.encoding import listing
from gdaccel.core.rows import Array
from gdaccel.sources.tables.batches import Batch, Field, read_batches
from gdaccel.sources.tables.formats.table import Table
from gdaccel.sources.tables.selection import Selection, unusable_error

# CSV whose columns take no more than this is parsed only once.
CACHED_BYTES = 160 << 20


class RowCounts:
    """Counts the rows of one pass, and keeps the complete ones while that is worth it."""

    def __init__(self, tables: Sequence[Table], fields: Sequence[Field]) -> None:
        self._tables, self._fields = tables, fields
        self.rows = self.dropped = self._bytes = 0
        self._usable = 0  # rows that have their targets and their weight
        self.dropped_by: Counter[str] = Counter()
        self.cached: list[list[Array]] | None = [] if any(each.rows is None for each in tables) else None

    def add(self, batch: Batch) -> list[Array]:
        columns, size = batch.complete_columns(), len(batch.columns[0])
        self.rows += len(columns[0])
        self.dropped += size - len(columns[0])
        for at, gap in batch.gaps.items():
            table, field = self._tables[0], self._fields[at]
            self.dropped_by[table.names[table.locate(field.name)[0]]] += int(np.count_nonzero(gap))
        outcomes = (gap for at, gap in batch.gaps.items() if self._fields[at].role != "feature")
        self._usable += size - int(np.count_nonzero(reduce(np.logical_or, outcomes, np.False_)))
        if self.cached is not None:
            self._bytes += sum(column.nbytes for column in columns)
            self.cached.append(columns)
            self.cached = self.cached if self._bytes <= CACHED_BYTES else None
        return columns

    def costly_features(self, selection: Selection) -> dict[str, str]:
        """If default features lose over half of the rows, a fault for each that must go to keep half."""
        if not selection.by_default or 2 * self.rows >= self._usable:
            return {}
        gaps = [(name, count) for name, count in self.dropped_by.most_common() if name in selection.features]
        faults, lost = {}, sum(count for _, count in gaps)
        for name, count in gaps:
            if 2 * lost > self._usable:
                faults[name] = (
                    f"is missing in {count:,} of {self.rows + self.dropped:,} rows, and the default features "
                    f"leave only {self.rows:,}; to fit those, list the features with --features"
                )
                lost -= count
        return faults if self.rows or len(faults) < len(selection.features) else {}

    def require_rows(self) -> None:
        if not self.rows:
            label = self._tables[0].label + " and the other files" * (len(self._tables) > 1)
            lacking = listing([name for name, _ in self.dropped_by.most_common()])
            raise ValueError(
                f"found no row with a value in every column that the fit uses in {label}: rows lack {lacking}"
                if self.dropped
                else f"found no rows in {label}"
            )


@dataclass(eq=False)
class CompleteRows:
    """Batches with a column for each field. The first whole pass counts and checks the rows."""

    tables: Sequence[Table]
    fields: Sequence[Field]
    selection: Selection | None = None
    counts: RowCounts | None = None

    def __iter__(self) -> Iterator[list[Array]]:
        if self.counts is None:
            counts = RowCounts(self.tables, self.fields)
            yield from map(counts.add, read_batches(self.tables, self.fields))
            if self.selection and (faults := counts.costly_features(self.selection)):
                raise unusable_error(faults, self.selection.excluded)
            counts.require_rows()
            self.counts = counts
        elif self.counts.cached is not None:
            for table in self.tables:
                table.require_unchanged()
            yield from self.counts.cached
        else:
            rows = 0
            for columns in map(Batch.complete_columns, read_batches(self.tables, self.fields)):
                rows += len(columns[0])
                yield columns
            if rows != self.counts.rows:
                raise ValueError(f"{self.tables[0].label} has changed since it was scanned; scan it again")

    def known_size(self) -> int | None:
        return None if self.counts is None else self.counts.rows

    def counted(self) -> RowCounts:
        if self.counts is None:
            for _ in self:
                pass
        assert self.counts is not None
        return self.counts
