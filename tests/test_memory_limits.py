"""A job that cannot fit within a container's or `ulimit`'s memory limit is refused before it starts."""

import numpy as np
import psutil
import pytest

import gdaccel as gd
from gdaccel.core import memory

pytestmark = pytest.mark.skipif(not psutil.LINUX, reason="these limits are Linux's")
MB = 10**6


def assert_refused(free):
    X = np.broadcast_to(np.arange(5001.0)[:, None], (5001, 5000))
    with pytest.raises(MemoryError, match=f"would need .* {free} GB is free"):
        gd.solve(X, X[:, 0], "normal")


@pytest.mark.parametrize(("name", "usage"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_ulimit(name, usage):
    process, resource = psutil.Process(), getattr(psutil, name)
    before = process.rlimit(resource)
    process.rlimit(resource, (getattr(process.memory_info(), usage) + 340 * MB, before[1]))
    try:
        assert_refused(r"0\.[0-3]")
    finally:
        process.rlimit(resource, before)


def version_1(limit):
    return {
        "memory.limit_in_bytes": limit or 2**63 - 4096,
        "memory.usage_in_bytes": 900 * MB,
        "memory.stat": f"inactive_file 0\ntotal_inactive_file {150 * MB}\ntotal_active_file {50 * MB}",
    }


def version_2(limit):
    return {
        "memory.max": limit or "max",
        "memory.current": 900 * MB,
        "memory.stat": f"file {600 * MB}\nshmem {400 * MB}\ninactive_file {150 * MB}\nactive_file {50 * MB}",
    }


@pytest.mark.parametrize(
    ("membership", "groups"),
    [
        ("0::/", {"": version_2(1000 * MB)}),
        ("0::/job/step", {"job": version_2(1000 * MB), "job/step": version_2(None)}),
        ("5:cpu,cpuacct:/docker/1\n4:memory:/docker/1\n0::/", {"memory": version_1(1000 * MB)}),
        ("4:memory:/job", {"memory": version_1(None), "memory/job": version_1(1000 * MB)}),
    ],
)
def test_cgroups(tmp_path, monkeypatch, membership, groups):
    for group, files in groups.items():
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (tmp_path / group / name).write_text(f"{content}\n")
    (tmp_path / "cgroup").write_text(f"{membership}\n")
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_CGROUP_ROOT", tmp_path)
    assert memory.available_bytes() == 300 * MB
    assert_refused(r"0\.3")
