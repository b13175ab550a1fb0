"""Splits a chunk of CSV rows into cells of text, with PyArrow."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from gdaccel.core.encoding import quote
from gdaccel.core.rows import Array
from gdaccel.sources.tables.formats.csv_header import Header
from gdaccel.sources.tables.formats.csv_text import RowError, split_rows

_BLANK = ' \t\u00a0"'


def parse(
    header: Header, positions: Sequence[int], start: int, chunk: memoryview
) -> tuple[list[pa.Array], Array]:
    """The cells of the rows that are not blank, and those rows' indexes. `start` is the chunk's offset."""
    named, separator = len(header.names), header.separator

    def refuse(index: int, cells: int) -> RowError:
        rows = split_rows(chunk, separator)
        return RowError(
            start + sum(map(len, rows[:index])),
            f"the header names {named} columns, but {quote(rows[index].decode(errors='replace').strip())} "
            f"has {cells}. Correct or delete that line; a value that holds {separator!r} needs quotes.",
        )

    text: Any = chunk
    if separator == " ":
        text = b"".join(b" ".join(row.split()) + b"\n" for row in split_rows(chunk, separator))
    wanted = [*positions, *range(named, header.width)]
    columns, odd = _read(text, header, wanted)
    if odd:
        rows = split_rows(text, separator)
        for row in odd:
            rows[row.number - 1] = _mended(row, header)
        columns, odd = _read(text := b"".join(rows), header, wanted)
    if odd:
        raise refuse(odd[0].number - 1, odd[0].actual_columns)
    if len(extra := columns[len(positions) :]) and not (blank := _blank_rows(extra)).all():
        raise refuse(int(blank.argmin()), header.width)
    columns, kept = columns[: len(positions)], np.arange(len(columns[0]))
    # In a file of one column, a blank row is a missing value.
    if named > 1 and _blank_rows(columns).any():
        kept = np.flatnonzero(~_blank_rows(_read(text, header, range(named))[0]))
        columns = [column.take(kept) for column in columns]
    return columns, kept


def _read(text: Any, header: Header, positions: Sequence[int]) -> tuple[list[pa.Array], list[Any]]:
    """The columns, and the rows that were left out for having too few or too many cells."""
    odd: list[Any] = []

    def skip(row: Any) -> str:
        odd.append(row)
        return "skip"

    names, types = list(map(str, range(header.width))), dict.fromkeys(map(str, positions), pa.string())
    table = csv.read_csv(
        pa.py_buffer(text),
        csv.ReadOptions(use_threads=False, block_size=len(text) + 1, column_names=names),
        csv.ParseOptions(delimiter=header.separator, ignore_empty_lines=False, invalid_row_handler=skip),
        csv.ConvertOptions(column_types=types, include_columns=list(types), check_utf8=False),
    )
    return [each.chunk(0) if each.num_chunks == 1 else each.combine_chunks() for each in table.columns], odd


def _mended(row: Any, header: Header) -> bytes:
    """A row that differs from the others only by the separators at its end, or by spaces before quotes."""
    separator = header.separator
    if not row.text.strip(separator + _BLANK):
        return b"\r\n"
    bare = row.text.rstrip(separator + " \t")
    filled = row.actual_columns - row.text[len(bare) :].count(separator)
    if filled <= len(header.names) <= row.actual_columns:
        return f"{bare}{separator * (header.width - filled)}\n".encode()
    closer = re.sub(f'(^|{re.escape(separator)}) +("[^"]*")', r"\1\2", row.text)
    return f"{closer}\n".encode()


def _blank_rows(columns: Sequence[pa.Array]) -> Array:
    blank = np.ones(len(columns[0]), dtype=bool)
    for column in columns:
        blank &= pc.binary_length(pc.utf8_trim(column, _BLANK)).to_numpy() == 0
        if not blank.any():
            break
    return blank
