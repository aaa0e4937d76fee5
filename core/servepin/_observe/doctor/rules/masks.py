"""Threads that left the CPUs which the server was started on."""

from __future__ import annotations

from collections.abc import Iterator

from ...._base.cpuset import CpuSet
from ...._base.findings import Finding, FindingCode, counted
from ..advice import runtimes_of, sizing_advice
from ..load import Busy, Load, listed, named, start_masks
from ..model import Sample

THREADS_OUTSIDE_MASK = FindingCode(
    "threads-outside-mask",
    "Threads may run on CPUs outside the mask of the tree's first process, so they disturb "
    "whoever was given those. A mask, unlike a cpuset, can be overridden: ONNX Runtime's "
    "default pool does that under `taskset`, and any explicit thread count stops it. It is a "
    "note if the threads are idle and merely older than the mask.",
)


def escaped_threads(sample: Sample, load: Load) -> Iterator[Finding]:
    started, busy = start_masks(sample), {each.thread.tid for each in load}
    for root in (process for process in sample.processes if process.pid == process.root):
        mask = started[root.pid]
        escaped = Load(
            Busy(process, thread)
            for process in sample.processes
            if process.root == root.pid and not process.placement
            for thread in process.threads
            if thread.mask - started[process.pid]
        )
        if not escaped:
            continue
        message = (
            f"{root} is confined to {named(mask)}, but {counted(len(escaped), 'thread')} of "
            f"{listed(escaped.processes)} may run on {named(escaped.cpus - mask)}."
        )
        pinned = any(len(sample.topology.cores_in(thread.mask)) == 1 for _, thread in escaped)
        pinning = [each for each in runtimes_of(escaped.processes) if each.pins_threads]
        if pinned and pinning:
            message += f" {pinning[0].title}'s default pool pins itself to the host's cores."
            fix = sizing_advice(escaped.processes, len(sample.topology.cores_in(mask)))
        else:
            fix = _confining_advice(escaped, mask)
        harmless = all(t.tid not in busy and t.mask & mask for _, t in escaped)
        yield THREADS_OUTSIDE_MASK.finding("note" if harmless else "warning", message, fix)


def _confining_advice(escaped: Load, mask: CpuSet) -> str:
    moves = "; ".join(f"taskset -apc {mask} {process.pid}" for process in escaped.processes)
    return f"For now: `{moves}`. For good, set the mask before any thread starts, or use a cpuset."
