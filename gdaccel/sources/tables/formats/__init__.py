"""Opens files and frames as tables."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gdaccel.sources.tables.files import find_files, find_partitions, is_parquet
from gdaccel.sources.tables.formats.csv_table import CsvTable
from gdaccel.sources.tables.formats.table import ReadOptions, Table

_WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


def open_tables(files: Any, wanted: Collection[str], options: ReadOptions) -> Sequence[Table]:
    """Reads only their headers. `wanted` names columns that those should have."""
    if not isinstance(files, str | Path | list | tuple):
        from gdaccel.sources.frames import wrap
        from gdaccel.sources.tables.formats.frame import FrameTable

        if hasattr(frame := wrap(files, "the frame"), "iter_columns"):
            return [FrameTable(frame, options)]
    paths, tables = find_files(files), list[Table]()
    for path, partitions in zip(paths, find_partitions(paths), strict=True):
        if path.suffix.lower() in _WORKBOOK_SUFFIXES:
            raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
        if is_parquet(path):
            from gdaccel.sources.tables.formats.parquet import ParquetTable

            tables.append(ParquetTable(path, partitions, options))
        else:
            tables.append(CsvTable(path, partitions, wanted, options))
    return tables
