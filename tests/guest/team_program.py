"""A worker whose model is a real GNU OpenMP team, resized at checkpoints as torch's is.

Importing torch under emulation would take minutes. So libgomp is loaded alone, and driven through
servepin's own classes for torch. Each thread of an operator reads from /proc where it runs.
"""

import ctypes
import importlib.util
import os
import random
import time
import zlib
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

from harness.faults.program import Program
from servepin import CpuSet
from servepin._lending import owner, timings
from servepin._runtimes.models.torch.pool import TorchPool, TorchTeam
from servepin._runtimes.native.openmp import shorten_openmp_spin
from servepin._worker.serving import loans
from servepin._worker.serving.masks import ThreadMasks

OPERATORS = 5
_OPERATOR_SECONDS = 0.01
_BODY = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Operator(NamedTuple):
    """One parallel region. Each thread gives its mask and the CPU that it was on."""

    request: int
    began: float
    ended: float
    masks: list
    cpus: list
    threads_in_process: int


def state_and_cpu(task):
    """The state of the thread with that folder in /proc, and the CPU on which it last ran."""
    fields = Path(task, "stat").read_text().rpartition(")")[2].split()
    return fields[0], int(fields[36])


def _torchs_libgomp():
    folder = Path(importlib.util.find_spec("torch").origin).parent
    return str(next(folder.glob("lib/libgomp*.so*")))


class TeamProgram(Program):
    """Each method is a message that the driver may send."""

    def load_model(self):
        """Call it after `join`."""
        shorten_openmp_spin()
        self._library = library = ctypes.CDLL(_torchs_libgomp())
        library.omp_set_num_threads(8)  # as if it had been loaded before the pin
        torch = SimpleNamespace(
            get_num_threads=library.omp_get_max_threads, set_num_threads=library.omp_set_num_threads
        )
        pool = TorchPool(torch, {}, has_compiled=bool)
        self._team, self._requests = TorchTeam(pool, library), 0
        self._worker.attach(pool)
        self._worker.ready()

    def ignore_speed(self):
        """Make lending independent of the emulator, which may stall a CPU for any length of time.

        Every width counts as useful, and an owner waits without its usual bound.
        """
        timings._WORTHWHILE = timings._PROMISING = 99
        timings._WARM_UP, timings._ENOUGH = 0, 1
        owner.longest_wait, loans.LONGEST_WAIT = lambda service: 60, 60
        loans.Loans._span_at = lambda *_: 0.001

    def never_wait_for_cores(self):
        owner.Owner.wait_for_cores = lambda _: True

    def never_move_helpers(self):
        ThreadMasks.widen_team = lambda *_: None

    def leave_helpers_away(self):
        ThreadMasks.recall_helpers = lambda _: None

    def _parallel(self, body):
        self._library.GOMP_parallel(_BODY(lambda _: body()), None, 0, 0)

    def _operator(self):
        seen, began = [], time.monotonic()

        def body():
            seen.append((CpuSet(os.sched_getaffinity(0)), state_and_cpu("/proc/thread-self")[1]))
            time.sleep(_OPERATOR_SECONDS)

        self._parallel(body)
        threads = len(os.listdir("/proc/self/task"))
        return Operator(self._requests, began, time.monotonic(), *zip(*seen), threads)

    def _infer(self, operator):
        self._requests += 1
        with self._worker.request():
            checkpoints, results = self._worker.checkpoints(), []
            for _ in range(OPERATORS):
                if time.monotonic() >= checkpoints.next_look:
                    checkpoints.look(self._team)
                results.append(operator())
            checkpoints.pause()
        return results

    def serve(self, requests, mean_pause):
        """Run requests after random pauses, and give all their operators."""
        pauses, operators = random.Random(os.getpid() + self._requests), []
        for _ in range(requests):
            time.sleep(pauses.uniform(0, 2 * mean_pause))
            operators += self._infer(self._operator)
        return operators

    def compute_until(self, path):
        """Run a request whose threads all compute until that file exists."""
        data = bytes(1 << 22)

        def body():
            while not os.path.exists(path):
                zlib.crc32(data)  # which releases the GIL

        self._infer(lambda: self._parallel(body))

    def run_team_of(self, threads):
        """Start helper threads outside any loan, as a library that sets its own width does."""
        self._library.GOMP_parallel(_BODY(lambda _: None), None, threads, 0)
