"""Descent on only the sparse columns that hold something. Hashed text leaves most of its columns empty."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gdaccel.core.history import History
from gdaccel.core.rows import Floats
from gdaccel.solvers.descent.recorder import capacity_for
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.solver import Controls, Fit
from gdaccel.sources.columns import select_columns

# Below this width, or above this share of it, shorter vectors save too little.
_FEWEST_FEATURES, _LARGEST_SHARE = 4096, 0.75
# Each value of θ that is left out repays copying this many of X's entries.
_ENTRIES_REPAID = 20


def on_occupied_columns(
    descend: Callable[[Problem, Controls], Fit], problem: Problem, controls: Controls
) -> Fit:
    """An empty column's coefficient starts at zero and has no gradient, so it stays there."""
    (theta0, callback, _), n = controls, problem.features
    if not (problem.source.schema.sparse and problem.penalty.is_smooth and n >= _FEWEST_FEATURES):
        return descend(problem, controls)
    is_used = problem.variances.magnitude[:n] > 0
    columns = np.flatnonzero(is_used if theta0 is None else is_used | theta0[1:].any(axis=1))
    copied = problem.variances.rows * (problem.source.schema.row_length or 0)
    repaid = _ENTRIES_REPAID * (n - len(columns)) * problem.shape[1]
    if not 0 < len(columns) <= _LARGEST_SHARE * n or copied > repaid:
        return descend(problem, controls)
    entries = np.append(0, columns + 1)

    def widened(theta: Floats) -> Floats:
        whole = np.zeros((*theta.shape[:-2], *problem.shape))
        whole[..., entries, :] = theta
        return whole

    narrow = replace(problem, source=select_columns(problem.source, columns), _measured={})
    watcher = callback and (lambda epoch, theta, loss: callback(epoch, widened(theta), loss))
    fit = descend(narrow, Controls(None if theta0 is None else theta0[entries], watcher, controls.progress))
    history, last = fit.history, len(fit.history.epochs) - 1
    kept = np.append(np.arange(0, last, 1 + last // capacity_for(problem.shape)), last)
    history = History(history.epochs[kept], history.loss[kept], widened(history.theta[kept]))
    return fit._replace(theta=widened(fit.theta), history=history)
