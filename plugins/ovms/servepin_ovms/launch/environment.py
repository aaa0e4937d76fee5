"""What the server will find where it starts: its release, its limits and its CPU budget."""

from __future__ import annotations

import contextlib
import math
import resource
from pathlib import Path

from servepin.hooks import Launch, Report

from ..checks.threads import CpuBudget
from ..config import releases
from ..config.releases import Release


def read_release(launch: Launch, report: Report) -> Release:
    """The release to go by. `report` learns whether it was given, read or assumed."""
    installed = releases.installed_version(launch.executable)
    report.server_version(launch, "OVMS", found=installed, assumed=releases.ASSUMED)
    release = Release.parse(launch.server_version or installed)
    if release.version > releases.NEWEST_KNOWN:
        newest = Release(releases.NEWEST_KNOWN, certain=True)
        report.unchecked.append(f"what {release} changed since {newest}")
    elif release.version < releases.OLDEST_KNOWN:
        oldest = Release(releases.OLDEST_KNOWN, certain=True)
        report.unchecked.append(f"how {release} differs from {oldest}")
    return release


def open_files_limit(launch: Launch) -> int | None:
    """The soft limit that the server would start with, or None for another machine's."""
    given = [
        value
        for each in launch.launchers
        if each.name == "prlimit"
        for value in each.values("--nofile", "-n")
    ]
    if given and (soft := given[-1].partition(":")[0]):
        return int(soft) if soft.isdecimal() else None
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0] if launch.live else None


def counted_cpus(launch: Launch, release: Release) -> int:
    """The CPUs that the server counts for its own workers."""
    if not release.has(releases.READS_CONTAINER_LIMITS):
        return len(launch.machine.topology.online)
    cpus, quota = len(launch.machine.limits.cpus), launch.machine.limits.quota
    return min(cpus, math.ceil(quota)) if quota else cpus


def cpu_budget(launch: Launch, release: Release) -> CpuBudget:
    (placement,) = launch.share("ovms").placements
    budget = CpuBudget.on(launch.machine, placement.cpus, placement.threads)
    reads_quota = release.surely_has(releases.READS_CONTAINER_LIMITS) and launch.live
    if launch.machine.limits.quota and reads_quota and in_recognised_container():
        return budget._replace(
            server_default=min(counted_cpus(launch, release), budget.visible_cores)
        )
    return budget


def in_recognised_container() -> bool:
    """Whether the server would see that it is in a container. If not, it ignores the limits."""
    with contextlib.suppress(OSError):
        groups = Path("/proc/self/cgroup").read_bytes()
        markers = (Path("/.dockerenv"), Path("/run/.containerenv"))
        return b"docker" in groups or b"kubepods" in groups or any(map(Path.exists, markers))
    return False
