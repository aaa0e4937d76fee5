"""The drop-in."""

from __future__ import annotations

from servepin.pools.onnxruntime import manage
from servepin.runtimes import missing_extra

try:
    import onnxruntime
except ModuleNotFoundError as error:
    if error.name != "onnxruntime":
        raise
    raise ModuleNotFoundError(
        "servepin_onnxruntime needs onnxruntime or onnxruntime-gpu. "
        + missing_extra("onnxruntime", error).fix,
        name=error.name,
    ) from None


class InferenceSession(onnxruntime.InferenceSession):  # type: ignore[misc]
    """`onnxruntime.InferenceSession`, with the same arguments, on this process's share of cores.

    The first one makes the process a worker. To choose its name or options, call
    `servepin.join` before. A thread count in `sess_options` is a cap.
    """


manage(InferenceSession)
