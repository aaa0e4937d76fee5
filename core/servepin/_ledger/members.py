"""Who is in the ledger now, and the plan that follows from that."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Sequence
from typing import NamedTuple

from .._planner.activity import follow_activity
from .._planner.model import Request
from .._planner.plan import plan
from .._system.machine.model import Topology
from . import plan_file
from .entries import entry_names, key_of, read_live_entries
from .folder import Folder
from .records import Assignment, Entry, PublishedPlan


class Member(NamedTuple):
    """A live worker. `assignment` is from the latest plan, and None if that lacks it."""

    file: str
    entry: Entry
    assignment: Assignment | None

    @property
    def request(self) -> Request:
        request = self.entry.request
        if self.assignment is None or request.fixed:
            return request
        return request._replace(previous=self.assignment.placement)


def _members(
    folder: Folder, last: PublishedPlan | None, sweep: bool
) -> tuple[list[Member], set[str]]:
    """Each worker's newest entry, and the live files that are unreadable or superseded."""
    assignments = (
        {key_of(name): assignment for name, assignment in last.assignments.items()} if last else {}
    )
    files = read_live_entries(folder, sweep=sweep)
    members = {
        key_of(name): Member(name, entry, assignments.get(key_of(name)))
        for name, entry in files.items()
        if entry is not None
    }
    return list(members.values()), set(files) - {member.file for member in members.values()}


def read_members(folder: Folder) -> list[Member]:
    """The live workers, oldest first. Writes nothing; a folder that is absent has none."""
    if not os.path.lexists(folder.path):
        return []
    folder.verify()
    last = None
    with contextlib.suppress(OSError), open(folder.open(plan_file.NAME), "rb") as file:
        last = plan_file.read_plan(file.fileno())[1]
    return _members(folder, last, sweep=False)[0]


def replan(
    folder: Folder, topology: Topology, last: PublishedPlan | None
) -> tuple[PublishedPlan, set[str]]:
    """A plan for those who are alive, and the live entries that it could not read."""
    before = entry_names(folder)
    members, unread = _members(folder, last, sweep=True)
    requests = [member.request for member in members]
    fair = plan(topology, requests)
    placements, yielded = follow_activity(topology, requests, fair)
    assignments = {
        member.file: Assignment(
            placements[index],
            slot,
            lends=_lends(member.request) and index not in yielded,
            quota=",".join(quota.group for quota in member.request.limits.tight_quotas),
            findings=fair.concerns[index],
            fair_threads=fair.placements[index].threads,
        )
        for index, (member, slot) in enumerate(zip(members, _slots(members)))
    }
    # Dead entries of another user may be impossible to remove; they must not look new.
    remaining = (before & entry_names(folder)) | unread
    keys = set(map(key_of, assignments))
    foreign = {name for name in unread if key_of(name) not in keys}
    return PublishedPlan(assignments, frozenset(remaining - set(assignments))), foreign


def _lends(request: Request) -> bool:
    return request.options.lend and request.options.gpu is None and not request.fixed


def _slots(members: Sequence[Member]) -> list[int]:
    taken = {member.assignment.slot for member in members if member.assignment}
    free = (slot for slot in itertools.count() if slot not in taken)
    return [member.assignment.slot if member.assignment else next(free) for member in members]
