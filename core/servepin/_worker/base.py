"""The worker as programs see it. These classes themselves pass through, and change nothing."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Callable, Iterator

from .._base.cpuset import CpuSet
from .._base.findings import Finding
from .._base.interruptions import is_programs_own
from .._base.pool import Pool, Team
from .._planner.model import Placement
from .reporting import Reporter, log_finding


class Turn:
    """One request, for `with` or `async with`. `threads` is how wide it may run."""

    __slots__ = ("threads",)

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def __enter__(self) -> Turn:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    async def __aenter__(self) -> Turn:
        return self.__enter__()

    async def __aexit__(self, *error: object) -> None:
        self.__exit__(*error)


class Checkpoints:
    """The checkpoints of one model call, for a runtime that has many and needs them cheap.

    Between two operators, the runtime calls `look` if `time.monotonic()` has reached `next_look`.
    It calls `pause` when the model call returns.
    """

    next_look = math.inf

    def look(self, team: Team | None) -> None:
        """Begin, change or end a loan. `team` is the one pool to resize, or None for all."""

    def pause(self) -> None:
        """Give borrowed cores back, since no checkpoint will come for some time."""


NO_CHECKPOINTS = Checkpoints()
_without_worker = Reporter(log_finding)


class Worker:
    """This process's share of the machine.

    `placement` follows the plan. `fair_threads` is its thread count when every worker is busy,
    which suits a pool that can be sized only once. `widths` are the wider teams that borrowing
    could give it now. `active` is false where servepin passes through, and after `leave`.
    `findings` are what it has reported, and `requests_begun` counts this process's requests. Any
    method may be called from a signal handler.
    """

    def __init__(self, name: str) -> None:
        known = hasattr(os, "sched_getaffinity")
        cpus = CpuSet(os.sched_getaffinity(0) if known else range(os.cpu_count() or 1))
        self.name = name
        self.active = False
        self.placement = Placement(cpus, CpuSet(), len(cpus), pinned=False)
        self.fair_threads = len(cpus)
        self.widths: tuple[int, ...] = ()
        self.findings: list[Finding] = []
        self.requests_begun = 0
        self._reporter = _without_worker

    @property
    def is_standing_by(self) -> bool:
        """Whether it has given its share up until its next request: see `stand_by`."""
        return False

    def request(self) -> Turn:
        """Mark one request: follow a new plan, take lent cores back, and perhaps borrow."""
        return Turn(self.placement.threads)

    def checkpoint(self) -> int:
        """Let a loan begin or end here, inside a request. Returns the width to go on with.

        Call it between the steps of a long computation. The pools are resized before it returns.
        """
        return self.placement.threads

    def checkpoints(self) -> Checkpoints:
        """Size the calling thread's pools, and give the checkpoints for a model call on it."""
        return NO_CHECKPOINTS

    def waiting(self) -> contextlib.AbstractContextManager[object]:
        """Mark a part of a request that only waits for another worker, so that cores are lent."""
        return Turn(self.placement.threads)

    def busy(self) -> contextlib.AbstractContextManager[object]:
        """Mark work that goes on outside any request, on whichever thread, so that no core is lent.

        It may end on another thread than it began on. Unlike a request, it takes no threads.
        """
        return Turn(self.placement.threads)

    def on_placement(self, callback: Callable[[Placement], object]) -> Callable[[], None]:
        """Call `callback` with the placement now, and from servepin's thread after each change.

        Returns a function that stops the calls.
        """
        callback(self.placement)
        return lambda: None

    def ready(self) -> None:
        """Say that the model is loaded and all work will be marked, so that idle cores are lent.

        The first request says the same.
        """

    def attach(self, pool: Pool) -> None:
        """Size this pool too, from now on."""

    def detach(self, pool: Pool) -> None:
        """Undo `attach`."""

    @contextlib.contextmanager
    def rebuild_turn(self, size: int, *, steady: bool = True, alone: bool = True) -> Iterator[bool]:
        """Whether a second copy of a model, of `size` bytes, may be built within this block.

        It may when it fits in memory, no other worker is building, and, with `steady`, the
        share has not changed for 10 s. Without `alone`, others may build at the same time if
        there is memory for every worker to do so.
        """
        yield False

    def report(self, finding: Finding) -> None:
        """Log a finding and add it to `findings`, once for each code."""

    def failed(self, doing: str, error: BaseException) -> None:
        """Handle an exception caught in placement code: warn once of each distinct failure.

        One that a signal handler of the program raised is raised again instead.
        """
        if is_programs_own(error):
            raise error
        self._reporter.failure(doing, error)

    def interface_changed(self, library: str, what: str, error: BaseException) -> None:
        """As `failed`, for a private interface of another library that is missing or changed."""
        if is_programs_own(error):
            raise error
        self._reporter.interface_changed(library, what, error)

    def stand_by(self) -> None:
        """Give the cores back until the next request or `join`. Does nothing during a request."""

    def leave(self) -> None:
        """Give the cores back. Exit or death does the same."""
