"""Workers under load on two cores: every answer is checked, and the plan is judged by /proc."""

import functools
import os
import signal
import time
from multiprocessing.connection import wait
from pathlib import Path
from random import Random

import numpy as np

from harness.faults.model_program import INPUTS, ModelProgram
from harness.faults.workers import WorkerGroup
from servepin import CpuSet
from servepin._ledger.folder import Folder
from servepin._ledger.members import read_members

HANG_SECONDS = 20
FEWEST, MOST = 2, 4  # workers
_WORK, _PAUSE = 0.008, 0.06


class Broken(Exception):
    """A request failed, hung or had another answer, or the plan did not come right."""


class Fleet(WorkerGroup):
    """One thread drives all workers, so load flows only inside `serve_until`.

    `model` is the ONNX file that workers serve, and `large_model` one for filling memory with.
    """

    def __init__(self, random, model, large_model):
        super().__init__()
        self.model, self.large_model = model, large_model
        self.widest = {}  # the most threads that each member has had for a request
        self.excused = {}  # for each member, words of the warnings that a fault gave reason for
        self._expected, self._numbers = {}, Random(random.random())
        self.stock_answers = functools.cache(self.run_stock)
        self.random, self.folder = random, Folder(os.environ)
        self.cpus = CpuSet(os.sched_getaffinity(0))
        self.requests, self.slowest, self.recoveries = 0, 0.0, []
        self.stopped = set()
        self.only = None  # the one member that gets requests, so that the others lend
        self._sent, self._due, self._seen, self._last_reply = {}, {}, {}, {}

    @property
    def running(self):
        return [member for member in self.members if member not in self.stopped]

    def run_stock(self, model, prepare=lambda member: None):
        """The answer to every request, from a process under SERVEPIN_DISABLE=1."""
        member = self.start(kind=ModelProgram)
        try:
            member.call("setenv", "SERVEPIN_DISABLE", "1")
            prepare(member)
            member.call("join_and_load", model)
            return member.call("all_answers")
        finally:
            self.kill(member)

    def add(self, model=None, prepare=lambda member: None):
        """Start a worker. `prepare` is called with it before it joins."""
        model = model or self.model
        expected, member = self.stock_answers(model), self.start(kind=ModelProgram)
        self._expected[member] = expected
        prepare(member)
        self.tell(member, "join_and_load", model)
        return member

    def anyone(self, but=None):
        return self.random.choice([member for member in self.running if member is not but])

    def change_members(self, spare=None):
        """One worker more or one fewer. `spare` is not killed, and one always runs on."""
        if len(self.members) >= self.random.randint(FEWEST + 1, MOST):
            self.kill(self.anyone(but=spare))
        else:
            self.add()

    def excuse(self, member, *words):
        """From now on, allow this member the warnings that contain any of these words."""
        self.excused.setdefault(member, set()).update(words)

    def tell(self, member, method, *arguments):
        """Queue a message between a member's requests."""
        self.serve_until(lambda: member not in self._sent, f"a turn for {method}")
        self._send(member, method, *arguments)
        self._sent[member] = time.monotonic(), None

    def ask(self, member, method, *arguments):
        """Call a method between a member's requests, while the others serve on."""
        self.tell(member, method, *arguments)
        self.serve_until(lambda: member not in self._sent, f"the answer to {method}")
        return self._last_reply[member]

    def kill(self, member):
        super().kill(member)
        self.stopped.discard(member)
        tables = (self._sent, self._due, self._seen, self._last_reply, self._expected)
        for table in (*tables, self.widest, self.excused):
            table.pop(member, None)

    def await_stop(self, member):
        def halted():
            return Path(f"/proc/{member.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"

        self.serve_until(halted, "the worker to stop")
        self.stopped.add(member)

    def resume(self, member):
        os.kill(member.pid, signal.SIGCONT)
        self.stopped.remove(member)
        if member in self._sent:  # the time that it stood still is no hang
            self._sent[member] = time.monotonic(), self._sent[member][1]

    def serve_for(self, seconds):
        end = time.monotonic() + seconds
        self.serve_until(lambda: time.monotonic() >= end, "time to pass")

    def serve_until(self, condition, what):
        deadline = time.monotonic() + 3 * HANG_SECONDS
        while not condition():
            if time.monotonic() > deadline:
                raise Broken(f"waited in vain for {what}")
            self._send_requests()
            waiting = {member.socket: member for member in self.running if member in self._sent}
            for socket in wait(waiting, 0.02):
                self._check_answer(waiting[socket])

    def _send(self, member, *message):
        try:
            member.send(*message)
        except OSError:
            raise Broken(f"worker {member.pid} has died") from None

    def _send_requests(self):
        now = time.monotonic()
        for member in self.running:
            if member in self._sent:
                if now - self._sent[member][0] > HANG_SECONDS:
                    raise Broken(f"worker {member.pid} hangs")
            elif member is self.only or (not self.only and now >= self._due.get(member, 0)):
                number = self._numbers.getrandbits(32)
                self._send(member, "request", number, _WORK)
                self._sent[member] = now, number

    def _check_answer(self, member):
        sent, number = self._sent.pop(member)
        try:
            answer = member.receive()
        except (RuntimeError, EOFError, OSError) as error:
            raise Broken(f"worker {member.pid} did not answer: {error!r}") from None
        self._last_reply[member] = answer
        if number is not None:
            (values, threads, _), expected = answer, self._expected[member][number % INPUTS]
            if not np.allclose(values, expected, atol=1e-5) or not 1 <= threads <= len(self.cpus):
                raise Broken(f"worker {member.pid} answered {answer}, and stock {expected}")
            self.widest[member] = max(threads, self.widest.get(member, 0))
            now = time.monotonic()
            self.requests, self.slowest = self.requests + 1, max(self.slowest, now - sent)
            self._due[member] = now + _PAUSE * (number % 997) / 500
            self._seen[member] = sent, member.serving_cpus()  # it is idle, so it holds no loan

    def await_lending(self, borrower):
        """Load one member alone until it gets both cores, which shows the others to be idle."""
        self.only, self.widest[borrower] = borrower, 0
        self.serve_until(lambda: self.widest[borrower] > 1, "an idle worker to lend")
        self.only = None

    def recover(self):
        """Note how long it takes from now until the plan is right."""
        started = time.monotonic()
        try:
            self.serve_until(lambda: not self._wrong(started), "the plan to be right")
        except Broken as error:
            raise Broken(f"{error}: {self._wrong(started)}") from None
        self.recoveries.append(time.monotonic() - started)

    def _wrong(self, since):
        """What is wrong with the plan, if anything. A stopped worker keeps its assignment."""
        if any(self._seen.get(member, (0,))[0] < since for member in self.running):
            return "not every worker has served a request since"
        assigned = {member.entry.pid: member.assignment for member in read_members(self.folder)}
        if assigned.keys() != {member.pid for member in self.members} or not all(assigned.values()):
            return f"the ledger holds {assigned}"
        planned = {pid: each.placement.cpus for pid, each in assigned.items()}
        pinned = [planned[pid] for pid, each in assigned.items() if each.placement.pinned]
        # Workers float only when they outnumber the cores, and pinned ones share no core before.
        shared = sum(map(len, pinned)) > len(CpuSet.union(pinned)) and len(assigned) <= len(
            self.cpus
        )
        if CpuSet.union(planned.values()) != self.cpus or shared:
            return f"the cores are assigned as {planned}, in {read_members(self.folder)}"
        for member in self.running:
            if self._seen[member][1] != planned[member.pid]:
                return f"{member.pid} runs on {self._seen[member][1]}, and the plan is {planned}"
        return None
