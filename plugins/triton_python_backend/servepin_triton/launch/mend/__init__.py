"""`servepin run` for a tritonserver command."""

from __future__ import annotations

import dataclasses

from servepin.hooks import Launch, Mend, python_hook

from ..deployment import Deployment
from .native_sizes import size_native_backends
from .policies import mend_policies


def mend(launch: Launch) -> Mend:
    hooked = launch.with_env(python_hook(launch.env))  # with it, each Python instance joins
    sized, sizing_notes = size_native_backends(Deployment(hooked))
    made = mend_policies(Deployment(sized))
    env = {**Mend.between(launch, sized).env, **made.env}
    return dataclasses.replace(made, env=env, findings=[*made.findings, *sizing_notes])
