"""Finding the host policy of the instance in this process.

Triton passes the policy's name but not its settings, which are on the server's command line.
After a reload that changes only `instance_group`, even the name is that of the last full load.
So config.pbtxt is read again, and what Triton has applied to this process decides.
"""

from __future__ import annotations

import contextlib
import os
import time
from pathlib import Path

from servepin import CpuSet, ServepinError, current_worker

from ..config.command_line import CommandLine
from ..config.host_policy import (
    CORES,
    Policy,
    moved_policies,
    policy_named,
    reachable_cpus,
    read_policies,
    read_settings,
    triton_cores,
)
from ..config.model_config import InstanceGroup, config_file, groups_of, read_config
from .instance import Instance


class ServerProcess:
    """The tritonserver that started this process.

    `applies_policies` is false where `servepin run` moved the flags to the environment.
    """

    def __init__(self) -> None:
        self.pid = os.getppid()
        words = os.fsdecode(Path(f"/proc/{self.pid}/cmdline").read_bytes()).split("\0")
        self.command = CommandLine(words[1:])
        self.applies_policies = bool(self.command.host_policies)
        self.flags = self.command.host_policies or moved_policies(os.environ)
        self.policies = read_policies(self.flags)
        self.mask = CpuSet(os.sched_getaffinity(self.pid))

    def start_time(self) -> float:
        ticks = int(Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age


def find_policy(instance: Instance, server: ServerProcess) -> Policy:
    groups = [*_groups_in_changed_file(instance, server), *instance.groups]
    unnamed = InstanceGroup("", instance.kind)
    names = [group.policy_name(instance.device) for group in groups or [unnamed]]
    stated = [policy_named(server.policies, name) for name in names]
    # A process that joined while model.py was imported no longer has the mask that it inherited.
    if not server.applies_policies or current_worker() is not None:
        return stated[0]
    # A config that came with a load request is in no file, so any policy may be the new one.
    # But with serial loading, an instance also inherits the mask of the one before it.
    is_serial = os.environ.get("TRITON_PARALLEL_INSTANCE_LOADING", "").lower() in ("0", "false")
    others = []
    if server.command.control_mode == "explicit" and (stated[0].cpus or not is_serial):
        default = policy_named(server.policies, unnamed.policy_name(instance.device))
        others = [default, *server.policies.values(), Policy(default.name)]
    inherited = _InheritedLimits(server)
    return next(filter(inherited.come_from, [*stated, *others]), stated[0])


def reset_mask(policy: Policy, server: ServerProcess) -> None:
    """Start from the policy's CPUs, or else the server's, whichever mask was inherited."""
    os.sched_setaffinity(0, (policy.cpus or CpuSet()) & reachable_cpus() or server.mask)


def _groups_in_changed_file(instance: Instance, server: ServerProcess) -> list[InstanceGroup]:
    file = config_file(instance.folder, server.command.config_name)
    with contextlib.suppress(OSError, ServepinError):
        if server.command.control_mode != "none" and file.stat().st_ctime > server.start_time():
            return instance.own_groups(groups_of(read_config(file)[1], instance.model))
    return []


class _InheritedLimits:
    """The mask and memory policy that this process was started with."""

    def __init__(self, server: ServerProcess) -> None:
        self._server, self._mask = server, CpuSet(os.sched_getaffinity(0))
        own = _memory_policy(os.getpid())
        self._bound = own if own.startswith("bind:") and own != _memory_policy(server.pid) else ""

    def come_from(self, policy: Policy) -> bool:
        mask = self._server.mask
        for name, key, value in read_settings(self._server.flags):
            if (name, key) == (policy.name, CORES):
                with contextlib.suppress(ServepinError):
                    mask = triton_cores(value) & reachable_cpus()
        return mask == self._mask and self._bound in ("", f"bind:{policy.node}")


def _memory_policy(pid: int) -> str:
    try:
        with open(f"/proc/{pid}/numa_maps", errors="replace") as mappings:
            return "".join(mappings.readline().split()[1:2])
    except OSError:
        return ""
