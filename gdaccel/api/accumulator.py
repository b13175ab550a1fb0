"""Exact least squares over rows that arrive a chunk at a time."""

import threading
from dataclasses import replace
from typing import Any, Self

import numpy as np

from gdaccel.api.arguments import pose
from gdaccel.api.solve import present
from gdaccel.backends import get_backend, resolve_backend
from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Integers
from gdaccel.results.opening import open_source
from gdaccel.results.solution import Solution
from gdaccel.solvers.factor import Factor, measure_factor
from gdaccel.solvers.factored import FactoredProblem, about_zero, root_rows
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.waiting import WaitingRows, is_small


class Accumulator:
    """Exact least squares in one pass, with O(n²) state that pickles and merges in any order.

    Examples
    --------
    >>> Accumulator().update([0, 1], [4, 7]).update([2], [10]).solve().theta
    array([4., 3.])
    """

    def __init__(self, backend: str | Backend = "auto") -> None:
        self._ran_on = resolve_backend(backend, np.empty(0)).name
        self._backend = backend
        self._schema: Schema | None = None
        self._factor: Factor | None = None
        self._waiting: WaitingRows | None = None
        self._lock = threading.Lock()

    def update(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows, given as to `gd.solve`. Frames are matched by column name. An error changes nothing."""
        source = open_source(X, y, sample_weight, self._backend)
        with np.errstate(all="ignore"):
            if not self._put_aside(source):
                self._add(source.schema, measure_factor(source), source.backend.name)
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Adds the rows that `other` has seen, and leaves it as it was."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"an Accumulator merges with another, not with {type(other).__name__}")
        if (summary := other._summary()) is not None:
            self._add(*summary, other._ran_on)
        return self

    def solve(self, l2: Any = 0.0, fit_intercept: bool = True) -> Solution:
        """The normal equation's fit to all the rows so far. More can be added afterwards."""
        if (summary := self._summary()) is None:
            raise ValueError("the Accumulator has no rows; call update first")
        schema, factor = summary
        factor = factor if fit_intercept else about_zero(factor)
        source = MemorySource(get_backend("numpy"), schema, root_rows(factor))
        posed = pose(source, fit_intercept, l2)
        problem = FactoredProblem(source, posed.fit_intercept, posed.l2, factor)
        with np.errstate(all="ignore"):
            return replace(present(problem, problem.solve()), backend=self._ran_on)

    def __repr__(self) -> str:
        if (summary := self._summary()) is None:
            return "<gdaccel Accumulator, empty>"
        return f"<gdaccel Accumulator of {summary[1].rows:,} rows and {summary[0].features:,} features>"

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            self._settle()
            return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def _put_aside(self, source: Source) -> bool:
        """Whether the rows were few and ordinary, and so were kept to be factored with others."""
        if not (isinstance(source, MemorySource) and is_small(source.schema, source.size)):
            return False
        rows = source.rows if source.rows.on_host else source.rows.map(source.backend.to_host)
        with self._lock:
            joint, order = _joined(self._schema, source.schema)
            if self._waiting is not None and not self._waiting.has_room(rows.size):
                self._settle()
            waiting = self._waiting or WaitingRows(joint)
            if kept := waiting.add(rows, None if order is None else order[: joint.features]):
                self._schema, self._ran_on, self._waiting = joint, source.backend.name, waiting
            return kept

    def _add(self, schema: Schema, factor: Factor, ran_on: str) -> None:
        with self._lock:
            joint, order = _joined(self._schema, schema)
            self._factor = self._merged_with(factor if order is None else factor.reordered(order))
            self._schema, self._ran_on = joint, ran_on

    def _merged_with(self, factor: Factor) -> Factor:
        with np.errstate(all="ignore"):
            return factor if self._factor is None else self._factor.merge(factor)

    def _settle(self) -> None:
        """Moves the waiting rows into the factor."""
        if self._schema is None or self._waiting is None:
            return
        rows = self._waiting.rows if self._schema.weighted else self._waiting.rows._replace(w=None)
        with np.errstate(all="ignore"):
            factor = measure_factor(MemorySource(resolve_backend(self._backend, rows.X), self._schema, rows))
        self._factor, self._waiting = self._merged_with(factor), None

    def _summary(self) -> tuple[Schema, Factor] | None:
        with self._lock:
            self._settle()
            return None if self._schema is None or self._factor is None else (self._schema, self._factor)


def factor_in(accumulator: Accumulator) -> Factor:
    """Of all the rows so far, of which there must be some."""
    summary = accumulator._summary()
    assert summary is not None
    return summary[1]


def accumulator_of(schema: Schema, factor: Factor, backend: str | Backend) -> Accumulator:
    """One that has already seen the rows of this factor."""
    accumulator = Accumulator(backend)
    accumulator._add(schema, factor, accumulator._ran_on)
    return accumulator


def _joined(known: Schema | None, new: Schema) -> tuple[Schema, Integers | None]:
    """The schema of both sets of rows, and the order in which to take the new [x, y], if not their own."""
    if known is None:
        return new, None
    n, names, order = known.features, known.feature_names, None
    if known.encoding and new.encoding:
        levels = {term.column: term.levels for term in known.encoding}
        if changed := [
            term.column for term in new.encoding if levels.get(term.column, term.levels) != term.levels
        ]:
            raise ValueError(
                f"column {changed[0]!r} has other levels than in earlier rows; scan all the files together"
            )
    if names and new.feature_names and names != new.feature_names:
        position = {name: index for index, name in enumerate(new.feature_names)}
        if missing := [name for name in names if name not in position]:
            raise ValueError(f"X lacks the column {missing[0]!r}, which earlier rows had")
        if added := position.keys() - set(names):
            raise ValueError(f"X has the column {min(added)!r}, which earlier rows lacked")
        order = np.array([*map(position.get, names), *range(n, n + known.targets)])
    if new.features != n:
        hint = "; a single row is written [[x0, x1, ...]]" if new.features == 1 else ""
        raise ValueError(f"X has {new.features} columns, but earlier rows had {n}{hint}")
    if new.targets != known.targets:
        raise ValueError(f"y has {new.targets} columns, but earlier rows had {known.targets}")
    precision = np.maximum(known.precision, new.precision if order is None else new.precision[order[:n]])
    flat, weighted = known.flat_target and new.flat_target, known.weighted or new.weighted
    encoding = known.encoding if names else new.encoding
    return Schema(n, known.targets, flat, weighted, precision, names or new.feature_names, encoding), order
