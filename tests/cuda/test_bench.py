"""A rehearsal of the GPU benchmarks, so that time on a real card is not lost to a slip in them."""

import json
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from bench.gpu import __main__ as command
from bench.gpu import data, peers, records
from bench.gpu.records import Case, each_timed
from bench.gpu.report import summary
from bench.gpu.timings import Bench
from gdaccel.cli.workloads import Job
from tests.cuda.emulation import emulated_backend


def logged(path, cases, release=lambda: None):
    path.touch()
    with path.open("a") as file:
        for line in records.measured("part", cases, records.read(path), release):
            print(json.dumps(line), file=file, flush=True)
    return records.read(path)


@pytest.mark.cuda_emulated
def test_every_timed_part_reaches_the_table(monkeypatch, tmp_path):
    monkeypatch.setattr(records, "_MOST_REPEATS", 1)
    monkeypatch.setattr(data, "_DISTINCT_VALUES", 1000)
    monkeypatch.setattr(peers, "find_spec", lambda name: name == "sklearn")
    monkeypatch.setattr(peers, "libraries", peers.libraries.__wrapped__)
    with emulated_backend() as backend:
        bench = Bench(backend, scale=5e-6)
        cases = [
            *bench.ceilings(),
            *bench.headline(),
            *(
                case
                for part in ("passes", "conditions", "routes", "jax_backend")
                for case in getattr(bench, part)((16,))
            ),
            *bench.defaults((16,)),
            *bench.epochs((16,), (1, 32)),
            *bench.host(),
            *bench.lstsq(),
            *bench.tune([("gram", (16,), "strip_columns", (64, 128))], (16,)),
        ]
        table = summary(logged(tmp_path / "timings", cases))
        bench.release()
    assert "failed" not in table.lower()
    assert "sweep 32: sweep_form" in table
    for work in {case.work for case in cases if ":" not in case.work} - {"ceilings"}:
        assert f"\n{work}: mean" in table


def test_a_wrong_answer_is_not_timed():
    shape = data.Shape(100, 3, "f4")
    with pytest.raises(AssertionError, match="relative error"):
        shape.checked_error(Job("normal"), shape.on_host().theta[1:])


def test_an_exception_loses_one_shape_and_a_peer_never_loses_our_time(tmp_path):
    def race(error):
        def peer():
            raise error

        yield {"seconds": 0.25}
        yield from each_timed("peers", {"quick": lambda: None, "greedy": peer})

    def broken():
        raise ValueError("planted")

    cases = [
        Case("work", "first", broken),
        Case("work", "out of memory", lambda: race(MemoryError())),
        Case("work", "out of time", lambda: race(KeyboardInterrupt())),
        Case("work", "last", lambda: iter([{"seconds": 0.5}])),
    ]
    with pytest.raises(KeyboardInterrupt):
        logged(tmp_path / "timings", cases)
    lines = summary(logged(tmp_path / "timings", cases)).splitlines()
    assert all("250.00" in line and line.endswith("quick, greedy failed") for line in lines[1:3])
    assert "500.00" in lines[3]
    assert lines[-1] == "FAILED work first: ValueError: planted"


def test_a_part_goes_on_after_a_crash(tmp_path, monkeypatch):
    def crash():
        raise SystemExit

    path = tmp_path / "timings"
    cases = [Case("work", "first", crash), Case("work", "second", lambda: iter([{"seconds": 1}]))]

    def run(*_):
        try:
            return logged(path, cases) and "ok"
        except SystemExit:
            return "FAILED with status -11"

    path.touch()
    monkeypatch.setattr(command, "run", run)
    assert command.time_part("part", path, None, 60, 1) == "FAILED on 1 of its shapes"
    assert [record.get("seconds") for record in records.read(path)] == [None, 1]
    monkeypatch.setattr(command, "run", lambda *_: "FAILED at once")
    assert command.time_part("part", path, None, 60, 1) == "FAILED at once"


def test_only_a_library_that_is_not_installed_makes_tests_skip(tmp_path):
    (tmp_path / "test_top.py").write_text("import absent_library")
    (tmp_path / "test_inside.py").write_text(
        "def test_absent(): import absent_library.part\ndef test_broken(): import json.absent"
    )
    with (tmp_path / "log").open("w") as log:
        command.run([*command._PYTEST, str(tmp_path)], log, 60)
    assert "1 failed, 2 skipped" in (tmp_path / "log").read_text()


def test_without_cupy_there_is_a_message_and_no_traceback(tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('no CuPy here')")
    result = subprocess.run(
        [sys.executable, "-m", "bench.gpu", tmp_path],
        cwd=command.ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "pip install" in result.stdout
    assert "Traceback" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("code", "outcome"),
    [
        ("pass", "ok"),
        ("raise SystemExit(3)", "FAILED with status 3"),
        ("import time; time.sleep(60)", "STOPPED"),
    ],
)
def test_a_part_that_fails_or_hangs_is_reported(tmp_path, code, outcome):
    with (tmp_path / "log").open("w") as log:
        seconds = 0.1 if outcome == "STOPPED" else 60
        assert command.run([sys.executable, "-c", code], log, seconds).startswith(outcome)


def test_a_part_that_runs_out_of_time_may_still_report(tmp_path, monkeypatch):
    code = "import time\ntry: print('ready'); time.sleep(60)\nfinally: print('the failures')"
    wait, path = command.subprocess.Popen.wait, tmp_path / "log"

    def once_ready(process, timeout=None):
        while process.poll() is None and not path.read_text():
            time.sleep(0.01)
        return wait(process, timeout)

    monkeypatch.setattr(command.subprocess.Popen, "wait", once_ready)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with path.open("w") as log:
            assert command.run([sys.executable, "-c", code], log, 0.01).startswith("STOPPED")
    finally:
        signal.signal(signal.SIGINT, before)
    assert "the failures" in path.read_text()


def test_a_failure_is_logged_even_if_pytest_never_ends(tmp_path):
    cases = "import os\ndef test_wrong(): assert 6 * 7 == 43\ndef test_crash(): os._exit(1)\n"
    (tmp_path / "test_cases.py").write_text(cases)
    with (tmp_path / "log").open("w") as log:
        command.run([*command._PYTEST, "--disable-plugin-autoload", str(tmp_path)], log, 60)
    assert "assert (6 * 7) == 43" in (tmp_path / "log").read_text()


@pytest.mark.parametrize(("left", "expected"), [(500, 400), (125, 25), (50, 10), (-3, 0)])
def test_parts_share_the_time_that_is_left(left, expected):
    assert command.allowance(25, 100, left) == expected


def test_parts_that_all_hang_end_within_ten_minutes(tmp_path, monkeypatch):
    clock, limits = [0.0], []

    def hang(arguments, log, seconds):
        limits.append(seconds)
        clock[0] += seconds + command.PARTING_SECONDS
        return "ok" if "-c" in arguments else "STOPPED"

    monkeypatch.setattr(command, "run", hang)
    monkeypatch.setattr(command, "CHECKS", {"tests": command.CHECKS["tests"]})  # they run side by side
    monkeypatch.setattr(command, "time", SimpleNamespace(monotonic=lambda: clock[0]))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["bench.gpu", str(tmp_path)])
    assert command.main() == 1
    assert len(limits) == 1 + len(command.TIMING_SECONDS)  # the probe and the checks, but not tune
    assert min(limits) > 10
    assert clock[0] < 600
