"""The worker that really places its process, and its lifecycle."""

from __future__ import annotations

import contextlib
import enum
import errno
import os
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from threading import get_ident
from time import monotonic
from types import FrameType
from typing import Any
from weakref import ref

from .._base.findings import Finding
from .._base.interruptions import is_programs_own
from .._base.locks import create_lock
from .._base.log import debug
from .._base.pool import Pool
from .._ledger.membership import unusable
from .._ledger.plan_file import HEAD_BYTES
from .._planner.model import Placement
from .._system.descriptors import close_inherited
from .base import NO_CHECKPOINTS, Checkpoints, Turn, Worker
from .placing.background import BackgroundThread
from .placing.reconciler import Reconciler
from .placing.share import Settings
from .rebuilds import rebuild_turn
from .reporting import Reporter
from .serving.pools import PoolManager
from .serving.requests import RequestTracker

_LIFECYCLE_WAIT = 10.0  # longer than the longest wait for the planners' lock
_NEW_PLAN_WAIT = 0.25
_SERVING_CODE = f"{__package__}.serving."


class State(enum.Enum):
    """Where a worker is in its life. Its methods change the state, and servepin's thread follows.

    join            ready, request
    ----> LOADING ----------------> SERVING
           ^   |                     |   ^
      join |   | stand_by, fork      |   | request
           |   +---> STANDING_BY <---+   |
           +-------------+ +-------------+

    `leave` leads from any state to LEFT, which is final.
    """

    LOADING = "has a share, and lends nothing, since its work is not marked"
    SERVING = "has a share, and marks all its work as requests"
    STANDING_BY = "has no share, until its next request or join"
    LEFT = "has no share, and passes through"


class _TrackedExit:
    """A method decorator that stores a weak reference to the bound method in its `_Block`.

    A `with` statement holds the bound `__exit__` on the interpreter's stack, which no traceback
    retains. The reference therefore dies with the statement, even if an exception from a signal
    handler skips `__exit__` and the program keeps that exception.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __get__(self, block: _Block | None, owner: object = None) -> Callable[..., Any]:
        if block is None:
            return self._function
        # Unlike a bound method, a partial stays referenced while it is being called.
        bound_method = partial(self._function, block)
        block.exit_reference = ref(bound_method)
        return bound_method


class _Block(Turn):
    """A `with` block that the worker's `RequestTracker` identifies by the weak reference `_key`."""

    __slots__ = ("__weakref__", "_key", "_worker", "exit_reference")

    def __init__(self, worker: LiveWorker) -> None:
        self.threads = worker.placement.threads
        self._worker = worker
        self._key: ref[object] = ref(self)
        self.exit_reference = self._key

    def __enter__(self) -> Turn:
        # A direct call of `__enter__` holds no bound `__exit__`.
        self._key = ref(self.exit_reference() or self)
        self._open()
        return self

    @_TrackedExit
    def __exit__(self, error_type: object = None, *_: object) -> None:
        self._close(error_type is None)

    @_TrackedExit
    def __aexit__(self, error_type: object = None, *_: object) -> Awaitable[None]:
        self._close(error_type is None)  # now, since the bound method is released before the await
        return _return_none()

    def _open(self) -> None:
        raise NotImplementedError

    def _close(self, succeeded: bool) -> None:
        raise NotImplementedError


async def _return_none() -> None:
    pass


class _Request(_Block):
    """One request of a live worker."""

    __slots__ = ()

    def _open(self) -> None:
        worker = self._worker
        requests = worker.requests
        try:
            # First, so that `stand_by` on another thread either sees it or is seen by it.
            is_primary = requests.open(self._key)
            worker.catch_up()
            self.threads = requests.take_cores(is_primary)
        except BaseException as error:
            self._recover(error)

    def _recover(self, error: BaseException) -> None:
        worker = self._worker
        try:
            worker.failed("starting a request", error)
            worker.requests.end_loan()
            self.threads = worker.requests.own_width()
        except BaseException:  # the program's own exception, after which no __exit__ will come
            self._close(succeeded=False)
            raise

    def _close(self, succeeded: bool) -> None:
        worker = self._worker
        try:
            worker.requests.close(self._key, succeeded)
        except BaseException as error:
            try:
                worker.requests.close(self._key, False)
            except Exception as second:
                worker.failed("ending a request", second)
            worker.failed("ending a request", error)


class _Waiting(_Block):
    """A part of a request in which it only waits for another worker."""

    __slots__ = ()

    def _open(self) -> None:
        try:
            self._worker.requests.begin_waiting(self._key)
        except Exception as error:
            self._worker.failed("lending during a wait", error)

    def _close(self, succeeded: bool) -> None:
        try:
            self._worker.requests.end_waiting(self._key)
        except Exception as error:
            self._worker.failed("lending during a wait", error)


class _Busy(_Block):
    """Work that goes on outside any request."""

    __slots__ = ()

    def _open(self) -> None:
        self._mark(is_open=True)

    def _close(self, succeeded: bool) -> None:
        self._mark(is_open=False)

    def _mark(self, is_open: bool) -> None:
        try:
            self._worker.requests.mark_background_work(self._key, is_open)
        except Exception as error:
            self._worker.failed("marking work outside a request", error)


