"""`gdaccel info`"""

import platform
import re
import subprocess
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

import gdaccel as gd
from gdaccel.backends import BACKEND_NAMES
from gdaccel.cli.output import print_table

_CARD_QUERY = ["nvidia-smi", "--query-gpu=name,memory.total,driver_version", "--format=csv,noheader"]
_QUERY_SECONDS = 10


def info() -> None:
    """Show the backends, their devices and versions, and why any is missing."""
    print(f"{_versions()}\n")
    print_table(["backend", "available", "details"], map(_status, BACKEND_NAMES), labels=3)


def describe_machine() -> dict[str, str]:
    """What a bug report should say of the hardware and the software."""
    memory = psutil.virtual_memory().total / 2**30
    cards, driver = _cards_and_driver()
    return {
        "Processor": f"{_processor()}; {psutil.cpu_count()} logical cores, {memory:,.0f} GiB",
        "Card": cards,
        "Driver": driver,
        "System": platform.platform(),
        "Versions": _versions(),
        **{f"Backend {name}": details for name, _, details in map(_status, BACKEND_NAMES)},
    }


def _versions() -> str:
    libraries = ", ".join(f"{name} {version(name)}" for name in ("SciPy", "Numba"))
    python = f"Python {platform.python_version()} ({platform.machine()})"
    return f"gdaccel {gd.__version__} on {python}; {libraries}"


def _status(name: str) -> tuple[str, str, str]:
    try:
        return name, "yes", gd.get_backend(name).describe()
    except gd.BackendUnavailableError as error:
        return name, "no", str(error)


def _processor() -> str:
    # On Linux, `platform` gives only the architecture.
    with suppress(OSError):
        if name := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return name[1]
    return platform.processor() or platform.machine()


def _cards_and_driver() -> tuple[str, str]:
    """From nvidia-smi, which answers even where CuPy cannot run, and from CuPy."""
    cards: list[str] = []
    driver: list[str] = []
    with suppress(OSError, subprocess.SubprocessError):
        query = subprocess.run(
            _CARD_QUERY, capture_output=True, text=True, check=True, timeout=_QUERY_SECONDS
        )
        for line in query.stdout.splitlines():
            card, _, release = line.rpartition(", ")
            cards, driver = [*cards, card], [release]
    with suppress(gd.BackendUnavailableError):
        backend: Any = gd.get_backend("cupy")
        major, minor = divmod(backend.xp.cuda.runtime.driverGetVersion() // 10, 100)
        cards, driver = cards or [backend.card.name], [*driver, f"CUDA {major}.{minor}"]
    return "; ".join(cards) or "no NVIDIA card found", ", ".join(driver) or "none found"
