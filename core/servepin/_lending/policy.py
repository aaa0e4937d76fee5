"""Whether to borrow, and from whom. It reads no clock and no file, so the simulation runs it too.

All times are in seconds. A loan's *span* is the longest that it goes on without looking at its
lenders: one operator where the runtime has checkpoints, and otherwise the whole request.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Sequence

SHORTEST_WAIT, LONGEST_WAIT = 0.025, 0.25
HOLD = 0.006  # longer than the gap between two requests of a saturated worker
MIN_REQUEST = 0.0005  # shorter requests cannot repay the cost of a loan
IDLE_LENDS_TO_ANYONE = 60.0
_LONG_SPAN = 0.5
_FEWEST_COLLISIONS, _MOST_COLLISIONS, _COLLISIONS_FOR_GAIN = 0.12, 0.5, 0.25
_REQUESTS_SINCE_REST = 6
_LOOK_COST = 4e-5  # with the cold caches that an operator leaves
_SHORTEST_INTERVAL, _LONGEST_INTERVAL = 0.0002, 0.003
_KEPT_EACH_REQUEST, _MEMORY_SECONDS = 1 - 1 / 32, 2.0


class Lender:
    """What a borrower has seen of one lendable group.

    `threads` is what the group adds to a team: 0 for the workers that share the borrower's own
    core, who must be idle for any loan. It is `busy` while an owner is at work, and `free` if it
    is neither busy nor known to be lent to another. `borrows` is whether a busy owner takes loans
    itself. `service` is its shortest usual request time.

    `requests` counts all its requests, `starts` those that it began during the borrower's recent
    ones, and `rested_after` is its count when it was last seen idle for `HOLD`. `met` is the
    number of the borrower's last request that overlapped one of its own.
    """

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.free = self.busy = self.borrows = False
        self.idle_since = self.service = self.starts = 0.0
        self.requests, self.rested_after, self.met = 0, -math.inf, -2


class Neighbourhood:
    """One borrower's lenders, nearest first, and the rules that choose among them."""

    def __init__(self, own: int, lenders: Sequence[Lender]) -> None:
        self.own, self.lenders = own, lenders
        self.request = 0  # how many of its own the borrower has finished
        self._watched, self._forgot_at = 1e-9, 0.0

    def finish_request(self, watched: float, now: float) -> None:
        """Count a request that watched its lenders for that long, and let older ones fade."""
        self.request += 1
        self._watched += watched
        if not self.request % 4 or now - self._forgot_at > _MEMORY_SECONDS / 4:
            kept = _KEPT_EACH_REQUEST**4 * math.exp((self._forgot_at - now) / _MEMORY_SECONDS)
            self._watched, self._forgot_at = self._watched * max(kept, 0.25) + 1e-9, now
            for lender in self.lenders:
                lender.starts *= max(kept, 0.25)

    def rate(self, lender: Lender, now: float) -> float:
        """How many requests a second the lender starts while the borrower is in one.

        That is not its request rate: one client that alternates between two workers keeps both
        half busy, and they never meet. A long silence disproves a high rate at once.
        """
        return min(lender.starts / self._watched, 4 / (abs(now - lender.idle_since) + 1e-6))

    def choose(
        self,
        widths: Iterable[int],
        span_at: Callable[[int], float],
        now: float,
        held: Collection[int] = (),
    ) -> tuple[int, list[int]]:
        """The first of `widths` that can be borrowed, and the indices of its lenders.

        Lenders that are `held` already come first, so that few threads have to move. With no
        such width, this gives the borrower's own and no lenders.
        """
        lenders, available = self.lenders, self._available(now, held)
        if not available or (not lenders[0].threads and available[0]):
            return self.own, []
        if held:
            available.sort(key=lambda index: bool(lenders[index].threads) and index not in held)
        limit = self.width_limit()
        for width in (width for width in widths if width < limit):
            threads, collisions, chosen, span = self.own, 0.0, [], span_at(width)
            allowed = _allowed_collisions(span_at(self.own), span)
            for index in available:
                lender = lenders[index]
                expected = collisions + self.rate(lender, now) * span
                if expected <= allowed and _tolerates(lender, span, now):
                    threads, collisions = threads + lender.threads, expected
                    chosen.append(index)
                    if threads >= width:
                        return width, chosen
                elif not lender.threads:
                    break
        return self.own, []

    def width_limit(self) -> float:
        """Twice an equal part of the threads that the busy borrowers have to divide.

        A loan stays below this, since a thread gains a narrow team more than it does a wide one.
        """
        threads, borrowers = self.own, 1
        for lender in self.lenders:
            if lender.borrows or not lender.busy:
                threads += lender.threads
                borrowers += lender.busy and lender.threads > 0
        return 2 * threads / borrowers

    def _available(self, now: float, held: Collection[int]) -> list[int]:
        """The lenders that are idle, and not just between two requests of a saturated worker."""
        resting = False
        for lender in self.lenders:
            if not lender.busy and abs(now - lender.idle_since) >= HOLD:
                resting, lender.rested_after = True, lender.requests
        # While one worker rests no queue is waiting, unless it serves another model. So the hold
        # is then kept only for those that have not had a rest of their own for some requests.
        return [
            index
            for index, lender in enumerate(self.lenders)
            if lender.free
            and (
                index in held
                or self.request - lender.met > 1
                or (resting and 0 <= lender.requests - lender.rested_after <= _REQUESTS_SINCE_REST)
            )
        ]

    def has_resting_lender(self, now: float) -> bool:
        """Whether some lender has been idle for longer than a saturated worker ever is."""
        return any(each.free and abs(now - each.idle_since) >= HOLD for each in self.lenders)

    def look_interval(self, held: Iterable[int], now: float) -> float:
        """The time until the next look at the lenders that are `held`.

        It balances the cost of looking against the time that their requests wait for a look.
        """
        rate = sum(self.rate(self.lenders[index], now) for index in held)
        best = math.sqrt(2 * _LOOK_COST / (rate + 1e-6))
        return min(max(best, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)


def longest_wait(service: float) -> float:
    """The longest that an owner with this usual request time waits for its cores."""
    return min(max(2 * service, SHORTEST_WAIT), LONGEST_WAIT)


def _allowed_collisions(narrow_span: float, span: float) -> float:
    """How many requests of its lenders a loan may expect within one span.

    Each of them waits for the span to end, so a loan that shortens it more may risk more of them.

    >>> [_allowed_collisions(narrow, 1.0) for narrow in (1.0, 2.0, 8.0)]
    [0.12, 0.25, 0.5]
    """
    gain = narrow_span / span - 1 if span else 0.0
    return min(max(_COLLISIONS_FOR_GAIN * gain, _FEWEST_COLLISIONS), _MOST_COLLISIONS)


def _tolerates(lender: Lender, span: float, now: float) -> bool:
    """Whether the lender can be asked to wait that long, given its own requests' length."""
    if span <= SHORTEST_WAIT:
        return True
    idle = abs(now - lender.idle_since)
    longest = max(2 * lender.service, min(idle / 5, _LONG_SPAN))
    return span <= longest or idle >= IDLE_LENDS_TO_ANYONE
