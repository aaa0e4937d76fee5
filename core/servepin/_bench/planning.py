"""The choices of a run: worker counts, loads, and how its seconds are spent."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import psutil

from .._system.machine.model import Machine

_SHORTEST_TURN, _GOOD_TURN = 0.05, 0.4
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20
_STARTS_PER_LOADED_SECOND, _LEAST_SECONDS_FOR_STARTS = 1.2, 20.0
_FIRST_GUESS_OF_OVERHEAD = 0.4  # of a round: warming up, filling the queue and draining it


class Options(NamedTuple):
    """The flags that shape a run. None leaves the choice to it."""

    seconds: float
    workers: Sequence[int] = ()
    p99_ms: float | None = None
    clients: int | None = None
    rounds: int | None = None
    warm_up: float | None = None
    start_timeout: float | None = None
    one_at_a_time: bool = False


def suitable_counts(cores: int, most: int) -> list[int]:
    """One worker, one for each core, and up to two counts between. `most` fit in memory.

    >>> suitable_counts(2, 100), suitable_counts(16, 100), suitable_counts(16, 6)
    ([1, 2], [1, 4, 8, 16], [1, 3, 6])
    """
    highest = max(1, min(max(2, cores), most))
    return sorted({1, highest // 4, highest // 2, highest} - {0})


def free_memory(machine: Machine) -> int:
    available: int = psutil.virtual_memory().available
    return min(available, machine.limits.memory_limit or available)


def saturating_clients(workers: int | None, cores: int) -> int:
    """Enough that each worker has a request waiting when it finishes one."""
    return max(4, 2 * workers) if workers else max(8, 2 * cores)


def poisson_shares(options: Options, candidates: int) -> tuple[float, ...]:
    """The Poisson loads, as shares of the highest rate. A short run has time for one."""
    if options.seconds / candidates < 6:
        return (0.4,)
    return (0.2, 0.5, 0.8) if options.p99_ms is None else (0.2, 0.4, 0.6, 0.8)


def round_count(options: Options, turns: int, seconds_starting: float) -> int:
    """As many rounds of `turns` as leave each a useful length, and the starts a fair share.

    `seconds_starting` is what each round spends on starting and stopping servers.
    """
    by_load = options.seconds * (1 - _FIRST_GUESS_OF_OVERHEAD / 2) / (turns * _GOOD_TURN)
    allowance = max(_LEAST_SECONDS_FOR_STARTS, _STARTS_PER_LOADED_SECOND * options.seconds)
    by_starts = allowance / seconds_starting if seconds_starting else by_load
    return options.rounds or max(_FEWEST_ROUNDS, int(min(by_load, by_starts, _MOST_ROUNDS)))


class Budget:
    """The seconds under load that are left, divided anew before each round."""

    def __init__(self, seconds: float) -> None:
        self.seconds_left, self.turn_seconds = seconds, 0.0
        self._overhead: float | None = None
        self._left_if_no_overhead = seconds

    def spend(self, seconds: float) -> None:
        self.seconds_left -= seconds

    def begin_round(self, rounds_left: int, turns: int) -> bool:
        """Set `turn_seconds`. False if there is no time for the round, unless it is the first."""
        if self._overhead is None:
            share = (1 - _FIRST_GUESS_OF_OVERHEAD) * self.seconds_left / rounds_left
        else:
            affordable = int(self.seconds_left / (self._overhead + turns * _SHORTEST_TURN))
            if affordable < 1:
                return False
            share = self.seconds_left / min(rounds_left, affordable) - self._overhead
        self.turn_seconds = max(_SHORTEST_TURN, share / turns)
        self._left_if_no_overhead = self.seconds_left - turns * self.turn_seconds
        return True

    def end_round(self) -> None:
        self._overhead = max(0.0, self._left_if_no_overhead - self.seconds_left)
