"""The optimum over all of a source's columns: from their moments, then refined against the rows."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.core import doubled
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.solvers.direct.lasso.active_set import ActiveSet, Anchor, Minimum
from gdaccel.solvers.direct.lasso.compiled import CompiledActiveSet
from gdaccel.solvers.direct.lasso.costs import repays_compiling
from gdaccel.solvers.direct.lasso.factor import ScaledHessian
from gdaccel.solvers.direct.refinement import BOUND_SLACK, LOSS_GOAL
from gdaccel.solvers.moments.factorisation import RowsNeededError, factorise
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.moments.r_factor import measure_r_factor
from gdaccel.solvers.moments.rank import exceeds_rounding
from gdaccel.solvers.penalty import Penalty
from gdaccel.solvers.problem import Precision, Problem

_MOST_REFINEMENTS, _MOST_ROUGH_REFINEMENTS = 40, 10
# Each step shrinks the error by about the ratio of the last two, within this margin.
_RATIO_MARGIN = 30.0
_SLOW_RATIO = 0.3
# BLAS is the quicker at factoring a larger support.
_MOST_COMPILED_START = 512
# A gradient's rounding, at each precision.
_ROUNDING: dict[Precision, float] = {
    "float64": EPS,
    "extended": float(np.finfo(np.longdouble).eps),
    "doubled": EPS**2,
}


class Optimum(NamedTuple):
    theta: Floats  # in the user's units: (n + 1, k)
    loss: Floats
    gradient: Floats  # of the unpenalised loss, for β


class Optimiser:
    """Each fit starts from the last."""

    def __init__(self, source: Source, moments: Moments, beta: Floats | None = None) -> None:
        self.source, self.moments = source, moments
        self.beta = np.zeros(moments.cross.shape) if beta is None else beta.copy()
        self._is_ranked = moments.precision.max() <= EPS
        # Only the latest of each is kept, since they hold matrices.
        self._hessian: ScaledHessian | None = None
        self._compiled: CompiledActiveSet | None = None
        self._active: tuple[int, ActiveSet] | None = None

    def fit(self, penalty: Penalty, goal: float) -> Optimum:
        """To this relative error."""
        penalty = replace(penalty, l1=penalty.l1 + 0 * penalty.l2)
        optimum = self._refined(penalty, goal)
        if not self._is_ranked and self._leaves_a_gain(penalty, optimum.theta[1:]):
            # What was left as float32's rounding may be real. The rank rule tells, by lowering `precision`.
            coarse, self._is_ranked = self.moments.precision, True
            ranked = factorise(self.source, self.moments).moments
            if (ranked.precision < coarse).any():
                self.moments, self._hessian = ranked, None
                return self._refined(penalty, goal)
        return optimum

    def _leaves_a_gain(self, penalty: Penalty, beta: Floats) -> bool:
        gradient = self.moments.gradient(beta) + penalty.gradient(beta)
        return exceeds_rounding(self.moments, beta, penalty.violation(beta, gradient))

    def _refined(self, penalty: Penalty, goal: float) -> Optimum:
        """The moments give the first estimate. Each step minimises the model about a gradient of the rows."""
        found = self._minimise(penalty, None)
        moments, n = self.moments, self.moments.features
        # The intercept at the mean is theta[0] − excess.
        theta, excess = moments.through_the_mean(found.beta), np.zeros(len(penalty.l2))
        terms = np.maximum(found.distance, moments.deviation[n:])
        ratio = np.full(len(terms), np.nan)
        precision: Precision = "float64"
        for count in range(_MOST_REFINEMENTS):
            is_done, needed = self._judge(penalty, found, goal, terms, ratio, is_refined=count > 0)
            is_slow = (ratio > _SLOW_RATIO) & (count > 2) & ~is_done
            if self.moments.is_rough and (is_slow.any() or count == _MOST_ROUGH_REFINEMENTS):
                self._measure_more_accurately()
            elif (is_done | is_slow).all() and _ROUNDING[precision] <= _ROUNDING[needed]:
                break
            theta[0], theta[1:] = theta[0] - excess, found.beta
            precision = min(precision, needed, key=_ROUNDING.__getitem__)
            if moments is not self.moments:
                moments, theta = self.moments, self.moments.through_the_mean(found.beta)
            anchor, miss = measure_anchor(self.source, moments, theta, precision)
            found = self._minimise(penalty, anchor)
            excess = miss + moments.mean_low[:n] @ (found.beta - anchor.beta)
            # Two steps' ratio shows how fast they converge only if the same coefficients are free.
            is_same = (penalty.is_free(found.beta) == penalty.is_free(anchor.beta)).all(axis=0)
            is_same &= (np.sign(found.beta) == np.sign(anchor.beta)).all(axis=0) | (penalty.l1 == 0)
            terms, ratio = found.distance, np.where(is_same, found.distance / terms, np.nan)
        theta[1:] = found.beta
        high, low = doubled.dot(np, np.append(1.0, -moments.mean[:n])[:, None], theta)
        theta[0] = high + (low - excess)
        return Optimum(theta, found.variance / 2 + penalty.value(found.beta), found.gradient)

    def _judge(
        self, penalty: Penalty, found: Minimum, goal: float, terms: Floats, ratio: Floats, *, is_refined: bool
    ) -> tuple[NDArray[np.bool_], Precision]:
        """Which targets meet the goal after a step of size `terms`; and the precision for gradients."""
        moments, size = self.moments, standardised_size(self.moments, found.beta)
        allowed = goal * size + EPS**2 * moments.deviation[moments.features :]
        error = np.fmin(moments.rounding * found.condition / BOUND_SLACK, _RATIO_MARGIN * ratio) * terms
        loss = found.variance / 2 + penalty.value(found.beta)
        is_done = (error <= allowed) & (moments.rounding * terms**2 <= LOSS_GOAL * loss) & ~found.is_doubtful
        # Rounding a residual acts through κ; rounding the sum of its products, through κ².
        own = 8 * EPS * (found.condition**0.5 * size + found.condition * found.variance**0.5)
        # What rough products leave in doubt, a float64 gradient usually settles.
        is_doubtful = found.is_doubtful & (is_refined or not moments.is_rough)
        is_done |= is_refined & (terms <= allowed)
        if is_doubtful.any():
            return is_done, "doubled"
        if goal > EPS:
            return is_done, "doubled" if (own > BOUND_SLACK * allowed).any() else "float64"
        # For the intercept's last digit too, which cancels against mean · β.
        offset = (moments.magnitude / moments.deviation)[: moments.features][moments.varied].max(initial=1)
        is_mild = (own * offset * (_ROUNDING["extended"] / EPS) <= allowed / 4).all()
        return is_done, "extended" if is_mild else "doubled"

    def _minimise(self, penalty: Penalty, anchor: Anchor | None) -> Minimum:
        """With no anchor from the rows, the moments' own is used."""
        while True:
            try:
                found = [self._minimise_one(target, penalty, anchor) for target in range(len(penalty.l2))]
            except RowsNeededError:
                self._measure_more_accurately()
                continue
            joint = Minimum(*(np.array(parts).T for parts in zip(*found, strict=True)))
            self.beta = joint.beta.copy()
            return joint

    def _minimise_one(self, target: int, penalty: Penalty, anchor: Anchor | None) -> Minimum:
        l1, l2, beta = float(penalty.l1[target]), float(penalty.l2[target]), self.beta[:, target]
        if self._hessian is None or self._hessian.l2 != l2:
            self._hessian, self._compiled, self._active = ScaledHessian(self.moments, l2), None, None
        if (
            anchor is None
            and repays_compiling(self.moments)
            and np.count_nonzero(beta) <= _MOST_COMPILED_START
        ):
            self._compiled, self._active = self._compiled or CompiledActiveSet(self._hessian, penalty), None
            if (found := self._compiled.minimise(target, l1, beta)) is not None:
                return found
        if self._active is None or self._active[0] != target:
            self._active = target, ActiveSet(self._hessian, penalty, beta)
        return self._active[1].minimise(l1, (anchor or Anchor.at_zero(self.moments)).of_target(target))

    def _measure_more_accurately(self) -> None:
        """After float32 products, float64 ones; after those, an R factor."""
        centred, self._hessian = self.moments.centred, None
        if self.moments.is_rough:
            moments = measure_moments(self.source, centred)
        else:
            factor = measure_r_factor(self.source)
            moments = factor if centred else factor.about_zero()
        self.moments = replace(moments, precision=self.moments.precision)


def standardised_size(moments: Moments, beta: Floats) -> Floats:
    return np.sqrt(np.einsum("j,...jk,...jk->...k", moments.variance[: moments.features], beta, beta))


def measure_anchor(
    source: Source, moments: Moments, theta: Floats, precision: Precision = "float64"
) -> tuple[Anchor, Floats]:
    """One pass, at a θ whose intercept is at the mean. Also returns how far that intercept is too high."""
    n, beta = moments.features, theta[1:].copy()
    point = Problem.unpenalised(source, moments.centred).evaluate(
        theta, moments.mean[:n], precision=precision
    )
    miss = point.gradient[0]
    gradient = point.gradient[1:] - moments.mean_low[:n, None] * miss
    terms = standardised_size(moments, beta) + moments.deviation[n:]
    error = moments.rounding * abs(miss) + 16 * _ROUNDING[precision] * terms
    return Anchor(beta, gradient, np.maximum(2 * point.loss - miss**2, 0), error), miss
