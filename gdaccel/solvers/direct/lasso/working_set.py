"""For many columns: the optimum over a few of them, which each gradient pass revises. No n × n matrix."""

from dataclasses import replace

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.active_set import Anchor, Minimum
from gdaccel.solvers.direct.lasso.costs import passes_worth_trying, suits_conjugate_steps
from gdaccel.solvers.direct.lasso.matrix_free import MatrixFree, TooSlowError
from gdaccel.solvers.direct.lasso.optimiser import Optimiser, measure_anchor, standardised_size
from gdaccel.solvers.moments.measure import measure_moments, measure_variances
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.columns import select_columns

# Times √n: the Gram matrix of about this many columns costs a fraction of a gradient pass over all n.
_FEWEST_ADDED = 2.0
# Columns at zero are dropped only while J falls by this share, so that the set cannot cycle.
_PROGRESS = 1e-9
# The share to which each stage lowers l1.
_STAGE = 0.4


class TooManyColumnsError(Exception):
    """The set would outgrow `most_columns`."""


class WorkingSet:
    """Every coefficient outside `columns` is zero. Each fit starts from the last."""

    def __init__(self, source: Source, centred: bool, most_columns: float = np.inf) -> None:
        self.most_columns = most_columns
        self.source, self.moments = source, measure_variances(source, centred)
        self.beta = np.zeros((source.schema.features, source.schema.targets))
        self.columns: Integers = np.arange(0)
        self.anchor = self.gradient_at(self.beta)
        self._inner: Optimiser | MatrixFree | None = None

    def fit(self, penalty: Penalty, goal: float) -> tuple[Floats, Floats]:
        """θ in the user's units, and its loss."""
        if self._inner is None:
            self._revise(penalty, self._violation(penalty, self.anchor.error))
        found, violation = self._estimate(penalty)
        lowest, must_factor = np.full(len(penalty.l2), np.inf), False
        while True:
            if not self._any_outside(violation):
                try:
                    theta, loss, violation = self._refine(penalty, found, goal)
                    if not self._any_outside(violation):
                        return theta, loss
                except TooSlowError:
                    assert self._inner is not None
                    self._adopt(self._inner.beta)
                    violation, must_factor = self._violation(penalty, self.anchor.error), True
            elif np.isinf(lowest).all() and isinstance(self._inner, Optimiser):
                violation = self._approach(penalty, violation)
            loss = self.anchor.variance / 2 + penalty.value(self.beta)
            self._revise(penalty, violation, bool((loss < lowest * (1 - _PROGRESS)).any()), must_factor)
            lowest, (found, violation) = np.minimum(lowest, loss), self._estimate(penalty)

    def restart(self, beta: Floats) -> None:
        self.beta, self.anchor, self._inner = beta.copy(), self.gradient_at(beta), None

    def gradient_at(self, beta: Floats) -> Anchor:
        """One pass over all the columns."""
        return measure_anchor(self.source, self.moments, self.moments.through_the_mean(beta), False)[0]

    def _approach(self, penalty: Penalty, violation: Floats) -> Floats:
        """Lowers l1 in stages: at a small one, a set that lacks many columns fills with wrong ones."""
        ceiling = np.full(len(penalty.l2), np.inf)
        while (wanted := np.count_nonzero(violation > 0)) > len(self.columns) and np.all(penalty.l1):
            if wanted > self.most_columns:
                raise TooManyColumnsError
            steepest = penalty.violation(self.beta, self.anchor.gradient)[self.moments.varied].max(axis=0)
            ceiling = _STAGE * np.minimum(ceiling, steepest + penalty.l1)
            if (ceiling <= penalty.l1).all():
                break
            self._revise(penalty, violation)
            self._estimate(replace(penalty, l1=np.maximum(penalty.l1, ceiling)))
            violation = self._violation(penalty, self.anchor.error)
        return violation

    def _estimate(self, penalty: Penalty) -> tuple[Minimum, Floats]:
        """Moves to the optimum over the set, as its moments give it. Also returns all the violations."""
        assert self._inner is not None
        found = self._inner.estimate(penalty.on_columns(self.columns))
        self._adopt(found.beta)
        terms = standardised_size(self.moments, self.beta) + self.moments.deviation[len(self.beta) :]
        error = self._inner.moments.rounding * (1 + found.condition**0.5) * terms
        return found, self._violation(penalty, self.anchor.error + error)

    def _refine(self, penalty: Penalty, found: Minimum, goal: float) -> tuple[Floats, Floats, Floats]:
        """θ, its loss, and an upper bound on every column's violation."""
        assert self._inner is not None
        theta = np.zeros((len(self.beta) + 1, len(penalty.l2)))
        own, loss = self._inner.refine(penalty.on_columns(self.columns), found, goal)
        theta[np.append(0, self.columns + 1)] = own
        # No gradient has changed by more than the fit has.
        moved = np.einsum("j,jk->k", self.moments.deviation[self.columns], abs(own[1:] - found.beta))
        if self._any_outside(violation := self._violation(penalty, self.anchor.error - moved)):
            self._adopt(own[1:])
            violation = self._violation(penalty, self.anchor.error)
        return theta, loss, violation

    def _adopt(self, beta: Floats) -> None:
        if not np.array_equal(beta, self.beta[self.columns]):
            self.beta[self.columns] = beta
            self.anchor = self.gradient_at(self.beta)

    def _violation(self, penalty: Penalty, tolerance: Floats) -> Floats:
        """Each column's worst over the targets, beyond the tolerance, in standardised units."""
        n, moments = len(self.beta), self.moments
        violation = penalty.violation(self.beta, self.anchor.gradient + penalty.gradient(self.beta))
        violation = (violation / moments.deviation[:n, None] - tolerance) / (moments.deviation[n:] + 1e-150)
        return np.where(moments.varied, violation.max(axis=1), -np.inf)

    def _any_outside(self, violation: Floats) -> bool:
        return bool(np.count_nonzero(violation > 0) > np.count_nonzero(violation[self.columns] > 0))

    def _revise(
        self, penalty: Penalty, violation: Floats, prune: bool = True, must_factor: bool = False
    ) -> None:
        """Keeps the support, and adds at least as many of the columns that are nearest to joining it."""
        n, kept = len(self.beta), np.asarray(penalty.projected(self.beta).any(axis=1))
        kept[self.columns] |= not prune
        support = int(kept.sum())
        added = max(support, int(_FEWEST_ADDED * n**0.5))
        if is_easy := suits_conjugate_steps(self.source, self.moments, penalty):
            added = max(added, min(int(np.count_nonzero(violation > 0)), 4 * added))
        size = support + (added // 2 + 1 if must_factor else added)
        if size > self.most_columns:
            raise TooManyColumnsError
        size = n if 3 * size > 2 * n else size
        self.columns = np.sort(np.argpartition(np.where(kept, np.inf, violation), -size)[-size:])
        source = self.source if size == n else select_columns(self.source, self.columns)
        centred, beta, self._inner = self.moments.centred, self.beta[self.columns], None
        if not must_factor and (
            passes := passes_worth_trying(self.source, self.moments.rows, size, penalty, is_easy)
        ):
            self._inner = MatrixFree(source, centred, beta, passes)
        else:
            self._inner = Optimiser(source, measure_moments(source, centred), beta)
