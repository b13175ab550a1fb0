"""Cross-validation of ridge fits, from each fold's covariance."""

from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import NamedTuple, Protocol

import numpy as np

from gdaccel.core.faults import SMALLEST_MAGNITUDE, check_values
from gdaccel.core.memory import require_bytes
from gdaccel.core.protocols import Backend, Source, State
from gdaccel.core.rows import Floats, Rows, spans
from gdaccel.solvers.path import Ridges
from gdaccel.solvers.pooling import all_but_one, gap_between, pooled, uncentred
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.survey import Covariance, measure_covariance, measure_spread

_LOSS_GOAL = 1e-7
_VALUES_AT_ONCE = 1 << 20


class Folds(Protocol):
    @property
    def whole(self) -> Source: ...

    @property
    def rows(self) -> int: ...

    @property
    def count(self) -> int: ...

    def visit(self, step: Callable[[int, Source, State], State], state: State) -> State: ...

    def inside(self, fold: int) -> Source: ...

    def outside(self, fold: int) -> Source: ...


class Score(NamedTuple):
    """Of one fold, under the fits to the others."""

    held_out: Covariance
    mean_square: Floats  # of the residuals: (number of penalties, k)


class Validation:
    """Reads the rows once. Folds whose weights are all zero are left out."""

    def __init__(self, folds: Folds, fit_intercept: bool) -> None:
        self.folds, self.fit_intercept, self.schema = folds, fit_intercept, folds.whole.schema
        n = self.schema.features
        require_bytes(8 * n * min(folds.count * n, folds.rows), f"the covariances of {folds.count:,} folds")
        try:
            self._parts: dict[int, Covariance] = folds.visit(_add_piece, {})
        except ValueError:
            check_values(folds.whole)  # which counts rows from the first, not from a fold's
            raise
        if len(self._parts) < 2:
            measure_spread(folds.whole, fit_intercept)  # which refuses weights that are all zero
            raise ValueError("cross-validation needs at least 2 folds with a positive weight")
        self.covariance = self._posed(reduce(partial(pooled, self.schema), self._parts.values()))
        spread = self.covariance.spread
        magnitude = np.hypot(spread.mean, np.sqrt(spread.variance))
        if ((magnitude > 0) & (magnitude < SMALLEST_MAGNITUDE)).any():
            measure_spread(folds.whole, fit_intercept)  # which refuses such a column

    def scores(self, penalties: Callable[[float], Floats]) -> Iterator[Score]:
        """`penalties` gives the values of l2 for training rows of this total weight."""
        training = all_but_one(self.schema, list(self._parts.values()))
        for (fold, held_out), others in zip(self._parts.items(), training, strict=True):
            ridges = Ridges(self.folds.outside(fold), self._posed(others), self.fit_intercept)
            l2s = penalties(others.spread.weight)
            groups = spans(0, len(l2s), max(1, _VALUES_AT_ONCE // held_out.cross.size))
            yield Score(
                held_out, np.concatenate([self._mean_squares(fold, ridges, l2s[each]) for each in groups])
            )

    def _posed(self, covariance: Covariance) -> Covariance:
        return covariance if self.fit_intercept else uncentred(self.schema, covariance)

    def _mean_squares(self, fold: int, ridges: Ridges, l2s: Floats) -> Floats:
        held_out, trained, n = self._parts[fold], ridges.covariance.spread, self.schema.features
        gap, variance = gap_between(trained, held_out.spread), held_out.spread.variance
        betas = ridges.thetas(l2s, for_scoring=True)[:, 1:]
        change = (betas * (held_out.times(betas) - 2 * held_out.cross)).sum(axis=1)
        squares = (gap[:n] @ betas - gap[n:]) ** 2 + (variance[n:] + change)
        errors = held_out.rounding * (variance[:n] @ betas**2 + variance[n:])
        if (cancelled := ~(errors <= _LOSS_GOAL * squares).all(axis=1)).any():
            problem = Problem(self.folds.inside(fold), True, np.zeros(self.schema.targets))
            squares[cancelled] = (
                2
                * problem.evaluate_run(
                    ridges.through_the_mean(betas[cancelled]), trained.mean[:n], loss_only=True
                ).loss
            )
        return squares


def _add_piece(fold: int, piece: Source, parts: dict[int, Covariance]) -> dict[int, Covariance]:
    if piece.schema.weighted and not piece.fold(_has_weight, False):
        check_values(piece)
    else:
        parts[fold] = pooled(piece.schema, parts.get(fold), measure_covariance(piece, centred=True))
    return parts


def _has_weight(backend: Backend, rows: Rows, found: bool) -> bool:
    return found or bool(backend.to_host(rows.w).any())
