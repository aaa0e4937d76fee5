"""Follow one process's threads over several looks."""

from __future__ import annotations

from dataclasses import dataclass, field

from ..._base.cpuset import CpuSet
from ..proc.processes import Stat, ThreadTime, counts_waiting, masks, read_stat, thread_time
from .model import Thread


@dataclass
class _History:
    """One thread's times at the first and the latest look, and where it was seen."""

    first: ThreadTime
    last: ThreadTime
    masks: set[CpuSet] = field(default_factory=set)
    ran_on: set[int] = field(default_factory=set)
    name: str = ""


class ThreadTracker:
    """Collects the times and masks of a process's threads, short-lived ones included."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        self.first: Stat | None = None
        self.last: Stat | None = None
        self.counts_waiting = counts_waiting(pid)
        self._histories: dict[int, _History] = {}

    def look(self) -> None:
        self.last = read_stat(self.pid)
        for tid, mask in masks(self.pid).items():
            if (times := thread_time(self.pid, tid, with_waiting=self.counts_waiting)) is None:
                continue
            history = self._histories.get(tid)
            if history is None:
                start = ThreadTime() if self.first else times
                history = self._histories[tid] = _History(start, start)
            if times != history.last and (stat := read_stat(self.pid, tid)):
                history.ran_on.add(stat.cpu)
                history.name = stat.name
            history.last = times
            history.masks.add(mask)
        self.first = self.first or self.last

    def threads(self, seconds: float) -> tuple[Thread, ...]:
        """The threads, with their times as shares of `seconds`."""
        # A new plan moves all threads. OpenVINO pins single threads only while they compute, and
        # then the narrow mask is the one that counts.
        moved_whole = all(len(each.masks) > 1 for each in self._histories.values())
        found = []
        for tid, each in self._histories.items():
            running, waiting = each.last.shares_since(each.first, seconds)
            mask = CpuSet.union(each.masks if moved_whole else _narrowest(each.masks))
            found.append(Thread(tid, mask, running, waiting, CpuSet(each.ran_on), each.name))
        return tuple(found)


def _narrowest(seen: set[CpuSet]) -> list[CpuSet]:
    return [mask for mask in seen if not any(other < mask for other in seen)]
