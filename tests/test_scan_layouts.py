"""Scans of folders and their partitions, of several targets, and of columns that hold lists."""

import os
import threading

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd
from gdaccel.sources.tables.formats import csv_table
from tests import oracles


@pytest.fixture
def sales(rng):
    region, year = rng.choice(["EU", "NA", "São/Paulo"], 90), rng.integers(2020, 2023, 90)
    x = rng.standard_normal(90) + 5 * (region == "NA")
    y = x - 9 * (region == "NA") + year + rng.standard_normal(90)
    return pd.DataFrame({"x": x, "y": y, "region": region, "year": year})


@pytest.mark.parametrize("named", ["", "**/*.parquet", "region=*"])
@pytest.mark.parametrize("year", ["int64", "category", "str"])
def test_partitions_give_the_fit_of_the_frame_that_was_written(sales, tmp_path, named, year):
    sales = sales.astype({"year": year})
    sales.loc[0, "region"] = None
    sales.to_parquet(folder := tmp_path / "run=7", partition_cols=["region", "year"])
    (folder / "_SUCCESS").touch()
    (folder / "README.md").write_text("notes")
    data = gd.scan(folder / named, "y")
    fit, expected = gd.solve(data), gd.solve(gd.scan(sales, "y"))
    assert (fit.feature_names, data.dropped_by) == (expected.feature_names, {"region": 1})
    assert_allclose(fit.theta, expected.theta, rtol=1e-9)
    part = sales[(sales.region == "NA") & (sales.year.astype(int) == 2021)]
    assert_allclose(fit.predict(gd.scan(folder / "region=NA" / "year=2021")), fit.predict(part))


def test_partitions_of_csv_keep_their_own_decimal_point(tmp_path):
    for rate in (0.5, 1.25):
        (folder := tmp_path / f"rate={rate}").mkdir()
        pd.DataFrame({"x": [0, 1.5], "y": [4 * rate, 4 * rate + 3]}).to_csv(
            folder / "t.csv.gz", sep=";", decimal=",", index=False
        )
    assert_allclose(gd.solve(gd.scan(tmp_path, "y")).theta, [0, 2, 4], atol=1e-12)


def test_a_file_counts_once_however_often_it_is_named(sales, tmp_path):
    sales.to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "link.csv").symlink_to("a.csv")
    assert gd.scan([tmp_path / "a.csv", tmp_path / "a*.csv", tmp_path], "y", features="x").rows == 90


@pytest.mark.skipif(os.sep == "\\", reason="needs a backslash in a file's name")
def test_a_name_is_never_read_as_another_files(tmp_path):
    (tmp_path / "p").mkdir()
    for name, slope in [("p\\q[1].csv", 2), ("p/q[1].csv", 3)]:
        (tmp_path / name).write_text("x,y\n" + f"0,0\n1,{slope}\n" * 30_000)
    assert gd.solve(gd.scan(tmp_path / "p\\q[1].csv", "y")).coef == pytest.approx([2])


def test_a_limit_on_threads_holds_for_the_reader(tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("x,y\n" + "0,0\n1,2\n" * 150_000)
    threads, parse = [], csv_table.parse
    monkeypatch.setattr(csv_table, "parse", lambda *a: threads.append(threading.get_ident()) or parse(*a))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert gd.scan(tmp_path / "t.csv", "y").rows == 300_000
    assert len(threads) > 3
    assert set(threads) == {threading.get_ident()}


def test_several_targets(sales, tmp_path):
    sales = sales.assign(z=sales.x**2, w=sales.year - 2019)
    sales.loc[4, "z"] = np.nan
    gd.solve(gd.scan(sales, ["y", "z"], features="x", weights="w")).save(tmp_path / "m.json")
    fit, kept = gd.load(tmp_path / "m.json"), sales.dropna()
    for column, theta in zip(["y", "z"], fit.theta.T, strict=True):
        assert_allclose(theta, oracles.exact_theta(kept[["x"]], kept[column], w=kept.w))
    scores = [fit.score(gd.scan(sales, order)) for order in (["y", "z"], ["Z", "y"])]
    assert scores[0] == scores[1] > 0
    assert fit.predict(gd.scan(sales)).shape == (90, 2)
    assert gd.solve(gd.scan(sales, ["y"], features="x")).theta.shape == (2, 1)


@pytest.mark.parametrize("form", ["pandas", "polars", "fixed.parquet", "lists.parquet"])
def test_a_column_of_lists_is_a_feature_for_each_element(tmp_path, rng, form):
    X = rng.standard_normal((40, 3)).astype(np.float32)
    y, lists = X @ [1, 2, 3] + rng.standard_normal(40), [None, [1, None, 3], *X[2:].tolist()]
    table = pa.table({"emb": pa.array(lists, pa.list_(pa.float32(), -1 if "lists" in form else 3)), "y": y})
    frame = pl.from_arrow(table) if form == "polars" else table.to_pandas()
    if "." in form:
        pq.write_table(table, tmp_path / form)
    data = gd.scan(tmp_path / form if "." in form else frame, "y")
    gd.solve(data).save(tmp_path / "m.json")
    fit = gd.load(tmp_path / "m.json")
    assert (fit.feature_names, data.dropped_by) == (("emb[0]", "emb[1]", "emb[2]"), {"emb": 2})
    assert_allclose(fit.theta, oracles.exact_theta(X[2:], y[2:]), rtol=1e-6)
    for given in (data, frame):
        assert_allclose(np.asarray(fit.predict(given)), [np.nan] * 2 + list(X[2:] @ fit.coef + fit.intercept))
    for length in (2, 4):
        with pytest.raises(ValueError, match=f"row 2: column 'emb' has a list of {length} numbers, where 3"):
            fit.predict(pd.DataFrame({"emb": [[1.0] * 3, [1.0] * length]}))


def test_a_frame_that_changes_between_passes_is_refused():
    x = np.arange(6.0)
    data = gd.scan(pa.table({"x": x, "y": 2 * x}), "y")
    assert data.rows == 6
    x[2] = np.nan
    with pytest.raises(ValueError, match="changed since it was scanned"):
        gd.solve(data)
