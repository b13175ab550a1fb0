"""From paths, patterns and folders to a list of local files, and the partitions that their folders name."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from gdaccel.core.encoding import value_of

_DATA_SUFFIXES = {".parquet", ".parq", ".pq", ".csv", ".tsv"}
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


class Partition(NamedTuple):
    """A folder named `key=value`, which holds a column's value for every row beneath it."""

    key: str
    value: str  # empty if it is missing
    numeric: bool  # whether the values of all the files are numbers
    shared: bool  # whether all the files have this value


def find_files(patterns: Any) -> list[Path]:
    """In the order given, each once, with a pattern's or folder's files sorted."""
    listed = (
        list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    )
    if not listed:
        raise ValueError("no files were given")
    found: dict[str, Path] = {}
    for pattern in listed:
        for path in _matches(pattern):
            found.setdefault(os.path.realpath(path), Path(path))
    return list(found.values())


def find_partitions(paths: Sequence[Path]) -> list[list[Partition]]:
    """For each file."""
    folders = ([part.split("=", 1) for part in path.parent.parts if "=" in part[1:]] for path in paths)
    found = [
        {unquote(key): unquote(text) * (text != _NULL_PARTITION) for key, text in each} for each in folders
    ]
    values = {key: {each.get(key) for each in found} for key in set().union(*found)}
    numeric = {key: None not in map(value_of, filter(None, texts)) for key, texts in values.items()}
    return [
        [Partition(key, each[key], numeric[key], len(values[key]) == 1) for key in each] for each in found
    ]


def is_parquet(path: Path) -> bool:
    with path.open("rb") as file:
        return path.suffix.lower() == ".parquet" or file.read(5) == b"PAR1\x15"


def files_under(folder: str) -> Iterator[str]:
    """Parquet and CSV files. Names that start with . or _ are a writer's own records, as is _SUCCESS."""
    for name in sorted(os.listdir(folder)):
        path = Path(folder, name)
        if name == "_delta_log":
            raise ValueError(f"{folder} is a Delta table, whose files include deleted rows; export it first")
        if name[0] == "." or (name[0] == "_" and "=" not in name):
            continue
        if path.is_dir():
            yield from files_under(str(path))
        elif path.is_file() and (_DATA_SUFFIXES & set(Path(name.lower()).suffixes) or is_parquet(path)):
            yield str(path)


def _matches(pattern: object) -> list[str]:
    if not isinstance(pattern, str | os.PathLike):
        raise TypeError(
            f"files must be a path, a pattern, a list of them or one frame, not {type(pattern).__name__}"
        )
    text = os.path.expanduser(pattern)
    if "://" in text:
        raise ValueError(f"{text} is an address, and only local files are read; download it first")
    if os.path.exists(text) and not (os.path.isfile(text) or os.path.isdir(text)):
        raise ValueError(f"{text} is a pipe or a device, which cannot be read twice; save it to a file first")
    # An existing name is no pattern, whatever its characters.
    named = [text] if os.path.exists(text) else sorted(glob.glob(text, recursive=True))
    files = list(filter(os.path.isfile, named))
    if found := files or [path for folder in filter(os.path.isdir, named) for path in files_under(folder)]:
        return found
    raise FileNotFoundError(f"{text} holds no Parquet or CSV file" if named else f"no file matches {text}")
