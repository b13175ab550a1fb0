"""For many columns: the optimum over a few of them, which each gradient pass revises. No n × n matrix."""

from collections.abc import Iterator, Sequence

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.approach import Approach
from gdaccel.solvers.direct.lasso.costs import passes_worth_trying
from gdaccel.solvers.direct.lasso.matrix_free import MatrixFree, TooSlowError
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, Optimum
from gdaccel.solvers.direct.lasso.position import Position
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.columns import select_target

# Columns at zero are dropped only while J falls by this share, so that the set cannot cycle.
_PROGRESS = 1e-9
# Near the optimum, a column that is further than this share of l1 from its threshold is unlikely to join.
_NEAR = 0.02


class TooManyColumnsError(Exception):
    """The set would outgrow `most_columns`."""


def working_set_fit(
    source: Source,
    moments: Moments,
    penalty: Penalty,
    goal: float,
    start: Floats | None = None,
    most_columns: float = np.inf,
) -> Optimum:
    """`moments` needs no covariances."""
    sets = _for_each_target(source, moments, start, most_columns)
    fits = [working.fit(penalty.of_target(target), goal) for target, working in enumerate(sets)]
    return Optimum(*(np.concatenate(parts, axis=-1) for parts in zip(*fits, strict=True)))


def working_set_path(source: Source, moments: Moments, penalties: Sequence[Penalty], goal: float) -> Floats:
    """θ for each penalty in turn: (penalties, n + 1, k)."""
    thetas = np.empty((len(penalties), moments.features + 1, source.schema.targets))
    for target, working in enumerate(_for_each_target(source, moments, None, np.inf)):
        for theta, penalty in zip(thetas, penalties, strict=True):
            theta[:, [target]] = working.fit(penalty.of_target(target), goal).theta
    return thetas


def _for_each_target(
    source: Source, moments: Moments, start: Floats | None, most_columns: float
) -> Iterator["_WorkingSet"]:
    """The union of the targets' supports may be k times as large, and so cost k² times as much."""
    n = moments.features
    for target in range(source.schema.targets):
        beta = np.zeros((n, 1)) if start is None else start[:, [target]]
        own = moments.variances_of(np.arange(n), target)
        yield _WorkingSet(Position.at(select_target(source, target), own, beta), most_columns)


class _WorkingSet:
    """For one target. Each fit starts from the last."""

    def __init__(self, position: Position, most_columns: float) -> None:
        self.position, self.most_columns, self.approach = position, most_columns, Approach()
        self.columns: Integers = np.arange(0)
        self.inner: Optimiser | MatrixFree | None = None
        self.must_factor = False

    def fit(self, penalty: Penalty, goal: float) -> Optimum:
        lowest, has_approached = np.inf, False
        if not isinstance(self.inner, Optimiser):  # only its moments are worth keeping for the next penalty
            has_approached = self._approach(penalty)
            self._revise(penalty, is_near=has_approached, prune=True)
        while True:
            assert self.inner is not None
            try:
                theta, loss, _ = self.inner.fit(penalty.on_columns(self.columns), goal)
            except TooSlowError:
                self.position = self.position.moved_to(self.columns, self.inner.beta)
                self.must_factor = True  # for any later penalty too, since those are smaller
                self._revise(penalty, is_near=True, prune=len(self.columns) == len(self.position.beta))
                continue
            self.position = position = self.position.moved_to(self.columns, theta[1:])
            if not (wanted := self._count_wanted(penalty)):
                return Optimum(np.concatenate([theta[:1], position.beta]), loss, position.gradient)
            if wanted > self.most_columns:
                raise TooManyColumnsError
            is_near = not has_approached and wanted > len(self.columns) and self._approach(penalty)
            self._revise(penalty, is_near, prune=loss[0] < lowest * (1 - _PROGRESS))
            lowest, has_approached = min(lowest, loss[0]), has_approached or is_near

    def _approach(self, penalty: Penalty) -> bool:
        """Returns whether it did."""
        before, self.position = self.position, self.approach.run(self.position, penalty)
        return self.position is not before

    def _count_wanted(self, penalty: Penalty) -> int:
        """How many columns outside the set violate their optimality condition."""
        violation, beta = self.position.violation(penalty), self.position.beta
        # With no ridge, a copy of a free column may stay at zero, though it has the same violation.
        excused = violation[(penalty.is_free(beta) & (beta != 0) & (penalty.l2 == 0))[:, 0]].max(initial=0)
        violation[self.columns] = 0
        return int(np.count_nonzero(violation > excused))

    def _revise(self, penalty: Penalty, is_near: bool, prune: bool) -> None:
        """Keeps the support, and adds as many columns again; or fewer, if β is near the optimum."""
        position, kept = self.position, self.position.support(penalty)
        n, moments, added = len(kept), position.moments, max(int(kept.sum()), 2 * position.few)
        if is_near:
            reach = _NEAR * penalty.l1 / moments.deviation[:n]
            added = min(added, int(np.count_nonzero((position.violation(penalty) > -reach) & ~kept)))
        kept[self.columns] |= not prune
        size, self.inner = min(int(kept.sum()) + max(added, position.few), n), None
        if size > self.most_columns:
            raise TooManyColumnsError
        passes = 0 if self.must_factor else passes_worth_trying(position.source, moments, size, penalty)
        # From far off, one fit without a matrix to all the columns costs less than a fit to each set.
        self.columns, source = position.select(penalty, kept, n if passes and not is_near else size)
        beta = position.beta[self.columns]
        if passes:
            self.inner = MatrixFree(source, moments.variances_of(self.columns), beta, passes)
        else:
            self.inner = Optimiser(source, measure_moments(source, moments.centred), beta)
