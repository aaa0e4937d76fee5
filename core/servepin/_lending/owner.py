"""The owner's side of lending: saying when it is busy, and waiting for its lent cores.

An owner writes "busy" and then looks for a lock. A borrower locks and then looks for "busy".
So at least one of them sees the other, and no borrower can get in ahead of a waiting owner.
"""

from __future__ import annotations

import os
import sys
import time

from .policy import longest_wait
from .table import RECORD, LendingTable, loan_question

_POLL_SECONDS = 0.0001


class Owner:
    """This worker's record in the lending table. The fields are those of `table.Record`."""

    def __init__(self, table: LendingTable, tag: int) -> None:
        self._table, self._tag = table, tag
        self._offset, self._question = -1, b""
        self.width = self.requests = self.loans = self._waits = 0
        self.service = self._waited = 0.0
        self.idle_since = time.monotonic()
        self.helpers_away = False
        self._overdue: bytes | None = None

    def use_slot(self, slot: int | None) -> None:
        """Take a slot of the table. Without one, the worker writes nothing and never waits."""
        self._offset = -1 if slot is None else slot * RECORD.size
        self._question = b"" if slot is None else loan_question(slot)

    def publish(self) -> None:
        if self._offset >= 0:
            record = RECORD.pack(
                self._tag,
                self.width,
                self.requests,
                self.idle_since,
                self.service,
                self.loans,
                self._waits,
                self._waited,
                False,
                self.helpers_away,
            )
            os.pwrite(self._table.checked(), record, self._offset)

    def wait_for_cores(self) -> bool:
        """Wait until no loan holds this worker's cores, and say whether that is so.

        The wait is bounded. It is never made twice for one loan, and never on an event loop.
        """
        question = self._question
        if not question or (loan := self._table.loan_on(question)) is None:
            return True
        if loan == self._overdue or _on_event_loop():
            return False
        bound, started, waited = longest_wait(self.service), time.monotonic(), 0.0
        self._waits += 1
        while loan is not None and waited < bound:
            # Each look interrupts the borrower on this very core, so look less as time passes.
            time.sleep(min(max(_POLL_SECONDS, waited / 8), bound - waited))
            loan, waited = self._table.loan_on(question), time.monotonic() - started
        self._waited += waited
        self._overdue = loan
        return loan is None


def _on_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.get_running_loop() is not None
    except (RuntimeError, AttributeError):  # no loop, or asyncio is still being imported
        return False
