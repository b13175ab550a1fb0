"""The text of a CSV file as UTF-8, in chunks of whole rows."""

import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

_CODECS = {".gz": "gzip", ".zst": "zstd", ".bz2": "bz2"}
_LONGEST_ROW_BYTES = 2_000_000
_MOST_HEAD_BYTES = 1 << 22


class RowError(Exception):
    """A row cannot be read. Its arguments are the byte at which the fault starts, and the cause."""


class Text(NamedTuple):
    path: Path
    label: str
    encoding: str

    def first_lines(self, count: int) -> list[bytes]:
        head, size = b"", 1 << 15
        with self._opened() as stream:
            while block := stream.read(size):
                head += block
                if len(lines := head.splitlines(keepends=True)) > count or len(head) > _MOST_HEAD_BYTES:
                    return lines[:-1][:count] or lines
                size = len(head)
        return head.splitlines(keepends=True)

    def chunks(self, start: int, separator: str, size: int) -> Iterator[tuple[int, memoryview]]:
        """The rows from byte `start` on, without the blank lines that end the file; each with its offset."""
        with self._opened() as stream:
            stream.read(start)
            text = stream.read(size)
            while block := stream.read(size):
                if end := _end_of_rows(text.rstrip(b"\r\n "), separator):
                    yield start, memoryview(text)[:end]
                elif len(text) > _LONGEST_ROW_BYTES:
                    break
                start, text = start + end, text[end:] + block
        if text := text.rstrip(b"\r\n "):
            if (end := _end_of_quotes(text, separator, len(text))) < len(text):
                raise RowError(start + end, "a quote is not closed or is out of place")
            if block:
                raise RowError(start, f"the line has more than {_LONGEST_ROW_BYTES:,} bytes")
            yield start, memoryview(text + b"\n")

    def line_at(self, offset: int) -> int:
        """The number of the line that holds this byte."""
        line, last = 1, b""
        with self._opened() as stream:
            while offset and (block := stream.read(min(offset, 1 << 20))):
                line += block.count(b"\n") + block.count(b"\r") - (last + block).count(b"\r\n")
                offset, last = offset - len(block), block[-1:]
        return line

    def encoding_error(self) -> ValueError:
        return ValueError(
            f"{self.label} is neither Parquet nor {self.encoding.upper()} text. State its encoding, as with "
            '--encoding cp1252, latin-1 or utf-16 (in Python, encoding="cp1252").'
        )

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        with self.path.open("rb") as file:
            try:
                stream = self._unpacked(file)
                if self.encoding != "utf-8":
                    stream = pa.transcoding_input_stream(pa.input_stream(stream), self.encoding, "utf-8")
                yield stream
            except UnicodeError:
                raise self.encoding_error() from None
            except (OSError, EOFError, lzma.LZMAError, zlib.error, zipfile.BadZipFile, RuntimeError) as error:
                raise ValueError(f"{self.label} is damaged or cut short: {error}") from None

    def _unpacked(self, file: IO[bytes]) -> Any:
        suffix = self.path.suffix.lower()
        if suffix in _CODECS:
            return pa.CompressedInputStream(file, _CODECS[suffix])
        if suffix != ".zip":
            return lzma.LZMAFile(file) if suffix == ".xz" else file
        archive = zipfile.ZipFile(file)
        # macOS adds hidden files to the archives that it makes.
        members = [name for name in archive.namelist() if name[-1] != "/" and Path(name).name[:1] != "."]
        if len(members) != 1:
            raise ValueError(f"{self.label} holds {len(members)} files; unpack it and name the ones to read")
        return archive.open(members[0])


def split_rows(chunk: memoryview, separator: str) -> list[bytes]:
    """With their line ends. A row has several lines if a quoted cell does."""
    rows, row = [], b""
    for line in bytes(chunk).splitlines(keepends=True):
        row += line
        if (row == line or b'"' in line) and _end_of_quotes(row, separator, len(row)) == len(row):
            rows.append(row)
            row = b""
    return rows


def _end_of_rows(text: bytes, separator: str) -> int:
    """Just after the last line end that is outside quotes."""
    stop = len(text)
    while True:
        end = text.rfind(b"\n", 0, stop) + 1
        end = max(end, text.rfind(b"\r", end, stop) + 1)
        if (stop := _end_of_quotes(text, separator, end)) == end:
            return end


def _end_of_quotes(text: bytes, separator: str, stop: int) -> int:
    """The start of the first quoted cell that does not end properly before `stop`; otherwise `stop`."""
    match = _closed_quotes(separator).match(text, 0, stop) if b'"' in text else None
    return match.end() if match else stop


@cache
def _closed_quotes(separator: str) -> re.Pattern[bytes]:
    """A quote opens a cell only at its start; elsewhere it is a character, as in 5" disk."""
    edge = re.escape(separator) + r"\r\n"
    cell = rf'(?<![^{edge}])"[^"]*+(?:""[^"]*+)*+"(?= *(?:[{edge}]|\Z))'
    return re.compile(rf'[^"]*+(?:(?:{cell}|(?<=[^{edge}])")[^"]*+)*+'.encode())
