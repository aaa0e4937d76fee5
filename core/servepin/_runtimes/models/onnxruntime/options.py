"""The thread settings in ONNX Runtime's SessionOptions."""

from __future__ import annotations

import os
import sys
from typing import Any

from ...._base.interruptions import is_programs_own
from ...._base.options import thread_cap
from ...native.spinning import spinning_spends_quota

AFFINITIES = "session.intra_op_thread_affinities"
_ALLOW_SPINNING = "session.intra_op.allow_spinning"
_SPIN_DURATION = "session.intra_op.spin_duration_us"
_SPIN_MICROSECONDS = "100"  # longer than the gap between two operators of a run


def release() -> tuple[int, ...]:
    """The major and minor version of the ONNX Runtime that the program has imported."""
    return tuple(map(int, sys.modules["onnxruntime"].__version__.split(".")[:2]))


def has_entry(options: Any, key: str) -> bool:
    """Whether a session config entry is set."""
    try:
        options.get_session_config_entry(key)
    except RuntimeError as error:
        if is_programs_own(error):
            raise
        return False
    return True


def add_entry(options: Any, key: str, value: str) -> None:
    """Set a session config entry, unless the caller has."""
    if not has_entry(options, key):
        options.add_session_config_entry(key, value)


def thread_caps(options: Any) -> tuple[int, int]:
    """The most intra-op and inter-op threads that the user's code or variables allow."""

    def cap(chosen: int, variable: str) -> int:
        return chosen if chosen > 0 else thread_cap(os.environ, variable) or sys.maxsize

    return (
        cap(options.intra_op_num_threads, "ORT_INTRA_OP_NUM_THREADS"),
        cap(options.inter_op_num_threads, "ORT_INTER_OP_NUM_THREADS"),
    )


def set_width(options: Any, threads: int, caps: tuple[int, int]) -> None:
    """Set the thread counts, which also stops ONNX Runtime from pinning across the host."""
    options.intra_op_num_threads = min(threads, caps[0])
    if options.execution_mode == sys.modules["onnxruntime"].ExecutionMode.ORT_PARALLEL:
        options.inter_op_num_threads = min(threads, caps[1])
        add_entry(options, "session.inter_op.allow_spinning", "0")


def can_spin_briefly() -> bool:
    """Whether this release can limit how long a helper thread spins within a run."""
    return release() >= (1, 26)


def limit_spinning(options: Any) -> None:
    """Let helper threads spin between the operators of a run, and no longer.

    After the run they would slow the core's next user. Within it, each helper that has no core of
    its own would take as much time from the working thread as that thread gets.
    """
    if release() < (1, 14):
        add_entry(options, _ALLOW_SPINNING, "0")
        return
    if not has_entry(options, _SPIN_DURATION) and spinning_spends_quota():
        add_entry(options, _ALLOW_SPINNING, "0")
    add_entry(options, "session.force_spinning_stop", "1")
    if can_spin_briefly() and not has_entry(options, _ALLOW_SPINNING):
        add_entry(options, _SPIN_DURATION, _SPIN_MICROSECONDS)
