"""The candidates of a run, and a warm server for each when its turn comes."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from .._base.findings import FindingCode, ServepinError, counted
from .._base.options import disabled
from .._system.machine.reader import read_machine
from ..console import format_bytes
from . import planning
from .load import generator
from .load.endpoints import Endpoint, Rejected, RequestFailed
from .load.workload import Workload
from .measurements import SERVEPIN, SETTINGS, STOCK, Candidate, Measurements
from .servers.commands import WORKERS, ServerCommand
from .servers.running import RunningServer, Servers
from .servers.startup import ServerFailed, refusal

_COMPARED_REQUESTS = 5
_ATTEMPTS = 6  # a server that fails now and then is measured, with its failures
_WARM_UP_ANSWERS = 3  # for each client: TorchScript and the like optimise over their first calls
START_FAILED = FindingCode(
    "bench-start-failed",
    "Under one setting or worker count the server did not start, or it ended under load, so "
    "`servepin bench` went on without it. Too many workers for the memory is a common cause.",
)
COUNTS_LIMITED = FindingCode(
    "bench-counts-limited",
    "`servepin bench` measured the memory of the server with one worker, and tried only as many "
    "workers as that many whole copies would allow. Workers that share weights need less, so "
    "give `--workers` to try more.",
)


class Lineup:
    """A server that is running already, which is the only candidate.

    `side_by_side` says that every candidate's server stays up. `start_seconds` is about how long
    it takes to start one.
    """

    side_by_side, start_seconds, starts = True, 0.0, 0

    def __init__(
        self,
        workload: Workload,
        options: planning.Options,
        measured: Measurements,
        budget: planning.Budget,
    ) -> None:
        self._workload, self._options = workload, options
        self._measured, self._budget = measured, budget
        self._machine = read_machine()

    def choose_candidates(self) -> list[Candidate]:
        """Raises ServepinError if the server does not take the requests."""
        self._answers(self._workload.endpoint())
        return [Candidate(STOCK, None)]

    def endpoint(self, candidate: Candidate) -> Endpoint | None:
        """Where the candidate's warm server answers, or None if it has failed."""
        if candidate not in self._measured.clients:
            self._warm_up(candidate, self._workload.endpoint())
        return self._workload.endpoint()

    def after_turn(self, candidate: Candidate, was_saturated: bool) -> None:
        """Look at the candidate's server, where it is ours to look at."""

    def close(self) -> None:
        """Stop all that was started."""

    def _answers(self, endpoint: Endpoint) -> list[object]:
        count = min(_COMPARED_REQUESTS, len(self._workload.bodies)) or 1
        return [endpoint.decode(self._answer(endpoint, number)) for number in range(count)]

    def _answer(self, endpoint: Endpoint, number: int, attempts: int = _ATTEMPTS) -> bytes:
        try:
            return generator.ask(endpoint, number)
        except RequestFailed as failure:
            if attempts > 1 and type(failure) in (Rejected, RequestFailed):
                return self._answer(endpoint, number, attempts - 1)
            raise ServerFailed(*refusal(failure, self._workload, number)) from None

    def _warm_up(self, candidate: Candidate, endpoint: Endpoint) -> None:
        usual = planning.saturating_clients(candidate.workers, self._machine.budget)
        clients = self._measured.clients[candidate] = self._options.clients or usual
        seconds = self._options.warm_up
        if seconds is None:
            seconds = min(1.0, self._budget.turn_seconds)
        one_a_worker = (clients + 1) // 2
        turn = generator.closed_loop([endpoint], one_a_worker, seconds, lead_in=_WARM_UP_ANSWERS)
        self._budget.spend(turn.elapsed)


