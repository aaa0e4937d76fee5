"""Finding out this worker's placement: from the ledger, or alone while that cannot be used."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from ..._base import clock
from ..._base.log import debug
from ..._base.options import Options
from ..._ledger.folder import Folder
from ..._ledger.members import read_members
from ..._ledger.membership import Membership, unusable
from ..._planner.model import Activity, Placement, Request
from ..._planner.plan import plan
from ..._system.machine.gpus import gpu_node
from ..._system.machine.reader import MachineReader
from ..reporting import Reporter

_EXPECTED_SECONDS = 30.0


class Settings(NamedTuple):
    """What the program asked for in `join`. `expected` is the framework's count of workers."""

    name: str
    options: Options
    revision: str = ""
    expected: int | None = None
    max_threads: int | None = None
    granted_cores: int | None = None


class Share:
    """This worker's place in the ledger. `request` is what it last told the planner."""

    def __init__(self, reader: MachineReader, report: Reporter) -> None:
        self.reader, self._report = reader, report
        self.request = Request("", reader.limits())
        self.start_afresh()

    def start_afresh(self) -> None:
        """Prepare a new entry, as after a fork. The old one must be closed already."""
        self.membership = Membership(Folder(os.environ), self._report)
        self.has_request = False
        self._last: Placement | None = None
        self._expecting, self._counted_in = True, b""
        self._stop_expecting_at: float | None = None

    def sync(
        self, settings: Settings, activity: Activity, crowded: bool, caps: Mapping[str, int]
    ) -> None:
        """Read the limits again and bring the ledger up to date, which may wait for its lock."""
        if self.membership.folder.is_another_users():
            self.membership.entry.withdraw()
            self.membership.close()
            self.start_afresh()
        stated, options = self.request, settings.options
        node = stated.gpu_node
        if options.gpu is not None and options.gpu != stated.options.gpu:
            node = gpu_node(self.reader.machine().gpus, options.gpu, os.environ)
        expected = settings.expected if self._expecting else None
        self.request = Request(
            settings.name,
            self.reader.limits(),
            options._replace(
                workers=options.workers or expected, cores=options.cores or settings.granted_cores
            ),
            settings.max_threads,
            node,
            revision=settings.revision,
            activity=activity,
            crowded=crowded,
        )
        self.has_request = True
        try:
            request = self.request._replace(previous=self._last)
            self.membership.sync(self.reader.topology, request, caps)
        except OSError as error:
            outcome = "Until it can, this worker does not see the others."
            self._report(unusable(self.membership.folder, error, outcome))
            if self._last is None or self.request.limits != stated.limits:
                self.membership.published, self._last = None, None

    def count_arrivals(self, settings: Settings, serving: bool) -> None:
        """Stop keeping room for the framework's other workers once they have all joined.

        Its count may be out of date, so the room is also given up some time after serving began.
        """
        if not (self._expecting and settings.expected):
            return
        if serving and self._stop_expecting_at is None:
            self._stop_expecting_at = clock.now() + _EXPECTED_SECONDS
        if self._stop_expecting_at is not None and clock.now() >= self._stop_expecting_at:
            debug("no longer expecting %d workers", settings.expected)
            self._expecting = False
        elif self._counted_in != self.membership.head:
            names = [member.request.name for member in read_members(self.membership.folder)]
            self._expecting = names.count(settings.name) < settings.expected
            self._counted_in = self.membership.head

    def placement(self) -> Placement:
        """The placement in the latest plan that included this worker."""
        assignment = self.membership.assignment
        if assignment is not None:
            for finding in assignment.findings:
                self._report(finding)
            self._last = assignment.placement
        self._last = self._last or self._alone()
        return self._last

    def _alone(self) -> Placement:
        """Plan without the others. All would choose the same cores, so only explicit CPUs pin."""
        options = self.request.options
        if options.pin is None and options.cpus is None:
            options = options._replace(pin=False)
        alone = plan(self.reader.topology, [self.request._replace(options=options)])
        for finding in alone.findings:
            self._report(finding)
        return alone.placements[0]
