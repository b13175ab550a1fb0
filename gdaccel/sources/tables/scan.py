"""`scan`: files or a frame, and the part that each of their columns plays.

The modules that need PyArrow are imported on first use, so that importing gdaccel stays quick.
"""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from gdaccel.core.encoding import Encoding, listing
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Array, Integers
from gdaccel.core.settings import require_choice, require_flag
from gdaccel.sources.tables.stored import StoredTables

if TYPE_CHECKING:
    from gdaccel.sources.tables.complete_rows import CompleteRows
    from gdaccel.sources.tables.formats.table import Table
    from gdaccel.sources.tables.selection import Selection


def scan(
    files: Any,
    target: str | Iterable[str] | None = None,
    *,
    features: str | Iterable[str] | None = None,
    exclude: str | Iterable[str] | None = None,
    categorical: str | Iterable[str] | None = None,
    weights: str | None = None,
    decimal: str | None = None,
    separator: str | None = None,
    header: bool = True,
    encoding: str = "utf-8",
    missing: str | Iterable[str] | None = None,
) -> "Scan":
    """Local Parquet or CSV files or a frame, to pass as X. Files are streamed, so they may exceed memory.

    Text columns become indicators, with the first level in sorted order as the baseline. Rows with a
    missing value in a used column are dropped, and counted in `rows_dropped` and `dropped_by`.

    Parameters
    ----------
    files
        A path, a folder, a pattern such as "trips/*.parquet", or a list of them; or a pandas, Polars or
        Arrow frame. Columns are matched by name, and folders named `key=value` are columns too.
    target
        The column that holds y, or a list of them. A scan with no target serves only to predict.
    features, exclude
        The columns to use, by default all the others; and those to leave out.
    categorical
        Features that become indicators although they hold numbers, such as a month.
    weights
        The column of sample weights.
    decimal
        "." or ",", for CSV files whose numbers do not show it.
    separator
        A CSV file's separator, if it is not a comma, semicolon, tab or bar. " " stands for any run of spaces.
    header
        Whether CSV files name their columns. If not, they are column1, column2 and so on.
    encoding
        Of CSV files, such as "cp1252" or "utf-16".
    missing
        The texts that mark a missing value, in place of "NA" and its like. An empty cell always does.
    """
    from gdaccel.sources.tables.formats import open_tables
    from gdaccel.sources.tables.formats.table import ReadOptions

    if decimal is not None:
        require_choice("decimal", decimal, (".", ","))
    if separator is not None:
        require_choice("separator", separator, tuple(",;\t| :^~"))
    require_flag("header", header)
    try:
        encoding = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f'unknown encoding {encoding!r}; common ones are "cp1252" and "utf-16"') from None
    markers = None if missing is None else frozenset(map(str.strip, _texts("missing", missing)))
    options = ReadOptions(decimal, separator, header, encoding, markers)
    if not isinstance(weights, str | None):
        raise TypeError(f"weights must name a column, not be {type(weights).__name__}")
    if target is not None and not isinstance(target, str) and not (target := tuple(_texts("target", target))):
        raise ValueError("target is an empty list; name at least one column")
    listed = None if features is None else _texts("features", features)
    excluded, declared = _texts("exclude", exclude), _texts("categorical", categorical)
    wanted = [*_texts("target", target), *_texts("weights", weights), *(listed or ()), *excluded, *declared]
    result = Scan(open_tables(files, wanted, options), target, weights, listed, excluded, declared)
    if target is not None:
        _ = result.features  # A misspelt name is an error now, not at the fit.
    return result


