"""A seccomp filter that makes set_mempolicy report success and do nothing.

Stacked on a container's filter that answers EPERM, it supplies the errno, since it is the later
one. It grants nothing, lasts across exec and cannot be removed.
"""

from __future__ import annotations

import os
import struct
from array import array

from .syscalls import architecture, call

_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_ALLOW, _ERRNO_ZERO = 0x7FFF0000, 0x00050000
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2


def skip_memory_policy() -> None:
    calls = architecture()
    steps = [
        (_LOAD, 0, 0, 4),  # the architecture
        (_JUMP_IF_EQUAL, 0, 3, calls.audit),
        (_LOAD, 0, 0, 0),  # the call's number
        (_JUMP_IF_EQUAL, 0, 1, calls.set_mempolicy),
        (_RETURN, 0, 0, _ERRNO_ZERO),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = array("B", b"".join(struct.pack("HBBI", *step) for step in steps))
    program = array("B", struct.pack("HP", len(steps), code.buffer_info()[0]))
    call("prctl", _SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    call("prctl", _SET_SECCOMP, _MODE_FILTER, program.buffer_info()[0], 0, 0)


def can_skip_memory_policy() -> bool:
    """Whether `Mend.skip_memory_policy` would work here. A child tries, since there is no undo."""
    child = os.fork()
    if not child:
        try:
            skip_memory_policy()
            call("syscall", architecture().set_mempolicy, 0, 0, 0)
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0
