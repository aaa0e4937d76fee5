"""A plain Python worker that does what its driver asks, over the socket on standard input."""

import ctypes
import errno
import functools
import gc
import mmap
import os
import signal
import sys
import time
import traceback
import zlib
from multiprocessing.connection import Connection

import servepin
from servepin._ledger.plan_file import PlanFile
from servepin._system.kernel import seccomp
from servepin._system.machine.reader import MachineReader
from servepin._worker.placing import activity, reconciler


def digest(number):
    """The right answer to the request with that number."""
    return zlib.crc32(b"%d" % number)


class Program:
    """Each method is a message that the driver may send."""

    def __init__(self):
        self._worker = self._weights = None
        self._leaked = []
        self._stop_on_loan = False

    def setenv(self, name, value):
        os.environ[name] = value

    def join(self, name="worker", **options):
        """Returns how long that took, in seconds of the clock and of this thread's CPU time."""
        framework = servepin.Framework(log=lambda finding: None)
        started, used = time.perf_counter(), time.thread_time()
        self._worker = servepin.join(name, framework=framework, **options)
        return time.perf_counter() - started, time.thread_time() - used

    def ready(self):
        self._worker.ready()

    def leave(self):
        self._worker.leave()

    def placement(self):
        return self._worker.placement

    def findings(self):
        return self._worker.findings

    def answer(self, number):
        return digest(number)

    def request(self, number, work):
        """Sleeps as if it scaled perfectly, so that borrowing pays on any machine."""
        with self._worker.request() as turn:
            if self._stop_on_loan and turn.threads > self._worker.fair_threads:
                self._stop_on_loan = False
                os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(work / turn.threads)
            return self.answer(number), turn.threads, servepin.CpuSet(os.sched_getaffinity(0))

    def serve_alone(self, requests, leak):
        """Many requests without the driver, long enough to borrow. Returns how many did."""
        loans = 0
        for number in range(requests):
            loans += self.request(number, 0.001)[1] > self._worker.fair_threads
            if leak:
                self._leaked.append(object())
        return loans

    def load(self, size):
        """Write `size` bytes of weights, and return their address."""
        self._weights = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        self._weights.madvise(mmap.MADV_DONTDUMP)  # keeps it a mapping of its own
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._weights))
        ctypes.memset(address, 1, size)
        return address

    def heap_blocks(self):
        gc.collect()
        sys._clear_type_cache()  # it fills slowly, up to a fixed size
        return sys.getallocatedblocks()

    def fork(self):
        """The child idles, and the driver ends it by its id."""
        if child := os.fork():
            return child
        os.close(0)
        time.sleep(60)
        os._exit(0)

    def stop_on_loan(self):
        self._stop_on_loan = True

    def stop_under_lock(self):
        """Stop with the ledger locked and a plan in hand, which it writes on waking."""
        write = PlanFile.write

        def interrupted(plan_file, published):
            PlanFile.write = write
            os.kill(os.getpid(), signal.SIGSTOP)
            return write(plan_file, published)

        PlanFile.write = interrupted
        while PlanFile.write is interrupted:  # another worker may plan first
            for generous in (1000, 1001):
                self.join(cores=generous)

    def deny_memory_policy(self):
        """A real seccomp filter that answers EPERM, as Docker's does."""
        seccomp._ERRNO_ZERO |= errno.EPERM
        seccomp.skip_memory_policy()

    def keep_pin(self):
        """Never give the pin up. An emulated CPU that stalls looks like one that others crowd."""
        activity.CrowdingMeter.update = lambda *_: None

    def keep_share(self):
        """Report no activity, so that shares do not follow it."""
        activity.ActivityMeter.update = lambda *_: None

    def read_limits_once(self):
        MachineReader.limits = functools.cache(MachineReader.limits)

    def lend_across_nodes(self):
        find = reconciler.find_groups
        reconciler.find_groups = lambda topology, *rest: find(topology._replace(nodes={}), *rest)


def main(program):
    """Do what the driver asks until it hangs up."""
    driver = Connection(0)
    while True:
        try:
            method, arguments, keywords = driver.recv()
        except (EOFError, ConnectionError):
            return
        try:
            answer = getattr(program, method)(*arguments, **keywords), None
        except Exception:
            answer = None, traceback.format_exc()
        driver.send(answer)


if __name__ == "__main__":
    main(Program())
