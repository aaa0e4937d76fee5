"""ONNX Runtime sessions that follow a worker's plan, and borrow."""

from .._runtimes.models.onnxruntime.opening import manage, open_session
from .._runtimes.models.onnxruntime.options import (
    AFFINITIES,
    add_entry,
    limit_spinning,
    set_width,
    thread_caps,
)

__all__ = [
    "AFFINITIES",
    "add_entry",
    "limit_spinning",
    "manage",
    "open_session",
    "set_width",
    "thread_caps",
]
