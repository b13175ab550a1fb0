"""`solve_groups` and `solve_rolling`: thousands of small fits in one call."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gdaccel.api.arguments import per_target
from gdaccel.backends import get_backend
from gdaccel.backends.integers import reader_of
from gdaccel.core.protocols import Backend, Source
from gdaccel.core.rows import Rows
from gdaccel.core.settings import require_count, require_flag
from gdaccel.inputs.matching import without_labels
from gdaccel.inputs.opening import open_labelled, open_source
from gdaccel.inputs.stacks import open_stack
from gdaccel.results.building import solution_of
from gdaccel.results.fits import Fits
from gdaccel.solvers.direct.many_fits.estimates import Estimates, Status
from gdaccel.solvers.direct.many_fits.fitting import GroupedRows, Model, WindowedRows, estimate
from gdaccel.solvers.direct.normal import exact_fit
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem
from gdaccel.sources.memory import MemorySource

# A single fit of fewer values is done sooner on the host than on a device.
_DEVICE_VALUES = 1 << 22


def solve_groups(
    X: Any,
    y: Any = None,
    groups: Any = None,
    *,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    l2: float = 0.0,
    sample_weight: Any = None,
) -> Fits:
    """One least-squares fit for each group of rows, each equal to `solve` on those rows.

    Parameters
    ----------
    X, y
        As for `solve`, with one target. Without `groups`, a stack of shape (G, m, n), and y of (G, m).
    groups : (m,)
        Each row's label, in any order; for a scan, a column's name, which is then no feature by default.
    backend, fit_intercept, l2, sample_weight
        As for `solve`. For a stack, the weights are (G, m).

    Examples
    --------
    >>> fits = solve_groups([0, 0, 1, 1], [1, 5, 3, 4], ["a", "b", "a", "b"])
    >>> fits.theta
    array([[ 1.,  2.],
           [ 5., -1.]])
    """
    model = _model(fit_intercept, l2)
    if groups is None:
        count, parts = open_stack(X, y, sample_weight, backend)
        labels: NDArray[Any] = np.arange(count)
    else:
        labelled = open_labelled(without_labels(X, groups), y, sample_weight, backend, groups, "groups")
        labels, parts = labelled.labels, iter([labelled])
    job = _Job(model, len(labels), lambda fit: f"group {labels[fit : fit + 1].tolist()[0]!r}")
    for part in parts:
        job.add(GroupedRows(part))
    return job.result(labels)


def solve_rolling(
    X: Any,
    y: Any = None,
    window: int | None = None,
    *,
    min_rows: int | None = None,
    backend: str | Backend = "auto",
    fit_intercept: bool = True,
    l2: float = 0.0,
    sample_weight: Any = None,
) -> Fits:
    """One least-squares fit for each row, to the window of rows that ends with it.

    Parameters
    ----------
    window
        The number of rows in each fit. With None, fit i uses all the rows up to and including row i.
    min_rows
        Fits of fewer rows are NaN. By default the window, or without one, the number of parameters.
    X, y, backend, fit_intercept, l2, sample_weight
        As for `solve`, with one target.

    Examples
    --------
    >>> solve_rolling([0, 1, 2, 3], [0, 1, 4, 9], window=2).coef[:, 0]
    array([nan,  1.,  3.,  5.])
    """
    model = _model(fit_intercept, l2)
    for name, value in (("window", window), ("min_rows", min_rows)):
        if value is not None:
            require_count(name, value, 1)
    if window is not None and min_rows is not None and min_rows > window:
        raise ValueError(f"min_rows={min_rows} is more than window={window}, so every fit would be NaN")
    data = WindowedRows(open_source(X, y, sample_weight, backend), window and int(window))
    job = _Job(model, data.count, lambda fit: f"the window that ends with row {fit}")
    job.add(data, skipped=int(min_rows or window or data.source.schema.features + model.centred) - 1)
    return job.result(np.arange(data.count))


def _model(fit_intercept: bool, l2: Any) -> Model:
    require_flag("fit_intercept", fit_intercept)
    return Model(bool(fit_intercept), float(per_target(l2, "l2", 1)[0]))


class _Job:
    """Collects the fits, and gives those that their summaries leave in doubt to the normal equation."""

    def __init__(self, model: Model, count: int, name_of: Callable[[int], str]) -> None:
        self._model, self._count, self._name_of = model, count, name_of
        self._done, self._first_failure = 0, ""

    def add(self, data: GroupedRows | WindowedRows, skipped: int = 0) -> None:
        """The next fits, of which the first `skipped` are to be NaN."""
        self._source: Source = data.source
        if (k := data.source.schema.targets) != 1:
            raise ValueError(f"y has {k} columns, but many fits at once take one target; fit each in turn")
        if not self._done:
            self._estimates = Estimates.allocate(self._count, data.source.schema)
        out = self._estimates.part(slice(self._done, self._done + data.count))
        with np.errstate(all="ignore"):
            estimate(data, self._model, out)
            if (is_negative := out.status == Status.NEGATIVE_WEIGHT).any():
                raise self._negative_weight_error(int(is_negative.argmax()))
            out.blank(slice(skipped))
            out.status[:skipped] = Status.SETTLED
            # One fit that is not finite is tried too, for the words of its error.
            again = np.flatnonzero(out.status == Status.DOUBTFUL)
            again = np.union1d(again, np.flatnonzero(out.status == Status.FAILED)[:1])
            for fit, rows in data.rows_of(again) if len(again) else ():
                self._solve_alone(rows, out, fit)
        self._done += data.count

    def result(self, labels: NDArray[Any]) -> Fits:
        out, schema, first = self._estimates, self._source.schema, int(not self._model.centred)
        if failed := np.count_nonzero(out.status):
            warnings.warn(f"{failed:,} of {self._count:,} fits are NaN. {self._first_failure}", stacklevel=3)
        return Fits(
            labels=labels,
            theta=out.theta[:, first:],
            std_error=out.std_error[:, first:],
            r_squared=out.r_squared,
            loss=out.loss,
            rank=out.rank,
            rows=out.rows,
            backend=self._source.backend.name,
            feature_names=schema.feature_names,
            fit_intercept=self._model.centred,
            l2=self._model.l2,
            _encoding=schema.encoding,
            _intercept_low=out.intercept_low if out.intercept_low.any() else None,
        )

    def _solve_alone(self, rows: Rows, out: Estimates, fit: int) -> None:
        out.blank(fit)
        out.rows[fit] = rows.size if rows.w is None else np.count_nonzero(rows.w > 0)
        out.status[fit] = Status.SETTLED
        if rows.w is not None and (rows.w < 0).any():
            raise self._negative_weight_error(fit)
        if rows.w is not None and not rows.w.any():
            return
        backend = self._source.backend if rows.size * rows.width > _DEVICE_VALUES else get_backend("numpy")
        source = MemorySource(
            reader_of(backend.for_block(rows.X), rows), replace(self._source.schema, row_length=None), rows
        )
        problem = Problem(
            source, Penalty(np.full(1, self._model.l2)), self._model.centred, allows_rough=False
        )
        try:
            solution = solution_of(problem, exact_fit(problem))
        except ValueError as error:
            out.status[fit] = Status.FAILED
            where = self._name_of(self._done + fit)
            self._first_failure = self._first_failure or f"Among the rows of {where}, {error}."
            return
        summary, first = solution.summary(), int(not self._model.centred)
        out.theta[fit], out.loss[fit], out.rank[fit] = (
            solution._full_theta[:, 0],
            solution.loss,
            solution.rank or 0,
        )
        out.std_error[fit, first:] = summary.std_error.ravel()
        out.r_squared[fit] = np.ravel(summary.r_squared)[0]
        if solution._intercept_low is not None and len(out.intercept_low):
            out.intercept_low[fit] = solution._intercept_low[0]

    def _negative_weight_error(self, fit: int) -> ValueError:
        return ValueError(f"sample_weight has a negative weight in {self._name_of(self._done + fit)}")
