"""Limits from cgroup v1, v2 and both, as hosts and containers see them."""

import pytest

from servepin import read_machine
from tests.support.machines import write_files, write_machine

V2 = "30 20 0:26 {} /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
NONE = ("0-7", "0-1", None, None)


def v1(root="/"):
    return "\n".join(
        f"31 20 0:27 {root} /cg/{name} rw - cgroup cgroup rw,{name}"
        for name in ("cpuset", "cpu,cpuacct", "memory")
    )


def in_v1(path):
    return f"5:memory:{path}\n4:cpu,cpuacct:{path}\n3:cpuset:{path}"


def v1_quota(folder, time, period=100000):
    folder = f"cg/cpu,cpuacct/{folder}"
    return {f"{folder}/cpu.cfs_quota_us": time, f"{folder}/cpu.cfs_period_us": period}


VIEWS = {  # mountinfo, cgroup, other files; then CPUs, nodes, quota and memory limit
    "v2": (
        V2.format("/"),
        "0::/a/b",
        {
            "cg/a/b/cpuset.cpus": "",
            "cg/a/b/cpuset.cpus.effective": "2-5",
            "cg/a/b/cpuset.mems.effective": "1",
            "cg/a/b/cpu.max": "150000 100000",
            "cg/a/b/memory.max": 4096,
        },
        ("2-5", "1", 1.5, 4096),
    ),
    "v2, limits on ancestors": (
        V2.format("/"),
        "0::/a/b/c",
        {
            "cg/cpuset.cpus.effective": "0-7",
            "cg/a/cpuset.cpus.effective": "4-7",
            "cg/a/cpu.max": "100000 50000",
            "cg/a/b/cpu.max": "max 100000",
            "cg/a/b/c/cpu.max": "600000 100000",
            "cg/a/b/memory.max": 4096,
            "cg/a/b/c/memory.max": "max",
        },
        ("4-7", "0-1", 2, 4096),
    ),
    "v2, in a cgroup namespace": (
        V2.format("/"),
        "0::/",
        {"cg/cpu.max": "50000 100000"},
        ("0-7", "0-1", 0.5, None),
    ),
    "v2, a subtree mounted": (
        V2.format("/a/b"),
        "0::/a/b/c",
        {"cg/c/cpu.max": "300000 100000", "cg/a/b/c/cpu.max": "100000 100000"},
        ("0-7", "0-1", 3, None),
    ),
    "v2, another group's subtree": (V2.format("/a/b"), "0::/a/bc", {"cg/cpu.max": "1 1"}, NONE),
    "v2, a mount from outside": (V2.format("/../.."), "0::/", {"cg/cpu.max": "1 1"}, NONE),
    "v2, odd characters": (
        V2.format("/").replace("/cg", r"/c\040g"),
        "0::/pod:a b",
        {"c g/pod:a b/cpu.max": "200000 100000"},
        ("0-7", "0-1", 2, None),
    ),
    "v1": (
        v1(),
        in_v1("/a/b"),
        {
            "cg/cpuset/a/b/cpuset.cpus": "0-7",
            "cg/cpuset/a/b/cpuset.effective_cpus": "1-2",
            "cg/cpuset/a/b/cpuset.mems": "0",
            **v1_quota("a/b", -1),
            **v1_quota("a", 125000, 50000),
            "cg/memory/a/b/memory.limit_in_bytes": 9223372036854771712,
            "cg/memory/a/memory.limit_in_bytes": 8192,
        },
        ("1-2", "0", 2.5, 8192),
    ),
    "v1, no limits": (
        v1(),
        in_v1("/"),
        {**v1_quota("", -1), "cg/memory/memory.limit_in_bytes": 9223372036854771712},
        NONE,
    ),
    "v1, in Docker": (
        v1("/docker/abc"),
        in_v1("/docker/abc"),
        {"cg/cpuset/cpuset.cpus": "6-7", **v1_quota("", 100000)},
        ("6-7", "0-1", 1, None),
    ),
    "hybrid": (
        f"{V2.format('/').replace('/cg', '/cg/unified')}\n{v1()}",
        f"{in_v1('/a')}\n0::/other",
        {"cg/cpuset/a/cpuset.cpus": "3", **v1_quota("a", 50000), "cg/unified/a/cpu.max": "1 9"},
        ("3", "0-1", 0.5, None),
    ),
    "hybrid, cpu in v2 and cpuacct in v1": (
        f"{V2.format('/')}\n31 20 0:27 / /acct rw - cgroup cgroup rw,cpuacct",
        "2:cpuacct:/a\n0::/b",
        {"acct/a/cpu.cfs_quota_us": 100000, "cg/b/cpu.max": "400000 100000"},
        ("0-7", "0-1", 4, None),
    ),
    "no mountinfo": (
        "",
        "",
        {
            "proc/mounts": "none /dev/cpuset cpuset rw 0 0",
            "proc/self/cpuset": "/job",
            "dev/cpuset/job/cpus": "4-5",
            "dev/cpuset/job/mems": "1",
        },
        ("4-5", "1", None, None),
    ),
    "a mask within the cpuset": (
        V2.format("/"),
        "0::/",
        {"cg/cpuset.cpus.effective": "2-5", "proc/self/status": "Cpus_allowed_list:\t0-3"},
        ("2-3", "0-1", None, None),
    ),
}


@pytest.mark.parametrize(("mounts", "groups", "files", "expected"), VIEWS.values(), ids=VIEWS)
def test_limits(tmp_path, mounts, groups, files, expected):
    write_machine(tmp_path, nodes=2)
    write_files(tmp_path, {"proc/self/mountinfo": mounts, "proc/self/cgroup": groups, **files})
    limits = read_machine(tmp_path).limits
    assert (str(limits.cpus), str(limits.nodes), limits.quota, limits.memory_limit) == expected


@pytest.mark.parametrize(("cpuset", "shared_host"), [(None, True), ("0-3", True), ("0-1", False)])
def test_a_pod_shares_its_host_unless_it_has_a_cpuset(tmp_path, cpuset, shared_host):
    write_machine(tmp_path, cpuset=cpuset)
    write_files(tmp_path, {"proc/self/cgroup": "0::/kubepods.slice/pod1"})
    assert read_machine(tmp_path).limits.shared_host == shared_host


def test_a_snapshot_takes_nothing_from_the_pod_that_reads_it(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "set")
    assert not read_machine(write_machine(tmp_path)).limits.shared_host
