"""The status in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping

from .model import Status, WorkerState

_Labels = Mapping[str, object]

# Name, help, and a worker's value: None where it has none.
_OF_A_WORKER: tuple[tuple[str, str, Callable[[WorkerState], float | None]], ...] = (
    ("threads", "Compute threads in the plan.", lambda w: w.placement.threads),
    ("busy_threads", "Threads that computed during the scrape.", lambda w: w.busy_threads),
    ("thread_cap", "The user's own limit on its threads.", lambda w: w.cap and w.cap.threads),
    ("pinned", "1 if it owns its CPUs, 0 if it floats.", lambda w: w.placement.pinned),
    ("planned_cpus", "CPUs in the plan.", lambda w: len(w.placement.cpus)),
    (
        "actual_cpus",
        "CPUs that its threads may run on.",
        lambda w: len(w.actual) if w.actual else None,
    ),
    ("borrowed_threads", "Threads that it has on loan now.", lambda w: w.borrowed_threads),
    (
        "drift",
        "1 if its masks differ from the plan, loans aside.",
        lambda w: w.drifted if w.actual else None,
    ),
    ("overlap_cpus", "Its CPUs on cores that another worker owns too.", lambda w: len(w.overlap)),
    ("cpu_seconds_total", "CPU time that it has used.", lambda w: w.cpu_seconds),
    ("requests_total", "Requests that it has marked.", lambda w: w.record and w.record.requests),
    ("loans_total", "Requests for which it borrowed.", lambda w: w.record and w.record.loans),
    ("waits_total", "Times that it waited for lent cores.", lambda w: w.record and w.record.waits),
    ("wait_seconds_total", "Time spent on those waits.", lambda w: w.record and w.record.waited),
    ("quota_cpus", "Its tightest CPU quota.", lambda w: w.throttling and w.throttling.quota),
    (
        "quota_periods_total",
        "Periods of that quota in which its cgroup ran.",
        lambda w: w.throttling and w.throttling.periods,
    ),
    (
        "throttled_periods_total",
        "Periods in which its cgroup was throttled.",
        lambda w: w.throttling and w.throttling.throttled,
    ),
    (
        "throttled_seconds_total",
        "Time for which its cgroup was throttled, summed over CPUs.",
        lambda w: w.throttling and w.throttling.seconds,
    ),
)


def metrics(status: Status) -> bytes:
    """All metrics, in UTF-8 whatever the locale."""
    return "".join(f"{line}\n" for line in _lines(status)).encode("utf-8", "replace")


def _lines(status: Status) -> Iterator[str]:
    # Neither names nor, across containers, PIDs are unique, so the ledger's key is a label too.
    workers = [(w, {"name": w.name, "pid": w.pid, "worker": w.key}) for w in status.workers]
    yield from _family("workers", "Live workers in the ledger.", [({}, len(workers))])
    text = "Processes under servepin run that compute and are not workers."
    yield from _family("unjoined", text, [({}, sum(each.computing for each in status.unjoined))])
    for name, text, value in _OF_A_WORKER:
        yield from _family(f"worker_{name}", text, [(labels, value(w)) for w, labels in workers])
    owned = [(w.placement.cpus, labels) for w, labels in workers if w.placement.pinned]
    for name, text, holders in (
        ("cpu_owner", "1 for each CPU that a worker owns.", owned),
        ("cpu_borrower", "1 for each CPU on loan.", [(w.borrowed, who) for w, who in workers]),
    ):
        yield from _family(
            name, text, [({"cpu": cpu, **labels}, 1) for cpus, labels in holders for cpu in cpus]
        )
    yield from _family(
        "cpu_busy_seconds_total",
        "Time that a CPU has spent on anybody's work.",
        [({"cpu": cpu}, time.busy) for cpu, time in status.cpu_times.items()],
    )


def _family(name: str, text: str, samples: Iterable[tuple[_Labels, float | None]]) -> Iterator[str]:
    yield f"# HELP servepin_{name} {text}"
    yield f"# TYPE servepin_{name} {'counter' if name.endswith('_total') else 'gauge'}"
    for labels, value in samples:
        if value is not None:
            pairs = ",".join(f'{key}="{_escaped(str(label))}"' for key, label in labels.items())
            yield f"servepin_{name}{pairs and f'{{{pairs}}}'} {value:.15g}"


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
