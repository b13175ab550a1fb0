"""Runs the GPU tests, compute-sanitizer and the benchmarks in under ten minutes, from the repository's root.

Every part is a process with a time limit, so a fault or a hang loses that part alone.
"""

import argparse
import json
import os
import re
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO

from bench.gpu.report import summary

ROOT = Path(__file__).parents[2]
TOTAL_SECONDS = 570
PARTING_SECONDS = 5  # for an interrupted part to report
# Each part's share. It may also use what earlier parts left.
CHECK_SECONDS = 170  # the checks run side by side
TIMING_SECONDS = {
    "ceilings": 15,
    "headline": 40,
    "passes": 170,
    "epochs": 100,
    "host": 25,
    "lstsq": 30,
    "tune": 150,
}

_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
_JAX_CASES = [f"tests/test_{name}.py" for name in ("passes", "jax", "textbook", "accuracy")]
_SMALL_CASES = [
    "-m",
    "gpu",
    "tests/cuda/test_kernels.py",
    "tests/cuda/test_sweep.py",
    "-k",
    "formulas or each_form or panels",
]
_ENDING = re.compile(r"\d (passed|failed)|SUMMARY")


def _sanitized(tool: str) -> list[str]:
    # CuPy's probing of device attributes makes harmless failing calls.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no", "--print-limit", "20"]
    for kernel in sorted(ROOT.glob("gdaccel/backends/cupy/kernels/*.cu")):
        options += ["--kernel-name", f"kne={kernel.stem}"]  # not cuBLAS's, which are slow to check
    return [
        "compute-sanitizer",
        *options,
        sys.executable,
        "-m",
        "bench.gpu.unpooled",
        *_PYTEST[3:],
        *_SMALL_CASES,
    ]


CHECKS = {
    "tests": [*_PYTEST, "-m", "gpu", "-n", "6", "--continue-on-collection-errors"],
    "jax": [*_PYTEST, "-n", "6", "-k", "jax", *_JAX_CASES],
    "memcheck": _sanitized("memcheck"),
    "racecheck": _sanitized("racecheck"),
}


def run(command: list[str], log: IO[str], seconds: float) -> str:
    """Returns "ok", or what went wrong."""
    environment = {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
        "PYTHONUNBUFFERED": "1",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX takes three quarters of the card
    }
    try:
        process = subprocess.Popen(
            command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0
        )
    except FileNotFoundError:
        return f"FAILED: {command[0]} is not installed"
    try:
        return "ok" if process.wait(seconds) == 0 else f"FAILED with status {process.returncode}"
    except subprocess.TimeoutExpired:
        # pytest prints its failures only as it ends, so killing it at once would lose them all.
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.wait(PARTING_SECONDS)
        return f"STOPPED after {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError):  # its workers may outlive it, and would keep the card busy
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def allowance(own: float, later: float, left: float) -> float:
    """A part's time limit: what later parts do not need, and at least its share of what is left."""
    return max(left - later, left * own / (own + later), 0)


def check(name: str, folder: Path, seconds: float) -> str:
    path = folder / f"{name}.log"
    with path.open("w") as log:
        outcome = run(CHECKS[name], log, seconds)
    endings = [line for line in path.read_text().splitlines() if _ENDING.search(line)]
    return "; ".join([outcome, *(line.strip("= ") for line in endings[-2:])])


def main() -> int:
    parts = [*CHECKS, *TIMING_SECONDS]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTDIR", help="receives the logs and timings.jsonl")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts[:-1], help="default: all but tune")
    arguments = parser.parse_args()

    # A shell's background job ignores interrupts, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    deadline = time.monotonic() + TOTAL_SECONDS
    waiting = {name: seconds for name, seconds in TIMING_SECONDS.items() if name in arguments.only}

    def limit(own: float) -> float:
        return allowance(own, sum(waiting.values()), deadline - time.monotonic())

    # Without this, the tests would all skip and seem to pass.
    probe = "import gdaccel; print(gdaccel.get_backend('cupy').describe())"
    if run([sys.executable, "-c", probe], sys.stdout, 90) != "ok":
        return 1

    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    checks = [name for name in CHECKS if name in arguments.only]
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        outcomes = dict(
            zip(checks, pool.map(lambda name: check(name, folder, limit(CHECK_SECONDS)), checks), strict=True)
        )
    timings = folder / "timings.jsonl"
    timings.write_text("")
    with (folder / "timings.log").open("w") as log:
        for name in list(waiting):
            command = [sys.executable, "-m", "bench.gpu.timings", name, str(timings)]
            outcomes[name] = run(command, log, limit(waiting.pop(name)))

    print(summary([json.loads(line) for line in timings.read_text().splitlines()]))
    for name, outcome in outcomes.items():
        print(f"{name:10}{outcome}")
    return 0 if all(outcome.startswith("ok") for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
