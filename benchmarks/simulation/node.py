"""Workers, queues and loans on one node, as events in time.

Each worker has the real `Loans`, and through it the real borrower, policy and timings. The clock,
the locks, the threads and the model are simulated. Shares are fixed, and do not follow activity.
"""

import collections
import contextlib
import heapq
import itertools
import random
import tempfile
from dataclasses import dataclass, field
from types import SimpleNamespace
from unittest import mock

from benchmarks import IN_MEMORY
from benchmarks.simulation import costs, stand_ins
from benchmarks.simulation.workload import OPERATORS, Model, Request, random_size
from servepin._lending import borrower, owner
from servepin._lending.groups import LendableGroup
from servepin._lending.policy import longest_wait
from servepin._lending.timings import widths_between
from servepin._worker.serving import loans


@dataclass
class Service:
    """One model's workers behind a queue, which hands a request to the worker idle longest.

    It is loaded by a list of `requests`, or by `clients` that each wait for their answer.
    Running it fills `finished` with each request's arrival and latency.
    """

    model: Model
    workers: int
    threads: int
    requests: list = field(default_factory=list)
    clients: int = 0
    finished: list = field(default_factory=list)
    queue: collections.deque = field(default_factory=collections.deque)
    free: collections.deque = field(default_factory=collections.deque)

    def latencies(self, since):
        return [latency for arrival, latency in self.finished if arrival >= since]


def _fail(doing, error):
    raise error


class _Worker:
    def __init__(self, service, slot, descriptor, holders):
        self.service, self.slot, self.name = service, slot, f"worker{slot}"
        self.account = account = stand_ins.Account()
        self.team, self.seen_changes = stand_ins.GnuTeam(service.threads, account), 0
        table = stand_ins.Table(descriptor, holders, account)
        parts = stand_ins.Masks(service.threads, account), stand_ins.Pools()
        with mock.patch.object(loans, "LendingTable", return_value=table):
            self.loans = loans.Loans(
                contextlib.nullcontext(), *parts, lambda: service.threads, _fail
            )
            self.loans.set_share(service.threads)
            self.loans.connect(None, self.name, slot)
        self.loans.owner.idle_since = 0.0
        self.loans.owner.publish()

    def meet(self, workers):
        """Take the others as lenders, going round from its own place as `find_groups` does."""
        groups = [
            LendableGroup((other.name,), frozenset([other.slot]), other.service.threads)
            for other in workers[self.slot + 1 :] + workers[: self.slot]
        ]
        widths = widths_between(self.service.threads, sum(w.service.threads for w in workers))
        slots = {worker.name: SimpleNamespace(slot=worker.slot) for worker in workers}
        self.loans.set_neighbours(groups, widths, slots)


class Node:
    """Services that lend to each other: at `checkpoints`, or else for whole requests."""

    def __init__(self, services, checkpoints):
        self._services, self._checkpoints = services, checkpoints
        self._events, self._order, self._now = [], itertools.count(), 0.0
        self._holders, self._changes, self._sizes = {}, 0, random.Random(0)

    def run(self, seconds):
        """Serve the requests that arrive within that time."""
        self._end = seconds
        with (
            tempfile.TemporaryFile(dir=IN_MEMORY) as table,
            mock.patch.object(loans, "monotonic", self._clock),
            mock.patch.object(borrower, "loan_question", int),
        ):
            self._start_workers(table.fileno())
            for service in self._services:
                for request in service.requests:
                    self._at(request.arrival, self._arrive, service, request)
                for _ in range(service.clients):
                    self._send_next(service, 0.0)
            while self._events:
                self._now, _, action, arguments = heapq.heappop(self._events)
                action(*arguments)

    def _clock(self):
        return self._now

    def _start_workers(self, descriptor):
        each = (service for service in self._services for _ in range(service.workers))
        workers = [_Worker(s, slot, descriptor, self._holders) for slot, s in enumerate(each)]
        self._lenders = len(workers) - 1
        for worker in workers:
            worker.meet(workers)
            worker.service.free.append(worker)

    def _at(self, time, action, *arguments):
        heapq.heappush(self._events, (time, next(self._order), action, arguments))

    def _send_next(self, service, time):
        if time < self._end:
            self._at(time, self._arrive, service, Request(time, random_size(self._sizes)))

    def _arrive(self, service, request):
        service.queue.append(request)
        self._dispatch(service)

    def _dispatch(self, service):
        while service.queue and service.free:
            worker = service.free.popleft()
            worker.request = service.queue.popleft()
            record = worker.loans.owner
            record.width, record.requests = service.threads, record.requests + 1
            self._publish(record)
            self._wait_for_cores(worker, self._now)

    def _publish(self, record):
        record.publish()
        self._changes += 1

    def _wait_for_cores(self, worker, since):
        """Poll as `Owner` does. An owner whose wait runs out shares its cores, at half speed."""
        waited, is_lent = self._now - since, worker.slot in self._holders
        if is_lent and waited < longest_wait(worker.loans.owner.service):
            pause = max(owner._POLL_SECONDS, waited / 8) + costs.POLL_DELAY
            self._at(self._now + pause, self._wait_for_cores, worker, since)
            return
        worker.size, worker.operator = worker.request.size * (1 + is_lent), 0
        worker.account.seconds += costs.REQUEST
        if not is_lent:
            worker.loans.start(self._now)
        self._compute(worker)

    def _compute(self, worker):
        """Pass a checkpoint, and run operators until the next one that has something to do."""
        lending, service = worker.loans, worker.service
        if self._checkpoints and self._now >= lending.next_look:
            lending.look(worker.team)
            to_read = self._lenders * (worker.seen_changes != self._changes)
            worker.account.seconds += costs.LOOK + costs.READ_LENDER * to_read
            worker.seen_changes = self._changes
        width = lending.width or service.threads
        if self._checkpoints:  # without them it stands for ONNX Runtime: a pool for each width
            worker.team.run_at(width)
        time, seconds = self._now + worker.account.settle(), service.model.time(width) * worker.size
        while worker.operator < len(OPERATORS):
            time += seconds * OPERATORS[worker.operator]
            worker.operator += 1
            if self._checkpoints and time >= lending.next_look:
                break
        self._at(time, self._compute if worker.operator < len(OPERATORS) else self._finish, worker)

    def _finish(self, worker):
        service, record = worker.service, worker.loans.owner
        worker.loans.pause()
        worker.loans.finish(self._now, succeeded=True)
        record.width, record.idle_since = 0, self._now
        self._publish(record)
        answered = self._now + worker.account.settle() + service.model.outside
        service.finished.append((worker.request.arrival, answered - worker.request.arrival))
        self._at(answered, self._become_free, worker)
        if service.clients:
            self._send_next(service, answered)

    def _become_free(self, worker):
        worker.service.free.append(worker)
        self._dispatch(worker.service)
