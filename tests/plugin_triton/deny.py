"""`python deny.py CALL,CALL COMMAND...` runs a command with those calls answering EPERM.

That is how Docker's default seccomp profile answers the memory policy calls.
"""

import ctypes
import os
import platform
import struct
import sys

NUMBERS = {
    "x86_64": {"mbind": 237, "set_mempolicy": 238, "get_mempolicy": 239, "prctl": 157},
    "aarch64": {"mbind": 235, "set_mempolicy": 237, "get_mempolicy": 236, "prctl": 167},
}
LIKE_DOCKER = [sys.executable, __file__, "mbind,set_mempolicy,get_mempolicy"]
AND_NO_FILTER = [sys.executable, __file__, "mbind,set_mempolicy,get_mempolicy,prctl"]

if __name__ == "__main__":
    steps = [(0x20, 0, 0, 0)]  # load the call's number
    for call in sys.argv[1].split(","):
        steps += [(0x15, 0, 1, NUMBERS[platform.machine()][call]), (0x06, 0, 0, 0x00050001)]
    steps.append((0x06, 0, 0, 0x7FFF0000))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl = ctypes.CDLL(None).prctl
    assert prctl(38, 1, 0, 0, 0) == 0
    assert prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
    os.execvp(sys.argv[2], sys.argv[2:])
