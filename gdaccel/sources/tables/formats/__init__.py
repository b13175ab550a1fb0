"""Opens files and frames as tables."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from gdaccel.sources.tables.files import find_files, is_parquet
from gdaccel.sources.tables.formats.csv_table import CsvTable
from gdaccel.sources.tables.formats.partitions import Partition, find_partitions
from gdaccel.sources.tables.formats.table import ReadOptions, Table

_WORKBOOK_SUFFIXES = (".xls", ".xlsx", ".xlsm", ".ods")


def open_tables(files: Any, wanted: Collection[str], options: ReadOptions) -> Sequence[Table]:
    """Reads only their headers. `wanted` names columns that those should have."""
    if not isinstance(files, str | Path | list | tuple):
        from gdaccel.sources.tables.formats.frame import open_frame

        if (table := open_frame(files, "the frame", options)) is not None:
            return [table]
    paths = find_files(files)
    return [_open_file(*each, wanted, options) for each in zip(paths, find_partitions(paths), strict=True)]


def _open_file(
    path: Path, partitions: Sequence[Partition], wanted: Collection[str], options: ReadOptions
) -> Table:
    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8"')
    if not is_parquet(path):
        return CsvTable(path, str(path), partitions, wanted, options)
    from gdaccel.sources.tables.formats.parquet import ParquetTable

    return ParquetTable(path, partitions, options)
