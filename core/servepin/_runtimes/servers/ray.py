"""Ray Serve: each replica is a worker that owns the cores which Ray granted to it."""

from __future__ import annotations

import functools
import math
import os
from typing import Any

from ..._worker.joining import Framework
from ..automatic import automatic_worker
from ..base import Runtime
from ..common.patching import patch_on_import, relying_on, run_before

_TITLE, _VARIABLE = "Ray Serve", "OMP_NUM_THREADS"


class RayServe(Runtime):
    module = "ray"
    title = _TITLE
    kind = "server"

    def __init__(self) -> None:
        self._ray: Any = None
        self._user_set_variable = False

    def before_import(self) -> None:
        # Ray sets the variable later, when it gives the process a task, and only if it is unset.
        self._user_set_variable = _VARIABLE in os.environ

    def mark_requests(self, module: Any) -> None:
        def watch_replicas(replica: Any) -> None:
            run_before(_TITLE, replica.UserCallableWrapper, "__init__", self._prepare_replica)

        self._ray = module
        patch_on_import(_TITLE, "ray.serve._private.replica", watch_replicas)

    def _prepare_replica(self, wrapper: Any, *_: Any, **options: Any) -> None:
        """Runs in a replica's process, before the deployment's own `__init__` loads the model."""
        if options.get("local_testing_mode"):
            return
        context = self._ray.get_runtime_context()
        granted = context.get_assigned_resources()
        cpus = granted.get("CPU", 0)
        if not cpus:  # a replica that only passes requests on is usually given none
            return
        users = self._user_set_variable or _VARIABLE in context.runtime_env.get("env_vars", {})
        framework = Framework(
            settings={} if os.environ.get("SERVEPIN_WEIGHT") else {"weight": max(cpus, 0.001)},
            source="Ray's num_cpus",
            own_variables=() if users else (_VARIABLE,),
            granted_cores=max(1, math.floor(cpus)),
        )
        find_method = wrapper.get_user_method_info
        # Ray shows a replica only the GPUs that it granted to it.
        gpu = "0" if granted.get("GPU") else None
        automatic_worker(gpu, name=options["deployment_id"].name, framework=framework)
        wrapper.get_user_method_info = _with_marked_methods(find_method)


def _with_marked_methods(find_method: Any) -> Any:
    """Ray looks up the method for each request, and keeps one record for each method."""
    from ..common.server_requests import ServerRequests

    requests, marked = ServerRequests(runs_models=True), set()

    @functools.wraps(find_method)
    def find_marked(method_name: str) -> Any:
        method = find_method(method_name)
        if method_name not in marked:
            marked.add(method_name)
            with relying_on(_TITLE, "UserMethodInfo"):
                method.callable = requests.mark(method.callable)
        return method

    return find_marked
