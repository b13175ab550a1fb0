"""Parquet files."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gdaccel.backends.threads import thread_limit
from gdaccel.sources.tables.formats.partitions import Partition
from gdaccel.sources.tables.formats.prefetch import read_ahead
from gdaccel.sources.tables.formats.table import Cells, ReadOptions
from gdaccel.sources.tables.formats.typed import TypedTable

# Without a buffer, or with `pre_buffer`, PyArrow holds a whole row group, however large.
_COLUMN_BUFFER_BYTES = 1 << 16
_FEWEST_THREADED_VALUES = 1 << 17


class ParquetTable(TypedTable):
    def __init__(self, path: Path, partitions: Sequence[Partition], options: ReadOptions) -> None:
        super().__init__(str(path), path, options)
        with self._opened() as file:
            self._schema, self.rows = file.schema_arrow, file.metadata.num_rows
        self._name_columns(self._schema.names, partitions)

    def is_category(self, position: int) -> bool:
        """Parquet does not tell a category of numbers from numbers, nor does a folder's name. pandas does."""
        if partition := self._partitions.get(position):
            note = self._pandas_notes.get(partition.key, {})
            was_text = note.get("pandas_type") == "unicode" or note.get("numpy_type") in ("str", "string")
            return was_text or note.get("pandas_type") == "categorical"
        return self._pandas_notes.get(self._field(position).name, {}).get("pandas_type") == "categorical"

    @cached_property
    def _pandas_notes(self) -> dict[str, dict[str, Any]]:
        return {
            each.get("field_name"): each for each in (self._schema.pandas_metadata or {}).get("columns", ())
        }

    def _field(self, position: int) -> pa.Field:
        return self._schema.field(position)

    def _record_batches(self, positions: Sequence[int], rows: int) -> Iterator[Cells]:
        names = [self._field(position).name for position in positions]
        threads = thread_limit() if (self.rows or 0) * len(names) >= _FEWEST_THREADED_VALUES else 1
        with self._opened() as file:
            # Arrow's own pool is used whole or not at all.
            batches = file.iter_batches(rows, columns=names, use_threads=threads >= max(2, pa.cpu_count()))
            for batch in read_ahead(batches) if threads > 1 else batches:
                yield [batch.column(name) for name in names]

    @contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        with pa.OSFile(str(self._path)) as file:
            try:
                yield pq.ParquetFile(
                    file, pre_buffer=False, buffer_size=_COLUMN_BUFFER_BYTES, page_checksum_verification=True
                )
            except MemoryError:
                raise
            except (pa.ArrowException, OSError) as error:
                reason = " ".join(str(error).split())
                raise ValueError(f"{self.label} is damaged or is not a Parquet file: {reason}") from None
