"""What a process has loaded, where its memory is, and which GPUs it has open."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from ..._base.cpuset import CpuSet
from ..._system.machine.gpus import gpu_node
from ..._system.machine.model import Gpu
from ..._system.machine.sysroot import Sysroot, field


def libraries(maps: Iterable[str]) -> frozenset[str]:
    """The paths of the shared objects in /proc/PID/maps."""
    paths = (line.split(None, 5)[-1] for line in maps if ".so" in line)
    return frozenset(path.rstrip("\n").removesuffix(" (deleted)") for path in paths)


def memory_by_node(numa_maps: Iterable[str]) -> dict[int, int]:
    """Anonymous bytes only: a file's pages are shared, and lie where they were first read."""
    sizes: Counter[int] = Counter()
    for line in numa_maps:
        if " anon=" in line and (page := re.search(r" kernelpagesize_kB=(\d+)", line)):
            for node, pages in re.findall(r" N(\d+)=(\d+)", line):
                sizes[int(node)] += int(pages) * int(page[1]) * 1024
    return dict(sizes)


def gpu_nodes(
    root: Sysroot, gpus: Sequence[Gpu], open_files: Iterable[str], environ: Mapping[str, str]
) -> CpuSet:
    """The nodes of the GPUs that a process may be using; none if one of them is unknown."""
    minors = {m[1] for path in open_files if (m := re.fullmatch(r"/dev/nvidia(\d+)", path))}
    if not minors:
        return CpuSet()
    # CUDA may open cards that it is told not to use.
    visible = environ.get("CUDA_VISIBLE_DEVICES", "")
    if visible and "," not in visible and (node := gpu_node(gpus, "0", environ)) is not None:
        return CpuSet([node])
    nodes = {gpu.node for gpu in [gpu for gpu in gpus if _minor(root, gpu) in minors] or gpus}
    return CpuSet() if None in nodes else CpuSet(node for node in nodes if node is not None)


def _minor(root: Sysroot, gpu: Gpu) -> str | None:
    return field(root.read(f"proc/driver/nvidia/gpus/{gpu.address}/information"), "Device Minor")
