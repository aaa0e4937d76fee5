"""A worker whose share the test sets by hand. It joins nothing, so it can live inside pytest."""

import contextlib

import servepin
from servepin._base import clock
from servepin._worker.reporting import Reporter


class ScriptedWorker(servepin.Worker):
    """`turns` are the sizes for which it was asked, and `grants` decides each."""

    def __init__(self, threads):
        super().__init__("scripted")
        self.active, self.loan, self.turns = True, None, []
        self.grants = lambda size, steady: True
        self.pools, self._reporter = [], Reporter(log=lambda finding: None)
        self.findings = self._reporter.findings
        self.set_share(threads)

    def set_share(self, threads, fair=None):
        self.placement = self.placement._replace(threads=threads)
        self.fair_threads = fair or threads

    def request(self):
        may_borrow = self.loan and all(pool.can_run(self.loan) for pool in self.pools)
        return servepin.Turn(self.loan if may_borrow else self.placement.threads)

    def offer_loan(self, threads):
        self.loan, self.widths = threads, (threads,)

    def attach(self, pool):
        self.pools.append(pool)

    def report(self, finding):
        self._reporter(finding)

    @property
    def codes(self):
        return [finding.code for finding in self.findings]

    @contextlib.contextmanager
    def rebuild_turn(self, size, *, steady=True, alone=True):
        self.turns.append(size)
        yield self.grants(size, steady)

    def settle(self, after=0):
        """Let that many seconds pass, and do what the worker's own thread would do then."""
        clock.advance(after)
        for pool in self.pools:
            pool.maintain()
            if pool._thread is not None:
                pool._thread.join()
