"""PyTorch: eager modules, TorchScript, exported modules and compiled code."""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

from ...._worker.joining import current_worker
from ...base import Runtime
from ...native.openmp import load_torchs_openmp, shorten_openmp_spin

if TYPE_CHECKING:
    from ...._worker.base import Worker
    from .calls import ModelCalls


class Torch(Runtime):
    module = "torch"
    title = "torch"
    mapped_files = ("libtorch_cpu",)
    thread_variables = ("MKL_NUM_THREADS", "OMP_NUM_THREADS")
    thread_setting = "set_num_threads({threads})"

    def before_import(self) -> None:
        shorten_openmp_spin()
        worker: Any = current_worker()
        if worker is not None:
            with worker.requests.lock:  # no new placement while this thread's mask is widened
                load_torchs_openmp(sys.modules["torch"])

    def size(self, module: Any, worker: Worker) -> None:
        _model_calls(module).size(worker)

    def mark_requests(self, module: Any) -> None:
        from ...native.libraries import end_openmp_teams_before_forks

        _model_calls(module).marks_requests = True
        end_openmp_teams_before_forks()


@functools.cache
def _model_calls(torch: Any) -> ModelCalls:
    """Wrap each way of calling a model, once."""
    from . import compiled, eager, scripted
    from .calls import ModelCalls

    calls = ModelCalls(torch)
    compiled.watch_compiler(calls)
    # Compiled code is guarded by the functions that it traced, so those must stay as they are.
    if not calls.compiled_frames:
        eager.wrap_module_calls(calls)
    compiled.wrap_compiled_calls(calls)
    scripted.wrap_script_methods(calls)
    return calls
