"""The way in for an adapter. This module can be imported without OpenVINO."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ...._worker.base import Worker


def compile_model(
    worker: Worker,
    model_or_path: Any,
    device: str = "CPU",
    config: Mapping[Any, Any] | None = None,
) -> Any:
    """An `openvino.CompiledModel` of this worker's. Each call of it is a request."""
    import openvino

    core = _core()
    if not worker.active:
        return core.compile_model(model_or_path, device, dict(config or {}))
    from .compiled import compile_for

    stock = getattr(openvino.Core.compile_model, "__wrapped__", openvino.Core.compile_model)
    return compile_for(worker, functools.partial(stock, core), model_or_path, device, config)


@functools.cache
def _core() -> Any:
    """One Core for the life of the process.

    Each Core's CPU plugin (2026.5) sets an alternate signal stack, and puts the earlier one back
    when it is freed. If two are freed oldest first, the next signal kills the process.
    """
    import openvino

    return openvino.Core()
