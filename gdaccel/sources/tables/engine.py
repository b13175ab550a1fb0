"""DuckDB, embedded and offline. Its SQL names columns by position, and takes all else as parameters."""

import glob
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from gdaccel.sources.tables.text import UnreadableError

_SETTINGS: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    # No spilling, and no cache that grows with the files.
    "temp_directory": "",
    "enable_external_file_cache": False,
    "preserve_insertion_order": True,
    "async_threads": 0,
}
_FIXED_OPTIONS = (
    "auto_detect = false, header = false, quote = '\"', escape = '\"', strict_mode = true, "
    "hive_partitioning = false"
)
# One caller cannot keep up with more.
_MOST_THREADS = 8
# Connecting takes as long as reading megabytes, so one connection waits here, with its usual thread count.
_idle: deque[tuple[Any, int]] = deque(maxlen=1)


def read_csv(
    path: Path, options: dict[str, Any], select: str, where: str, rows: int
) -> Iterator[pa.RecordBatch]:
    """In the file's order. DuckDB's threads read ahead while the caller works on a batch."""
    settings = "".join(f"{name} = ${name}, " for name in options)
    query = f"SELECT {select} FROM read_csv($path, {settings}{_FIXED_OPTIONS}) WHERE {where}"
    # DuckDB reads every path as a pattern.
    parameters = {"path": glob.escape(str(path)), **options}
    try:
        with (
            connected() as connection,
            connection.sql(query, params=parameters).to_arrow_reader(rows) as read,
        ):
            yield from read
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise UnreadableError(str(error)) from None


@contextmanager
def connected() -> Iterator[Any]:
    """A connection has threads only while it is in use, so that a fork between reads is safe."""
    try:
        connection, threads = _idle.pop()
    except IndexError:
        connection = duckdb.connect(config=_SETTINGS)
        connection.execute("SET enable_progress_bar = false; SELECT current_setting('threads')")
        threads = min(_MOST_THREADS, connection.fetchall()[0][0])
    try:
        connection.execute(f"SET threads = {threads}").fetchall()
        yield connection
        connection.execute("SET threads = 1").fetchall()
    except BaseException:
        connection.close()
        raise
    _idle.append((connection, threads))
