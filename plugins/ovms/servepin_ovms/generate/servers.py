"""The server processes to plan for: one for the machine, or one for each NUMA node."""

from __future__ import annotations

from typing import NamedTuple

from servepin import Core, CpuSet, Limits, Machine, Node, Options, Request, Topology, plan

from ..config.workers import USUAL_OPEN_FILES, worker_counts


class ServerPlan(NamedTuple):
    """The CPUs of one server. If it has a node to itself, `nodes` is where its memory is."""

    threads: int
    pinned: bool
    cpus: CpuSet
    node: int | None = None
    nodes: CpuSet | None = None


def machine_of(cores: int) -> Machine:
    """A machine known only by its cores. It may have neighbours, so nothing is pinned there."""
    cpus = CpuSet(range(cores))
    each = tuple(Core(CpuSet([cpu]), node=0, package=0, l3=-1, kind=0) for cpu in cpus)
    topology = Topology(cpus, each, (cpus,), (), {0: Node(cpus, None, {})})
    return Machine(topology, Limits(cpus, CpuSet([0]), shared_host=True))


def one_server(machine: Machine, cores: int | None) -> ServerPlan:
    """A server for the machine. With only some `cores` it is not pinned: nobody knows which."""
    request = Request("ovms", machine.limits, Options(cores=cores))
    (placement,) = plan(machine.topology, [request]).placements
    whole = placement.threads == machine.budget
    return ServerPlan(placement.threads, placement.pinned and whole, placement.cpus)


def node_servers(machine: Machine, cores: int | None) -> list[ServerPlan]:
    """A server for each node that has allowed CPUs, with at most `cores` each."""
    nodes = machine.topology.nodes_of(machine.limits.cpus)
    options = [Options(node=CpuSet([node]), cores=cores) for node in nodes]
    placed = plan(machine.topology, [Request("ovms", machine.limits, each) for each in options])
    return [
        ServerPlan(each.threads, each.pinned, each.cpus, node, each.nodes)
        for node, each in zip(nodes, placed.placements)
    ]


def start_command(server: ServerPlan, config_path: str, port: int, rest_port: int) -> list[str]:
    flags = {"config_path": config_path, "port": port, "rest_port": rest_port}
    flags.update(worker_counts(server.threads, rest=True, open_files=USUAL_OPEN_FILES))
    words = [word for name, value in flags.items() for word in (f"--{name}", str(value))]
    return ["taskset", "-c", str(server.cpus), "ovms", *words]
