"""From a table's cells to checked numbers and level codes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gdaccel.core.encoding import MISSING, UNSEEN, Term, quote, tidy, value_of
from gdaccel.core.rows import Array
from gdaccel.sources.tables.formats.numbers import unquoted
from gdaccel.sources.tables.formats.table import EMPTY, NUMBERS, TEXT, UNTYPED, Cells, Table
from gdaccel.sources.tables.totals import Totals

# Small enough to be in the cache still when a pass reads it, and large enough to hide Python's overhead.
_BLOCK_VALUES, _MOST_BLOCK_VALUES = 1 << 20, 1 << 24
_BLOCK_ROWS = (1 << 11, 1 << 16)


class CellError(ValueError):
    """A cell of a column of numbers holds something else."""


class Labels:
    """Numbers a column's texts in the order in which they are met."""

    def __init__(self, numbered: bool = False) -> None:
        self.numbered = numbered  # whether labels that look like numbers are numbers
        self.codes: dict[str, int] = {}
        self.markers: set[str] = set()  # the texts that were taken for missing values

    def code(self, text: str) -> int:
        return self.codes.setdefault(tidy(text), len(self.codes))


class Field(NamedTuple):
    """A column to read: as numbers, or as the codes that a model's term or a `Labels` gives its texts."""

    name: str
    levels: Term | Labels | None = None
    role: str = "feature"  # or "target", "weights" or "groups"

    @classmethod
    def of(cls, term: Term) -> "Field":
        return cls(term.column, None if term.levels is None else term)


class Batch(NamedTuple):
    columns: list[Array]  # one for each field
    gaps: dict[int, Array]  # for each field with missing values, the rows that lack it; one for a list
    complete: Array  # the rows with no missing value; None if that is all of them

    def complete_columns(self) -> list[Array]:
        return self.columns if self.complete is None else [column[self.complete] for column in self.columns]


