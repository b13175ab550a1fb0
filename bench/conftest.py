import os
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pytest
from threadpoolctl import threadpool_info

from bench.harness import product_rate, read_bandwidth
from gdaccel.backends.threads import thread_limit

# JAX would otherwise reserve most of a GPU, and starve CuPy.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def pytest_collection_modifyitems(items):
    # scikit-learn warns of float32 columns in their own units. Every answer is checked anyway.
    for item in items:
        if Path(__file__).parent in item.path.parents:
            item.add_marker(pytest.mark.filterwarnings("ignore::scipy.linalg.LinAlgWarning"))


def pytest_benchmark_update_machine_info(config, machine_info):
    versions = {}
    for name in (
        "numpy",
        "numba",
        "jax",
        "scikit-learn",
        "scikit-learn-intelex",
        "polars-ds",
        "celer",
        "skglm",
    ):
        try:
            versions[name] = version(name)
        except PackageNotFoundError:
            continue
    machine_info["gdaccel"] = {
        "threads": thread_limit(),
        "bandwidth": read_bandwidth(),
        "flops": {dtype: product_rate(dtype) for dtype in ("float64", "float32")},
        "blas": sorted({each["architecture"] for each in threadpool_info() if each.get("architecture")}),
        "versions": versions,
    }