class CommandLineup(Lineup):
    """The user's command, under each setting and worker count. `announce` is told of each start."""

    def __init__(
        self,
        workload: Workload,
        options: planning.Options,
        measured: Measurements,
        budget: planning.Budget,
        command: ServerCommand,
        announce: Callable[[str], None],
    ) -> None:
        super().__init__(workload, options, measured, budget)
        self._command, self._announce, self._machine = command, announce, command.launch.machine
        self._servers = Servers(command, workload, options.start_timeout)

    def choose_candidates(self) -> list[Candidate]:
        """Starts the command once as it is, so that a fault is plainly not a setting's."""
        given, varies = self._options.workers, self._count_can_be_set()
        first = Candidate(STOCK, min(given, default=1) if varies else self._command.own_count)
        self._servers.require_free_port()
        self._announce(f"starting {first}, to try the requests")
        began, free = time.monotonic(), planning.free_memory(self._machine)
        server = self._servers.start(first)
        self._keep_answers(first, server)
        each = max(1, server.process.memory() // (first.workers or 1))
        counts: list[int | None] = [first.workers]
        if varies:
            counts = [*(given or self._counts_that_fit(each, free))]
        needed = len(SETTINGS) * each * sum(count or 1 for count in counts)
        self.side_by_side = needed < free / 2 and self._can_have_company(server)
        self._servers.stop(first)
        self.start_seconds = time.monotonic() - began
        return [Candidate(setting, count) for count in counts for setting in SETTINGS]

    def _count_can_be_set(self) -> bool:
        command = self._command
        with tempfile.TemporaryDirectory(prefix="bench-") as folder:
            if command.has_placeholder or command.set_workers(command.launch, 1, Path(folder)):
                return True
        if self._options.workers:
            raise ServepinError(
                "--workers is given, but the command has no place for the count.",
                f"Write {WORKERS} where the count stands, as in: gunicorn -w '{WORKERS}' app:app",
            )
        return False

    def _counts_that_fit(self, each: int, free: int) -> list[int]:
        most = int(0.8 * free / each)
        counts = planning.suitable_counts(self._machine.budget, most)
        if most < max(2, self._machine.budget):
            message = (
                f"With one worker the server takes {format_bytes(each)}, and {format_bytes(free)} "
                f"is free, so no more than {counted(counts[-1], 'worker')} can be tried safely."
            )
            self._measured.findings.append(COUNTS_LIMITED.note(message, "Or give --workers."))
        return counts

    def _can_have_company(self, server: RunningServer) -> bool:
        """Nothing tells whether several copies would fit on a GPU."""
        allowed = server.has_own_ports and not self._options.one_at_a_time
        return allowed and not self._machine.gpus and not server.process.spins()

    def endpoint(self, candidate: Candidate) -> Endpoint | None:
        servers = self._servers
        if candidate not in servers.running and candidate not in self._measured.failed:
            try:
                self._start(candidate)
            except ServerFailed as error:
                if self.side_by_side and servers.running.keys() - {candidate}:
                    self.side_by_side = False  # the others may be in its way
                    servers.stop_all()
                    return self.endpoint(candidate)
                self._leave_out(candidate, error.cause, [*error.log])
        return servers.running[candidate].endpoint if candidate in servers.running else None

    def _start(self, candidate: Candidate) -> None:
        self._announce(f"starting {candidate}")
        began, is_first = time.monotonic(), candidate not in self._measured.clients
        if not self.side_by_side:
            self._servers.stop_all()
        server = self._servers.start(candidate)
        self.start_seconds += (time.monotonic() - began - self.start_seconds) / 3
        self.starts += 1
        self._warm_up(candidate, server.endpoint)
        began = time.monotonic()
        self._keep_answers(candidate, server)
        self._budget.spend(time.monotonic() - began)
        if is_first and candidate.setting == SERVEPIN and not self._servepin_acts_on(server):
            self._measured.unplaced.add(candidate)

    def _servepin_acts_on(self, server: RunningServer) -> bool:
        """A plugin may size a server through its flags, and leave nothing in the ledger."""
        if disabled(self._command.launch.env):
            return False
        return self._command.is_known_to_a_plugin or server.has_placed_workers()

    def _keep_answers(self, candidate: Candidate, server: RunningServer) -> None:
        try:
            self._measured.answers[candidate].append(self._answers(server.endpoint))
        except ServerFailed as error:
            raise ServerFailed(error.cause, error.fix, server.process.log_tail()) from None

    def after_turn(self, candidate: Candidate, was_saturated: bool) -> None:
        process, memory = self._servers.running[candidate].process, self._measured.memory
        if (status := process.exit_status()) is not None:
            cause = f"The server exited with status {status} under load."
            self._leave_out(candidate, cause, process.log_tail())
        elif was_saturated:
            memory[candidate] = max(memory.get(candidate, 0), process.memory())

    def _leave_out(self, candidate: Candidate, cause: str, log: list[str]) -> None:
        if candidate in self._servers.running:
            self._servers.stop(candidate)
        ending = f" Its log ends: {' | '.join(log[-3:])}" if log else ""
        message = f"{candidate} is left out. {cause}{ending}"
        fix = "Start it by hand under that setting, to see its whole log."
        self._measured.findings.append(START_FAILED.warning(message, fix))
        self._measured.failed.add(candidate)

    def close(self) -> None:
        self._servers.stop_all()
