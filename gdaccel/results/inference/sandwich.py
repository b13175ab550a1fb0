"""The middle of a robust or clustered covariance, in coordinates where the Hessian is the identity."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from gdaccel.backends.integers import LARGEST_EXACT
from gdaccel.core.faults import check_sums
from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, spans
from gdaccel.core.sums import Scatter
from gdaccel.results.inference.clusters import cluster_scatter
from gdaccel.results.inference.estimate import Estimate
from gdaccel.results.inference.residuals import Residuals
from gdaccel.solvers.problem import Problem, moved
from gdaccel.sources.labelled import Labelled

# Each squared residual is divided by (1 − leverage) to this power.
LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2}
# A pass takes as many targets as have sums of this size.
_BATCH_VALUES = 1 << 21
# The share of a classical variance that saturated rows may hold before it counts as resting on them.
_NEGLIGIBLE_SHARE = 1e-9
# A column whose mean is within this many deviations of zero cancels little if it is left unshifted.
_UNSHIFTED_DEVIATIONS = 4


class Sandwich:
    """`clusterings` is empty for HC, one clustering, or two and then their intersections."""

    def __init__(self, fit: Estimate, source: Source, cov: str, clusterings: Sequence[Labelled]) -> None:
        self.fit, self.source, self.cov, self.clusterings = fit, source, cov, clusterings
        statistics, self.power = fit.measured, LEVERAGE_POWERS.get(cov, 0)
        self.shift = statistics.mean
        if source.schema.sparse and clusterings:
            spreads = np.linalg.norm(statistics.basis, axis=1)  # at least 1 / deviation
            self.shift = self.shift * (abs(self.shift) * spreads > _UNSHIFTED_DEVIATIONS)
        self.theta = moved(fit.centred_theta, self.shift - statistics.mean)
        self.basis = statistics.whitening_at(self.shift, fit.fit_intercept)
        # The passes fill in these three.
        self.weight = statistics.weight  # the given weights may be a multiple of the fit's
        self.clusters: list[int] = []
        self._saturated: tuple[slice, Floats] | None = None

    @cached_property
    def to_theta(self) -> Floats:
        """From whitened coefficients."""
        return self.fit.measured.whitening_at(0.0, self.fit.fit_intercept) if self.shift.any() else self.basis

    def batches(self) -> Iterator[slice]:
        """Of targets, so that memory does not grow as targets × features²."""
        height = max([len(self.basis), *(len(each.labels) for each in self.clusterings)])
        return spans(0, self.theta.shape[1], max(1, _BATCH_VALUES // (height * len(self.basis))))

    def middles(self, targets: slice) -> Floats:
        """The covariance of each target's whitened coefficients: (targets, d, d)."""
        return self._measure(targets, self.basis, self.power)

    def variances(self, middles: Floats) -> Floats:
        """Of θ: (n + 1, targets). One far below its classical value has lost digits to cancellation."""
        return np.einsum("kij,ij->ik", self.to_theta @ middles, self.to_theta)

    def direct_variances(self, targets: slice, entries: NDArray[np.bool_]) -> Floats:
        """Of these entries of θ, from each row's influence on them. It makes no correction for leverage."""
        middles = self._measure(targets, self.basis @ self.to_theta[entries].T, 0)
        return middles.diagonal(axis1=1, axis2=2).T

    def squared_misses(self, targets: slice) -> Floats:
        """Each target's squared distance from the optimum, in whitened coefficients."""
        residuals = self._residuals(targets)
        sums = self.source.sum(lambda backend, rows: backend.gradient(*residuals.arguments(rows)))
        return np.asarray(((self.basis.T @ (sums.products + sums.low) / sums.tally[0]) ** 2).sum(axis=0))

    def rests_on_saturated_rows(self) -> NDArray[np.bool_]:
        """For each entry of θ, once `middles` has run. Rows with a leverage of 1 cost one more pass."""
        if self._saturated is None:
            return np.zeros(len(self.basis), dtype=bool)
        target, outer = self._saturated
        size = float(abs(outer).max()) or 1.0
        projector = (self._scatter(target, self.basis, self.power, size).outer - outer) / size
        return self.variances(projector)[:, 0] > _NEGLIGIBLE_SHARE * (self.to_theta**2).sum(axis=1)

    def _measure(self, targets: slice, basis: Floats, power: int) -> Floats:
        rows, freedom = self.fit.measured.rows, self.fit.df_residual
        if not self.clusterings:
            return self._of_rows(targets, basis, power) * (rows / freedom if self.cov == "HC1" else 1)
        middles, self.clusters = np.zeros(()), []
        for clustering, sign in zip(self.clusterings, (1, 1, -1), strict=False):
            part, count = self._of_clusters(clustering, targets, basis)
            if count < 2:
                raise ValueError("clustered errors need at least 2 clusters, but all the rows are in one")
            middles = middles + part * (sign * count / (count - 1) * (rows - 1) / freedom)
            self.clusters.append(count)
        return middles

    def _of_rows(self, targets: slice, basis: Floats, power: int) -> Floats:
        sums, assumed = self._scatter(targets, basis, power), self.weight
        self._check(sums, targets)
        if power and abs(self.weight / assumed - 1) > 1e-10:
            sums, assumed = self._scatter(targets, basis, power), self.weight
        if sums.saturated:
            self._saturated = slice(targets.start, targets.start + 1), sums.outer[:1]
        return np.asarray(sums.outer * (assumed / self.weight / self.weight))

    def _of_clusters(self, clustering: Labelled, targets: slice, basis: Floats) -> tuple[Floats, int]:
        if len(clustering.labels) == self.source.size:  # each row is a cluster
            return self._of_rows(targets, basis, 0), self.fit.measured.rows
        assumed = self.weight
        sums, count = cluster_scatter(clustering, self._residuals(targets), basis / assumed)
        self._check(sums, targets)
        return sums.outer * (assumed / self.weight) ** 2, count

    def _scatter(self, targets: slice, basis: Floats, power: int, stand_in: float = 0.0) -> Scatter:
        residuals, others = self._residuals(targets), (basis / self.weight**0.5, power, stand_in)
        return self.source.sum(lambda backend, rows: backend.scatter(*residuals.arguments(rows), *others))

    def _residuals(self, targets: slice) -> Residuals:
        return Residuals(targets, self.shift, self.theta[:, targets], self._intercept_low[targets])

    @cached_property
    def _intercept_low(self) -> Floats:
        """Past 2⁵³ it can exceed the residuals. It is measured from them, since the optimum's sum to zero."""
        if not (self.fit.fit_intercept and abs(self.theta[0]).max() > LARGEST_EXACT):
            return np.zeros(self.theta.shape[1])
        return np.asarray(-Problem.unpenalised(self.source).checked(self.theta, self.shift).gradient[0])

    def _check(self, sums: Scatter, targets: slice) -> None:
        check_sums(self.source, sums.tally, sums.squares)
        self.weight, is_whole = float(sums.tally[0]), sums.tally[1] == self.fit.measured.rows
        self.fit.require_same_data(sums.squares / self.weight + (0 if is_whole else np.inf), targets)
