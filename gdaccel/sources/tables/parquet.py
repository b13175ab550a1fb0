"""Parquet files, read by PyArrow."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from gdaccel.core.pool import ThreadPool
from gdaccel.sources.tables.table import Cells, Stamp
from gdaccel.sources.tables.typed import TypedTable

# Without a buffer, or with `pre_buffer`, PyArrow holds a whole row group, however large.
_COLUMN_BUFFER_BYTES = 1 << 16
_FEWEST_THREADED_VALUES = 1 << 17


class ParquetTable(TypedTable):
    def __init__(self, path: Path) -> None:
        self.label, self.path = str(path), path.absolute()
        self.stamp = Stamp.of(self.path)
        with self._opened() as file:
            self._schema = file.schema_arrow
            self._header, self._types = self._schema.names, self._schema.types
            super().__init__(self._header, file.metadata.num_rows)

    def is_category(self, position: int) -> bool:
        return self._header[position] in self._categories

    @cached_property
    def _categories(self) -> set[str]:
        """Parquet itself does not tell a category of numbers from numbers, but pandas leaves a note."""
        columns = (self._schema.pandas_metadata or {}).get("columns", ())
        return {each.get("field_name") for each in columns if each.get("pandas_type") == "categorical"}

    def _stored_type(self, position: int) -> pa.DataType:
        return self._types[position]

    def _stored_batches(self, positions: Sequence[int], rows: int) -> Iterator[Cells]:
        names = [self._header[position] for position in positions]
        threaded = (self.rows or 0) * len(names) >= _FEWEST_THREADED_VALUES
        with self._opened() as file, ThreadPool(1) as helper:
            batches = file.iter_batches(rows, columns=list(dict.fromkeys(names)), use_threads=threaded)
            for batch in _read_ahead(batches, helper) if threaded else batches:
                yield [batch.column(name) for name in names]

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


def _read_ahead(batches: Iterator[pa.RecordBatch], helper: ThreadPool) -> Iterator[pa.RecordBatch]:
    """The helper decodes the next batch while the caller works on this one."""
    batch = next(batches, None)
    while batch is not None:
        following = helper.submit(next, batches, None)
        yield batch
        batch = following.result()
