"""Scans as a source: every solver and backend, many files, and rows that are not kept in memory."""

import gc
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gdaccel as gd
from gdaccel.sources.tables import complete_rows, source
from gdaccel.sources.tables.formats import csv_table
from tests import oracles

LIBRARIES = [lambda frame: frame, pl.from_pandas, pa.Table.from_pandas]


@pytest.fixture
def streamed(monkeypatch):
    """Small files take the path of large ones."""
    monkeypatch.setattr(source, "KEPT_BYTES", 0)
    monkeypatch.setattr(complete_rows, "CACHED_BYTES", 0)
    monkeypatch.setattr(source, "block_rows", lambda width: 512)


@pytest.fixture
def frame(rng):
    m = 3000
    a, b, kind = rng.normal(50, 3, m), rng.integers(0, 9, m), rng.choice(["u", "v", "t"], m)
    y = 1 + 2 * a - b + 3 * (kind == "u") + rng.standard_normal(m)
    return pd.DataFrame({"a": a, "kind": kind, "b": b, "y": y, "w": rng.uniform(0, 2, m)})


def design(frame):
    return np.column_stack([frame.a, frame.kind == "u", frame.kind == "v", frame.b])


def write(frame, path):
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("ending", ["parquet", "csv", "csv.gz", "csv.bz2", "csv.xz", "csv.zip"])
def test_formats_give_the_answer_of_a_qr(streamed, frame, tmp_path, ending):
    fit = gd.solve(gd.scan(write(frame, tmp_path / f"t.{ending}"), "y", exclude="w"))
    assert fit.feature_names == ("a", "kind=u", "kind=v", "b")
    np.testing.assert_allclose(fit.theta, oracles.qr_theta(design(frame), frame.y), rtol=1e-10)


