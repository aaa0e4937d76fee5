"""The rounds of a run, in each of which every candidate has a turn under every load."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

from . import planning
from .lineup import CommandLineup, Lineup
from .load import generator
from .load.endpoints import Endpoint
from .load.paired import measure, turn_order
from .load.workload import Workload
from .measurements import (
    ONE_CLIENT,
    ONE_THREAD,
    SATURATED,
    Candidate,
    Load,
    Measurements,
    load_name,
)
from .servers.commands import ServerCommand

_BACKLOG_SECONDS, _LEAST_BACKLOG = 2.0, 32


class Run:
    """Fills `measured`, which holds what there is if the run is interrupted.

    `show` takes what is being done, and the seconds that are left where that is known.
    """

    def __init__(
        self,
        workload: Workload,
        command: ServerCommand | None,
        options: planning.Options,
        show: Callable[[str, float | None], None],
    ) -> None:
        self.measured = Measurements()
        self._workload, self._options, self._show = workload, options, show
        self._budget = planning.Budget(options.seconds)
        common = workload, options, self.measured, self._budget
        self._lineup = CommandLineup(*common, command, self._step) if command else Lineup(*common)
        self._shares: tuple[float, ...] = ()
        self._rates: list[float] = []
        self._round = self._rounds = 0

    def measure(self) -> None:
        with contextlib.closing(self._lineup) as lineup:
            self.measured.candidates = lineup.choose_candidates()
            count = len(self.measured.candidates)
            self._shares = planning.poisson_shares(self._options, count)
            loads = 2 + len(self._shares)
            starting = 0.0 if lineup.side_by_side else count * lineup.start_seconds
            self._rounds = planning.round_count(self._options, count * loads, starting)
            for number in range(self._rounds):
                self._round = number
                left = [c for c in self.measured.candidates if c not in self.measured.failed]
                if not (
                    left and self._budget.begin_round(self._rounds - number, len(left) * loads)
                ):
                    return
                for candidate, load in self._turns_of_round(left):
                    if self._is_worth_it(candidate, load) and (
                        target := lineup.endpoint(candidate)
                    ):
                        self._take_turn(candidate, load, target)
                self._budget.end_round()

    def _turns_of_round(self, candidates: list[Candidate]) -> Iterator[tuple[Candidate, Load]]:
        order, lineup = turn_order(candidates, self._round), self._lineup
        if self._round == 0 and lineup.side_by_side:
            for candidate in order:
                if lineup.side_by_side:  # a start that fails can end that
                    lineup.endpoint(candidate)
        if lineup.side_by_side:  # the turns that are compared can follow each other closely
            yield from ((candidate, load) for load in self._loads() for candidate in order)
            return
        if self._round == 0:
            # The Poisson rates will come from the first server, so that should be a fast one.
            order.sort(key=lambda each: (each.setting != ONE_THREAD, -(each.workers or 0)))
        yield from ((candidate, load) for candidate in order for load in self._loads())

    def _loads(self) -> Iterator[Load]:
        yield from (SATURATED, ONE_CLIENT)
        if not self._rates:
            highest = max(map(self._saturated_rate, self.measured.candidates))
            self._rates = sorted({float(f"{share * highest:.2g}") for share in self._shares} - {0})
        yield from self._rates

    def _saturated_rate(self, candidate: Candidate) -> float:
        turns = self.measured.turns_of(candidate, SATURATED)
        return measure(turns, "rate") if turns else 0.0

    def _is_worth_it(self, candidate: Candidate, load: Load) -> bool:
        """A rate above its capacity would only grow a queue. The lowest is tried all the same."""
        if self._budget.seconds_left < 0 and candidate in self.measured.with_errors():
            return False  # requests that time out could make the run last for many minutes
        if isinstance(load, str):
            return True
        if earlier := self.measured.turns_of(candidate, load):
            return not earlier[-1].overloaded
        is_within = self._round == 0 and load < self._saturated_rate(candidate)
        return is_within or load == self._rates[0]

    def _take_turn(self, candidate: Candidate, load: Load, endpoint: Endpoint) -> None:
        self._step(f"{candidate}, {load_name(load)}")
        # Each round begins further on in the requests, and at the same one for every candidate.
        first = self._round * len(self._workload.bodies) // self._rounds
        seconds = self._budget.turn_seconds
        if isinstance(load, str):
            clients = 1 if load == ONE_CLIENT else self.measured.clients[candidate]
            turn = generator.closed_loop([endpoint], clients, seconds, first_request=first)
        else:
            count = max(1, round(load * seconds))
            backlog = min(generator.MAX_BACKLOG, max(_LEAST_BACKLOG, int(_BACKLOG_SECONDS * load)))
            arrivals = generator.poisson_arrivals(count, count / load, seed=self._round)
            turn = generator.open_loop(
                endpoint,
                arrivals,
                count / load,
                lead_in=1,
                max_backlog=backlog,
                first_request=first,
            )
        self._budget.spend(turn.elapsed)
        self.measured.turns[candidate, load][self._round] = turn
        self._lineup.after_turn(candidate, was_saturated=load == SATURATED)

    def _step(self, step: str) -> None:
        if not self._rounds:
            self._show(step, None)
            return
        lineup, count = self._lineup, len(self.measured.candidates)
        starts = count if lineup.side_by_side else count * self._rounds - self._rounds // 2
        starting = max(0, starts - lineup.starts) * lineup.start_seconds
        left = max(0.0, self._budget.seconds_left) + starting
        self._show(f"round {self._round + 1} of {self._rounds}: {step}", left)
