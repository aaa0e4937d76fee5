"""LitServe: each inference process is a worker, and each `predict` is a request."""

from __future__ import annotations

import importlib
from typing import Any

from ..announcement import announce
from ..automatic import automatic_worker
from ..base import Runtime
from ..common.model_calls import gpu_of_device
from ..common.patching import relying_on, run_before
from ..common.server_requests import ServerRequests

_TITLE = "LitServe"


class LitServe(Runtime):
    module = "litserve"
    title = _TITLE
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        with relying_on(_TITLE, "inference_worker"):
            server = importlib.import_module("litserve.server")
            home: Any = importlib.import_module(server.inference_worker.__module__)
            run_before(_TITLE, home, "inference_worker", _prepare_worker)
            # The function is pickled by name, so both modules must hold the same one.
            vars(server)["inference_worker"] = home.inference_worker
            run_before(_TITLE, module.LitServer, "launch_inference_worker", _announce)


def _announce(server: Any, lit_api: Any) -> None:
    devices = server._inference_workers_config_for_api(lit_api.api_path)
    announce(_name_of(lit_api), len(devices))


def _name_of(lit_api: Any) -> str:
    return f"litserve{lit_api.api_path}"


def _prepare_worker(lit_api: Any, device: Any, *_: Any, **__: Any) -> None:
    """Runs in a new inference process, before `setup` loads the model."""
    first_device = device[0] if isinstance(device, (list, tuple)) else device
    automatic_worker(gpu_of_device(first_device), name=_name_of(lit_api))
    lit_api.predict = ServerRequests(runs_models=True).mark(lit_api.predict)
