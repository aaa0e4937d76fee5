"""Drawing a machine: one character a CPU, grouped by core, L3 cache, node and socket."""

from __future__ import annotations

import itertools
import string
from collections.abc import Iterator, Mapping, Sequence

from rich.console import Console
from rich.text import Text

from .._base.cpuset import CpuSet
from .._base.findings import counted
from .._planner.model import Placement
from .._system.machine.model import NO_NODE, Core, Machine
from ..console import format_bytes

Marks = Mapping[int, Text]

_SYMBOLS = string.ascii_uppercase + string.ascii_lowercase
_COLOURS = ("cyan", "green", "yellow", "magenta", "blue", "bright_cyan", "bright_green")
_LABEL_WIDTH = 13


def screen() -> Console:
    """Users' text is never taken for markup."""
    return Console(markup=False, highlight=False, emoji=False)


def symbol(index: int) -> Text:
    """The character for the worker at this place in a list. Past 52 they repeat."""
    return Text(_SYMBOLS[index % len(_SYMBOLS)], f"bold {_COLOURS[index % len(_COLOURS)]}")


def wrappable(cpus: CpuSet) -> str:
    """A list that a table can break between numbers."""
    return str(cpus).replace(",", ", ") if len(str(cpus)) > 24 else str(cpus)


def owner_marks(placements: Sequence[Placement]) -> dict[int, Text]:
    marks: dict[int, Text] = {}
    for index, placement in enumerate(placements):
        for cpu in placement.cpus if placement.pinned else ():
            marks[cpu] = Text("*", "bold red") if cpu in marks else symbol(index)
    floating = CpuSet.union(each.cpus for each in placements if not each.pinned)
    return {**dict.fromkeys(floating, Text("~")), **marks}


def summary(machine: Machine) -> Text:
    topology, limits = machine.topology, machine.limits
    parts = [
        counted(len(topology.packages), "socket"),
        counted(len(topology.nodes), "node"),
        counted(len(topology.cores), "core"),
        counted(len(topology.online), "CPU"),
        *([format_bytes(machine.memory)] if machine.memory else []),
        *([counted(len(machine.gpus), "GPU")] if machine.gpus else []),
    ]
    allowed = [f"CPUs {limits.cpus}", f"nodes {limits.nodes}"]
    if limits.quota is not None:
        allowed.append(f"a quota of {counted(limits.quota, 'CPU')}")
    if limits.memory_limit is not None:
        allowed.append(f"{format_bytes(limits.memory_limit)} of memory")
    allowed.append(f"room for {counted(machine.budget, 'compute thread')}")
    return Text(f"Machine: {', '.join(parts)}\nAllowed: {'; '.join(allowed)}")


def draw(machine: Machine, width: int, marks: Marks, below: Marks | None = None) -> Text:
    """`marks` replace the plain characters, and `below` adds a second line under each row."""
    allowed = {cpu: Text(".") for cpu in machine.limits.cpus}
    layers = [{**allowed, **marks}, *([] if below is None else [below])]
    lines = []
    for heading, cores in _sections(machine):
        lines.append(Text(heading, "bold"))
        for row in _rows(cores, width - _LABEL_WIDTH - 3):
            label = str(CpuSet(core.cpus.first for group in row for core in group))
            if len(label) > _LABEL_WIDTH:
                label = f"{label[: _LABEL_WIDTH - 2].rpartition(',')[0]},.."
            lines.append(Text(f"  {label:>{_LABEL_WIDTH}} ") + _cells(row, layers[0], "-", "[]"))
            lines += [
                Text(" " * (_LABEL_WIDTH + 3)) + _cells(row, m, " ", "  ") for m in layers[1:]
            ]
    return Text("\n").join(lines)


def legend(machine: Machine, marks: Marks) -> Text:
    used = {mark.plain for mark in marks.values()}
    parts = ["[ ] one L3 cache" if machine.topology.l3 else "[ ] one socket", ". allowed"]
    parts += ["- not allowed"] if machine.limits.cpus != machine.topology.online else []
    parts += ["A owner"] if used & set(_SYMBOLS) else []
    parts += [f"{m} {text}" for m, text in (("*", "shared"), ("~", "floating")) if m in used]
    if len(machine.topology.cores) < len(machine.topology.online):
        parts.append("\nEach word is a core; a row's label lists its cores' first CPUs.")
    return Text("   ".join(parts), "dim")


def _sections(machine: Machine) -> Iterator[tuple[str, list[Core]]]:
    topology = machine.topology
    several_kinds = any(core.kind for core in topology.cores)
    for number in [*topology.nodes, NO_NODE]:
        cores = [core for core in topology.cores if core.node == number]
        node = topology.nodes.get(number)
        extras = [] if node is None or node.memory is None else [format_bytes(node.memory)]
        if gpus := sum(gpu.node == number for gpu in machine.gpus):
            extras.append(counted(gpus, "GPU"))
        if node is not None and not cores:
            yield ", ".join([f"node {number}: no CPUs", *extras]), []
        for kind in sorted({core.kind for core in cores}):
            alike = [core for core in cores if core.kind == kind]
            sockets = CpuSet(core.package for core in alike if core.package >= 0)
            place = [f"socket {sockets}"] if sockets else []
            place.append("no node" if node is None else f"node {number}")
            cpus = f"CPUs {CpuSet.union(core.cpus for core in alike)}"
            speed = [("slower" if kind else "fastest") + " cores"] if several_kinds else []
            yield f"{', '.join(place)}: {', '.join([cpus, *speed, *extras])}", alike
            extras = []


def _rows(cores: list[Core], width: int) -> Iterator[list[list[Core]]]:
    """Whole L3 groups side by side; one that is wider than a row is cut into even parts."""
    row: list[list[Core]] = []
    used = 0
    for _, members in itertools.groupby(cores, lambda core: (core.l3, core.package)):
        group = list(members)
        cell = max(len(core.cpus) for core in group) + 1
        parts = -(-len(group) // max(1, (width - 1) // cell))
        step = -(-len(group) // parts)
        for first in range(0, len(group), step):
            part = group[first : first + step]
            if row and (parts > 1 or used + len(part) * cell + 1 > width):
                yield row
                row, used = [], 0
            row.append(part)
            used += len(part) * cell + 2
    if row:
        yield row


def _cells(row: list[list[Core]], marks: Marks, blank: str, brackets: str) -> Text:
    def core_text(core: Core) -> Text:
        return Text().join(marks.get(cpu, Text(blank, "dim")) for cpu in core.cpus)

    groups = (Text(" ").join(map(core_text, group)) for group in row)
    return Text(" ").join(Text.assemble(brackets[0], group, brackets[1]) for group in groups)
