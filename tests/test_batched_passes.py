"""Every backend's batched passes, against rational arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

from gdaccel.core.batched import DOUBLED_ROUNDING, LONGEST_RUN, Elimination, Runs
from gdaccel.core.rows import Rows
from tests.oracles import fractions

N = 3
UPPER = np.triu_indices(N + 2)


def plain(l2=0.0, centred=True, floor=1e-28):
    floors = np.zeros((2, N + 2))
    floors[1, 1:-1] = floor
    return Elimination(floors, l2, centred)


def exact_matrix(rows, numbers, l2=0.0, centred=True, kept=range(1, N + 1)):
    """The Gram matrix of these rows' [1, x, y], swept on the constant and the kept features."""
    Z = fractions(np.column_stack([np.ones(len(numbers)), rows.X[numbers], rows.Y[numbers]]))
    A = (Z.T * fractions(rows.w[numbers])) @ Z
    if not centred:
        A[0, 1:] = A[1:, 0] = Fraction(0)
    A[range(1, N + 1), range(1, N + 1)] += Fraction(l2) * A[0, 0]
    for k in (0, *kept):
        column, pivot = A[k].copy(), A[k, k]
        A = A - np.outer(column, column) / pivot
        A[k] = A[:, k] = column / pivot
        A[k, k] = -1 / pivot
    return A[UPPER].astype(float)


@pytest.fixture
def passes(backend):
    with backend.scope():
        yield backend.batched(N)


@pytest.fixture
def rows(rng):
    """Nearly dependent and far from zero: float64 sums would keep no digit."""
    X = rng.standard_normal((60, 1)) + 1e-6 * rng.standard_normal((60, N)) + [1e4, -3.0, 0.0]
    w = rng.uniform(0.1, 5, 60) * (np.arange(60) % 7 > 0)
    return Rows(X, (X @ [1.0, 2, 3] + rng.standard_normal(60))[:, None], w)


@pytest.mark.parametrize("on_device", [False, True])
def test_runs_in_any_order_extend_their_own_slots(backend, passes, rows, rng, on_device):
    order, span, slots = rng.permutation(50), slice(10, 60), np.array([4, 0, 2])
    runs = Runs(span, np.array([0, 9, 30]), np.array([9, 21, 8]), order)
    table = passes.extend(passes.empty(5), slots, rows.map(backend.to_device) if on_device else rows, runs)
    table = passes.extend(table, slots[:1], rows, Runs(slice(0, 10), np.array([6]), np.array([4]), step=-1))
    result = passes.eliminate(table, slots, plain())
    members = [np.append(10 + order[:9], [3, 4, 5, 6]), 10 + order[9:30], 10 + order[30:38]]
    for fit, numbers in enumerate(members):
        values, w = np.column_stack([rows.X, rows.Y])[numbers], rows.w[numbers]
        mean = np.average(values, axis=0, weights=w)
        np.testing.assert_allclose(result.matrix[:, fit], exact_matrix(rows, numbers), rtol=1e-13)
        np.testing.assert_allclose(result.means[:, fit], [w.sum(), *mean], rtol=1e-13)
        np.testing.assert_allclose(result.squares[:, fit], w @ (values - mean) ** 2, rtol=1e-11)
        assert result.tally[:, fit].tolist() == [np.count_nonzero(w), 0]
    assert result.kept.all()


@pytest.mark.parametrize(("l2", "centred"), [(0.3, True), (0.0, False), (2.0, False)])
def test_traces_merge_and_take_a_penalty_or_no_intercept(passes, rows, l2, centred):
    both, everything = np.arange(2), slice(0, 60)
    seeds = passes.extend(passes.empty(2), both, rows, Runs(everything, np.array([0, 30]), np.array([8, 9])))
    table = passes.trace(seeds, both, rows, Runs(everything, np.array([10, 40]), np.array([3, 1])), 3)
    table = passes.merge(table, np.array([2]), table, np.array([5]))
    result = passes.eliminate(table, np.array([4, 3, 2]), plain(l2, centred))
    for fit, numbers in enumerate([np.r_[0:8, 10:13], np.r_[30:39, 40], np.r_[0:8, 10:12, 30:39, 40]]):
        np.testing.assert_allclose(
            result.matrix[:, fit], exact_matrix(rows, numbers, l2, centred), rtol=1e-13
        )


def test_a_dependent_feature_is_skipped_and_a_bad_summary_stays_in_its_slot(passes, rng):
    X = rng.integers(-9, 9, (30, N)).astype(float)
    X[:10, 1], X[15, 0] = 3 * X[:10, 0] + 1, np.nan
    rows = Rows(X, rng.standard_normal((30, 1)), np.where(np.arange(30) == 25, -1.0, 1.0))
    slots = np.arange(3)
    table = passes.extend(passes.empty(3), slots, rows, Runs(slice(0, 30), 10 * slots, np.full(3, 10)))
    result = passes.eliminate(table, slots, plain())
    assert result.kept[:, 0].tolist() == [1, 0, 1]
    expected = exact_matrix(rows, np.arange(10), kept=(1, 3))
    np.testing.assert_allclose(result.matrix[:, 0], expected, rtol=1e-13, atol=1e-27)
    assert np.isnan(result.squares[0, 1])
    assert result.tally.T.tolist() == [[10, 0], [10, 0], [9, 1]]


def test_the_longest_run_keeps_the_stated_rounding(passes, rng):
    """y is exactly a multiple of x, so what is left of it is the arithmetic's error. Rows repeat."""
    x = np.resize(rng.standard_normal(3).astype(np.float32), LONGEST_RUN).astype(float)
    rows = Rows(np.column_stack([x, 0 * x, 0 * x]), 3 * x[:, None], np.full(LONGEST_RUN, 0.1))
    first = np.zeros(1, dtype=int)
    table = passes.extend(passes.empty(1), first, rows, Runs(slice(0, len(x)), first, first + len(x)))
    result = passes.eliminate(table, first, plain())
    assert abs(result.matrix[-1, 0]) < DOUBLED_ROUNDING * result.squares[-1, 0]
