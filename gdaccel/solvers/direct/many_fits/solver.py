"""Turns summaries into fits, and marks as doubtful any that the normal equation might answer differently."""

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.core.batched import BatchedPasses, Elimination, Table
from gdaccel.core.faults import LARGEST_MAGNITUDE, SMALLEST_MAGNITUDE
from gdaccel.core.protocols import EXACT, Schema
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.many_fits.dependence import NullSpace
from gdaccel.solvers.direct.many_fits.estimates import Estimates, Status
from gdaccel.solvers.direct.many_fits.swept import Swept, elimination, keeping_all
from gdaccel.solvers.direct.refinement import accuracy_goal, intercept_rounding, slope_error
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.moments.rank import chance_gain

# How far from a threshold of the rank rule a fit must be, in squared units, to be decided here.
_MARGIN = 2.0
# Doubled precision runs out of range this much sooner than float64.
_RANGE_MARGIN = 1e20


class SummarySolver:
    def __init__(
        self, passes: BatchedPasses, schema: Schema, centred: bool, l2: float, out: Estimates
    ) -> None:
        self._passes, self._centred, self._l2, self._out = passes, centred, l2, out
        self._precision, self._goal = schema.precision, accuracy_goal(schema)
        self._exact = np.full(schema.features, EXACT)
        self._by_rank_rule = elimination(schema.precision, centred)

    def solve(self, table: Table, slots: Integers, first: int) -> None:
        """Fills in the fits from `first` on. Several threads may do so at once."""
        swept = fitted = self._eliminate(table, slots, self._by_rank_rule)
        if self._l2:
            fitted = self._eliminate(table, slots, keeping_all(swept.features, self._l2, self._centred))
        theta, unexplained = fitted.theta, fitted.unexplained
        is_sure = self._is_accurate(swept, fitted, theta)

        # A feature that does not vary at all is tied to no other, but its mean is to the intercept.
        skipped = ~swept.kept
        unidentified = np.vstack([(skipped & (swept.mean[:-1] != 0)).any(axis=0), skipped])
        if len(tied := np.flatnonzero(is_sure & (skipped & (swept.variance[:-1] > 0)).any(axis=0))):
            null = NullSpace(self._passes, swept.take(tied), self._precision)
            theta[:, tied], is_sure[tied] = null.smallest(theta[:, tied], self._goal)
            is_sure[tied] &= null.is_sharp(self._goal, self._l2)
            is_sure[tied] &= self._has_this_rank(null, table, slots[tied])
            unidentified[:, tied] = null.unidentified()

        out = self._out.part(slice(first, first + len(slots)))
        out.theta[:], out.loss[:], out.rank[:], out.rows[:] = theta.T, unexplained / 2, swept.rank, swept.rows
        if self._l2:
            out.std_error[:] = np.nan
            unexplained = np.maximum(unexplained - self._l2 * (theta[1:] ** 2).sum(axis=0), 0)
        else:
            out.std_error[:] = self._std_error(swept, unidentified).T
        total = self._total_variance(swept, table, slots)
        out.r_squared[:] = np.where(total > 0, 1 - unexplained / total, np.nan)
        if len(out.intercept_low) and (abs(swept.mean[:-1]) > LARGEST_EXACT).any():
            out.intercept_low[:] = np.nan_to_num(intercept_rounding(swept.mean, swept.parts.mean_lows, theta))
        _set_status(out, swept, is_sure)

    def _eliminate(self, table: Table, slots: Integers, how: Elimination) -> Swept:
        return Swept(self._passes.eliminate(table, slots, how))

    def _is_accurate(self, swept: Swept, fitted: Swept, theta: Floats) -> NDArray[np.bool_]:
        """Whether the kept features are clearly independent, and θ meets the goal with no refinement."""
        noise, size = swept.noise(self._precision), swept.size(theta[1:])
        is_sure = (noise * noise * swept.inverse_diagonal[1:]).sum(axis=0) < 1 / _MARGIN
        error = slope_error(swept.rounding, fitted.condition(self._l2), size, swept.deviation[-1])
        is_sure &= (error <= self._goal * size + EPS * swept.deviation[-1]) & _is_in_range(swept)
        return np.asarray(is_sure & fitted.kept.all(axis=0) if self._l2 else is_sure)

    def _has_this_rank(self, null: NullSpace, table: Table, slots: Integers) -> NDArray[np.bool_]:
        """Whether the rank rule surely drops what was skipped."""
        swept = null.swept
        is_sure = swept.rank >= swept.rows - self._centred
        if len(fits := np.flatnonzero(~is_sure)):
            is_sure[fits] = null.is_within(swept.noise(self._exact), fits)
        if len(fits := np.flatnonzero(~is_sure)):
            # What is within the storage's rounding alone is kept after all if it explains y.
            fine = self._eliminate(table, slots[fits], elimination(self._exact, self._centred))
            before, freedom = swept.unexplained[fits], fine.rows - fine.rank - self._centred
            gain, added = before - fine.unexplained, fine.rank - swept.rank[fits]
            noise = swept.noise(self._precision)
            is_chance = _MARGIN * gain <= chance_gain(before, gain, added, freedom)
            is_sure[fits] = null.is_within(noise, fits) & ((freedom < 1) | is_chance)
        return np.asarray(is_sure)

    def _std_error(self, swept: Swept, unidentified: NDArray[np.bool_]) -> Floats:
        freedom = swept.rows - swept.rank - self._centred
        has_errors = (freedom > 0) & (swept.rows > swept.features)
        variance = swept.inverse_diagonal * np.where(has_errors, swept.unexplained / freedom, np.nan)
        variance[unidentified] = np.nan
        return np.asarray(np.sqrt(variance))

    def _total_variance(self, swept: Swept, table: Table, slots: Integers) -> Floats:
        """Of y: about its mean if the model has a constant, be it made of the features; else about zero."""
        if self._centred:
            return np.asarray(swept.variance[-1])
        centred = self._eliminate(table, slots, self._by_rank_rule._replace(centred=True))
        return np.where(centred.rank < swept.rank, centred.variance[-1], swept.variance[-1])


def _is_in_range(swept: Swept) -> NDArray[np.bool_]:
    scale = np.maximum(abs(swept.mean), swept.deviation)
    smallest, largest = np.where(scale > 0, scale, 1.0).min(axis=0), scale.max(axis=0)
    root = np.sqrt(swept.weight)
    return np.asarray(
        (smallest * np.minimum(root, 1) > SMALLEST_MAGNITUDE * _RANGE_MARGIN)
        & (largest * np.maximum(root, 1) < LARGEST_MAGNITUDE / _RANGE_MARGIN)
    )


def _set_status(out: Estimates, swept: Swept, is_sure: NDArray[np.bool_]) -> None:
    has_negative = swept.parts.tally[1] > 0
    if len(fits := np.flatnonzero(~is_sure | has_negative)):
        parts = swept.parts.take(fits)
        is_finite = np.isfinite(parts.means).all(axis=0) & np.isfinite(parts.squares).all(axis=0)
        cases = has_negative[fits], ~is_finite, parts.tally[0] > 0
        out.status[fits] = np.select(cases, [Status.NEGATIVE_WEIGHT, Status.FAILED, Status.DOUBTFUL])
        out.blank(fits)
