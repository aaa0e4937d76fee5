"""Finding NVIDIA GPUs, and the node that one of them sits on."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from .model import Gpu, Topology
from .sysroot import Sysroot, field

PCI = "sys/bus/pci/devices"


def read_gpus(root: Sysroot, topology: Topology) -> tuple[Gpu, ...]:
    gpus = []
    for address in root.names(PCI):
        folder = f"{PCI}/{address}"
        if root.read(f"{folder}/vendor") != "0x10de":
            continue
        if not (root.read(f"{folder}/class") or "").startswith(("0x0300", "0x0302")):
            continue
        node = root.parsed(f"{folder}/numa_node", int)
        if node not in topology.nodes:
            local = root.cpus(folder, ("local_cpulist",), ("local_cpus",))
            nodes = topology.nodes_of(local or topology.online)
            node = nodes.first if len(nodes) == 1 else None
        uuid = field(root.read(f"proc/driver/nvidia/gpus/{address}/information"), "GPU UUID")
        gpus.append(Gpu(address, node, uuid))
    return tuple(sorted(gpus, key=lambda gpu: _pci_numbers(gpu.address)))


def gpu_node(gpus: Sequence[Gpu], wanted: str, environ: Mapping[str, str]) -> int | None:
    """The node of the GPU with this PCI address, UUID or CUDA index; None when unsure."""
    nodes = {gpu.node for gpu in _candidates(gpus, wanted, environ)}
    return nodes.pop() if len(nodes) == 1 else None


def _candidates(gpus: Sequence[Gpu], wanted: str, environ: Mapping[str, str]) -> Sequence[Gpu]:
    if ":" in wanted:
        numbers = _pci_numbers(wanted if wanted.count(":") > 1 else f"0:{wanted}")
        return [gpu for gpu in gpus if _pci_numbers(gpu.address) == numbers]
    if wanted.isdigit() and "CUDA_VISIBLE_DEVICES" in environ:
        wanted = _nth(environ["CUDA_VISIBLE_DEVICES"].split(","), wanted)
    # A container numbers only its own GPUs, while sysfs shows all of the host's.
    given = environ.get("NVIDIA_VISIBLE_DEVICES", "all")
    if wanted.isdigit() and given != "all":
        wanted = given if "," not in given and wanted == "0" and not given.isdigit() else "?"
    # So may a Slurm job.
    in_pci_order = environ.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID"
    if wanted.isdigit() and in_pci_order and "SLURM_JOB_ID" not in environ:
        return gpus[int(wanted) : int(wanted) + 1]
    named = [gpu for gpu in gpus if wanted and (gpu.uuid or "").lower().startswith(wanted.lower())]
    return named or gpus


def _nth(entries: list[str], index: str) -> str:
    return entries[int(index)].strip() if int(index) < len(entries) else "?"


def _pci_numbers(address: str) -> list[int]:
    return [int(part, 16) for part in re.findall("[0-9a-fA-F]+", address)]
