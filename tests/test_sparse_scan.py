"""Scans with many levels, whose blocks are sparse."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from tests.oracles import objective


@pytest.fixture
def shops(rng):
    m, levels = 3000, 90
    shop, year = np.arange(m) % levels, rng.integers(2000, 2025, m)
    day, price = rng.integers(7, size=m), rng.lognormal(size=m)
    y = rng.standard_normal(levels)[shop] + 0.1 * year + 0.2 * day - price + price * rng.standard_normal(m)
    columns = {"year": year, "shop": [f"s{each:02}" for each in shop], "price": price}
    return pd.DataFrame({**columns, "day": [f"d{each}" for each in day], "y": y}, index=np.arange(m) + 5)


def indicators(frame):
    dummies = (pd.get_dummies(frame[name], drop_first=True, dtype=float) for name in ("shop", "day"))
    return np.column_stack([frame.year, next(dummies), frame.price, next(dummies)])


@pytest.fixture(params=["one block", "two blocks", "streamed"])
def data(request, shops, tmp_path, monkeypatch):
    rows = {"one block": 3000, "two blocks": 2000, "streamed": 700}[request.param]
    monkeypatch.setattr("gdaccel.sources.indicators._BLOCK_ENTRIES", (4 * rows, 4 * rows))
    shops.to_parquet(tmp_path / "shops.parquet", index=False)
    return gd.scan(tmp_path / "shops.parquet", "y")


def test_the_fit_and_its_errors_are_those_of_the_indicators(shops, data, real_backend):
    X, y = indicators(shops), shops.y.to_numpy()
    fit, dense = gd.solve(data, backend=real_backend), gd.solve(X, y)
    assert data.open(real_backend).schema.sparse == (real_backend.name != "jax")
    assert_allclose(fit.theta, dense.theta, rtol=1e-9)
    assert_allclose(fit.predict(data), dense.predict(X), rtol=1e-9)
    assert_allclose(
        fit.summary(data, cov="HC3").std_error, dense.summary(X, y, cov="HC3").std_error, rtol=1e-8
    )
    clustered = dense.summary(X, y, cov="cluster", groups=shops.year).std_error
    assert_allclose(fit.summary(data, cov="cluster", groups="year").std_error, clustered, rtol=1e-8)


def test_sgd_shuffles_sparse_rows(shops, data):
    X, y = indicators(shops), shops.y.to_numpy()
    assert objective(X, y, gd.solve(data, solver="sgd").theta) <= gd.solve(X, y).loss * (1 + 5e-4)


def test_a_frame_is_encoded_sparsely(shops):
    fit, X = gd.solve(gd.scan(shops, "y")), indicators(shops)
    expected = X @ fit.coef + fit.intercept
    assert_allclose(fit.predict(pl.from_pandas(shops)).to_numpy(), expected)
    assert fit.score(shops, shops.y) == pytest.approx(fit.summary().r_squared)
    for backend in ("numpy", "jax"):
        errors = fit.summary(shops, shops.y, cov="HC1", backend=backend).std_error
        assert_allclose(errors, gd.solve(X, shops.y).summary(X, shops.y, cov="HC1").std_error, rtol=1e-8)
    with pytest.raises(ValueError, match="different orders"):
        fit.score(shops, shops.y[::-1])
    assert len(fit.predict(shops[:0])) == 0
    shops.loc[6, "shop"], shops.loc[9, "price"], expected[[1, 4]] = None, np.nan, np.nan
    predicted = fit.predict(shops[shops.columns[::-1]])
    assert predicted.index.equals(shops.index)
    assert_allclose(predicted, expected)
    with pytest.raises(ValueError, match="row 2, column 'price'"):
        fit.score(shops[2:], shops.y[2:])


def test_levels_have_no_limit(rng):
    m, levels = 120_000, 30_000
    user, effects = np.arange(m) % levels, rng.standard_normal(levels)
    frame = pd.DataFrame({"user": user, "y": effects[user] + rng.standard_normal(m)})
    fit = gd.solve(gd.scan(frame, "y", categorical="user"), l2=1e-5)
    # With the first level at zero, the others share one intercept and shrink towards it.
    means, kept = frame.groupby("user").y.mean().to_numpy(), 4 / (4 + 1e-5 * m)
    pulls = np.append(1, np.full(levels - 1, 1 - kept))
    intercept = np.average(means, weights=pulls)
    assert_allclose(fit.predict(frame)[:levels], means - pulls * (means - intercept), atol=1e-3)


def test_an_identifier_is_refused_before_the_end(tmp_path):
    path = tmp_path / "ids.parquet"
    pl.select(id=pl.format("k{}", pl.int_range(1_000_000)), y=1.0).write_parquet(path)
    with pytest.raises(ValueError, match=r"'id' looks like free text or an identifier: it has 1\d\d,\d+ "):
        gd.solve(gd.scan(path, "y"))


def test_long_integers_stay_exact(shops):
    exact = gd.solve(gd.scan(shops, "y")).coef
    assert_allclose(gd.solve(gd.scan(shops.assign(year=shops.year + 2**60), "y")).coef, exact, rtol=1e-8)
