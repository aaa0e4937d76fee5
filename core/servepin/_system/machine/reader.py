"""Putting the machine together from its topology, cgroups and affinity mask."""

from __future__ import annotations

import os
import sys

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from .cgroup import Cgroups
from .gpus import read_gpus
from .model import Limits, Machine
from .start_mask import user_mask
from .sysroot import Sysroot, field, total_memory
from .topology import read_online, read_topology

_HOST_PID_NAMESPACE = 0xEFFFFFFC  # PROC_PID_INIT_INO in the kernel's proc_ns.h


class MachineReader:
    """Reads one process's view, and again when asked, since a cpuset can change under it."""

    def __init__(self, root: Sysroot, pid: int | None = None) -> None:
        if root.live and sys.platform != "linux":
            raise ServepinError(
                f"servepin reads Linux machines, and this is {sys.platform}.",
                "Run `servepin snapshot FILE.tar.gz` on the server, and pass it with --root.",
            )
        self._root, self._pid = root, pid
        self._own = root.live and pid is None
        self.topology = read_topology(root)
        self.cgroups = Cgroups(root, pid)
        if self._own:
            self.mask = user_mask(self.cpuset())
        else:
            self.mask = root.parsed(f"proc/{pid or 'self'}/status", _status_mask)

    def cpuset(self) -> CpuSet:
        """The online CPUs that the cgroup allows, whatever the affinity mask."""
        online = self.topology.online
        return (self.cgroups.cpuset("cpus") or online) & online or online

    def limits(self) -> Limits:
        """The present limits, but for memory, which no plan needs: workers ask twice a second."""
        if read_online(self._root) != self.topology.online:
            self.topology = read_topology(self._root)
        if self.cgroups.moved():
            self.cgroups = Cgroups(self._root, self._pid)
        cpuset, nodes = self.cpuset(), CpuSet(self.topology.nodes)
        cpus = (self.mask or cpuset) & cpuset or cpuset
        in_pod = "kubepods" in self.cgroups.membership or (
            self._own and "KUBERNETES_SERVICE_HOST" in os.environ
        )
        return Limits(
            cpus,
            (self.cgroups.cpuset("mems") or nodes) & nodes or nodes,
            self.cgroups.quotas(),
            shared_host=(in_pod or (self._own and _has_private_ledger()))
            and cpus == self.topology.online,
        )

    def machine(self) -> Machine:
        limits, root = self.limits()._replace(memory_limit=self.cgroups.memory_limit()), self._root
        on_nodes = sum(node.memory or 0 for node in self.topology.nodes.values())
        memory = root.parsed("proc/meminfo", total_memory) or on_nodes or None
        return Machine(self.topology, limits, read_gpus(root, self.topology), memory)


def _has_private_ledger() -> bool:
    """Whether this is a container whose ledger is the default one, in its own /dev/shm."""
    if os.environ.get("SERVEPIN_DIR", "").strip():
        return False
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE
    except (FileNotFoundError, PermissionError):
        return False


def _status_mask(status: str) -> CpuSet:
    return CpuSet.parse(field(status, "Cpus_allowed_list") or "")


def read_machine(root: str | os.PathLike[str] | None = None, *, pid: int | None = None) -> Machine:
    """The live machine, or the snapshot (a folder or a .tar.gz) at `root`.

    The limits are this process's, or with `pid` those of that process and its present mask.
    """
    return machine_reader(root, pid).machine()


def machine_reader(root: str | os.PathLike[str] | None, pid: int | None = None) -> MachineReader:
    if root is None:
        return MachineReader(Sysroot(), pid)
    from .snapshot import open_snapshot  # workers never need tarfile

    return MachineReader(open_snapshot(os.fspath(root)), pid)
