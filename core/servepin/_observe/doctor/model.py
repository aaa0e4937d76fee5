"""What the doctor saw of some process trees in a second or two, as values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from ..._base.cpuset import CpuSet
from ..._planner.model import Placement
from ..._system.machine.model import Topology
from ..proc.throttling import Throttling
from ..unjoined import Reason

VLLM_BINDING = "VLLM_CPU_OMP_THREADS_BIND"  # vLLM makes OpenMP's binding variables of it


class Thread(NamedTuple):
    """One thread. `running` and `waiting` (for a CPU) are shares of the sample's time.

    `mask` has the CPUs that it may use while it works, and `ran_on` those that it was seen on.
    """

    tid: int
    mask: CpuSet
    running: float = 0.0
    waiting: float = 0.0
    ran_on: CpuSet = CpuSet()
    name: str = ""

    @property
    def demand(self) -> float:
        """The share of the time that it wanted a CPU."""
        return self.running + self.waiting


class Process(NamedTuple):
    """One process. What could not be read has its default."""

    pid: int
    root: int  # the PID of the first process of its tree
    name: str
    threads: tuple[Thread, ...]
    cpuset: CpuSet
    used: float = 0.0  # its CPU time, as a number of CPUs
    parent: int = 0
    command: tuple[str, ...] = ()
    is_python: bool = True
    has_plugin: bool = False  # a plugin recognises its command
    quota_groups: tuple[str, ...] = ()
    variables: Mapping[str, str] = {}  # only those that size or bind threads
    libraries: frozenset[str] = frozenset()
    memory: Mapping[int, int] = {}  # its anonymous bytes on each node
    gpu_nodes: CpuSet = CpuSet()
    seccomp: bool = False

    # These held for the whole sample.
    stopped: bool = False
    has_client: bool = False  # a connection that it has accepted
    has_request: bool = False  # one that it has not read, or has begun and not finished
    waits_for_lock: bool = False

    # Its relation to servepin.
    under_run: bool = False
    unjoined: Reason | None = None
    ledger: str = ""  # the same for all the workers of one ledger
    placement: Placement | None = None  # set if servepin moves and sizes it
    chosen_cpus: CpuSet | None = None  # its `cpus` option
    borrowed: bool = False  # it had a neighbour's cores during the sample

    @property
    def busy_threads(self) -> int:
        """How many of its threads wanted a CPU at once, on average."""
        return round(sum(thread.demand for thread in self.threads))

    @property
    def over_plan(self) -> bool:
        return self.placement is not None and self.busy_threads > self.placement.threads

    @property
    def mask(self) -> CpuSet:
        """Its first thread's mask, which is what `taskset -p` shows and what children inherit."""
        return next((t for t in self.threads if t.tid == self.pid), self.threads[0]).mask

    def __str__(self) -> str:
        return f"{self.name} ({self.pid})"


class Sample(NamedTuple):
    """Some process trees over `seconds`. `busy` is each CPU's share of time at anybody's work.

    The PIDs in `ended` did not last. Those in `denied` and `too_slow` were read only in part.
    """

    topology: Topology
    seconds: float
    processes: tuple[Process, ...]
    busy: Mapping[int, float] = {}
    throttling: Mapping[str, Throttling] = {}
    ended: tuple[int, ...] = ()
    denied: tuple[int, ...] = ()
    too_slow: tuple[int, ...] = ()
    counts_waiting: bool = True

    def busy_share(self, cpus: CpuSet) -> float:
        return sum(self.busy.get(cpu, 0.0) for cpu in cpus) / max(1, len(cpus))
