"""Robust and clustered covariances, from one pass in coordinates where the Hessian is the identity."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from gdaccel.core.faults import check_sums
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.sums import Scatter
from gdaccel.results.inference.clusters import cluster_scatter
from gdaccel.results.inference.statistics import Statistics
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.problem import moved
from gdaccel.sources.labelled import Labelled

# Each squared residual is divided by (1 − leverage) to this power.
LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# The share of a classical variance that saturated rows may hold before it counts as resting on them.
_NEGLIGIBLE_SHARE = 1e-12


class Sandwich(NamedTuple):
    variance: Floats  # of [intercept, β]: (n + 1, k); NaN where it rests on a row with a leverage of 1
    slopes: Floats  # the covariance of the whitened β: (k, rank, rank)
    rows: int
    mean_square: Floats  # of the residuals: (k,)
    clusters: int | None

    def wald(self, phi: Floats) -> Floats:
        """The F statistic for the whitened slopes φ; NaN where their covariance is singular."""
        result = np.full(phi.shape[1], np.nan)
        for j, covariance in enumerate(self.slopes if len(phi) else ()):
            values, vectors = linalg.eigh(covariance)
            if values[0] > 64 * len(values) * EPS * values[-1]:
                result[j] = np.mean((phi[:, j] @ vectors) ** 2 / values)
        return result


def measure_sandwich(
    source: Source,
    statistics: Statistics,
    centred: Floats,
    intercept: bool,
    cov: str,
    groups: Labelled | None,
) -> Sandwich:
    assert statistics.inverse_root is not None
    shift, rows = statistics.mean, statistics.rows
    unit = moved(linalg.block_diag(1.0, statistics.inverse_root), -statistics.mean_low)[:, 1 - intercept :]
    basis, clusters = unit / statistics.weight**0.5, None

    def run(stand_in: float = 0.0) -> Scatter:
        power = LEVERAGE_POWERS[cov]
        return source.sum(lambda backend, rows: backend.scatter(rows, shift, centred, basis, power, stand_in))

    if groups is None:
        sums = run()
    else:
        sums, clusters = cluster_scatter(groups, shift, centred, basis)
    check_sums(source, sums.tally, sums.squares)
    rescaling = float(statistics.weight / sums.tally[0])
    if abs(rescaling - 1) > 1e-10:  # the weights are a multiple of the fit's
        basis = basis * rescaling**0.5
        sums = run() if LEVERAGE_POWERS.get(cov) else sums._replace(outer=sums.outer * rescaling)
    to_user = moved(basis, -shift)

    def variance_of(outer: Floats) -> Floats:
        return np.maximum(((to_user @ outer) * to_user).sum(axis=-1), 0).T

    correction = rows / (rows - basis.shape[1]) if cov == "HC1" else 1.0
    if clusters is not None:
        if clusters < 2:
            raise ValueError("clustered errors need at least 2 clusters, but all the rows are in one")
        correction = clusters / (clusters - 1) * (rows - 1) / (rows - basis.shape[1])
    variance = correction * variance_of(sums.outer)
    slopes = correction * sums.outer[:, intercept:, intercept:] / sums.tally[0]
    if sums.saturated:
        size = float(abs(sums.outer).max()) or 1.0
        share = variance_of((run(size).outer - sums.outer)[:1] / size)[:, 0] / (to_user**2).sum(axis=1)
        variance[share > _NEGLIGIBLE_SHARE], slopes = np.nan, np.zeros_like(slopes)
    return Sandwich(variance, slopes, int(sums.tally[1]), sums.squares / sums.tally[0], clusters)
