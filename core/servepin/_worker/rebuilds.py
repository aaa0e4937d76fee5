"""When a worker may build a second copy of a model, for a runtime whose pool has a fixed width."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from .._base import clock
from .._base.findings import Finding, FindingCode
from .._base.interruptions import is_programs_own
from .._ledger.folder import Folder, SharedFile, try_lock
from .._ledger.members import Member, read_members
from .._lending import table
from .._system.machine.sysroot import Sysroot, field
from .placing.reconciler import Reconciler
from .placing.share import Share
from .reporting import Reporter

_STEADY_SECONDS = 10.0
_MEMORY_MARGIN = 1.25
_LOADING_SECONDS = 120.0  # how long a worker that does not say when it is ready is taken to load

NO_MEMORY_TO_REBUILD = FindingCode(
    "no-memory-to-rebuild",
    "To borrow cores or to change its number of threads, ONNX Runtime or OpenVINO has to load the "
    "model a second time, and that might not fit in memory. Page cache that is in use, tmpfs, "
    "and workers that have yet to load their models all count. The worker serves on as it is, and "
    "looks again every few seconds.",
)


@contextlib.contextmanager
def rebuild_turn(
    reconciler: Reconciler, report: Reporter, size: int, steady: bool, alone: bool
) -> Iterator[bool]:
    """Whether a copy of `size` bytes may be built within this block. It never waits."""
    share = reconciler.share
    is_settled = not steady or clock.now() - reconciler.steady_since >= _STEADY_SECONDS
    with contextlib.ExitStack() as stack:
        granted = False
        try:
            if share is not None and is_settled:
                granted = _grant(share, report, int(size * _MEMORY_MARGIN), alone, stack)
        except OSError as error:  # the free memory is not known just now
            if is_programs_own(error):
                raise
        yield granted


def _grant(
    share: Share, report: Reporter, needed: int, alone: bool, stack: contextlib.ExitStack
) -> bool:
    cgroups, published = share.reader.cgroups, share.membership.published
    workers = max(
        len(published.assignments) if published else 1, share.request.options.workers or 1
    )
    # Another worker's load is taken to need as much as this process has ever used.
    one_load = int((field(Sysroot().read("proc/self/status"), "VmHWM") or "0").split()[0]) << 10
    free = cgroups.memory_room()
    if free is None or workers * (needed + one_load) <= free:
        return not alone or _take_lock(share.membership.folder, stack)
    if not _take_lock(share.membership.folder, stack):
        return False
    free = cgroups.memory_room() or 0  # again, since the lock's last holder has used some
    needed += one_load * _count_loading(share)
    if needed > free:
        report(_no_memory(needed, free))
    return needed <= free


def _count_loading(share: Share) -> int:
    """The other workers whose memory may be yet to come: those announced, and those not ready."""
    folder, request = share.membership.folder, share.request
    members = read_members(folder)
    joined = max(1, sum(member.request.name == request.name for member in members))
    announced = max(0, (request.options.workers or 0) - joined)
    records = b""
    with contextlib.suppress(FileNotFoundError), open(folder.open(table.NAME), "rb") as file:
        records = file.read()
    others = [member for member in members if member.file != share.membership.entry.name]
    return announced + sum(_is_loading(folder, member, records) for member in others)


def _is_loading(folder: Folder, member: Member, records: bytes) -> bool:
    """A worker that lends enters the lending table when it is ready. Others are judged by age."""
    if member.assignment and table.record_in(records, member.assignment.slot, member.file):
        return False
    return time.time() - os.stat(folder.file(member.file)).st_mtime < _LOADING_SECONDS


def _no_memory(needed: int, free: int) -> Finding:
    return NO_MEMORY_TO_REBUILD.note(
        f"Loading the model again for another number of threads could take {needed >> 20} MiB, and "
        f"{max(0, free) >> 20} MiB are free. Until more is, it keeps the threads that it has.",
        "Raise the memory limit, or set SERVEPIN_WORKERS so that the first width is right.",
    )


def _take_lock(folder: Folder, stack: contextlib.ExitStack) -> bool:
    lock = stack.enter_context(contextlib.closing(SharedFile(folder, "rebuild.lock")))
    try:
        lock.refresh()
    except OSError as error:
        if is_programs_own(error):
            raise
        return True  # without a ledger there is nobody to ask
    return try_lock(lock.descriptor)
