"""Servers that do no work: hung, never joined, or merely without requests."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ...._base.findings import Finding, FindingCode
from ...runtimes import openmp_libraries
from ...status.activity import NEVER_JOINED
from ..load import Load, listed
from ..model import Process, Sample

_LEAST_USE, _LEAST_DEMAND = 0.02, 0.1
SERVER_IDLE = FindingCode(
    "server-idle",
    "The tree used almost no CPU while it was watched, and no request was seen waiting for it. "
    "Nothing can be said of how its threads behave under load, so this is not an all-clear. Run "
    "the doctor again while it serves.",
)
SERVER_HUNG = FindingCode(
    "server-hung",
    "A process has requests to answer but used no CPU while it was watched, or it is stopped. It "
    "waits for a lock or for another service. A common cause is a thread pool that was started "
    "before a fork, as with gunicorn's `--preload`: the child waits for threads that it does "
    "not have. `py-spy dump` shows where a Python process waits.",
)


def hung_processes(sample: Sample, load: Load) -> Iterator[Finding]:
    if stopped := [process for process in sample.processes if process.stopped]:
        yield SERVER_HUNG.warning(
            f"A signal has stopped {listed(stopped)}.",
            f"Run `kill -CONT {' '.join(str(process.pid) for process in stopped)}`.",
        )
    for tree in _trees(sample):
        if not any(process.stopped for process in tree) and (hung := _hung(tree, load)):
            on_lock = any(process.waits_for_lock for process in hung)
            yield SERVER_HUNG.warning(
                f"Requests wait for {listed(hung)}, which used no CPU in {sample.seconds:.1f} s"
                + (". All threads there wait for a lock." if on_lock else "."),
                _hang_advice(hung, tree),
            )


def idle_trees(sample: Sample, load: Load) -> Iterator[Finding]:
    for tree in _trees(sample):
        if _is_idle(tree, load) and not _hung(tree, load) and not any(p.stopped for p in tree):
            used = sum(process.used for process in tree)
            yield SERVER_IDLE.note(
                f"The tree of {tree[0]} is idle: it used {used:.0%} of one CPU in "
                f"{sample.seconds:.1f} s. Most faults show only under load.",
                f"Send it requests, and meanwhile run again: servepin doctor {tree[0].root}",
            )


def never_joined(sample: Sample, load: Load) -> Iterator[Finding]:
    """A note, since other rules report the harm that it does, if there is any."""
    front_ends = {process.parent for process in sample.processes if process.placement}
    busy = [process for process in load.processes if process.pid not in front_ends]
    for reason in dict.fromkeys(each.unjoined for each in busy if each.unjoined):
        alike = [process for process in busy if process.unjoined == reason]
        yield NEVER_JOINED.note(
            f"{listed(alike)} runs under `servepin run`, but has not joined: {reason.cause}.",
            reason.fix,
        )


def _trees(sample: Sample) -> list[list[Process]]:
    roots = dict.fromkeys(process.root for process in sample.processes)
    return [[process for process in sample.processes if process.root == root] for root in roots]


def _is_idle(processes: Sequence[Process], load: Load) -> bool:
    used = sum(process.used for process in processes)
    return used < _LEAST_USE or max(used, load.of(processes).demand) < _LEAST_DEMAND


def _hung(tree: Sequence[Process], load: Load) -> list[Process]:
    """The processes that have a request and make no progress."""
    # One that is ready to run only waits behind others, however little CPU it gets.
    resting = [p for p in tree if _is_idle([p], load) and load.of([p]).demand < _LEAST_DEMAND]
    if on_lock := [each for each in resting if each.has_client and each.waits_for_lock]:
        return on_lock
    # While some process works, the others may only be waiting for its result.
    return [each for each in tree if each.has_request] if len(resting) == len(tree) else []


def _hang_advice(hung: Sequence[Process], tree: Sequence[Process]) -> str:
    first = hung[0]
    look = f"run `py-spy dump --pid {first.pid}`" if first.is_python else "read its log"
    parent = next((process for process in tree if process.pid == first.parent), None)
    forked = parent is not None and parent.command == first.command
    if parent and forked and first.waits_for_lock and openmp_libraries(parent.libraries):
        how = "Remove `--preload`" if "--preload" in parent.command else "Load it after the fork"
        return (
            f"{how}: the parent has loaded the model's OpenMP pool, whose threads do not survive "
            f"a fork. If it still hangs, {look}."
        )
    return f"To see what it waits for, {look}."
