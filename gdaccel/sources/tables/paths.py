"""From what users type to a list of local files."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


def find_files(patterns: PathLike | Iterable[PathLike]) -> list[Path]:
    """In the order given, with each pattern's matches sorted. A file's own name is no pattern."""
    listed = (
        list(patterns) if isinstance(patterns, Iterable) and not isinstance(patterns, str) else [patterns]
    )
    if not listed:
        raise ValueError("no files were given")
    return [path for pattern in listed for path in _matches(pattern)]


def _matches(pattern: object) -> list[Path]:
    if not isinstance(pattern, str | os.PathLike):
        raise TypeError(
            f"files must be a path, a pattern, a list of them or one frame, not {type(pattern).__name__}"
        )
    text = os.path.expanduser(pattern)
    if os.path.isfile(text):
        return [Path(text)]
    if os.path.isdir(text):
        example = os.path.join(text, "*.parquet")
        raise IsADirectoryError(f"{text} is a folder; name its files with a pattern such as {example}")
    if os.path.exists(text):
        raise ValueError(f"{text} is a pipe or a device, which cannot be read twice; save it to a file first")
    if "://" in text:
        raise ValueError(f"{text} is an address, and only local files are read; download it first")
    if found := sorted(filter(os.path.isfile, glob.glob(text, recursive=True))):
        return [Path(each) for each in found]
    raise FileNotFoundError(f"no file matches {text}")
