"""`gdaccel fit` and `gdaccel predict`."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import gdaccel as gd
from gdaccel.cli import main
from tests import datasets

# price = 1 + 2·area + 10·(kind is b), but for residuals of ±1 that no column explains.
HOUSES = """id,area,kind,"rooms, total",price
p,1,a,1,4
p,1,a,1,2
q,2,a,5,6
q,2,a,5,4
r,1,b,2,14
r,1,b,2,12
s,3,b,2,18
s,3,b,2,16
t,,b,2,99
"""
FIT = ("fit", "houses.csv", "--target", "price", "--features", "area,kind")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Gives standard output and standard error, and checks the exit status."""
    monkeypatch.chdir(tmp_path)
    Path("houses.csv").write_text(HOUSES)

    def command(*arguments, fails=False):
        monkeypatch.setattr(sys, "argv", ["gdaccel", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        streams = capsys.readouterr()
        assert bool(ending.value.code) == fails, streams.err
        return streams

    return command


def assert_matches_r(run, path, model):
    intercept, *terms = model["terms"]
    features = dict.fromkeys(term["term"].partition("=")[0] for term in terms)
    report = json.loads(
        run("fit", path, "--features", *features, "--target", model["response"], "--json").out
    )
    assert list(report["coef"]) == [term["term"] for term in terms]
    assert report["df_residual"] == model["residual_df"]
    pairs = [
        (report["intercept"], intercept["estimate"]),
        (report["intercept_std_error"], intercept["std_error"]),
        (report["residual_std"], model["residual_se"]),
        (report["r_squared"], model["r_squared"]),
        *((report["coef"][term["term"]], term["estimate"]) for term in terms),
        *((report["std_error"][term["term"]], term["std_error"]) for term in terms),
    ]
    assert [pair for pair in pairs if not datasets.agrees_with_print(*pair)] == []


@pytest.mark.parametrize("name", datasets.R_MODELS)
def test_published_tables_match_r(run, reference_data, name):
    models = json.loads((reference_data / "r_lm.json").read_text())["models"]
    (model,) = (each for each in models if each["name"] == name)
    path = datasets.flights_path() if name.startswith("flights") else reference_data / model["file"]
    if name == "auto_quadratic":
        table = pd.read_csv(path, na_values="?")
        table.assign(**{"horsepower^2": table.horsepower**2}).to_csv(path := "squared.csv")
    assert_matches_r(run, path, model)


@pytest.mark.parametrize(("name", "target", "column"), [("Auto", "mpg", "name"), ("hour", "cnt", "dteday")])
def test_published_names_and_dates_are_refused(run, reference_data, name, target, column):
    streams = run("fit", reference_data / "tables" / f"{name}.csv", "--target", target, fails=True)
    assert f"--exclude {column}" in streams.err


def test_the_table_goes_to_standard_output_and_notes_to_standard_error(run):
    out, err = run(*FIT)
    rows = [line.split()[:2] for line in out.splitlines()[1:4]]
    assert rows == [["intercept", "1"], ["area", "2"], ["kind=b", "10"]]
    assert "std. error" in out
    assert err == "Dropped 1 of 9 rows for missing values in area (1).\n"


@pytest.mark.parametrize(
    "arguments",
    [
        ["houses.csv", "--features", "area", "--features", "kind"],
        ["--features", "area", "kind", "houses.csv"],
        ["h*.csv", "--exclude", "id", "rooms, total"],
        ["houses.csv", "--exclude", "rooms, total", "--groups", "id"],
        ["houses.csv", "--features", "area, kind", "--solver", "batch", "--backend", "jax", "--cov", "hc1"],
    ],
)
def test_ways_to_ask_for_one_model(run, arguments):
    report = json.loads(run("fit", *arguments, "--target", "price", "--json").out)
    assert report["coef"] == pytest.approx({"area": 2, "kind=b": 10})
    assert (report["intercept"], report["rows"], report["rows_dropped"]) == pytest.approx((1, 8, 1))


def test_weights_and_clusters_reach_the_summary(run):
    Path("houses.csv").write_text(HOUSES.replace("p,1,a,1,4", "s,1,a,1,9"))
    report = json.loads(run(*FIT, "--weights", "rooms, total", "--groups", "id", "--json").out)
    table = pd.read_csv("houses.csv").dropna()
    X, w = np.column_stack([table.area, table.kind == "b"]), table["rooms, total"]
    fit = gd.solve(X, table.price, sample_weight=w)
    expected = fit.summary(X, table.price, sample_weight=w, cov="cluster", groups=table.id)
    for name, values in {
        "std_error": expected.std_error,
        "t": expected.t,
        "conf_int": expected.conf_int(),
    }.items():
        np.testing.assert_allclose([report[f"intercept_{name}"], *report[name].values()], values)
    assert (report["clusters"], report["f_p"]) == (4, pytest.approx(expected.f_p))


@pytest.mark.parametrize(
    ("more", "names"), [((), ["kind=b"]), (("--categorical", "Area"), ["area=2", "area=3", "kind=b"])]
)
def test_a_note_says_when_the_groups_are_no_feature(run, more, names):
    Path("houses.csv").write_text(HOUSES.replace("t,,b,2,99\n", ""))
    out, err = run(*FIT[:4], "--exclude", "id", "rooms, total", "--groups", "area", "--json", *more)
    assert list(json.loads(out)["coef"]) == names
    assert ("'area' labels the clusters, and is not a feature" in err) == (not more)


def test_commands_on_a_mid_size_file_load_no_compiler(run, rng):
    pd.DataFrame(rng.standard_normal((40_000, 3)), columns=["a", "b", "y"]).to_parquet("t.parquet")
    script = (
        "import atexit, sys; atexit.register(lambda: print('numba' in sys.modules)); import gdaccel.__main__"
    )
    for arguments in ("fit t.parquet --target y --cov HC3 --output m.json", "predict m.json t.parquet"):
        assert subprocess.check_output([sys.executable, "-c", script, *arguments.split()]).endswith(
            b"False\n"
        )


def test_the_manuals_job_gives_the_python_examples_predictions(run):
    docs, scope = Path(__file__).parents[1] / "docs", {}
    exec((docs / "files.md").read_text("utf-8").split("```")[1].removeprefix("python"), scope)
    expected = scope["model"].predict(gd.scan("new.csv"))
    Path("model.json").unlink()
    for line in (docs / "command-line.md").read_text("utf-8").split("```")[1].splitlines()[1:]:
        run(*line.split()[1:])
    np.testing.assert_allclose(pd.read_csv("predictions.csv").prediction, expected)


def test_an_ascii_terminal_still_gets_the_table(run):
    environment = {**os.environ, "PYTHONIOENCODING": "ascii"}
    assert b"kind=b" in subprocess.check_output([sys.executable, "-m", "gdaccel", *FIT], env=environment)


@pytest.mark.parametrize("targets", [("--target", "price", "--target", "area"), ("--target", "price,area")])
def test_several_targets_are_fitted_and_predicted(run, targets):
    common = ("fit", "houses.csv", "--features", "kind", "--cov", "HC1", "--json")
    Path("houses.csv").write_text(HOUSES.replace("t,,b,2,99\n", ""))
    report = json.loads(run(*common, *targets, "--output", "m.json").out)
    for name in ("price", "area"):
        alone = json.loads(run(*common, "--target", name).out)
        for key in ("intercept", "coef", "std_error", "r_squared"):
            assert report[name][key] == pytest.approx(alone[key])
    first = run("predict", "m.json", "houses.csv").out.splitlines()[1]
    assert list(map(float, first.split(","))) == pytest.approx([4, 1.5])


@pytest.mark.parametrize("option", ["--weights", "--cv", "--output"])
def test_an_option_that_takes_one_value_is_not_repeated(run, option):
    assert "more than once" in run(*FIT, option, "1", f"{option}=2", fails=True).err


def test_the_reading_options_reach_both_commands(run):
    Path("data").mkdir()
    Path("data/t.csv").write_text("1 é 3\n2 é 5\n1 NA 8\n2 NA 10\n*** é 0\n-9 é 0\n", "utf-16")
    reading = ("--no-header", "--separator", " ", "--encoding", "utf-16", "--missing", "-9", "***", "data")
    run("fit", "--target", "column3", "--output", "m.json", *reading)
    _, *rows = csv.reader(run("predict", "m.json", *reading).out.splitlines())
    np.testing.assert_allclose([float(cell or "nan") for (cell,) in rows], [3, 5, 8, 10, np.nan, np.nan])


def test_published_files_fit_with_the_option_that_the_error_names(run, reference_data):
    course, longley = reference_data / "course" / "ex1data2.txt", reference_data / "nist" / "Longley.dat"
    for path, target, option, intercept in [
        (course, "column3", ["--no-header"], 89597.9095),
        (longley, "y", ["--separator", " "], -3482258.63459582),
    ]:
        assert option[0] in run("fit", path, "--target", target, fails=True).err
        report = json.loads(run("fit", path, "--target", target, "--json", *option).out)
        assert report["intercept"] == pytest.approx(intercept, rel=1e-8)


def test_a_penalised_fit_says_why_it_has_no_errors(run):
    assert "No standard errors: a penalty" in run(*FIT, "--l2", 1).out
    assert json.loads(run(*FIT, "--l2", 1, "--json").out)["std_error"] == {"area": None, "kind=b": None}


def test_predictions_keep_the_rows_order(run):
    run(*FIT, "--output", "m.json", "--plot", "fit.png")
    assert Path("fit.png").read_bytes().startswith(b"\x89PNG")
    Path("new.csv").write_text("kind;note;area\nb;x;0,5\nNA;x;1\n;;\na;x;\n a ;x;4\n")
    pd.DataFrame({"area": [2], "kind": ["b"]}).to_parquet("more.parquet")
    command, expected = ("predict", "m.json", "new.csv", "more.parquet"), [12, np.nan, np.nan, 9, 15]
    out, err = run(*command)
    header, *rows = csv.reader(out.splitlines())
    assert header == ["prediction"]
    np.testing.assert_allclose([float(cell or "nan") for (cell,) in rows], expected)
    assert "2 of 5 rows" in err
    assert not run(*command, "--output", "p.csv").out
    assert Path("p.csv").read_text() == out
    run(*command, "--output", "p.parquet")
    np.testing.assert_allclose(pq.read_table("p.parquet")["prediction"].to_numpy(), expected)


@pytest.mark.parametrize("text", ["x\n1\n\n3\n\n", 'x\n1\n""\n3\n', "x\r\n1\n\n3\n\n\n"])
def test_a_gap_in_a_single_column_keeps_its_place(run, text):
    gd.solve(pd.DataFrame({"x": [0, 1]}), [[0, 0], [1, 2]]).save("m.json")
    Path("new.csv").write_bytes(text.encode())
    assert run("predict", "m.json", "new.csv").out == "prediction_0,prediction_1\n1,2\n,\n3,6\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*FIT, "--output", "./houses.csv"), "is an input"),
        ((*FIT, "--output", "linked.csv"), "is an input"),
        ((*FIT, "--output", "a.png", "--plot", "a.png"), "two outputs"),
        ((*FIT, "--output", "nowhere/m.json"), "does not exist"),
        ((*FIT, "--output", "m.json", "--plot", "a.doc"), "the ending of --plot"),
        ((*FIT, "--cov", "cluster"), "go together"),
        ((*FIT, "--groups", "idd"), "Did you mean 'id'"),
        (("fit", "--target", "price", "house.csv"), "no file matches house.csv"),
        ((*FIT, "--solver", "fast"), "unknown solver"),
        ((*FIT, "--l2", "-1"), "l2 must be"),
        (("fit", "houses.csv", "--target", "prize"), "Did you mean 'price'"),
        (("fit", "houses.csv", "--target", "kind", "--features", "area"), "'a', which is not a number"),
        (("predict", "m.json", "houses.csv", "--output", "m.json"), "is an input"),
        (("predict", "m.json", "houses.csv", "--output", "p.xlsx"), "plain CSV"),
        (("predict", "m.json", "houses.csv", "new.csv", "--output", "p.csv"), "row 2: column 'kind' has 'c'"),
        (("predict", "m.json", "new.csv"), "a level that the model has not seen"),
        (("predict", "houses.csv", "m.json"), "not a gdaccel model"),
        (("predict", "array.json", "houses.csv"), "no column names"),
    ],
)
def test_a_mistake_gives_one_message_and_changes_no_file(run, arguments, message):
    gd.solve(gd.scan("houses.csv", "price", features=["area", "kind"])).save("m.json")
    gd.solve([0, 1], [0, 1]).save("array.json")
    Path("new.csv").write_text("area,kind\n1,a\n1,c\n")
    os.link("houses.csv", "linked.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    out, err = run(*arguments, fails=True)
    assert (out, err.count("\n")) == ("", 1)
    assert message in err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
