"""CSV files: their cells, their decimal mark, and the line of each row."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.backends.threads import thread_limit
from gdaccel.core.encoding import quote
from gdaccel.sources.tables.formats.csv_header import NO_HEADER, find_header, first_rows
from gdaccel.sources.tables.formats.csv_parser import Parsed, parse
from gdaccel.sources.tables.formats.csv_text import RowError, Text, split_rows
from gdaccel.sources.tables.formats.numbers import (
    CHOOSE_MARK,
    Notation,
    count_points,
    evident_mark,
    is_number,
)
from gdaccel.sources.tables.formats.partitions import Partition
from gdaccel.sources.tables.formats.prefetch import map_ahead
from gdaccel.sources.tables.formats.table import UNTYPED, Cells, ReadOptions, Table

# A chunk stays in the cache, unless so many columns would leave each too short to repay its overhead.
_CHUNK_BYTES, _CHUNK_BYTES_A_COLUMN, _MOST_CHUNK_BYTES = 1 << 20, 1 << 15, 1 << 23
_MOST_THREADS = 8  # one caller cannot keep up with more
_MOST_SEARCHED_CHUNKS = 32
# 987 and 1.234: what a column of whole numbers looks like with points between the thousands.
_MAYBE_THOUSANDS = re.compile(r"[-+]?(0|[1-9]\d{0,2}(\.\d{3})?)")


class CsvTable(Table):
    def __init__(
        self,
        path: Path,
        label: str,
        partitions: Sequence[Partition],
        wanted: Collection[str],
        options: ReadOptions,
    ) -> None:
        super().__init__(label, path, options)
        self._text, self._folders = Text(path.absolute(), label, options.encoding), partitions
        self._header = find_header(self._text, set(wanted) - {each.key for each in partitions}, options)
        self._name_columns(self._header.names, partitions)
        self.ignored |= {at for at in self.unnamed if not "".join(self.first_cells(at)).strip()}
        self._notations: dict[tuple[int, ...], Notation] = {}
        self._known_decimal: set[int] = set()
        self._last_row = ""

    def headed_by(self, names: Collection[str]) -> Table:
        if all(self.lookup(name) is not None for name in names):
            return self
        self.require_unchanged()
        return CsvTable(self._text.path, self.label, self._folders, names, self.options)

    def first_cells(self, position: int) -> Sequence[str]:
        return _first_columns(self)[position]

    def end_rows(self) -> tuple[str, str]:
        return " ".join(chain.from_iterable(cells[:1] for cells in _first_columns(self))), self._last_row

    def notation(self, positions: Sequence[int]) -> Notation:
        if self.options.decimal is not None:
            return Notation(self.options.decimal, True, self.missing)
        if (key := tuple(sorted(set(positions) - self._partitions.keys()))) not in self._notations:
            self._notations[key] = Notation(self._find_mark(key) if key else ".", False, self.missing)
        return self._notations[key]

    def place(self, row: int) -> str:
        """Reads the file again, as far as that row."""
        left, offset = row, 0
        for start, chunk, parsed, _ in self._parsed([0]):
            if left < len(parsed.kept):
                offset = start + sum(map(len, split_rows(chunk, self._header.separator)[: parsed.kept[left]]))
                break
            left -= len(parsed.kept)
        return f"{self.label}, line {self._text.line_at(offset):,}, data row {row + 1:,}"

    def _stored_kind(self, position: int) -> str:
        return UNTYPED

    def _suggestion(self, name: str) -> str:
        headless = re.fullmatch(r"column\d+", name) or any(map(is_number, self._header.names))
        offer = f" If it has no header, {NO_HEADER}." if headless and self.options.header else ""
        return super()._suggestion(name) + offer

    def _stored_batches(
        self, positions: Sequence[int], numbers: Collection[int], rows: int
    ) -> Iterator[Cells]:
        notation = self.notation(list(numbers))

        def convert(columns: Cells) -> Cells:
            placed = zip(positions, columns, strict=True)
            return [notation.convert(texts) if at in numbers else texts for at, texts in placed]

        # For each column in doubt, whether it has shown a point, and whether it has shown a whole number.
        doubts = {at: np.zeros(2, bool) for at in numbers if self._may_hold_thousands(at, notation)}
        last = b""
        for _, chunk, parsed, cells in self._parsed(positions, convert):
            for at, texts, values in zip(positions, parsed.columns, cells, strict=True):
                if at in doubts and at not in self._known_decimal:
                    points = count_points(texts)
                    doubts[at] |= [points > 0, points < len(values) - values.null_count]
                    if doubts[at].all():
                        self._refuse_thousands(at)
            if len(parsed.kept):
                last = chunk
                yield cells
        ending = bytes(last[-(1 << 16) :]).rstrip(b'\r\n\t "' + self._header.separator.encode())
        self._last_row = b"".join(ending.splitlines()[-1:]).decode(errors="replace")

    def _parsed(
        self, positions: Sequence[int], convert: Callable[[Cells], Cells] = list
    ) -> Iterator[tuple[int, memoryview, Parsed, Cells]]:
        """Each chunk with its offset, its cells, and those cells converted."""

        def work(item: tuple[int, memoryview]) -> tuple[int, memoryview, Parsed, Cells]:
            parsed = parse(self._header, positions, *item)
            return *item, parsed, convert(parsed.columns)

        size = min(max(_CHUNK_BYTES, _CHUNK_BYTES_A_COLUMN * len(positions)), _MOST_CHUNK_BYTES)
        chunks = self._text.chunks(self._header.start, self._header.separator, size)
        try:
            first = list(islice(chunks, 2))
            threads = min(thread_limit(), _MOST_THREADS) if len(first) > 1 else 1
            chunks = chain(first, chunks)
            yield from map_ahead(work, chunks, threads) if threads > 1 else map(work, chunks)
        except RowError as error:
            offset, cause = error.args
            raise ValueError(f"{self.label}, line {self._text.line_at(offset):,}: {cause}") from None
        except pa.ArrowInvalid:  # with every column read as text, only invalid UTF-8 is left to fail
            raise self._text.encoding_error() from None

    def _find_mark(self, positions: Sequence[int]) -> str | None:
        separator, columns = self._header.separator, _first_columns(self)
        mark = evident_mark(cell for position in positions for cell in columns[position])
        if mark is None and separator != ",":
            later = islice(filter(None, self._marked_texts(positions)), _MOST_SEARCHED_CHUNKS)
            mark = next(filter(None, map(evident_mark, later)), None) or evident_mark(chain(*columns))
        # Semicolons suggest decimal commas, so there `1.234` needs evidence too.
        return mark or (None if separator == ";" else ".")

    def _marked_texts(self, positions: Sequence[int]) -> Iterator[list[str]]:
        """For each chunk, the cells that hold a point or a comma."""
        for *_, cells in self._parsed(positions):
            texts = pa.concat_arrays(cells)
            yield (
                texts.filter(pc.or_(*(pc.match_substring(texts, mark) for mark in ".,"))).unique().to_pylist()
            )

    def _may_hold_thousands(self, position: int, notation: Notation) -> bool:
        if notation.mark != "." or notation.stated or _shows_decimals(self.first_cells(position)):
            return False
        return self._header.separator != "," or not _shows_decimal_point(self)

    def _refuse_thousands(self, position: int) -> None:
        """Reads the column up to the first number that shows the point to be a decimal mark."""
        examples: dict[bool, str] = {}
        for *_, (texts,) in self._parsed([position]):
            if _shows_decimals(cells := texts.unique().to_pylist()):
                break
            examples = {"." in cell: cell.strip() for cell in cells[::-1] if is_number(cell)} | examples
        else:
            if len(examples) > 1:
                raise ValueError(
                    f"{self.label}: column {self.names[position]!r} has {quote(examples[True])}, which is "
                    f"ambiguous: beside whole numbers such as {quote(examples[False])}, every point in it is "
                    f"followed by three digits, and may mark thousands. {CHOOSE_MARK}"
                )
        self._known_decimal.add(position)


# These are kept only for the files in use, since files may be many.
@lru_cache(maxsize=2)
def _first_columns(table: Any) -> list[Sequence[str]]:
    return list(zip(*first_rows(table._text, table._header), strict=True)) or [()] * len(table._header.names)


@lru_cache(maxsize=2)
def _shows_decimal_point(table: CsvTable) -> bool:
    return evident_mark(chain(*_first_columns(table))) == "."


def _shows_decimals(cells: Sequence[str]) -> bool:
    return any(not _MAYBE_THOUSANDS.fullmatch(cell.strip()) and is_number(cell) for cell in set(cells))
