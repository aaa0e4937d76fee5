"""Sizing native backends by a flag or a variable, where that overrides nothing of the user's."""

from __future__ import annotations

from collections.abc import Sequence

from servepin import Finding, FindingCode, counted
from servepin.hooks import Launch

from ...config import variables
from ...config.command_line import GLOBAL_POOL
from ...config.model_config import options_in
from ..deployment import Deployment
from ..native_backends import ONNX_RUNTIME
from ..native_pools import NativePool, global_pool_size, native_pools, uses_global_pool

NATIVE_POOL_SIZED = FindingCode(
    "triton-native-pool-sized",
    "`servepin run` sized a native backend's thread pool by a flag or a variable, because its "
    "default was larger than its share and nothing of yours set it. To choose the size yourself, "
    "set the backend's parameter in config.pbtxt, or let `servepin fix` write it.",
)
_ONNX_SESSION_THREADING = {
    ONNX_RUNTIME.parameter,
    ONNX_RUNTIME.inter_op_parameter,
    "execution_mode",
    "session.intra_op.allow_spinning",
}


def size_native_backends(deployment: Deployment) -> tuple[Launch, list[Finding]]:
    """The launch with its native pools sized, and a note for each.

    Only native instances divide the cores here. A Python model beside them may be idle, and a
    native pool, once started, cannot grow into its cores.
    """
    launch, repository, notes = deployment.launch, deployment.repository, []
    groups = [
        each
        for each in deployment.loaded_groups()
        if each.model.is_native and repository.loads_at_start(each.model.name)
    ]
    pools = native_pools(deployment, groups) if repository.all_models_known else []
    for backend in dict.fromkeys(pool.backend for pool in pools):
        own = [pool for pool in pools if pool.backend is backend]
        if any(pool.is_stated for pool in own) or not any(pool.is_oversized for pool in own):
            continue
        if backend.variables:
            name, threads = backend.variables[-1], own[0].share
            names = [*launch.env.get(variables.SET_FOR_NATIVE_BACKENDS, "").split(), name]
            launch = launch.with_env(
                {name: str(threads), variables.SET_FOR_NATIVE_BACKENDS: " ".join(names)}
            )
            notes.append(_sized(own[0], threads, f"{name}={threads}"))
        elif backend is ONNX_RUNTIME and _can_share_one_pool(deployment, own):
            threads = global_pool_size(deployment, own)
            settings = {
                GLOBAL_POOL: 1,
                backend.parameter: threads,
                ONNX_RUNTIME.inter_op_parameter: 1,
            }
            flags = [f"--backend-config=onnxruntime,{key}={n}" for key, n in settings.items()]
            launch = launch.with_added(*flags)
            notes.append(_sized(own[0], threads, " ".join(flags)))
    return launch, notes


def _can_share_one_pool(deployment: Deployment, pools: Sequence[NativePool]) -> bool:
    """The global pool runs outside any host policy, and voids each model's own settings.

    That includes the settings of a model which is loaded later, so none may be.
    """
    flags = deployment.command.backend_config("onnxruntime")
    if uses_global_pool(deployment) or {GLOBAL_POOL, *_ONNX_SESSION_THREADING} & set(flags):
        return False
    files = {pool.model.file for pool in pools}
    groups = [each for each in deployment.loaded_groups() if each.model.file in files]
    return deployment.command.control_mode == "none" and not any(
        each.policy.name in deployment.policies
        or _ONNX_SESSION_THREADING & set(each.model.parameters)
        or options_in(each.model.parameters)
        for each in groups
    )


def _sized(pool: NativePool, threads: int, setting: str) -> Finding:
    return NATIVE_POOL_SIZED.note(
        f"The {pool.model.backend} backend would start pools of {counted(pool.threads, 'thread')} "
        f"({pool.origin}). It gets {threads}, by {setting}",
        "Nothing. To choose for each model, run `servepin fix` on this command.",
    )
