"""The NUMA memory policy, which belongs to the calling thread and those that it starts."""

from __future__ import annotations

import errno
from array import array

from ..._base.cpuset import CpuSet
from .syscalls import architecture, call

_DEFAULT, _PREFERRED, _LOCAL, _NO_SUCH_MODE = 0, 1, 4, 99


def _mode() -> int:
    mode = array("i", [0])
    call("syscall", architecture().get_mempolicy, mode.buffer_info()[0], 0, 0, 0, 0)
    return mode[0]


def memory_policy_denied() -> OSError | None:
    """The error with which the kernel refuses memory policy calls here, or None if it allows."""
    try:
        _mode()
        call("syscall", architecture().set_mempolicy, _NO_SUCH_MODE, 0, 0)
    except OSError as error:
        return None if error.errno == errno.EINVAL else error
    return None


def prefer_nodes(nodes: CpuSet) -> None:
    """Take new pages from `nodes` while they have room. A user's bind or interleave stays.

    With none or several, each page goes to the node of the CPU that first writes it.
    """
    if _mode() not in (_DEFAULT, _PREFERRED, _LOCAL):
        return
    number = architecture().set_mempolicy
    if len(nodes) != 1:
        call("syscall", number, _DEFAULT, 0, 0)
        return
    word, bit = divmod(nodes.first, 64)
    mask = array("Q", [0] * word + [1 << bit])
    call("syscall", number, _PREFERRED, mask.buffer_info()[0], 64 * len(mask) + 1)
