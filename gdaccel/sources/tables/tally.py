"""What a whole pass leaves for the next."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from numpy.typing import NDArray

from gdaccel.sources.tables.reading import Batch
from gdaccel.sources.tables.table import Table

Decoded: TypeAlias = list[NDArray[Any]]

# CSV whose columns take no more than this is parsed only once.
DECODED_BYTES = 160 << 20


class Tally:
    """Counts the complete rows, and keeps their columns while that is worth it."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.rows = self.dropped = self._bytes = 0
        self._tables = tables
        self.kept: list[Decoded] | None = None if all(table.typed for table in tables) else []

    def add(self, batch: Batch) -> Decoded:
        columns = batch.complete_columns()
        self.rows += len(columns[0])
        self.dropped += len(batch.columns[0]) - len(columns[0])
        if self.kept is not None:
            self._bytes += sum(column.nbytes for column in columns)
            # A view would keep all of its batch in memory, text included.
            self.kept.append([column if column.base is None else column.copy() for column in columns])
            self.kept = self.kept if self._bytes <= DECODED_BYTES else None
        return columns

    def replay(self) -> Iterator[Decoded]:
        assert self.kept is not None
        for table in self._tables:
            table.require_unchanged()
        return iter(self.kept)


def no_rows_error(tables: Sequence[Table], dropped: int | None = None) -> ValueError:
    label = tables[0].label + " and the other files" * (len(tables) > 1)
    reason = "no rows" if dropped == 0 else "no row with a value in every column that the fit uses"
    return ValueError(f"found {reason} in {label}")
