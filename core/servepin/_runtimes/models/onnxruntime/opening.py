"""The ways in for an adapter. This module can be imported without ONNX Runtime."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...._worker.base import Worker


def open_session(
    worker: Worker,
    path_or_bytes: Any,
    sess_options: Any = None,
    providers: Any = None,
    provider_options: Any = None,
    **kwargs: Any,
) -> Any:
    """An `onnxruntime.InferenceSession` of this worker's. Each run is a request."""
    import onnxruntime

    if not worker.active:
        stock = onnxruntime.InferenceSession
        return stock(path_or_bytes, sess_options, providers, provider_options, **kwargs)
    kind = _session_class()
    session = kind.__new__(kind)
    session._servepin_worker = worker
    session.__init__(path_or_bytes, sess_options, providers, provider_options, **kwargs)
    return session


def manage(kind: type, worker_for: Callable[[Any, str | None], Worker] | None = None) -> None:
    """Make every session of a class follow a worker: InferenceSession itself, or a subclass.

    `worker_for(session, gpu)` names the worker. By default the process joins by itself.
    """
    from .methods import install

    install(kind, worker_for)


@functools.cache
def _session_class() -> Any:
    import onnxruntime

    kind = type("InferenceSession", (onnxruntime.InferenceSession,), {})
    manage(kind, lambda session, gpu: session._servepin_worker)
    return kind
