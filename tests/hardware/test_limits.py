"""Detection on a 64-core, 256 GiB host whose /proc and /sys are folders made here."""

import os
from types import SimpleNamespace

import psutil
import pytest

from sparkfit.base.units import GIB
from sparkfit.hardware.detect import detect

V2 = "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw\n"
V1 = (
    "31 23 0:27 /docker/ab /cg/cpu,cpuacct ro - cgroup cgroup rw,cpu,cpuacct\n"
    "32 23 0:28 /docker/ab /cg/my\\040memory ro - cgroup cgroup rw,memory\n"
)
IN_V1 = "5:memory:/docker/ab\n4:cpu,cpuacct:/docker/ab\n3:cpuset:/\n0::/\n"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    def detected(files=(), mounts=V2, groups="0::/a/b\n", affinity=64, **environ):
        host = SimpleNamespace(total=256 * GIB, available=200 * GIB)
        monkeypatch.setattr(psutil, "virtual_memory", lambda: host)
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(affinity), raising=False)
        tree = {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups}
        for name, text in (tree | {f"cg/{k}": v for k, v in dict(files).items()}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        node = detect(environ, tmp_path).nodes[0]
        memory = node.memory_bytes / GIB, node.available_bytes / GIB, node.memory_bound_by
        return (node.cores, node.cores_bound_by), memory

    return detected


def test_unlimited_groups_leave_the_host(limits):
    files = {"a/b/cpu.max": "max 100000", "a/b/memory.max": "max"}
    assert limits(files) == ((64, "host"), (256, 200, "host"))


def test_affinity(limits):
    assert limits(affinity=6)[0] == (6, "affinity")


def test_an_ancestor_binds_in_v2_and_page_cache_is_available(limits):
    files = {
        "a/b/cpu.max": "800000 100000",
        "a/cpu.max": "250000 100000",
        "a/b/memory.max": 32 * GIB,
        "a/memory.high": 16 * GIB,
        "a/memory.current": 10 * GIB,
        "a/memory.stat": f"anon 5\nactive_file {GIB}\ninactive_file {5 * GIB}",
    }
    assert limits(files) == ((2, "cgroup"), (16, 12, "cgroup"))


def test_v1_in_a_container(limits):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": 50000,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "my memory/memory.limit_in_bytes": 8 * GIB,
        "my memory/memory.usage_in_bytes": GIB,
    }
    assert limits(files, V1 + V2, IN_V1) == ((1, "cgroup"), (8, 7, "cgroup"))


def test_v1_without_limits(limits):
    files = {
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "my memory/memory.limit_in_bytes": 9223372036854771712,
    }
    assert limits(files, V1, IN_V1) == ((64, "host"), (256, 200, "host"))


@pytest.mark.parametrize(
    ("environ", "cores", "gibibytes"),
    [
        ({"CPUS_ON_NODE": "8", "MEM_PER_NODE": "32768"}, 8, 32),
        ({"JOB_CPUS_PER_NODE": "12(x2),36", "MEM_PER_CPU": "2048"}, 12, 24),
        ({"CPUS_PER_TASK": "4", "MEM_PER_GPU": "10240", "GPUS_ON_NODE": "2"}, 4, 20),
    ],
)
def test_slurm(limits, environ, cores, gibibytes):
    found = limits(**{f"SLURM_{name}": value for name, value in environ.items()})
    assert found == ((cores, "Slurm"), (gibibytes, gibibytes, "Slurm"))


def test_slurm_values_that_are_no_limit(limits):
    found = limits(SLURM_MEM_PER_NODE="0", SLURM_CPUS_ON_NODE="many")
    assert found == ((64, "host"), (256, 200, "host"))
