"""What every format offers: named columns, and their cells as batches of Arrow arrays."""

import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from gdaccel.core.encoding import suggest, tidy
from gdaccel.sources.tables.files import Partition
from gdaccel.sources.tables.formats.numbers import MISSING_MARKERS, Notation

Cells: TypeAlias = Sequence[pa.Array]

# Kinds of column. Any other kind is a description of values that cannot be features, such as dates.
NUMBERS, TEXT, LISTS, EMPTY, UNTYPED = "numbers", "text", "lists of numbers", "no values", "untyped"

# What pandas calls a column whose header is blank.
_MADE_UP_NAME = re.compile(r"(Unnamed: \d+(\.\d+)?)?")
_SAVED_INDEX = re.compile(r"__index_level_\d+__")
_ELEMENT = re.compile(r"(.*)\[(\d+)\]", re.DOTALL)


class ReadOptions(NamedTuple):
    """As `scan` documents them."""

    decimal: str | None
    separator: str | None
    header: bool
    encoding: str
    missing: frozenset[str] | None


class Column(NamedTuple):
    kind: str
    is_category: bool = False
    is_float32: bool = False
    label: Callable[[Any], str] = str  # of a stored value


class Table(ABC):
    """One file or frame, as it was when it was opened. Columns are known by position; partitions are last."""

    rows: int | None = None  # if the format records it
    frame: Any = None  # the user's own, where there is no file

    def __init__(self, label: str, path: Path | None, options: ReadOptions) -> None:
        self.label, self.options, self.path = label, options, path and path.absolute()
        self.missing = MISSING_MARKERS if options.missing is None else options.missing | {""}
        self.version, self._categories = self._current_version(), set[str]()

    def _name_columns(self, header: Iterable[str], partitions: Sequence[Partition] = ()) -> None:
        names = list(map(tidy, header))
        self.unnamed = {at for at, name in enumerate(names) if _MADE_UP_NAME.fullmatch(name)}
        stored = {name.casefold() for name in names}
        added = [each for each in partitions if tidy(each.key).casefold() not in stored]
        self._partitions = dict(enumerate(added, start=len(names)))
        names += [tidy(each.key) for each in added]
        self.names = tuple(name or f"column{position + 1}" for position, name in enumerate(names))
        # These are features only if the user lists them.
        self.ignored = {at for at, each in self._partitions.items() if each.shared}
        self.ignored |= {at for at, name in enumerate(names) if _SAVED_INDEX.fullmatch(name)}
        self._positions = defaultdict(list)
        for position, name in enumerate(self.names):
            self._positions[name.casefold()].append(position)

    @abstractmethod
    def _stored_column(self, position: int) -> Column: ...

    @abstractmethod
    def _stored_batches(self, positions: Sequence[int], numbers: set[int], rows: int) -> Iterator[Cells]:
        """`rows` is a hint of their size."""

    def column(self, position: int) -> Column:
        if partition := self._partitions.get(position):
            return Column(NUMBERS if partition.numeric else TEXT, partition.key in self._categories)
        return self._stored_column(position)

    def batches(self, positions: Sequence[int], numbers: Collection[int], rows: int) -> Iterator[Cells]:
        """These columns, for every row that is not blank. Text among `numbers` may come converted."""
        self.require_unchanged()
        stored = [at for at in dict.fromkeys(positions) if at not in self._partitions] or [0]
        for cells in self._stored_batches(stored, set(stored).intersection(numbers), rows):
            columns = dict(zip(stored, cells, strict=True))
            for at in self._partitions.keys() & set(positions):
                columns[at] = pa.repeat(self._partitions[at].value, len(cells[0]))
            yield [columns[at] for at in positions]
        self.require_unchanged()

    def first_cells(self, position: int) -> Sequence[str]:
        """The first texts of an UNTYPED column."""
        return ()

    def end_rows(self) -> tuple[str, str]:
        """The text of the first and last rows of an UNTYPED table, after a whole pass."""
        return "", ""

    def notation(self, positions: Sequence[int]) -> Notation:
        """How these columns spell their numbers."""
        return Notation(missing=self.missing)

    def headed_by(self, names: Collection[str]) -> "Table":
        """The same rows, under the header that has these names if it was in doubt."""
        return self

    def place(self, row: int) -> str:
        """Where a row is, for an error."""
        return f"{self.label}, data row {row + 1:,}"

    def lookup(self, name: str) -> int | None:
        """A column's position. Letter case counts only where it tells two columns apart."""
        name = tidy(name)
        alike = self._positions.get(name.casefold(), [])
        found = [position for position in alike if self.names[position] == name] or alike
        if len(found) > 1:
            raise ValueError(f"{self.label} has {len(found)} columns named {name!r}; rename them")
        return found[0] if found else None

    def position(self, name: str) -> int:
        if (position := self.lookup(name)) is None:
            raise ValueError(f"{self.label} has no column {name!r}. {self._suggestion(name)}")
        return position

    def locate(self, name: str) -> tuple[int, int | None]:
        """A column's position; for an element of a column of lists, such as `emb[3]`, also its index."""
        if (match := _ELEMENT.fullmatch(name)) and self.lookup(name) is None:
            position = self.lookup(match[1])
            if position is not None and self.column(position).kind in (LISTS, EMPTY):
                return position, int(match[2])
        return self.position(name), None

    def require_unchanged(self) -> None:
        if self.version != self._current_version():
            raise ValueError(f"{self.label} has changed since it was scanned; scan it again")

    def _suggestion(self, name: str) -> str:
        return suggest(name, self.names, "columns")

    def _current_version(self) -> tuple[int, int] | None:
        return None if self.path is None else ((status := self.path.stat()).st_size, status.st_mtime_ns)
