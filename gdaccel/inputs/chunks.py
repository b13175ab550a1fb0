"""Matches the columns of a new chunk of rows with those of the earlier ones."""

from dataclasses import replace

import numpy as np

from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Integers


def joint_schema(known: Schema | None, new: Schema) -> tuple[Schema, Integers | None]:
    """The schema of both sets of rows, and the order in which to take the new [x, y], if not their own."""
    if known is None:
        return new, None
    _require_same_levels(known, new)
    n, k = known.features, known.targets
    features = _order("X", known.feature_names, new.feature_names)
    targets = _order("y", known.target_names, new.target_names)
    if new.features != n:
        hint = "; a single row is written [[x0, x1, ...]]" if new.features == 1 else ""
        raise ValueError(f"X has {new.features} columns, but earlier rows had {n}{hint}")
    if new.targets != k:
        raise ValueError(f"y has {new.targets} columns, but earlier rows had {k}")
    joint = replace(
        known,
        flat_target=known.flat_target and new.flat_target,
        float32_target=known.float32_target and new.float32_target,
        weighted=known.weighted or new.weighted,
        precision=np.maximum(known.precision, new.precision[features] if features else new.precision),
        feature_names=known.feature_names or new.feature_names,
        target_names=known.target_names or new.target_names,
        encoding=known.encoding if known.feature_names else new.encoding,
    )
    if not (features or targets):
        return joint, None
    return joint, np.array([*(features or range(n)), *(n + place for place in targets or range(k))])


def _order(argument: str, known: tuple[str, ...] | None, new: tuple[str, ...] | None) -> list[int]:
    """Where each known column stands among the new; empty if there is nothing to reorder."""
    if not known or not new or known == new:
        return []
    position = {name: index for index, name in enumerate(new)}
    if missing := [name for name in known if name not in position]:
        raise ValueError(f"{argument} lacks the column {missing[0]!r}, which earlier rows had")
    if added := position.keys() - set(known):
        raise ValueError(f"{argument} has the column {min(added)!r}, which earlier rows lacked")
    return [position[name] for name in known]


def _require_same_levels(known: Schema, new: Schema) -> None:
    levels = {term.column: term.levels for term in known.encoding or ()}
    for term in new.encoding or ():
        if levels.get(term.column, term.levels) != term.levels:
            raise ValueError(
                f"column {term.column!r} has other levels than in earlier rows; scan all the files together"
            )
