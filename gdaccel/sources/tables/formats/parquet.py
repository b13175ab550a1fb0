"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gdaccel.backends.threads import thread_limit
from gdaccel.core.pool import ThreadPool
from gdaccel.sources.tables.files import Partition
from gdaccel.sources.tables.formats.arrow_types import describe, simplified
from gdaccel.sources.tables.formats.table import Cells, Column, ReadOptions, Table

# Without a buffer, or with `pre_buffer`, PyArrow holds a whole row group, however large.
_COLUMN_BUFFER_BYTES = 1 << 16
_FEWEST_THREADED_VALUES = 1 << 17


class ParquetTable(Table):
    def __init__(self, path: Path, partitions: Sequence[Partition], options: ReadOptions) -> None:
        super().__init__(str(path), path, options)
        with self._opened() as file:
            self._schema, self.rows = file.schema_arrow, file.metadata.num_rows
        # Only pandas' notes tell a category of numbers from numbers, in a column or in a folder's name.
        for note in (self._schema.pandas_metadata or {}).get("columns", ()):
            was_text = note.get("pandas_type") == "unicode" or note.get("numpy_type") in ("str", "string")
            in_folder = any(each.key == note.get("field_name") for each in partitions)
            if note.get("pandas_type") == "categorical" or (was_text and in_folder):
                self._categories.add(note.get("field_name"))
        self._name_columns(self._schema.names, partitions)

    def _stored_column(self, position: int) -> Column:
        field = self._schema.field(position)
        return describe(field, field.name in self._categories)

    def _stored_batches(self, positions: Sequence[int], numbers: set[int], rows: int) -> Iterator[Cells]:
        names = [self._schema.field(position).name for position in positions]
        threads = thread_limit() if (self.rows or 0) * len(names) >= _FEWEST_THREADED_VALUES else 1
        with self._opened() as file, ThreadPool(min(1, threads - 1)) as helper:
            # Arrow's pool is used whole or not at all. Two cores are best spent on the helper and the caller.
            batches = file.iter_batches(rows, columns=names, use_threads=threads >= max(3, pa.cpu_count()))
            following = helper.submit(next, batches, None)
            while (batch := following.result()) is not None:
                following = helper.submit(next, batches, None)
                yield [simplified(batch.column(name)) for name in names]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with pa.OSFile(str(self.path)) as file:
            try:
                yield pq.ParquetFile(
                    file, pre_buffer=False, buffer_size=_COLUMN_BUFFER_BYTES, page_checksum_verification=True
                )
            except MemoryError:
                raise
            except (pa.ArrowException, OSError) as error:
                reason = " ".join(str(error).split())
                raise ValueError(f"{self.label} is damaged or is not a Parquet file: {reason}") from None
