"""What a worker measures of itself for the planner: how busy it is, and whether its pin hurts."""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from ..._base.log import debug
from ..._planner.model import Activity
from ..._system.kernel.scheduling import seconds_idle, seconds_waited

# A load is in cores. Each level is left at twice the load at which it is entered, or more.
_IDLE_LOAD, _LIGHT_LOAD, _BUSY_LOAD, _BURST_LOAD = 0.05, 0.15, 0.3, 0.8
_BRIEF_LOAD, _BRIEF_SECONDS = 0.2, 0.005  # brief requests, like a tokenizer's, need no core
_BUSY_AFTER, _QUIET_AFTER, _LONGEST_IDLE_WAIT = 1.5, 5.0, 160.0
_STAYED_IDLE = 60.0

_WAITING, _OTHERS_IDLE, _CROWDED_AFTER = 0.25, 0.4, 1.0
_FIRST_RETRY, _LAST_RETRY = 120.0, 3600.0


class Usage(NamedTuple):
    """One interval: its length, the program's CPU time, the time in requests and their number."""

    seconds: float
    cpu: float
    in_requests: float
    requests: int

    @property
    def load(self) -> float:
        """CPU time shows unmarked work, and request time shows a worker that is being starved."""
        return max(self.cpu, self.in_requests) / self.seconds

    def is_idle(self, margin: float = 1.0) -> bool:
        brief = self.in_requests < self.requests * _BRIEF_SECONDS * margin
        return self.load < (_BRIEF_LOAD if brief else _IDLE_LOAD) * margin


class ActivityMeter:
    """Turns usage into a level of activity that changes seldom, since each change is a new plan."""

    def __init__(self) -> None:
        self.level: Activity = ""
        self._busy_for = self._light_for = self._idle_for = self._level_for = 0.0
        self._idle_after = _QUIET_AFTER

    def update(self, usage: Usage) -> None:
        seconds, load = usage.seconds, usage.load
        self._level_for += seconds
        self._busy_for = self._busy_for + seconds if load >= _BUSY_LOAD else 0.0
        self._light_for = self._light_for + seconds if load < _LIGHT_LOAD else 0.0
        self._idle_for = self._idle_for + seconds if usage.is_idle() else 0.0
        level = self._next_level(usage)
        if level != self.level:
            if self.level == "idle":  # one that keeps waking waits longer each time
                longer = min(2 * self._idle_after, _LONGEST_IDLE_WAIT)
                self._idle_after = _QUIET_AFTER if self._level_for > _STAYED_IDLE else longer
            debug("activity is now %s, at a load of %.2f cores", level, load)
            self.level, self._level_for = level, 0.0

    def _next_level(self, usage: Usage) -> Activity:
        if self._busy_for >= _BUSY_AFTER and not usage.is_idle(margin=2):
            return "busy"
        if self._idle_for >= self._idle_after:
            return "idle"
        if self.level in ("", "idle"):
            return self.level if usage.is_idle(margin=2) else "active"
        if self._light_for >= _QUIET_AFTER:
            return "light"
        return "active" if self.level == "light" and usage.load >= _BURST_LOAD else self.level


class CrowdingMeter:
    """Notices a pinned worker that keeps waiting for its cores while other cores are idle."""

    def __init__(self) -> None:
        self.crowded = False
        self._counters: tuple[Set[int], float, float] | None = None
        self._seconds = 0.0  # in the present state, or for which the signs have lasted
        self._retry_after = _FIRST_RETRY / 2

    def update(self, usage: Usage, threads: int, other_cpus: Set[int]) -> None:
        """`other_cpus` are those that it could use if it floated: none if it is not pinned."""
        if self.crowded:
            self._seconds += usage.seconds
            if self._seconds >= self._retry_after:
                debug("trying the pin again")
                self.crowded, self._seconds = False, 0.0
        elif self._is_crowded(usage, threads, other_cpus):
            self._seconds += usage.seconds
            if self._seconds >= _CROWDED_AFTER:
                debug("giving up the pin: this worker waits while CPUs %s idle", sorted(other_cpus))
                self.crowded, self._seconds, self._counters = True, 0.0, None
                self._retry_after = min(2 * self._retry_after, _LAST_RETRY)
        else:
            self._seconds = 0.0

    def _is_crowded(self, usage: Usage, threads: int, other_cpus: Set[int]) -> bool:
        before, self._counters = self._counters, None
        # Threads that fill their cores wait only for each other, which floating would not cure.
        wanted = threads * (usage.in_requests or usage.seconds)
        if not other_cpus or usage.load < _LIGHT_LOAD or usage.cpu > 0.8 * wanted:
            return False
        _, waited, idle = self._counters = other_cpus, seconds_waited(), seconds_idle(other_cpus)
        return (
            before is not None
            and before[0] == other_cpus
            and waited - before[1] >= _WAITING * usage.seconds
            and idle - before[2] >= _OTHERS_IDLE * usage.seconds
        )
