"""Run all checks on a launch, and say what they covered."""

from __future__ import annotations

from servepin.hooks import Launch, Report

from ..config.flags import BAD_FLAG
from ..config.release import NEWEST
from .checks.cpus import check_cpus
from .checks.memory import check_memory
from .checks.model import check_model
from .checks.ranks import check_ranks
from .settings import BAD_VARIABLE, Settings, read_settings

# After one of these, what vLLM would do with the rest is a guess.
_UNREADABLE = {BAD_VARIABLE.code, BAD_FLAG.code}


def check(launch: Launch) -> Report:
    report = Report()
    settings = read_settings(launch, report)
    if settings is None:
        return report
    report.findings += settings.faults
    report.checked.append("the flags and variables that set ranks, threads and the KV cache")
    if any(fault.code in _UNREADABLE for fault in settings.faults):
        report.unchecked.append("ranks, threads and memory, until those settings can be read")
        return report
    for each in (check_ranks, check_model, check_cpus, check_memory):
        report.findings += each(settings, launch)
    _note_coverage(settings, report)
    return report


def _note_coverage(settings: Settings, report: Report) -> None:
    model, ranks = settings.model, settings.ranks
    checked, unchecked = report.checked, report.unchecked
    if settings.release.newer_than_known:
        unchecked.append(f"what has changed in vLLM since {NEWEST}")
    if settings.placed_elsewhere:
        unchecked.append("CPUs and memory of ranks that vLLM does not place itself")
    else:
        checked.append("CPU groups against the ranks, cores, NUMA nodes and CPU quota")
        if model.weights:
            checked.append("weights and KV caches against the nodes and the memory limit")
        else:
            checked.append("KV caches against the nodes and the memory limit")
            unchecked.append("the size of the weights, which were not found")
        unchecked.append("memory for activations, and whether the cache holds the longest sequence")
    if ranks.spans_hosts:
        unchecked.append("the ranks on other hosts")
    if ranks.tp > 1 and model.heads:
        checked.append("the tensor-parallel size against the model's heads and widths")
    if ranks.tp > 1 and model.split_doubt:
        unchecked.append(f"whether the model allows -tp {ranks.tp}: {model.split_doubt}")
    if ranks.pp > 1:
        known = model.allows_pipeline is not None
        (checked if known else unchecked).append("whether the model allows pipeline parallelism")
    if settings.other_flags:
        unchecked.append(f"other flags: {', '.join(dict.fromkeys(settings.other_flags))}")
