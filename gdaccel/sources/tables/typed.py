"""Tables whose columns have Arrow types."""

import re
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence

import pyarrow as pa

from gdaccel.sources.tables.spelling import Notation
from gdaccel.sources.tables.table import Cells, Table

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_PLAIN_TYPES = (pa.float64(), pa.float32(), pa.string(), pa.bool_())
_SAVED_INDEX = re.compile(r"__index_level_\d+__")


class TypedTable(Table):
    typed = True

    def __init__(self, header: Sequence[str], rows: int) -> None:
        self._name_columns(header)
        self.rows = rows
        self.idle = frozenset(at for at, name in enumerate(self.names) if _SAVED_INDEX.fullmatch(name))

    @abstractmethod
    def _stored_type(self, position: int) -> pa.DataType: ...

    @abstractmethod
    def _stored_batches(self, positions: Sequence[int], rows: int) -> Iterator[Cells]: ...

    def batches(
        self, positions: Sequence[int], numbers: Collection[int], notation: Notation, rows: int
    ) -> Iterator[Cells]:
        odd = [at for at, position in enumerate(positions) if not _is_plain(self._stored_type(position))]
        for cells in map(list, self._stored_batches(positions, rows)):
            for at in odd:
                cells[at] = _simplified(cells[at])
            yield cells

    def is_text(self, position: int) -> bool:
        return self._type(position) in _TEXT_TYPES

    def foreign_kind(self, position: int) -> str | None:
        kind = self._type(position)
        if _is_plain(kind) or pa.types.is_decimal(kind) or kind in (*_TEXT_TYPES, pa.null(), pa.float16()):
            return None
        return "dates or times" if pa.types.is_temporal(kind) else f"{kind} values"

    def has_no_values(self, position: int) -> bool:
        return pa.types.is_null(self._type(position))

    def is_float32(self, position: int) -> bool:
        return pa.types.is_float32(self._type(position))

    def _type(self, position: int) -> pa.DataType:
        kind = self._stored_type(position)
        return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_plain(kind: pa.DataType) -> bool:
    return kind in _PLAIN_TYPES or pa.types.is_integer(kind)


def _simplified(cells: pa.Array) -> pa.Array:
    """In a type that all of Arrow's functions take."""
    kind = cells.type
    if pa.types.is_dictionary(kind):
        return _simplified(cells.dictionary).take(cells.indices)
    if isinstance(cells, pa.ExtensionArray):
        return _simplified(cells.storage)
    # Arrow rounds a decimal correctly only when it reads it from text.
    if kind in _TEXT_TYPES or pa.types.is_decimal(kind):
        return cells.cast(pa.string())
    return cells.cast(pa.float64()) if kind in (pa.float16(), pa.null()) else cells
