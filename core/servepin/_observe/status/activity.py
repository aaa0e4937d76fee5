"""Compare two readings of the status: which threads computed between them."""

from __future__ import annotations

from collections.abc import Iterator

from ..._base.findings import Finding, FindingCode, counted
from ..proc.processes import ThreadTime
from .model import Status, Unjoined, WorkerState

THREADS_OVER_PLAN = FindingCode(
    "threads-over-plan",
    "More threads of a worker compute at once than its plan gives it. They belong to a pool that "
    "servepin does not size, such as the program's own threads or those of a runtime that it "
    "does not know, and they wait for each other on the worker's cores. Size that pool by "
    "`servepin.current_worker().placement.threads`. `servepin doctor` says more.",
)
NEVER_JOINED = FindingCode(
    "never-joined",
    "The process was started under `servepin run`, but is not a worker, so nothing pins it or "
    "sizes its threads. The message gives the reason. It is a warning if the process computes.",
)
_LEAST_DEMAND = 0.1  # of the time, for a thread to count as computing
_PART_OF_BUSIEST = 0.25  # of that thread's running time; lighter threads only wait behind others
_SLACK = 1.25


def with_activity(before: Status, now: Status) -> Status:
    """The later reading, with each worker's busy threads and the findings that they lead to."""
    seconds = now.time - before.time
    earlier = {worker.key: worker for worker in before.workers}
    workers = [_measured(earlier.get(each.key), each, seconds) for each in now.workers]
    return now._replace(workers=tuple(workers))


def _measured(before: WorkerState | None, now: WorkerState, seconds: float) -> WorkerState:
    if before is None or not now.thread_times or seconds <= 0:
        return now
    shares = [
        time.shares_since(before.thread_times.get(thread, ThreadTime()), seconds)
        for thread, time in now.thread_times.items()
    ]
    least_running = _PART_OF_BUSIEST * max(share.running for share in shares)
    demands = [sum(s) for s in shares if sum(s) >= _LEAST_DEMAND and s.running >= least_running]
    planned = max(now.placement.threads, before.placement.threads)
    borrowed = now.loans != before.loans or now.borrowed_threads or before.borrowed_threads
    # Threads that take turns, as a web server's do, are many but want no more CPUs than one.
    over = not borrowed and len(demands) > planned and sum(demands) > planned * _SLACK
    findings = [_over_plan(now, len(demands))] if over else []
    return now._replace(
        busy_threads=len(demands), over_plan=over, findings=(*now.findings, *findings)
    )


def _over_plan(worker: WorkerState, busy: int) -> Finding:
    threads = counted(worker.placement.threads, "thread")
    return THREADS_OVER_PLAN.warning(
        f"{worker.name} ({worker.pid}) computes on {busy} threads, and its plan has {threads}.",
        f"Limit the pool that servepin does not size to {threads}.",
    )


def all_findings(status: Status) -> list[Finding]:
    """The findings of the plan, of the workers' activity and of unjoined processes, each once."""
    of_workers = (finding for worker in status.workers for finding in worker.findings)
    return [*dict.fromkeys(of_workers), *_never_joined(status.unjoined)]


def _never_joined(processes: tuple[Unjoined, ...]) -> Iterator[Finding]:
    """One finding for all the processes that have the same name and reason."""
    for name, reason in dict.fromkeys((each.name, each.reason) for each in processes):
        alike = [each for each in processes if (each.name, each.reason) == (name, reason)]
        yield NEVER_JOINED.finding(
            "warning" if any(each.computing for each in alike) else "note",
            f"{name} ({', '.join(str(each.pid) for each in alike)}) runs under `servepin run`, "
            f"but has not joined: {reason.cause}.",
            reason.fix,
        )
