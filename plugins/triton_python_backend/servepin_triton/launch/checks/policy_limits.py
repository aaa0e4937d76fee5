"""Host policies that ask for CPUs or nodes which this machine, or this container, lacks."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import CpuSet, Finding, FindingCode

from ...config.host_policy import CORES, NODE, Policy, Setting, as_flags, write_cores
from ..deployment import Deployment

CORES_OUTSIDE_CPUSET = FindingCode(
    "triton-cores-outside-cpuset",
    "`cpu-cores` names CPUs that are absent, offline or outside the cpuset. The kernel cuts "
    "the list to the rest without a word, and if none is left the model does not load. Use "
    "the CPUs that `servepin topology` shows as allowed.",
)
CORES_OUTSIDE_MASK = FindingCode(
    "triton-cores-outside-mask",
    "A policy replaces the affinity mask that the server was started with, so it runs on "
    "CPUs that `taskset` or a scheduler kept the server off. Keep `cpu-cores` inside the mask.",
)
NODE_OUTSIDE_CPUSET = FindingCode(
    "triton-node-outside-cpuset",
    "`numa-node` names a node that is absent, has no memory or is outside the cpuset. A model "
    "that uses the policy does not load. Use a node that `servepin topology` shows as allowed.",
)
CORES_OFF_NODE = FindingCode(
    "triton-cores-off-node",
    "`numa-node` binds memory and restricts no CPUs, so these instances can read all their "
    "weights from another node. Give the policy that node's CPUs in `cpu-cores`.",
)


def check_policy_limits(deployment: Deployment) -> Iterator[Finding]:
    for policy in deployment.policies.values():
        for finding in (*_check_cpus(deployment, policy), *_check_node(deployment, policy)):
            yield deployment.about_policy(policy.name, finding)


def usable_nodes(deployment: Deployment) -> CpuSet:
    nodes = deployment.machine.topology.nodes
    return CpuSet(node for node in deployment.machine.limits.nodes if nodes[node].memory != 0)


def _check_cpus(deployment: Deployment, policy: Policy) -> Iterator[Finding]:
    if not policy.cpus:
        return
    allowed, kept = deployment.machine.limits.cpus, policy.cpus & deployment.reachable_cpus
    on_its_node = allowed & deployment.machine.topology.cpus_of(policy.node or CpuSet())
    advised = policy.cpus & allowed or on_its_node or allowed
    fix = f"Stay within the allowed CPUs, as in {_cores_flag(policy, advised)}"
    if kept != policy.cpus:
        yield CORES_OUTSIDE_CPUSET.finding(
            "warning" if kept else "error",
            f"The host policy {policy.name!r} asks for CPUs {policy.cpus}, but the usable CPUs "
            f"are {deployment.reachable_cpus}: "
            + (f"it is cut to {kept}." if kept else '"Unable to set NUMA thread affinity".'),
            fix,
        )
    if kept - allowed:
        message = (
            f"The host policy {policy.name!r} runs on CPUs {kept - allowed}, outside the "
            f"affinity mask {allowed} that the server starts with."
        )
        yield CORES_OUTSIDE_MASK.warning(message, fix)


def _check_node(deployment: Deployment, policy: Policy) -> Iterator[Finding]:
    if not policy.node:
        return
    topology, nodes = deployment.machine.topology, usable_nodes(deployment)
    runs_on = (policy.cpus or deployment.machine.limits.cpus) & deployment.reachable_cpus
    if not policy.node <= nodes:
        advised = (topology.nodes_of(runs_on) & nodes or nodes).first
        yield NODE_OUTSIDE_CPUSET.error(
            f"The host policy {policy.name!r} asks for node {policy.node}, but the nodes with "
            f'usable memory are {nodes}: "Unable to set NUMA memory policy: Invalid argument".',
            f"Write {as_flags(Setting(policy.name, NODE, str(advised)))}",
        )
        return
    near = topology.cpus_of(policy.node) & deployment.reachable_cpus
    moves_itself = all(map(deployment.is_placed, deployment.repository.users_of(policy.name)))
    if near and runs_on - near and (policy.cpus or not moves_itself):
        yield CORES_OFF_NODE.warning(
            f"The host policy {policy.name!r} binds memory to node {policy.node}, but lets its "
            f"instances run on CPUs {runs_on - near} of other nodes.",
            f"Give it that node's CPUs: {_cores_flag(policy, runs_on & near or near)}",
        )


def _cores_flag(policy: Policy, cpus: CpuSet) -> str:
    return as_flags(Setting(policy.name, CORES, write_cores(cpus)))
