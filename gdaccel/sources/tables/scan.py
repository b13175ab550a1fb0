"""`scan`: files or a frame, and the part that each of their columns plays."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gdaccel.core.encoding import Encoding, feature_names
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.core.settings import require_choice
from gdaccel.sources.tables.paths import find_files

if TYPE_CHECKING:
    from gdaccel.sources.tables.choosing import Choice
    from gdaccel.sources.tables.reading import Field
    from gdaccel.sources.tables.table import Table
    from gdaccel.sources.tables.tally import Tally


def scan(
    files: Any,
    target: str | None = None,
    *,
    features: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    categorical: str | Iterable[str] | None = None,
    weights: str | None = None,
    decimal: str | None = None,
) -> "Scan":
    """Local Parquet or CSV files or a frame, to pass as X. Files are streamed, so they may exceed memory.

    Text columns become indicators, with the first level in sorted order as the baseline. Rows with a
    missing value in a used column are dropped, and counted in `rows_dropped`.

    Parameters
    ----------
    files
        A path, a pattern such as "trips/*.parquet", or a list of them; or a pandas, Polars or Arrow
        frame. Columns are matched by name.
    target, weights
        The columns that hold y and the sample weights. A scan with no target serves only to predict.
    features, exclude
        The columns to use, by default all the others; and those to leave out.
    categorical
        Features that become indicators although they hold numbers, such as a month.
    decimal
        "." or ",", for CSV files whose numbers do not show it.
    """
    roles = [_name(*role) for role in [("target", target), ("weights", weights)] if role[1] is not None]
    listed = None if features is None else _names("features", features)
    excluded, declared = _names("exclude", exclude), _names("categorical", categorical)
    tables = open_tables(files, [*roles, *(listed or ()), *excluded, *declared], decimal)
    result = Scan(tables, target, weights, listed, excluded, declared)
    if target is not None:
        _ = result.features  # A misspelt name is an error now, not at the fit.
    return result


def open_tables(files: Any, wanted: Sequence[str], decimal: str | None) -> "list[Table]":
    """Reads only their headers. `wanted` names columns that those should have."""
    from gdaccel.sources.tables.opening import open_frame, open_table

    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    if not isinstance(files, str | os.PathLike | list | tuple) and (table := open_frame(files)) is not None:
        return [table]
    return [open_table(path, wanted, decimal) for path in find_files(files)]


@dataclass(eq=False, repr=False)
class Scan:
    """Files or a frame, as they were when `scan` opened them."""

    tables: "Sequence[Table]"
    target: str | None
    weights: str | None
    _listed: Sequence[str] | None
    _excluded: Sequence[str]
    _categorical: Sequence[str]
    _encoding: Encoding | None = None
    tally: "Tally | None" = field(default=None, init=False)  # once a pass has ended

    def __repr__(self) -> str:
        more = f" and {len(self.tables) - 1:,} more" * (len(self.tables) > 1)
        model = "" if self.target is None else f": {self.target!r} on {len(self.features)} columns"
        return f"<gdaccel scan of {self.tables[0].label}{more}{model}>"

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(term.column for term in self._encoding) if self._encoding else self._choice.features

    @property
    def rows(self) -> int:
        """How many rows have a value in every used column."""
        return self._counted().rows

    @property
    def rows_dropped(self) -> int:
        return self._counted().dropped

    @property
    def encoding(self) -> Encoding:
        if self._encoding is None:
            from gdaccel.sources.tables.levels import find_encoding

            encoding, tally = find_encoding(self.tables, self._choice, self.outcome_fields(), self._excluded)
            if len(set(names := feature_names(encoding))) < len(names):
                repeated = next(name for name in names if names.count(name) > 1)
                raise ValueError(f"a column and an indicator are both named {repeated!r}; rename the column")
            self.tally, self._encoding = tally or self.tally, encoding
        return self._encoding

    def encoded_as(self, encoding: Encoding) -> "Scan":
        """These rows with a fitted model's features."""
        if encoding == self._encoding:
            return self
        columns = [*(term.column for term in encoding), *self._roles]
        return replace(self, tables=[table.headed_by(columns) for table in self.tables], _encoding=encoding)

    def outcome_fields(self) -> "list[Field]":
        from gdaccel.sources.tables.reading import Field

        return [Field(name, is_weight=name == self.weights) for name in self._roles]

    def group_codes(self, column: str) -> tuple[Integers, list[Any]]:
        """For each row that a fit uses, the index of its label in `column`; and the labels."""
        from gdaccel.sources.tables.groups import group_codes

        return group_codes(self, _name("groups", column))

    def feature_blocks(self) -> Iterator[Floats]:
        """The features of every row, in order. A row with a missing value is NaN throughout."""
        from gdaccel.sources.tables.predicting import feature_blocks

        return feature_blocks(self.tables, self.encoding)

    def open(self, backend: Backend, *, target_required: bool = True) -> Source:
        """The complete rows. Where no target is named or required, y is zero."""
        from gdaccel.sources.tables.source import open_scan

        if target_required and self.target is None:
            raise ValueError("this scan has no target, so it serves only to predict; name one with target=")
        return open_scan(self, backend)

    @property
    def _roles(self) -> list[str]:
        return [name for name in (self.target, self.weights) if name is not None]

    @cached_property
    def _choice(self) -> "Choice":
        from gdaccel.sources.tables.choosing import choose_features

        return choose_features(self.tables, self._listed, self._excluded, self._categorical, self._roles)

    def _counted(self) -> "Tally":
        from gdaccel.sources.tables.source import complete_rows

        if self.encoding and self.tally is None:
            for _ in complete_rows(self):
                pass
        assert self.tally is not None
        return self.tally


def _name(argument: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{argument} must name a column, not be {type(value).__name__}")
    return value


def _names(argument: str, value: Any) -> list[str]:
    if value is None:
        return []
    values = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    return [_name(argument, each) for each in values]
