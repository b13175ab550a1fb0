"""What every format offers: named columns, and their cells as batches of Arrow arrays."""

import re
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from gdaccel.core.encoding import suggest, tidy
from gdaccel.sources.tables.spelling import Notation

Cells: TypeAlias = Sequence[pa.Array]

# What pandas calls a column whose header is blank.
_MADE_UP_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")


class Stamp(NamedTuple):
    """What tells whether a file has changed."""

    path: Path
    size: int
    modified: int

    @classmethod
    def of(cls, path: Path) -> "Stamp":
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns)


class Table(ABC):
    """One file or frame, as it was when it was opened. Columns are known by position."""

    label: str
    names: tuple[str, ...]
    unnamed: frozenset[int]  # columns whose name was made up
    rows: int | None = None  # if the format records it
    idle: frozenset[int] = frozenset()  # columns that are no part of the data, such as a saved index
    typed = False  # whether the format itself tells text from numbers
    stamp: Stamp | None = None

    @abstractmethod
    def batches(
        self, positions: Sequence[int], numbers: Collection[int], notation: Notation, rows: int
    ) -> Iterator[Cells]:
        """These columns, for every row that is not blank. Text among `numbers` may come converted."""

    def first_cells(self) -> Sequence[Sequence[str]]:
        """Each column's first texts, if the format is not `typed`. They are not kept: files may be many."""
        return ()

    def is_text(self, position: int) -> bool:
        """How a column is stored."""
        return True

    def foreign_kind(self, position: int) -> str | None:
        """What a column holds, if that is neither text nor numbers."""
        return None

    def has_no_values(self, position: int) -> bool:
        """If that is known without reading the rows."""
        return False

    def is_category(self, position: int) -> bool:
        return False

    def is_float32(self, position: int) -> bool:
        return False

    def notation(self, positions: Sequence[int]) -> Notation:
        """How these columns spell their numbers."""
        return Notation()

    def headed_by(self, names: Collection[str]) -> "Table":
        """The same rows, under the header that has these names if it was in doubt."""
        return self

    def lookup(self, name: str) -> int | None:
        """A column's position. Letter case counts only where it tells two columns apart."""
        if (position := self._unique.get(name)) is not None:
            return position
        name = tidy(name)
        alike = self._positions.get(name.casefold(), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            raise ValueError(f"{self.label} has {len(found)} columns named {name!r}; rename them")
        return found[0] if found else None

    def position(self, name: str) -> int:
        if (position := self.lookup(name)) is None:
            raise ValueError(f"{self.label} has no column {name!r}. {suggest(name, self.names, 'columns')}")
        return position

    def require_unchanged(self) -> None:
        if self.stamp is not None and self.stamp != Stamp.of(self.stamp.path):
            raise ValueError(f"{self.label} has changed since it was scanned; scan it again")

    def _name_columns(self, header: Iterable[str]) -> None:
        names = list(map(tidy, header))
        self.names = tuple(name or f"column{position + 1}" for position, name in enumerate(names))
        self.unnamed = frozenset(at for at, name in enumerate(names) if _MADE_UP_NAME.fullmatch(name))

    @cached_property
    def _unique(self) -> dict[str, int]:
        uses = Counter(self.names)
        return {name: position for position, name in enumerate(self.names) if uses[name] == 1}

    @cached_property
    def _positions(self) -> dict[str, list[int]]:
        positions = defaultdict(list)
        for position, name in enumerate(self.names):
            positions[name.casefold()].append(position)
        return positions
