"""CSV files. Every route through one is strict, so that none guesses a type or drops a cell."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.sources.tables.hazards import Hazards, find_hazards
from gdaccel.sources.tables.spelling import Notation, evident_mark
from gdaccel.sources.tables.table import Cells, Stamp, Table
from gdaccel.sources.tables.text import (
    BLANK,
    COMPRESSED_SUFFIXES,
    UnreadableError,
    find_layout,
    first_rows,
    strict_rows,
)

_DUCKDB_CODECS = {".gz": "gzip", ".zst": "zstd"}
# Python reads this much in the time that DuckDB takes to start a query, and to prepare each column.
_PYTHON_BYTES, _PYTHON_BYTES_A_COLUMN = 1 << 16, 1 << 12
_PYTHON_BATCH_CELLS = 1 << 16
# A thread takes a quarter of a buffer at a time, but no less than the longest line allowed.
_SMALL_BUFFER_BYTES, _BUFFER_BYTES = 1 << 20, 1 << 23
_SHORT_LINE_BYTES = 1 << 17
_SEARCH_ROWS = 1 << 14
_MOST_SEARCHES = 32


class CsvTable(Table):
    def __init__(self, path: Path, wanted: Collection[str], decimal: str | None) -> None:
        self.label, self.path, self._decimal = str(path), path.absolute(), decimal
        self.stamp: Stamp = Stamp.of(self.path)
        self._layout = find_layout(self.path, self.label, wanted)
        self._name_columns(self._layout.header)
        cells = self.first_cells() if self.unnamed else ()
        self.idle = frozenset(position for position in self.unnamed if not "".join(cells[position]).strip())
        self._notations: dict[tuple[int, ...], Notation] = {}
        self._failed_routes: dict[tuple[int, ...], int] = {}

    def headed_by(self, names: Collection[str]) -> Table:
        if all(self.lookup(name) is not None for name in names):
            return self
        self.require_unchanged()
        table = CsvTable(self.path, names, self._decimal)
        table.label = self.label
        return table

    def first_cells(self) -> Sequence[Sequence[str]]:
        width = len(self.names)
        rows = [row + [""] * (width - len(row)) for row in first_rows(self.path, self.label, self._layout)]
        return list(zip(*rows, strict=False))[:width] or [()] * width

    def notation(self, positions: Sequence[int]) -> Notation:
        if self._decimal is not None:
            return Notation(self._decimal, stated=True)
        if (key := tuple(positions)) not in self._notations:
            self._notations[key] = Notation(self._find_mark(positions))
        return self._notations[key]

    def batches(
        self, positions: Sequence[int], numbers: Collection[int], notation: Notation, rows: int
    ) -> Generator[Cells]:
        # With one column, a blank line between values is a missing value.
        if len(self.names) == 1:
            return _without_blank_end(self._by_any_route(positions, (), notation, rows))
        return self._by_any_route(positions, numbers, notation, rows)

    def _by_any_route(
        self, positions: Sequence[int], numbers: Collection[int], notation: Notation, rows: int
    ) -> Generator[Cells]:
        """Each route goes on where the one before gave up. The last reads most files, or names the line."""
        by_python = partial(self._by_python, positions)
        routes: list[Callable[[], Iterator[Cells]]] = [partial(self._as_text, positions, rows), by_python]
        if self.stamp.size < _PYTHON_BYTES + _PYTHON_BYTES_A_COLUMN * len(self.names):
            routes.insert(0, by_python)
        elif numbers and notation.mark:
            routes.insert(0, partial(self._as_numbers, positions, numbers, notation.mark, rows))
        done, key = 0, tuple(numbers)
        for tried, route in islice(enumerate(routes, start=1), self._failed_routes.get(key, 0), None):
            skip = done
            try:
                for cells in route():
                    if (count := len(cells[0])) > skip:
                        done += count - skip
                        yield [column.slice(skip) for column in cells] if skip else cells
                    skip = max(0, skip - count)
                return
            except UnreadableError as error:
                if tried == len(routes):
                    raise ValueError(str(error)) from None
                self._failed_routes[key] = tried

    def _as_numbers(
        self, positions: Sequence[int], numbers: Collection[int], mark: str, rows: int
    ) -> Iterator[Cells]:
        """The fastest route, for plain numbers. It gives up at a row that may be blank."""
        if self._hazards is None or self._hazards.false_numbers:
            raise UnreadableError
        options = {
            "decimal_separator": mark,
            "nullstr": list(self._layout.missing),
            "buffer_size": _BUFFER_BYTES if self.stamp.size > 2 * _BUFFER_BYTES else _SMALL_BUFFER_BYTES,
            "max_line_size": _SHORT_LINE_BYTES,
        }
        first = _references([min(numbers)])
        filled = f"CASE WHEN {first} IS NOT NULL THEN true WHEN {self._filled} THEN true ELSE error('') END"
        return self._by_duckdb(positions, numbers, options, filled, rows)

    def _as_text(self, positions: Sequence[int], rows: int) -> Iterator[Cells]:
        # The first test settles nearly every row, so the other columns are seldom looked at.
        filled = f"CASE WHEN ascii(#1) BETWEEN 35 AND 126 THEN true ELSE {self._filled} END"
        where = filled if len(self.names) > 1 else "true"
        return self._by_duckdb(positions, (), {"buffer_size": _BUFFER_BYTES}, where, rows)

    def _by_duckdb(
        self, positions: Sequence[int], numbers: Collection[int], more: dict[str, Any], where: str, rows: int
    ) -> Iterator[Cells]:
        if self._hazards is None or self._hazards.open_quote:
            raise UnreadableError
        from gdaccel.sources.tables.engine import read_csv

        options = {
            "delim": self._layout.separator,
            "skip": self._layout.skipped,
            "compression": _DUCKDB_CODECS.get(self.path.suffix.lower(), "none"),
            "parallel": not self._hazards.quoted_breaks,
            "columns": {f"c{at}": "DOUBLE" if at in numbers else "VARCHAR" for at in range(len(self.names))},
        }
        for batch in read_csv(self.path, options | more, _references(positions), where, rows):
            yield batch.columns

    def _by_python(self, positions: Sequence[int]) -> Iterator[Cells]:
        with closing(strict_rows(self.path, self.label, self._layout)) as rows:
            while part := list(islice(rows, max(1 << 7, _PYTHON_BATCH_CELLS // len(self.names)))):
                texts = pa.array([row[at] for at in positions for row in part], pa.string())
                yield [texts.slice(start, len(part)) for start in range(0, len(texts), len(part))]

    @property
    def _filled(self) -> str:
        return f"trim(concat({_references(range(len(self.names)))}), '{BLANK}') <> ''"

    @cached_property
    def _hazards(self) -> Hazards | None:
        """None if DuckDB cannot read this file."""
        suffix = self.path.suffix.lower()
        if not self._layout.uniform or (suffix in COMPRESSED_SUFFIXES and suffix not in _DUCKDB_CODECS):
            return None
        return find_hazards(self.path, self.label, self._layout)

    def _find_mark(self, positions: Sequence[int]) -> str | None:
        separator, cells = self._layout.separator, self.first_cells()
        mark = evident_mark(cell for position in positions for cell in cells[position])
        if mark is None and separator != ",":
            mark = self._search_mark(positions) or evident_mark(chain.from_iterable(cells))
        # Semicolons suggest decimal commas, so there `1.234` needs evidence too.
        return mark or (None if separator == ";" else ".")

    def _search_mark(self, positions: Sequence[int]) -> str | None:
        def marked(cells: Cells) -> list[str]:
            texts = pa.concat_arrays(cells)
            has_mark = pc.or_(pc.match_substring(texts, "."), pc.match_substring(texts, ","))
            return list(texts.filter(has_mark).unique().to_pylist())

        with closing(self.batches(positions, (), Notation(), _SEARCH_ROWS)) as batches:
            found = islice(filter(None, map(marked, batches)), _MOST_SEARCHES)
            return next(filter(None, map(evident_mark, found)), None)


def _references(positions: Sequence[int]) -> str:
    return ", ".join(f"#{position + 1}" for position in positions)


def _without_blank_end(batches: Iterator[Cells]) -> Generator[Cells]:
    held: list[Cells] = []
    for cells in batches:
        lengths = pc.binary_length(pc.utf8_trim(cells[0], BLANK)).fill_null(0).to_numpy()
        end = len(np.trim_zeros(lengths, "b"))
        if end:
            yield from (*held, [column[:end] for column in cells])
            held = []
        held += [[column[end:] for column in cells]] if end < len(lengths) else []
