"""Tells columns of numbers, of lists and of text apart, across all the tables of a scan."""

import re
from collections.abc import Sequence

import pyarrow.compute as pc

from gdaccel.sources.tables.batches import Field, Labels, read_batches
from gdaccel.sources.tables.complete_rows import RowCounts
from gdaccel.sources.tables.formats.numbers import is_number, unquoted
from gdaccel.sources.tables.formats.table import EMPTY, LISTS, NUMBERS, TEXT, UNTYPED, Table

_DIGITS = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def number_columns(tables: Sequence[Table], name: str) -> list[str]:
    """A column's name; or, if it holds lists, a name for each element of the first."""
    for table in tables:
        if table.column(position := table.position(name)).kind == LISTS:
            for (cells,) in table.batches([position], (), 1 << 8):
                if len(lengths := pc.list_value_length(cells).drop_null()):
                    return [f"{name}[{index}]" for index in range(lengths[0].as_py() or 1)]
    return [name]


def is_stored_as_text(tables: Sequence[Table], name: str) -> bool:
    """Such text may differ on purpose where its numbers are equal, as versions 1.1 and 1.10 do."""
    return all(table.column(table.position(name)).kind == TEXT for table in tables)


def column_kind(tables: Sequence[Table], name: str) -> str:
    """Text is judged by its first values. A later one of the other kind is an error when it is read."""
    kind = EMPTY
    for table in tables:
        stored = table.column(position := table.position(name)).kind
        if stored == UNTYPED:
            cells = table.first_cells(position)
            if cells and all(map(_DIGITS.fullmatch, cells)):  # much quicker than `is_number`
                return NUMBERS
            values = [cell for cell in cells if unquoted(cell) not in table.missing]
            if values := values or _first_values(table, name):
                return TEXT if 2 * sum(map(is_number, values)) < len(values) else NUMBERS
        elif stored == NUMBERS:
            kind = NUMBERS
        elif stored != EMPTY:
            return stored
    if kind == EMPTY and not any(read_batches(tables, [Field(name)])):
        RowCounts(tables, ()).require_rows()
    return kind


def _first_values(table: Table, name: str) -> list[str]:
    labels = Labels()
    for _ in read_batches([table], [Field(name, labels)]):
        if labels.codes:
            break
    return list(labels.codes)
