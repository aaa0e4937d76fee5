"""The doctor's rules. Each is a pure function that takes a sample and its busy threads."""

from __future__ import annotations

from ...._base.findings import Finding
from ..load import busy_threads
from ..model import Sample
from . import coverage, crowding, masks, numa, openmp, progress, quota

# The costliest faults first.
_RULES = (
    progress.hung_processes,
    openmp.collapsed_mask,
    quota.over_quota,
    crowding.crowded_cpus,
    masks.escaped_threads,
    numa.idle_nodes,
    crowding.shared_cores,
    numa.remote_memory,
    numa.far_gpus,
    openmp.two_runtimes,
    progress.never_joined,
    progress.idle_trees,
    crowding.idle_cores,
    crowding.outside_load,
    numa.seccomp_filter,
    coverage.gaps,
)


def diagnose(sample: Sample) -> list[Finding]:
    """All findings, the worst first."""
    load = busy_threads(sample)
    findings = [finding for rule in _RULES for finding in rule(sample, load)]
    return sorted(findings, key=lambda finding: finding.severity == "note")


def verdict(sample: Sample, findings: list[Finding]) -> str:
    """One word: `faulty`, `clear`, `idle` if no tree had load, or `absent` if there is none."""
    if any(finding.severity != "note" for finding in findings):
        return "faulty"
    trees = len({process.root for process in sample.processes})
    if trees > sum(finding.code == "server-idle" for finding in findings):
        return "clear"
    return "idle" if trees else "absent"
