"""What `fit` keeps of its rows, so that `partial_fit` can add to them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack, solve_triangular

from gdaccel.api.accumulator import Accumulator, accumulator_of, factor_in
from gdaccel.core.fit import Fit
from gdaccel.core.protocols import Schema
from gdaccel.core.rows import Floats
from gdaccel.solvers import dense
from gdaccel.solvers.factor import Factor
from gdaccel.solvers.problem import Problem
from gdaccel.solvers.survey import Covariance


class Recollection(NamedTuple):
    """Only what the fit had already computed. The algebra waits until `partial_fit` needs it."""

    schema: Schema
    covariance: Covariance
    targets: Floats | None = None  # beside `covariance.root`, where the fit itself gives them

    @classmethod
    def of(cls, problem: Problem) -> "Recollection":
        covariance = problem.covariance
        if (rows := covariance.root) is not None:
            # Wide data's root is its rows, which a pickled model must not give away. Their principal
            # axes have the same covariance and tell nothing more.
            covariance = replace(covariance, root=np.linalg.eigh(rows @ rows.T)[1].T @ rows)
        return cls(problem.source.schema, covariance)

    @classmethod
    def of_direct(cls, problem: Problem, fit: Fit, root: Floats) -> "Recollection":
        """`root` is the penalised Hessian's. The refined θ is more accurate than the covariance."""
        covariance, beta = problem.covariance, fit.theta[1:]
        if problem.penalised:
            cross = covariance.times(beta) + problem.l2 * beta
            kept = cls.of(problem)
            return kept._replace(covariance=replace(kept.covariance, cross=cross))
        targets = np.concatenate([dense.product(root, beta), [np.sqrt(2 * fit.loss)]])
        return cls(problem.source.schema, replace(covariance, matrix=None, root=root), targets)

    def matches(self, problem: Problem) -> bool:
        """Whether these are the same rows, in any order, as far as their moments show."""
        own, other = self.covariance, problem.covariance
        if (own.spread.rows, own.cross.shape) != (other.spread.rows, other.cross.shape):
            return False
        scale, n = np.sqrt(own.spread.variance) + own.spread.noise, len(own.cross)
        return bool(
            (abs(own.spread.mean - other.spread.mean) <= 1e-10 * scale + own.spread.noise).all()
            and (abs(own.spread.variance - other.spread.variance) <= 1e-10 * scale**2).all()
            and (abs(own.cross - other.cross) <= 1e-10 * np.outer(scale[:n], scale[n:])).all()
        )

    def factor(self) -> Factor:
        spread, n = self.covariance.spread, self.schema.features
        root, targets = self._root() if self.targets is None else (self.covariance.root, self.targets)
        assert root is not None
        rows = np.column_stack([np.concatenate([root, np.zeros((1, n))]), targets]) * spread.weight**0.5
        return Factor(n, spread.rows, spread.weight, spread.mean, spread.mean_low, rows)

    def _root(self) -> tuple[Floats, Floats]:
        """A root of the covariance, and the targets that go with it, with one more row for the residuals."""
        covariance, n = self.covariance, self.schema.features
        deviations = np.sqrt(covariance.spread.variance[:n])
        scale = np.where(covariance.spread.varied(n), deviations, np.inf)
        cross = covariance.cross / scale[:, None]
        if covariance.root is not None:
            root = covariance.root
            targets = np.linalg.lstsq((root / scale).T, cross)[0]
        else:
            correlation = covariance.dense() / scale / scale[:, None]
            triangle, pivots, rank, _ = lapack.dpstrf(correlation, tol=8 * covariance.rounding)
            root = np.empty((rank, n))
            root[:, pivots - 1] = np.triu(triangle[:rank]) * deviations[pivots - 1]
            targets = solve_triangular(triangle[:rank, :rank], cross[pivots[:rank] - 1], trans="T")
        left = np.maximum(covariance.spread.variance[n:] - (targets**2).sum(axis=0), 0)
        return root, np.concatenate([targets, [np.sqrt(left)]])


def extended(rows: Accumulator | Recollection | None, data: Any, backend: Any) -> Accumulator:
    """The earlier rows and these. An error leaves the earlier ones as they were."""
    if isinstance(rows, Recollection):
        rows = accumulator_of(rows.schema, rows.factor(), backend)
    return (Accumulator(backend) if rows is None else rows).update(*data)


def factor_of(rows: Accumulator | Recollection) -> Factor:
    return rows.factor() if isinstance(rows, Recollection) else factor_in(rows)
