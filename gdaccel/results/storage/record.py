"""Reads the fields of a JSON object as the types that they must have."""

from typing import Any

import numpy as np

from gdaccel.core.rows import Floats

_NOT_FINITE = ("nan", "inf", "-inf")


class DamagedError(Exception):
    """A field is missing or wrong."""


class Record:
    def __init__(self, fields: dict[str, Any], prefix: str = "") -> None:
        self._fields, self._prefix = fields, prefix

    @property
    def keys(self) -> list[str]:
        return list(self._fields)

    def error(self, key: str, wanted: str) -> DamagedError:
        return DamagedError(f"{self._prefix}{key} must be {wanted}")

    def has(self, key: str) -> bool:
        """Whether a field is other than null. It must be present either way."""
        return self._get(key) is not None

    def flag(self, key: str) -> bool:
        return bool(self._typed(key, bool, "true or false"))

    def text(self, key: str) -> str:
        return str(self._typed(key, str, "text"))

    def count(self, key: str, *, least: int = 0, most: int = 2**63) -> int:
        value = self._get(key)
        if type(value) not in (int, float) or not least <= value <= most or value % 1:
            raise self.error(key, f"a whole number from {least}" + f" to {most}" * (most < 2**63))
        return int(value)

    def texts(self, key: str, length: int | None = None) -> tuple[str, ...]:
        wanted = f"a list of {length or 'some'} different texts"
        values = self._typed(key, list, wanted)
        if set(map(type, values)) != {str} or not len(set(values)) == len(values) == (length or len(values)):
            raise self.error(key, wanted)
        return tuple(values)

    def floats(
        self, key: str, shape: tuple[int | None, ...] | None, *, finite: bool = True, least: float = -np.inf
    ) -> Floats:
        """None stands for any shape, or for any length within one."""
        cells = np.array(self._get(key), dtype=object)
        if shape is not None and not (
            len(shape) == cells.ndim and all(a in (None, b) for a, b in zip(shape, cells.shape, strict=True))
        ):
            sizes = " × ".join("some" if size is None else str(size) for size in shape)
            raise self.error(key, f"{sizes} numbers" if shape else "one number")
        wrong = self.error(key, f"made of {'finite ' * finite}numbers" + f" ≥ {least:g}" * (least > -np.inf))
        if not all(type(cell) in (int, float) or cell in _NOT_FINITE for cell in cells.ravel()):
            raise wrong
        try:
            values = cells.astype(np.float64)
        except OverflowError:
            raise wrong from None
        if (finite and not np.isfinite(values).all()) or (values < least).any():
            raise wrong
        return values

    def part(self, key: str) -> "Record":
        return Record(self._typed(key, dict, "an object"), f"{self._prefix}{key}.")

    def items(self, key: str, wanted: str = "a list") -> "Record":
        """A list, as a record with a key for each position."""
        values = self._typed(key, list, wanted)
        return Record({f"{key}[{index}]": value for index, value in enumerate(values)}, self._prefix)

    def parts(self, key: str) -> "list[Record]":
        listed = self.items(key, "a list of objects")
        return [listed.part(name) for name in listed.keys]

    def _get(self, key: str) -> Any:
        if key not in self._fields:
            raise DamagedError(f"{self._prefix}{key} is missing")
        return self._fields[key]

    def _typed(self, key: str, kind: type, wanted: str) -> Any:
        if type(value := self._get(key)) is not kind:
            raise self.error(key, wanted)
        return value
