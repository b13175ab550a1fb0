"""Which columns are the features, and what to say of those that cannot be."""

import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gdaccel.sources.tables.formats.table import Table


class Selection(NamedTuple):
    features: tuple[str, ...]  # as the first file spells them
    categorical: frozenset[str]
    faults: dict[str, str]  # the end of a sentence about each column that would be a feature, but cannot
    excluded: Sequence[str]
    by_default: bool  # whether the features are all the other columns, and not a list


def select_features(
    tables: Sequence[Table],
    features: Sequence[str] | None,
    exclude: Sequence[str],
    categorical: Sequence[str],
    roles: Sequence[str],
) -> Selection:
    """`roles` are the targets and the weights, which are never features."""
    first = tables[0]
    for table in tables:
        for name in roles:
            table.position(name)
    for name in exclude:
        if all(table.lookup(name) is None for table in tables):
            first.position(name)
    if features is None:
        chosen, faults = _all_but(tables, [*exclude, *roles])
    else:
        excluded = set(map(first.lookup, exclude))
        chosen, faults = [first.names[at] for at in map(first.position, features) if at not in excluded], {}
    uses = Counter(map(first.position, [*chosen, *roles]))
    if repeated := [first.names[position] for position, count in uses.items() if count > 1]:
        raise ValueError(
            f"column {repeated[0]!r} is named twice among the target, the features and the weights"
        )
    if not (chosen or faults):
        raise ValueError(f"{first.label} has no column left to use as a feature")
    declared = {first.names[first.position(name)] for name in categorical}
    if unused := declared.difference(chosen, faults):
        raise ValueError(f"column {min(unused)!r} is named as categorical, but is not among the features")
    for table in tables:
        declared.update(name for name in chosen if table.column(table.position(name)).is_category)
    return Selection(tuple(chosen), frozenset(declared), faults, exclude, features is None)


def unusable_error(faults: Mapping[str, str], excluded: Sequence[str]) -> ValueError:
    """Ends with all that the user must exclude, counting the columns that are excluded already."""
    names = [*excluded, *faults]
    advice = f"out with --exclude {shlex.join(names)} (in Python, exclude={names!r})."
    lines = "\n  ".join(f"column {name!r} {fault}" for name, fault in faults.items())
    if len(faults) == 1:
        return ValueError(f"{lines}. Leave it {advice}")
    return ValueError(f"{len(faults)} columns cannot be features:\n  {lines}\nLeave them {advice}")


def _all_but(tables: Sequence[Table], names: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    first, faults = tables[0], {}
    for table in reversed(tables):
        skipped = {*map(table.lookup, names), *table.ignored}
        chosen = {position: name for position, name in enumerate(table.names) if position not in skipped}
        for position, name in chosen.items():
            if position in table.unnamed:
                faults[name] = f"may be a row number: in {table.label}, column {position + 1} has no name"
            elif table is not first and first.lookup(name) is None:
                faults[name] = f"is extra: {table.label} has a column {name!r} that {first.label} lacks"
    return [name for name in chosen.values() if name not in faults], faults
