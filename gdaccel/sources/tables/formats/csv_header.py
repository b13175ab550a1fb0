"""Finds a CSV file's separator and header among its first lines, which may hold titles and notes."""

import csv
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from gdaccel.core.encoding import tidy
from gdaccel.sources.tables.formats.csv_text import Text
from gdaccel.sources.tables.formats.numbers import MISSING_MARKERS, is_number
from gdaccel.sources.tables.formats.table import ReadOptions

NO_HEADER = "pass --no-header (in Python, header=False), and its columns are column1, column2 and so on"
_SEPARATORS = ",;\t|"
_HEAD_LINES = 200
_MOST_TITLE_ROWS = 100


class Header(NamedTuple):
    names: list[str]
    separator: str
    width: int  # cells in most rows, which is more than the names if lines end in separators
    lines: int  # above the first row of data
    start: int  # the byte at which that row starts


def find_header(text: Text, wanted: Collection[str], options: ReadOptions) -> Header:
    raw, lines = _first_lines(text)
    if not "".join(lines).strip():
        raise ValueError(f"{text.label} is empty")
    wanted = {tidy(name).casefold() for name in wanted}
    separators = options.separator or _SEPARATORS
    if options.header:
        separator, skipped, rows = _best_header(lines, separators, wanted)
        names = _trimmed(rows[skipped - 1])
    else:
        # A separator splits every row alike. The comma comes last, since it may be a decimal mark.
        widths = {each: set(map(len, filter(_trimmed, _rows(lines, each)))) for each in separators[::-1]}
        separator = max(widths, key=lambda each: (min(widths[each], default=0) > 1, -len(widths[each])))
        skipped, rows = 0, _rows(lines, separator)
        names = [f"column{at + 1}" for at in range(max(map(len, map(_trimmed, rows)), default=1))]
    found = wanted <= {tidy(name).casefold() for name in names} and (options.header or len(names) > 1)
    if not (found or options.separator) and _is_aligned(lines):
        raise ValueError(
            f"{text.label} has its columns separated by spaces; pass --separator ' ' (in Python, "
            f'separator=" ").' + f" If it has no header, also {NO_HEADER}." * options.header
        )
    if all((is_number(name) or tidy(name) in MISSING_MARKERS) and tidy(name) not in wanted for name in names):
        raise ValueError(f"{text.label} has no header; {NO_HEADER}")
    reader = _reader(lines, separator)
    list(islice(reader, skipped))
    width = max(len(names), _usual(list(map(len, filter(_trimmed, rows[skipped:])))))
    return Header(names, separator, width, reader.line_num, sum(map(len, raw[: reader.line_num])))


def first_rows(text: Text, header: Header) -> list[list[str]]:
    """Those that are not blank, each as wide as the header."""
    rows, width = _rows(_first_lines(text)[1][header.lines :], header.separator), len(header.names)
    return [(row + [""] * width)[:width] for row in rows if _trimmed(row)]


def _best_header(lines: list[str], separators: str, wanted: set[str]) -> tuple[str, int, list[list[str]]]:
    """The header has the most wanted names. Among equals, it is as wide as the table, wordiest and first."""
    # A name such as 2020 may be found in any row of the data.
    wanted_words = {name for name in wanted if not is_number(name)}
    best, result = (-1, False, 0), (separators[0], 1, [[""]])
    text = "".join(lines)
    # Every separator that the text lacks gives the same single column.
    absent = [separator for separator in separators if separator not in text]
    for separator in (each for each in separators if each not in absent[1:]):
        if separator in absent and best >= (len(wanted_words), True, 1):
            continue
        rows = _rows(lines, separator)
        widths = [len(_trimmed(row)) for row in rows]
        usual = _usual(widths)
        for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            if best >= (len(wanted_words), True, len(row)):
                continue
            fits = widths[index] >= usual
            if separator == " ":
                # Prose splits at spaces too, and a header may follow a mark such as "#" or "Data:".
                row = rows[index] = row[1:] if row and row[0].endswith(("#", ":")) else row
                fits = len(_trimmed(row)) == _usual([width for width in widths if width][-3:])
            cells = {tidy(cell).casefold() for cell in row if cell.strip() not in MISSING_MARKERS}
            if cells and (len(cells & wanted_words), fits, len(cells)) > best:
                words = sum(cell in wanted or not is_number(cell) for cell in cells)
                if (rank := (len(cells & wanted_words), fits, words)) > best:
                    best, result = rank, (separator, index + 1, rows)
    return result


def _is_aligned(lines: list[str]) -> bool:
    last = [line.split() for line in lines if line.strip()][-2:]
    return all(
        len(cells) == len(last[0]) > 1 and any(map(is_number, cells)) and not set(",;|") & set("".join(cells))
        for cells in last
    ) and any(" " in line.strip() and "\t" not in line for line in lines[-3:])


def _first_lines(text: Text) -> tuple[list[bytes], list[str]]:
    raw = text.first_lines(_HEAD_LINES)
    with suppress(UnicodeDecodeError):
        # UTF-16 passes for UTF-8 with a zero byte beside each letter.
        if b"\0" not in b"".join(raw[:1]):
            return raw, [line.decode("utf-8" if number else "utf-8-sig") for number, line in enumerate(raw)]
    raise text.encoding_error()


def _reader(lines: Sequence[str], separator: str) -> Any:
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    return csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ")


def _rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    # A wrong separator can make one endless cell.
    with suppress(csv.Error):
        rows.extend(_reader(lines, separator))
    return rows


def _usual(widths: Sequence[int]) -> int:
    counts = Counter(filter(None, widths))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _trimmed(row: list[str]) -> list[str]:
    """Without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return row[:width]
