"""The inverse of J's Hessian, for each target's `l2`. It solves, refines and preconditions."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.moments import Moments
from gdaccel.solvers.moments.principal_axes import PrincipalAxes
from gdaccel.solvers.moments.spectrum import Spectrum, spectrum_of
from gdaccel.solvers.moments.whitening import Factorisation, Whitening

# With more penalties than this, one eigendecomposition is quicker and smaller than a factor for each.
_MOST_FACTORS = 4


class PenaltyGroup(NamedTuple):
    """The targets that share one `l2`."""

    targets: Integers
    l2: float
    whitening: Whitening


@dataclass(frozen=True, eq=False)
class InverseHessian(ABC):
    """Gradients and steps are those of θ = [intercept at the mean, β], shaped (..., n + 1, k)."""

    moments: Moments
    l2: Floats

    @property
    @abstractmethod
    def condition(self) -> Any:
        """How much the standardised slopes magnify the covariance's rounding. It broadcasts as `l2`."""

    @abstractmethod
    def solve(self, vectors: Floats) -> Floats:
        """The inverse of covariance + l2, times (..., n, k)."""

    def slopes(self) -> Floats:
        """The ridge solution, as accurately as the moments give it."""
        return self.solve(self.moments.cross)

    def newton_step(self, gradient: Floats) -> Floats:
        """What to subtract from θ to reach the optimum."""
        low = self.moments.mean_low[: gradient.shape[-2] - 1]
        step = np.empty_like(gradient)
        step[..., 1:, :] = self.solve(gradient[..., 1:, :] - low[:, None] * gradient[..., :1, :])
        step[..., 0, :] = gradient[..., 0, :] - low @ step[..., 1:, :]
        return step


class WhiteningInverse(InverseHessian):
    """One that holds its factors as matrices, as descent needs."""

    @abstractmethod
    def idle_part(self, beta: Floats) -> Floats:
        """The part of β that changes no prediction and only adds to the penalty."""

    @abstractmethod
    def groups(self) -> Iterator[PenaltyGroup]: ...


def direct_inverse(factorisation: Factorisation, l2: Floats) -> InverseHessian:
    """For a fit that applies it only a few times."""
    if isinstance(factorisation, PrincipalAxes) and len(l2) < factorisation.rank / 4:
        return _RowSpaceInverse(factorisation.moments, l2, factorisation)
    return exact_inverse(factorisation, l2)


def exact_inverse(factorisation: Factorisation, l2: Floats) -> WhiteningInverse:
    penalties = penalty_groups(l2)
    if len(penalties) > _MOST_FACTORS:
        return SpectralInverse(factorisation.moments, l2, spectrum_of(factorisation))
    groups = [PenaltyGroup(targets, each, factorisation.whitening(each)) for targets, each in penalties]
    return _FactoredInverse(factorisation.moments, l2, groups)


@dataclass(frozen=True, eq=False)
class _FactoredInverse(WhiteningInverse):
    _groups: list[PenaltyGroup]

    @property
    def condition(self) -> Floats:
        conditions = np.empty(len(self.l2))
        for targets, _, whitening in self._groups:
            conditions[targets] = whitening.condition
        return conditions

    def solve(self, vectors: Floats) -> Floats:
        if len(self._groups) == 1:
            return self._groups[0].whitening.solve(vectors)
        result = np.empty_like(vectors)
        for targets, _, whitening in self._groups:
            result[..., targets] = whitening.solve(vectors[..., targets])
        return result

    def idle_part(self, beta: Floats) -> Floats:
        idle = np.zeros_like(beta)
        for targets, l2, whitening in self._groups:
            if l2 and len(whitening.root) < self.moments.features:
                own = beta[..., targets]
                idle[..., targets] = own - whitening.from_white(whitening.to_white(own))
        return idle

    def groups(self) -> Iterator[PenaltyGroup]:
        return iter(self._groups)


@dataclass(frozen=True, eq=False)
class _RowSpaceInverse(InverseHessian):
    """Wide data's, applied through its rows, so that no other matrix of their size is formed."""

    factorisation: PrincipalAxes

    @property
    def condition(self) -> Floats:
        return np.full(len(self.l2), self.factorisation.condition)

    def solve(self, vectors: Floats) -> Floats:
        known, result = self.factorisation, np.zeros_like(vectors)
        along_axes = known.mixtures.T @ (known.rows @ vectors[..., known.columns, :])
        mixture = known.mixtures @ (along_axes / (known.variances[:, None] + self.l2))
        result[..., known.columns, :] = known.rows.T @ mixture
        return result


@dataclass(frozen=True, eq=False)
class SpectralInverse(WhiteningInverse):
    """Any number of penalties in O(n² + nk) memory. For a path, `l2` is (penalties, 1)."""

    spectrum: Spectrum

    @cached_property
    def condition(self) -> Floats:
        vectors = self.spectrum.vectors
        standardised_lengths = self.moments.variance[: len(vectors)] @ vectors**2
        return np.linalg.norm(standardised_lengths[:, None] / self._eigenvalues, axis=-2)

    def solve(self, vectors: Floats) -> Floats:
        axes = self.spectrum.vectors
        return dense.product(axes, dense.product(axes.T, vectors) / self._eigenvalues)

    def slopes(self) -> Floats:
        # The decomposition's own error depends on the features' units. A step on the moments removes it,
        # and on an R factor a second brings the accuracy of a QR.
        beta = super().slopes()
        for _ in range(1 if self.moments.root is None else 2):
            beta -= self.solve(self.moments.gradient(beta) + self.l2[..., None, :] * beta)
        return beta

    def idle_part(self, beta: Floats) -> Floats:
        axes = self.spectrum.vectors
        if axes.shape[1] == len(axes):
            return np.zeros_like(beta)
        return (beta - dense.product(axes, dense.product(axes.T, beta))) * (self.l2 > 0)

    def groups(self) -> Iterator[PenaltyGroup]:
        values, axes = self.spectrum
        for targets, l2 in penalty_groups(self.l2):
            lengths, condition = np.sqrt(values + l2), float(self.condition[targets[0]])
            yield PenaltyGroup(targets, l2, Whitening(axes / lengths, (axes * lengths).T, condition))

    @cached_property
    def _eigenvalues(self) -> Floats:
        return self.spectrum.values[:, None] + self.l2[..., None, :]


def penalty_groups(l2: Floats) -> list[tuple[Integers, float]]:
    return [((l2 == value).nonzero()[0], value) for value in sorted(set(l2.tolist()))]
