"""The rows that have a value in every used column, and counts of those that do not."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from gdaccel.core.encoding import listing
from gdaccel.core.rows import Array
from gdaccel.sources.tables.batches import Batch, Field, read_batches
from gdaccel.sources.tables.formats.table import Table
from gdaccel.sources.tables.selection import Selection, unusable_error

# CSV whose columns take no more than this is parsed only once.
CACHED_BYTES = 160 << 20


class Pass:
    """Counts the rows of one pass, and keeps the complete ones while that is worth it."""

    def __init__(self, tables: Sequence[Table], fields: Sequence[Field]) -> None:
        self.rows = self.dropped = self._bytes = 0
        self.dropped_by: Counter[str] = Counter()
        self.cached: list[list[Array]] | None = (
            None if all(table.rows is not None for table in tables) else []
        )
        self._tables, self._fields = tables, fields
        # Of the rows that have their targets and weight: how many there are, and how many lack each feature.
        self._usable = 0
        self._lost_to: Counter[str] = Counter()

    def add(self, batch: Batch) -> list[Array]:
        columns, size = batch.complete_columns(), len(batch.columns[0])
        self.rows += len(columns[0])
        self.dropped += size - len(columns[0])
        self._usable += size
        if batch.gaps:
            self._count_gaps(batch.gaps, size)
        if self.cached is not None:
            self._bytes += sum(column.nbytes for column in columns)
            self.cached.append(columns)
            self.cached = self.cached if self._bytes <= CACHED_BYTES else None
        return columns

    def costly_features(self, selection: Selection) -> dict[str, str]:
        """If default features lose over half of the rows, a fault for each that must go to keep half."""
        if not selection.by_default or 2 * self.rows >= self._usable:
            return {}
        faults, lost = {}, self._lost_to.total()
        for name, count in self._lost_to.most_common():
            if 2 * lost > self._usable:
                faults[name] = (
                    f"is missing in {count:,} of {self._usable:,} rows, and the default features leave only "
                    f"{self.rows:,}; to fit those, list the features with --features"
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

    def _count_gaps(self, gaps: dict[int, Array], size: int) -> None:
        outcomes = [gap for at, gap in gaps.items() if self._fields[at].role != "feature"]
        unusable = reduce(np.logical_or, outcomes, np.zeros(size, bool))
        self._usable -= int(np.count_nonzero(unusable))
        for at, gap in gaps.items():
            name = self._tables[0].names[self._tables[0].locate(self._fields[at].name)[0]]
            self.dropped_by[name] += int(np.count_nonzero(gap))
            self._lost_to[name] += int(np.count_nonzero(gap & ~unusable))


class CompleteRows:
    """Batches with a column for each field. The first whole pass counts and checks the rows."""

    def __init__(
        self,
        tables: Sequence[Table],
        fields: Sequence[Field],
        selection: Selection | None = None,
        counts: Pass | None = None,
    ) -> None:
        self.tables, self.fields, self.counts, self._selection = tables, fields, counts, selection

    def __iter__(self) -> Iterator[list[Array]]:
        if self.counts is None:
            counts = Pass(self.tables, self.fields)
            yield from map(counts.add, read_batches(self.tables, self.fields))
            if self._selection and (faults := counts.costly_features(self._selection)):
                faults = {name: f"column {name!r} {fault}" for name, fault in faults.items()}
                raise unusable_error(faults, self._selection.excluded)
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

    def counted(self) -> Pass:
        if self.counts is None:
            for _ in self:
                pass
        assert self.counts is not None
        return self.counts
