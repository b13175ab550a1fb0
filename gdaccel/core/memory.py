"""How much host memory a job may take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# Asking the system takes longer than a small fit.
_ALWAYS_FITS = 1 << 27
_OWN_CGROUPS, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By the controller that a line of _OWN_CGROUPS names, which is none in version 2: the files of the limit and
# of the usage, and the prefix of memory.stat's counts that include the groups below.
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_bytes() -> int:
    """The least of what the machine has free and what a container's or `ulimit`'s limits leave."""
    limited = [*_left_by_cgroups(), *_left_by_ulimit()] if psutil.LINUX else []
    return max(0, min([int(psutil.virtual_memory().available), *limited]))


def require_bytes(needed: int, purpose: str, remedy: str = "") -> None:
    """Raises MemoryError before anything is allocated, since running out may end the process instead."""
    if needed > _ALWAYS_FITS and needed > (available := available_bytes()):
        sizes = f"about {needed / 1e9:,.1f} GB, and {available / 1e9:,.1f} GB is free"
        raise MemoryError(f"{purpose} would need {sizes}{remedy}")


def _left_by_ulimit() -> Iterator[int]:
    process = psutil.Process()
    used = process.memory_info()
    for resource, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
        if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
            yield limit - taken


def _left_by_cgroups() -> Iterator[int]:
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controller, path = line.split(":", 2)
        if controller in _CGROUP_FILES:
            # Every group above this one limits it too. A container sees its own group as the root.
            own = Path(path.lstrip("/"))
            for group in (own, *own.parents):
                with suppress(OSError, ValueError):  # not visible from here, or a limit of "max"
                    yield _left_by(_CGROUP_ROOT / controller / group, *_CGROUP_FILES[controller])


def _left_by(group: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    left = int((group / limit_file).read_text()) - int((group / usage_file).read_text())
    # The usage counts cached files, which the kernel gives up on demand.
    with suppress(FileNotFoundError):
        counts = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
        left += sum(int(counts.get(f"{prefix}{state}_file", 0)) for state in ("active", "inactive"))
    return left
