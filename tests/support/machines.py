"""Invented machines, written as the folders that `--root` and `read_machine` take."""

from pathlib import Path

from servepin import CpuSet

GIB = 1 << 30


def write_files(root, files):
    for name, text in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    return Path(root)


def write_machine(
    root,
    *,
    nodes=1,
    cores=4,
    smt=1,
    l3_cores=None,
    nodes_per_socket=1,
    node_memory=16 * GIB,
    cpuset=None,
    mems=None,
    quota=None,
    memory_limit=None,
    mask=None,
    gpu_nodes=(),
):
    """`cores` is per node. Core n has CPUs n, n + all cores, ...; limits are cgroup v2's."""
    total = nodes * cores
    files = {"sys/devices/system/cpu/online": CpuSet(range(total * smt))}

    def group(core, size):
        first = core - core % size
        members = range(first, min(first + size, total))
        return CpuSet(member + thread * total for member in members for thread in range(smt))

    for cpu in range(total * smt):
        folder, core = f"sys/devices/system/cpu/cpu{cpu}", cpu % total
        files[f"{folder}/topology/core_cpus_list"] = group(core, 1)
        files[f"{folder}/topology/package_cpus_list"] = group(core, cores * nodes_per_socket)
        files[f"{folder}/cache/index3/level"] = 3
        files[f"{folder}/cache/index3/shared_cpu_list"] = group(core, l3_cores or cores)
    for node in range(nodes):
        folder = f"sys/devices/system/node/node{node}"
        files[f"{folder}/cpulist"] = group(node * cores, cores)
        files[f"{folder}/meminfo"] = f"Node {node} MemTotal: {node_memory // 1024} kB"
        files[f"{folder}/distance"] = " ".join("10" if n == node else "21" for n in range(nodes))
    for index, node in enumerate(gpu_nodes):
        folder = f"sys/bus/pci/devices/0000:{index + 1:02x}:00.0"
        files |= {f"{folder}/vendor": "0x10de", f"{folder}/class": "0x030200"}
        files[f"{folder}/numa_node"] = node
    limits = {
        "cpuset.cpus.effective": cpuset,
        "cpuset.mems.effective": mems,
        "cpu.max": quota and f"{int(quota * 100_000)} 100000",
        "memory.max": memory_limit,
    }
    files |= {f"sys/fs/cgroup/{name}": text for name, text in limits.items() if text is not None}
    files["proc/meminfo"] = f"MemTotal: {nodes * node_memory // 1024} kB"
    files["proc/self/cgroup"] = "0::/"
    files["proc/self/mountinfo"] = "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw"
    if mask is not None:
        files["proc/self/status"] = f"Cpus_allowed_list:\t{mask}"
    return write_files(root, files)
