"""Exact least squares over rows that arrive a chunk at a time."""

import threading
from typing import Any, Self

import numpy as np

from gdaccel.api.arguments import problem_of
from gdaccel.backends import resolve_backend
from gdaccel.backends.integers import on_host
from gdaccel.core.pickling import Versioned, public
from gdaccel.core.protocols import Backend, Schema, Source
from gdaccel.core.rows import Floats
from gdaccel.inputs.chunks import joint_schema
from gdaccel.inputs.opening import open_source
from gdaccel.results.building import solution_of
from gdaccel.results.solution import Solution
from gdaccel.solvers.direct.normal import NormalEquation
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.r_factor import measure_r_factor
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.solver import Controls
from gdaccel.sources.memory import MemorySource
from gdaccel.sources.waiting import WaitingRows, is_small


@public
class Accumulator(Versioned):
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
        self._factor: Moments | None = None
        self._waiting: WaitingRows | None = None
        self._lock = threading.Lock()

    @property
    def rows(self) -> int:
        """How many rows so far had a positive weight."""
        return 0 if self._schema is None else self._source().factor.rows

    @property
    def weight(self) -> float:
        """The sum of their weights."""
        return 0.0 if self._schema is None else self._source().factor.weight

    def update(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Adds rows, given as to `gd.solve`. Frames are matched by column name. An error changes nothing."""
        source = open_source(X, y, sample_weight, self._backend)
        with np.errstate(all="ignore"):
            if not self._put_aside(source):
                self._add(SummarisedSource(source.schema, measure_r_factor(source), source.backend.name))
        return self

    def merge(self, other: "Accumulator") -> Self:
        """Adds the rows that `other` has seen, and leaves it as it was."""
        if not isinstance(other, Accumulator):
            raise TypeError(f"an Accumulator merges with another, not with {type(other).__name__}")
        if other._schema is not None:
            self._add(other._source())
        return self

    def solve(
        self, l2: Any = 0.0, fit_intercept: bool = True, *, l1: Any = 0.0, bounds: Any = None
    ) -> Solution:
        """The normal equation's fit to all the rows so far. More can be added afterwards."""
        problem = problem_of(self._source(), fit_intercept, l2, l1, bounds)
        with np.errstate(all="ignore"):
            return solution_of(problem, NormalEquation().solve(problem, Controls()))

    def singular_values(self, fit_intercept: bool = True) -> Floats:
        """Of the weighted X so far, centred if there is an intercept; the largest first."""
        moments = self._source().moments(fit_intercept)
        count = min(moments.rows, moments.features)
        values = np.linalg.svdvals(moments.feature_root)[:count] * moments.weight**0.5
        return np.pad(values, (0, count - len(values)))

    def __repr__(self) -> str:
        if self._schema is None:
            return "<gdaccel Accumulator, empty>"
        return f"<gdaccel Accumulator of {self.rows:,} rows and {self._schema.features:,} features>"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._waiting, self._lock = None, threading.Lock()

    def _state(self) -> dict[str, Any]:
        with self._lock:
            self._settle()
            factor = None if self._factor is None else self._factor.without_single_rows()
            return {
                "_backend": self._backend,
                "_ran_on": self._ran_on,
                "_schema": self._schema,
                "_factor": factor,
            }

    def _source(self) -> SummarisedSource:
        with self._lock:
            self._settle()
            if self._schema is None or self._factor is None:
                raise ValueError("the Accumulator has no rows; call update first")
            return SummarisedSource(self._schema, self._factor, self._ran_on)

    def _add(self, rows: SummarisedSource) -> None:
        with self._lock:
            joint, order = joint_schema(self._schema, rows.schema)
            self._factor = self._merged_with(rows.factor if order is None else rows.factor.reordered(order))
            self._schema, self._ran_on = joint, rows.backend_name

    def _put_aside(self, source: Source) -> bool:
        """Whether the rows were few and ordinary, and so were kept to be factored with others."""
        if not (isinstance(source, MemorySource) and is_small(source.schema, source.size)):
            return False
        rows = source.fold(lambda backend, rows, _: on_host(backend, rows), source.rows)
        with self._lock:
            joint, order = joint_schema(self._schema, source.schema)
            if self._waiting is not None and not self._waiting.has_room(rows.size):
                self._settle()
            waiting = self._waiting or WaitingRows(joint)
            if kept := waiting.add(rows, order):
                self._schema, self._ran_on, self._waiting = joint, source.backend.name, waiting
            return kept

    def _settle(self) -> None:
        """Moves the waiting rows into the factor."""
        if self._schema is None or self._waiting is None:
            return
        rows = self._waiting.rows if self._schema.weighted else self._waiting.rows._replace(w=None)
        with np.errstate(all="ignore"):
            factor = measure_r_factor(
                MemorySource(resolve_backend(self._backend, rows.X), self._schema, rows)
            )
        self._factor, self._waiting = self._merged_with(factor), None

    def _merged_with(self, factor: Moments) -> Moments:
        with np.errstate(all="ignore"):
            return factor if self._factor is None else self._factor.merge(factor)
