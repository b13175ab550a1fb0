"""For many columns: the optimum over a few of them, which each gradient pass revises. No n × n matrix."""

import numpy as np

from gdaccel.core.memory import available_bytes
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.active_set import Anchor
from gdaccel.solvers.direct.lasso.matrix_free import MatrixFree, TooSlowError
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, measure_anchor, standardised_size
from gdaccel.solvers.moments.measure import measure_moments, measure_variances
from gdaccel.solvers.moments.moments import matrices_bytes
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.columns import select_columns

# Times √n: the Gram matrix of about this many columns costs a fraction of a gradient pass over all n.
_FEWEST_ADDED = 2.0
# Columns at zero are dropped only while J falls by this share, so that the set cannot cycle.
_PROGRESS = 1e-9
# Rough seconds on two cores, of which only the ratios matter: an active-set solve for each of s² and s³
# operations, and a gradient pass with its overheads.
_PER_SQUARE, _PER_CUBE = 5e-8, 2e-11
_PER_PASS, _PER_COLUMN, _PER_ENTRY, _PER_VALUE = 1e-4, 2e-8, 7e-10, 2e-10
_USUAL_PASSES = 200
_MOST_PASSES = 100_000


class WorkingSet:
    """Every coefficient outside `columns` is zero. Each fit starts from the last."""

    def __init__(self, source: Source, centred: bool) -> None:
        self.source, self.moments = source, measure_variances(source, centred)
        self.beta = np.zeros((source.schema.features, source.schema.targets))
        self.columns: Integers = np.arange(0)
        self.anchor = self.gradient_at(self.beta)
        self._inner: Optimiser | MatrixFree | None = None

    def fit(self, penalty: Penalty, goal: float) -> tuple[Floats, Floats]:
        """θ in the user's units, and its loss."""
        lowest, violation = np.full(len(penalty.l2), np.inf), self._violation(penalty, self.anchor.error)
        is_first, self._must_factor = True, False
        while True:
            if self._inner is None or (not is_first and self._any_outside(violation)):
                loss = self.anchor.variance / 2 + penalty.value(self.beta)
                self._revise(penalty, violation, prune=bool((loss < lowest * (1 - _PROGRESS)).any()))
                lowest = np.minimum(lowest, loss) if not is_first else lowest
            inner, own, is_first = self._inner, penalty.on_columns(self.columns), False
            assert inner is not None
            found = inner.estimate(own)
            self._adopt(found.beta)
            error = inner.moments.rounding * (1 + found.condition**0.5) * self._terms()
            if self._any_outside(violation := self._violation(penalty, self.anchor.error + error)):
                continue
            try:
                theta, loss = inner.refine(own, found, goal)
            except TooSlowError:
                self._adopt(inner.beta)
                violation, self._inner, self._must_factor = self._violation(penalty, error), None, True
                continue
            # No gradient has changed by more than the fit has.
            moved = (inner.moments.deviation[: len(self.columns), None] * abs(theta[1:] - found.beta)).sum(
                axis=0
            )
            if self._any_outside(self._violation(penalty, self.anchor.error - moved)):
                self._adopt(theta[1:])
                if self._any_outside(violation := self._violation(penalty, self.anchor.error)):
                    continue
            whole = np.zeros((len(self.beta) + 1, len(loss)))
            whole[np.append(0, self.columns + 1)] = theta
            return whole, loss

    def restart(self, beta: Floats) -> None:
        self.beta, self.anchor, self._inner = beta.copy(), self.gradient_at(beta), None

    def gradient_at(self, beta: Floats) -> Anchor:
        """One pass over all the columns."""
        return measure_anchor(self.source, self.moments, self.moments.through_the_mean(beta), False)[0]

    def _adopt(self, beta: Floats) -> None:
        if not np.array_equal(beta, self.beta[self.columns]):
            self.beta[self.columns] = beta
            self.anchor = self.gradient_at(self.beta)

    def _terms(self) -> Floats:
        return standardised_size(self.moments, self.beta) + self.moments.deviation[len(self.beta) :]

    def _violation(self, penalty: Penalty, tolerance: Floats) -> Floats:
        """Each column's worst over the targets, beyond the tolerance, in standardised units."""
        n, moments = len(self.beta), self.moments
        violation = penalty.violation(self.beta, self.anchor.gradient + penalty.gradient(self.beta))
        violation = (violation / moments.deviation[:n, None] - tolerance) / (moments.deviation[n:] + 1e-150)
        return np.where(moments.varied, violation.max(axis=1), -np.inf)

    def _any_outside(self, violation: Floats) -> bool:
        return bool(np.count_nonzero(violation > 0) > np.count_nonzero(violation[self.columns] > 0))

    def _revise(self, penalty: Penalty, violation: Floats, *, prune: bool) -> None:
        """Keeps the support, and adds at least as many of the columns that are nearest to joining it."""
        n, kept = len(self.beta), np.asarray(penalty.projected(self.beta).any(axis=1))
        kept[self.columns] |= not prune
        support = int(kept.sum())
        added = max(support, int(_FEWEST_ADDED * n**0.5))
        if self.source.schema.sparse:  # where a column costs little
            added = max(added, min(int(np.count_nonzero(violation > 0)), 4 * added))
        size = support + (added // 2 + 1 if self._must_factor else added)
        size = n if 3 * size > 2 * n else size
        self.columns = np.sort(np.argpartition(np.where(kept, np.inf, violation), -size)[-size:])
        source = self.source if size == n else select_columns(self.source, self.columns)
        centred, beta, self._inner = self.moments.centred, self.beta[self.columns], None
        if not self._must_factor and (passes := self._passes_worth_trying(size, penalty)) > _USUAL_PASSES:
            self._inner = MatrixFree(source, centred, beta, passes)
        else:
            self._inner = Optimiser(source, measure_moments(source, centred), beta)

    def _passes_worth_trying(self, size: int, penalty: Penalty) -> int:
        """How many passes over this many columns take as long as solving with their matrix."""
        rows, length = self.moments.rows, self.source.schema.row_length
        free = size if penalty.l2.any() else min(size, rows)
        one_pass = (
            _PER_PASS + _PER_COLUMN * size + rows * (_PER_ENTRY * length if length else _PER_VALUE * size)
        )
        passes = int((_PER_SQUARE * min(size, rows) * size + _PER_CUBE * free**3) / one_pass)
        if passes > _USUAL_PASSES and matrices_bytes(free, size) > available_bytes():
            return _MOST_PASSES
        return passes
