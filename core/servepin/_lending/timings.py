"""How wide a worker's requests are worth running, learned from their own times.

Wider is assumed to be faster until the times show otherwise, and no verdict lasts: a neighbour
that loads a model can slow a few requests for reasons that have nothing to do with the width.
"""

from __future__ import annotations

import math

_WARM_UP = 2  # the first runs at a width start threads and fill caches, and are not counted
_ENOUGH, _MEMORY = 5, 16
_WORTHWHILE = math.log(0.95)  # a wider team must save at least 5%
# By Amdahl's law, a doubling saves at most half the time that the one before it saved.
_PROMISING = math.log(0.8)
_OUTLIER = math.log(2)
_FIRST_RETRY, _LAST_RETRY = 50, 1600  # in requests


def widths_between(own: int, widest: int) -> tuple[int, ...]:
    """The widths that a worker may borrow up to. They are few, as runtimes keep kernels for each.

    >>> widths_between(3, 16), widths_between(2, 2)
    ((6, 12, 16), ())
    """
    doubled = (own << step for step in range(1, widest.bit_length()))
    return (*(width for width in doubled if width < widest), widest) if widest > own else ()


class _Times:
    """The mean and variance of the logarithms of recent times, so that mixed sizes compare."""

    __slots__ = ("count", "mean", "variance")

    def __init__(self) -> None:
        self.count, self.mean, self.variance = -_WARM_UP, 0.0, 0.0

    def add(self, seconds: float) -> None:
        self.count += 1
        step = math.log(seconds or 1e-9) - self.mean
        if self.count <= 1:
            self.mean += step
        else:
            step, weight = min(step, _OUTLIER), 1 / min(self.count, _MEMORY)
            self.mean += step * weight
            self.variance = (1 - weight) * (self.variance + weight * step * step)


class Timings:
    """The request times of one worker at its own width and at wider ones.

    `useful` are the widths to try, widest first. `service` is the usual time at its own width.
    """

    def __init__(self, own: int) -> None:
        self.own = own
        self.useful: tuple[int, ...] = ()
        self.service = 0.0
        self._offered: tuple[int, ...] = ()
        self._times = {own: _Times()}
        self._requests = self._retry_at = 0
        self._retry_after = _FIRST_RETRY

    def offer(self, widths: tuple[int, ...]) -> None:
        """Set the widths that the plan allows, narrowest first."""
        self._offered = widths
        self._judge()

    def record(self, width: int, seconds: float) -> None:
        """Count a request that ran at one width throughout."""
        if (times := self._times.get(width)) is None:
            times = self._times[width] = _Times()
        times.add(seconds)
        self._requests += 1
        if times.count <= _ENOUGH or not self._requests % 8:
            self._judge()

    def expected(self, width: int) -> float:
        """The time that a request will probably take at that width."""
        times = self._times.get(width)
        if times is None or times.count < 1:
            return self.service * math.pow(self.own / width, 0.7)
        return math.exp(times.mean)

    def _judge(self) -> None:
        narrower = self._times[self.own]
        self.service = math.exp(narrower.mean) if narrower.count > -_WARM_UP else 0.0
        useful: list[int] = []
        for width in self._offered if narrower.count >= _WARM_UP else ():
            times = self._times.get(width)
            if times is None or times.count < _ENOUGH:
                useful.append(width)  # to be measured before any wider one
                break
            # The first step gets the benefit of the doubt, since it usually gains the most.
            spread = math.sqrt((times.variance + narrower.variance) / min(times.count, _MEMORY))
            if times.mean - narrower.mean - (0 if useful else 1.5 * spread) > _WORTHWHILE:
                self._retry_later(width)
                break
            useful.append(width)
            if times.mean - narrower.mean > _PROMISING:
                break
            narrower = times
        self.useful = tuple(reversed(useful))

    def _retry_later(self, width: int) -> None:
        """Forget a useless width's times after a while, and after twice as long the next time."""
        if not self._retry_at:
            self._retry_at = self._requests + self._retry_after
        elif self._requests >= self._retry_at:
            del self._times[width]
            self._retry_at, self._retry_after = 0, min(2 * self._retry_after, _LAST_RETRY)
