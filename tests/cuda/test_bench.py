"""A rehearsal of the GPU benchmarks, so that time on a real card is not lost to a slip in them."""

import json
import signal
import sys
import time
from types import SimpleNamespace

import pytest

from bench.gpu import __main__ as command
from bench.gpu import peers
from bench.gpu.report import summary
from bench.gpu.timings import Bench
from tests.cuda.emulation import emulated_backend


@pytest.mark.cuda_emulated
def test_every_timed_part_reaches_the_table(monkeypatch):
    monkeypatch.setattr("bench.gpu.timings._MOST_REPEATS", 1)
    monkeypatch.setattr(peers, "find_spec", lambda name: None)
    monkeypatch.setattr(peers, "libraries", peers.libraries.__wrapped__)
    with emulated_backend() as backend:
        bench = Bench(backend, scale=5e-6)
        records = [
            *bench.ceilings(),
            *bench.headline(),
            *bench.passes((16,)),
            *bench.epochs((16,), (1, 32)),
            *bench.host(),
            *bench.lstsq(),
            *bench.tune([("gram", (16,), "widest_tiled_gram", (176, 0))], (16,)),
        ]
    table = summary(json.loads(json.dumps(records)))
    assert "failed" not in table
    for work in ("headline", "normal", "gradient", "epoch, batch 32", "from the host", "against lstsq"):
        assert f"{work}: mean" in table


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
    assert len(limits) == 8
    assert min(limits) > 10
    assert clock[0] < 600
