"""A scan's tables as a pickle holds them: what it takes to open them again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gdaccel.core.pickling import tagged

if TYPE_CHECKING:
    from gdaccel.sources.tables.formats.table import Table


@tagged
@dataclass(frozen=True, eq=False)
class StoredTables(Sequence["Table"]):
    """They are opened when first used, so that a pickle loads where the files are not."""

    data: Any  # a frame, or absolute paths
    versions: list[tuple[int, int] | None]
    options: dict[str, Any]
    wanted: list[str]

    @classmethod
    def of(cls, tables: Sequence["Table"], wanted: list[str]) -> "StoredTables":
        if isinstance(tables, StoredTables):
            return tables
        first = tables[0]
        data = [str(table.path) for table in tables] if first.path else first.frame
        return cls(data, [table.version for table in tables], first.options._asdict(), wanted)

    def __len__(self) -> int:
        return len(self.versions)

    def __getitem__(self, index: Any) -> Any:
        return self._opened[index]

    @cached_property
    def _opened(self) -> Sequence["Table"]:
        from gdaccel.sources.tables.formats import open_tables
        from gdaccel.sources.tables.formats.table import ReadOptions

        tables = open_tables(self.data, self.wanted, ReadOptions(**self.options))
        for table, version in zip(tables, self.versions, strict=True):
            table.version = version
        return tables
