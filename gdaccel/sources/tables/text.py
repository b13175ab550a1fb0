"""The lines and rows of a CSV file, compressed or not, and where its table starts."""

import csv
import io
import lzma
import zipfile
import zlib
from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice, takewhile
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from gdaccel.core.encoding import MISSING_SPELLINGS, quote, tidy
from gdaccel.sources.tables.spelling import is_number

_SEPARATORS = ",;\t|"
_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
COMPRESSED_SUFFIXES = (*_CODECS, ".zip", ".xz")
_LONGEST_LINE = 2_000_000  # DuckDB's limit
_HEAD_LINES = 200
_HEAD_CHARACTERS = 1 << 22
_MOST_TITLE_ROWS = 100
_CHUNK_BYTES = 1 << 18
# A row of only these is skipped. DuckDB keeps the quotes of a value that follows several spaces.
BLANK = ' \t\u00a0"'


class UnreadableError(Exception):
    """One way of reading a file has failed, and another may not."""


class Layout(NamedTuple):
    separator: str
    skipped: int  # rows down to and including the header
    skipped_bytes: int  # no more than those rows take
    header: list[str]
    uniform: bool  # whether the first lines, even those within quotes, all end one way
    missing: tuple[str, ...]  # the spellings of a missing value that the file is likely to have


@contextmanager
def open_lines(path: Path, label: str) -> Iterator[Iterator[str]]:
    with ExitStack() as stack:
        file = stack.enter_context(path.open("rb"))
        try:
            text = io.TextIOWrapper(_unpacked(file, path.suffix.lower(), label), "utf-8-sig", newline="")
            yield iter(lambda: _read_line(text, label), "")
        except (zipfile.BadZipFile, RuntimeError) as error:
            raise ValueError(f"{label} cannot be unpacked: {error}") from None


def chunks(path: Path, label: str) -> Iterator[bytes]:
    """The file's bytes, unpacked."""
    with path.open("rb") as file:
        stream = _unpacked(file, path.suffix.lower(), label)
        try:
            yield from iter(lambda: stream.read(_CHUNK_BYTES), b"")
        except OSError as error:
            raise _damaged(label, error) from None


def strict_rows(path: Path, label: str, layout: Layout) -> Generator[list[str]]:
    """The rows that are not blank, each as wide as the header. With one column, blank ones too."""
    width, separator = len(layout.header), layout.separator
    with open_lines(path, label) as lines:
        above = parse(lines, separator)
        list(islice(above, layout.skipped))
        reader, line = parse(lines, separator, strict=True), above.line_num + 1
        try:
            for row in reader:
                if (
                    len(row) != width
                    and (filled := len(trimmed(row)))
                    and (filled > width or len(row) < width)
                ):
                    raise UnreadableError(
                        f"{label}, line {line:,}: the header names {width} columns, but "
                        f"{quote(separator.join(row))} has {filled if filled > width else len(row)}. "
                        f"Correct or delete that line; a value that holds {separator!r} needs quotes."
                    )
                if width == 1:
                    yield row[:1] or [""]
                elif len(row) >= width and (row[0].strip(BLANK) or "".join(row[:width]).strip(BLANK)):
                    yield row if len(row) == width else row[:width]
                line = above.line_num + reader.line_num + 1
        except csv.Error as error:
            cause = "a cell is too long, or " * ("field limit" in str(error))
            raise UnreadableError(
                f"{label}, line {line:,}: {cause}a quote is not closed or is out of place ({error})"
            ) from None


