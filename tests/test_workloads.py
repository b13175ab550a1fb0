"""The tables that the benchmarks fit are as hard as they claim to be."""

import numpy as np
import pytest

import gdaccel as gd
from gdaccel.cli.workloads import NOISE, descend, make_table, sweep


@pytest.mark.parametrize(
    ("features", "options", "kappa"),
    [(2, {}, 14), (100, {}, 100), (16, {"condition": 1000}, 1000), (16, {"independent": True}, 1)],
)
def test_a_table_has_its_condition_number_and_planted_fit(features, options, kappa):
    X, y, theta = make_table(20_000, features, "float32", "F", **options)
    assert (X.dtype, y.dtype, X.flags.f_contiguous) == (np.float32, np.float32, True)
    assert np.linalg.cond(np.corrcoef(X.T)) ** 0.5 == pytest.approx(kappa, rel=0.15)
    assert np.std(X @ theta[1:]) == pytest.approx(1, rel=0.05)
    assert np.sqrt(np.mean((X @ theta[1:] + theta[0] - y) ** 2)) == pytest.approx(NOISE, rel=0.05)


def test_columns_have_their_own_units_and_offsets_and_some_are_rare_indicators():
    X = make_table(5000, 30).X
    measured, indicators = X[:, :-3], X[:, -3:]
    assert measured.std(axis=0).max() > 20 * measured.std(axis=0).min()
    assert abs(measured.mean(axis=0) / measured.std(axis=0)).max() > 3
    assert set(indicators.flat) == {0, 1}
    assert 0 < indicators.mean(axis=0).min() <= indicators.mean(axis=0).max() < 0.002


@pytest.mark.parametrize("features", [1, 16, 400])
def test_the_stated_rates_are_stable(features):
    table = make_table(500, features)
    start = gd.cost(table.X, table.y, 0 * table.theta)
    fits = [sweep(table, "numpy", batch_size=size, epochs=3) for size in (1, 256)]
    for fit in (*fits, descend(table, "numpy", steps=50, precompute=False)):
        assert fit.loss < start
