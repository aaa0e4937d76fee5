"""What a run has measured so far, and the figures that follow from it."""

from __future__ import annotations

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Union

from .._base.findings import Finding, counted
from .load.generator import TurnResult
from .load.paired import Ratio, measure, ratio

STOCK, ONE_THREAD, SERVEPIN = SETTINGS = ("stock", "one-thread", "servepin")  # simplest first
ONE_CLIENT, SATURATED = "one-client", "saturated"
Load = Union[str, float]  # one of those two, or Poisson arrivals in requests a second


class Candidate(NamedTuple):
    """A setting at a worker count. The count is None where it is not known."""

    setting: str
    workers: int | None

    @property
    def complexity(self) -> tuple[int, int]:
        return SETTINGS.index(self.setting), self.workers or 0

    def __str__(self) -> str:
        count = f" with {counted(self.workers, 'worker')}" if self.workers else ""
        return f"{self.setting}{count}"


class Result(NamedTuple):
    """One candidate under one load, over all rounds. The fields are those of the JSON.

    `client_cpu` is in CPUs, and `memory` in bytes. A latency is None if nothing was answered.
    """

    setting: str
    workers: int | None
    load: Load
    requests_per_second: float
    mean_ms: float | None
    p50_ms: float | None
    p99_ms: float | None
    errors: int
    requests: int
    rounds: int
    overloaded: bool
    client_cpu: float
    memory: int | None

    @property
    def candidate(self) -> Candidate:
        return Candidate(self.setting, self.workers)


class Comparison(NamedTuple):
    """`setting` over `against`, with equal worker counts and under the same load."""

    load: Load
    workers: int | None
    setting: str
    against: str
    measure: str
    ratio: Ratio

    def as_json(self) -> dict[str, Any]:
        numbers = {"ratio": self.ratio.value, "low": self.ratio.low, "high": self.ratio.high}
        finite = {name: value if math.isfinite(value) else None for name, value in numbers.items()}
        return {**self._asdict(), **finite, "differs": self.ratio.differs}


@dataclass
class Measurements:
    """`turns` are by round. `answers` hold each start's answers to the first requests.

    `findings` are those that came up during the run. `unplaced` are the candidates under
    `servepin run` in which no process took a share.
    """

    candidates: list[Candidate] = field(default_factory=list)
    turns: dict[tuple[Candidate, Load], dict[int, TurnResult]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    answers: dict[Candidate, list[list[object]]] = field(default_factory=lambda: defaultdict(list))
    memory: dict[Candidate, int] = field(default_factory=dict)
    clients: dict[Candidate, int] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    failed: set[Candidate] = field(default_factory=set)
    unplaced: set[Candidate] = field(default_factory=set)
    interrupted: bool = False

    def turns_of(self, candidate: Candidate, load: Load) -> list[TurnResult]:
        return list(self.turns.get((candidate, load), {}).values())

    def with_errors(self) -> set[Candidate]:
        failing = (
            key for key, turns in self.turns.items() if any(t.errors for t in turns.values())
        )
        return {candidate for candidate, _ in failing}

    @property
    def loads(self) -> list[Load]:
        measured = {load for (_, load), turns in self.turns.items() if turns}
        rates = sorted(load for load in measured if not isinstance(load, str))
        return [*(load for load in (ONE_CLIENT, SATURATED) if load in measured), *rates]

    def ratio(self, above: Result, below: Result, name: str) -> Ratio:
        """Over the rounds in which both had a turn."""
        first, second = (self.turns[each.candidate, each.load] for each in (above, below))
        rounds = sorted(first.keys() & second.keys())
        return ratio([first[n] for n in rounds], [second[n] for n in rounds], name)

    def results(self) -> list[Result]:
        pairs = ((candidate, load) for load in self.loads for candidate in self.candidates)
        return [self._result(*pair) for pair in pairs if self.turns_of(*pair)]

    def _result(self, candidate: Candidate, load: Load) -> Result:
        turns = self.turns_of(candidate, load)
        latencies = (measure(turns, name) for name in ("mean", "p50", "p99"))
        mean, p50, p99 = (None if math.isnan(each) else round(1000 * each, 3) for each in latencies)
        cpu = sum(turn.client_cpu for turn in turns) / sum(turn.elapsed for turn in turns)
        return Result(
            setting=candidate.setting,
            workers=candidate.workers,
            load=load,
            requests_per_second=round(measure(turns, "rate"), 3),
            mean_ms=mean,
            p50_ms=p50,
            p99_ms=p99,
            errors=sum(turn.errors for turn in turns),
            requests=sum(len(turn.latencies) for turn in turns),
            rounds=len(turns),
            overloaded=any(turn.overloaded for turn in turns),
            client_cpu=round(cpu, 3),
            memory=self.memory.get(candidate),
        )

    def comparisons(self, results: list[Result]) -> list[Comparison]:
        """Rates under the closed loops, and latencies under Poisson arrivals."""
        return [
            Comparison(
                one.load,
                one.workers,
                one.setting,
                other.setting,
                name,
                self.ratio(one, other, name),
            )
            for one in results
            for other in results
            if (one.load, one.workers) == (other.load, other.workers)
            and one.candidate.complexity > other.candidate.complexity
            for name in (("rate",) if isinstance(one.load, str) else ("mean", "p99"))
        ]


def load_name(load: Load) -> str:
    return load.replace("-", " ") if isinstance(load, str) else f"{load:g}/s at random"
