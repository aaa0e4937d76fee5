"""One process's part in the ledger: staying registered, and keeping the plan current."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping

from .._base.findings import Finding, FindingCode
from .._base.log import debug
from .._planner.model import Request
from .._system.errors import cause_of
from .._system.machine.model import Topology
from .entries import OwnEntry, entry_names, key_of, read_if_alive
from .folder import Folder
from .members import read_members, replan
from .plan_file import PlanFile, read_plan
from .records import Assignment, PublishedPlan

_PEERS_CHECKED = 8  # each worker watches the next few, so that together they watch everybody
LEDGER_UNUSABLE = FindingCode(
    "ledger-unusable",
    "The folder through which workers share the budget cannot be used: it is read-only, full, "
    "or a default folder that someone else could write. The worker serves, keeps its cores if "
    "it had any and otherwise is not pinned, and tries again twice a second. Set `SERVEPIN_DIR` "
    "to a writable local folder.",
)
LEDGER_DAMAGED = FindingCode(
    "ledger-damaged",
    "A file of the ledger was deleted or overwritten while workers ran. They write it again "
    "within a second, and no request is lost. A fixed claim cannot do that: restart that server "
    "to have its cores counted again.",
)
LEDGER_ENTRY_UNREADABLE = FindingCode(
    "ledger-entry-unreadable",
    "A live worker's entry is damaged or in a format that this release does not read, so its "
    "cores are not counted and may be shared. Restart that worker, with the same release as the "
    "others.",
)
_ELSEWHERE = "Set SERVEPIN_DIR to a writable local folder that all workers share."
_TROUBLES = {
    "gone": ("is gone and cannot be made again", _ELSEWHERE),
    "denied": ("cannot be used by this user", _ELSEWHERE),
    "short": ("cannot be opened just now", "Raise the process's limit of open files or memory."),
    "broken": ("cannot be used", _ELSEWHERE),
}


class Membership:
    """One process's entry and its view of the plan. Only one thread may use it at a time.

    `sync` may wait for the planners' lock and raise OSError. `poll` does neither.
    """

    def __init__(self, folder: Folder, report: Callable[[Finding], None]) -> None:
        self.folder, self._report = folder, report
        self.entry = OwnEntry(folder)
        self.plan_file = PlanFile(folder)
        self.head = b""
        self._stated: tuple[Request, Mapping[str, int]] | None = None
        self._round = 0
        self._unplanned: set[str] = set()
        self.published: PublishedPlan | None = None

    @property
    def assignment(self) -> Assignment | None:
        return self.published.assignments.get(self.entry.name) if self.published else None

    def poll(self) -> bool:
        """Whether there is a new plan. An unreadable one is left for `sync` to mend."""
        try:
            if self.plan_file.head() == self.head:
                return False
            head, published = read_plan(self.plan_file.descriptor)
        except OSError:
            return False
        if published is not None:
            self.head, self.published = head, published
        return published is not None

    def sync(self, topology: Topology, request: Request, caps: Mapping[str, int]) -> None:
        """Write the entry again if it has changed, and plan if the members have."""
        self.folder.prepare()
        self.plan_file.refresh()
        stated = (request._replace(previous=None), caps)
        closed = bool(self.entry.name) and not self.entry.file.is_ours()
        damaged = bool(self.entry.name) and not self.entry.intact()
        if damaged or stated != self._stated:
            self.entry.write(request, caps)
            self._stated = stated
        if not self._current():
            with self.plan_file.locked(self._assigned) as must_plan:
                if must_plan and not self._current():
                    self._replan(topology)
        if damaged and not closed:
            self._report(self._damage("This worker's entry was deleted or overwritten"))

    def claim(self, topology: Topology, request: Request, known: set[str]) -> bool:
        """Hold fixed cores across exec, unless a fixed claim outside `known` got in first."""
        self.folder.prepare()
        self.plan_file.refresh()
        with self.plan_file.locked():
            if any(m.request.fixed and m.file not in known for m in read_members(self.folder)):
                return False
            self.entry.write(request, {})
            self._replan(topology)
        os.set_inheritable(self.entry.file.descriptor, True)
        return True

    def _assigned(self) -> bool:
        return self.poll() and self.assignment is not None

    def _current(self) -> bool:
        self.poll()
        published = self.published
        if (
            published is None
            or self.entry.name not in published.assignments
            or not self.plan_file.intact()
        ):
            return False
        present, planned = (
            entry_names(self.folder),
            published.assignments.keys() | published.ignored,
        )
        # The writer of a new entry plans for it. Others step in only if it is still new next time.
        earlier, self._unplanned = self._unplanned, present - planned
        if earlier & self._unplanned:
            return False
        if not set(map(key_of, planned - present)) <= set(map(key_of, self._unplanned)):
            return False
        names = list(published.assignments)
        self._round += 1
        first = names.index(self.entry.name) + self._round * _PEERS_CHECKED
        watched = {names[(first + step) % len(names)] for step in range(_PEERS_CHECKED)}
        return all(read_if_alive(self.folder, name, 0) is not None for name in watched & present)

    def _replan(self, topology: Topology) -> None:
        head, last = read_plan(self.plan_file.descriptor)
        if last is None and (self.published or head) and head == self.plan_file.head():
            self._report(self._damage("The plan was deleted or overwritten"))
        published, foreign = replan(self.folder, topology, last or self.published)
        self.head, self.published = self.plan_file.write(published), published
        debug("wrote a plan for %d workers in %s", len(published.assignments), self.folder.path)
        if foreign:
            message = (
                f"{self.folder.file(min(foreign))} belongs to a live worker, and is damaged or "
                "in another format. That worker's cores are not counted."
            )
            fix = "Restart that worker, with the same release of servepin as this one."
            self._report(LEDGER_ENTRY_UNREADABLE.warning(message, fix))

    def _damage(self, what: str) -> Finding:
        message = f"{what} in {self.folder.path}, and is written again."
        fix = "Keep clean-up jobs out of that folder, or set SERVEPIN_DIR to another."
        return LEDGER_DAMAGED.warning(message, fix)

    def leave(self, topology: Topology) -> None:
        """Withdraw, and hand the cores to the others at once."""
        try:
            self.entry.withdraw()
            if self.plan_file.is_ours():
                with self.plan_file.locked():
                    self._replan(topology)
        finally:
            self.close()

    def close(self) -> None:
        self.entry.close()
        self.plan_file.close()


def unusable(folder: Folder, error: OSError, outcome: str) -> Finding:
    """The finding for an error in using the ledger. `outcome` says what happens instead."""
    debug("the ledger in %s cannot be used", folder.path, error=error)
    state, fix = _TROUBLES[cause_of(error)]
    message = f"The ledger in {folder.path} {state}: {error.strerror or error}. {outcome}"
    return LEDGER_UNUSABLE.warning(message, fix)
