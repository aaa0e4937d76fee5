"""KServe's Python server: each process is a worker, and each inference is a request."""

from __future__ import annotations

from typing import Any

from ..announcement import announce
from ..base import Runtime
from ..common.patching import patch_on_import, run_before
from ..common.server_requests import ServerRequests

_TITLE = "KServe"


class KServe(Runtime):
    module = "kserve"
    title = _TITLE
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        def watch_server(model_server: Any) -> None:
            run_before(_TITLE, model_server.ModelServer, "start", _announce)

        patch_on_import(_TITLE, "kserve.model_server", watch_server)
        patch_on_import(_TITLE, "kserve.protocol.dataplane", _mark_inference)


def _announce(server: Any, *_: Any, **__: Any) -> None:
    announce("kserve", server.workers)


def _mark_inference(dataplane: Any) -> None:
    """Both REST protocols and gRPC go through these methods."""
    requests, cls = ServerRequests(runs_models=True), dataplane.DataPlane
    cls.infer, cls.explain = requests.mark(cls.infer), requests.mark(cls.explain)
