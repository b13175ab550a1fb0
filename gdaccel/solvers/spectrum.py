"""The eigenvectors of the features' covariance, in which every `l2` is only a change of diagonal."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gdaccel.core.protocols import Source
from gdaccel.core.rows import Floats, Integers
from gdaccel.solvers import dense
from gdaccel.solvers.curvature import factorise
from gdaccel.solvers.survey import EPS, Covariance

# A plain decomposition is kept while its smallest value still has about eight digits.
_SMALLEST_SHARE = 1e8 * EPS
# The same for a root's: the ratio of its extreme singular values, times that of the features' scales.
_MILD_SPREAD = 1e5


class Spectrum(NamedTuple):
    """Only the directions that the rank rule keeps."""

    values: Floats  # (rank,)
    vectors: Floats  # (n, rank), orthonormal


def spectrum_of(source: Source, covariance: Covariance, centred: bool) -> Spectrum:
    """Reads the rows again only if the features are dependent, or nearly so."""
    n, spread = source.schema.features, covariance.spread
    varied = np.flatnonzero(spread.varied(n))
    if not len(varied):
        return Spectrum(np.zeros(0), np.zeros((n, 0)))
    found = _plain(covariance, varied, min(len(varied), spread.rows - centred))
    if found is None:
        curvature, _ = factorise(source, covariance, np.zeros(source.schema.targets), centred)
        whitening = curvature.whitenings[0]
        found = _from_root(whitening.inverse.T[varied], whitening.basis[varied])
    if len(varied) == n:
        return found
    vectors = np.zeros((n, len(found.values)))
    vectors[varied] = found.vectors
    return Spectrum(found.values, vectors)


def _plain(covariance: Covariance, varied: Integers, rank: int) -> Spectrum | None:
    """None unless the data clearly has this rank, which is the most that it could have."""
    if covariance.root is not None and len(covariance.root) < len(varied):
        values, vectors = dense.principal_axes(covariance.root[:, varied], rank)
    else:
        root = None if covariance.root is None else covariance.root[:, varied]
        values, vectors = dense.eigh(
            covariance.dense()[np.ix_(varied, varied)] if root is None else root.T @ root
        )
        values, vectors = values[-rank:], vectors[:, -rank:]
    is_clear = values[0] > max(_SMALLEST_SHARE * values[-1], 4 * covariance.spread.noise[varied].max() ** 2)
    return Spectrum(values, vectors) if is_clear else None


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
