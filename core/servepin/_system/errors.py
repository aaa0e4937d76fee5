"""What an error from the operating system means for the thing that was asked for."""

from __future__ import annotations

import errno
from typing import Literal

Cause = Literal["gone", "denied", "short", "broken"]

_CAUSES: dict[int | None, Cause] = {
    **dict.fromkeys((errno.ENOENT, errno.ESRCH, errno.ENOTDIR), "gone"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "denied"),
    **dict.fromkeys((errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOLCK, errno.EBADF), "short"),
}


def cause_of(error: OSError) -> Cause:
    """Whether the thing is gone, access to it is denied, or it is broken.

    "short" says nothing about the thing: this process lacks descriptors or memory just now, or
    the program has closed the descriptor. Try again later.

    >>> cause_of(OSError(errno.ESRCH, "")), cause_of(OSError(errno.EMFILE, ""))
    ('gone', 'short')
    """
    return _CAUSES.get(error.errno, "broken")
