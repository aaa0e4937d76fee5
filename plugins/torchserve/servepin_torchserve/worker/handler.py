"""`PinnedHandler`: a handler that places its own worker, for a launch that cannot be changed."""

from __future__ import annotations

import contextlib
import inspect
import os
from collections.abc import Iterator
from typing import Any

from ts.torch_handler import base_handler

import servepin
from servepin.torch_files import load_pt2, require_torchscript

from .adapter import Adapter, Handle, asks_for_description
from .loader import loader_adapter

_PT2_MODEL_FILE = "<servepin: .pt2 archive>"


class PinnedHandler(base_handler.BaseHandler):  # type: ignore[misc]
    """Pins the worker before `initialize` runs, and marks each `handle` as a request.

    Override anything, with or without `super()`. `servepin_worker` is the `servepin.Worker`.
    `initialize` also loads a `.pt2` archive, exported or AOTInductor, into `self.model`.
    """

    servepin_worker: servepin.Worker

    def __new__(cls, *_: object, **__: object) -> PinnedHandler:
        self: PinnedHandler = super().__new__(cls)
        if servepin.disabled(os.environ):
            self.servepin_worker = servepin.join()
            return self
        # Set on the instance, the wrappers come before every class, in any order of bases.
        wrappers = _Wrappers(self)
        self.initialize = wrappers.initialize  # type: ignore[method-assign]
        self.handle = wrappers.handle_async if wrappers.is_async else wrappers.handle
        return self

    def initialize(self, context: Any, *args: Any, **kwargs: Any) -> Any:
        with _enable_pt2_loading() if _is_pt2_model(context) else contextlib.nullcontext():
            return super().initialize(context, *args, **kwargs)

    def _load_pickled_model(self, model_dir: str, model_file: str, model_pt_path: str) -> Any:
        if model_file == _PT2_MODEL_FILE:
            return load_pt2(model_pt_path, self.device).module
        return super()._load_pickled_model(model_dir, model_file, model_pt_path)

    def _load_torchscript_model(self, model_pt_path: str) -> Any:
        require_torchscript(model_pt_path)
        return super()._load_torchscript_model(model_pt_path)


class _Wrappers:
    """The methods that TorchServe calls, each around the handler's own."""

    def __init__(self, handler: Any) -> None:
        self._handler = handler
        self._initialize: Handle = handler.initialize
        self._handle: Handle = handler.handle
        self.is_async = inspect.iscoroutinefunction(self._handle)
        self._serve: Handle = self._answer_async if self.is_async else self._answer
        self._adapter: Adapter | None = None

    def initialize(self, context: Any, *args: Any, **kwargs: Any) -> Any:
        adapter = self._adapter or self._join(context)
        with _sized_onnx_sessions(adapter.worker, context):
            result = self._initialize(context, *args, **kwargs)
        if adapter is not loader_adapter():
            adapter.loaded(context)
        return result

    def handle(self, data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        if self._adapter is None:
            self._join(context)
        return self._serve(data, context, *args, **kwargs)

    async def handle_async(self, data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        return await self.handle(data, context, *args, **kwargs)

    def _join(self, context: Any) -> Adapter:
        adapter = loader_adapter()
        if adapter is None:  # otherwise `servepin run` has joined, and marks the requests
            properties = getattr(context, "system_properties", None) or {}
            adapter = Adapter(
                getattr(context, "model_name", None) or "torchserve",
                getattr(context, "model_yaml_config", None),
                str(properties.get("model_dir", "")),
                properties.get("gpu_id"),
            )
            self._serve = adapter.marked(self._serve)
        self._adapter, self._handler.servepin_worker = adapter, adapter.worker
        return adapter

    def _answer(self, data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        if asks_for_description(context):
            return self._describe(context)
        return self._handle(data, context, *args, **kwargs)

    async def _answer_async(self, data: Any, context: Any, *args: Any, **kwargs: Any) -> Any:
        if asks_for_description(context):
            return self._describe(context)
        return await self._handle(data, context, *args, **kwargs)

    def _describe(self, context: Any) -> list[dict[str, Any]]:
        """BaseHandler does this in `handle`, so a subclass that overrides that would lose it."""
        self._handler.context = context
        own: object = getattr(self._handler, "describe_handle", dict)()
        return [own if isinstance(own, dict) else {}]


@contextlib.contextmanager
def _enable_pt2_loading() -> Iterator[None]:
    """Make `BaseHandler.initialize`, and no class ahead of it, see a .pt2 as an eager model.

    It chooses a loader by the file's suffix and has none for .pt2. With a `modelFile` in the
    manifest it calls `_load_pickled_model`, whatever the suffix.
    """
    original = base_handler.BaseHandler.initialize

    def initialize(handler: Any, context: Any) -> Any:
        if not (_is_pt2_model(context) and isinstance(handler, PinnedHandler)):
            return original(handler, context)
        manifest = context.manifest
        model = {**manifest["model"], "modelFile": _PT2_MODEL_FILE}
        context.manifest = {**manifest, "model": model}
        try:
            return original(handler, context)
        finally:
            handler.manifest = context.manifest = manifest

    base_handler.BaseHandler.initialize = initialize
    try:
        yield
    finally:
        if base_handler.BaseHandler.initialize is initialize:  # or the application has replaced it
            base_handler.BaseHandler.initialize = original


def _is_pt2_model(context: Any) -> bool:
    return _has_model_suffix(context, ".pt2") and not context.manifest["model"].get("modelFile")


@contextlib.contextmanager
def _sized_onnx_sessions(worker: servepin.Worker, context: Any) -> Iterator[None]:
    """BaseHandler sizes its ONNX Runtime session for the whole host, and has no option for that."""

    def setup_ort_session(model_pt_path: str, map_location: str) -> Any:
        from servepin.pools.onnxruntime import open_session

        gpu = ["CUDAExecutionProvider"] if map_location == "cuda" else []
        return open_session(worker, model_pt_path, providers=[*gpu, "CPUExecutionProvider"])

    stock = getattr(base_handler, "setup_ort_session", None)
    if not (worker.active and _has_same_parameters(stock, setup_ort_session)):
        if worker.active and _has_model_suffix(context, ".onnx"):
            error = TypeError("it is missing, or has other parameters")
            worker.interface_changed("TorchServe", "setup_ort_session", error)
        yield
        return
    base_handler.setup_ort_session = setup_ort_session
    try:
        yield
    finally:
        base_handler.setup_ort_session = stock


def _has_same_parameters(stock: Any, ours: Handle) -> bool:
    if not inspect.isfunction(stock):
        return False
    return list(inspect.signature(stock).parameters) == list(inspect.signature(ours).parameters)


def _has_model_suffix(context: Any, suffix: str) -> bool:
    """Return True if the `serializedFile` in the manifest of `context` ends with `suffix`."""
    try:
        return str(context.manifest["model"]["serializedFile"]).endswith(suffix)
    except (AttributeError, LookupError, TypeError):
        return False
