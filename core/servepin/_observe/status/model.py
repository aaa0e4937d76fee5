"""The workers of one ledger at one moment, as values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..._base.cpuset import CpuSet
from ..._base.findings import Finding
from ..._lending.table import Record
from ..._planner.model import Placement
from ..._system.machine.model import Machine
from ..proc.cpu_times import CpuTime
from ..proc.processes import ThreadTime
from ..proc.throttling import Throttling
from ..unjoined import Reason


class Cap(NamedTuple):
    """The most threads that the user allows a worker, and the setting that says so."""

    threads: int
    source: str


class Unjoined(NamedTuple):
    """A process under `servepin run` that is not a worker."""

    pid: int
    name: str
    reason: Reason
    computing: bool

    def as_json(self) -> dict[str, Any]:
        return {**self._asdict(), "reason": self.reason.cause}


class WorkerState(NamedTuple):
    """One worker: its plan, and what the kernel shows of it."""

    key: str
    name: str
    pid: int
    placement: Placement
    fixed: bool = False
    actual: CpuSet | None = None  # the union of its threads' masks; None if it cannot be seen
    borrowed: CpuSet = CpuSet()  # neighbours' CPUs that it has on loan
    drifted: bool = False
    overlap: CpuSet = CpuSet()  # its CPUs on cores that another worker owns too
    record: Record | None = None  # None if it takes no part in lending
    throttling: Throttling | None = None
    cpu_seconds: float | None = None
    findings: tuple[Finding, ...] = ()
    cap: Cap | None = None
    chosen_cpus: CpuSet | None = None  # its `cpus` option
    gave_up_share: bool = False  # it is idle, and busy workers have its cores
    gave_up_pin: bool = False
    thread_times: Mapping[int, ThreadTime] = {}
    busy_threads: int | None = None  # this and the next need two readings
    over_plan: bool = False

    @property
    def loans(self) -> int:
        return self.record.loans if self.record else 0

    @property
    def borrowed_threads(self) -> int:
        width = self.record.width if self.record else 0
        return max(len(self.borrowed), width - self.placement.threads)

    def as_json(self) -> dict[str, Any]:
        counters = ("requests", "loans", "waits", "waited")
        return {
            "name": self.name,
            "pid": self.pid,
            **self.placement.as_json(),
            "actual_cpus": None if self.actual is None else list(self.actual),
            "borrowed_cpus": list(self.borrowed),
            "overlap_cpus": list(self.overlap),
            "drifted": self.drifted,
            "fixed": self.fixed,
            "busy_threads": self.busy_threads,
            "over_plan": self.over_plan,
            "cap": self.cap and self.cap._asdict(),
            "gave_up_share": self.gave_up_share,
            "gave_up_pin": self.gave_up_pin,
            "lending": self.record and {name: getattr(self.record, name) for name in counters},
            "throttling": self.throttling and self.throttling._asdict(),
        }


class Status(NamedTuple):
    """One reading of a ledger. `machine` has this process's limits. `workers` are oldest first."""

    folder: str
    machine: Machine
    workers: tuple[WorkerState, ...]
    cpu_times: dict[int, CpuTime]
    time: float
    unjoined: tuple[Unjoined, ...] = ()

    def earlier(self, worker: WorkerState) -> WorkerState:
        """The same worker in this earlier reading, or `worker` itself if it is new."""
        return next((each for each in self.workers if each.key == worker.key), worker)
