"""The loans of this worker's primary request: when they begin and end, and what moves with them."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from time import monotonic

from ..._base.locks import create_lock
from ..._base.pool import Team
from ..._ledger.folder import Folder
from ..._ledger.records import Assignment
from ..._lending.borrower import Borrower
from ..._lending.groups import LendableGroup
from ..._lending.owner import Owner
from ..._lending.policy import HOLD, LONGEST_WAIT, MIN_REQUEST
from ..._lending.table import LendingTable, tag_of
from ..._lending.timings import Timings
from ..base import Checkpoints
from .masks import ThreadMasks
from .pools import PoolManager

_WIDEN_INTERVAL = HOLD / 2
_SATURATED_AFTER = 6  # requests in a row that found nothing to borrow
_SATURATED_INTERVAL = 0.25
_WARM_UP_SPANS = 6  # a model's first calls have far longer steps, and only the last of them counts
_HELPERS_STAY_SECONDS = 1.0
_COVERED = 0.3  # the part of the request time that checkpoints must cover for loans to use them


class Loans(Checkpoints):
    """This worker's part in lending, as an owner and as a borrower.

    `width` is the primary request's width while it has a loan, and otherwise 0. A request with
    checkpoints borrows at those. Any other borrows at its start, for its whole length.
    """

    def __init__(
        self,
        lock: threading.RLock,
        masks: ThreadMasks,
        pools: PoolManager,
        own_width: Callable[[], int],
        failed: Callable[[str, BaseException], None],
    ) -> None:
        self._lock, self._masks, self._pools = lock, masks, pools
        self._own_width, self._failed = own_width, failed
        self._table, self._key = LendingTable(Folder(os.environ)), ""
        self.owner = Owner(self._table, 0)
        self._borrower: Borrower | None = None
        self._neighbours: object = None
        self._timings = Timings(1)
        self.width, self.next_look = 0, math.inf
        self._may_hold_locks = False
        self._team: Team | None = None
        self._thread, self._borrowed_at, self._interval = 0, 0.0, 0.0
        # Of recent requests: their time, the part between checkpoints, and the longest step there.
        self._recent, self._recent_covered, self._span = 0.0, 0.0, 0.0
        self._at_checkpoints = False
        self._spans_seen = self._requests_without_loan = 0
        self._reset_request(0.0)
        self._may_borrow = False

    def _reset_request(self, now: float) -> None:
        self._started = now
        self._covered = self._longest_step = self._widen_at = 0.0
        self._first_look = self._last_look = self._last_checkpoint = 0.0
        self._timed_width: int | None = None  # the one width that it has run at, or 0 for several

    # servepin's thread calls these.

    def connect(self, folder: Folder, entry_key: str, slot: int) -> None:
        """Take a slot in the lending table, so that neighbours may borrow."""
        with self._lock:
            if entry_key != self._key:
                busy = self.owner.width
                self.disconnect()
                self._table, self._key = LendingTable(folder), entry_key
                self.owner = Owner(self._table, tag_of(entry_key))
                self.owner.width = busy
            self._table.refresh()
            self.owner.use_slot(slot)
            self.owner.publish()

    def set_neighbours(
        self,
        groups: Sequence[LendableGroup],
        widths: tuple[int, ...],
        assignments: Mapping[str, Assignment],
    ) -> None:
        owners = [(tag_of(name), assignments[name].slot) for g in groups for name in g.owners]
        neighbours = ([(group.cpus, group.threads) for group in groups], owners, self._timings.own)
        with self._lock:
            self._timings.offer(widths)
            if neighbours != self._neighbours:
                self.recall()
                own = self._timings.own
                self._borrower = Borrower(self._table, own, groups, assignments) if groups else None
                self._neighbours = neighbours

    def set_share(self, threads: int) -> None:
        """Take a new share. There are no neighbours until `set_neighbours` names them."""
        self.recall()
        self._borrower = self._neighbours = None
        if threads != self._timings.own:
            self._timings = Timings(threads)

    def stop_lending(self) -> None:
        with self._lock:
            self.recall()
            self._borrower = self._neighbours = None
            self.owner.use_slot(None)

    def disconnect(self) -> None:
        try:
            self.stop_lending()
        finally:
            self._key = ""
            self._table.close()

    def detach_after_fork(self) -> None:
        """Become harmless, for a child that was forked in the middle of a model call."""
        self._lock, self._borrower, self._may_hold_locks = create_lock(), None, False
        self.width, self.next_look, self._last_checkpoint = 0, math.inf, 0.0

    def recall(self) -> None:
        """End the loan from outside its thread, which resizes its pools at its next checkpoint."""
        self._may_borrow, self._timed_width, self.next_look = False, 0, 0.0
        self.give_back()
        self._masks.recall_helpers()

    def maintain(self) -> None:
        """End a loan that has outlasted its owner's wait, and bring unused helpers back."""
        now, borrower = monotonic(), self._borrower
        if self.width and borrower and now - self._last_look > 2 * LONGEST_WAIT:
            borrower.look()
            if borrower.is_wanted_back():
                self.recall()
        if not self.width and now - self._borrowed_at > _HELPERS_STAY_SECONDS:
            self._masks.recall_helpers()
        if self._key:
            self._table.refresh()
            self.owner.helpers_away = self._masks.helpers_away
            self.owner.publish()

    # The primary request's thread calls these. `start` and `finish` need the lock held.

    def start(self, now: float) -> None:
        """Begin a request that has the worker's own cores to itself."""
        self._reset_request(now)
        borrower, timings = self._borrower, self._timings
        self._may_borrow = borrower is not None
        self.next_look = math.inf if borrower is None else 0.0
        if borrower is not None and not self._at_checkpoints:
            if timings.useful and timings.service >= MIN_REQUEST:
                self._read_table(borrower, now)
                self._change(borrower, timings.useful, timings.expected, None, now)
            self._timed_width = self.width or timings.own

    def forbid(self) -> None:
        """Let the request borrow no more: another thread's request needs the cores too."""
        self._may_borrow, self._timed_width, self.next_look = False, 0, 0.0

    def look(self, team: Team | None) -> None:
        try:
            with self._lock:
                # Nothing is due meanwhile, so a signal handler's checkpoint cannot get in here.
                due, self.next_look, now = self.next_look, math.inf, monotonic()
                self._count_step(due, now)
                self._last_checkpoint = now
                if self._borrower is not None and self._may_borrow:
                    self._reconsider(self._borrower, team, now)
                    self.next_look = now + (self._interval if self.width else self._time_to_retry())
                else:
                    self._narrow()
        except BaseException as error:
            self._abandon(error, "passing a checkpoint")

    def pause(self) -> None:
        try:
            with self._lock:
                if self._last_checkpoint:
                    self._count_step(self.next_look, monotonic())
                    self._last_checkpoint = 0.0
                    if self._at_checkpoints and self.width:
                        self._narrow()
                        self._widen_at = 0.0
                    if self._may_borrow:
                        self.next_look = 0.0
        except BaseException as error:
            self._abandon(error, "ending a loan")

    def finish(self, now: float, succeeded: bool) -> None:
        """End the request, and learn from its time."""
        borrower, due, self.next_look = self._borrower, self.next_look, math.inf
        if self._may_hold_locks:
            self.give_back()
        if borrower is None or not self._may_borrow:
            return
        self._may_borrow, seconds = False, now - self._started
        if self._timed_width and succeeded:
            self._timings.record(self._timed_width, seconds)
            self.owner.service = self._timings.service
        self._count_step(due, now)
        self._recent += (seconds - self._recent) / 4
        self._recent_covered += (self._covered - self._recent_covered) / 4
        self._at_checkpoints = self._recent_covered > _COVERED * self._recent
        if self._longest_step:
            self._spans_seen += 1
            weight = 1 if self._spans_seen <= _WARM_UP_SPANS else 1 / 4
            self._span += (self._longest_step - self._span) * weight
        if self._first_look:
            if not self._at_checkpoints or self._requests_without_loan >= _SATURATED_AFTER:
                self._read_table(borrower, now)
                # One client's next request comes as the neighbour ends the last one, so at its
                # start the node looks saturated. Only its end shows that the neighbour rested.
                if self._timings.useful and borrower.neighbourhood.has_resting_lender(now):
                    self._requests_without_loan = 0
            borrower.neighbourhood.finish_request(self._last_look - self._first_look, now)
        self._requests_without_loan += 1

    def give_back(self) -> None:
        """End the loan, if there is one. It may be called again after an interruption."""
        if not self._may_hold_locks:
            return
        self.width = 0
        try:
            if self._thread == threading.get_ident():
                self._pools.rest()
            self._masks.narrow()
        finally:
            if self._borrower is not None:
                self._borrower.held = []
            if self._table.is_ours():  # if not, closing it has ended the loan
                self._table.give_back()
                self._publish(self._timings.own)
        self._may_hold_locks = False

    def _time_to_retry(self) -> float:
        """The time until a request that has no loan looks for one again.

        Looking costs a few percent, which a saturated node must not pay. There, a short request
        looks only as each model call starts.
        """
        if self._requests_without_loan < _SATURATED_AFTER:
            return _WIDEN_INTERVAL
        return _SATURATED_INTERVAL if self._recent > _SATURATED_INTERVAL else math.inf

    def _count_step(self, due: float, now: float) -> None:
        if self._last_checkpoint:
            self._covered += now - self._last_checkpoint
            self._longest_step = max(self._longest_step, now - max(due, self._last_checkpoint))

    def _read_table(self, borrower: Borrower, now: float) -> bool:
        first, self._last_look = not self._first_look, now
        if first:
            self._first_look = now
        return borrower.look(first=first)

    def _reconsider(self, borrower: Borrower, team: Team | None, now: float) -> None:
        """Narrow if an owner wants its cores back, and otherwise widen if more are free."""
        timings, width = self._timings, self.width
        useful = timings.useful if self._at_checkpoints and timings.service >= MIN_REQUEST else ()
        may_widen = bool(useful) and width < useful[0] and now >= self._widen_at
        if width and team is not self._team and self._team is not None:
            self._narrow()  # another runtime computes now
        elif width or may_widen:
            changed = self._read_table(borrower, now)
            if width and changed and borrower.must_narrow(width):
                widths = [other for other in useful if other <= width]
                self._change(borrower, widths, self._span_at, team, now, or_narrow=True)
            elif may_widen:
                widths = [other for other in useful if other > width]
                self._change(borrower, widths, self._span_at, team, now)
        ran_at = self.width or timings.own
        self._timed_width = ran_at if self._timed_width in (None, ran_at) else 0

    def _span_at(self, width: int) -> float:
        return self._span

    def _change(
        self,
        borrower: Borrower,
        widths: Sequence[int],
        span_at: Callable[[int], float],
        team: Team | None,
        now: float,
        or_narrow: bool = False,
    ) -> None:
        """Go to the first of `widths` that can be borrowed."""
        self._widen_at, lenders = now + _WIDEN_INTERVAL * 0.9, borrower.neighbourhood.lenders
        wanted: list[int] = []
        if widths and any(lender.free for lender in lenders):
            widths = [width for width in widths if (team or self._pools).can_run(width)]
            if widths and (self.width or not self._masks.caller_is_confined()):
                self._may_hold_locks, self._thread = True, threading.get_ident()
                width, wanted = borrower.borrow(widths, span_at, now)
                self._may_hold_locks = bool(wanted or self.width)
        if wanted:
            self._widen(width, borrower.cpus_of(wanted), team)
            borrower.keep_only(wanted)
            self._borrowed_at, self._requests_without_loan = now, 0
            self._interval = borrower.neighbourhood.look_interval(wanted, now)
        elif or_narrow:
            self._narrow()

    def _widen(self, width: int, cpus: frozenset[int], team: Team | None) -> None:
        masks, pools, owner = self._masks, self._pools, self.owner
        known = None if team else pools.find_helpers(width)
        if self.width:
            masks.narrow()
        else:
            owner.loans += 1
        self.width, self._team = width, team
        # `status` must see the loan before it can see the masks.
        owner.helpers_away = owner.helpers_away or bool(cpus and (team or known))
        self._publish(width)
        if team is not None:
            if cpus:
                masks.widen_team(width, cpus, team)
            pools.widen(team, width)
        elif known is not None:
            if cpus:
                masks.widen_helpers(known[1], cpus)
            pools.widen(known[0], width)
        else:
            if cpus:
                masks.widen_all(cpus)
            pools.apply(width)

    def _publish(self, width: int) -> None:
        if self.owner.width:
            self.owner.width = width
        self.owner.publish()

    def _narrow(self) -> None:
        self.give_back()
        self._pools.apply(self._own_width())

    def _abandon(self, error: BaseException, doing: str) -> None:
        """After an exception, go on without a loan. The program's own exception is raised again."""
        self._may_borrow = False
        try:
            with self._lock:
                self._narrow()
        except Exception as second:
            self._failed(doing, second)
        self._failed(doing, error)
