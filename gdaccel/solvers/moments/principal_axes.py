"""Factors the covariance of wide data through the products of its rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.whitening import Factorisation, Whitening


@dataclass(frozen=True, eq=False)
class PrincipalAxes(Factorisation):
    """From the m × m products of wide data, for clearly independent rows."""

    variances: Floats  # (rank,)
    rows: Floats  # the root's part in `columns`
    mixtures: Floats  # (rows, rank): each axis as a combination of the rows
    condition: float

    @cached_property
    def axes(self) -> Floats:
        """(columns, rank), orthonormal. They cost twice the m × m products, so a single fit does without."""
        return self.rows.T @ self.mixtures

    def _whitening(self, l2: float) -> Whitening:
        lengths = np.sqrt(self.variances + l2)
        return Whitening(self.axes / lengths, (self.axes * lengths).T, self.condition)


def principal_mixtures(moments: Moments, rank: int) -> tuple[Floats, Floats]:
    """The covariance's largest eigenvalues, ascending; and M, such that rowsᵀ · M are their vectors."""
    squares, mixtures = moments.row_spectrum
    return squares[-rank:], mixtures[:, -rank:] / np.sqrt(squares[-rank:])


def by_row_products(moments: Moments, columns: Integers, most_condition: float) -> Factorisation | None:
    rows, count = moments.varied_root, moments.rows - moments.centred
    if not 0 < count <= min(len(columns), len(rows)):
        return None
    variances, mixtures = principal_mixtures(moments, count)
    # The smallest ‖β‖ is found in the user's units, so unequal columns count against it.
    scale = moments.deviation[columns]
    condition = float(variances[-1] / max(variances[0], 1e-300) * scale.max() / scale.min())
    is_clear = condition < most_condition and variances[0] > moments.noise[columns].max() ** 2
    return PrincipalAxes(moments, columns, count, variances, rows, mixtures, condition) if is_clear else None
