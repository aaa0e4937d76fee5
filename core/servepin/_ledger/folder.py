"""The ledger's folder, and opening files in it safely."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import stat
from collections.abc import Mapping

from .._system.descriptors import GuardedFile

_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK
_SHARED_MODE, _PARENT_MODE = 0o1777, 0o755


class Folder:
    """SERVEPIN_DIR, which is trusted, or a default that must be this user's own."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        chosen = environ.get("SERVEPIN_DIR", "").strip()
        base = "/dev/shm" if os.path.isdir("/dev/shm") else "/tmp"
        self._user = os.geteuid()
        self.path = os.path.abspath(chosen or f"{base}/servepin-{self._user}")
        self._trusted = bool(chosen)

    def is_another_users(self) -> bool:
        """Whether this is the default folder of a user that the process no longer runs as."""
        return not self._trusted and self._user != os.geteuid()

    def prepare(self) -> None:
        """Create the folder if it is missing, and verify it."""
        if not os.path.lexists(self.path):
            if self._trusted:  # a pod's containers may run as different users
                _make_folder(self.path, _SHARED_MODE)
            else:
                os.makedirs(self.path, 0o700, exist_ok=True)
        self.verify()

    def verify(self) -> None:
        """Raise PermissionError for a default folder that someone else could have written."""
        if self._trusted:
            return
        status = os.lstat(self.path)
        if not stat.S_ISDIR(status.st_mode):
            raise PermissionError(errno.EACCES, "it is a symlink or a file, and is not trusted")
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:
            raise PermissionError(errno.EACCES, "another user may write it, so it is not trusted")

    def file(self, name: str) -> str:
        return f"{self.path}/{name}"

    def open(self, name: str, flags: int = os.O_RDONLY) -> int:
        return os.open(self.file(name), flags | _FLAGS)

    def create(self, name: str) -> int:
        descriptor = os.open(self.file(name), os.O_RDWR | os.O_CREAT | os.O_EXCL | _FLAGS, 0o600)
        if self._trusted:
            with contextlib.suppress(OSError):
                os.fchmod(descriptor, 0o666)
        return descriptor

    def remove(self, name: str) -> None:
        with contextlib.suppress(OSError):
            os.unlink(self.file(name))

    def holds(self, name: str, file: GuardedFile) -> bool:
        """Whether the file is still open, and the name still leads to it."""
        try:
            return os.path.samestat(os.lstat(self.file(name)), os.fstat(file.checked()))
        except OSError:
            return False


def _make_folder(path: str, mode: int) -> None:
    """Like `os.makedirs`, but the umask does not apply. Folders that exist keep their mode."""
    if not os.path.lexists(parent := os.path.dirname(path)):
        _make_folder(parent, _PARENT_MODE)
    with contextlib.suppress(FileExistsError):
        os.mkdir(path)
        os.chmod(path, mode)


class SharedFile(GuardedFile):
    """A file that all workers write in place, and that is made again if it is deleted."""

    def __init__(self, folder: Folder, name: str) -> None:
        super().__init__()
        self._folder, self._name = folder, name

    def refresh(self) -> None:
        """Open the file, or open it again if it was replaced or the program closed it."""
        if self._folder.holds(self._name, self):
            return
        self._folder.prepare()  # it may have been deleted, or swapped for one that is not ours
        try:
            self.adopt(self._folder.create(self._name))
        except FileExistsError:
            self.adopt(self._folder.open(self._name, os.O_RDWR))


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
