"""Labels that look like numbers, and columns that only a scan can read."""

import re

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import gdaccel as gd


def test_text_that_spells_a_known_number_differently_is_a_new_level(tmp_path):
    table = pd.DataFrame({"version": ["1.1", "1.2", "6"] * 4, "y": [1.0, 2, 3] * 4})
    gd.solve(gd.scan(table, "y")).save(tmp_path / "model.json")
    model = gd.load(tmp_path / "model.json")
    with pytest.raises(ValueError, match="has not seen"):
        model.predict(pd.DataFrame({"version": ["1.10"]}))
    for given in (["6.0", "1.2"], [6.0, 1.2]):
        assert_allclose(model.predict(pd.DataFrame({"version": given})), [3, 2])


@pytest.mark.parametrize(
    "labels",
    [("0,5", "1,5", "control"), ("1 000", "2 000", "more"), ("−1", "1", "other"), ("1.1", "1.2", "1.3")],
)
def test_a_model_reads_the_labels_of_its_own_file(tmp_path, labels):
    path, y = tmp_path / "dose.csv", [10 * (i % 3) + i + 0.5 for i in range(12)]
    rows = [
        f"{labels[i % 3]};{i},5;{y[i]}".replace(f"{y[i]}", f"{y[i]}".replace(".", ",")) for i in range(12)
    ]
    path.write_text("\n".join(["dose;x;y", *rows]), "utf-8")
    gd.solve(gd.scan(path, "y", categorical="dose")).save(tmp_path / "model.json")
    assert_allclose(gd.load(tmp_path / "model.json").predict(gd.scan(path)), y)


def test_a_cluster_is_one_however_its_number_is_spelled(tmp_path, rng):
    table = pd.DataFrame({"firm": np.arange(60) % 10 + 3, "x": rng.random(60), "y": rng.random(60)})
    table.loc[0, ["firm", "x"]] = 99, np.nan
    table[:30].to_csv(tmp_path / "a.csv", index=False)
    table[30:].astype(float).to_csv(tmp_path / "b.csv", index=False)
    data = gd.scan(tmp_path, "y", features="x")
    codes, labels = data.group_codes("firm")
    assert labels == list(range(3, 13))
    assert np.take(labels, codes).tolist() == table.firm[1:].tolist()
    assert gd.solve(data).summary(data, cov="cluster", groups="firm").clusters == 10


@pytest.mark.parametrize("stored", ["frame", "category", "parquet"])
def test_a_period_is_named_as_pandas_names_it(tmp_path, stored):
    table = pd.DataFrame({"month": pd.period_range("2020-01", periods=3, freq="M"), "y": [1, 2, 4]})
    table.to_parquet(path := tmp_path / "t.parquet")
    given = {"frame": table, "category": table.astype({"month": "category"}), "parquet": path}[stored]
    fit = gd.solve(gd.scan(given, "y", categorical="month"))
    assert fit.feature_names == ("month=2020-02", "month=2020-03")
    # Version 0.1.0 named these levels by their stored numbers.
    fit.save(saved := tmp_path / "m.json")
    saved.write_text(re.sub(r"2020-0(\d)", lambda month: str(599 + int(month[1])), saved.read_text()))
    for model in (fit, gd.load(saved)):
        assert_allclose(model.predict(gd.scan(path)), table.y)


@pytest.mark.parametrize("kind", [object, "Sparse[float]", "Int128"])
def test_a_frame_that_can_be_scanned_can_be_predicted(kind):
    x = np.arange(6)
    frame = (
        pl.DataFrame({"x": x, "y": 2 * x + 1}).cast({"x": pl.Int128})
        if kind == "Int128"
        else pd.DataFrame({"x": 1.0 * x, "y": 2 * x + 1}).astype({"x": kind})
    )
    assert_allclose(gd.solve(gd.scan(frame, "y")).predict(frame), 2 * x + 1)
