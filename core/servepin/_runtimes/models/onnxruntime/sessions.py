"""One model's sessions, each of a fixed width, and the choice among them for a run."""

from __future__ import annotations

import math
import sys
import threading
import weakref
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from ...._base import clock
from ...._base.findings import FindingCode
from ...._system.kernel.affinity import thread_masks
from ...rebuilding.footprint import Footprint, is_free
from ...rebuilding.inherited import keep_after_fork
from ...rebuilding.model import IN_USE_SECONDS, CannotRebuild, DrawsRandomNumbers, RebuiltModel
from ...rebuilding.rebuilder import one_build_at_a_time
from . import private
from .cache import Cache
from .factory import SessionFactory
from .options import can_spin_briefly

if TYPE_CHECKING:
    from ...._worker.base import Worker

SPARE_SECONDS, _SPARE_SESSIONS = 300.0, 3  # sessions kept in case an earlier share returns
_COPY_GROWTH = 2  # a saved copy holds each weight as it came and as it is packed
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 2.0, 3600.0  # after the cache has failed

WEIGHTS_NOT_SHARED = FindingCode(
    "weights-not-shared",
    "To borrow, ONNX Runtime needs a narrow and a wide session that map one saved copy of the "
    "weights, and that copy could not be kept. The worker serves, follows the plan and lends. "
    "Set `SERVEPIN_CACHE_DIR` to a writable folder, or raise `SERVEPIN_CACHE_MIB`.",
)


class SizedSession:
    """A plain InferenceSession and the width of its pool.

    `shares_weights` is true if it maps the saved copy. `helpers` are the ids of its pool's threads,
    where they are known. `callers` are the Python threads that are running it now.
    """

    __slots__ = ("callers", "helpers", "session", "shares_weights", "used_at", "width")

    def __init__(
        self, session: Any, width: int, shares_weights: bool = False, helpers: Collection[int] = ()
    ) -> None:
        self.session, self.width = session, width
        self.shares_weights, self.helpers = shares_weights, helpers
        self.callers: set[int] = set()
        self.used_at = clock.now()
        keep_after_fork(private.native_session(session))


def _native_threads() -> set[int]:
    return set(thread_masks()).difference(thread.native_id for thread in threading.enumerate())


