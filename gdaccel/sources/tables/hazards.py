"""What DuckDB would misread in a CSV file. The search takes a small share of the time that parsing does."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gdaccel.sources.tables.text import Layout, chunks

_JOINED_DIGITS = re.compile(rb"_(?<=\d_)\d")
_QUOTE, _LINE_FEED, _RETURN = b'"\n\r'


class Hazards(NamedTuple):
    false_numbers: bool  # texts such as `5_4` and `+-5`, which it takes for numbers
    quoted_breaks: bool  # line breaks within quotes, where one of its threads may start a false row
    open_quote: bool  # one may never be closed, and a lone thread would drop the rows after it


def find_hazards(path: Path, label: str, layout: Layout) -> Hazards:
    """Always reads to the end: DuckDB ignores gzip's checksum, and a Zstandard file that is cut short."""
    false_numbers = quoted_breaks = in_quotes = stray_quote = False
    header, before = layout.skipped_bytes, b"\n\n"
    # A cell's first quote follows one of these, the last of which ends a byte-order mark.
    opens_cell = np.isin(np.arange(256), [ord(layout.separator), _QUOTE, _LINE_FEED, _RETURN, 0xBF])
    for chunk in chunks(path, label):
        if header < len(chunk) and not false_numbers:
            seam = b"" if header else before + chunk[:2]
            false_numbers = _has_false_number(seam) or _has_false_number(chunk[header:])
        if in_quotes or b'"' in chunk:
            text = np.frombuffer(before[-1:] + chunk + b"\n", np.uint8)
            places = np.flatnonzero(text[1:-1] <= _QUOTE)
            codes = text[1:][places]
            is_quote = codes == _QUOTE
            # One that follows a digit in the middle of a cell, as in 5" disk, neither opens nor closes it.
            counts, quotes = is_quote.copy(), places[is_quote]
            counts[is_quote] = (text[quotes] - ord("0") > 9) | opens_cell[text[quotes + 2]]
            inside = np.logical_xor.accumulate(counts) ^ in_quotes
            quoted_breaks |= bool((inside & ((codes == _LINE_FEED) | (codes == _RETURN))).any())
            stray_quote |= not opens_cell[text[places[inside & is_quote]]].all()
            in_quotes = bool(inside[-1]) if len(inside) else in_quotes
        header, before = max(0, header - len(chunk)), chunk[-2:]
    # Any other quote within a cell upsets the count, so that an open one could pass.
    return Hazards(false_numbers, quoted_breaks, in_quotes or (quoted_breaks and stray_quote))


def _has_false_number(text: bytes) -> bool:
    # A search for one byte is many times quicker, and nearly always fails.
    return bool(b"_" in text and _JOINED_DIGITS.search(text)) or (b"+" in text and b"+-" in text)
