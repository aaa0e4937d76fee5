"""One TorchServe worker as a servepin worker: joining, marking requests and showing the placement.

Both ways in use it: the wrapped model loader under `servepin run`, and `PinnedHandler`.
"""

from __future__ import annotations

import inspect
import json
import logging
import os
import sys
from collections.abc import Callable
from typing import Any

import servepin

from ..config.model_config import OWN_KEYS, SOURCE, WORKER_COUNTS_VARIABLE, read_model_config
from . import allocator, metrics

Handle = Callable[..., Any]
_log = logging.getLogger("servepin")


class Adapter:
    """Joins when it is made, so make it before the model's weights load."""

    def __init__(self, name: str, config: object, model_dir: str, gpu_id: object) -> None:
        settings = read_model_config(config, os.environ)
        faults = settings.faults
        try:
            wanted = settings.allocator if sys.platform == "linux" else None
            if wanted and not allocator.is_loaded(wanted):
                faults.append(allocator.not_loaded(wanted))
        except OSError as error:
            servepin.Worker(name).failed("looking for the allocator", error)
        in_config = settings.workers and settings.workers * settings.processes
        framework = servepin.Framework(
            settings.block,
            SOURCE,
            OWN_KEYS,
            workers=_count_from_run(name) or in_config,
            revision=model_dir,
            findings=faults,
            gpu=str(gpu_id) if gpu_id is not None and _can_use_gpu() else None,
        )
        self.worker = servepin.join(name, framework=framework)
        self._shown: servepin.Placement | None = None
        if self.worker.active and "--async" in sys.argv:
            _ensure_event_loop()

    def loaded(self, context: Any) -> None:
        """Say that the model is loaded, and that every request from now on will be marked."""
        self.worker.ready()
        self._show(context)

    def marked(self, handle: Handle) -> Handle:
        """`handle`, with each call marked as one request."""
        as_request = servepin.as_request(handle, self.worker)

        def serve(data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
            return self._finish(as_request(data, context, *args, **kwargs), context)

        async def serve_async(data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
            return self._finish(await as_request(data, context, *args, **kwargs), context)

        return serve_async if inspect.iscoroutinefunction(handle) else serve

    def _finish(self, answers: Any, context: Any) -> Any:
        if self.worker.placement is not self._shown:
            self._show(context)
        return self._with_placement(answers) if asks_for_description(context) else answers

    def _show(self, context: Any) -> None:
        worker = self.worker
        shown, self._shown = self._shown, worker.placement
        if not worker.active or shown == self._shown:
            return
        _log.info("servepin: model=%r pid=%d %s", worker.name, os.getpid(), self._shown)
        if (cache := getattr(context, "metrics", None)) is None:  # a context made by hand
            return
        try:
            metrics.publish(cache, self._shown)
        except Exception as error:
            worker.interface_changed("TorchServe", "the metrics API", error)

    def _with_placement(self, answers: Any) -> Any:
        """Add the placement to what the handler says of itself."""
        is_single = isinstance(answers, list) and len(answers) == 1
        if not is_single or not isinstance(answers[0], (dict, type(None))):
            return answers
        ours = {
            "pid": os.getpid(),
            **self.worker.placement.as_json(),
            "findings": [finding.as_json() for finding in self.worker.findings],
        }
        return [{**(answers[0] or {}), "servepin": ours}]


def asks_for_description(context: Any) -> bool:
    """Whether this call comes from `GET /models/NAME?customized=true`."""
    try:
        return bool(context.get_request_header(0, "describe") == "True")
    except (AttributeError, LookupError, TypeError):  # a warm-up call, with no request behind it
        return False


def _ensure_event_loop() -> None:
    """Set the loop that TorchServe 0.12's async worker expects `get_event_loop` to create.

    Since Python 3.14 that function raises instead, and the worker dies after its load.
    """
    import asyncio

    if sys.version_info >= (3, 14):
        try:
            asyncio.get_event_loop()
        except RuntimeError:
            asyncio.set_event_loop(asyncio.new_event_loop())


def _count_from_run(name: str) -> int | None:
    try:
        return int(json.loads(os.environ[WORKER_COUNTS_VARIABLE])[name])
    except (ValueError, LookupError, TypeError):
        return None


def _can_use_gpu() -> bool:
    """TorchServe hands out a `gpu_id` whenever it counts a GPU, even to a CPU build of torch.

    This does not ask the driver, since a handler may still want to set CUDA's variables.
    """
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    build = getattr(sys.modules.get("torch"), "version", None)
    has_support = build is None or any(getattr(build, api, None) for api in ("cuda", "hip", "xpu"))
    return has_support and visible[:1] not in ("", "-")
