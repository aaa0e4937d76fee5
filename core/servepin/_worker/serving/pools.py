"""Keeping the thread pools, and each serving thread's memory policy, at the size of the share."""

from __future__ import annotations

import errno
import os
import sys
import threading
from collections.abc import Callable, Collection
from typing import TypeVar

from ..._base.cpuset import CpuSet
from ..._base.findings import Finding, FindingCode, Severity
from ..._base.interruptions import is_programs_own
from ..._base.options import thread_cap
from ..._base.pool import Pool
from ..._system.kernel.memory_policy import prefer_nodes
from ..._system.machine.model import Machine
from ..reporting import Reporter

Result = TypeVar("Result")

MEMORY_POLICY_DROPPED = FindingCode(
    "memory-policy-dropped",
    "The kernel refuses `set_mempolicy`, as Docker's default profile does without "
    "`CAP_SYS_NICE`. CPUs are still pinned, and since that happens before the weights load, "
    "they land on the worker's node anyway. On one node nothing is lost.",
)


class _Applied(threading.local):
    """What the calling thread's pools were last set to. Runtimes keep a width for each thread."""

    threads = 0
    generation = -1
    nodes = CpuSet()
    widened: Pool | None = None


class PoolManager:
    """All the pools of the process. It outlasts a `leave`, as do the caps that its pools have seen.

    `generation` grows whenever threads have to size their pools again. A library that runs fewer
    than `default_threads` threads when it is first seen was limited by the user.
    """

    def __init__(self, report: Reporter) -> None:
        self._report = report
        self.default_threads = len(os.sched_getaffinity(0))
        self.generation = 0
        self.warns_of_memory_policy = False
        self.scan: Callable[[], bool] = bool  # looks for native libraries, and is true for new ones
        self.is_sizing = False
        self._smallest_share = sys.maxsize
        self._nodes = CpuSet()
        self._pools: tuple[Pool, ...] = ()  # replaced whole, so that any thread may read it
        self._applied = _Applied()
        self._modules = 0
        self._frameworks_variables: set[str] = set()

    def disregard(self, variables: Collection[str]) -> None:
        """Take these thread counts in the environment for the framework's, and not the user's."""
        for variable in variables:
            count = thread_cap(os.environ, variable) or self.default_threads
            self.default_threads = min(self.default_threads, count)
        self._frameworks_variables.update(variables)

    def variable_cap(self, variable: str) -> int | None:
        """The cap that the user has set in an environment variable, if any."""
        return None if variable in self._frameworks_variables else thread_cap(os.environ, variable)

    def learn_machine(self, machine: Machine) -> None:
        """Take the machine as it is before the first pin."""
        self.default_threads = min(self.default_threads, machine.budget)
        self.warns_of_memory_policy |= len(machine.topology.nodes) > 1

    def start_sizing(self) -> None:
        """Let `apply` resize, now that the user's counts in the loaded libraries have been read.

        Later libraries load under a pin, and so may default to as few threads as the share.
        """
        self.is_sizing = True
        self.default_threads = min(self.default_threads, self._smallest_share)

    def follow(self, threads: int, nodes: CpuSet) -> None:
        """Take a new placement. Each thread applies it in `apply`."""
        self._nodes, self._smallest_share = nodes, min(self._smallest_share, threads)
        if self.is_sizing:
            self.default_threads = min(self.default_threads, threads)
        self.generation += 1

    def attach(self, pool: Pool) -> None:
        self._pools = (*self._pools, pool)
        self.generation += 1

    def detach(self, pool: Pool) -> None:
        self._pools = tuple(other for other in self._pools if other is not pool)

    def apply(self, threads: int) -> None:
        """Size the calling thread's pools. This costs next to nothing if they have that size."""
        applied = self._applied
        if len(sys.modules) != self._modules:
            self.rescan()
        if applied.widened is not None:
            self._resize(applied.widened, applied.threads or threads)
            applied.widened = None
        if (applied.threads != threads or applied.generation != self.generation) and self.is_sizing:
            generation, applied.threads = self.generation, 0  # so that an interruption is made good
            if applied.nodes != self._nodes:
                self._prefer(self._nodes)
            for pool in self._pools:
                self._resize(pool, threads)
            applied.threads, applied.generation = threads, generation

    def widen(self, pool: Pool, threads: int) -> None:
        """Resize one pool for a loan. The next `apply` undoes it."""
        self._applied.widened = pool
        self._resize(pool, threads)

    def can_run(self, threads: int) -> bool:
        return all(self._call(pool, pool.can_run, threads) for pool in self._pools)

    def find_helpers(self, threads: int) -> tuple[Pool, Collection[int]] | None:
        """The pool that knows its helper threads for a loan of that width, and those threads."""
        for pool in self._pools:
            if (helpers := self._call(pool, pool.helper_threads, threads)) is not None:
                return pool, helpers
        return None

    def rest(self) -> None:
        """Stop the calling thread's helpers from spinning, in the pools that a loan widened."""
        widened = self._applied.widened
        for pool in self._pools if widened is None else (widened,):
            self._call(pool, pool.rest)

    def maintain(self) -> None:
        if len(sys.modules) != self._modules:
            self.rescan()
        for pool in self._pools:
            self._call(pool, pool.maintain)

    def caps(self, from_environment: int | None) -> dict[str, int]:
        """The user's own thread counts, by what set them."""
        caps = {"OMP_NUM_THREADS": from_environment} if from_environment else {}
        for pool in self._pools:
            caps.update(self._call(pool, pool.caps) or {})
        return caps

    def rescan(self) -> None:
        """Look for new native libraries. They arrive with imports, so `sys.modules` shows when."""
        modules = len(sys.modules)
        try:
            self.generation += self.scan()
        except Exception as error:
            if is_programs_own(error):
                raise
            self._report.failure("looking for OpenMP and BLAS", error)
            if isinstance(error, OSError):  # out of descriptors, perhaps: look again next time
                return
        self._modules = modules

    def _resize(self, pool: Pool, threads: int) -> None:
        self._call(pool, pool.resize, threads)

    def _call(self, pool: Pool, method: Callable[..., Result], *arguments: int) -> Result | None:
        try:
            return method(*arguments)
        except Exception as error:
            if is_programs_own(error):
                raise
            self.detach(pool)
            self._report.failure(f"sizing a {type(pool).__name__}", error)
            return None

    def _prefer(self, nodes: CpuSet) -> None:
        try:
            prefer_nodes(nodes)
        except OSError as error:
            if is_programs_own(error):
                raise
            severity: Severity = "warning" if self.warns_of_memory_policy else "note"
            self._report(memory_policy_dropped(error, severity))
        self._applied.nodes = nodes


def memory_policy_dropped(error: OSError, severity: Severity) -> Finding:
    return MEMORY_POLICY_DROPPED.finding(
        severity,
        f"The kernel refuses a memory policy ({error.strerror}), so it is dropped. Memory still "
        "lands on the node of the CPU that first writes it.",
        "To allow it in Docker, add --cap-add SYS_NICE."
        if error.errno == errno.EPERM
        else "Nothing: this kernel cannot place memory there.",
    )
