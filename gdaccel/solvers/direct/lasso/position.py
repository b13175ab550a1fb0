"""One target's coefficients and the gradient there, from which sets of columns are chosen."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.direct.lasso.optimiser import measure_anchor
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.penalty import Penalty
from gdaccel.sources.columns import select_columns

# Selecting a larger share of the columns would save less than the copy costs.
_MOST_SELECTED = 0.8


class Position(NamedTuple):
    source: Source
    moments: Moments  # with no covariances
    beta: Floats  # (n, 1)
    gradient: Floats  # of the unpenalised loss
    rounding: Floats  # in the gradient, for a feature of unit variance

    @classmethod
    def at(cls, source: Source, moments: Moments, beta: Floats) -> "Position":
        """One pass over all the columns."""
        anchor = measure_anchor(source, moments, moments.through_the_mean(beta))[0]
        return cls(source, moments, beta, anchor.gradient, anchor.error)

    @property
    def few(self) -> int:
        """The Gram matrix of about this many columns costs a fraction of a pass over all of them."""
        return int(len(self.beta) ** 0.5)

    def moved_to(self, columns: Integers, own: Floats) -> "Position":
        """With these coefficients for these columns, and zeros for the rest."""
        beta = np.zeros(self.beta.shape)
        beta[columns] = own
        return self.at(self.source, self.moments, beta)

    def support(self, penalty: Penalty) -> NDArray[np.bool_]:
        """With the columns whose bounds exclude zero."""
        return np.asarray(penalty.projected(self.beta)[:, 0] != 0)

    def violation(self, penalty: Penalty) -> Floats:
        """Beyond the gradient's rounding, for each column at unit variance."""
        violation = penalty.violation(self.beta, self.gradient + penalty.gradient(self.beta))[:, 0]
        violation = violation / self.moments.deviation[:-1] - self.rounding
        return np.where(self.moments.varied, violation, -np.inf)

    def select(self, penalty: Penalty, kept: NDArray[np.bool_], size: int) -> tuple[Integers, Source]:
        """At least `size` columns: those kept, and those nearest to joining them."""
        if size > _MOST_SELECTED * len(kept):
            return np.arange(len(kept)), self.source
        urgency = np.where(kept, np.inf, self.violation(penalty))
        columns = np.sort(np.argpartition(urgency, -size)[-size:])
        return columns, select_columns(self.source, columns)
