"""The eigenvectors of the features' covariance, in which every `l2` is only a change of diagonal."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gdaccel.core.rows import Floats
from gdaccel.solvers.moments import dense
from gdaccel.solvers.moments.moments import EPS
from gdaccel.solvers.moments.principal_axes import PrincipalAxes, principal_mixtures
from gdaccel.solvers.moments.whitening import Factorisation

# A plain decomposition is kept while its smallest value still has about eight digits.
_SMALLEST_SHARE = 1e8 * EPS
# The same for a root's: the ratio of its extreme singular values, times that of the features' scales.
_MILD_SPREAD = 1e5


class Spectrum(NamedTuple):
    """Only the directions that the rank rule keeps."""

    values: Floats  # (rank,)
    vectors: Floats  # (n, rank), orthonormal


def spectrum_of(factorisation: Factorisation) -> Spectrum:
    moments, columns = factorisation.moments, factorisation.columns
    if not factorisation.rank:
        return Spectrum(np.zeros(0), np.zeros((moments.features, 0)))
    found = _plain(factorisation)
    if found is None:
        whitening = factorisation.whitening(factorisation.least_l2)
        values, vectors = _from_root(whitening.root.T[columns], whitening.basis[columns])
        found = Spectrum(values - factorisation.least_l2, vectors)
    if len(columns) == moments.features:
        return found
    vectors = np.zeros((moments.features, factorisation.rank))
    vectors[columns] = found.vectors
    return Spectrum(found.values, vectors)


def _plain(factorisation: Factorisation) -> Spectrum | None:
    """From the Gram matrix; None if that is not accurate enough, or the rank rule dropped a direction."""
    moments, columns, rank = factorisation.moments, factorisation.columns, factorisation.rank
    if rank < min(len(columns), moments.rows - moments.centred):
        return None
    if isinstance(factorisation, PrincipalAxes):
        values, vectors = factorisation.variances, factorisation.axes
    elif moments.is_wide and len(moments.varied_root) < len(columns):
        values, mixtures = principal_mixtures(moments, rank)
        vectors = moments.varied_root.T @ mixtures
    else:
        root = moments.varied_root if moments.is_wide else None
        values, vectors = dense.eigh(moments.covariance_of(columns) if root is None else root.T @ root)
        values, vectors = values[-rank:], vectors[:, -rank:]
    is_accurate = values[0] + factorisation.least_l2 > _SMALLEST_SHARE * values[-1]
    return Spectrum(values, vectors) if is_accurate else None


def _from_root(root: Floats, inverse: Floats) -> Spectrum:
    """`root` (n, rank) times its transpose is the covariance, and `inverse` likewise gives its inverse."""
    vectors, singular, _ = np.linalg.svd(root, full_matrices=False)
    scale = np.linalg.norm(root, axis=1)[:, None]
    if not len(singular) or singular[0] * scale.max() < _MILD_SPREAD * singular[-1] * scale.min():
        return Spectrum(singular**2, vectors)
    # Jacobi rotations lose nothing to the features' units (Drmač and Veselić). The options ask for
    # full pivoting, and for small values to be neither flushed nor perturbed.
    singular, vectors, rotation, work, _, status = lapack.dgejsv(root, joba=2, jobr=0, jobp=0)
    if status:
        raise np.linalg.LinAlgError("the singular values of the features did not converge")
    singular = singular * (work[0] / work[1])
    # An entry that ties a feature to a direction of quite another size is tiny, yet must be right in
    # relative terms. Each of these formulas gives such entries on one side of the diagonal.
    vectors = np.where(scale < singular, root @ rotation / singular, vectors)
    reach = np.linalg.norm(inverse, axis=1)[:, None]
    return Spectrum(singular**2, np.where(reach * singular < 1, inverse @ rotation * singular, vectors))
