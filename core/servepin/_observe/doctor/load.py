"""Work out which threads of a sample are busy, and which CPUs they were meant to use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ..._base.cpuset import CpuSet
from ..._base.findings import counted
from ..._base.openmp import binding_variables
from ..runtimes import loaded_runtimes
from .model import VLLM_BINDING, Process, Sample, Thread

# Threads may want this multiple of their CPUs before that is a fault: a front end adds a little.
SLACK = 1.25
_ALWAYS_BUSY, _BARELY_BUSY = 0.75, 0.02
_SHARE_OF_BUSIEST = 0.25
_JIT_COMPILERS = ("C1 Compiler", "C2 Compiler")  # busy for a JVM's first minutes only
_MAX_NAMED = 4


class Busy(NamedTuple):
    """A busy thread, with its process."""

    process: Process
    thread: Thread


class Load:
    """A group of busy threads. `running` and `demand` are their sums, in CPUs."""

    def __init__(self, members: Iterable[Busy]) -> None:
        self.members = list(members)
        threads = [each.thread for each in self.members]
        self.running = sum(thread.running for thread in threads)
        self.demand = sum(thread.demand for thread in threads)
        self.cpus = CpuSet.union(thread.mask for thread in threads)
        self.processes = list({each.process.pid: each.process for each in self.members}.values())

    def __len__(self) -> int:
        return len(self.members)

    def __iter__(self) -> Iterator[Busy]:
        return iter(self.members)

    def within(self, cpus: CpuSet) -> Load:
        return Load(each for each in self if each.thread.mask <= cpus)

    def of(self, processes: Iterable[Process]) -> Load:
        pids = {process.pid for process in processes}
        return Load(each for each in self if each.process.pid in pids)

    @property
    def waiting_share(self) -> float:
        return 1 - self.running / self.demand if self.demand else 0.0

    def __str__(self) -> str:
        return f"{counted(len(self), 'busy thread')} of {listed(self.processes)}"


def busy_threads(sample: Sample) -> Load:
    """The threads that do the work. Light ones are left out: anybody's load makes them wait.

    A borrower counts only with its own share: what it borrows, the owner is not using.
    """
    threads = [
        Busy(process, thread)
        for process in sample.processes
        for thread in process.threads
        if thread.demand >= _BARELY_BUSY and not thread.name.startswith(_JIT_COMPILERS)
    ]
    floor = _SHARE_OF_BUSIEST * max((each.thread.running for each in threads), default=0.0)
    found: list[Busy] = []
    taken: dict[int, int] = {}
    for process, thread in sorted(threads, key=lambda each: -each.thread.running):
        if thread.running < floor and thread.demand < _ALWAYS_BUSY:
            continue
        if process.borrowed and process.placement:
            taken[process.pid] = taken.get(process.pid, 0) + 1
            if taken[process.pid] > process.placement.threads:
                continue
            thread = thread._replace(mask=process.placement.cpus)
        found.append(Busy(process, thread))
    return Load(sorted(found, key=lambda each: (each.process.pid, each.thread.tid)))


def start_masks(sample: Sample) -> dict[int, CpuSet]:
    """For each process, the CPUs that its tree was started on, within its own cpuset."""
    roots = {}
    for process in sample.processes:
        if process.pid == process.root and not process.placement:
            own = process.threads if _pins_first_thread(process) else ()
            roots[process.pid] = CpuSet.union([process.mask, *(thread.mask for thread in own)])
    return {
        each.pid: roots.get(each.root, each.cpuset) & each.cpuset or each.cpuset
        for each in sample.processes
    }


def _pins_first_thread(process: Process) -> bool:
    """Whether a runtime narrows the first thread's mask, which then is not the user's."""
    if binding_variables(process.variables) or VLLM_BINDING in process.variables:
        return True
    return any(each.pins_threads == "all" for each in loaded_runtimes(process.libraries))


def allowed_cpus(sample: Sample, processes: Iterable[Process]) -> CpuSet:
    started = start_masks(sample)
    return CpuSet.union(started[process.pid] for process in processes)


def listed(things: Sequence[object]) -> str:
    """`a, b and c`, cut short where there are many."""
    names = [str(thing) for thing in things]
    if len(names) > _MAX_NAMED:
        names[_MAX_NAMED - 1 :] = [f"{len(names) - _MAX_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def named(ids: CpuSet, noun: str = "CPU") -> str:
    """`CPU 0`, `CPUs 0-3`."""
    return f"{noun}{'' if len(ids) == 1 else 's'} {ids}"
