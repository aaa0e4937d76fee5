"""Finding a process's cgroups, in v1, v2 or both, and reading their limits."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from ..._base.cpuset import CpuSet
from .model import Quota
from .sysroot import Sysroot, field

_NO_MEMORY_LIMIT = 1 << 62  # v1 writes "none" as a number near 2**63
_MEMORY_LIMITS = ("memory.max", "memory.limit_in_bytes")


class _Mount(NamedTuple):
    root: str
    point: str
    controllers: frozenset[str]  # {""} for cgroup v2, as in /proc/PID/cgroup


class Cgroups:
    """One process's cgroups, as far up as this process can see them."""

    def __init__(self, root: Sysroot, pid: int | None = None) -> None:
        self._root = root
        self._proc = f"proc/{pid or 'self'}"
        self.membership = root.read(f"{self._proc}/cgroup") or ""
        lines = (line.rstrip("\r").split(":", 2) for line in self.membership.split("\n"))
        self._paths = {
            name: line[2] for line in lines if len(line) == 3 for name in line[1].split(",")
        }
        self._mounts = list(_read_mounts(root))

    def moved(self) -> bool:
        """Whether the process has changed cgroups since this was made."""
        return (self._root.read(f"{self._proc}/cgroup") or "") != self.membership

    def folders(self, controller: str) -> list[str]:
        """The controller's folders, from the process's own group up to the mount."""
        name = controller if any(controller in m.controllers for m in self._mounts) else ""
        path = self._paths.get(name)
        if path is None and controller == "cpuset":
            path = self._root.read(f"{self._proc}/cpuset")
        steps = _steps(path or "/")
        mounts = [mount for mount in reversed(self._mounts) if name in mount.controllers]
        # The widest mount shows the most ancestors; of equals, the last hides the others.
        for mount in sorted(mounts, key=lambda mount: len(_steps(mount.root))):
            prefix = _steps(mount.root)
            below = steps[len(prefix) :]
            if steps[: len(prefix)] == prefix and ".." not in below:
                top = _steps(mount.point)
                return ["/".join(top + below[:depth]) for depth in range(len(below), -1, -1)]
        return []

    def cpuset(self, what: str) -> CpuSet | None:
        """The effective `cpus` or `mems`, or None without a cpuset."""
        names = (f"cpuset.{what}.effective", f"cpuset.effective_{what}", f"cpuset.{what}", what)
        for folder in self.folders("cpuset"):
            if found := self._root.cpus(folder, names):
                return found
        return None

    def quotas(self) -> tuple[Quota, ...]:
        root, found = self._root, []
        for folder in self.folders("cpu"):
            cpus = root.parsed(f"{folder}/cpu.max", _cpu_max)
            if cpus is None and (time := root.parsed(f"{folder}/cpu.cfs_quota_us", int) or 0) > 0:
                cpus = time / (root.parsed(f"{folder}/cpu.cfs_period_us", int) or 100_000)
            if cpus:
                found.append(Quota(root.identity(folder), cpus))
        return tuple(found)

    def memory_limit(self) -> int | None:
        return min((limit for _, limit in self._memory_limits()), default=None)

    def memory_room(self) -> int | None:
        """Bytes that can still be allocated, under every limit and on the host.

        Page cache counts as used unless it is inactive and clean, and tmpfs always does. So does
        what lies above `memory.high`, where the kernel slows the whole group down.
        """
        root, free = self._root, []
        for folder, limit in self._memory_limits((*_MEMORY_LIMITS, "memory.high")):
            used = root.parsed(f"{folder}/memory.current", int) or root.parsed(
                f"{folder}/memory.usage_in_bytes", int
            )
            free.append(
                limit - (used or 0) + _reclaimable(root.read(f"{folder}/memory.stat") or "")
            )
        if available := field(root.read("proc/meminfo"), "MemAvailable"):
            free.append(int(available.split()[0]) * 1024)
        return min(free, default=None)

    def _memory_limits(self, files: tuple[str, ...] = _MEMORY_LIMITS) -> Iterator[tuple[str, int]]:
        for folder in self.folders("memory"):
            for name in files:
                limit = self._root.parsed(f"{folder}/{name}", _bytes_or_max)
                if limit is not None and limit < _NO_MEMORY_LIMIT:
                    yield folder, limit


def _reclaimable(stat: str) -> int:
    """The page cache in a memory.stat that the kernel can drop at once."""

    def count(name: str) -> int:
        """In v1, `total_` includes the groups below. In v2, two names start with `file_`."""
        return max(map(int, re.findall(rf"^(?:total_|file_)?{name} (\d+)", stat, re.M)), default=0)

    return max(0, count("inactive_file") - count("dirty") - count("writeback"))


def _steps(path: str) -> list[str]:
    return [step for step in path.split("/") if step]


def _cpu_max(text: str) -> float | None:
    time, period = [*text.split(), "100000"][:2]
    return None if time == "max" else int(time) / int(period)


def _bytes_or_max(text: str) -> int | None:
    return None if text == "max" else int(text)


def _read_mounts(root: Sysroot) -> Iterator[_Mount]:
    mountinfo = root.read("proc/self/mountinfo")
    for line in (mountinfo or root.read("proc/mounts") or "").splitlines():
        if mountinfo:
            before, _, after = line.partition(" - ")
            words = before.split()[3:5] + after.split()[::2]
        else:
            words = ["/", *line.split()[1:4]]
        if len(words) < 4:
            continue
        mount_root, point, kind, options = words[:4]
        controllers = {"cgroup": options.split(","), "cgroup2": [""], "cpuset": ["cpuset"]}
        if kind in controllers:
            yield _Mount(_unescape(mount_root), _unescape(point), frozenset(controllers[kind]))


def _unescape(path: str) -> str:
    if "\\" not in path:
        return path
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), path)
