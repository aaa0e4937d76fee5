"""The TCP connections that clients have made to a process, and whether it attends to them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from . import files

_ESTABLISHED, _CLOSE_WAIT, _LISTEN = "01", "08", "0A"


class Socket(NamedTuple):
    """`queued` is the bytes not yet read, or for a listener the connections not yet accepted."""

    inode: int
    port: int
    state: str
    queued: int


class Clients(NamedTuple):
    """A process's clients. `waiting` are the sockets that have a request which it has not read."""

    accepted: frozenset[int] = frozenset()
    waiting: frozenset[int] = frozenset()

    def lasting(self, later: Clients) -> Clients:
        """The sockets that are in the same state at a later look."""
        return Clients(self.accepted & later.accepted, self.waiting & later.waiting)


def parse_sockets(table: str) -> Iterator[Socket]:
    """The rows of /proc/net/tcp or tcp6."""
    for row in table.splitlines()[1:]:
        _, local, _, state, queues, _, _, _, _, inode, *_ = row.split()
        port, queued = (int(text.rpartition(":")[2], 16) for text in (local, queues))
        yield Socket(int(inode), port, state, queued)


def read_sockets(pid: int) -> list[Socket]:
    """All TCP sockets in the process's network namespace."""
    tables = (files.read_public(f"{pid}/net/{name}") or "" for name in ("tcp", "tcp6"))
    return [socket for table in tables for socket in parse_sockets(table)]


def clients_of(open_files: Iterable[str], sockets: list[Socket]) -> Clients:
    """The clients among a process's open files: its connections on a port that is listened on."""
    inodes = {int(m[1]) for path in open_files if (m := re.fullmatch(r"socket:\[(\d+)\]", path))}
    served = {socket.port for socket in sockets if socket.state == _LISTEN}
    own = [socket for socket in sockets if socket.inode in inodes and socket.port in served]
    return Clients(
        frozenset(each.inode for each in own if each.state in (_ESTABLISHED, _CLOSE_WAIT)),
        frozenset(each.inode for each in own if each.queued and each.state != _CLOSE_WAIT),
    )


def waits_for_lock_only(pid: int) -> bool:
    """Whether its first thread waits for a lock, and no other thread waits for input."""
    waits = {
        thread: files.read_public(f"{pid}/task/{thread}/wchan") or ""
        for thread in files.numbers_in(f"{pid}/task")
    }
    others_sleep = all("futex" in wait or "nanosleep" in wait for wait in waits.values())
    return "futex" in waits.get(pid, "") and others_sleep
