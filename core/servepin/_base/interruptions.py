"""Telling the program's own exceptions from failures of servepin.

A signal handler can raise anything, at any point in servepin's code on the main thread: a request
deadline is often a `TimeoutError`, which is also an `OSError`. The class therefore says nothing,
and the traceback has to.
"""

from __future__ import annotations

import sys
from types import FrameType

_PACKAGE = __name__.partition(".")[0]


def is_programs_own(error: BaseException) -> bool:
    """Whether `error` interrupted servepin from outside, and so must reach the program."""
    if not isinstance(error, Exception):
        return True
    step, interrupted = error.__traceback__, None
    while step is not None:
        if interrupted is not None and _handles_signal(step.tb_frame, interrupted):
            return True
        interrupted = step.tb_frame
        step = step.tb_next
    # Timeout libraries use PyThreadState_SetAsyncExc, which raises a class with no arguments.
    foreign = type(error).__module__.partition(".")[0] not in ("builtins", _PACKAGE)
    return not error.args and (foreign or isinstance(error, TimeoutError))


def _handles_signal(frame: FrameType, interrupted: FrameType) -> bool:
    """Python gives a handler the frame that it interrupts, which no ordinary call does."""
    for value in frame.f_locals.values():
        if value is interrupted or (type(value) is tuple and any(v is interrupted for v in value)):
            return True
    # For a handler that has deleted its arguments. Importing could fail for lack of descriptors.
    signal = sys.modules.get("signal")
    handlers = map(signal.getsignal, signal.valid_signals()) if signal else ()
    return any(getattr(handler, "__code__", None) is frame.f_code for handler in handlers)
