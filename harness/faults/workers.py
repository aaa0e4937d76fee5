"""Starting workers and talking to them."""

import contextlib
import multiprocessing
import os
import signal
import subprocess
import sys
from pathlib import Path

from harness.faults import program
from harness.processes import thread_masks
from servepin import CpuSet, read_machine

ROOT = Path(__file__).resolve().parents[2]
_ANSWER_SECONDS = 120


def two_cores():
    """A command prefix that confines to one hardware thread of each of two cores."""
    machine = read_machine()
    allowed = machine.limits.cpus
    cpus = CpuSet((core.cpus & allowed).first for core in machine.topology.cores_in(allowed)[:2])
    return ["taskset", "-c", str(cpus)]


class WorkerProcess:
    """One worker process. Without a command `prefix` it is forked, which is far quicker.

    A forked one may run a subclass of `Program`.
    """

    def __init__(self, prefix=None, kind=program.Program):
        self.socket, theirs = multiprocessing.Pipe()
        self._process = None
        if prefix is not None:
            command = [*prefix, sys.executable, "-m", program.__name__]
            self._process = subprocess.Popen(command, stdin=theirs.fileno(), cwd=ROOT)
            self.pid = self._process.pid
        elif pid := os.fork():
            self.pid = pid
        else:
            try:
                os.dup2(theirs.fileno(), 0)
                os.closerange(3, 4096)
                program.main(kind())
            finally:
                os._exit(0)
        theirs.close()

    def send(self, method, *arguments, **keywords):
        self.socket.send((method, arguments, keywords))

    def receive(self):
        if not self.socket.poll(_ANSWER_SECONDS):
            raise TimeoutError(f"worker {self.pid} hangs")
        value, failure = self.socket.recv()
        if failure:
            raise RuntimeError(f"worker {self.pid} failed:\n{failure}")
        return value

    def call(self, method, *arguments, **keywords):
        self.send(method, *arguments, **keywords)
        return self.receive()

    def cpus(self):
        """Where the kernel lets any of its threads run."""
        return CpuSet.union(map(CpuSet.parse, thread_masks(self.pid)))

    def serving_cpus(self):
        """Where the kernel lets its main thread run. Helper threads may be on a lender's cores."""
        return CpuSet(os.sched_getaffinity(self.pid))

    def warnings(self):
        return [finding.code for finding in self.call("findings") if finding.severity != "note"]

    def kill(self):
        os.kill(self.pid, signal.SIGKILL)
        if self._process:
            self._process.wait()
        else:
            os.waitpid(self.pid, 0)
        self.socket.close()


class WorkerGroup(contextlib.AbstractContextManager):
    """Workers that are all killed at the end."""

    def __init__(self):
        self.members = []

    def start(self, prefix=None, kind=program.Program):
        self.members.append(WorkerProcess(prefix, kind))
        return self.members[-1]

    def kill(self, member):
        self.members.remove(member)
        member.kill()

    def call(self, method, *arguments, **keywords):
        """Ask all at once."""
        for member in self.members:
            member.send(method, *arguments, **keywords)
        return [member.receive() for member in self.members]

    def __exit__(self, *_):
        while self.members:
            self.kill(self.members[-1])
