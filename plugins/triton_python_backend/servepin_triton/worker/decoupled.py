"""Decoupled models, which may compute on a thread of their own after `execute` has returned."""

from __future__ import annotations

import functools
import weakref
from typing import Any

from servepin import Worker

from .triton_module import native_module, utils_module


def mark_open_responses(worker: Worker) -> None:
    """Keep the worker busy from `get_response_sender` until that sender's final response."""
    request_class = native_module().InferenceRequest
    sender_class = native_module().InferenceResponseSender
    plain_get, plain_send = request_class.get_response_sender, sender_class.send
    final = utils_module().TRITONSERVER_RESPONSE_COMPLETE_FINAL
    # Triton frees a request when its sender is dropped, and the worker then forgets the work too.
    work_of: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()

    @functools.wraps(plain_get)
    def get_response_sender(request: Any) -> Any:
        sender = plain_get(request)
        if sender not in work_of:
            work_of[sender] = work = worker.busy()
            work.__enter__()
        return sender

    @functools.wraps(plain_send)
    def send(sender: Any, response: Any = None, flags: int = 0) -> Any:
        try:
            return plain_send(sender, response, flags)
        finally:
            if flags == final and (work := work_of.pop(sender, None)):
                work.__exit__(None, None, None)

    request_class.get_response_sender, sender_class.send = get_response_sender, send
