"""What the Arrow type of a Parquet or frame column means for a fit."""

import json
from functools import partial

import pyarrow as pa

from gdaccel.sources.tables.formats.table import EMPTY, LISTS, NUMBERS, TEXT, Column

_TEXT_TYPES = (pa.string(), pa.large_string(), pa.string_view())
_LIST_TYPES = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


def describe(field: pa.Field, is_category: bool) -> Column:
    stored, notes = (
        field.type.value_type if pa.types.is_dictionary(field.type) else field.type,
        field.metadata,
    )
    # Until pandas has registered its type for periods, that shows only in the field's notes.
    if getattr(stored, "extension_name", None) == "pandas.period":
        return Column("dates or times", is_category, label=partial(_period, stored.freq))
    if notes and notes.get(b"ARROW:extension:name") == b"pandas.period":
        frequency = json.loads(notes[b"ARROW:extension:metadata"])["freq"]
        return Column("dates or times", is_category, label=partial(_period, frequency))
    value = stored.value_type if isinstance(stored, _LIST_TYPES) else stored
    if pa.types.is_floating(value) or pa.types.is_integer(value) or pa.types.is_boolean(value):
        return Column(NUMBERS if value is stored else LISTS, is_category, pa.types.is_float32(value))
    if stored in _TEXT_TYPES or pa.types.is_decimal(stored):
        return Column(TEXT if stored in _TEXT_TYPES else NUMBERS, is_category)
    other = "dates or times" if pa.types.is_temporal(stored) else f"{stored} values"
    return Column(EMPTY if pa.types.is_null(stored) else other, is_category)


def simplified(cells: pa.Array) -> pa.Array:
    """In a type that all of Arrow's functions take."""
    if isinstance(cells, pa.DoubleArray | pa.FloatArray | pa.Int64Array):
        return cells
    if isinstance(cells, pa.DictionaryArray):
        return simplified(cells.dictionary).take(cells.indices)
    if isinstance(cells, pa.ExtensionArray):
        return simplified(cells.storage)
    # Arrow rounds a decimal correctly only when it reads it from text.
    if cells.type in _TEXT_TYPES or pa.types.is_decimal(cells.type):
        return cells.cast(pa.string())
    return cells.cast(pa.float64()) if cells.type in (pa.float16(), pa.null()) else cells


def _period(frequency: str, ordinal: int) -> str:
    import pandas as pd

    return str(pd.Period(ordinal=ordinal, freq=frequency))
