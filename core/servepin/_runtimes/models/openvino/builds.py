"""Compiling one OpenVINO model for its worker's width, and again when that changes."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import openvino

from ...._base import clock
from ...._base.interruptions import is_programs_own
from ...._system.machine.reader import read_machine
from ...rebuilding.files import FileStamps
from ...rebuilding.footprint import Footprint, MemoryUse
from ...rebuilding.inherited import keep_after_fork
from ...rebuilding.model import DrawsRandomNumbers, RebuiltModel

if TYPE_CHECKING:
    from ...._worker.base import Worker

Compile = Callable[[Any, Any, dict[Any, Any]], Any]

_THREADS = "INFERENCE_NUM_THREADS"
# The worker pins, and has chosen whether a core's other hardware threads count.
_DEFAULTS = {"ENABLE_CPU_PINNING": "NO", "ENABLE_HYPER_THREADING": "YES"}
_RANDOM_LAYERS = {"RandomUniform", "Multinomial"}


@functools.cache
def _show_allowed_cpus() -> None:
    """OpenVINO reads the main thread's mask once, and never runs more threads than it saw."""
    pid = os.getpid()
    pinned = os.sched_getaffinity(pid)
    try:
        os.sched_setaffinity(pid, read_machine().limits.cpus)
        openvino.Core().get_property("CPU", "RANGE_FOR_STREAMS")
    except (OSError, RuntimeError) as error:
        if is_programs_own(error):
            raise
    finally:
        os.sched_setaffinity(pid, pinned)


def _files_of(model: Any) -> list[str]:
    """The model's file and the one that may hold its weights, if it was given by its path."""
    if not isinstance(model, (str, os.PathLike)):
        return []
    path = os.path.abspath(model)
    return list(dict.fromkeys([path, f"{os.path.splitext(path)[0]}.bin"]))


def _size_of_constants(model: Any) -> int:
    return sum(op.get_byte_size() for op in model.get_ops() if op.get_type_name() == "Constant")


class ModelBuilds(RebuiltModel):
    """The builds of one model. `current` is the plain compiled model that new work goes to."""

    def __init__(
        self, worker: Worker, stock: Compile, model: Any, device: str | None, config: dict[Any, Any]
    ) -> None:
        self._files = FileStamps(_files_of(model))
        super().__init__(worker, next(iter(self._files.paths), "An OpenVINO model"))
        self._stock, self._model, self._device, self._config = stock, model, device, config
        asked = str(config.get(_THREADS, ""))
        self._max_width = (asked.isdigit() and int(asked)) or sys.maxsize
        self._width = 0  # also while the current build cannot be used at all
        self._lost_threads = False
        self.current: Any = None

    def load_first(self, width: int) -> None:
        """Compile for the first time, and follow the plan if the model allows it."""
        _show_allowed_cpus()
        before, model = MemoryUse.now(), self._model
        width = min(width, self._max_width)
        self._use(self._compile(width), width)
        size = self._files.size
        if self._files.paths:
            self._model = self._files.paths[0]
        elif hasattr(model, "clone"):  # the caller may reshape theirs; a clone shares its weights
            self._model, size = model.clone(), _size_of_constants(model)
        self._footprint = Footprint(size, before)
        try:
            on_the_cpu = list(self.current.get_property("EXECUTION_DEVICES")) == ["CPU"]
            stateless = not self.current.create_infer_request().query_state()
        except RuntimeError as error:  # not every device can tell
            if is_programs_own(error):
                raise
            on_the_cpu = stateless = False
        self.rebuildable = on_the_cpu and stateless and not isinstance(model, bytes)
        self.follow_plan()

    def _compile(self, width: int) -> Any:
        config = {**_DEFAULTS, **self._config, _THREADS: str(width)}
        if self._device != "CPU":  # such as AUTO or HETERO, which hand these down
            devices = dict(config.get("DEVICE_PROPERTIES", {}))
            for_cpu = {name: config.pop(name) for name in (*_DEFAULTS, _THREADS)}
            config["DEVICE_PROPERTIES"] = devices | {"CPU": for_cpu | devices.get("CPU", {})}
        return self._stock(self._model, self._device or "AUTO", config)

    def _use(self, built: Any, width: int) -> None:
        keep_after_fork(built)
        self.current, self._width = built, width

    def _compile_again(self, width: int) -> None:
        self._files.verify()
        built = self._compile(width)
        self._files.verify()
        self._use(built, width)

    def reload_width(self) -> int:
        return 1 if self._lost_threads else min(super().reload_width(), self._max_width)

    def _draws_random_numbers(self) -> bool:
        layers = (op.get_rt_info() for op in self.current.get_runtime_model().get_ops())
        return any(info["layerType"].astype(str) in _RANDOM_LAYERS for info in layers)

    def caps(self) -> Mapping[str, int]:
        return {} if self._max_width == sys.maxsize else {_THREADS: self._max_width}

    def outdated(self) -> bool:
        own = self.reload_width()
        return own != self._width and self.wants_reload(narrower=own < self._width)

    def rebuild(self) -> bool:
        own = self.reload_width()
        if not self._width:  # it cannot wait for a turn
            self._compile_again(own)
            return True
        if self._draws_random_numbers():
            raise DrawsRandomNumbers
        needed = self._footprint.load_peak + self._footprint.working_memory()
        return self.reload(needed, own < self._width, lambda: self._compile_again(own))

    def lose_threads(self) -> None:
        super().lose_threads()
        self._lost_threads |= self._width > 1  # oneTBB starts no threads in place of its old ones
        if self._lost_threads or self._device != "CPU":
            self._width = 0  # calls may go to an executor's thread, which is gone

    def pick(self) -> Any:
        """The build for work that starts now."""
        self.used_at = clock.now()
        if self.forked:
            self.catch_up_after_fork()
            if self._lost_threads and min(self.worker.placement.threads, self._max_width) > 1:
                self.report_lost_threads()
        return self.current