class LiveWorker(Worker):
    """A worker on Linux. No failure of its own reaches the program."""

    def __init__(self, settings: Settings, pools: PoolManager, report: Reporter) -> None:
        super().__init__(settings.name)
        self.settings, self._reporter, self.findings = settings, report, report.findings
        self.active, self._state = True, State.STANDING_BY
        self.requests = RequestTracker(pools, self.failed)
        self._reconciler = Reconciler(self, self.requests, report)
        self._thread, self._step_lock = BackgroundThread(self._step), create_lock()
        self._seen_head = b""

    @property
    def state(self) -> State:
        # LEFT is kept in `active` alone, so that no change of state that races `leave` undoes it.
        return self._state if self.active else State.LEFT

    @property
    def is_standing_by(self) -> bool:
        return self.state is State.STANDING_BY

    def _step(self, full: bool) -> bool:
        with self._step_lock:
            state = self.state
            if state in (State.LOADING, State.SERVING):
                self._reconciler.hold(self.settings, state is State.SERVING, full)
                return True
            self._reconciler.release()
            return False

    def between_steps(self) -> contextlib.AbstractContextManager[object]:
        """A block during which servepin's thread takes no step."""
        # A handler that interrupted a request may hold the lock that a step is waiting for.
        if _is_within(_SERVING_CODE, sys._getframe()):
            return contextlib.nullcontext()
        return self._step_lock

    def _settle(self) -> None:
        """Have servepin's thread follow the state, and size the calling thread's pools."""
        debug("%s is now %s", self.name, self.state.name)
        # A handler that interrupted a request may hold the lock that the thread needs.
        interrupted = _is_within(_SERVING_CODE, sys._getframe())
        self._thread.run(full=True, wait=0 if interrupted else _LIFECYCLE_WAIT)
        if not interrupted:
            self.checkpoints()

    def start(self, settings: Settings) -> None:
        """Take a share with these settings, or take the one that it has again."""
        self.settings, self.name = settings, settings.name
        if self._state is State.STANDING_BY:
            self._state = State.LOADING
        self._settle()

    def ready(self) -> None:
        if self.state is State.LOADING:
            self._state = State.SERVING
            self._settle()

    def catch_up(self) -> None:
        """What a request does first. When nothing has changed, that is one `pread`."""
        if self._state is not State.SERVING:
            self._state = State.SERVING
            self._settle()
            return
        share = self._reconciler.share
        if share is None or (descriptor := share.membership.plan_file.descriptor) < 0:
            return
        head = os.pread(descriptor, HEAD_BYTES, 0)
        if head != self._seen_head:
            self._seen_head = head  # so that a thread that is stuck is waited for only once
            if head != self._reconciler.applied_head:
                self._thread.run(full=False, wait=_NEW_PLAN_WAIT)

    def stand_by(self) -> None:
        with self.requests.lock:
            if self.state in (State.LEFT, State.STANDING_BY) or self.requests.has_requests:
                return
            self._state = State.STANDING_BY
        self._settle()
        self._thread.wait_until_ended()

    def leave(self) -> None:
        if self.active:
            self.active = False
            self._settle()

    def forget_parent(self) -> None:
        """In a forked child: drop the parent's share, locks and thread, and stand by."""
        inherited = self.requests.loans
        inherited.detach_after_fork()
        close_inherited()
        self._state, self.widths = State.STANDING_BY, ()
        self.requests_begun = 0
        self.requests.reset()
        self._reconciler.forget()
        self._thread, self._step_lock = BackgroundThread(self._step), create_lock()

    def request(self) -> Turn:
        self.requests_begun += 1
        return _Request(self) if self.active else super().request()

    def checkpoint(self) -> int:
        requests = self.requests
        if get_ident() != requests.primary_thread:
            self.checkpoints()
        elif monotonic() >= requests.loans.next_look:
            requests.loans.look(None)
        return requests.width()

    def checkpoints(self) -> Checkpoints:
        try:
            return self.requests.checkpoints()
        except Exception as error:
            self.failed("sizing the pools", error)
            return NO_CHECKPOINTS

    def waiting(self) -> contextlib.AbstractContextManager[object]:
        return _Waiting(self) if self.active else super().waiting()

    def busy(self) -> contextlib.AbstractContextManager[object]:
        return _Busy(self) if self.active else super().busy()

    def on_placement(self, callback: Callable[[Placement], object]) -> Callable[[], None]:
        reconciler = self._reconciler
        reconciler.listeners = (*reconciler.listeners, callback)
        callback(self.placement)

        def remove() -> None:
            reconciler.listeners = tuple(c for c in reconciler.listeners if c is not callback)

        return remove

    def attach(self, pool: Pool) -> None:
        self.requests.pools.attach(pool)
        self.checkpoints()

    def detach(self, pool: Pool) -> None:
        self.requests.pools.detach(pool)

    def rebuild_turn(  # type: ignore[override]
        self, size: int, *, steady: bool = True, alone: bool = True
    ) -> contextlib.AbstractContextManager[bool]:
        if not self.active:
            return super().rebuild_turn(size, steady=steady)
        return rebuild_turn(self._reconciler, self._reporter, size, steady, alone)

    def report(self, finding: Finding) -> None:
        self._reporter(finding)

    def failed(self, doing: str, error: BaseException) -> None:
        share = self._reconciler.share
        if not isinstance(error, OSError) or is_programs_own(error) or share is None:
            super().failed(doing, error)
        elif _is_stale_descriptor_error(error):  # the next step opens the files again
            debug("the program has closed servepin's files", error=error)
        elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EFBIG):
            outcome = "The worker keeps the cores that it has."
            self.report(unusable(share.membership.folder, error, outcome))
        else:
            super().failed(doing, error)


def _is_within(package: str, frame: FrameType | None) -> bool:
    """Whether the stack, from `frame` outwards, has a frame of that package."""
    while frame is not None and not frame.f_globals.get("__name__", "").startswith(package):
        frame = frame.f_back
    return frame is not None


def _is_stale_descriptor_error(error: OSError) -> bool:
    """Return True if `error` is from a closed descriptor, or one reused for a pipe or directory."""
    is_directory_read = error.errno == errno.EISDIR and error.filename is None
    return is_directory_read or error.errno in (errno.EBADF, errno.ESPIPE)
