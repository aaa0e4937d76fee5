"""Faults that come from the program that a worker lives in, or from its limits."""

import functools
import os
import tempfile

from harness.cgroups import ChildCgroup, NoCgroups
from harness.faults.fleet import Broken
from harness.faults.kinds import kind

_ALARMS = 150
_OWN_MEMORY = 8 << 20  # what servepin's modules and threads take


@kind
def signal_handlers_raise(fleet):
    victim = fleet.anyone()
    fleet.change_members(spare=victim)  # so that a request has a new plan to apply
    outcomes = fleet.ask(victim, "serve_under_alarms", fleet.random.random(), _ALARMS)
    for raised, caught in outcomes:
        if raised != caught:
            raise Broken(f"a handler raised {raised}, and the program caught {caught}")
    fleet.recover()
    fleet.await_lending(fleet.anyone(but=victim))  # a request that never ended would prevent it


@kind
def descriptors_exhausted(fleet):
    """The clock starts when there are descriptors again."""
    victim = fleet.anyone()
    fleet.excuse(victim, "Too many open files", "[weights-not-shared]", "[model-not-rebuilt]")
    fleet.ask(victim, "exhaust_descriptors")
    fleet.change_members(spare=victim)
    fleet.serve_for(fleet.random.uniform(0.6, 1.2))
    fleet.ask(victim, "free_descriptors")
    fleet.recover()


@kind
def descriptors_closed(fleet):
    victim = fleet.anyone()
    fleet.excuse(victim, "Bad file descriptor", "[weights-not-shared]", "[model-not-rebuilt]")
    fleet.ask(victim, "close_all_and_open_files")
    fleet.change_members(spare=victim)
    fleet.serve_for(0.6)
    fleet.recover()
    if damage := fleet.ask(victim, "damaged_files"):
        raise Broken(f"the program's files were touched: {damage}")


def can_limit_memory():
    try:
        with ChildCgroup(memory=1 << 30) as group:
            return group.peak_memory() >= 0
    except (NoCgroups, OSError):
        return False


@functools.cache
def stock_peak(fleet):
    """The memory in which a process under SERVEPIN_DISABLE=1 serves the large model."""
    with ChildCgroup(memory=1 << 30) as group:
        fleet.run_stock(fleet.large_model, lambda member: group.add(member.pid))
        return group.peak_memory()


@kind
def tight_memory(fleet):
    """A newcomer has a limit that stock survives, and its cache counts against that for good.

    The limits range from just enough for stock to enough for borrowing.
    """
    spare = os.path.getsize(fleet.large_model) * 16 * fleet.random.random() ** 2
    limit = stock_peak(fleet) + _OWN_MEMORY + spare
    with ChildCgroup(memory=limit) as group, tempfile.TemporaryDirectory(dir="/dev/shm") as cache:

        def confine(member):
            group.add(member.pid)
            member.call("setenv", "SERVEPIN_CACHE_DIR", cache)

        victim = fleet.only = fleet.add(fleet.large_model, confine)
        try:
            fleet.ask(victim, "ready")
            fleet.serve_for(1.5)
            fleet.only = None
            fleet.recover()
        finally:
            fleet.kill(victim)
    fleet.recover()
