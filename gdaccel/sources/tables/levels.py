"""Tells columns of numbers from columns of text, and finds the levels of those that become indicators."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache

import numpy as np

from gdaccel.core.encoding import (
    MISSING,
    MISSING_SPELLINGS,
    Encoding,
    Term,
    number_name,
    quote,
    tidy,
    value_of,
)
from gdaccel.sources.tables.choosing import Choice, unusable_error
from gdaccel.sources.tables.reading import Field, read_batches
from gdaccel.sources.tables.spelling import are_plain_numbers, is_number, unquoted
from gdaccel.sources.tables.table import Table
from gdaccel.sources.tables.tally import Tally, no_rows_error
from gdaccel.sources.tables.unusable import disguise, levels_fault

MOST_LEVELS = 2000
# Once one column is refused, the search for others must not take as long as a large fit.
_ROWS_AFTER_A_FAULT = 1 << 20


class Labels:
    """Numbers a column's texts in the order in which they are met."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def __call__(self, text: str) -> int:
        return self.codes.setdefault(tidy(text), len(self.codes))


class _Census(Labels):
    """Also counts each text in the complete rows."""

    def __init__(self, declared: bool, by_value: bool) -> None:
        super().__init__()
        self.declared, self.by_value = declared, by_value
        self.counts, self.missing = np.zeros(MOST_LEVELS, np.int64), 0

    def levels(self) -> dict[str, int]:
        """The rows of each level. With `by_value`, the spellings of one number are one level."""
        used = {text: int(count) for text, count in zip(self.codes, self.counts, strict=False) if count}
        if not self.by_value or None in map(value_of, used):
            return used
        merged: Counter[str] = Counter()
        for text, count in used.items():
            merged[number_name(text)] += count
        return merged

    def overflow(self) -> str:
        fault = None if self.declared else disguise(dict.fromkeys(self.codes, 1))
        return (
            fault
            or f"has more than {MOST_LEVELS:,} different values, such as {quote(next(iter(self.codes)))}"
        )


def find_encoding(
    tables: Sequence[Table], choice: Choice, outcomes: Sequence[Field], excluded: Sequence[str]
) -> tuple[Encoding, Tally | None]:
    """Reads every row only if some feature has levels. Those come from the rows that a fit will use."""
    first_cells = lru_cache(maxsize=4)(lambda table: table.first_cells())
    faults, coded = dict(choice.faults), set(choice.categorical)
    for name in choice.features:
        try:
            if name not in coded and _holds_text(tables, name, first_cells):
                coded.add(name)
        except _UnusableError as fault:
            faults[name] = f"column {name!r} {fault}"
    # A refused column's missing values must not count against the others, so those are judged again.
    while True:
        features = [name for name in choice.features if name not in faults]
        censuses = {name: _census(tables, name, choice) for name in features if name in coded}
        if not censuses:
            break
        fields = [
            Field(name, censuses.get(name), numbered=name in coded and censuses[name].by_value)
            for name in features
        ]
        tally, found = _count(tables, [*fields, *outcomes], censuses, refused=bool(faults))
        if not found:
            break
        faults |= {name: f"column {name!r} {fault}" for name, fault in found.items()}
    if faults:
        raise unusable_error(faults, excluded)
    if not censuses:
        return tuple(map(Term, features)), None
    if not tally.rows:
        raise no_rows_error(tables, tally.dropped)
    encoding = tuple(
        Term.of(name, censuses[name].levels(), censuses[name].by_value) if name in coded else Term(name)
        for name in features
    )
    for at, term in enumerate(encoding):
        if tally.kept is not None and term.levels:
            final = np.array(list(map(term.code, censuses[term.column].codes)), np.int32)
            for columns in tally.kept:
                columns[at] = final[columns[at]]
    return encoding, tally


class _UnusableError(Exception):
    """The end of a sentence about a column."""


def _census(tables: Sequence[Table], name: str, choice: Choice) -> _Census:
    # Text that is stored as text may differ on purpose, as versions 1.1 and 1.10 do.
    only_text = all(table.typed and table.is_text(table.position(name)) for table in tables)
    return _Census(name in choice.categorical, name in choice.categorical and not only_text)


def _count(
    tables: Sequence[Table], fields: Sequence[Field], censuses: dict[str, _Census], *, refused: bool
) -> tuple[Tally, dict[str, str]]:
    """One pass, and the faults that it is sure of."""
    tally = Tally(tables)
    places = {at: field.code for at, field in enumerate(fields) if isinstance(field.code, _Census)}
    for batch in read_batches(tables, fields):
        if full := {
            name: each.overflow() for name, each in censuses.items() if len(each.codes) > MOST_LEVELS
        }:
            return tally, full
        columns = tally.add(batch)
        for at, census in places.items():
            census.counts += np.bincount(columns[at], minlength=MOST_LEVELS)
            census.missing += int(np.count_nonzero(batch.columns[at] == MISSING))
        if partial := refused and tally.rows > _ROWS_AFTER_A_FAULT:
            break
    else:
        partial = False
    found = {}
    for name, census in censuses.items():
        if tally.dropped and not census.codes:
            fault: str | None = "has no values"
        elif partial or not tally.rows:
            fault = disguise(census.levels()) if tally.rows and not census.declared else None
        else:
            fault = levels_fault(census.levels(), census.declared)
        if fault:
            found[name] = fault
    most = max((censuses[name].missing for name in found), default=0)
    return tally, {name: fault for name, fault in found.items() if censuses[name].missing == most}


def _holds_text(
    tables: Sequence[Table], name: str, first_cells: Callable[[Table], Sequence[Sequence[str]]]
) -> bool:
    """Judged by the first values. A later one of the other kind is an error when it is read."""
    stored_as_numbers = False
    for table in tables:
        position = table.position(name)
        if kind := table.foreign_kind(position):
            raise _UnusableError(f"holds {kind}, not numbers or text")
        if table.has_no_values(position):
            continue
        if table.typed:
            if table.is_text(position):
                return True
            stored_as_numbers = True
            continue
        cells = first_cells(table)[position]
        if are_plain_numbers(cells):
            return False
        counts = {
            cell: count for cell, count in Counter(cells).items() if unquoted(cell) not in MISSING_SPELLINGS
        }
        if counts := counts or dict.fromkeys(_first_values(table, name), 1):
            return 2 * sum(count for cell, count in counts.items() if is_number(cell)) < sum(counts.values())
    if stored_as_numbers:
        return False
    if not any(read_batches(tables, [Field(name)])):
        raise no_rows_error(tables, 0)
    raise _UnusableError("has no values")


def _first_values(table: Table, name: str) -> list[str]:
    labels = Labels()
    for _ in read_batches([table], [Field(name, labels)]):
        if labels.codes:
            break
    return list(labels.codes)
