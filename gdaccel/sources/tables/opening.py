"""Opens a file as the format that it is. Each format's library is imported only for it."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from gdaccel.sources.tables.delimited import CsvTable
from gdaccel.sources.tables.table import Table

_WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


def open_table(path: Path, wanted: Collection[str], decimal: str | None) -> Table:
    """`wanted` names columns that the header should have."""
    suffix = path.suffix.lower()
    if suffix in _WORKBOOK_SUFFIXES:
        raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
    with path.open("rb") as file:
        if suffix != ".parquet" and file.read(5) != b"PAR1\x15":
            return CsvTable(path, wanted, decimal)
    from gdaccel.sources.tables.parquet import ParquetTable

    return ParquetTable(path)


def open_frame(data: Any) -> Table | None:
    """None if `data` is no frame."""
    from gdaccel.sources.frames import wrap
    from gdaccel.sources.tables.frame import FrameTable

    frame: Any = wrap(data, "the frame")
    return FrameTable(frame, "the frame") if hasattr(frame, "iter_columns") else None
