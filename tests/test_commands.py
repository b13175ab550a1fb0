"""`gdaccel demo`, `info` and `bench`."""

import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

import gdaccel as gd
from gdaccel.backends.numpy.backend import NumpyBackend
from gdaccel.cli import app, timing
from gdaccel.cli.workloads import JOBS, Job


def gdaccel(*arguments):
    return subprocess.run(
        [sys.executable, "-m", "gdaccel", *map(str, arguments)], capture_output=True, text=True
    )


def test_version():
    assert CliRunner().invoke(app, ["--version"]).stdout == f"gdaccel {gd.__version__}\n"


def test_demo(tmp_path):
    result = gdaccel("demo", "--plot", tmp_path / "demo.png")
    rows = [
        line.split() for line in result.stdout.splitlines() if line.split(" ")[0] in gd.available_backends()
    ]
    assert len(rows) == 4 * len(gd.available_backends())
    for row in rows:
        assert [float(row[3]), float(row[4])] == pytest.approx([4, 3], abs=0.15)
    assert [row[6] for row in rows[:4]] == ["0", "500", "100", "50"]
    assert "gradient: ok" in result.stdout
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")


def test_info_says_why_a_backend_is_missing():
    lines = {line.split()[0]: line for line in gdaccel("info").stdout.splitlines() if line.strip()}
    assert "NumPy" in lines["numpy"]
    assert ("cannot run" in lines["cupy"]) == ("cupy" not in gd.available_backends())


def test_bench(tmp_path):
    result = gdaccel(
        "bench", "--samples", 500, 510, "--features", 3, "--json", "--plot", tmp_path / "bench.png"
    )
    timings = json.loads(result.stdout)
    assert {(each["samples"], each["backend"]) for each in timings} == {
        (samples, backend) for samples in (500, 510) for backend in gd.available_backends()
    }
    assert all(each["speedup"] == 1 for each in timings if each["backend"] == "numpy")
    assert all(
        each["speedup_with_transfer"] < each["speedup"] for each in timings if each["backend"] != "numpy"
    )
    assert (tmp_path / "bench.png").exists()
    for each in timings:
        assert each["error"] < 1e-6
        assert {"first_call_seconds", "seconds", "transfer_seconds", "device", "dtype"} <= set(each)
        if "epoch" not in each["job"]:
            assert each["formula_seconds"] > 0
            assert 1e-10 < each["formula_error"] < 0.01


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.setattr(timing, "_MOST_RUNS", 1)
    return lambda *options: CliRunner().invoke(
        app, ["bench", "--samples", "200", "--features", "9", *options]
    )


def test_bench_shows_how_wrong_an_answer_is(bench, monkeypatch):
    run = Job.run

    def spoiled(job, table, backend):
        return run(job, table, backend) * (1.01 if backend is gd.get_backend("numpy") else 1)

    monkeypatch.setattr(Job, "run", spoiled)
    timings = json.loads(bench("--backend", "numpy", "--dtype", "float64", "--json").stdout)
    assert [each["error"] for each in timings] == pytest.approx([0.01] * len(JOBS))
    assert max(each["formula_error"] or 0 for each in timings) < 1e-9


def test_a_report_names_the_machine_and_keeps_going_after_a_fault(bench, monkeypatch):
    def fault(*_):
        raise RuntimeError("a `planted`\n# fault")

    monkeypatch.setattr(NumpyBackend, "sweep", fault)
    monkeypatch.setattr(NumpyBackend, "sweep_epochs", fault)
    result = bench("--backend", "numpy", "--report")
    lines = result.stdout.splitlines()
    assert result.exit_code == 1
    assert [line.partition(":")[0] for line in lines[2:5]] == ["- Processor", "- Card", "- Driver"]
    assert f"gdaccel {gd.__version__}" in result.stdout
    rows = [line.strip("| ").split(" | ") for line in lines if line.startswith("|")]
    assert [row[0] for row in rows[2:]] == [name for name in JOBS if "epoch" not in name]
    assert {len(row) for row in rows} == {11}
    assert sum(line.endswith("RuntimeError: a 'planted' # fault`") for line in lines) == 2


def test_bench_prints_tables(bench):
    output = bench("--backend", "numpy").stdout
    assert output.count("normal equation") == 2
    assert all(heading in output for heading in ("200 × 9 float32", "formula ms", "error", "over NumPy"))


@pytest.mark.parametrize(
    ("options", "message"),
    [(["--backend", "torch"], "unknown backend"), (["--json", "--report"], "choose one")],
)
def test_bench_refuses_bad_options(bench, options, message):
    assert message in str(bench(*options).exception)


@pytest.mark.parametrize("command", ["demo", "bench"])
def test_a_size_that_cannot_fit_is_refused_plainly(command):
    result = gdaccel(command, "--samples", 10**13)
    assert (result.returncode, result.stdout) == (1, "")
    assert result.stderr.startswith("error: ")
    assert "GB is free" in result.stderr
