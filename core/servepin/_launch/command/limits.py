"""The CPUs and memory nodes that `taskset` and `numactl` leave to the program."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Sequence

from ..._base.cpuset import MAX_ID, CpuSet
from ..._base.findings import Finding, FindingCode, ServepinError
from ..._system.machine.model import Limits, Machine
from .launchers import Launcher

LAUNCHER_OUTSIDE_LIMITS = FindingCode(
    "launcher-outside-limits",
    "`taskset` or `numactl` names CPUs or nodes that are offline or outside the cpuset. If none "
    "is left, the launcher fails and the server never starts; `numactl` also fails on any "
    "number that it cannot use. `servepin topology` shows what is allowed.",
)
_NUMACTL_NODES = ("-N", "--cpunodebind", "-c", "--cpubind")
_NUMACTL_CPUS = ("-C", "--physcpubind")
_NUMACTL_MEMORY = ("-m", "--membind")
_STRIDE = re.compile(r"(\d{1,4})-(\d{1,4}):([1-9]\d{0,3})", re.ASCII)


class Narrowing:
    """What a chain of launchers makes of `machine`.

    `cpuset` holds the CPUs that the cgroup allows, which `taskset` can reach from a narrower
    mask. `unread` describes the settings that could not be read, and so are not followed.
    """

    def __init__(
        self, launchers: Sequence[Launcher], machine: Machine, cpuset: CpuSet | None = None
    ) -> None:
        self.findings: list[Finding] = []
        self.unread: list[str] = []
        self._topology, self._cpuset = machine.topology, cpuset or machine.limits.cpus
        limits = machine.limits
        for launcher in launchers:
            try:
                limits = self._after(launcher, limits)
            except ServepinError:
                self.unread.append(f"the CPUs and nodes of `{shlex.join(launcher.words)}`")
        shared_host = limits.shared_host and limits.cpus == machine.topology.online
        self.machine = machine._replace(limits=limits._replace(shared_host=shared_host))

    def _after(self, launcher: Launcher, limits: Limits) -> Limits:
        cpus, nodes = limits.cpus, limits.nodes
        if launcher.name == "taskset":
            cpus = self._within(launcher, _taskset_cpus(launcher), self._cpuset, "CPUs") or cpus
        elif launcher.name == "numactl":
            cpus = self._numactl_cpus(launcher, cpus)
            for text in launcher.values(*_NUMACTL_MEMORY)[-1:]:
                nodes = self._numactl_nodes(launcher, text, nodes, "memory nodes") or nodes
        return limits._replace(cpus=cpus, nodes=nodes)

    def _numactl_cpus(self, launcher: Launcher, mask: CpuSet) -> CpuSet:
        cpus, topology = mask, self._topology
        for name, text in launcher.options:
            if name in _NUMACTL_NODES:
                usable = topology.nodes_of(self._cpuset)
                nodes = self._numactl_nodes(launcher, text, usable, "nodes")
                cpus = topology.cpus_of(nodes) & self._cpuset or cpus
            elif name in _NUMACTL_CPUS:
                # numactl takes CPU numbers only from the mask that it was started with.
                usable = self._cpuset if launcher.values("-a", "--all") else mask
                asked, fails = _numactl_ids(text, usable), bool(_numbers_in(text) - usable)
                cpus = self._within(launcher, asked, usable, "CPUs", fails=fails) or cpus
        return cpus

    def _numactl_nodes(self, launcher: Launcher, text: str, allowed: CpuSet, what: str) -> CpuSet:
        nodes = self._topology.nodes
        unknown = _numbers_in(text) - CpuSet(nodes)
        if any(number in node.distances for number in unknown for node in nodes.values()):
            raise ServepinError("The topology has merged this node with one of the same CPUs.")
        asked = _numactl_ids(text, allowed)
        return self._within(launcher, asked, allowed, what, fails=bool(unknown))

    def _within(
        self, launcher: Launcher, asked: CpuSet, allowed: CpuSet, what: str, *, fails: bool = False
    ) -> CpuSet:
        """The allowed part of `asked`. With `fails`, the launcher does not settle for a part."""
        kept = asked & allowed
        if not kept or kept != asked:
            starts = kept and not fails
            self.findings.append(
                LAUNCHER_OUTSIDE_LIMITS.finding(
                    "warning" if starts else "error",
                    f"`{shlex.join(launcher.words)}` asks for {what} {asked or 'none'}, but the "
                    f"allowed {what} are {allowed}, so "
                    + (f"at most {kept} can be used." if starts else "the command will not start."),
                    f"Give {launcher.name} {what} within {allowed}.",
                )
            )
        return kept


def _taskset_cpus(launcher: Launcher) -> CpuSet:
    (text,) = launcher.operands
    if not any(name == "-c" or name.startswith("--c") for name, _ in launcher.options):
        return CpuSet.from_mask(text.lower().removeprefix("0x").replace(",", ""))
    return CpuSet.union(_taskset_ranges(text))


def _taskset_ranges(text: str) -> Iterator[CpuSet]:
    for piece in text.split(","):
        if stride := _STRIDE.fullmatch(piece):
            first, last, step = map(int, stride.groups())
            yield CpuSet(range(first, min(last, MAX_ID) + 1, step))
        else:
            yield CpuSet.parse(piece)


def _numactl_ids(text: str, allowed: CpuSet) -> CpuSet:
    """Read `0-3`, `all`, `!1` (all but these) or `+0-1` (by position among the allowed)."""
    if text == "all":
        return allowed
    if text.startswith("!") and not text.startswith("!!"):
        return allowed - _numactl_ids(text[1:], allowed)
    if text.startswith("+"):
        positions = CpuSet.parse(text[1:])
        return CpuSet(number for at, number in enumerate(allowed) if at in positions)
    return CpuSet.parse(text)


def _numbers_in(text: str) -> CpuSet:
    """The ids that a plain list spells out. numactl checks the ends of a range, not its inside."""
    return CpuSet.parse(text.replace("-", ",")) if text[:1].isdigit() else CpuSet()


def sets_cpus(launcher: Launcher) -> bool:
    is_numactl = launcher.name == "numactl" and launcher.values(*_NUMACTL_NODES, *_NUMACTL_CPUS)
    return launcher.name == "taskset" or bool(is_numactl)


def confining(launchers: Sequence[Launcher], cpus: CpuSet) -> tuple[Launcher, ...]:
    """The launchers, with a step that narrows the mask to `cpus` after the last that sets one.

    A mask that we set ourselves would be replaced by that launcher. The step uses the same
    program, since that one is known to be installed.
    """
    at = max(index for index, launcher in enumerate(launchers) if sets_cpus(launcher))
    name, program = launchers[at].name, launchers[at].words[0]
    words = ("-c", str(cpus)) if name == "taskset" else (f"--physcpubind={cpus}",)
    return (*launchers[: at + 1], Launcher(name, (program, *words)), *launchers[at + 1 :])
