"""The one factorisation of the features' covariance, by the cheapest method that is accurate for it."""

from dataclasses import replace

import numpy as np

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats
from gdaccel.core.sparse import SparseMatrix
from gdaccel.solvers.moments import rank
from gdaccel.solvers.moments.accurate_root import accurate_root
from gdaccel.solvers.moments.cholesky import Cholesky, Triangle, by_penalty, by_rough_cholesky
from gdaccel.solvers.moments.measure import measure_moments
from gdaccel.solvers.moments.moments import EPS, Moments
from gdaccel.solvers.moments.principal_axes import PrincipalAxes, by_row_products
from gdaccel.solvers.moments.rank_revealing import RankRevealing
from gdaccel.solvers.moments.summarised import SummarisedSource
from gdaccel.solvers.moments.whitening import Factorisation

# The largest relative error in its inverse at which a float64 Gram matrix is trusted.
_FLOAT64_ERROR = 1e-6
# From here, finding the rank of dependent columns takes longer than the rest of a ridge fit.
_FEWEST_UNRANKED_FEATURES = 512
_FEWEST_UNRANKED_ENTRIES = 1 << 16  # of sparse rows and their Gram matrix, which is quick to make
_SAMPLED_ROWS = 64


class RowsNeededError(Exception):
    """A Gram matrix alone is not accurate enough here, and there are no rows to read."""


def factorise(source: Source | None, moments: Moments, least_l2: float = 0.0) -> Factorisation:
    """Reads the rows again only if the features are nearly dependent, and `moments` is no R factor.

    With `least_l2`, no smaller penalty will be asked for, and the rank is wanted only where it comes cheaply.
    """
    found = _factorise(source, moments, least_l2 if is_rank_costly(source, moments) else 0.0)
    while (finer := _with_real_variation(source, found)) is not None:
        found = finer
    return found


def factorise_if_clear(moments: Moments, most_condition: float = np.inf) -> Factorisation | None:
    """None unless the Gram matrix alone shows the columns, or wide data's rows, to be safely independent."""
    columns = moments.varied_columns
    if not len(columns):
        return PrincipalAxes(moments, columns, 0, np.zeros(0), np.zeros((0, 0)), np.zeros((0, 0)), 1.0)
    most_condition = min(most_condition, _FLOAT64_ERROR / moments.rounding)
    if moments.is_wide:
        return by_row_products(moments, columns, most_condition)
    plain = Triangle.of(moments, columns, 0.0)
    return Cholesky(moments, columns, len(columns), plain) if plain.is_clear(most_condition) else None


def is_rank_costly(source: Source | None, moments: Moments) -> bool:
    n = moments.features
    if source is None or n >= _FEWEST_UNRANKED_FEATURES:
        return True
    length = source.schema.row_length
    return length is not None and moments.rows * length + n**2 >= _FEWEST_UNRANKED_ENTRIES


def _factorise(source: Source | None, moments: Moments, least_l2: float = 0.0) -> Factorisation:
    columns = moments.varied_columns
    if moments.is_rough and len(columns) and source is not None:
        found = by_rough_cholesky(source, moments, columns) or by_penalty(moments, columns, least_l2)
        if found is not None:
            return found
        moments = replace(measure_moments(source, moments.centred), precision=moments.precision)
        columns = moments.varied_columns
    if (found := factorise_if_clear(moments) or by_penalty(moments, columns, least_l2)) is not None:
        return found
    noise, order = moments.noise[columns], None
    if moments.root is not None:
        root = moments.root[:, columns] / noise
    elif source is None:
        raise RowsNeededError
    else:
        root, order = accurate_root(source, moments, columns)
        root *= moments.deviation[columns] / noise
    triangle, order = rank.reveal(root, order)
    return RankRevealing(moments, columns, len(triangle), triangle, order)


def drops_variation(found: Factorisation) -> bool:
    """Whether a dropped direction is more than an exact dependence, so that y might yet follow it."""
    moments = found.moments
    if not found.is_ranked or found.rank == moments.features or moments.rows <= found.rank + moments.centred:
        return False
    beta = found.any_unpenalised.solve(moments.cross)
    return rank.exceeds_rounding(moments, beta, abs(moments.gradient(beta)))


def _with_real_variation(source: Source | None, coarse: Factorisation) -> Factorisation | None:
    """With the dropped directions that turn out to explain y; None if there are none."""
    moments = coarse.moments
    if not drops_variation(coarse):
        return None
    beta = _least_squares(coarse)
    fine = _factorise(source, rank.as_if_exact(moments, True))
    rounded = np.ones(moments.features, dtype=bool)
    if not (source is None or isinstance(source, SummarisedSource)):
        X = source.sample(_SAMPLED_ROWS).X
        X = X.toarray() if isinstance(X, SparseMatrix) else np.asarray(X)
        rounded = (moments.precision <= EPS) | rank.look_rounded(X)
    added = fine.rank - coarse.rank
    exact = rank.exact_columns(moments, beta, _least_squares(fine), added, fine.rank, rounded)
    found = _factorise(source, rank.as_if_exact(moments, exact)) if exact.any() else coarse
    return found if found.rank > coarse.rank else None


def _least_squares(factorisation: Factorisation) -> Floats:
    return factorisation.unpenalised.solve(factorisation.moments.cross)
