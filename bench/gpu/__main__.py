"""Runs the GPU tests, compute-sanitizer and the benchmarks in under ten minutes, from the repository's root.

Every part is a process with a time limit, so a fault or a hang loses that part alone.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import IO

from bench.gpu import records
from bench.gpu.report import summary

ROOT = Path(__file__).parents[2]
TOTAL_SECONDS = 570
PARTING_SECONDS = 5  # for an interrupted part to report
# Each part's share. It may also use what earlier parts left.
CHECK_SECONDS = 150  # the checks run side by side
TIMING_SECONDS = {
    "ceilings": 20,
    "headline": 35,
    "defaults": 35,
    "routes": 35,
    "conditions": 30,
    "jax_backend": 45,
    "epochs": 65,
    "host": 20,
    "lstsq": 20,
    "passes": 115,
    "tune": 150,
}

_PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", "-pbench.gpu.plugin"]
_WORKERS = ["-n", str(min(6, os.cpu_count() or 1))] if find_spec("xdist") else []
# Without this, the tests would all skip and seem to pass.
_PROBE = """
try:
    import gdaccel
    print(gdaccel.get_backend("cupy").describe())
except Exception as error:
    raise SystemExit(f"These benchmarks need gdaccel's dependencies, CuPy and a CUDA device: {error}")
"""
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
    "tests": [*_PYTEST, "-m", "gpu", *_WORKERS, "--continue-on-collection-errors"],
    "jax": [*_PYTEST, *_WORKERS, "-k", "jax", *_JAX_CASES],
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
    process = subprocess.Popen(command, cwd=ROOT, env=environment, stdout=log, stderr=log, process_group=0)
    try:
        return "ok" if process.wait(seconds) == 0 else f"FAILED with status {process.returncode}"
    except subprocess.TimeoutExpired:
        # An interrupt lets pytest and the sanitizer print their totals.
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


def time_part(name: str, timings: Path, log: IO[str], seconds: float, scale: float) -> str:
    """After a crash or a hang, a new process goes on with the part's next case."""
    command = [sys.executable, "-m", "bench.gpu.timings", name, str(timings), str(scale)]
    end, begun, outcome = time.monotonic() + seconds, -1, "FAILED"
    while outcome.startswith("FAILED") and begun < (begun := len(records.read(timings))):
        outcome = run(command, log, max(0, end - time.monotonic()))
    failed = sum(record["part"] == name and bool(record["failure"]) for record in records.read(timings))
    return f"FAILED on {failed} of its shapes" if failed and outcome == "ok" else outcome


def missing_for(name: str) -> str | None:
    """What this part needs and the machine lacks."""
    if name in ("memcheck", "racecheck") and not shutil.which("compute-sanitizer"):
        return "compute-sanitizer"
    return "JAX" if name.startswith("jax") and not find_spec("jax") else None


def main() -> int:
    parts = [*CHECKS, *TIMING_SECONDS]
    parser = argparse.ArgumentParser(prog="python -m bench.gpu", description=__doc__)
    parser.add_argument("folder", type=Path, metavar="OUTDIR", help="receives the logs and timings.jsonl")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts[:-1], help="default: all but tune")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the row counts; 1 needs 16 GB")
    arguments = parser.parse_args()

    # A shell's background job ignores interrupts, and its children would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    deadline = time.monotonic() + TOTAL_SECONDS
    skipped = {name: f"skipped: needs {need}" for name in arguments.only if (need := missing_for(name))}
    chosen = [name for name in arguments.only if name not in skipped]
    waiting = {name: seconds for name, seconds in TIMING_SECONDS.items() if name in chosen}

    def limit(own: float) -> float:
        return allowance(own, sum(waiting.values()), deadline - time.monotonic())

    if run([sys.executable, "-c", _PROBE], sys.stdout, 90) != "ok":
        return 1

    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    checks = [name for name in CHECKS if name in chosen]
    with ThreadPoolExecutor(len(CHECKS)) as pool:
        outcomes = dict(
            zip(checks, pool.map(lambda name: check(name, folder, limit(CHECK_SECONDS)), checks), strict=True)
        )
    timings = folder / "timings.jsonl"
    timings.write_text("")
    with (folder / "timings.log").open("w") as log:
        for name in list(waiting):
            outcomes[name] = time_part(name, timings, log, limit(waiting.pop(name)), arguments.scale)

    print(summary(records.read(timings)))
    for name, outcome in (outcomes | skipped).items():
        print(f"{name:12}{outcome}")
    return 0 if all(outcome.startswith("ok") for outcome in outcomes.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
