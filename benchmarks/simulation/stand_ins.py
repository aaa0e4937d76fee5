"""What the real `Loans` works with in the simulation. Each call adds its cost to an account."""

from benchmarks.simulation import costs
from servepin._base.pool import Team


class Account:
    """The time that servepin has taken from one worker's request since its last operator."""

    def __init__(self):
        self.seconds = 0.0

    def settle(self):
        seconds, self.seconds = self.seconds, 0.0
        return seconds


class Table:
    """One worker's lending table. The records are in a real file, and the locks in `holders`."""

    def __init__(self, descriptor, holders, account):
        self.descriptor, self._holders, self._account = descriptor, holders, account
        self._held = set()

    def checked(self):
        return self.descriptor

    def is_ours(self):
        return True

    def refresh(self):
        pass

    def close(self):
        pass

    def take(self, slots, loan):
        for slot in slots:
            self._account.seconds += costs.LOCK
            if self._holders.setdefault(slot, self) is not self:
                return False
            self._held.add(slot)
        return True

    def give_back(self, slots=None):
        self._account.seconds += costs.LOCK * (1 if slots is None else len(slots))
        for slot in self._held.intersection(self._held if slots is None else slots):
            self._held.remove(slot)
            del self._holders[slot]

    def loan_on(self, slot):
        self._account.seconds += costs.LOCK
        return None if self._holders.get(slot, self) is self else b"a loan"


class Masks:
    """Helper threads stay where the last loan put them, and move when the lenders change."""

    helpers_away = False

    def __init__(self, own, account):
        self._own, self._account, self._borrowed = own, account, None

    def widen_team(self, width, borrowed, team):
        self.widen_helpers(range(width - 1), borrowed)

    def widen_helpers(self, helpers, borrowed):
        # A team's oldest helpers go out and back each time, and every thread's mask is read.
        moved = len(helpers) * (borrowed != self._borrowed) + 2 * (self._own - 1)
        self._account.seconds += costs.LOAN + costs.MOVE_THREAD * (moved + len(helpers))
        self._borrowed = borrowed

    def caller_is_confined(self):
        return False

    def narrow(self):
        pass

    def recall_helpers(self):
        self._borrowed = None


class Pools:
    """The pools of a runtime that can run at any width, and knows its helper threads."""

    def can_run(self, threads):
        return True

    def find_helpers(self, threads):
        return self, range(threads - 1)

    def widen(self, pool, threads):
        pass

    def apply(self, threads):
        pass

    def rest(self):
        pass


class GnuTeam(Team):
    """libgomp keeps its threads when a team shrinks to one, and otherwise ends the surplus."""

    def __init__(self, threads, account):
        self._threads, self._account = threads, account

    def run_at(self, width):
        if width != self._threads and width > 1:
            each = costs.START_THREAD if width > self._threads else costs.END_THREAD
            self._account.seconds += each * abs(width - self._threads)
            self._threads = width
