"""The borrower's side of lending: reading the neighbours' records, and locking their slots."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Mapping, Sequence

from .._ledger.records import Assignment
from .groups import LendableGroup
from .policy import Lender, Neighbourhood
from .table import RECORD, LendingTable, loan_question, tag_of


class Borrower:
    """One worker's view of its neighbours. It is replaced when they or their cores change.

    `held` are the indices of the groups that it has borrowed.
    """

    def __init__(
        self,
        table: LendingTable,
        own: int,
        groups: Sequence[LendableGroup],
        assignments: Mapping[str, Assignment],
    ) -> None:
        self._table, self._groups = table, groups
        self._slots = [[assignments[name].slot for name in group.owners] for group in groups]
        self.neighbourhood = Neighbourhood(own, [Lender(group.threads) for group in groups])
        self._records = [
            (lender, [(slot * RECORD.size, tag_of(name)) for slot, name in zip(slots, g.owners)])
            for lender, slots, g in zip(self.neighbourhood.lenders, self._slots, groups)
        ]
        self._size = (1 + max(map(max, self._slots))) * RECORD.size
        self._content = b""
        self._loans = 0
        self.held: list[int] = []

    def look(self, *, first: bool = False) -> bool:
        """Read the table, and say whether it has changed. `first` is a request's first look."""
        content = os.pread(self._table.descriptor, self._size, 0)
        if content == self._content and not first:
            return False
        self._content, content = content, content.ljust(self._size, b"\0")
        unpack, request = RECORD.unpack_from, self.neighbourhood.request
        for lender, owners in self._records:
            free, requests, idle_since, shortest = True, 0, 0.0, math.inf
            for offset, tag in owners:
                writer, width, started, since, service, loans = unpack(content, offset)[:6]
                if writer != tag or width:  # another's tag: this owner marks no requests
                    free, lender.borrows = False, writer == tag and loans > 0
                requests += started
                idle_since, shortest = max(idle_since, since), min(shortest, service)
            if not first and requests > lender.requests:
                lender.starts += min(requests - lender.requests, 100)
                lender.met = request
            elif not free:
                lender.met = request
            lender.free, lender.busy, lender.requests = free, not free, requests
            lender.idle_since, lender.service = idle_since, shortest
        return True

    def is_wanted_back(self) -> bool:
        """Whether an owner of borrowed cores was busy at the last look."""
        lenders = self.neighbourhood.lenders
        return not all(lenders[index].free for index in self.held)

    def must_narrow(self, width: int) -> bool:
        """Whether a loan of that width is wanted back, or is unfair to other borrowers."""
        return self.is_wanted_back() or width >= self.neighbourhood.width_limit()

    def borrow(
        self, widths: Sequence[int], span_at: Callable[[int], float], now: float
    ) -> tuple[int, list[int]]:
        """Lock the groups for the first possible of `widths`, and give that width and the groups.

        Groups that were held before stay locked until `keep_only`, so that the caller can move
        its threads off them first.
        """
        lenders = self.neighbourhood.lenders
        for _ in range(3):
            width, wanted = self.neighbourhood.choose(widths, span_at, now, self.held)
            new = [slot for i in wanted if i not in self.held for slot in self._slots[i]]
            if not new:
                return width, wanted
            self._loans += 1
            if self._table.take(new, self._loans):
                self.look()
                if all(lenders[index].free for index in wanted):
                    return width, wanted
            self._table.give_back(new)
            self._skip_those_lent_to_others()
        return self.neighbourhood.own, []

    def _skip_those_lent_to_others(self) -> None:
        for lender, slots in zip(self.neighbourhood.lenders, self._slots):
            if lender.free and self._table.loan_on(loan_question(slots[0])):
                lender.free = False
        self._content = b""  # a loan's end changes no record, so the next look must not be skipped

    def keep_only(self, wanted: list[int]) -> None:
        """Unlock every group but these."""
        if not wanted:
            self._table.give_back()
        elif surplus := [slot for i in self.held if i not in wanted for slot in self._slots[i]]:
            self._table.give_back(surplus)
        self.held = wanted

    def cpus_of(self, indices: Sequence[int]) -> frozenset[int]:
        """The CPUs of these groups: none where workers float, and lend threads instead."""
        if len(indices) == 1:
            return self._groups[indices[0]].cpus
        return frozenset[int]().union(*(self._groups[index].cpus for index in indices))