class SessionSet(RebuiltModel):
    """The sessions that stand behind one InferenceSession of the program's.

    Sessions made from the saved copy share its weights, so there may be several: one of the
    worker's own width, wider ones for loans, and narrower ones for runs that overlap. Without a
    copy there is one. `shown` is the plain session that the program's object describes.
    """

    def __init__(
        self,
        worker: Worker,
        program_session: Any,
        factory: SessionFactory,
        width: int,
        footprint: Footprint,
    ) -> None:
        path = factory.source and factory.source.path
        super().__init__(worker, path or "An ONNX model")
        self._program_session = weakref.ref(program_session)
        self._factory, self._footprint = factory, footprint
        self.rebuildable = self._began_rebuildable = factory.inspect_first(program_session, width)
        self.shown = private.plain_session(vars(program_session))
        self._sessions = [SizedSession(self.shown, width)]  # widest first, and replaced whole
        # When each width was last asked for. The second number counts those that were busy.
        self._asked: dict[tuple[int, int], float] = {}
        self._lost_threads = False
        self._fitting_memory = 0
        self._share_after = -math.inf if self.rebuildable and factory.can_save else math.inf
        self._pause = _FIRST_PAUSE_SECONDS

    def _own_width(self) -> int:
        return min(self.worker.placement.threads, self._factory.max_width)

    def _may_share(self) -> bool:
        return clock.now() >= self._share_after

    def pick(self, threads: int) -> SizedSession:
        """The session for a run that may use that many threads. Called for every run."""
        now = self.used_at = clock.now()
        if self.forked:
            self.catch_up_after_fork()
            if self._lost_threads and not self.rebuildable and self._own_width() > 1:
                self.report_lost_threads()
        width, sessions, busy = min(threads, self._factory.max_width), self._sessions, 0
        for sized in sessions:
            if sized.width == width:
                if width == 1 or not sized.callers:
                    sized.used_at = now
                    return sized
                busy += 1
        if (busy + 1) * width <= self.worker.placement.threads:
            self._asked[width, busy] = now
        return next((sized for sized in sessions if sized.width <= width), sessions[-1])

    def may_change(self) -> bool:
        """Whether a run may go to another native session than the first, now or later."""
        return self._began_rebuildable

    def keep_only_shown(self) -> None:
        """Stay with the session that the program's object describes, for good."""
        with one_build_at_a_time():
            self.rebuildable = self._began_rebuildable = False
            self._sessions = [sized for sized in self._sessions if sized.session is self.shown]

    def can_run(self, threads: int) -> bool:
        width = min(threads, self._factory.max_width)
        if width <= self._own_width():
            return False
        for sized in self._sessions:
            if sized.width == width and sized.shares_weights:
                return True
        self._asked[width, 0] = clock.now()
        return False

    def helper_threads(self, threads: int) -> Collection[int]:
        sessions, own = self._sessions, self._own_width()
        if sessions[-1].width > own:  # until a narrower one is built, every run uses it
            return ()
        return next((sized.helpers for sized in sessions if own < sized.width <= threads), ())

    def caps(self) -> Mapping[str, int]:
        cap = self._factory.max_width
        return {} if cap == sys.maxsize else {self._factory.cap_source: cap}

    def _loan_widths(self) -> set[int]:
        return {min(width, self._factory.max_width) for width in self.worker.widths}

    def _missing_width(self) -> int | None:
        """The width that most needs another session, if sessions can share their weights."""
        own, loans = self._own_width(), self._loan_widths()
        since = clock.now() - IN_USE_SECONDS
        wanted = [(own, 0)] + [
            (width, busy)
            for (width, busy), when in self._asked.copy().items()
            if when > since and (width in loans or (busy + 1) * width <= own)
        ]
        # Once there is a second session, the first gives way too, and so its weights are freed.
        alone = len(self._sessions) == 1 and len(set(wanted)) == 1
        widths = [s.width for s in self._sessions if s.shares_weights or alone]
        return next((width for width, busy in wanted if widths.count(width) <= busy), None)

    def _worth_keeping(self) -> list[SizedSession]:
        """The sessions to keep, once there is one of the worker's own width."""
        own, loans = self._own_width(), self._loan_widths()
        main = next((sized for sized in self._sessions if sized.width == own), None)
        if main is None or len(self._sessions) == 1:
            return self._sessions
        if not main.shares_weights or (self.in_use() and not self._has_memory_to_run()):
            return [main]
        now, others = clock.now(), [s for s in self._sessions if s is not main]
        needed = [s for s in others if s.width in loans or now - s.used_at < IN_USE_SECONDS]
        spare = [s for s in others if s not in needed and now - s.used_at < SPARE_SECONDS]
        spare.sort(key=lambda sized: -sized.used_at)
        kept = {main, *needed, *spare[:_SPARE_SESSIONS]}
        return [sized for sized in self._sessions if sized in kept]

    def _has_memory_to_run(self) -> bool:
        """Whether another session could grow its run buffers as large as the largest so far."""
        working = self._footprint.working_memory()
        if working > self._fitting_memory and is_free(working):
            self._fitting_memory = working
        return working <= self._fitting_memory

    def _best_for_own_width(self) -> SizedSession:
        own = self._own_width()
        return min(self._sessions, key=lambda sized: abs(sized.width - own))

    def _wants_own_weights(self) -> bool:
        """Whether to load the model again from its source, at the worker's own width."""
        if self._factory.saved_copy is not None:
            return False
        wanted, width = self.reload_width(), self._sessions[0].width
        return wanted != width and self.wants_reload(narrower=wanted < width)

    def reload_width(self) -> int:
        return min(super().reload_width(), self._factory.max_width)

    def is_urgent(self, narrower: bool) -> bool:
        # Where helpers spin without a limit, a session that is too wide is many times slower.
        return super().is_urgent(narrower) or (narrower and not can_spin_briefly())

    def _width_to_share(self) -> int | None:
        """The width to build from the saved copy next."""
        width = self._missing_width() if self._may_share() else None
        if width is not None and self._factory.saved_copy is None:
            # Writing a copy is slow, so no run waits for it. For an idle model it is worth it
            # only if the fair share has shrunk.
            has_shrunk = self.reload_width() < self._sessions[0].width
            is_asked = any(clock.now() - at < IN_USE_SECONDS for at in self._asked.copy().values())
            if self.forked or not (has_shrunk or self.in_use() or is_asked):
                return None
        return width

    def outdated(self) -> bool:
        return (
            self._width_to_share() is not None
            or self._wants_own_weights()
            or self._best_for_own_width().session is not self.shown
            or self._worth_keeping() != self._sessions
        )

    def rebuild(self) -> bool:
        kept = self._worth_keeping()
        if kept != self._sessions or self._best_for_own_width().session is not self.shown:
            self._replace(kept)
            return True
        source = self._factory.source
        assert source is not None
        if self._factory.saved_copy is None:
            source.files.verify()
            if source.draws_random_numbers:
                raise DrawsRandomNumbers
        width = self._width_to_share()
        if width is not None and self._try_sharing(width):
            return True
        if not self._wants_own_weights():
            return False
        wanted = self.reload_width()
        return self.reload(
            self._footprint.load_peak + self._footprint.working_memory(),
            wanted < self._sessions[0].width,
            lambda: self._replace([SizedSession(self._factory.build(wanted), wanted)]),
        )

    def _try_sharing(self, width: int) -> bool:
        """Take the next step toward a session of that width that maps the saved copy."""
        try:
            return self._add_shared(width) if self._factory.saved_copy else self._find_copy()
        except CannotRebuild:
            raise
        except Exception as error:
            if self._pause > _FIRST_PAUSE_SECONDS:  # twice in a row: the copy may be at fault
                self._factory.saved_copy = None
            self._share_after = clock.now() + self._pause
            self._pause = min(4 * self._pause, _LONGEST_PAUSE_SECONDS)
            self._report_unshared(error)
            return False

    def _find_copy(self) -> bool:
        factory, footprint, cache = self._factory, self._footprint, Cache()
        key, size = factory.cache_key, footprint.weights * _COPY_GROWTH
        factory.saved_copy = cache.find(key) if key else None
        if factory.saved_copy is None:
            # The file is memory too: for good on tmpfs, and elsewhere until it is on the disk.
            needed = footprint.load_peak + footprint.weights + size + footprint.working_memory()
            with self.worker.rebuild_turn(needed, steady=False) as granted:
                if granted:
                    assert factory.source is not None
                    file_size = factory.source.size * _COPY_GROWTH
                    factory.saved_copy = cache.add(key, file_size, factory.save)
                    self._rebuilder.release_memory_soon()
        return factory.saved_copy is not None

    def _add_shared(self, width: int) -> bool:
        # ONNX Runtime packs each weight once more as it loads, and then finds it in the copy.
        needed = self._footprint.weights + 2 * self._footprint.working_memory()
        with self.worker.rebuild_turn(needed, steady=False, alone=False) as granted:
            if granted:
                before = _native_threads()
                session = self._factory.build(width)
                built = SizedSession(session, width, True, _native_threads() - before)
                self._replace([*(s for s in self._sessions if s.shares_weights), built])
                self._footprint.weights_were_freed()
                self._inherited, self._pause = False, _FIRST_PAUSE_SECONDS
            return granted

    def _replace(self, sessions: list[SizedSession]) -> None:
        """A run that is under way keeps its session until it ends."""
        self._sessions = sorted(sessions, key=lambda sized: -sized.width)
        self._lost_threads = False
        self._rebuilder.release_memory_soon()
        best, program_session = self._best_for_own_width().session, self._program_session()
        # After `set_providers` the program's object has another set behind it.
        if program_session is not None and program_session._servepin_sessions is self:
            self._factory.show(best, program_session)
        self.shown = best

    def lose_threads(self) -> None:
        super().lose_threads()
        lost, narrowest = self._lost_threads or self._sessions[0].width > 1, self._sessions[-1]
        self._replace([SizedSession(narrowest.session, 1, narrowest.shares_weights)])
        self._lost_threads, self._asked = lost, {}

    def _report_unshared(self, error: Exception) -> None:
        self.worker.report(
            WEIGHTS_NOT_SHARED.warning(
                f"No copy of {self.name} with packed weights can be kept: {error}. While that "
                "lasts, this worker lends its cores and borrows none for that model.",
                "Set SERVEPIN_CACHE_DIR to a writable folder, or raise SERVEPIN_CACHE_MIB.",
            )
        )
