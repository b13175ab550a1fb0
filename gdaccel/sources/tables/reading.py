"""From a table's cells to checked numbers, and from those to blocks of features."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gdaccel.core.encoding import MISSING, MISSING_SPELLINGS, UNSEEN, Encoding, Term, quote
from gdaccel.core.rows import Array
from gdaccel.sources.tables.spelling import Notation, null_unless, unquoted
from gdaccel.sources.tables.table import Cells, Table

# Small enough to be in the cache still when a pass reads it, and large enough to hide Python's overhead.
_BLOCK_VALUES = 1 << 20
_BLOCK_ROWS = (1 << 11, 1 << 16)


class Field(NamedTuple):
    """A column to read: as numbers, or as text that `code` turns into a number or MISSING."""

    name: str
    code: Callable[[str], int] | None = None
    is_weight: bool = False
    is_label: bool = False  # a missing label does not make its row incomplete
    numbered: bool = False  # whether `code` is given numbers in their plain spelling
    term: Term | None = None  # the model's levels, if `code` may find a text UNSEEN

    @classmethod
    def of(cls, term: Term) -> "Field":
        if term.levels is None:
            return cls(term.column)
        return cls(term.column, term.code, numbered=term.numbered, term=term)


class Batch(NamedTuple):
    columns: list[NDArray[Any]]
    complete: NDArray[np.bool_] | None  # the rows with no missing value; None if that is all of them

    def complete_columns(self) -> list[NDArray[Any]]:
        return self.columns if self.complete is None else [column[self.complete] for column in self.columns]


def block_rows(width: int) -> int:
    fewest, most = _BLOCK_ROWS
    return min(most, max(fewest, _BLOCK_VALUES // width // fewest * fewest))


def read_batches(tables: Sequence[Table], fields: Sequence[Field]) -> Iterator[Batch]:
    for table in tables:
        table.require_unchanged()
        yield from _Reader(table, fields).batches()
        table.require_unchanged()


def fill_features(X: Array, encoding: Encoding, columns: Sequence[NDArray[Any]]) -> None:
    """Writes each term's column into X: numbers as they are, and levels as indicators."""
    at = 0
    for term, column in zip(encoding, columns, strict=False):
        if term.levels is None:
            X[:, at] = column
            at += 1
        else:
            X[:, at : at + len(term.levels) - 1] = 0
            rows = np.flatnonzero(column > 0)
            X[rows, at - 1 + column[rows]] = 1
            at += len(term.levels) - 1


class _Reader:
    def __init__(self, table: Table, fields: Sequence[Field]) -> None:
        self.table, self.fields, self.rows_read = table, fields, 0
        self.positions = [table.position(field.name) for field in fields]
        placed = list(zip(fields, self.positions, strict=True))
        self.numbers = {at for field, at in placed if field.code is None}
        for at in self.numbers if table.typed else ():
            if kind := table.foreign_kind(at):
                raise ValueError(f"{table.label}: column {table.names[at]!r} holds {kind}, not numbers")
        # Labels such as 1.1 may stand beside numbers with decimal commas.
        self.notation, self.label_notation = (
            table.notation(columns) if columns else Notation()
            for columns in (sorted(self.numbers), [at for field, at in placed if field.numbered])
        )
        self.numbers -= {at for field, at in placed if field.code is not None}

    def batches(self) -> Iterator[Batch]:
        rows = block_rows(len(self.fields))
        for cells in self.table.batches(self.positions, self.numbers, self.notation, rows):
            columns, complete = [], None
            for field, position, array in zip(self.fields, self.positions, cells, strict=True):
                is_coded = field.code is not None
                column, present = (
                    self._codes(field, position, array) if is_coded else self._numbers(field, array)
                )
                columns.append(column)
                if present is not None and not field.is_label:
                    complete = present if complete is None else complete & present
            self._refuse_unseen(cells, Batch(columns, complete))
            self.rows_read += len(cells[0])
            yield Batch(columns, complete)

    def _refuse_unseen(self, cells: Cells, batch: Batch) -> None:
        """A level that occurs only in incomplete rows is no part of the model, and no fault."""
        for field, texts, codes in zip(self.fields, cells, batch.columns, strict=False):
            if field.term is not None:
                unseen = codes == UNSEEN if batch.complete is None else (codes == UNSEEN) & batch.complete
                if unseen.any():
                    row = int(unseen.argmax())
                    raise self._error(row, str(field.term.unseen_error(str(texts[row].as_py()))))

    def _numbers(self, field: Field, cells: pa.Array) -> tuple[Array, Array | None]:
        """The values, and which are present unless all are."""
        if cells.null_count and pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.float64())
        is_text = pa.types.is_string(cells.type)
        values = self._read_numbers(field, cells) if is_text else cells.to_numpy(zero_copy_only=False)
        if field.is_weight and (negative := values < 0).any():
            row = int(negative.argmax())
            raise self._error(row, f"column {field.name!r} has {values[row]:g}, a negative weight")
        if values.dtype.kind != "f" or (finite := np.isfinite(values)).all():
            return values, None
        if (infinite := np.isinf(values)).any():
            row = int(infinite.argmax())
            raise self._error(row, f"column {field.name!r} has an infinity ({values[row]})")
        return values, finite

    def _read_numbers(self, field: Field, texts: pa.Array) -> Array:
        def read(text: str) -> float:
            try:
                return self.notation.read(text)
            except ValueError as error:
                raise ValueError(f"column {field.name!r} has {quote(text.strip())}, {error}") from None

        values = self.notation.plain_numbers(texts)
        if np.count_nonzero(doubtful := np.isnan(values)) == texts.null_count:
            return values
        return np.where(
            doubtful, self._convert(null_unless(doubtful, texts), read, np.float64(np.nan)), values
        )

    def _codes(self, field: Field, position: int, texts: pa.Array) -> tuple[Array, Array | None]:
        # A format with nulls tells them from a text such as "NA".
        missing = {""} if self.table.typed and self.table.is_text(position) else MISSING_SPELLINGS

        def code(text: str) -> int:
            assert field.code is not None
            text = unquoted(text)
            if text in missing:
                return MISSING
            if field.numbered and not self.table.typed:
                with suppress(ValueError):  # what is no number in this file's notation is still a label
                    text = self.label_notation.plainly(text) or text
            return field.code(text)

        if pa.types.is_nested(texts.type):
            raise self._error(0, f"column {field.name!r} holds {texts.type} values, which cannot be labels")
        codes = self._convert(texts, code, np.int32(MISSING))
        return codes, None if (present := codes != MISSING).all() else present

    def _convert(self, texts: pa.Array, convert: Callable[[str], Any], absent: Any) -> Array:
        """Calls `convert` once for each distinct text."""
        encoded = texts.dictionary_encode(null_encoding="encode")
        indices, results = encoded.indices.to_numpy(), []
        distinct = encoded.dictionary
        # Python would spell a float32 with the digits of a float64.
        for text in (
            distinct.cast(pa.string()) if pa.types.is_floating(texts.type) else distinct
        ).to_pylist():
            try:
                results.append(absent if text is None else convert(str(text)))
            except ValueError as error:
                raise self._error(int((indices == len(results)).argmax()), str(error)) from None
        return np.array(results, dtype=type(absent))[indices]

    def _error(self, row: int, message: str) -> ValueError:
        return ValueError(f"{self.table.label}, data row {self.rows_read + row + 1:,}: {message}")
