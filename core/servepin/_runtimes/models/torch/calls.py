"""What surrounds an outermost call of a torch model, however the model is called."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from threading import get_ident
from time import monotonic
from typing import Any

from ...._base.options import thread_cap
from ...._worker.base import NO_CHECKPOINTS, Checkpoints, Worker
from ...._worker.joining import current_worker
from ...automatic import automatic_worker, gpu_index
from .pool import TorchPool, TorchTeam, find_team


class _Inside(threading.local):
    checkpoints: Checkpoints | None = None  # None outside any model call


class ModelCalls:
    """The state that the wrappers of eager, scripted and compiled calls share.

    `compiled_frames` is the compiler's own list of the code that it has seen. While that is not
    empty, no wrapper inside a model call runs any other function of servepin's, since the compiler
    might be watching, and would try to compile it.
    """

    def __init__(self, torch: Any) -> None:
        self.torch = torch
        self.inside = _Inside()
        self.marks_requests = False
        self.compiled_frames: Sequence[object] = ()
        self.pool: TorchPool | None = None
        self.team: TorchTeam | None = None
        compiler = getattr(torch, "compiler", None)
        self.is_tracing: Callable[[], bool] = getattr(
            compiler, "is_dynamo_compiling", getattr(compiler, "is_compiling", bool)
        )

    def size(self, worker: Any) -> None:
        """Attach torch's pool to the worker."""
        pools, threads = worker.requests.pools, self.torch.get_num_threads()
        caps = {}
        if cap := pools.variable_cap("MKL_NUM_THREADS"):
            caps["MKL_NUM_THREADS"] = cap
        if threads < min(pools.default_threads, cap or pools.default_threads):
            by_variable = threads == thread_cap(os.environ)
            caps["OMP_NUM_THREADS" if by_variable else "torch.set_num_threads"] = threads
        pools.rescan()  # while torch's libraries still show the user's counts, and not ours
        self.pool = TorchPool(self.torch, caps, lambda: bool(self.compiled_frames))
        self.team = find_team(self.torch, self.pool)
        worker.attach(self.pool)

    def run(
        self,
        plain: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        prepare: Callable[[Worker], None] | None = None,
    ) -> Any:
        """Make an outermost call: as a request under `servepin run`, and with checkpoints.

        `prepare` is called inside the request, before the first checkpoint.
        """
        worker: Any = current_worker()
        in_request = worker is not None and worker.requests.primary_thread == get_ident()
        # A data loader's transforms are modules too, and no models.
        if self.marks_requests and not in_request and not self._loads_data():
            worker = worker or automatic_worker(_gpu_of(args[0] if args else None))
            with worker.request():
                return self._compute(worker, plain, args, kwargs, prepare)
        return self._compute(worker, plain, args, kwargs, prepare)

    def _loads_data(self) -> bool:
        return self.torch.utils.data.get_worker_info() is not None

    def _compute(
        self,
        worker: Worker | None,
        plain: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        prepare: Callable[[Worker], None] | None,
    ) -> Any:
        if worker is not None and prepare is not None:
            prepare(worker)
        inside, checkpoints = self.inside, worker.checkpoints() if worker else NO_CHECKPOINTS
        try:
            inside.checkpoints = checkpoints
            if monotonic() >= checkpoints.next_look:
                checkpoints.look(self.team)
            return plain(*args, **kwargs)
        finally:
            inside.checkpoints = None
            checkpoints.pause()


def _gpu_of(model: Any) -> str | None:
    """The index of the GPU that holds a module's weights, or a tensor."""
    weight: Any = next(model.parameters(), None) if hasattr(model, "_parameters") else model
    return gpu_index(weight.device.index) if getattr(weight, "is_cuda", False) is True else None
