"""Entry files: one for each worker, never changed, and locked for as long as the worker lives.

The name is `KEY.SERIAL.worker`. Keys sort by age, and a worker whose request changes writes the
next serial.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import time
from collections.abc import Mapping

from .._planner.model import Request
from .._system.descriptors import GuardedFile
from .._system.errors import cause_of
from .folder import Folder, try_lock
from .records import Entry, decode_entry, encode_entry

SUFFIX, _DRAFT = ".worker", ".draft"
_MAX_BYTES = 1 << 18
_MAX_LISTINGS = 4
_DRAFT_SECONDS = 10


def key_of(name: str) -> str:
    return name.partition(".")[0]


def pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""


class OwnEntry:
    """This process's entry."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.key = f"{time.time_ns():016x}{os.urandom(4).hex()}"
        self.name = ""
        self.file = GuardedFile()
        self._serial = 0
        self._content = b""

    def intact(self) -> bool:
        return (
            self._folder.holds(self.name, self.file)
            and os.pread(self.file.descriptor, len(self._content) + 1, 0) == self._content
        )

    def write(self, request: Request, caps: Mapping[str, int]) -> None:
        """Replace the entry with the next serial. Nobody sees it before it is locked and whole."""
        self._serial += 1
        stem = f"{self.key}.{self._serial:06d}"
        content = encode_entry(Entry(request, os.getpid(), pid_namespace(), caps))
        file = GuardedFile()
        try:
            file.adopt(self._folder.create(stem + _DRAFT))
            fcntl.flock(file.checked(), fcntl.LOCK_EX | fcntl.LOCK_NB)
            write_whole(file.checked(), content)
            os.rename(self._folder.file(stem + _DRAFT), self._folder.file(stem + SUFFIX))
        except OSError:
            file.close()
            self._folder.remove(stem + _DRAFT)
            raise
        self.withdraw()
        self.name, self.file, self._content = stem + SUFFIX, file, content

    def withdraw(self) -> None:
        if self.name:
            self._folder.remove(self.name)
        self.close()

    def close(self) -> None:
        self.name = ""
        self.file.close()


def write_whole(descriptor: int, content: bytes) -> None:
    if os.pwrite(descriptor, content, 0) < len(content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def entry_names(folder: Folder) -> set[str]:
    return {name for name in os.listdir(folder.path) if name.endswith(SUFFIX)}


def read_if_alive(folder: Folder, name: str, size: int = _MAX_BYTES) -> bytes | None:
    """An entry's content: None if its worker is gone, and empty if it cannot be read.

    Raises OSError while this process is short of descriptors or memory, when nothing is known.
    """
    descriptor = -1
    try:
        descriptor = folder.open(name)
        return None if try_lock(descriptor, fcntl.LOCK_SH) else os.read(descriptor, size)
    except OSError as error:
        cause = cause_of(error)
        if cause == "short":
            raise
        is_no_file = error.errno in (errno.ELOOP, errno.ENXIO)  # a symlink or a socket
        return None if cause == "gone" or is_no_file else b""
    finally:
        if descriptor >= 0:
            os.close(descriptor)


def read_live_entries(folder: Folder, *, sweep: bool = False) -> dict[str, Entry | None]:
    """Return the live workers' entries by file name, oldest first, with None for an unreadable one.

    `sweep` also removes the files that dead workers left.
    """
    entries: dict[str, Entry | None] = {}
    listed_names: set[str] = set()
    # A worker can replace its entry between a listing and the read. The next listing has it.
    for _ in range(_MAX_LISTINGS):
        if not (new_names := set(os.listdir(folder.path)) - listed_names):
            break
        listed_names |= new_names
        for name in new_names:
            if name.endswith(SUFFIX):
                content = read_if_alive(folder, name)
                if content is not None:
                    entries[name] = decode_entry(content)
                elif sweep:
                    folder.remove(name)
            elif sweep and name.endswith(_DRAFT):
                with contextlib.suppress(OSError):
                    if time.time() - os.lstat(folder.file(name)).st_mtime > _DRAFT_SECONDS:
                        folder.remove(name)
    return {name: entries[name] for name in sorted(entries)}
