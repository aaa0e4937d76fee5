"""The CompiledModel that the program holds, which passes its work to the current build."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import openvino

from ...._base.interruptions import is_programs_own
from ...rebuilding.inherited import keep_after_fork
from ...rebuilding.rebuilder import one_build_at_a_time
from .builds import Compile, ModelBuilds

if TYPE_CHECKING:
    from ...._worker.base import Worker


class CompiledModel(openvino.CompiledModel):  # type: ignore[misc]
    """Sends calls and new infer requests to the build of the right width."""

    def __init__(self, builds: ModelBuilds) -> None:
        super().__init__(builds.current)  # which keeps the first build for good
        self._builds = builds
        keep_build_with(self, builds.current)
        keep_after_fork(self)

    def current_build(self) -> Any:
        """The plain model to use now. Native code that is given `self` sees the first build."""
        return self._builds.pick()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        with self._builds.worker.request():
            return self.current_build()(*args, **kwargs)

    def infer_new_request(self, *args: Any, **kwargs: Any) -> Any:
        with self._builds.worker.request():
            return self.current_build().infer_new_request(*args, **kwargs)

    def create_infer_request(self) -> Any:
        build = self.current_build()
        request = build.create_infer_request()
        keep_build_with(request, build)
        return request

    def query_state(self) -> Any:
        return self._builds.current.query_state()

    def reset_state(self) -> None:
        self._builds.current.reset_state()

    def get_property(self, name: Any) -> Any:
        return self._builds.current.get_property(name)


def keep_build_with(user: Any, build: Any) -> None:
    """Keep a plain compiled model for as long as this request, queue or model can run on it.

    It owns the infer request that its own calls use. Once a request that has run is freed, OpenVINO
    (2026.5) lets the next run of any other request of that model write to the freed memory.
    """
    user._servepin_build = build


def may_use_cpu(device: str | None) -> bool:
    """Whether a model that is compiled for that device may run on the CPU.

    >>> [may_use_cpu(name) for name in (None, "AUTO", "HETERO:GPU,CPU", "AUTO:GPU", "GPU.1")]
    [True, True, True, False, False]
    """
    return device in (None, "AUTO") or "CPU" in re.split(r"[:,(]", str(device))


def compile_for(
    worker: Worker,
    stock: Compile,
    model: Any,
    device: str | None,
    config: Mapping[Any, Any] | None,
    width: int | None = None,
) -> Any:
    """Compile a model for a worker. Whatever goes wrong, it compiles if `stock` alone would.

    `stock` is `Core.compile_model`. `width` is for the first build, if not the worker's own.
    """
    if not may_use_cpu(device):
        return stock(model, device, dict(config or {}))
    try:
        with one_build_at_a_time():
            builds = ModelBuilds(worker, stock, model, device, dict(config or {}))
            builds.load_first(width or worker.fair_threads)
            return CompiledModel(builds)
    except Exception as error:
        if is_programs_own(error):
            raise
        failure = error.with_traceback(None)
    builds = None  # type: ignore[assignment]  # free it before the second attempt
    compiled = stock(model, device, dict(config or {}))  # if the model is at fault, this says so
    worker.interface_changed("OpenVINO", "compile_model's thread properties", failure)
    return compiled
