"""Drafting the config of each server: its entries, then their threads, then every check."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from servepin import Finding, FindingCode, Machine

from ..checks.entries import check_entries
from ..checks.threads import CpuBudget, check_threads, on_cpu
from ..config.config_file import Document, check_structure, list_entries
from ..config.releases import Release
from ..memory.device_limits import Devices
from ..memory.fit import check_pools, check_reload
from ..memory.pools import MemoryPools
from ..models.repository import RepositoryModel
from ..models.resolver import resolve_config
from ..models.servables import ModelReader, Servable
from .assign import assign_threads
from .entries import Entries
from .mount import Mount
from .servers import ServerPlan
from .settings import Settings

SEVERAL_NODES = FindingCode(
    "ovms-several-nodes",
    "No OVMS setting names a core or a node, so one server's models reach across nodes for their "
    "memory. `--per-node` writes a config and a start command for each node.",
)
IDLE_UNLOADING_ASSUMED = FindingCode(
    "ovms-idle-unloading-assumed",
    "The config has a `group_name`, so `ovms-gen-config` counts the memory of the `permanent` "
    "group and the largest other group. Start the server with `--idle_unload_timeout_seconds`, "
    "without which it loads every group at once.",
)


@dataclass(frozen=True)
class Job:
    """What to generate. With `share`, each model gets a server's whole budget."""

    repository: Sequence[RepositoryModel]
    mount: Mount
    config_folder: Path
    settings: Settings
    machine: Machine
    devices: Devices
    release: Release
    share: bool = False
    rebalance: bool = False


class Draft(NamedTuple):
    """One server's config, not yet written."""

    server: ServerPlan
    document: Document
    servables: list[Servable]


class Outcome(NamedTuple):
    """The drafts and the verdict on them. `files` are the model files that were read."""

    drafts: list[Draft]
    pools: MemoryPools
    findings: list[Finding]
    files: list[Path]


def generate(job: Job, old_configs: dict[ServerPlan, Document | None]) -> Outcome:
    """A draft for each server, over its old config where there is one to update."""
    reader = ModelReader(job.release, job.devices.gpus)
    pools, old_pools = MemoryPools(job.machine, job.devices), MemoryPools(job.machine, job.devices)
    drafts, findings, files, changed = [], [], [], set()
    for server, old in old_configs.items():
        entries = Entries(old, job.mount, job.config_folder)
        entries.merge(job.repository, job.settings)
        if invalid := check_structure(entries.document, "the new config", job.release):
            return Outcome([], pools, invalid, [])
        has_groups = any("group_name" in config for config in list_entries(entries.document))
        if has_groups:
            message = "The config sets group_name, so only one non-permanent group is counted."
            fix = "Start the server with --idle_unload_timeout_seconds above 0."
            findings.append(IDLE_UNLOADING_ASSUMED.note(message, fix))
        served = resolve_config(reader, entries.document, entries.paths, idle_unloading=has_groups)
        servables = served.servables
        entries.use_mapped_names(servables)
        findings += [*entries.findings, *served.findings, *entries.check_graph_flags(servables)]
        findings += assign_threads(
            servables, server, entries, share=job.share, rebalance=job.rebalance
        )
        findings += check_entries(servables)
        budget = CpuBudget.on(job.machine, server.cpus, server.threads)
        findings += check_threads(servables, budget, shared=job.share)
        findings += _check_nodes(server, job.machine) if on_cpu(servables) else ()
        pools.add_process(servables, server.nodes)
        drafts.append(Draft(server, entries.document, servables))
        files += served.files
        if old:
            before = resolve_config(reader, old, entries.paths).servables
            old_pools.add_process(before, server.nodes)
            now = [servable.config for servable in servables]
            changed |= {servable.name for servable in before if servable.config not in now}
    findings += [*check_pools(pools, job.devices), *check_reload(pools, old_pools, changed)]
    return Outcome(drafts, pools, list(dict.fromkeys(findings)), files)


def _check_nodes(server: ServerPlan, machine: Machine) -> Iterator[Finding]:
    if len(nodes := machine.topology.nodes_of(server.cpus)) > 1:
        message = f"One server would run on nodes {nodes}, and read weights across them."
        fix = "Add --per-node, for a server on each node."
        yield SEVERAL_NODES.note(message, fix)
