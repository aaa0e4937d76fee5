"""llama-cpp-python, whose thread count can change before each batch of tokens."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from ..._worker.joining import current_worker
from ..._worker.marking import as_request
from ..automatic import automatic_worker
from ..common.model_calls import OpenMPRuntime
from ..common.patching import run_before

if TYPE_CHECKING:
    from ..._worker.base import Worker

# A whole completion is one request. In a stream, each token is one.
_REQUESTS = ("create_completion", "create_chat_completion", "generate", "embed", "eval")
_COUNTS = ("n_threads", "n_threads_batch")


class LlamaCpp(OpenMPRuntime):
    module = "llama_cpp"
    title = "llama-cpp-python"
    mapped_files = ("/llama_cpp/lib/",)
    thread_variables = ()  # it names its count in each parallel region
    thread_setting = "n_threads={threads} with n_threads_batch={threads}"

    def __init__(self) -> None:
        self._caps: weakref.WeakKeyDictionary[Any, list[int | None]] = weakref.WeakKeyDictionary()

    def size(self, module: Any, worker: Worker) -> None:
        set_threads = module.llama_set_n_threads

        def set_width(llama: Any, *_: Any, **__: Any) -> None:
            """The counts go to the native context, so a pickled model keeps the user's own."""
            if (worker := current_worker()) and (context := llama.ctx) is not None:
                width = worker.checkpoint()
                caps = self._caps.get(llama) or [getattr(llama, name) for name in _COUNTS]
                set_threads(context, *(min(width, cap or width) for cap in caps))

        run_before(self.title, module.Llama, "__init__", self._note_caps)
        for name in ("eval", "embed"):
            run_before(self.title, module.Llama, name, set_width)

    def mark_requests(self, module: Any) -> None:
        def join_before_loading(llama: Any, *args: Any, **options: Any) -> None:
            on_gpu = options.get("n_gpu_layers") and module.llama_supports_gpu_offload()
            automatic_worker(str(options.get("main_gpu", 0)) if on_gpu else None)
            self._note_caps(llama, **options)

        run_before(self.title, module.Llama, "__init__", join_before_loading)
        for name in _REQUESTS:
            setattr(module.Llama, name, as_request(getattr(module.Llama, name), automatic_worker))

    def _note_caps(self, llama: Any, *_: Any, **options: Any) -> None:
        """Afterwards the model's attributes cannot tell a count of the user's from a default."""
        counts = (options.get(name) or 0 for name in _COUNTS)
        self._caps[llama] = [count if count > 0 else None for count in counts]
