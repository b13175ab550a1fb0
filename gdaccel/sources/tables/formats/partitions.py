"""Folders named `key=value`, which hold a column's value for every row beneath them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from gdaccel.core.encoding import value_of

_NULL = "__HIVE_DEFAULT_PARTITION__"


class Partition(NamedTuple):
    key: str
    value: str  # empty if it is missing
    numeric: bool  # whether the values of all the files are numbers
    shared: bool  # whether all the files have this value


def find_partitions(paths: Sequence[Path]) -> list[list[Partition]]:
    """For each file."""
    found = [dict(_key_and_value(part) for part in path.parent.parts if "=" in part[1:]) for path in paths]
    values = {key: {each.get(key) for each in found} for key in set().union(*found)}
    numeric = {key: None not in map(value_of, filter(None, texts)) for key, texts in values.items()}
    return [
        [Partition(key, value, numeric[key], len(values[key]) == 1) for key, value in each.items()]
        for each in found
    ]


def _key_and_value(folder: str) -> tuple[str, str]:
    key, value = map(unquote, folder.split("=", 1))
    return key, "" if value == _NULL else value
