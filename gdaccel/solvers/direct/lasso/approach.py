"""Nears the optimum by coordinate descent, on a copy of as many columns as memory should hold."""

from typing import TYPE_CHECKING

import numpy as np

from gdaccel.core.rows import Integers
from gdaccel.solvers.direct.lasso.costs import descended_columns
from gdaccel.solvers.direct.lasso.optimiser import Optimiser
from gdaccel.solvers.direct.lasso.position import Position
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.penalty import Penalty

if TYPE_CHECKING:
    from gdaccel.solvers.direct.lasso.coordinate_descent import CoordinateDescent

# Tolerances, as shares of l1: while columns may be missing from the copy, and once none is.
_ROUGH, _FINE = (0.1,), (0.01, 0.001)
_MOST_COPIES = 6
_TRIAL_GOAL = 0.01
# Times `Position.few`: with so few columns wanted, or so few kept, exact rounds are the quicker.
_FEWEST_WANTED, _FEWEST_KEPT = 4, 0.25
# Likewise, this many columns that the copy lacks are left to them.
_MOST_MISSING = 0.125


class Approach:
    """It keeps its copy for the next penalty."""

    def __init__(self) -> None:
        self._columns: Integers = np.arange(0)
        self._descent: CoordinateDescent | None = None

    def run(self, position: Position, penalty: Penalty) -> Position:
        """Returns `position` itself where exact rounds are the quicker."""
        wanted = np.count_nonzero(position.support(penalty) | (position.violation(penalty) > 0))
        if wanted <= _FEWEST_WANTED * position.few or not self._size(position, penalty):
            return position
        if not position.source.schema.sparse and _keeps_few(position, penalty):
            return position
        for count in range(_MOST_COPIES):
            if self._is_lacking(position, penalty):
                self._copy(position, penalty)
            elif count:
                return self._descend(position, penalty, _FINE)
            if len(self._columns) == len(position.beta):
                return self._descend(position, penalty, _ROUGH + _FINE)
            position = self._descend(position, penalty, _ROUGH)
        return position

    def _size(self, position: Position, penalty: Penalty) -> int:
        support = int(position.support(penalty).sum())
        return descended_columns(position.source, position.moments.rows, support, penalty)

    def _is_lacking(self, position: Position, penalty: Penalty) -> bool:
        """Whether other columns are in the support, or more than a few would join it."""
        support, joining = position.support(penalty), position.violation(penalty) > 0
        support[self._columns] = joining[self._columns] = False
        return bool(support.any() or joining.sum() > _MOST_MISSING * position.few)

    def _copy(self, position: Position, penalty: Penalty) -> None:
        from gdaccel.solvers.direct.lasso.coordinate_descent import CoordinateDescent

        self._descent = None  # so that two copies are never held
        self._columns, source = position.select(
            penalty, position.support(penalty), self._size(position, penalty)
        )
        self._descent = CoordinateDescent(source, position.moments.variances_of(self._columns))

    def _descend(self, position: Position, penalty: Penalty, tolerances: tuple[float, ...]) -> Position:
        assert self._descent is not None
        columns, violation = self._columns, penalty.violation(position.beta, position.gradient)
        steepest = violation[position.moments.varied].max(initial=-penalty.l1[0]) + penalty.l1[0]
        own = self._descent.minimise(
            penalty.on_columns(columns), position.beta[columns], steepest, tolerances
        )
        return position.moved_to(columns, own)


def _keeps_few(position: Position, penalty: Penalty) -> bool:
    """Of columns that share a few factors, most violate their condition but few join. A trial shows that."""
    kept = position.support(penalty)
    if not kept.any():
        columns, source = position.select(penalty, kept, position.few)
        trial = Optimiser(source, measure_moments(source, position.moments.centred))
        kept = trial.fit(penalty.on_columns(columns), _TRIAL_GOAL).theta[1:] != 0
    return bool(kept.sum() < _FEWEST_KEPT * position.few)
