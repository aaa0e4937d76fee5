"""Settings that take turns: their order, their figures, and the ratio between two of them.

A round gives every setting one turn under the same load. A machine's speed drifts, so only
turns of the same round are compared, and a round is the unit of every confidence interval.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import numpy.typing as npt
from scipy.special import stdtrit

from .generator import TurnResult

Setting = TypeVar("Setting")
Indices = npt.NDArray[np.int64]

CONFIDENCE = 0.95
NEGLIGIBLE = 0.03  # two starts of one server can differ by this much for as long as they run
_RESAMPLES = 400
_PERCENTILES = {"p50": 50, "p99": 99}


def turn_order(settings: Sequence[Setting], round_number: int) -> list[Setting]:
    """A shuffled order, reversed in the next round so that a steady drift cancels."""
    order = random.Random(round_number // 2).sample(list(settings), len(settings))
    return order[::-1] if round_number % 2 else order


def measure(turns: Sequence[TurnResult], name: str) -> float:
    """`rate` in requests a second, or the `mean`, `p50` or `p99` latency in seconds.

    A latency is NaN where no request was answered.
    """
    return _estimator(turns, name)(np.arange(len(turns)))


class Ratio(NamedTuple):
    """A ratio and its 95% confidence interval, which is unbounded after a single round."""

    value: float
    low: float = 0.0
    high: float = math.inf

    @property
    def differs(self) -> bool:
        """Whether the difference from 1 is beyond the noise, and large enough to matter."""
        return (self.low > 1 or self.high < 1) and abs(self.value - 1) > NEGLIGIBLE

    def __str__(self) -> str:
        if math.isnan(self.value):
            return "unknown"
        if math.isinf(self.high):
            return f"{self.value:.2f} (no interval)"
        if self.high > 10 * self.value:
            return f"{self.value:.2f} (too noisy)"
        return f"{self.value:.2f} ({self.low:.2f} to {self.high:.2f})"


def ratio(turns: Sequence[TurnResult], others: Sequence[TurnResult], name: str) -> Ratio:
    """The measure of `turns` over that of `others`, where equal positions are the same round.

    Rounds are resampled whole, to get the standard error of the ratio's logarithm. The interval
    takes Student's t, since the bootstrap's own percentiles are too narrow with few rounds.
    """
    rounds = min(len(turns), len(others))
    above, below = _estimator(turns[:rounds], name), _estimator(others[:rounds], name)

    def estimate(chosen: Indices) -> float:
        denominator = below(chosen)
        return above(chosen) / denominator if denominator else math.nan

    value = estimate(np.arange(rounds))
    if rounds < 2 or not value > 0:
        return Ratio(value)
    resamples = np.random.default_rng(0).integers(rounds, size=(_RESAMPLES, rounds))
    logarithms = [math.log(each) for each in map(estimate, resamples) if each > 0]
    error = float(np.std(logarithms, ddof=1)) * math.sqrt(rounds / (rounds - 1))
    spread = math.exp(error * stdtrit(rounds - 1, (1 + CONFIDENCE) / 2))
    return Ratio(value, value / spread, value * spread)


def _estimator(turns: Sequence[TurnResult], name: str) -> Callable[[Indices], float]:
    """The measure as a function of which turns are pooled."""
    if name in _PERCENTILES:
        latencies = [np.array(turn.latencies) for turn in turns]

        def percentile(chosen: Indices) -> float:
            pooled = np.concatenate([np.empty(0), *(latencies[index] for index in chosen)])
            return float(np.percentile(pooled, _PERCENTILES[name])) if len(pooled) else math.nan

        return percentile
    if name == "rate":
        totals = np.array([turn.completed for turn in turns])
        sizes = np.array([turn.seconds for turn in turns])
    else:
        totals = np.array([sum(turn.latencies) for turn in turns])
        sizes = np.array([len(turn.latencies) for turn in turns])

    def quotient(chosen: Indices) -> float:
        size = sizes[chosen].sum()
        return float(totals[chosen].sum() / size) if size else math.nan

    return quotient
