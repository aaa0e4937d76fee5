"""scikit-learn, which computes with OpenMP, with BLAS, and with joblib's threads for `n_jobs`."""

from __future__ import annotations

import functools
import inspect
from typing import TYPE_CHECKING, Any

from ..._base.pool import Pool
from ..._worker.joining import current_worker
from ..common.model_calls import OpenMPRuntime, model_call, part_of_model_call
from ..common.patching import for_each_subclass, patch_on_import, run_before

if TYPE_CHECKING:
    from ..._worker.base import Worker

_TITLE = "scikit-learn"
# Not `transform`, which is more often a small step before another runtime's model.
_PREDICTIONS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "kneighbors",
)


class ScikitLearn(OpenMPRuntime):
    module = "sklearn"
    title = _TITLE
    mapped_files = ("/sklearn/",)

    def __init__(self) -> None:
        self._marked: set[type] = set()

    def size(self, module: Any, worker: Worker) -> None:
        def attach(helpers: Any) -> None:
            if hasattr(helpers, "_CPU_COUNTS"):  # since 1.10 it counts at each call
                worker.attach(_CpuCountCache(helpers._CPU_COUNTS))

        patch_on_import(_TITLE, "sklearn.utils._openmp_helpers", attach)
        patch_on_import(_TITLE, "sklearn.utils.parallel", _make_n_jobs_a_cap)
        patch_on_import(_TITLE, "sklearn.cluster._kmeans", _size_kmeans)

    def mark_requests(self, module: Any) -> None:
        def mark_estimators(base: Any) -> None:
            for_each_subclass(_TITLE, base.BaseEstimator, self._mark_estimator)

        def include_jobs(parallel: Any) -> None:
            # Or else each tree of a forest would count as a request on another thread.
            parallel.BatchedCalls.__call__ = part_of_model_call(parallel.BatchedCalls.__call__)

        patch_on_import(_TITLE, "sklearn.base", mark_estimators)
        patch_on_import("joblib", "joblib.parallel", include_jobs)

    def _mark_estimator(self, estimator: type) -> None:
        """Only scikit-learn's own classes: cloudpickle would save a user's with our wrapper."""
        for cls in estimator.__mro__:
            if cls in self._marked or not cls.__module__.startswith("sklearn."):
                continue
            self._marked.add(cls)
            for name in _PREDICTIONS:
                method = vars(cls).get(name)
                if inspect.isfunction(method):
                    setattr(cls, name, model_call(_TITLE, method))
                elif method is not None and hasattr(method, "fn"):  # made by `available_if`
                    method.fn = model_call(_TITLE, method.fn)


class _CpuCountCache(Pool):
    """Before 1.10, scikit-learn counts its CPUs once, though a share can grow."""

    def __init__(self, counts: dict[bool, int]) -> None:
        self._counts = counts

    def resize(self, threads: int) -> None:
        for physical in (True, False):
            self._counts[physical] = max(threads, self._counts.get(physical, 0))


def _make_n_jobs_a_cap(parallel: Any) -> None:
    def limit(loop: Any, *_: Any, **__: Any) -> None:
        if loop.n_jobs not in (None, 0, 1) and (worker := current_worker()):
            width = worker.checkpoint()
            wanted = loop.n_jobs if loop.n_jobs > 0 else width + 1 + loop.n_jobs
            loop.n_jobs = max(1, min(wanted, width))

    run_before(_TITLE, parallel.Parallel, "__call__", limit)


def _size_kmeans(kmeans: Any) -> None:
    """A k-means model is saved with the thread count of the machine that it was trained on."""
    plain = kmeans._labels_inertia_threadpool_limit

    @functools.wraps(plain)
    def find_labels(*args: Any, **kwargs: Any) -> Any:
        if "n_threads" in kwargs and (worker := current_worker()):
            kwargs["n_threads"] = min(kwargs["n_threads"], worker.checkpoint())
        return plain(*args, **kwargs)

    kmeans._labels_inertia_threadpool_limit = find_labels
