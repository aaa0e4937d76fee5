"""The file that holds the current plan, and whose lock orders the planners.

It is written in place and never mapped, so that truncating it can kill nobody. Its first line
changes with every plan, and has a checksum by which a reader knows a torn or damaged one.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import time
import zlib
from collections.abc import Callable, Iterator

from .entries import write_whole
from .folder import Folder, SharedFile, try_lock
from .records import FORMAT, PublishedPlan, decode_plan, encode_plan

NAME = f"plan.{FORMAT}"
_HEAD = b"servepin plan %016x %08x %08x\n"  # generation, length, CRC-32
HEAD_BYTES = len(_HEAD % (0, 0, 0))
_MAX_BYTES = 1 << 26
_STUCK_SECONDS = 0.5  # a holder that writes nothing for this long is taken to be stopped
_MAX_WAIT_SECONDS = 5.0
_SPARE_LOCKS = 4


def _read(descriptor: int) -> tuple[bytes, bytes | None]:
    head = os.pread(descriptor, HEAD_BYTES, 0)
    try:
        length, checksum = (int(word, 16) for word in head.split()[3:])
    except ValueError:
        return head, None
    body = os.pread(descriptor, min(abs(length), _MAX_BYTES), HEAD_BYTES)
    return head, body if zlib.crc32(body) == checksum else None


def read_plan(descriptor: int) -> tuple[bytes, PublishedPlan | None]:
    """The first line, and the plan unless it is missing or damaged."""
    head, body = _read(descriptor)
    return head, decode_plan(body) if body else None


def _unlock(file: SharedFile) -> None:
    if file.is_ours():
        fcntl.flock(file.descriptor, fcntl.LOCK_UN)


class PlanFile(SharedFile):
    """The open plan file."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder, NAME)

    def head(self) -> bytes:
        return os.pread(self.descriptor, HEAD_BYTES, 0)

    def intact(self) -> bool:
        return _read(self.descriptor)[1] is not None

    def write(self, published: PublishedPlan) -> bytes:
        body = encode_plan(published) + b"\n"
        head = _HEAD % (time.time_ns(), len(body), zlib.crc32(body))
        write_whole(self.checked(), head + body)
        size = len(head) + len(body)
        if os.fstat(self.descriptor).st_size > 2 * size:  # seldom: it could cut another's plan
            os.ftruncate(self.checked(), size)
        return head

    @contextlib.contextmanager
    def locked(self, planned_by_another: Callable[[], bool] = bool) -> Iterator[bool]:
        """Hold the planners' lock. Yields false if `planned_by_another` made waiting needless.

        The wait is at most five seconds. When the holder writes nothing, the waiters compete for
        a spare lock instead, so that they do not all plan at once, and in the end they go without.
        That is safe: of two plans written at once one stands, and a stale one is noticed.
        """
        started = progressed = time.monotonic()
        head, pause, must_plan = self.head(), 0.0005, True
        locks: list[SharedFile] = [self]
        with contextlib.ExitStack() as stack:
            stack.callback(_unlock, self)
            while not any(try_lock(lock.checked()) for lock in locks):
                time.sleep(pause)
                pause = min(pause * 2, 0.05)
                now, before, head = time.monotonic(), head, self.head()
                if head != before:
                    progressed = now
                    if planned_by_another():
                        must_plan = False
                        break
                if now - started > _MAX_WAIT_SECONDS or len(locks) > _SPARE_LOCKS:
                    break
                if now - progressed > _STUCK_SECONDS:
                    progressed = now
                    locks.append(SharedFile(self._folder, f"spare-{len(locks)}.lock"))
                    stack.callback(locks[-1].close)
                    locks[-1].refresh()
                    # Closing is not enough: a child that was forked meanwhile would keep it.
                    stack.callback(_unlock, locks[-1])
            yield must_plan