def block_rows(width: int) -> int:
    fewest, most = _BLOCK_ROWS
    return min(most, max(fewest, _BLOCK_VALUES // width // fewest * fewest), 1 + _MOST_BLOCK_VALUES // width)


def read_batches(tables: Sequence[Table], fields: Sequence[Field]) -> Iterator[Batch]:
    for table in tables:
        yield from _Reader(table, fields).batches()


class _Reader:
    def __init__(self, table: Table, fields: Sequence[Field]) -> None:
        self.table, self.fields, self.rows_read = table, fields, 0
        self.places = [table.locate(field.name) for field in fields]
        self.lengths = {at: index + 1 for at, index in self.places if index is not None}
        numbers, coded, numbered = [], [], []
        for field, (at, index) in zip(fields, self.places, strict=True):
            if field.levels is not None:
                coded.append(at)
                numbered += [at] * field.levels.numbered
            elif index is None and (kind := table.column(at).kind) not in (NUMBERS, TEXT, EMPTY, UNTYPED):
                raise ValueError(f"{table.label}: column {table.names[at]!r} holds {kind}, not numbers")
            else:
                numbers.append(at)
        # Labels such as 1.1 may stand beside numbers with decimal commas.
        self.notation, self.label_notation = table.notation(numbers), table.notation(numbered)
        self.numbers = set(numbers).difference(coded)
        self.missing_numbers = [float(text) for text in table.missing if value_of(text) is not None]

    def batches(self) -> Iterator[Batch]:
        positions = [at for at, _ in self.places]
        is_fit = any(field.role == "target" for field in self.fields)
        totals = Totals() if is_fit and self.table.rows is None else None
        summed = [number for number, field in enumerate(self.fields) if field.levels is None]
        for cells in self.table.batches(positions, self.numbers, block_rows(len(positions))):
            batch = self._decode(cells)
            if totals:
                totals.add([batch.columns[number] for number in summed], batch.complete)
            self.rows_read += len(cells[0])
            yield batch
        if totals and (row := totals.find(*self.table.end_rows())) is not None:
            raise ValueError(f"{self.table.place(row)}: this row holds the totals of the others; delete it")

    def _decode(self, cells: Cells) -> Batch:
        columns, gaps, lists = [], {}, {}
        for number, field in enumerate(self.fields):
            (at, index), gap = self.places[number], None
            if field.levels is not None:
                gap = (column := self._codes(field.levels, at, cells[number])) == MISSING
            elif index is None:
                column, gap = self._numbers(field, at, cells[number])
            else:
                if at not in lists:
                    lists[at], gap = self._lists(at, cells[number])
                column = lists[at][:, index]
            columns.append(column)
            # A missing group does not make its row incomplete.
            if gap is not None and field.role != "groups" and gap.any():
                gaps[number] = gap
        complete = ~reduce(np.logical_or, gaps.values()) if gaps else None
        for field, (at, _), texts, codes in zip(self.fields, self.places, cells, columns, strict=True):
            # A level that occurs only in incomplete rows is no part of the model, and no fault.
            if (
                isinstance(field.levels, Term)
                and (unseen := (codes == UNSEEN) & (not gaps or complete)).any()
            ):
                row = int(unseen.argmax())
                label = self.table.column(at).label(texts[row].as_py())
                raise self._error(at, row, field.levels.unseen_fault(label))
        return Batch(columns, gaps, complete)

    def _numbers(self, field: Field, at: int, cells: pa.Array) -> tuple[Array, Array | None]:
        """The values, and which are missing unless none is. Whole numbers stay whole, and so exact."""
        if pa.types.is_string(cells.type):
            is_csv = self.table.column(at).kind == UNTYPED
            notation = self.notation if is_csv else self.notation._replace(mark=".")
            if pa.types.is_string((cells := notation.convert(cells)).type):
                cells = pa.array(self._each_distinct(at, cells, notation.read, np.nan))
        gap = None
        if cells.null_count and not pa.types.is_floating(cells.type):
            gap = cells.is_null().to_numpy(zero_copy_only=False)
            cells = cells.fill_null(pa.scalar(0).cast(cells.type))
        values = cells.to_numpy(zero_copy_only=False)
        gap = self._gaps(at, values) if gap is None else gap
        if self.missing_numbers and (marked := np.isin(values, self.missing_numbers)).any():
            values, gap = np.where(marked, 0, values), marked if gap is None else marked | gap
        if field.role == "weights" and (negative := values < 0).any():
            row = int(negative.argmax())
            raise self._error(at, row, f"has {values[row]:g}, a negative weight")
        return values, gap

    def _lists(self, at: int, cells: pa.Array) -> tuple[Array, Array | None]:
        """A matrix with a row for each list."""
        length, present = self.lengths[at], cells.is_valid().to_numpy(zero_copy_only=False)
        if not present.any():
            return np.full((len(cells), length), np.nan), ~present
        lengths = pc.list_value_length(cells).fill_null(length).to_numpy()
        if (odd := lengths != length).any():
            row = int(odd.argmax())
            raise self._error(at, row, f"has a list of {lengths[row]} numbers, where {length} are expected")
        matrix = cells.flatten().to_numpy(zero_copy_only=False).reshape(-1, length)
        if not present.all() or matrix.dtype == object:
            given, matrix = matrix, np.full((len(cells), length), np.nan)
            matrix[present] = given
        return matrix, self._gaps(at, matrix)

    def _gaps(self, at: int, values: Array) -> Array | None:
        """The rows that hold a NaN."""
        if values.dtype.kind != "f" or np.isfinite(values).all():
            return None
        values = values.reshape(len(values), -1)
        if (infinite := np.isinf(values).any(axis=1)).any():
            raise self._error(at, int(infinite.argmax()), "has an infinity")
        return np.isnan(values).any(axis=1)

    def _codes(self, levels: Term | Labels, at: int, cells: pa.Array) -> Array:
        table, label_of = self.table, self.table.column(at).label
        kind, stated = table.column(at).kind, table.options.missing is not None

        def code(value: Any) -> int:
            text = unquoted(label_of(value))
            if text in table.missing:
                if isinstance(levels, Term):
                    if stated or text not in (levels.levels or ()):
                        return MISSING
                # A format with nulls tells them from a text such as "NA".
                elif stated or kind != TEXT or not text:
                    levels.markers.add(text)
                    return MISSING
            if levels.numbered and kind == UNTYPED:
                with suppress(ValueError):  # what is no number in this file's notation is still a label
                    text = self.label_notation.plainly(text) or text
            found = levels.code(text)
            # Saved models may know a period by its stored number.
            return levels.code(str(value)) if found == UNSEEN and label_of is not str else found

        if pa.types.is_nested(cells.type):
            raise self._error(at, 0, f"holds {cells.type} values, which cannot be labels")
        return self._each_distinct(at, cells, code, np.int32(MISSING))

    def _each_distinct(self, at: int, cells: pa.Array, convert: Callable[[Any], Any], absent: Any) -> Array:
        """Calls `convert` once for each distinct value."""
        encoded = cells.dictionary_encode(null_encoding="encode")
        indices, distinct, results = encoded.indices.to_numpy(), encoded.dictionary, []
        if pa.types.is_floating(cells.type):  # Python would spell a float32 with the digits of a float64
            distinct = distinct.cast(pa.string())
        for value in distinct.to_pylist():
            try:
                results.append(absent if value is None else convert(value))
            except ValueError as error:
                row = int((indices == len(results)).argmax())
                raise self._error(at, row, f"has {quote(str(value).strip())}, {error}") from None
        return np.array(results, dtype=type(absent))[indices]

    def _error(self, at: int, row: int, fault: str) -> CellError:
        return CellError(f"{self.table.place(self.rows_read + row)}: column {self.table.names[at]!r} {fault}")
