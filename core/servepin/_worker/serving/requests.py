"""The requests that are open in this process, and the threads that each may use."""

from __future__ import annotations

from collections.abc import Callable
from threading import get_ident
from time import monotonic
from weakref import ref

from ..._base.locks import create_lock
from ..._planner.model import Placement
from ..base import NO_CHECKPOINTS, Checkpoints
from .loans import Loans
from .masks import ThreadMasks
from .pools import PoolManager

_PEAK_SECONDS = 1.0


class RequestTracker:
    """Counts requests in and out. Any thread may call it, and so may a signal handler.

    A request that finds the worker idle is the *primary* one: it alone is timed and may borrow.

    An exception from a signal handler can skip any step, even the whole of an `__exit__`. So a
    request's `key` is a weak reference, and the request is closed once that is dead. The
    published state is derived from the open requests and never counted up or down.
    """

    def __init__(self, pools: PoolManager, failed: Callable[[str, BaseException], None]) -> None:
        self.pools, self._failed = pools, failed
        self._share = pools.default_threads
        self.masks = ThreadMasks()
        self.reset()

    def reset(self) -> None:
        """Start with no request and no loan, as a forked child must."""
        self.lock = create_lock()
        self.masks.reset()
        self.loans = Loans(self.lock, self.masks, self.pools, self.own_width, self._failed)
        self._open: dict[ref[object], int] = {}  # each open request's thread
        self._waits: set[ref[object]] = set()
        self._background_work: set[ref[object]] = set()
        self._primary: ref[object] | None = None
        self.primary_thread = 0
        self._peak, self._peak_until = 1, 0.0
        self._busy_since, self._busy_seconds, self._count = 0.0, 0.0, 0

    @property
    def has_requests(self) -> bool:
        return bool(self._open)

    def totals(self) -> tuple[float, int]:
        """The time for which the worker has been busy, and how many times it became so."""
        with self.lock:
            ongoing = monotonic() - self._busy_since if self._busy_since else 0.0
            return self._busy_seconds + ongoing, self._count

    def own_width(self) -> int:
        """The threads for one request without a loan. Overlapping requests divide the share."""
        return self._share // self._peak or 1

    def width(self) -> int:
        """How many threads the calling thread's work should use now."""
        return (get_ident() == self.primary_thread and self.loans.width) or self.own_width()

    def checkpoints(self) -> Checkpoints:
        """Size the calling thread's pools unless it has a loan, and give its checkpoints."""
        if get_ident() != self.primary_thread:
            self.pools.apply(self.own_width())
            return NO_CHECKPOINTS
        if not self.loans.width:
            self.pools.apply(self.own_width())
        return self.loans

    def open(self, key: ref[object]) -> bool:
        """Count a request in, and say whether it is the primary one."""
        thread = get_ident()
        with self.lock:
            if self._open:
                self._close_abandoned()
            is_primary = len(self._open) <= len(self._waits) and self._primary is None
            self._open[key] = thread
            if is_primary:
                self._primary, self.primary_thread = key, thread
            if self._peak > 1 or not is_primary:
                self._note_overlap()
            return is_primary

    def take_cores(self, is_primary: bool) -> int:
        """Get the worker's cores back, size the pools, perhaps borrow, and give the width."""
        loans = self.loans
        with self.lock:
            became_busy = self._publish()
        has_cores = not became_busy or loans.owner.wait_for_cores()
        if not is_primary:
            self.checkpoints()
            return self.width()
        width = self._share // self._peak or 1
        self.pools.apply(width)
        with self.lock:
            if has_cores and self._peak == 1 and self._primary is not None:
                loans.start(monotonic())
            return loans.width or width

    def close(self, key: ref[object], succeeded: bool) -> None:
        """Count a request out. Calling it again finishes what an interruption left undone."""
        with self.lock:
            if key not in self._open and not self._busy_since:
                return  # it was opened before a fork
            was_wide = self.loans.width and self.primary_thread == get_ident()
            self._close(key, succeeded)
        if was_wide:
            self.pools.apply(self.own_width())

    def _close(self, key: ref[object], succeeded: bool) -> None:
        try:
            if key == self._primary:
                self.loans.finish(monotonic(), succeeded)
        finally:
            if key == self._primary:
                self.primary_thread, self._primary = 0, None
            self._open.pop(key, None)
        self._publish()

    def end_loan(self) -> None:
        """End the calling thread's loan, if it has one, and let its request borrow no more."""
        if self.primary_thread == get_ident():
            self.loans.forbid()
            self.loans.look(None)

    def begin_waiting(self, key: ref[object]) -> None:
        with self.lock:
            self._waits.add(key)
            self.end_loan()
            self._publish()

    def end_waiting(self, key: ref[object]) -> None:
        with self.lock:
            self._waits.discard(key)
            became_busy = self._publish()
        if became_busy:
            self.loans.owner.wait_for_cores()

    def mark_background_work(self, key: ref[object], is_open: bool) -> None:
        with self.lock:
            (self._background_work.add if is_open else self._background_work.discard)(key)
            became_busy = self._publish()
        if became_busy:
            self.loans.owner.wait_for_cores()

    def _publish(self) -> bool:
        """Tell the neighbours whether the worker is busy, and say whether it just became so."""
        # Background work usually goes on from a request, so the two are not added up.
        working = max(len(self._open), len(self._background_work))
        owner, busy = self.loans.owner, working > len(self._waits)
        if busy == bool(self._busy_since):
            return False
        now = monotonic()
        if busy:
            owner.width, self._busy_since = self._share, now
            owner.requests += 1
            self._count += 1
        else:
            self._busy_seconds += now - self._busy_since
            owner.width, owner.idle_since, self._busy_since = 0, now, 0.0
        owner.publish()
        return busy

    def _close_abandoned(self) -> None:
        self._waits = {key for key in list(self._waits) if key() is not None}
        self._background_work = {key for key in list(self._background_work) if key() is not None}
        for key in [key for key in list(self._open) if key() is None]:
            self._close(key, succeeded=False)

    def _note_overlap(self) -> None:
        """Divide the share by the recent peak of threads, since a running team cannot shrink."""
        threads, now = len(set(self._open.values())), monotonic()
        if threads >= self._peak or now > self._peak_until:
            self._peak, self._peak_until = threads, now + _PEAK_SECONDS
        if threads > 1:
            self.loans.forbid()

    # servepin's thread calls these.

    def place(self, placement: Placement) -> None:
        """Move every thread now. Each resizes its own pools, at a point where that is safe."""
        with self.lock:
            self._share = placement.threads
            self.pools.follow(placement.threads, placement.nodes)
            try:
                self.loans.set_share(placement.threads)
            finally:
                self.masks.place(frozenset(placement.cpus))

    def mend_masks(self) -> list[frozenset[int]]:
        with self.lock:
            return self.masks.mend()

    def maintain(self) -> None:
        """Make good whatever an interruption has left, and look after the loan."""
        with self.lock:
            self._close_abandoned()
            if self._primary is None:
                self.loans.give_back()
            self.loans.owner.width = (self.loans.width or self._share) if self._busy_since else 0
            self._publish()
            self.loans.maintain()
