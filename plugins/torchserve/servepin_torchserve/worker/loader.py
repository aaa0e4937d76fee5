"""Placing the workers of any archive under `servepin run`, by wrapping TorchServe's model loader.

The loader imports the handler's module, so even weights that load at import come after the join.
"""

from __future__ import annotations

import functools
import inspect
import os
from collections.abc import Callable
from typing import Any

from servepin import Worker
from servepin.runtimes import Runtime

from .adapter import Adapter
from .preload import prepare_worker, unpacked_config

_NEEDED_PARAMETERS = {"model_name", "model_dir", "gpu_id"}
_adapter: Adapter | None = None


class TorchServeRuntime(Runtime):
    """Only a worker imports the model loader. The frontend is Java, and its script does not."""

    module = "ts.model_loader"
    title = "TorchServe"
    kind = "server"

    def before_import(self) -> None:
        prepare_worker(os.getcwd())  # a worker starts in its model's folder

    def mark_requests(self, module: Any) -> None:
        wrap_loader(module)


def loader_adapter() -> Adapter | None:
    """The adapter of this process, if the wrapped loader has made one and marks its requests."""
    return _adapter


def wrap_loader(model_loader: Any) -> None:
    """`model_loader` is the module `ts.model_loader`."""
    try:
        load = model_loader.TsModelLoader.load
        signature = inspect.signature(load)
        if missing := _NEEDED_PARAMETERS - signature.parameters.keys():
            raise TypeError(f"it has no parameter {min(missing)}")
    except (AttributeError, TypeError, ValueError) as error:
        Worker("torchserve").interface_changed("TorchServe", "TsModelLoader.load", error)
        return
    model_loader.TsModelLoader.load = _placing(load, signature)


def _placing(load: Callable[..., Any], signature: inspect.Signature) -> Callable[..., Any]:
    @functools.wraps(load)
    def load_placed(*args: Any, **kwargs: Any) -> Any:
        global _adapter
        given = signature.bind(*args, **kwargs).arguments
        model_dir = str(given["model_dir"])
        config = unpacked_config(model_dir)
        _adapter = adapter = Adapter(given["model_name"], config, model_dir, given.get("gpu_id"))
        service = load(*args, **kwargs)
        try:
            handle = service._entry_point  # inside its envelope, in sync and async mode alike
        except AttributeError as error:
            adapter.worker.interface_changed("TorchServe", "Service._entry_point", error)
        else:
            service._entry_point = adapter.marked(handle)
            adapter.loaded(getattr(service, "context", None))
        return service

    return load_placed
