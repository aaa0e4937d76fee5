"""The affinity masks of this process's threads, at rest and during a loan."""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Collection

from ..._base.pool import Team
from ..._system.kernel.affinity import is_own_thread, move_thread, thread_ids, thread_masks
from ..._system.kernel.syscalls import current_cpu

Cpus = frozenset[int]

_LOANS_WITH_MISSING_HELPERS = 4


class _KnownTeam:
    """What is known of the GNU OpenMP team of one calling thread.

    `helpers` are the threads that were started during its loans, oldest first. `width` is that of
    its last loan, and `incomplete` counts the loans in a row that ended with too few helpers.
    """

    def __init__(self) -> None:
        self.helpers: list[int] = []
        self.width = self.incomplete = 0


class ThreadMasks:
    """Keeps every thread on the worker's `own` CPUs, and puts those that compute on borrowed ones.

    There are three ways to widen, cheapest first: `widen_helpers`, `widen_team` and `widen_all`.
    The first two leave sleeping helper threads on the borrowed CPUs after the loan, since moving
    them back and out again would cost more than all the rest of a loan.

    The caller holds `RequestTracker.lock`. Every method records what it is about to do before it
    does it, so that `narrow` can clean up after an interruption at any point.
    """

    def __init__(self) -> None:
        self._earlier: deque[Cpus] = deque(maxlen=64)
        self.reset()

    def reset(self) -> None:
        """Start from the main thread's present mask, as a forked child must."""
        self.own: Cpus = frozenset(os.sched_getaffinity(os.getpid()))
        self._main_was_narrow = False
        self._half_placed = False  # so a thread's mask may be our last one, and not its own choice
        self._away: dict[int, Cpus] = {}  # helper threads, and the mask that each was last given
        self._teams: dict[int, _KnownTeam] = {}  # by the calling thread
        self._narrowed: set[int] = set()  # threads that the program confined within `own`
        self._wide: Cpus = frozenset()  # own and borrowed CPUs, while new threads can inherit them
        self._caller = 0  # the thread that has that mask, or 0 if all have

    def place(self, cpus: Cpus) -> None:
        """Move every thread to new CPUs of the worker's own."""
        self._earlier.append(self.own)
        before, self.own, self._half_placed = self.own, cpus, True
        self._away, self._teams, self._wide = {}, {}, frozenset()
        self._narrowed = {
            thread
            for thread, mask in thread_masks().items()
            if thread in self._narrowed and mask <= cpus and mask < before
        }
        # A second round catches a thread that was started during the first, with the old mask.
        for _ in range(2):
            self._move_all(cpus)
        self._half_placed = False

    def was_ours(self, mask: Cpus) -> bool:
        return mask in self._earlier

    def foreign_main_mask(self) -> Cpus | None:
        """The main thread's mask, if it is not one that servepin has given it. Needs no lock."""
        mask = frozenset(os.sched_getaffinity(os.getpid()))
        return None if self._half_placed or mask in (self.own, self._wide) else mask

    @property
    def helpers_away(self) -> bool:
        return bool(self._away)

    def widen_helpers(self, helpers: Collection[int], borrowed: Cpus) -> None:
        """Put threads that run only during loans on the borrowed CPUs."""
        # With one core, that core is the caller's, and a helper woken there would stall it.
        mask = borrowed if len(self.own) == 1 else self.own | borrowed
        for thread in helpers:
            # The id of a thread that has ended may belong to another process by now.
            if self._away.get(thread) != mask and is_own_thread(thread):
                self._away[thread] = mask
                move_thread(thread, mask)

    def widen_team(self, width: int, borrowed: Cpus, pool: Team) -> None:
        """Put the calling thread's GNU OpenMP team on the borrowed CPUs.

        libgomp does not name its threads, and it ends and starts them whenever a team's size
        changes between two and more. So the caller's mask is widened, new helpers inherit it, and
        `narrow` recognises them by it. A team of two keeps its helper, and needs none of this.
        """
        caller = threading.get_native_id()
        team = self._teams.get(caller)
        if team is None or team.incomplete >= _LOANS_WITH_MISSING_HELPERS:
            # Helpers that were started outside a loan have our mask, and look like any other
            # thread. They would stay on our own CPUs, however many they are.
            pool.end_helpers()
            team = self._teams[caller] = _KnownTeam()
        team.width = width
        self.widen_helpers(team.helpers, borrowed)
        if not (width == 2 and len(team.helpers) == 1 and is_own_thread(team.helpers[0])):
            self._widen_caller(caller, borrowed)

    def widen_all(self, borrowed: Cpus) -> None:
        """Widen every thread, for a runtime whose helper threads are not known."""
        self._widen_caller(0, borrowed)
        # The kernel may wake a helper on the caller's CPU, and the two then spin in turns.
        # Python's own threads may work while the caller waits, and so get every CPU.
        wide, pythons = self._wide, {thread.native_id for thread in threading.enumerate()}
        others = wide - {current_cpu()} or wide
        pythons.update((threading.get_native_id(), os.getpid()))
        self._away, self._teams = {}, {}
        for thread in thread_ids():
            if thread not in self._narrowed:
                move_thread(thread, wide if thread in pythons else others)

    def _widen_caller(self, caller: int, borrowed: Cpus) -> None:
        wide = self.own | borrowed
        if wide not in self._earlier:
            self._earlier.append(wide)
        self._caller, self._wide = caller, wide
        move_thread(0, wide)

    def caller_is_confined(self) -> bool:
        """Whether the program has set the calling thread's mask, which a loan must not undo."""
        return os.sched_getaffinity(0) != self.own

    def narrow(self) -> None:
        """Undo any widening, but for the helper threads that may stay where they are."""
        if not self._wide:
            return
        if self._caller:
            move_thread(self._caller, self.own)
            self._find_team(self._caller)
        else:
            self._move_all(self.own)
        self._wide = frozenset()

    def _find_team(self, caller: int) -> None:
        """Find the helpers that a loan has started, and bring back those that run without one."""
        masks, pythons = thread_masks(), {thread.native_id for thread in threading.enumerate()}
        team = self._teams.setdefault(caller, _KnownTeam())
        known, away = set(team.helpers), self._away
        found = [
            thread
            for thread, mask in masks.items()
            if thread in known or (thread not in away and not mask <= self.own)
        ]
        helpers = team.helpers = [thread for thread in found if thread not in pythons]
        team.incomplete = team.incomplete + 1 if len(helpers) < team.width - len(self.own) else 0
        # A team that shrinks keeps its oldest helpers, and the others only wake up to end. If there
        # are more threads than the team had, some are another library's, and may run at any time.
        staying = set(helpers[len(self.own) - 1 :] if len(helpers) < team.width else ())
        self._away = {thread: mask for thread, mask in away.items() if thread in masks}
        for thread in found:
            if thread in staying:
                self._away[thread] = frozenset(masks[thread])
            else:
                move_thread(thread, self.own)
                self._away.pop(thread, None)

    def recall_helpers(self) -> None:
        """Bring every helper thread back to the worker's own CPUs."""
        for thread in self._away.keys() & set(thread_ids()):
            move_thread(thread, self.own)
        self._away = {}

    def mend(self) -> list[Cpus]:
        """Move back the threads that have left the worker's CPUs. Gives the masks that were chosen.

        A thread that the program has confined to some of those CPUs stays as it is.
        """
        if self._wide or self._half_placed:
            return []
        masks, main, chosen = thread_masks(), os.getpid(), []
        self._teams = {caller: team for caller, team in self._teams.items() if caller in masks}
        self._narrowed = set()
        for thread, mask in masks.items():
            if mask == self.own or thread in self._away:
                continue
            drifted = mask >= self.own or self.was_ours(frozenset(mask))
            if mask < self.own and thread != main and masks.get(main) == set(self.own):
                self._narrowed.add(thread)
            elif thread != main or not mask < self.own or self._main_was_narrow:
                move_thread(thread, self.own)
                chosen += [] if drifted or thread == main or mask < self.own else [frozenset(mask)]
        # A narrowed main thread gets one step's grace, in which it may be taken as a limit.
        self._main_was_narrow = masks.get(main, self.own) < self.own
        return chosen

    def _move_all(self, cpus: Cpus) -> None:
        for thread in thread_ids():
            if thread not in self._narrowed:
                move_thread(thread, cpus)
