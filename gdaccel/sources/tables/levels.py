"""Finds how the columns become features: the levels of those that become indicators, and any faults."""

from collections import Counter
from collections.abc import Sequence
from itertools import islice

import numpy as np

from gdaccel.core.encoding import MISSING, Encoding, Term, feature_names, level_names
from gdaccel.sources.tables.batches import CellError, Field, Labels, read_batches
from gdaccel.sources.tables.complete_rows import CompleteRows, RowCounts
from gdaccel.sources.tables.formats.table import EMPTY, LISTS, NUMBERS, TEXT, Table
from gdaccel.sources.tables.kinds import column_kind, is_stored_as_text, number_columns
from gdaccel.sources.tables.level_checks import identifier_fault, levels_fault, marker_fault, not_labels_fault
from gdaccel.sources.tables.selection import Selection, unusable_error

# From this many levels, a column that still has one for every other row is refused without reading on.
_IDENTIFIER_LEVELS = 100_000
# Once one column is refused, the search for others must not take as long as a large fit.
_ROWS_AFTER_A_FAULT = 1 << 20


class _LevelCounts(Labels):
    """Also counts each text in the complete rows."""

    def __init__(self, tables: Sequence[Table], name: str, declared: bool) -> None:
        super().__init__(declared and not is_stored_as_text(tables, name))
        self.name, self.declared = name, declared
        self.counts, self.missing = np.zeros(0, np.int64), 0

    def levels(self) -> Counter[str]:
        """The rows of each level."""
        used = {text: int(count) for text, count in zip(self.codes, self.counts, strict=False) if count}
        levels: Counter[str] = Counter()
        for name, count in zip(level_names(self.name, list(used), self.numbered), used.values(), strict=True):
            levels[name] += count
        return levels

    def early_fault(self, rows: int) -> str | None:
        if self.declared or len(self.codes) <= max(_IDENTIFIER_LEVELS, rows / 2):
            return None
        return not_labels_fault(dict.fromkeys(islice(self.codes, 1000), 1)) or identifier_fault(
            self.codes, rows
        )


def find_encoding(
    tables: Sequence[Table], selection: Selection, outcomes: Sequence[Field]
) -> tuple[Encoding, CompleteRows]:
    """Reads every row only if some feature has levels. Those come from the rows that a fit will use."""
    faults, numbers = dict(selection.faults), {}
    for name in selection.features:
        kind = TEXT if name in selection.categorical else column_kind(tables, name)
        if kind in (NUMBERS, LISTS):
            numbers[name] = number_columns(tables, name)
        elif kind != TEXT:
            faults[name] = "has no values" if kind == EMPTY else f"holds {kind}, not numbers or text"
    counts, bad_cell = None, ""
    # A refused column's missing values must not count against the others, so those are judged again.
    while True:
        features = [name for name in selection.features if name not in faults and numbers.get(name) != []]
        texts = [name for name in features if name not in numbers]
        coded = {name: _LevelCounts(tables, name, name in selection.categorical) for name in texts}
        if not (coded or (faults and features)):
            break
        fields = [Field(each, coded.get(name)) for name in features for each in numbers.get(name, [name])]
        try:
            counts, found = _survey(tables, [*fields, *outcomes], selection, refused=bool(faults))
        except CellError as error:
            if bad_cell:
                break
            # The columns of text are still judged, so that one message has all that a second try needs.
            bad_cell, numbers, outcomes = str(error), {name: [] for name in numbers}, ()
            continue
        if not found:
            break
        faults |= found
    if faults or bad_cell:
        refusal = str(unusable_error(faults, selection.excluded)) if faults else ""
        raise ValueError("\n".join(filter(None, [bad_cell, refusal])))
    if counts is not None:
        counts.require_rows()
    encoding = tuple(
        Term.of(name, coded[name].levels(), coded[name].numbered) if name in coded else Term(column)
        for name in features
        for column in numbers.get(name, [name])
    )
    if repeated := [name for name, uses in Counter(feature_names(encoding)).items() if uses > 1]:
        raise ValueError(f"a column and an indicator are both named {repeated[0]!r}; rename the column")
    for at, term in enumerate(encoding):
        if counts is not None and counts.cached is not None and term.levels:
            final = np.array(list(map(term.code, coded[term.column].codes)), np.int32)
            for columns in counts.cached:
                columns[at] = final[columns[at]]
    return encoding, CompleteRows(tables, [*map(Field.of, encoding), *outcomes], selection, counts)


def _survey(
    tables: Sequence[Table], fields: Sequence[Field], selection: Selection, *, refused: bool
) -> tuple[RowCounts, dict[str, str]]:
    """One pass, and the faults that it is sure of."""
    counts, partial = RowCounts(tables, fields), False
    places = {at: field.levels for at, field in enumerate(fields) if isinstance(field.levels, _LevelCounts)}
    coded = {each.name: each for each in places.values()}
    for batch in read_batches(tables, fields):
        columns, seen = counts.add(batch), counts.rows + counts.dropped
        if early := {name: fault for name, each in coded.items() if (fault := each.early_fault(seen))}:
            return counts, early
        for at, each in places.items():
            before, each.counts = each.counts, np.bincount(columns[at], minlength=len(each.codes))
            each.counts[: len(before)] += before
            each.missing += int(np.count_nonzero(batch.columns[at] == MISSING))
        if partial := refused and counts.rows > _ROWS_AFTER_A_FAULT:
            break
    found = {}
    for name, each in coded.items():
        if counts.dropped and not each.codes:
            found[name] = "has no values"
        elif tables[0].options.missing is None and (fault := marker_fault(each.codes, each.markers)):
            found[name] = fault
    if found := found or ({} if partial else counts.costly_features(selection)):
        return counts, found
    for name, each in coded.items() if counts.rows else ():
        if fault := levels_fault(each.levels(), each.declared, all_rows=not partial):
            found[name] = fault
    most = max((coded[name].missing for name in found), default=0)
    return counts, {name: fault for name, fault in found.items() if coded[name].missing == most}
