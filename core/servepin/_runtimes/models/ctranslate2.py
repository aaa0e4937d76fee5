"""CTranslate2, and so faster-whisper. A model's thread count is fixed when it is loaded.

The object that the program holds stays the same. When the model has to be loaded again, for a new
share or after a fork, that object's methods are sent to the new load.
"""

from __future__ import annotations

import functools
import inspect
import os
import weakref
from collections.abc import Callable, Mapping
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

from ..._base import clock
from ..._base.findings import ServepinError
from ..._worker.joining import current_worker
from ..automatic import automatic_worker
from ..base import Runtime
from ..common.patching import relying_on, run_before
from ..joining import join
from ..rebuilding.files import FileStamps
from ..rebuilding.inherited import keep_after_fork
from ..rebuilding.model import POOL_LOST_IN_FORK, CannotRebuild, DrawsRandomNumbers, RebuiltModel
from ..rebuilding.rebuilder import one_build_at_a_time

if TYPE_CHECKING:
    from ..._worker.base import Worker

Function = Callable[..., Any]
_TITLE = "CTranslate2"
_NOT_REQUESTS = ("load_model", "unload_model")


class CTranslate2(Runtime):
    module = "ctranslate2"
    title = _TITLE
    mapped_files = ("libctranslate2",)
    thread_variables = ("OMP_NUM_THREADS",)
    thread_setting = "intra_threads={threads}"

    def __init__(self) -> None:
        self._models: dict[int, _Model] = {}  # by the id of the program's object
        self._wrapped = self._joins = self._seeded = False

    def size(self, module: Any, worker: Worker) -> None:
        self._wrap(module)

    def mark_requests(self, module: Any) -> None:
        self._joins = True
        self._wrap(module)

    def _wrap(self, module: Any) -> None:
        if self._wrapped:
            return
        self._wrapped = True
        run_before(_TITLE, module, "set_random_seed", self._note_seed)
        for cls in {
            *filter(inspect.isclass, [*vars(module).values(), *vars(module.models).values()])
        }:
            if "num_active_batches" in vars(cls):  # a class that runs a model on its own threads
                self._wrap_class(cls, module)

    def _note_seed(self, *_: Any, **__: Any) -> None:
        self._seeded = True

    def _wrap_class(self, cls: Any, module: Any) -> None:
        members = {name: member for name, member in vars(cls).items() if not name.startswith("_")}
        loader = _Loader(
            cls, cls.__init__, members.get("unload_model"), members.get("model_is_loaded")
        )

        @functools.wraps(loader.init)
        def init(model: Any, *args: Any, **options: Any) -> None:
            managed = None
            with relying_on(_TITLE, f"the arguments of {cls.__name__}"):
                managed = self._prepare(module, loader, args, options)
            if managed is None:
                loader.init(model, *args, **options)
                return
            managed.load_first(model)
            self._models[id(model)] = managed
            weakref.finalize(model, self._models.pop, id(model), None).atexit = False

        cls.__init__ = init
        for name, member in members.items():
            if isinstance(member, property) and member.fget is not None:
                setattr(cls, name, property(self._forward_getter(member.fget), doc=member.__doc__))
            # Methods that are written in Python call the native ones.
            elif callable(member) and not isinstance(member, (FunctionType, staticmethod)):
                setattr(cls, name, self._forward_method(member, name not in _NOT_REQUESTS))

    def _prepare(
        self, module: Any, loader: _Loader, args: tuple[Any, ...], options: dict[str, Any]
    ) -> _Model | None:
        """Join before the weights load. None for a model that is left as it is."""
        named = {**dict(zip(("model_path", "device"), args)), **options}
        device, counts = named.get("device", "cpu"), ("inter_threads", "intra_threads")
        on_gpu = device == "cuda" or (device == "auto" and module.get_cuda_device_count() > 0)
        index = named.get("device_index", 0)
        gpu = str(index[0] if index and isinstance(index, list) else index) if on_gpu else None
        worker = automatic_worker(gpu) if self._joins else current_worker()
        # CTranslate2 itself must be the one to refuse bad arguments.
        valid = len(named) == len(args) + len(options) and isinstance(named.get("model_path"), str)
        valid &= all(type(named.get(key, 0)) is int and named.get(key, 0) >= 0 for key in counts)
        if worker is None or not worker.active or on_gpu or not valid:
            return None
        return _Model(worker, loader, named, lambda: self._seeded)

    def _forward_getter(self, getter: Function) -> Function:
        def get(model: Any) -> Any:
            managed = self._models.get(id(model))
            load = managed.current if managed else None
            return getter(model if load is None or load.newer is None else load.newer)

        return get

    def _forward_method(self, method: Function, computes: bool) -> Function:
        @functools.wraps(method)
        def call(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            managed = self._models.get(id(model))
            if managed is None:
                return method(model, *args, **kwargs)
            load = managed.load_for_call()  # held to the end, which keeps its weights
            target = model if load.newer is None else load.newer
            if not computes or not self._joins:
                return method(target, *args, **kwargs)
            if kwargs.get("asynchronous"):
                _stop_lending(managed.worker, os.getpid())
            with managed.worker.request():
                return method(target, *args, **kwargs)

        return call


@functools.cache
def _stop_lending(worker: Worker, pid: int) -> None:
    """Once in a process. The end of asynchronous work is not seen, so its cores would look idle."""
    join(worker.name, lend=False)


class _Loader:
    """A model class, with its members as they were before they were wrapped."""

    def __init__(self, cls: Any, init: Function, unload: Any, is_loaded: Any) -> None:
        self.cls, self.init, self.unload, self._is_loaded = cls, init, unload, is_loaded

    @property
    def can_unload(self) -> bool:
        return self.unload is not None and self._is_loaded is not None

    def is_loaded(self, native: Any) -> bool:
        return self._is_loaded is None or bool(self._is_loaded.fget(native))


class _Load:
    """One load of a model. `newer` is None for the first, which is the program's own object."""

    def __init__(self, threads: int, newer: Any = None) -> None:
        self.threads, self.newer = threads, newer


class _Model(RebuiltModel):
    def __init__(
        self, worker: Worker, loader: _Loader, arguments: dict[str, Any], seeded: Callable[[], bool]
    ) -> None:
        super().__init__(worker, f"The CTranslate2 model {arguments['model_path']}")
        self._loader, self._seeded = loader, seeded
        self._arguments = arguments
        self._folder = Path(arguments["model_path"]).absolute()
        self._from_memory = arguments.get("files") is not None
        self._files = FileStamps([str(file) for file in self._folder.glob("*") if file.is_file()])
        self._has_threads = True
        self.current = _Load(self._width(worker.fair_threads))

    def _width(self, share: int) -> int:
        """Each of the `inter_threads` batches that run at once has this many threads."""
        width = max(1, share // (self._arguments.get("inter_threads") or 1))
        return int(min(width, self._arguments.get("intra_threads") or width))

    def caps(self) -> Mapping[str, int]:
        cap = self._arguments.get("intra_threads")
        return {"CTranslate2's intra_threads": cap} if cap else {}

    def load_first(self, model: Any) -> None:
        with one_build_at_a_time():
            self._loader.init(model, **{**self._arguments, "intra_threads": self.current.threads})
        self._arguments = {**self._arguments, "model_path": str(self._folder), "files": None}
        self._first = weakref.ref(model)
        keep_after_fork(model)
        self._first_load: Callable[[], _Load | None] | None = weakref.ref(self.current)
        self.follow_plan()

    def load_for_call(self) -> _Load:
        self.used_at = clock.now()
        if not self._has_threads:
            automatic_worker()
            self.catch_up_after_fork()
            if not self._has_threads:
                self._refuse()
        return self.current

    def _refuse(self) -> None:
        """Without servepin this call would wait for ever."""
        finding = POOL_LOST_IN_FORK.warning(
            f"{self.name} was loaded before the fork, and cannot be loaded again in this process. "
            "Without its threads it cannot run.",
            "Load the model in each worker: drop --preload, or use the spawn start method.",
        )
        self.worker.report(finding)
        raise ServepinError(finding.message, finding.fix)

    def lose_threads(self) -> None:
        super().lose_threads()
        self._has_threads, self.rebuildable = False, True
        self._first_load = None  # its weights are the parent's, and cost this process nothing

    def _has_unused_weights(self) -> bool:
        """The program keeps its object, so the first load's weights have to be freed by hand."""
        first = self._first()
        if self._first_load is None or self._first_load() is not None or first is None:
            return False
        return self._loader.can_unload and self._loader.is_loaded(first)

    def outdated(self) -> bool:
        if not self._has_threads or self._has_unused_weights():
            return True
        native = self._first() if self.current.newer is None else self.current.newer
        wanted = self._width(self.reload_width())
        if wanted == self.current.threads or native is None or not self._loader.is_loaded(native):
            return False
        return self.wants_reload(narrower=wanted < self.current.threads)

    def rebuild(self) -> bool:
        if self._has_unused_weights():
            self._loader.unload(self._first())  # which does nothing while a batch still runs
            return not self._has_unused_weights()
        if self._from_memory:
            raise CannotRebuild("it was loaded from memory")
        self._files.verify()
        threads = self._width(self.reload_width())

        def load() -> None:
            native = self._loader.cls.__new__(self._loader.cls)
            self._loader.init(native, **{**self._arguments, "intra_threads": threads})
            keep_after_fork(native)
            self.current, self._has_threads = _Load(threads, native), True

        if not self._has_threads:  # it cannot run as it is, so it waits for no turn
            load()
            self._inherited = False
            return True
        if self._seeded():
            raise DrawsRandomNumbers
        # Weights are converted as they load, such as from 16 bits on disk to 32 in memory.
        return self.reload(2 * self._files.size, threads < self.current.threads, load)
