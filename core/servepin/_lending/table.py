"""The lending table: the file where workers say whether they are busy, and borrowers lock cores.

A worker writes only the record in its own slot. A loan is a POSIX lock on the lender's slot, so
it ends with the borrower's death, and a forked child does not inherit it.
"""

from __future__ import annotations

import fcntl
import os
import struct
import zlib
from typing import NamedTuple

from .._ledger.entries import key_of
from .._ledger.folder import Folder, SharedFile
from .._ledger.records import FORMAT

NAME = f"board.{FORMAT}"
RECORD = struct.Struct("<IIQddQQd??6x")
_FLOCK = struct.Struct("hhqqi4x")
_LOCK_SPAN = 1 << 20


class Record(NamedTuple):
    """One worker's row in the lending table.

    `tag` names the writer, since slots are reused. `width` is its threads at work, or 0 when it
    is idle. `idle_since` is on the monotonic clock, and `service` is its usual request time.
    `requests`, `loans`, `waits` and `waited` count since it joined. `away` is set only by the
    first release, while it works on borrowed cores alone. With `helpers_away`, some of its
    threads have a neighbour's CPUs as their mask, ready for the next loan.
    """

    tag: int
    width: int
    requests: int
    idle_since: float
    service: float
    loans: int
    waits: int
    waited: float
    away: bool
    helpers_away: bool = False


def tag_of(entry_name: str) -> int:
    return zlib.crc32(key_of(entry_name).encode()) | 1


def record_in(content: bytes, slot: int, entry_name: str) -> Record | None:
    """That worker's record in the table's content, if it has written one."""
    if len(content) < (slot + 1) * RECORD.size:
        return None
    record = Record(*RECORD.unpack_from(content, slot * RECORD.size))
    return record if record.tag == tag_of(entry_name) else None


def loan_question(slot: int) -> bytes:
    """The argument of `LendingTable.loan_on` for a slot. It never changes, so callers keep it."""
    return _FLOCK.pack(fcntl.F_RDLCK, os.SEEK_SET, slot * _LOCK_SPAN, 1, 0)


class LendingTable(SharedFile):
    """The open lending table."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, NAME)

    def take(self, slots: list[int], loan: int) -> bool:
        """Lock these slots, and say whether all were free. The lock's length numbers the loan."""
        descriptor, length = self.checked(), 1 + loan % (_LOCK_SPAN // 2)
        try:
            for slot in slots:
                fcntl.lockf(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB, length, slot * _LOCK_SPAN)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def give_back(self, slots: list[int] | None = None) -> None:
        """Unlock these slots, or all."""
        descriptor = self.checked()
        if slots is None:
            fcntl.lockf(descriptor, fcntl.LOCK_UN)
        for slot in slots or ():
            fcntl.lockf(descriptor, fcntl.LOCK_UN, _LOCK_SPAN, slot * _LOCK_SPAN)

    def loan_on(self, question: bytes) -> bytes | None:
        """A value that stands for the loan on a slot, or None if there is none."""
        answer = fcntl.fcntl(self.descriptor, fcntl.F_GETLK, question)
        return None if answer[0] == fcntl.F_UNLCK else answer