@pytest.mark.parametrize("codec", ["gzip", "zstd", "bz2"])
def test_a_damaged_archive_is_refused(tmp_path, rng, codec):
    path = tmp_path / f"t.csv.{codec.replace('gzip', 'gz').replace('zstd', 'zst')}"
    with pa.output_stream(path, compression=codec) as file:
        file.write("".join(["x,y\n", *(f"{x},{2 * x}\n" for x in rng.integers(0, 9999, 50_000))]).encode())
    assert gd.solve(gd.scan(path, "y")).coef == pytest.approx([2])
    whole = path.read_bytes()
    wrong_checksum = [whole[:-8] + bytes(4) + whole[-4:]] if codec == "gzip" else []
    for damaged in (whole[:-3], whole[: len(whole) * 9 // 10], *wrong_checksum):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match="damaged or cut short"):
            gd.solve(gd.scan(path, "y"))


@pytest.mark.parametrize("solver", ["normal", "batch", "minibatch", "sgd"])
def test_every_solver_and_backend_reaches_the_optimum(streamed, frame, tmp_path, real_backend, solver):
    frame = frame.sort_values("y")
    data = gd.scan(write(frame, tmp_path / "t.parquet"), "y", weights="w")
    fit = gd.solve(data, solver=solver, backend=real_backend, l2=0.1)
    best = gd.solve(design(frame), frame.y, sample_weight=frame.w, l2=0.1)
    assert fit.converged
    reached = oracles.objective(design(frame), frame.y, fit.theta, w=frame.w, l2=0.1)
    assert reached == pytest.approx(best.loss, rel=5e-4 if solver in ("sgd", "minibatch") else 1e-8)


def test_every_implementation_of_the_passes_reads_streamed_blocks(streamed, frame, tmp_path, backend):
    frame = frame[:700].astype({"a": "float32", "b": "float32"})
    data = gd.scan(write(frame, tmp_path / "t.parquet"), "y", features=["a", "b"], weights="w")
    expected = oracles.exact_theta(frame[["a", "b"]], frame.y, w=frame.w)
    np.testing.assert_allclose(gd.solve(data, backend=backend).theta, expected, rtol=1e-6)
    solver = gd.MiniBatchGD(learning_rate=1e-4, max_epochs=1, tol=None)
    np.testing.assert_allclose(
        gd.solve(data, solver=solver, backend=backend).theta, gd.solve(data, solver=solver).theta, rtol=1e-6
    )


@pytest.mark.parametrize("solver", ["sgd", "minibatch"])
@pytest.mark.parametrize("direction", [1, -1])
def test_stochastic_solvers_converge_on_sorted_files(streamed, tmp_path, solver, direction):
    parts = np.split(np.linspace(0, 1, 20_000)[::direction], 20)
    for number, x in enumerate(parts):
        pq.write_table(pa.table({"x": x, "y": x**2}), tmp_path / f"{number:02}.parquet")
    first, again = (gd.solve(gd.scan(tmp_path / "*.parquet", "y"), solver=solver) for _ in range(2))
    assert first.converged
    assert first.epochs < 20
    np.testing.assert_allclose(first.theta, [-1 / 6, 1], atol=0.01)
    np.testing.assert_array_equal(first.theta, again.theta)


def test_cyclic_textbook_descent_keeps_the_files_order(streamed, frame, tmp_path):
    solver = gd.SGD(learning_rate=1e-4, sampling="cyclic", max_epochs=2, tol=None)
    fit = gd.solve(gd.scan(write(frame, tmp_path / "t.csv"), "y", exclude="w"), solver=solver)
    path = oracles.textbook_descent(design(frame), frame.y.to_numpy(), 1e-4, [np.arange(len(frame))] * 2, 1)
    np.testing.assert_allclose(fit.history.theta, path, rtol=1e-9)


def test_how_rows_are_split_into_files_changes_no_bit(streamed, frame, tmp_path):
    whole = gd.solve(gd.scan(write(frame, tmp_path / "whole.parquet"), "y")).theta
    paths = [
        write(frame[:700], tmp_path / "1.csv"),
        write(frame[:0], tmp_path / "2.csv"),
        write(frame[700:701][frame.columns[::-1]], tmp_path / "3.csv"),
        write(frame[701:][["y", "w", "b", "a", "kind"]], tmp_path / "4.parquet"),
    ]
    with ThreadPoolExecutor(4) as pool:
        for theta in pool.map(lambda _: gd.solve(gd.scan(paths, "y")).theta, range(4)):
            np.testing.assert_array_equal(theta, whole)


@pytest.mark.parametrize(("separator", "half"), [(",", "0.5"), (";", "0,5")])
def test_a_fraction_in_the_millionth_row(tmp_path, separator, half):
    text = "x,y\n" + "1,2\n3,4\n5,7\n" * 333_333
    (tmp_path / "t.csv").write_text(text.replace(",", separator) + f"{half}{separator}1000000\n")
    counts = [333_333] * 3 + [1]
    expected = oracles.exact_theta(np.array([1, 3, 5, 0.5]), np.array([2, 4, 7, 1e6]), w=np.array(counts))
    np.testing.assert_allclose(gd.solve(gd.scan(tmp_path / "t.csv", "y")).theta, expected, rtol=1e-10)


def test_an_irregular_line_late_in_a_file_neither_loses_nor_repeats_rows(tmp_path):
    lines = [f"{i},{i % 7},{'padding' * 20}\n" for i in range(400_000)]
    lines[390_000:390_000] = ["  \n"]
    (tmp_path / "t.csv").write_text("".join(["x,y,note\n", *lines]))
    data = gd.scan(tmp_path / "t.csv", "y", features="x")
    identity = gd.solve(pd.DataFrame({"x": [0, 1]}), [0, 1])
    np.testing.assert_array_equal(identity.predict(data), np.arange(400_000))


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_rows_with_missing_values_are_dropped_with_their_levels(streamed, frame, tmp_path, ending):
    frame.loc[5, ["a", "kind"]] = np.nan, "a level of a dropped row"
    frame.loc[[7, 2999], "kind"] = None
    frame.loc[9, "y"] = frame.loc[11, "w"] = np.nan
    data = gd.scan(write(frame, tmp_path / f"t.{ending}"), "y", exclude="w")
    assert (data.rows, data.rows_dropped) == (2996, 4)
    kept = frame.drop([5, 7, 9, 2999])
    np.testing.assert_allclose(gd.solve(data).theta, oracles.qr_theta(design(kept), kept.y), rtol=1e-10)


def test_parquet_types(tmp_path, rng):
    m = 60
    numbers = rng.integers(0, 2, (6, m))
    columns = {
        "flag": pa.array([None, *numbers[0, 1:].astype(bool).tolist()]),
        "Flag": pa.array(numbers[1].astype(np.uint8)),
        "money": pa.array(numbers[2].astype(np.int8)).cast(pa.decimal128(9, 2)),
        "half": pa.array(numbers[3].astype(np.float16)),
        "stamp": pa.array(numbers[4] + 1_700_000_000_000),
        "region": pa.array(np.array(["EU", "NA"])[numbers[5]]).dictionary_encode(),
        "unused": pa.array([{"nested": 1}] * m),
    }
    pq.write_table(pa.table({**columns, "y": np.arange(1.0, 7) @ numbers}), tmp_path / "no-ending")
    data = gd.scan(tmp_path / "no-ending", "y", exclude="unused")
    fit = gd.solve(data)
    assert fit.feature_names == ("flag", "Flag", "money", "half", "stamp", "region=NA")
    np.testing.assert_allclose(fit.coef, np.arange(1, 7), rtol=1e-9)
    assert data.rows_dropped == 1


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.parametrize("kept", [True, False])
def test_integers_past_two_to_the_53_are_not_rounded(request, tmp_path, ending, kept):
    if not kept:
        request.getfixturevalue("streamed")
    i = np.arange(1000)
    stamps = pd.array([None, *(1_700_000_000_000_000_000 + i[1:]).tolist()], "Int64")
    table = pd.DataFrame({"k": np.where(i % 2, "b", "a"), "t": stamps, "y": 2 * i + 5 * (i % 2)})
    data = gd.scan(path := write(table, tmp_path / f"t.{ending}"), "y")
    fit = gd.solve(data)
    np.testing.assert_allclose(fit.coef, [5, 2])
    np.testing.assert_allclose(fit.predict(data), [np.nan, *table.y[1:]], atol=1e-6)
    np.testing.assert_allclose(gd.solve(data, solver="minibatch").coef, [5, 2], rtol=1e-2)
    np.testing.assert_allclose(gd.solve(gd.scan(path, "t")).coef, [-2.5, 0.5])


def test_float32_storage_rounding_is_not_signal(streamed, tmp_path, rng):
    celsius = rng.uniform(0, 30, 5000)
    columns = {"c": np.float32(celsius), "k": np.float32(celsius + 273.15)}
    pq.write_table(
        pa.table({**columns, "y": 4 * celsius + rng.standard_normal(5000)}), tmp_path / "t.parquet"
    )
    fit = gd.solve(gd.scan(tmp_path / "t.parquet", "y"))
    assert fit.rank == 1
    np.testing.assert_allclose(fit.coef, [2, 2], atol=0.01)


def test_wide_files_get_the_minimum_norm(streamed, tmp_path, rng):
    X, y = rng.standard_normal((10, 1200)), rng.standard_normal(10)
    path = write(pd.DataFrame(X).add_prefix("x").assign(y=y), tmp_path / "t.csv")
    expected = np.linalg.pinv(X - X.mean(axis=0), 1e-10) @ (y - y.mean())
    np.testing.assert_allclose(gd.solve(gd.scan(path, "y")).coef, expected, atol=1e-12)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
def test_names_and_paths_stay_text(tmp_path, ending):
    names = ['a" AS b, 1 AS "c', "x'); DROP TABLE t; --", "$1", "#1", "*"]
    X = np.random.default_rng(0).standard_normal((20, 5))
    folder = tmp_path / "it's [a] {b}" / "y=5"
    folder.mkdir(parents=True)
    table = pd.DataFrame(X, columns=names).assign(y=X @ np.arange(5))
    write(-table.abs(), folder / f"t1.{ending}")
    fit = gd.solve(gd.scan(write(table, folder / f"t[1].{ending}"), "y"))
    assert fit.feature_names == tuple(names)
    np.testing.assert_allclose(fit.coef, np.arange(5), atol=1e-12)


@pytest.mark.parametrize("library", LIBRARIES)
def test_frames_get_the_encoding_of_the_fit(frame, tmp_path, library):
    fit = gd.solve(gd.scan(write(frame, tmp_path / "t.csv"), "y", exclude="w"))
    new = pd.DataFrame({"b": [1, 2, 3], "kind": ["v", None, "t"], "a": [4.0, 5.0, 6.0]}, index=[7, 5, 5])
    expected = design(new) @ fit.coef + fit.intercept + [0, np.nan, 0]
    np.testing.assert_allclose(np.asarray(fit.predict(library(new))), expected)
    np.testing.assert_allclose(np.asarray(fit.predict(library(new.rename(columns=str.upper)))), expected)
    assert fit.score(library(frame), frame.y) == pytest.approx(fit.summary().r_squared)
    with pytest.raises(ValueError, match=r"'kind' has 'uu'.*Did you mean 'u'"):
        fit.predict(library(new.assign(kind="uu")))
    with pytest.raises(ValueError, match="lacks the column 'kind'"):
        fit.predict(library(new.drop(columns="kind")))


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_frame_is_scanned_as_its_file_is(frame, tmp_path, library):
    frame.loc[3, "a"], frame.loc[5, "kind"] = np.nan, None
    data, stored = (
        gd.scan(each, "y", weights="w") for each in (library(frame), write(frame, tmp_path / "t.csv"))
    )
    fit, kept = gd.solve(data), frame.dropna()
    assert (fit.feature_names, data.rows_dropped) == (("a", "kind=u", "kind=v", "b"), 2)
    np.testing.assert_allclose(
        fit.theta, gd.solve(design(kept), kept.y, sample_weight=kept.w).theta, rtol=1e-10
    )
    np.testing.assert_array_equal(fit.predict(data), fit.predict(stored))
    np.testing.assert_allclose(
        *(fit.summary(each, cov="cluster", groups="b").std_error for each in (data, stored))
    )


def test_what_only_pandas_holds(frame):
    bands = pd.cut(frame.b, [-1, 3, 9])
    odd = frame[["y"]].assign(
        band=bands, mixed=[1, "one"] * 1500, wait=pd.Timedelta(1), things=object(), gap=np.nan
    )
    with pytest.raises(
        ValueError,
        match=r"(?s)'wait' holds dates.*'gap' has no values.*'mixed' holds numbers, but also 'one'",
    ):
        gd.solve(gd.scan(odd, "y", exclude="things"))
    numbers = odd.assign(sparse=frame.b.astype(pd.SparseDtype(int)), spelled=[1, "2"] * 1500)
    assert gd.solve(gd.scan(numbers, "y", features=["sparse", "spelled"])).feature_names == (
        "sparse",
        "spelled",
    )
    fit = gd.solve(gd.scan(odd, "y", features="band"))
    assert fit.feature_names == ("band=(3, 9]",)
    np.testing.assert_allclose(fit.predict(odd), frame.y.groupby(bands, observed=True).transform("mean"))


@pytest.mark.parametrize("form", ["named", "category", "category.parquet", "text.parquet", "mixed files"])
def test_a_month_is_one_level_however_it_is_stored(frame, tmp_path, form):
    table = frame[["y"]].assign(month=frame.b + 4)
    if form == "mixed files":
        paths = (
            write(table[:999].astype(float), tmp_path / "1.csv"),
            write(table[999:], tmp_path / "2.parquet"),
        )
        data = gd.scan(paths, "y", categorical="month")
    elif form == "named":
        data = gd.scan(table, "y", categorical="month")
    else:
        typed = table.astype({"month": str if "text" in form else "category"})
        data = gd.scan(write(typed, tmp_path / form) if "." in form else typed, "y")
    gd.solve(data).save(tmp_path / "m.json")
    fit, means = gd.load(tmp_path / "m.json"), table.groupby("month").y.mean()
    assert fit.feature_names == tuple(f"month={month}" for month in range(5, 13))
    new = pd.DataFrame({"month": [12, None, 6]})
    for rows in (
        new,
        pl.DataFrame({"month": ["12", None, "6.0"]}),
        gd.scan(write(new, tmp_path / "new.csv")),
    ):
        np.testing.assert_allclose(np.asarray(fit.predict(rows)), [means[12], np.nan, means[6]])
    with pytest.raises(ValueError, match=r"'month' has '6\.5', a level that the model has not seen"):
        fit.predict(new + 0.5 * (new == 6))


def test_texts_that_are_equal_as_numbers_stay_apart():
    table = pd.DataFrame({"version": pd.Categorical(["1.1", "1.10"] * 2), "y": [0, 4, 0, 4]})
    np.testing.assert_allclose(gd.solve(gd.scan(table, "y")).predict(table), table.y, atol=1e-12)


def test_csv_is_parsed_once_if_it_fits_and_a_change_is_still_noticed(frame, tmp_path, monkeypatch):
    chunks, parse = [], csv_table.parse
    monkeypatch.setattr(csv_table, "parse", lambda *chunk: chunks.append(chunk) or parse(*chunk))
    data = gd.scan(path := write(frame, tmp_path / "t.csv"), "y")
    fit = gd.solve(data)
    errors = fit.summary(data, cov="HC3").std_error
    assert (data.rows, len(chunks)) == (3000, 1)
    monkeypatch.setattr(complete_rows, "CACHED_BYTES", 1000)
    again = gd.scan(path, "y")
    np.testing.assert_array_equal(gd.solve(again).summary(again, cov="HC3").std_error, errors)
    assert len(chunks) > 2
    write(frame[1:], path)
    with pytest.raises(ValueError, match="changed since it was scanned"):
        gd.solve(data)


def test_lines_within_quotes_never_become_rows(tmp_path):
    notes = ["plain"] * 500 + ['"a\n-1,-1,b\n-1,-1,b\n-1,-1,c"'] * 60_000
    (tmp_path / "t.csv").write_text("x,y,note\n" + "".join(f"{i},1,{note}\n" for i, note in enumerate(notes)))
    identity = gd.solve(pd.DataFrame({"x": [0, 1]}), [0, 1])
    np.testing.assert_array_equal(identity.predict(gd.scan(tmp_path / "t.csv")), np.arange(len(notes)))


def test_another_scan_gets_the_encoding_of_the_fit(frame, tmp_path):
    fit = gd.solve(gd.scan(write(frame, tmp_path / "t.csv"), "y", exclude="w"))
    part = frame[frame.kind == "v"]
    data = gd.scan(write(part[part.columns[::-1]], tmp_path / "part.csv"), "y")
    np.testing.assert_allclose(fit.predict(data), design(part) @ fit.coef + fit.intercept)
    assert fit.score(data) == pytest.approx(fit.score(design(part), part.y))


@pytest.mark.parametrize("cov", ["HC3", "cluster"])
def test_robust_errors_match_those_in_memory(streamed, frame, tmp_path, rng, cov):
    frame["firm"] = rng.choice([f"firm {i}" for i in range(40)], len(frame))
    frame.loc[3, ["a", "firm"]] = np.nan, None
    data = gd.scan(write(frame, tmp_path / "t.csv"), "y", exclude="firm", weights="w")
    summary = gd.solve(data).summary(data, cov=cov, groups="firm" if cov == "cluster" else None)
    kept = frame.drop(3)
    expected = gd.solve(design(kept), kept.y, sample_weight=kept.w).summary(
        design(kept), kept.y, sample_weight=kept.w, cov=cov, groups=kept.firm if cov == "cluster" else None
    )
    np.testing.assert_allclose(summary.std_error, expected.std_error, rtol=1e-9)


def test_mistakes_are_named(frame, tmp_path):
    path = write(frame, tmp_path / "t.parquet")
    other = write(frame.drop(columns="b"), tmp_path / "other.csv")
    dated = write(frame.assign(day=pd.Timestamp(0), w=-frame.w), tmp_path / "dated.parquet")
    (tmp_path / "empty").mkdir()
    (tmp_path / "cut.parquet").write_bytes(path.read_bytes()[:-50])
    (tmp_path / "holed.parquet").write_bytes(b"PAR1" + bytes(200) + path.read_bytes()[204:])
    for files, options, message in [
        (tmp_path / "*.tsv", {}, "no file matches"),
        (tmp_path / "empty", {}, "holds no Parquet or CSV file"),
        ([], {}, "no files"),
        ([path, other], {}, "other.csv has no column 'b'"),
        ([other, path], {}, "has a column 'b' that .*other.csv lacks"),
        (path, {"features": ["a", "y"]}, "'y' is named twice"),
        (path, {"exclude": "knid"}, "Did you mean 'kind'"),
        (path, {"categorical": "y"}, "'y' is named as categorical, but is not among the features"),
        (path, {"features": []}, "no column left"),
        (path, {"decimal": ";"}, "decimal must be"),
        (dated, {}, "'day' holds dates.*--exclude day"),
        (dated, {"features": "a", "weights": "w"}, "row 1: column 'w' has .* a negative weight"),
        (tmp_path / "cut.parquet", {}, "cut.parquet is damaged"),
        (tmp_path / "holed.parquet", {}, "holed.parquet is damaged"),
    ]:
        with pytest.raises((ValueError, OSError), match=message):
            gd.solve(gd.scan(files, "y", **options))
    data = gd.scan(path, "y")
    with pytest.raises(TypeError, match='solver="sgd"'):
        gd.solve(data, "sgd")
    write(frame[:100], path)
    with pytest.raises(ValueError, match="changed since it was scanned"):
        gd.solve(data)


def test_nothing_is_left_behind(streamed, frame, tmp_path, monkeypatch):
    path, scratch = write(frame, tmp_path / "t.csv"), tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.chdir(scratch)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert gd.solve(gd.scan(path, "y"), solver="sgd").converged
    gc.collect()
    assert not os.listdir(scratch)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_readers_load_late_and_survive_a_fork(frame, tmp_path, ending):
    path = write(pd.concat([frame] * 10), tmp_path / f"t.{ending}")
    script = f"""
import os, sys, gdaccel as gd
assert "pyarrow" not in sys.modules
fit = lambda: gd.solve(gd.scan({str(path)!r}, "y")).theta
theta = fit()
if not os.fork():
    sys.exit(int((fit() != theta).any()))
assert os.wait()[1] == 0 and (fit() == theta).all()
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
