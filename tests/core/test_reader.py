"""Reading cores, caches, nodes, kinds and GPUs from sysfs."""

import json
import os
import shutil

import pytest

from servepin import CpuSet, ServepinError, gpu_node, read_machine
from tests.support.machines import write_files, write_machine

CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"


@pytest.mark.slow
def test_the_shared_snapshots_read_as_hwloc_reads_them(shared):
    oracles = sorted(shared.glob("machines/*.json"))
    assert len(oracles) >= 22
    for path in oracles:
        expected = json.loads(path.read_text())
        read = read_machine(path.with_suffix(".tar.gz")).as_json()
        assert {name: read[name] for name in expected} == expected, path.name
        assert (read["quota"], read["memory_limit"]) == (None, None), path.name


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("20em64t-hybrid-1p6c2t+2ca4co1t", ["0-11", "12-19"]),
        ("nvidia-dgx-gb10", ["5-9,15-19", "0-4,10-14"]),
        ("32intel64-2p8co2t+8ve", ["0-31"]),
    ],
)
def test_kinds_of_real_machines(shared, name, kinds):
    read = read_machine(shared / "machines" / f"{name}.tar.gz").as_json()
    assert [str(CpuSet(kind)) for kind in read["kinds"]] == kinds


def test_the_live_machine_agrees_with_the_kernel():
    assert set(read_machine().limits.cpus) == os.sched_getaffinity(0)


def test_a_plain_machine(tmp_path):
    read = read_machine(write_machine(tmp_path, nodes=2, cores=2, smt=2, l3_cores=1)).as_json()
    assert read["cores"] == read["l3"] == [[0, 4], [1, 5], [2, 6], [3, 7]]
    assert read["packages"] == list(read["nodes"].values()) == [[0, 1, 4, 5], [2, 3, 6, 7]]


def test_an_old_kernel_with_masks_and_no_nodes(tmp_path):
    files = {f"{CPU}/cpu{cpu}/topology/thread_siblings": "0,00000005" for cpu in (0, 2)}
    files |= {f"{CPU}/cpu1/topology/thread_siblings": "a\n\0", f"{CPU}/cpu3/online": 0}
    read = read_machine(write_files(tmp_path, files)).as_json()
    assert (read["cores"], read["nodes"], read["l3"]) == ([[0, 2], [1]], {"0": [0, 1, 2]}, [])


def test_offline_cpus_are_in_no_set(tmp_path):
    write_machine(tmp_path, nodes=2, cores=2, cpuset="0-2")
    read = read_machine(write_files(tmp_path, {f"{CPU}/online": "1-3"})).as_json()
    assert (read["allowed_cpus"], read["nodes"]) == ([1, 2], {"0": [1], "1": [2, 3]})


def test_sparse_nodes_take_distances_in_order_and_overlapping_ones_are_merged(tmp_path):
    write_machine(tmp_path, nodes=3, cores=1)
    shutil.move(tmp_path / NODE / "node2", tmp_path / NODE / "node33")
    write_files(tmp_path, {f"{NODE}/node1/cpulist": 0, f"{NODE}/node0/distance": "10 20 30"})
    nodes = read_machine(tmp_path).topology.nodes
    assert (list(nodes), nodes[0].distances[33]) == ([0, 33], 30)


def test_nodes_that_list_the_same_cpus_keep_their_memory(tmp_path):
    write_machine(tmp_path, nodes=4, cores=1, node_memory=2 << 30)
    lists = {f"{NODE}/node{node}/cpulist": "0-1" if node < 3 else "2-3" for node in range(4)}
    nodes = read_machine(write_files(tmp_path, lists)).topology.nodes
    assert {number: node.memory for number, node in nodes.items()} == {0: 6 << 30, 3: 2 << 30}


@pytest.mark.parametrize(
    ("name", "values", "kinds"),
    [
        ("cpu_capacity", [718, 1024, 731, 997], [[1, 3], [0, 2]]),
        ("cpufreq/cpuinfo_max_freq", [5200000, 5000000, 3900000, 3900000], [[0, 1], [2, 3]]),
        ("cpufreq/cpuinfo_max_freq", [5200000, 5000000, 4900000, 4900000], [[0, 1, 2, 3]]),
        ("cpufreq/base_frequency", [5200000, "<unknown>", 1, 1], [[0, 1, 2, 3]]),
    ],
)
def test_kinds_split_only_at_wide_gaps(tmp_path, name, values, kinds):
    files = {f"{CPU}/cpu{cpu}/{name}": value for cpu, value in enumerate(values)}
    assert read_machine(write_files(write_machine(tmp_path), files)).as_json()["kinds"] == kinds


def test_intel_lists_its_kinds(tmp_path):
    files = {"sys/devices/cpu_core/cpus": "2-3", "sys/devices/cpu_atom/cpus": "0-1"}
    machine = read_machine(write_files(write_machine(tmp_path), files))
    assert machine.as_json()["kinds"] == [[2, 3], [0, 1]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (f"{CPU}/online", "0-99999999999"),
        (f"{CPU}/cpu0/topology/core_cpus_list", "3-1"),
        (f"{NODE}/node0/distance", "near"),
        (f"{NODE}/node0/meminfo", "Node 0 MemTotal:"),
        ("sys/fs/cgroup/cpu.max", "100000 0"),
        ("sys/fs/cgroup/memory.max", "2G"),
    ],
)
def test_a_malformed_file_is_named(tmp_path, name, text):
    write_files(write_machine(tmp_path), {name: text})
    with pytest.raises(ServepinError, match=name):
        read_machine(tmp_path)


IN_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}


@pytest.mark.parametrize(
    ("wanted", "environ", "node"),
    [
        ("0000:02:00.0", {}, 0),
        ("00000000:01:00.0", {}, 1),
        ("02:00.0", {}, 0),
        ("0000:09:00.0", {}, None),
        ("GPU-beef", {}, 0),
        ("GPU-0000", {}, None),
        ("0", {}, None),
        ("0", IN_ORDER, 1),
        ("7", IN_ORDER, None),
        ("0", {**IN_ORDER, "CUDA_VISIBLE_DEVICES": "1,0"}, 0),
        ("0", {**IN_ORDER, "CUDA_VISIBLE_DEVICES": ""}, None),
        ("0", {"CUDA_VISIBLE_DEVICES": "GPU-beef"}, 0),
        ("0", {"NVIDIA_VISIBLE_DEVICES": "GPU-beef-1"}, 0),
        ("0", {**IN_ORDER, "NVIDIA_VISIBLE_DEVICES": "1"}, None),
        ("0", {**IN_ORDER, "SLURM_JOB_ID": "7"}, None),
    ],
)
def test_a_gpu_has_a_node_only_when_that_is_certain(tmp_path, wanted, environ, node):
    console = "sys/bus/pci/devices/0000:00:02.0"
    files = {f"{console}/vendor": "0x1a03", f"{console}/class": "0x030000"}
    files["proc/driver/nvidia/gpus/0000:02:00.0/information"] = "GPU UUID: \t GPU-beef-1"
    machine = read_machine(write_files(write_machine(tmp_path, nodes=2, gpu_nodes=[1, 0]), files))
    assert gpu_node(machine.gpus, wanted, environ) == node
