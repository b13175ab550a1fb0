"""Peak memory of `gdaccel fit` as files grow, and a fit of more data than a cap allows. Linux only.

python -m bench.files_memory
"""

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from multiprocessing import get_context
from pathlib import Path

from bench.file_data import check_theta, write_table

QUICK = os.environ.get("GDACCEL_BENCH_QUICK") == "1"
FEATURES = 8
SMALL, LARGE = (200_000, 1_000_000) if QUICK else (2_000_000, 20_000_000)
CAP_BYTES = 1 << 30
COPIES = 5


def write(path, rows):
    """In another process: a child inherits its parent's peak."""
    writer = get_context("spawn").Process(target=write_table, args=(path, rows, FEATURES))
    writer.start()
    writer.join()
    return path


def copies(path, count):
    """Hard links: they take no space, and a scan reads a file that is named twice only once."""
    links = [path.with_stem(f"{path.stem}-{number}") for number in range(count)]
    for link in links:
        link.hardlink_to(path)
    return links


def measure(paths, rows, solver="normal", cap=None):
    """The peak resident size in MB. Copies of one file add no information, so θ is checked as for one."""
    command = [sys.executable, "-m", "gdaccel", "fit", *paths, "--target", "y", "--solver", solver, "--json"]
    limit = cap and (lambda: resource.setrlimit(resource.RLIMIT_DATA, (cap, cap)))
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, preexec_fn=limit) as child:
        report = json.load(child.stdout)
        usage = os.wait4(child.pid, 0)[2]
    assert report["rows"] == rows * len(paths)
    check_theta([report["intercept"], *report["coef"].values()], rows if solver == "normal" else 5000)
    peak, size = usage.ru_maxrss * 1024 / 1e6, sum(path.stat().st_size for path in paths) / 1e6
    print(
        f"{paths[0].suffix[1:]:8} {solver:7} {report['rows']:>12,} rows {size:7,.0f} MB on disk "
        f"{peak:5,.0f} MB peak {time.perf_counter() - start:5.1f} s" + " under the cap" * bool(cap)
    )
    return peak


def growth(small, larger, rows_each, solver):
    # The first run may compile kernels, which takes memory of its own.
    first = min(measure([small], SMALL, solver) for _ in range(2))
    return measure(larger, rows_each, solver) / first


def main():
    with tempfile.TemporaryDirectory() as folder:
        small, large = (write(Path(folder, f"{rows}.parquet"), rows) for rows in (SMALL, LARGE))
        ratios = [growth(small, [large], LARGE, solver) for solver in ("normal", "sgd")]
        measure(links := copies(large, COPIES), LARGE, cap=CAP_BYTES)
        for path in [large, *links]:
            path.unlink()
        text = write(Path(folder, "rows.csv"), SMALL)
        ratios.append(growth(text, copies(text, LARGE // SMALL), SMALL, "normal"))
    print(f"largest ratio of peaks: {max(ratios):.2f}")
    assert QUICK or max(ratios) < 1.5


if __name__ == "__main__":
    main()
