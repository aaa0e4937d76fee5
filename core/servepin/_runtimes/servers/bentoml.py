"""BentoML: each process of a service is a worker, and each call of an API method is a request."""

from __future__ import annotations

from typing import Any

from ..announcement import announce
from ..automatic import automatic_worker
from ..base import Runtime
from ..common.patching import patch_on_import, run_before

_TITLE = "BentoML"


class BentoML(Runtime):
    module = "bentoml"
    title = _TITLE
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        def watch_workers(app: Any) -> None:
            run_before(_TITLE, app.ServiceAppFactory, "__init__", _prepare_worker)

        patch_on_import(_TITLE, "_bentoml_impl.server.app", watch_workers)


def _prepare_worker(factory: Any, service: Any, *_: Any, **__: Any) -> None:
    """Runs in a service's process, before the service's own `__init__` loads the model."""
    from ..common.server_requests import ServerRequests

    announce(service.name, service.config.get("workers") or 1)
    # A service that depends on others often only passes requests on, and then needs no cores.
    runs_models = not service.dependencies
    if runs_models:
        # BentoML shows a service only the GPUs that it gave to it.
        automatic_worker("0" if (service.config.get("resources") or {}).get("gpu") else None)
    requests = ServerRequests(runs_models=runs_models)
    for method in service.apis.values():
        method.func = requests.mark(method.func)
