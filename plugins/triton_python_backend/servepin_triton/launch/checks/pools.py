"""Thread pools of native backends that are larger than their share, and settings they ignore."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from servepin import Finding, FindingCode, counted, thread_cap

from ...config.command_line import GLOBAL_POOL
from ...config.editing import write_parameter
from ...config.model_config import options_in
from ..deployment import Deployment
from ..native_backends import ONNX_RUNTIME
from ..native_pools import (
    NativePool,
    global_pool_size,
    native_pools,
    pools_of_configs,
    uses_global_pool,
)

POOL_OVERSIZED = FindingCode(
    "triton-pool-oversized",
    "A native backend sizes its thread pool for the machine and not for the instance's share, so "
    "threads compete for cores. No host policy changes that. `servepin fix` writes the "
    "`parameters` into config.pbtxt. To give a model a larger share, set its `servepin_weight` "
    "first.",
)
THREAD_FLAG_IGNORED = FindingCode(
    "triton-thread-flag-ignored",
    "The `onnxruntime` backend reads thread counts from `--backend-config` only when "
    "`enable-global-threadpool=1` is given too. Add that, or move the count to `parameters`.",
)
OPTIONS_IGNORED = FindingCode(
    "triton-options-ignored",
    "`servepin_` parameters are read by Python-backend models. A native backend ignores them. "
    "Put the backend's own thread count in their place, as `servepin fix` does, or serve the "
    "model with the drop-in.",
)


def check_pools(deployment: Deployment) -> Iterator[Finding]:
    pools = native_pools(deployment, deployment.loaded_groups())
    by_file = pools_of_configs(deployment, pools)
    oversized = {file: pool for file, pool in by_file.items() if pool.is_oversized}
    for pool in oversized.values():
        yield POOL_OVERSIZED.warning(
            f"For model {pool.model.name!r}, the {pool.model.backend} backend gives "
            f"{pool.backend.pool} {counted(pool.threads, 'thread')} ({pool.origin}), but its "
            f"share is {counted(pool.share, 'thread')}.",
            f"Run `servepin fix` on this command, or in {_parameters_to_set(pool)}",
        )
    for model in deployment.repository.models:
        if (options := options_in(model.parameters)) and model.is_native:
            fix = "Remove the parameter, or serve the model with `servepin pack triton`."
            if model.file in oversized:
                fix = f"Remove the parameter, and in {_parameters_to_set(oversized[model.file])}"
            message = (
                f"Model {model.name!r} sets servepin_{min(options)}, which the {model.backend} "
                "backend does not read."
            )
            if not model.imports_servepin:  # then the fault is the choice of backend
                yield deployment.about_model(model.name, OPTIONS_IGNORED.error(message, fix))
    yield from _check_global_pool(deployment, [p for p in pools if p.backend is ONNX_RUNTIME])


def _parameters_to_set(pool: NativePool) -> str:
    entries = (write_parameter(key, value) for key, value in pool.parameters.items())
    return f"{pool.model.file} set: {' '.join(entries)}"


def _check_global_pool(deployment: Deployment, pools: Sequence[NativePool]) -> Iterator[Finding]:
    flags, count = deployment.command.backend_config("onnxruntime"), ONNX_RUNTIME.parameter
    if not uses_global_pool(deployment):
        for key in sorted({count, ONNX_RUNTIME.inter_op_parameter} & set(flags))[:1]:
            yield THREAD_FLAG_IGNORED.error(
                f"--backend-config=onnxruntime,{key} counts only with the global thread pool.",
                f"Add --backend-config=onnxruntime,{GLOBAL_POOL}=1 or move it to config.pbtxt: "
                + write_parameter(key, flags[key]),
            )
    elif pools:
        threads = thread_cap(flags, count) or ONNX_RUNTIME.default_threads(deployment.machine)[0]
        share = min(sum(sum(pool.shares) for pool in pools), deployment.machine.budget)
        if threads > share:
            yield POOL_OVERSIZED.warning(
                f"ONNX Runtime's global pool has {threads} threads, but its models' share is "
                f"{counted(share, 'thread')}.",
                f"Set --backend-config=onnxruntime,{count}={global_pool_size(deployment, pools)}",
            )
