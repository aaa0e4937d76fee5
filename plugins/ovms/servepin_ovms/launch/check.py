"""`servepin check -- ovms ...`: the flags, then each model's settings, threads and memory."""

from __future__ import annotations

from collections.abc import Sequence

from servepin.hooks import Launch, Report

from ..checks.entries import check_entries, unchecked_settings
from ..checks.threads import CpuBudget, check_threads, describe_threads, on_cpu
from ..memory.device_limits import Devices
from ..memory.fit import check_pools, memory_coverage
from ..memory.pools import MemoryPools
from ..models.servables import ModelReader, Servable
from .environment import cpu_budget, read_release
from .flags import check_flags, read_flags, serves, unchecked_flags
from .served import read_served

LIMITS_VARIABLE = "SERVEPIN_OVMS_DEVICE_LIMITS"


def check(launch: Launch) -> Report:
    report = Report()
    if not serves(launch):
        report.unchecked.append("everything, since this command starts no server")
        return report
    flags, release = read_flags(launch), read_release(launch, report)
    report.findings.extend(check_flags(launch, flags, release))
    report.checked.append("ports and worker counts")
    if others := unchecked_flags(flags):
        report.unchecked.append(f"the flags {', '.join(others)}")

    devices = Devices(launch.env.get(LIMITS_VARIABLE), live=launch.live)
    reader = ModelReader(release, devices.gpus, has_extension="cpu_extension" in flags)
    served = read_served(launch, flags, reader)
    report.findings.extend(served.findings)
    report.unchecked.extend(served.unchecked)
    if flags.get("config_path"):
        report.checked.append(f"the structure of {flags['config_path']}")
    if served.servables:
        _check_models(report, served.servables, cpu_budget(launch, release))
        _check_memory(report, served.servables, MemoryPools(launch.machine, devices), devices)
    return report


def _check_models(report: Report, servables: Sequence[Servable], budget: CpuBudget) -> None:
    report.findings.extend(check_entries(servables))
    report.findings.extend(check_threads(servables, budget))
    cpu_models = on_cpu(servables)
    for servable in servables:
        threads = f", {describe_threads(servable, budget)}" if servable in cpu_models else ""
        report.checked.append(f"the settings of {servable.name!r} ({servable.device}{threads})")
        report.unchecked.extend(unchecked_settings(servable))
    report.unchecked.append("whether the models compile (ovms-gen-config --verify tries that)")


def _check_memory(
    report: Report, servables: Sequence[Servable], pools: MemoryPools, devices: Devices
) -> None:
    pools.add_process(servables)
    report.findings.extend(check_pools(pools, devices))
    checked, unchecked = memory_coverage(pools)
    report.checked.extend(checked)
    report.unchecked.extend(unchecked)
