"""The one owner of a worker's placement."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Callable, Iterator

from ..._base import clock
from ..._base.cpuset import CpuSet
from ..._base.log import debug
from ..._ledger.membership import unusable
from ..._lending.groups import find_groups
from ..._lending.timings import widths_between
from ..._planner.model import Placement
from ..._planner.scope import scope_of
from ..._system.machine.model import Machine
from ..._system.machine.reader import MachineReader
from ..._system.machine.start_mask import marker
from ..._system.machine.sysroot import Sysroot
from ..base import Worker
from ..reporting import Reporter
from ..serving.requests import RequestTracker
from .activity import ActivityMeter, CrowdingMeter, Usage
from .background import PERIOD_SECONDS
from .chosen_mask import ChosenMask
from .share import Settings, Share


class Reconciler:
    """Makes the ledger, the masks and the pools match what the worker should have.

    Only servepin's thread calls it. Each step compares what is wanted with what was last applied
    in full, so a step that fails is simply made again half a second later. It alone writes the
    worker's `placement`, `fair_threads` and `widths`.
    """

    def __init__(self, worker: Worker, requests: RequestTracker, report: Reporter) -> None:
        self._worker, self._requests, self._report = worker, requests, report
        self.share: Share | None = None
        self.listeners: tuple[Callable[[Placement], object], ...] = ()
        self.steady_since = clock.now()
        self.forget()

    def forget(self) -> None:
        """Drop all that belongs to the present entry, whose files must be closed already."""
        self.applied_head = b""
        self._applied: Placement | None = None
        self._lending: object = None
        self._activity, self._crowding = ActivityMeter(), CrowdingMeter()
        self._counters: tuple[float, float, float, int] | None = None
        self._next_full_step = 0.0
        self._has_entry = False

    def hold(self, settings: Settings, serving: bool, full: bool) -> None:
        """One step for a worker that wants a share. One that is not `full` only reads the plan."""
        due = time.monotonic() >= self._next_full_step
        with self._reporting("reading the machine"):
            self._prepare()
        if self.share is None:
            return
        share = self.share
        if full or due:
            self._next_full_step = time.monotonic() + PERIOD_SECONDS * 0.9
            with self._reporting("measuring the worker"):
                self._chosen_mask.review(settings.options)
                self._measure(share, settings, serving)
            with self._reporting("counting the workers", in_ledger=True):
                share.count_arrivals(settings, serving)
            with self._reporting("reading the limits"):
                caps = self._requests.pools.caps(settings.max_threads)
                share.sync(settings, self._activity.level, self._crowding.crowded, caps)
        else:
            share.membership.poll()
        if not share.has_request:  # the limits could not be read yet
            return
        with self._reporting("applying the placement"):
            self._apply(share.placement(), share.reader)
        with self._reporting("arranging loans", in_ledger=True):
            self._arrange_lending(share, settings, serving)
        self.applied_head = share.membership.head
        if due:
            self._maintain()

    def release(self) -> None:
        """The step for a worker that has left or stands by: give the share back."""
        share, self._worker.widths = self.share, ()
        if share is None or not self._has_entry:
            return
        with self._reporting("ending loans", in_ledger=True):
            self._requests.loans.disconnect()
        with contextlib.suppress(OSError):  # the others notice by themselves that it has gone
            share.membership.leave(share.reader.topology)
        with self._reporting("leaving"):
            self._chosen_mask.review(share.request.options)
            machine = share.reader.machine()
            self._apply(
                Placement(machine.limits.cpus, CpuSet(), machine.budget, False), share.reader
            )
        self.forget()

    def _prepare(self) -> None:
        if self.share is None:
            reader = MachineReader(Sysroot())
            share = Share(reader, self._report)
            now = share.request.limits._replace(cpus=CpuSet(os.sched_getaffinity(os.getpid())))
            self._requests.pools.learn_machine(Machine(reader.topology, now))
            self._chosen_mask = ChosenMask(reader, self._requests.masks, self._report)
            self.share = share
        elif not self._has_entry:
            self.share.start_afresh()
        self._has_entry = True

    def _read_counters(self) -> tuple[float, float, float, int]:
        # This thread's own work is no load, or else writing one plan could cause the next.
        return clock.now(), time.process_time() - time.thread_time(), *self._requests.totals()

    def _measure(self, share: Share, settings: Settings, serving: bool) -> None:
        after = self._read_counters()
        before = self._counters = self._counters or after
        seconds, cpu, in_requests, count = (new - old for new, old in zip(after, before))
        if seconds < PERIOD_SECONDS / 2:
            return
        self._counters, usage = after, Usage(seconds, cpu, in_requests, int(count))
        options, placement = settings.options, self._worker.placement
        if serving and options.lend and options.gpu is None:
            self._activity.update(usage)
        else:
            self._activity.level = ""
        others: frozenset[int] = frozenset()
        if placement.pinned and options.pin is None and options.cpus is None and usage.load > 0.1:
            topology = share.reader.topology
            own = CpuSet.union(core.cpus for core in topology.cores_in(placement.cpus))
            cores = topology.cores_in(scope_of(topology, share.request).cpus - own)
            others = frozenset(core.cpus.first for core in cores)
        self._crowding.update(usage, placement.threads, others)

    def _apply(self, placement: Placement, reader: MachineReader) -> None:
        """The one step that changes the placement. If it raises, the next step makes it again."""
        worker, assignment = self._worker, self.share and self.share.membership.assignment
        worker.fair_threads = (assignment and assignment.fair_threads) or placement.threads
        for_children = marker(reader.mask, placement.cpus)
        if not for_children.items() <= os.environ.items():
            os.environ.update(for_children)
        if placement == self._applied:
            return
        debug("%s is placed on %s", worker.name, placement)
        if placement.threads != worker.placement.threads:
            self.steady_since = clock.now()
        self._applied, self._lending, worker.placement = None, None, placement
        self._requests.place(placement)
        self._applied = placement
        for listener in self.listeners:
            with self._reporting("telling the adapter of a new placement"):
                listener(placement)

    def _arrange_lending(self, share: Share, settings: Settings, serving: bool) -> None:
        membership, loans = share.membership, self._requests.loans
        published, assignment = membership.published, membership.assignment
        wanted = (published, share.request, serving)
        if wanted == self._lending:
            return
        if published is None or assignment is None or not assignment.lends:
            self._worker.widths = ()
            loans.stop_lending()
        else:
            name, assignments = membership.entry.name, published.assignments
            # The user's `cores` limits borrowing too, and a framework's grant does not.
            options = share.request.options._replace(cores=settings.options.cores)
            request = share.request._replace(options=options)
            groups, widest = find_groups(share.reader.topology, request, name, assignments)
            self._worker.widths = widths_between(assignment.placement.threads, widest)
            if serving:
                loans.connect(membership.folder, membership.entry.key, assignment.slot)
                loans.set_neighbours(groups, self._worker.widths, assignments)
        self._lending = wanted

    def _maintain(self) -> None:
        with self._reporting("checking the affinity masks"):
            for mask in self._requests.mend_masks():
                self._chosen_mask.report_replaced(mask)
        with self._reporting("checking loans", in_ledger=True):
            self._requests.maintain()
        self._requests.pools.maintain()

    @contextlib.contextmanager
    def _reporting(self, doing: str, *, in_ledger: bool = False) -> Iterator[None]:
        """Report a failure of one part of a step, and go on with the next part."""
        try:
            yield
        except Exception as error:
            if in_ledger and isinstance(error, OSError) and self.share is not None:
                outcome = "The worker keeps the cores that it has."
                self._report(unusable(self.share.membership.folder, error, outcome))
            else:
                self._report.failure(doing, error)
