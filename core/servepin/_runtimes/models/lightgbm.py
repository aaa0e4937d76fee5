"""LightGBM, which follows its caller's OpenMP count unless a prediction names one of its own."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ..common.model_calls import OpenMPRuntime, model_call
from ..common.patching import relying_on

if TYPE_CHECKING:
    from ..._worker.base import Worker

_THREAD_PARAMETERS = ("num_threads", "num_thread", "nthread", "nthreads", "n_jobs")


class LightGBM(OpenMPRuntime):
    module = "lightgbm"
    title = "LightGBM"
    mapped_files = ("lib_lightgbm",)

    def __init__(self) -> None:
        self._openmp: Any = None  # until the process has joined
        self._wrapped = False

    def size(self, module: Any, worker: Worker) -> None:
        with relying_on(self.title, "basic._LIB"):
            library = module.basic._LIB
            self._openmp = (library.omp_get_max_threads, library.omp_set_num_threads)
            self._make_counts_caps(module.Booster)

    def mark_requests(self, module: Any) -> None:
        self._make_counts_caps(module.Booster)  # now, so that it holds in the call that joins
        module.Booster.predict = model_call(self.title, module.Booster.predict)

    def _make_counts_caps(self, booster: Any) -> None:
        """Turn the count that `predict` is given into a cap. The scikit-learn classes give one.

        LightGBM keeps that count in one variable for all threads, and sizes buffers by it, so
        it must not change while another thread predicts. OpenMP's count belongs to the thread.
        """
        if self._wrapped:
            return
        self._wrapped, plain = True, booster.predict

        @functools.wraps(plain)
        def predict(*args: Any, **kwargs: Any) -> Any:
            given = [kwargs[name] for name in _THREAD_PARAMETERS if name in kwargs]
            if self._openmp is None or not given or not str(given[0]).isdecimal():
                return plain(*args, **kwargs)
            others = {key: value for key, value in kwargs.items() if key not in _THREAD_PARAMETERS}
            get_threads, set_threads = self._openmp
            width = get_threads()
            if not 0 < int(given[0]) < width:
                return plain(*args, **others)
            try:
                set_threads(int(given[0]))
                return plain(*args, **others)
            finally:
                set_threads(width)

        booster.predict = predict
