"""The tiled algebra, against LAPACK's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gdaccel.solvers.moments import dense
from tests.oracles import conditioned


@pytest.mark.parametrize("n", [100, 128, 129, 333])
@pytest.mark.parametrize("kappa", [3, 1e6])
def test_a_factor_is_as_accurate_as_lapacks(rng, n, kappa):
    X = conditioned(rng, 2 * n, n, kappa)
    matrix = X.T @ X
    triangle, failed = dense.cholesky(matrix.copy())
    assert not failed
    assert not np.tril(triangle, -1).any()
    assert_allclose(triangle.T @ triangle, matrix, rtol=0, atol=2e-15 * matrix.max())
    assert_allclose(dense.inverse(triangle) @ triangle, np.eye(n), rtol=0, atol=1e-14 * kappa)


def test_an_indefinite_matrix_has_no_factor():
    assert dense.cholesky(np.diag(np.append(np.ones(199), -1)))[1]
