"""Tables whose columns have Arrow types."""

import json
import re
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import pyarrow as pa

from gdaccel.sources.tables.formats.partitions import Partition
from gdaccel.sources.tables.formats.table import EMPTY, LISTS, NUMBERS, TEXT, Cells, Table

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)
_PLAIN_TYPES = (pa.float64(), pa.float32(), pa.string(), pa.bool_())
_SAVED_INDEX = re.compile(r"__index_level_\d+__")


class TypedTable(Table):
    @abstractmethod
    def _field(self, position: int) -> pa.Field: ...

    @abstractmethod
    def _record_batches(self, positions: Sequence[int], rows: int) -> Iterator[Cells]: ...

    def _name_columns(self, header: Sequence[str], partitions: Sequence[Partition] = ()) -> None:
        super()._name_columns(header, partitions)
        self.ignored |= {at for at, name in enumerate(self.names) if _SAVED_INDEX.fullmatch(name)}

    def _stored_batches(
        self, positions: Sequence[int], numbers: Collection[int], rows: int
    ) -> Iterator[Cells]:
        odd = [at for at, position in enumerate(positions) if not _is_plain(self._field(position).type)]
        for cells in map(list, self._record_batches(positions, rows)):
            for at in odd:
                cells[at] = _simplified(cells[at])
            yield cells

    def _stored_kind(self, position: int) -> str:
        kind = self._value_type(position)
        if kind in _TEXT_TYPES:
            return TEXT
        if _is_number(kind) or pa.types.is_decimal(kind):
            return NUMBERS
        if isinstance(kind, _LIST_TYPES) and _is_number(kind.value_type):
            return LISTS
        if pa.types.is_temporal(kind) or _is_period(kind):
            return "dates or times"
        return EMPTY if pa.types.is_null(kind) else f"{kind} values"

    def is_float32(self, position: int) -> bool:
        if position in self._partitions:
            return False
        kind = self._value_type(position)
        return pa.types.is_float32(kind.value_type if isinstance(kind, _LIST_TYPES) else kind)

    def labeller(self, position: int) -> Callable[[Any], str]:
        """pandas stores a period as a count since 1970, and only pandas can name it."""
        if position in self._partitions:
            return str
        kind, notes = self._value_type(position), self._field(position).metadata or {}
        if _is_period(kind):
            frequency = kind.freq
        elif notes.get(b"ARROW:extension:name") == b"pandas.period":
            frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
        else:
            return str
        import pandas as pd

        return lambda ordinal: str(pd.Period(ordinal=ordinal, freq=frequency))

    def _value_type(self, position: int) -> pa.DataType:
        kind = self._field(position).type
        return kind.value_type if pa.types.is_dictionary(kind) else kind


def _is_plain(kind: pa.DataType) -> bool:
    return kind in _PLAIN_TYPES or pa.types.is_integer(kind)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _is_period(kind: pa.DataType) -> bool:
    return getattr(kind, "extension_name", None) == "pandas.period"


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