@public
@dataclass(eq=False, repr=False)
class Scan(Versioned):
    """Files or a frame, as they were when `scan` opened them."""

    _tables: "Sequence[Table]"
    target: str | tuple[str, ...] | None
    weights: str | None
    _listed: Sequence[str] | None
    _excluded: Sequence[str]
    _categorical: Sequence[str]
    _encoding: Encoding | None = None

    def __repr__(self) -> str:
        more = f" and {len(self._tables) - 1:,} more" * (len(self._tables) > 1)
        targets = _texts("target", self.target)
        model = "" if self.target is None else f": {listing(targets)} on {listing(self.features)}"
        return f"<gdaccel scan of {self._tables[0].label}{more}{model}>"

    @property
    def features(self) -> tuple[str, ...]:
        return tuple(term.column for term in self._encoding) if self._encoding else self._selection.features

    @property
    def rows(self) -> int:
        """How many rows have a value in every used column."""
        return self._complete[1].counted().rows

    @property
    def rows_dropped(self) -> int:
        return self._complete[1].counted().dropped

    @property
    def dropped_by(self) -> dict[str, int]:
        """For each column with missing values, how many of the dropped rows lack it; the largest first."""
        return dict(self._complete[1].counted().dropped_by.most_common())

    @property
    def encoding(self) -> Encoding:
        """How the columns become features."""
        return self._encoding or self._complete[0]

    def find_column(self, name: str) -> str | None:
        """The name as the first file spells it; None if that has no such column."""
        position = self._tables[0].lookup(name)
        return None if position is None else self._tables[0].names[position]

    def encoded_as(self, encoding: Encoding, targets: Sequence[str] | None = None) -> "Scan":
        """These rows with a fitted model's features, and with its targets' order if they have those names."""
        target, own = self.target, list(map(self.find_column, _texts("target", self.target)))
        if targets and own != (wanted := list(map(self.find_column, targets))) and set(own) == set(wanted):
            target = tuple(targets)
        elif encoding == (self.encoding if "_complete" in vars(self) else self._encoding):
            return self
        columns = [*(term.column for term in encoding), *self._outcomes]
        tables = [table.headed_by(columns) for table in self._tables]
        return replace(self, _tables=tables, target=target, _encoding=encoding)

    def group_codes(self, column: str) -> tuple[Integers, list[Any]]:
        """For each row that a fit uses, the index of its label in `column`; and those labels, sorted."""
        from gdaccel.sources.tables.groups import group_codes

        return group_codes(self._complete[1], column)

    def feature_blocks(self) -> Iterator[tuple[Array, Array | None]]:
        """For each run of rows, the features of the complete ones, and a mask of those unless all are."""
        from gdaccel.sources.tables.blocks import feature_blocks

        return feature_blocks(self._tables, self.encoding)

    def open(self, backend: Backend, *, target_required: bool = True) -> Source:
        """The complete rows. Where no target is named or required, y is zero."""
        from gdaccel.sources.tables.source import open_rows

        if target_required and self.target is None:
            raise ValueError("this scan has no target, so it serves only to predict; name one with target=")
        return open_rows(self._complete[1], self.encoding, not isinstance(self.target, tuple), backend)

    def _state(self) -> dict[str, Any]:
        columns = [term.column for term in self._encoding] if self._encoding else self._listed or []
        wanted = [
            *self._outcomes,
            *columns,
            *([] if self._encoding else [*self._excluded, *self._categorical]),
        ]
        return {**super()._state(), "_tables": StoredTables.of(self._tables, wanted)}

    @property
    def _outcomes(self) -> list[str]:
        return [*_texts("target", self.target), *_texts("weights", self.weights)]

    @cached_property
    def _selection(self) -> "Selection":
        from gdaccel.sources.tables.selection import select_features

        return select_features(self._tables, self._listed, self._excluded, self._categorical, self._outcomes)

    @cached_property
    def _complete(self) -> "tuple[Encoding, CompleteRows]":
        from gdaccel.sources.tables.batches import Field
        from gdaccel.sources.tables.complete_rows import CompleteRows
        from gdaccel.sources.tables.kinds import number_columns
        from gdaccel.sources.tables.levels import find_encoding

        targets = (number_columns(self._tables, name) for name in _texts("target", self.target))
        outcomes = [Field(name, role="target") for names in targets for name in names]
        outcomes += [Field(name, role="weights") for name in _texts("weights", self.weights)]
        if self._encoding is None:
            return find_encoding(self._tables, self._selection, outcomes)
        return self._encoding, CompleteRows(self._tables, [*map(Field.of, self._encoding), *outcomes])


def _texts(argument: str, value: Any) -> list[str]:
    if value is None:
        return []
    values = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if others := [each for each in values if not isinstance(each, str)]:
        wanted = "hold texts" if argument == "missing" else "name a column"
        raise TypeError(f"{argument} must {wanted}, not be {type(others[0]).__name__}")
    return values
