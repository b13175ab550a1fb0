"""The optimum over all of a source's columns: from their moments, then refined against the rows."""

import numpy as np

from gdaccel.core import doubled
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.active_set import ActiveSet, Anchor, Minimum
from gdaccel.solvers.direct.lasso.factor import ScaledHessian
from gdaccel.solvers.moments.factorisation import RowsNeededError
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.moments.r_factor import measure_r_factor
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Problem

_LOSS_GOAL = 1e-7
_MOST_REFINEMENTS = 16
# A step is expected to shrink the error by this many times as little as the last did.
_CONTRACTION_MARGIN = 30.0
_SLOW_CONTRACTION = _CONTRACTION_MARGIN / 3


class Optimiser:
    """Each fit starts from the last."""

    def __init__(self, source: Source, moments: Moments, beta: Floats | None = None) -> None:
        self.source, self.moments = source, moments
        self.beta = np.zeros(moments.cross.shape) if beta is None else beta
        self._latest: tuple[int, ActiveSet] | None = None

    def fit(self, penalty: Penalty, goal: float) -> tuple[Floats, Floats]:
        """θ in the user's units, to this relative error, and its loss."""
        return self.refine(penalty, self.estimate(penalty), goal)

    def estimate(self, penalty: Penalty) -> Minimum:
        """As accurately as the moments give it."""
        return self._minimise(penalty, Anchor.at_zero(self.moments))

    def refine(self, penalty: Penalty, found: Minimum, goal: float) -> tuple[Floats, Floats]:
        """`fit`, from an estimate. Each step minimises the model about a gradient of the rows."""
        moments, n = self.moments, self.moments.features
        centre, spread = moments.mean[:n], moments.deviation[n:]
        theta, correction = moments.through_the_mean(found.beta), 0 * spread
        terms, contraction, use_doubled = np.maximum(found.distance, spread), np.inf, False
        for count in range(_MOST_REFINEMENTS):
            size, rounding = standardised_size(moments, found.beta), self.moments.rounding
            allowed, loss = goal * size + EPS**2 * spread, found.variance / 2 + penalty.value(found.beta)
            # Rounding a residual acts through κ; rounding the sum of its products, through κ².
            own = 8 * EPS * (found.condition**0.5 * size + found.condition * found.variance**0.5)
            is_doubtful = found.is_doubtful & (count > 0 or not self.moments.is_rough)
            needs_doubled = goal <= EPS or bool(((own > allowed) | is_doubtful).any())
            error = np.minimum(rounding * found.condition, contraction) * terms
            is_accurate = (error <= allowed) & (rounding * terms**2 <= _LOSS_GOAL * loss) & ~found.is_doubtful
            is_slow = (count > 2) & (contraction > _SLOW_CONTRACTION) & (terms > allowed)
            if self.moments.is_rough and (np.any(is_slow) or count == _MOST_REFINEMENTS - 4):
                self._measure_more_accurately()
                is_slow = False
            has_stalled = ((count > 0) & (terms <= allowed)) | is_slow
            if (is_accurate | has_stalled).all() and (use_doubled or not needs_doubled):
                break
            use_doubled, theta = use_doubled or needs_doubled, moments.through_the_mean(found.beta)
            anchor, miss = measure_anchor(self.source, moments, theta, use_doubled)
            found = self._minimise(penalty, anchor)
            correction = miss + moments.mean_low[:n] @ (found.beta - anchor.beta)
            terms, contraction = found.distance, _CONTRACTION_MARGIN * found.distance / (terms + 1e-300)
        theta[1:] = found.beta
        high, low = doubled.dot(np, np.append(1.0, -centre)[:, None], theta)
        theta[0] = high + (low - correction)
        return theta, found.variance / 2 + penalty.value(found.beta)

    def _minimise(self, penalty: Penalty, anchor: Anchor) -> Minimum:
        l1, found = penalty.l1 + np.zeros(len(penalty.l2)), []
        for target, l2 in enumerate(penalty.l2.tolist()):
            while True:
                try:
                    active = self._active_set(target, l2, penalty)
                    found.append(active.minimise(l1[target], anchor.of_target(target)))
                    break
                except RowsNeededError:
                    self._measure_more_accurately()
        joint = Minimum(*(np.array(parts).T for parts in zip(*found, strict=True)))
        self.beta = joint.beta
        return joint

    def _active_set(self, target: int, l2: float, penalty: Penalty) -> ActiveSet:
        """Only the latest is kept, since each holds a factor."""
        hessian = None
        if self._latest is not None and self._latest[1].hessian.l2 == l2:
            if self._latest[0] == target:
                return self._latest[1]
            hessian = self._latest[1].hessian
        active = ActiveSet(hessian or ScaledHessian(self.moments, l2), penalty, self.beta[:, target])
        self._latest = target, active
        return active

    def _measure_more_accurately(self) -> None:
        """After float32 products, float64 ones; after those, an R factor."""
        centred, self._latest = self.moments.centred, None
        if self.moments.is_rough:
            self.moments = measure_moments(self.source, centred)
        else:
            factor = measure_r_factor(self.source)
            self.moments = factor if centred else factor.about_zero()


def standardised_size(moments: Moments, beta: Floats) -> Floats:
    return np.sqrt(np.einsum("j,...jk,...jk->...k", moments.variance[: moments.features], beta, beta))


def measure_anchor(
    source: Source, moments: Moments, theta: Floats, use_doubled: bool
) -> tuple[Anchor, Floats]:
    """One pass, at a θ whose intercept is at the mean. Also returns how far that intercept is too high."""
    n, beta = moments.features, theta[1:].copy()
    point = Problem.unpenalised(source, moments.centred).evaluate(
        theta, moments.mean[:n], precision="doubled" if use_doubled else "float64"
    )
    miss = point.gradient[0]
    gradient = point.gradient[1:] - moments.mean_low[:n, None] * miss
    terms = standardised_size(moments, beta) + moments.deviation[n:]
    error = moments.rounding * abs(miss) + 16 * (EPS**2 if use_doubled else EPS) * terms
    return Anchor(beta, gradient, np.maximum(2 * point.loss - miss**2, 0), error), miss