def parse(lines: Iterator[str] | Sequence[str], separator: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def trimmed(row: list[str]) -> list[str]:
    """Without the empty cells at its end."""
    width = len(row)
    while width and not row[width - 1].strip():
        width -= 1
    return row[:width]


def find_layout(path: Path, label: str, wanted: Collection[str]) -> Layout:
    """The header has the most wanted names. Among equals, it is as wide as the table, wordiest and first."""
    lines = _first_lines(path, label)
    wanted = {tidy(name).casefold() for name in wanted}
    # A name such as 2020 may be found in any row of the data.
    wanted_words = {name for name in wanted if not is_number(name)}
    best: tuple[tuple[int, bool, int], str, int, list[list[str]]] | None = None
    text = "".join(lines)
    # Every separator that the text lacks gives the same single column.
    absent = [separator for separator in _SEPARATORS if separator not in text]
    for separator in (each for each in _SEPARATORS if each not in absent[1:]):
        if best is not None and separator in absent and best[0] >= (len(wanted_words), True, 1):
            continue
        rows = _parse_start(lines, separator)
        widths = Counter(len(trimmed(row)) for row in rows)
        usual = max((width for width in widths if width), key=lambda width: (widths[width], width), default=0)
        for index, row in enumerate(rows[:_MOST_TITLE_ROWS]):
            if best is not None and best[0] >= (len(wanted_words), True, len(row)):
                continue
            cells = {tidy(cell).casefold() for cell in row if cell.strip() not in MISSING_SPELLINGS}
            matches, fits = len(cells & wanted_words), len(trimmed(row)) >= usual
            if cells and (best is None or (matches, fits, len(cells)) > best[0]):
                rank = (matches, fits, sum(cell in wanted or not is_number(cell) for cell in cells))
                if best is None or rank > best[0]:
                    best = (rank, separator, index, rows)
    if best is None:
        raise ValueError(f"{label} is empty")
    (_, _, words), separator, index, rows = best
    if not words:
        raise ValueError(f"{label} has no header; add a first row that names its columns")
    endings = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    missing = tuple(each for each in sorted(MISSING_SPELLINGS) if each == "NA" or each in text)
    above = sum(map(len, lines[: index + 1]))
    return Layout(separator, index + 1, above, trimmed(rows[index]), len(endings) < 2, missing)


def first_rows(path: Path, label: str, layout: Layout) -> list[list[str]]:
    return _parse_start(_first_lines(path, label), layout.separator)[layout.skipped :]


def _parse_start(lines: list[str], separator: str) -> list[list[str]]:
    rows: list[list[str]] = []
    # A wrong separator can make one endless cell.
    with suppress(csv.Error):
        rows.extend(parse(lines, separator))
    return rows


def _first_lines(path: Path, label: str) -> list[str]:
    size = 0

    def within_bound(line: str) -> bool:
        nonlocal size
        size += len(line)
        return size <= _HEAD_CHARACTERS

    with open_lines(path, label) as lines:
        return list(takewhile(within_bound, islice(lines, _HEAD_LINES)))


def _read_line(text: IO[str], label: str) -> str:
    try:
        line = text.readline(_LONGEST_LINE)
    except UnicodeDecodeError:
        raise ValueError(f'{label} is neither Parquet nor UTF-8 text; save it as "CSV UTF-8"') from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise _damaged(label, error) from None
    if len(line) == _LONGEST_LINE:
        raise ValueError(f"{label} has a line of more than {_LONGEST_LINE:,} characters")
    return line


def _damaged(label: str, error: Exception) -> ValueError:
    return ValueError(f"{label} is damaged or cut short: {error}")


def _unpacked(file: IO[bytes], suffix: str, label: str) -> Any:
    if suffix in _CODECS:
        return pa.CompressedInputStream(file, _CODECS[suffix])
    if suffix == ".xz":
        return lzma.LZMAFile(file)
    if suffix != ".zip":
        return file
    archive = zipfile.ZipFile(file)
    # macOS adds hidden files to the archives that it makes.
    members = [name for name in archive.namelist() if not (name.endswith("/") or Path(name).name[:1] == ".")]
    if len(members) != 1:
        raise ValueError(f"{label} holds {len(members)} files; unpack it and name the ones to read")
    return archive.open(members[0])
