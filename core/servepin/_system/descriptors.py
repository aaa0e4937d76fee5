"""A file that servepin keeps open inside someone else's process."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import resource

_FIRST_NUMBER = 900  # far from the low numbers that the program's own files get
# No WeakSet, whose callback could swallow the exception of a signal handler that runs inside it.
_open_files: set[GuardedFile] = set()


class GuardedFile:
    """An open file that notices when the program has closed it, as a daemon does.

    The number may then belong to a file of the program's, which must be neither written nor
    closed. So each file gets a random offset as its mark, which one `lseek` reads back. Use only
    `pread` and `pwrite` on it, which leave the offset alone.
    """

    def __init__(self) -> None:
        self.descriptor = -1
        self._mark = 1 << 32 | int.from_bytes(os.urandom(4), "little")

    def adopt(self, opened: int) -> None:
        """Take over a newly opened descriptor, in place of any earlier one."""
        try:
            os.lseek(opened, self._mark, os.SEEK_SET)
            _open_files.add(self)
            if self.is_ours():  # the number stays, since a request may be using it right now
                os.dup2(opened, self.descriptor, inheritable=False)
            else:
                limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
                first = min(_FIRST_NUMBER, limit * 3 // 4) if limit > 0 else _FIRST_NUMBER
                self.descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, first)
        finally:
            os.close(opened)

    def checked(self) -> int:
        """The descriptor. Raises OSError with EBADF if it is no longer this file's."""
        descriptor = self.descriptor
        try:
            if os.lseek(descriptor, 0, os.SEEK_CUR) == self._mark:
                return descriptor
        except OSError as error:
            if error.errno not in (errno.EBADF, errno.ESPIPE):
                raise
        raise OSError(errno.EBADF, "the program closed servepin's file descriptor")

    def is_ours(self) -> bool:
        try:
            self.checked()
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
            return False
        return True

    def close(self) -> None:
        ours, descriptor, self.descriptor = self.is_ours(), self.descriptor, -1
        _open_files.discard(self)
        if ours:
            os.close(descriptor)


def close_inherited() -> None:
    """Close every guarded file in a forked child, which would otherwise keep its locks alive."""
    for file in list(_open_files):
        with contextlib.suppress(OSError):
            file.close()
