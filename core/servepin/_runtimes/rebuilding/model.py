"""A model that is loaded again when its worker's width changes, and the rules for when."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING

from ..._base import clock
from ..._base.findings import FindingCode
from .rebuilder import Rebuilder

if TYPE_CHECKING:
    from ..._worker.base import Worker

RELOAD_PAUSE_SECONDS = 60.0
IN_USE_SECONDS = 10.0  # how long after its last run a model counts as in use
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_AFTER_REFUSAL, _LONGEST_RETRY_AFTER_FAILURE = 4.0, 300.0

MODEL_NOT_REBUILT = FindingCode(
    "model-not-rebuilt",
    "ONNX Runtime, OpenVINO and CTranslate2 change their number of threads only by loading the "
    "model again. "
    "That failed, usually because its file was replaced or removed, or it would have changed the "
    "answers, because the model draws random numbers. The loaded model serves on with the "
    "threads that it has. Keep the file, or set `workers` so that the first width is right.",
)
POOL_LOST_IN_FORK = FindingCode(
    "pool-lost-in-fork",
    "A forked process inherits a model and not its threads. servepin loads the model again "
    "where it can. Here it cannot. ONNX Runtime and OpenVINO then run on one thread, and "
    "CTranslate2, Polars, TensorFlow and Numba cannot run at all. Load the model after the fork.",
)


class CannotRebuild(Exception):
    """Loading this model again will never be safe. The message says why."""


class DrawsRandomNumbers(CannotRebuild):
    def __init__(self) -> None:
        super().__init__("it draws random numbers, and a new load would repeat them")


class RebuiltModel:
    """The base class for one loaded model. A runtime's subclass gives `outdated` and `rebuild`.

    A subclass sets `used_at` at each run, and then calls `catch_up_after_fork` if `forked` is set.
    """

    def __init__(self, worker: Worker, name: str) -> None:
        self.worker, self.name = worker, name
        self.rebuildable = True
        self.used_at = -math.inf
        self.forked = False
        self._rebuilder = Rebuilder.of(worker)
        self._inherited = self._has_narrowed = False
        self._reloaded_at = self._retry_at = -math.inf
        self._retry_seconds = _FIRST_RETRY_SECONDS

    def follow_plan(self) -> None:
        """Call once the first build is there."""
        self._rebuilder.add(self)

    def can_run(self, threads: int) -> bool:
        """Whether a request that borrowed up to that many threads would use more than its own."""
        return False

    def helper_threads(self, threads: int) -> Collection[int]:
        """The ids of the threads that only a run of that borrowed width uses."""
        return ()

    def caps(self) -> Mapping[str, int]:
        """The user's own thread count for this model, by what set it."""
        return {}

    def outdated(self) -> bool:
        """Whether `rebuild` has work. Asked twice a second, so it must be quick."""
        raise NotImplementedError

    def rebuild(self) -> bool:
        """Take one step toward the plan, with one load at most. False if it has to wait."""
        raise NotImplementedError

    def lose_threads(self) -> None:
        """Called in a forked child, which has the builds and none of their threads."""
        self.forked = self._inherited = True
        self._retry_at = -math.inf

    def in_use(self) -> bool:
        return clock.now() - self.used_at < IN_USE_SECONDS

    def is_due(self) -> bool:
        return self.rebuildable and clock.now() >= self._retry_at and self.outdated()

    def take_step(self) -> None:
        """Call `rebuild`. If it has to wait or fails, try again later, and ever more seldom."""
        longest = _LONGEST_RETRY_AFTER_REFUSAL
        try:
            if self.rebuild():
                self._retry_seconds = _FIRST_RETRY_SECONDS
                return
        except CannotRebuild as reason:
            self.rebuildable = False
            self._report_not_rebuilt(reason)
        except Exception as error:  # it may pass, as a lack of file descriptors does
            longest = _LONGEST_RETRY_AFTER_FAILURE
            self._report_not_rebuilt(error)
        self._retry_seconds = min(self._retry_seconds, longest)
        self._retry_at = clock.now() + self._retry_seconds
        self._retry_seconds *= 2

    def is_urgent(self, narrower: bool) -> bool:
        """Whether a reload may skip the waits, as a forked child's first one does.

        So does the first narrowing, since the first of many workers starts with every core.
        """
        return self._inherited or (narrower and not self._has_narrowed)

    def reload_width(self) -> int:
        """The width for a build with weights of its own.

        It is never below the worker's fair share, which returns as soon as the worker is busy.
        """
        return max(self.worker.placement.threads, self.worker.fair_threads)

    def wants_reload(self, narrower: bool) -> bool:
        """Whether another width is worth a second copy of the weights.

        Shares follow demand and so change often. A model that stands idle is therefore left as
        it is, and one in use is reloaded once a minute at most.
        """
        rested = clock.now() - self._reloaded_at >= RELOAD_PAUSE_SECONDS
        return self.is_urgent(narrower) or (rested and self.in_use())

    def reload(self, size: int, narrower: bool, build: Callable[[], None]) -> bool:
        """Call `build`, which needs `size` bytes, if the worker grants a turn for it."""
        urgent = self.is_urgent(narrower)
        with self.worker.rebuild_turn(size, steady=not urgent) as granted:
            if granted:
                build()
                self._has_narrowed, self._inherited = not self._inherited, False
                if not urgent:
                    self._reloaded_at = clock.now()
                self._rebuilder.release_memory_soon()
            return granted

    def catch_up_after_fork(self) -> None:
        """Wait until this child has had its one chance to start threads before its first run."""
        self._rebuilder.rebuild_and_wait(self)
        self.forked = False

    def report_lost_threads(self) -> None:
        self.worker.report(
            POOL_LOST_IN_FORK.warning(
                f"{self.name} was loaded before the fork, and its thread pool cannot be started "
                "again in this process. It runs on one thread.",
                "Load the model in each worker: drop --preload, or use the spawn start method.",
            )
        )

    def _report_not_rebuilt(self, error: Exception) -> None:
        by_design = isinstance(error, DrawsRandomNumbers)
        fix = "set SERVEPIN_WORKERS to the number of workers, so that the first width is right."
        self.worker.report(
            MODEL_NOT_REBUILT.finding(
                "note" if by_design else "warning",
                f"{self.name} is not loaded again: {error}. Its threads follow the plan, but "
                "their number stays as it is.",
                fix[0].upper() + fix[1:] if by_design else f"Keep its files in place, or {fix}",
            )
        )
