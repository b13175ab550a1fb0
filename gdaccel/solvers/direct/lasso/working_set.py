"""For many columns: the optimum over a few of them, which each gradient pass revises. No n × n matrix."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.costs import descended_columns, passes_worth_trying
from gdaccel.solvers.direct.lasso.matrix_free import MatrixFree, TooSlowError
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, measure_anchor
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.columns import select_columns, select_target

if TYPE_CHECKING:
    from gdaccel.solvers.direct.lasso.coordinate_descent import CoordinateDescent

# Times √n: the Gram matrix of about this many columns costs a fraction of a gradient pass over all n.
_FEWEST_ADDED = 1.0
# Columns at zero are dropped only while J falls by this share, so that the set cannot cycle.
_PROGRESS = 1e-9
# Coordinate descent's tolerances, as shares of l1: while columns may be missing, and once none is.
_ROUGH, _FINE = (0.1,), (0.01, 0.001)
_MOST_COPIES = 6
# After it, a column that is further than this share of l1 from its threshold is unlikely to join.
_NEAR = 0.02


class TooManyColumnsError(Exception):
    """The set would outgrow `most_columns`."""


def fit_by_working_sets(
    source: Source,
    moments: Moments,
    penalties: Sequence[Penalty],
    goal: float,
    start: Floats | None = None,
    most_columns: float = np.inf,
) -> tuple[Floats, Floats]:
    """θ for each penalty in turn, (penalties, n + 1, k), and its loss. `moments` needs no covariances.

    Each target has its own set, since the union of their supports may be k times as large.
    """
    n, k = moments.features, source.schema.targets
    thetas, losses = np.empty((len(penalties), n + 1, k)), np.empty((len(penalties), k))
    for target in range(k):
        own, beta = [target], np.zeros((n, 1)) if start is None else start[:, [target]]
        working = _WorkingSet(
            select_target(source, target), _variances_of(moments, np.arange(n), target), beta, most_columns
        )
        for index, penalty in enumerate(penalties):
            thetas[index][:, own], losses[index, own] = working.fit(penalty.of_target(target), goal)
    return thetas, losses


class _WorkingSet:
    """For one target. Every coefficient outside `columns` is zero, and each fit starts from the last."""

    def __init__(self, source: Source, moments: Moments, beta: Floats, most_columns: float) -> None:
        self.source, self.moments, self.most_columns = source, moments, most_columns
        self.fewest_added = int(_FEWEST_ADDED * len(beta) ** 0.5)
        self.columns: Integers = np.arange(len(beta))
        self._move_to(beta)
        self.must_factor = False
        self._inner: Optimiser | MatrixFree | None = None
        self._descent: tuple[Integers, CoordinateDescent] | None = None

    def fit(self, penalty: Penalty, goal: float) -> tuple[Floats, Floats]:
        """θ in the user's units, and its loss."""
        lowest, may_descend = np.inf, True
        if not isinstance(self._inner, Optimiser):  # nothing else is quicker for having been used
            has_descended = self._descend(penalty)
            self._revise(penalty, has_descended)
            may_descend = not has_descended
        while True:
            assert self._inner is not None
            try:
                own, loss = self._inner.fit(penalty.on_columns(self.columns), goal)
            except TooSlowError:
                self._move_to(self._inner.beta)
                self.must_factor = True  # for any later penalty too, since those are smaller
                self._revise(penalty, is_near=True, prune=False)
                continue
            self._move_to(own[1:])
            violation = self._violation(penalty)
            # With no ridge, a copy of a free column may stay at zero, though it has the same violation.
            is_free = penalty.is_free(self.beta) & (self.beta != 0) & (penalty.l2 == 0)
            excused = violation[is_free[:, 0]].max(initial=0)
            violation[self.columns] = 0
            if not (wanted := np.count_nonzero(violation > excused)):
                return np.concatenate([own[:1], self.beta]), loss
            if wanted > self.most_columns:
                raise TooManyColumnsError
            has_descended = may_descend and wanted > len(self.columns) and self._descend(penalty)
            self._revise(penalty, has_descended, loss[0] < lowest * (1 - _PROGRESS))
            lowest, may_descend = min(lowest, loss[0]), may_descend and not has_descended

    def _descend(self, penalty: Penalty) -> bool:
        """Moves near the optimum by coordinate descent, where that is quicker than exact rounds."""
        violation, support = self._violation(penalty), np.count_nonzero(self.beta)
        is_many = support + np.count_nonzero(violation > 0) > 4 * self.fewest_added
        if not (is_many and descended_columns(self.source, self.moments.rows, support, penalty)):
            return False
        for _ in range(_MOST_COPIES):
            if self._descent is None or self._is_lacking(violation, self._descent[0]):
                self._copy_for_descent(penalty)
            assert self._descent is not None
            if len(self._descent[0]) == len(self.beta):
                self._run_descent(penalty, _ROUGH + _FINE)
                break
            self._run_descent(penalty, _ROUGH)
            if np.count_nonzero(self.beta) < self.fewest_added:
                break
            if not self._is_lacking(violation := self._violation(penalty), self.columns):
                self._run_descent(penalty, _FINE)
                break
        return True

    def _is_lacking(self, violation: Floats, columns: Integers) -> bool:
        """Whether columns other than these are in the support, or more than a few would join it."""
        is_other = np.ones(len(violation), dtype=bool)
        is_other[columns] = False
        return bool(self.beta[is_other].any() or (violation[is_other] > 0).sum() > self.fewest_added // 8)

    def _copy_for_descent(self, penalty: Penalty) -> None:
        from gdaccel.solvers.direct.lasso.coordinate_descent import CoordinateDescent

        kept, self._descent = penalty.projected(self.beta)[:, 0] != 0, None
        source = self._select(
            penalty, kept, descended_columns(self.source, self.moments.rows, kept.sum(), penalty)
        )
        self._descent = (
            self.columns,
            CoordinateDescent(source, _variances_of(self.moments, self.columns), self.beta[self.columns]),
        )

    def _run_descent(self, penalty: Penalty, tolerances: tuple[float, ...]) -> None:
        assert self._descent is not None
        self.columns, descent = self._descent
        steepest = penalty.violation(self.beta, self.gradient)[self.moments.varied].max() + penalty.l1[0]
        descent.move_to(self.beta[self.columns])
        self._move_to(descent.minimise(penalty.on_columns(self.columns), steepest, tolerances))

    def _revise(self, penalty: Penalty, is_near: bool, prune: bool = True) -> None:
        """Keeps the support, and adds as many columns again; or fewer, if β is near the optimum."""
        n, moments, kept = len(self.beta), self.moments, penalty.projected(self.beta)[:, 0] != 0
        added = int(kept.sum())
        if is_near:
            reach = _NEAR * penalty.l1 / moments.deviation[:n]
            added = min(added, np.count_nonzero((self._violation(penalty) > -reach) & ~kept))
        kept[self.columns] |= not prune
        size = int(kept.sum()) + max(added, self.fewest_added)
        if size > self.most_columns:
            raise TooManyColumnsError
        self._inner = None
        passes = 0 if self.must_factor else passes_worth_trying(self.source, moments, min(size, n), penalty)
        # With no good start, passes over all the columns cost less than a fit for each set.
        source = self._select(penalty, kept, n if passes and not is_near else size)
        if passes:
            self._inner = MatrixFree(
                source, _variances_of(moments, self.columns), self.beta[self.columns], passes
            )
        else:
            self._inner = Optimiser(source, measure_moments(source, moments.centred), self.beta[self.columns])

    def _select(self, penalty: Penalty, kept: Floats, size: int) -> Source:
        """Makes the set `kept` and the columns that are nearest to joining it."""
        if 5 * size > 4 * len(kept):
            self.columns = np.arange(len(kept))
            return self.source
        urgency = np.where(kept, np.inf, self._violation(penalty))
        self.columns = np.sort(np.argpartition(urgency, -size)[-size:])
        return select_columns(self.source, self.columns)

    def _move_to(self, own: Floats) -> None:
        """Sets the coefficients of `columns`, and measures the gradient of all."""
        self.beta = np.zeros((self.moments.features, 1))
        self.beta[self.columns] = own
        anchor = measure_anchor(self.source, self.moments, self.moments.through_the_mean(self.beta), False)[0]
        self.gradient, self.rounding = anchor.gradient, anchor.error

    def _violation(self, penalty: Penalty) -> Floats:
        """Beyond the gradient's rounding, for each column at unit variance."""
        violation = penalty.violation(self.beta, self.gradient + penalty.gradient(self.beta))[:, 0]
        violation = violation / self.moments.deviation[:-1] - self.rounding
        return np.where(self.moments.varied, violation, -np.inf)


def _variances_of(moments: Moments, columns: Integers, target: int = 0) -> Moments:
    """Of some features and one target."""
    own = np.append(columns, moments.features + target)
    vectors = {name: getattr(moments, name)[own] for name in ("mean", "mean_low", "variance")}
    return replace(moments, **vectors, precision=moments.precision[columns], dropped_mean=None)
