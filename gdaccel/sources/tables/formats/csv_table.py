"""CSV files: their cells, their decimal mark, and the line of each row."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.backends.threads import prepared_ahead
from gdaccel.core.encoding import quote
from gdaccel.sources.tables.files import Partition
from gdaccel.sources.tables.formats.csv_header import NO_HEADER, find_header, first_rows
from gdaccel.sources.tables.formats.csv_parser import parse
from gdaccel.sources.tables.formats.csv_text import RowError, Text, split_rows
from gdaccel.sources.tables.formats.numbers import CHOOSE_MARK, Notation, evident_mark, has_point, is_number
from gdaccel.sources.tables.formats.table import UNTYPED, Cells, Column, ReadOptions, Table

# A file makes several chunks, for the threads, unless they would not repay each column's overhead.
_CHUNKS, _LEAST_CHUNK_BYTES, _CHUNK_BYTES_A_COLUMN, _MOST_CHUNK_BYTES = 16, 1 << 18, 1 << 15, 1 << 22
_MOST_SEARCHED_CHUNKS = 32
# 987 and 1.234: what a column of whole numbers looks like with points between the thousands.
_WHOLE, _GROUPED = r"^ *[-+]?\d{1,3} *$", r"^ *[-+]?[1-9]\d{0,2}\.\d{3} *$"
_WHOLE_OR_GROUPED = re.compile(f"{_WHOLE}|{_GROUPED}")


class CsvTable(Table):
    def __init__(
        self, path: Path, partitions: Sequence[Partition], wanted: Collection[str], options: ReadOptions
    ) -> None:
        super().__init__(str(path), path, options)
        self._text, self._folders = Text(path.absolute(), self.label, options.encoding), partitions
        self._header = find_header(self._text, set(wanted) - {each.key for each in partitions}, options)
        self._name_columns(self._header.names, partitions)
        self.ignored |= {at for at in self.unnamed if not "".join(self.first_cells(at)).strip()}
        self._notations: dict[tuple[int, ...], Notation] = {}
        self._last_row = ""

    def headed_by(self, names: Collection[str]) -> Table:
        if all(self.lookup(name) is not None for name in names):
            return self
        self.require_unchanged()
        return CsvTable(self._text.path, self._folders, names, self.options)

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
        for start, chunk, _, kept, _ in self._parsed([0]):
            if left < len(kept):
                offset = start + sum(map(len, split_rows(chunk, self._header.separator)[: kept[left]]))
                break
            left -= len(kept)
        return f"{self.label}, line {self._text.line_at(offset):,}, data row {row + 1:,}"

    def _stored_column(self, position: int) -> Column:
        return Column(UNTYPED)

    def _suggestion(self, name: str) -> str:
        headless = re.fullmatch(r"column\d+", name) or any(map(is_number, self._header.names))
        offer = f" If it has no header, {NO_HEADER}." if headless and self.options.header else ""
        return super()._suggestion(name) + offer

    def _stored_batches(self, positions: Sequence[int], numbers: set[int], rows: int) -> Iterator[Cells]:
        notation = self.notation(list(numbers))
        doubts: dict[int, dict[str, str]] = {at: {} for at in self._maybe_thousands(numbers, notation)}
        last: Any = b""
        for _, chunk, columns, kept, cells in self._parsed(positions, numbers, notation):
            for at, texts in zip(positions, columns, strict=True):
                if at in doubts and not _add_examples(doubts[at], texts):
                    del doubts[at]
            if len(kept):
                last = chunk
                yield cells
        for at, examples in doubts.items():
            if len(examples) > 1:
                raise ValueError(
                    f"{self.label}: column {self.names[at]!r} has {quote(examples[_GROUPED])}, which is "
                    f"ambiguous: beside whole numbers such as {quote(examples[_WHOLE])}, every point in it "
                    f"is followed by three digits, and may mark thousands. {CHOOSE_MARK}"
                )
        ending = bytes(last[-(1 << 16) :]).rstrip(b'\r\n\t "' + self._header.separator.encode())
        self._last_row = b"".join(ending.splitlines()[-1:]).decode(errors="replace")

    def _parsed(self, positions: Sequence[int], numbers: Any = (), notation: Any = None) -> Iterator[Any]:
        """For each chunk: its offset, its bytes, what `parse` gives, and the cells with numbers converted."""

        def work(item: tuple[int, memoryview]) -> tuple[Any, ...]:
            columns, kept = parse(self._header, positions, *item)
            placed = zip(positions, columns, strict=True)
            cells = [notation.convert(texts) if at in numbers else texts for at, texts in placed]
            for column in cells:  # what has become a number needs no check of its UTF-8
                column.validate(full=True)
            return *item, columns, kept, cells

        share = self._text.path.stat().st_size // _CHUNKS
        size = min(max(share, _LEAST_CHUNK_BYTES, _CHUNK_BYTES_A_COLUMN * len(positions)), _MOST_CHUNK_BYTES)
        chunks = self._text.chunks(self._header.start, self._header.separator, size)
        try:
            yield from prepared_ahead(work, chunks)
        except RowError as error:
            offset, cause = error.args
            raise ValueError(f"{self.label}, line {self._text.line_at(offset):,}: {cause}") from None
        except pa.ArrowInvalid:  # with every column read as text, only invalid UTF-8 is left to fail
            raise self._text.encoding_error() from None

    def _find_mark(self, positions: Sequence[int]) -> str | None:
        separator, columns = self._header.separator, _first_columns(self)
        mark = evident_mark(cell for position in positions for cell in columns[position])
        if mark is None and separator != ",":
            texts = (pa.concat_arrays(cells) for *_, cells in self._parsed(positions))
            marked = (
                each.filter(pc.invert(pc.ascii_is_decimal(each))).unique().to_pylist() for each in texts
            )
            later = islice(
                (each for each in marked if {".", ","} & set("".join(each))), _MOST_SEARCHED_CHUNKS
            )
            mark = next(filter(None, map(evident_mark, later)), None) or evident_mark(chain(*columns))
        # Semicolons suggest decimal commas, so there `1.234` needs evidence too.
        return mark or (None if separator == ";" else ".")

    def _maybe_thousands(self, positions: Collection[int], notation: Notation) -> list[int]:
        is_plain = self._header.separator == "," and evident_mark(chain(*_first_columns(self))) == "."
        if is_plain or notation.mark != "." or notation.stated:
            return []
        numbers = {at: filter(is_number, self.first_cells(at)) for at in positions}
        return [at for at in positions if all(map(_WHOLE_OR_GROUPED.match, numbers[at]))]


# These are kept only for the files in use, since files may be many.
@lru_cache(maxsize=2)
def _first_columns(table: CsvTable) -> list[Sequence[str]]:
    return list(zip(*first_rows(table._text, table._header), strict=True)) or [()] * len(table._header.names)


def _add_examples(examples: dict[str, str], texts: pa.Array) -> bool:
    """Notes a whole number and a grouped one. False if any other number shows that the point is decimal."""
    if _WHOLE in examples and not has_point(texts):
        return True
    texts = texts.unique()
    for pattern in (_WHOLE, _GROUPED):
        matches = pc.match_substring_regex(texts, pattern)
        if matches.true_count:
            examples.setdefault(pattern, texts.filter(matches)[0].as_py().strip())
        texts = texts.filter(pc.invert(matches))
    return not any(map(is_number, texts.to_pylist()))
