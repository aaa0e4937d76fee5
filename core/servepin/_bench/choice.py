"""Choosing a setting and a worker count, and saying what servepin gains."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._base.findings import Finding, FindingCode, counted
from .checks import distrusted
from .load.paired import NEGLIGIBLE, Ratio
from .measurements import (
    ONE_CLIENT,
    SATURATED,
    SERVEPIN,
    Candidate,
    Measurements,
    Result,
    load_name,
)

_WIDEST_TIE = 0.9  # below this share of the highest rate there is no tie, however wide the noise
_REQUESTS_FOR_P99 = 100
NO_GAIN = FindingCode(
    "bench-no-gain",
    "For this model on this machine, servepin was no faster than a setting that needs nothing "
    "installed. Its gain comes from lending idle cores and from keeping workers apart, so it is "
    "small for a model that a second thread does not speed up.",
)
WITHIN_NOISE = FindingCode(
    "bench-within-noise",
    "The confidence interval of a ratio includes 1, so another run could put the two settings in "
    "the other order. A longer run on a quieter machine narrows it.",
)
P99_UNMET = FindingCode(
    "bench-p99-unmet",
    "No setting kept its p99 latency within `--p99` under any load that was tried, so nothing is "
    "recommended. The model is too slow for that limit on these cores.",
)
FEW_REQUESTS = FindingCode(
    "bench-few-requests",
    "A p99 from fewer than 100 requests is close to the slowest one seen, and the true figure is "
    "often higher.",
)
_LONGER = "Give more --seconds, or fewer counts in --workers, on a quiet machine."


class Choice(NamedTuple):
    candidate: Candidate | None
    reason: str = ""
    findings: tuple[Finding, ...] = ()


class Chooser:
    """The highest rate wins. Among rates that tie, a clearly lower latency, then simplicity."""

    def __init__(self, measured: Measurements, results: list[Result], p99_ms: float | None) -> None:
        self._measured, self._p99_ms = measured, p99_ms
        self._results = {(result.candidate, result.load): result for result in results}
        excluded = distrusted(measured)
        self._trusted = [c for c in measured.candidates if c not in excluded]
        found = (self._highest_load(candidate) for candidate in self._trusted)
        self._highest = {result.candidate: result for result in found if result}

    def choose(self) -> Choice:
        needed = ((c, load) for c in self._trusted for load in (SATURATED, ONE_CLIENT))
        if not self._trusted or any(key not in self._results for key in needed):
            return Choice(None)
        if not self._highest:
            return Choice(None, findings=self._p99_unmet())
        chosen = self._best(list(self._highest))
        result = self._highest[chosen]
        findings = [*self._on_servepin(chosen), *self._on_samples(result)]
        return Choice(chosen, self._reason(result), tuple(findings))

    def _highest_load(self, candidate: Candidate) -> Result | None:
        """Its result with the highest rate, of those that are within the limit on the p99."""
        if self._p99_ms is None:
            return self._results.get((candidate, SATURATED))
        within = []
        for load in self._measured.loads:
            result = self._results.get((candidate, load))
            if result and not result.overloaded and (result.p99_ms or math.inf) <= self._p99_ms:
                within.append(result)
            elif not isinstance(load, str):
                break  # to pass at a higher rate after failing at a lower one is luck
        return max(within, key=lambda result: result.requests_per_second, default=None)

    def _rate_ratio(self, one: Candidate, other: Candidate) -> Ratio:
        above, below = self._highest[one], self._highest[other]
        if above.load == below.load and not isinstance(above.load, str):
            return Ratio(1.0, 1.0, 1.0)  # both kept up with the same arrivals
        return self._measured.ratio(above, below, "rate")

    def _latency_ratio(self, one: Candidate, other: Candidate) -> Ratio:
        above, below = (self._results[each, ONE_CLIENT] for each in (one, other))
        return self._measured.ratio(above, below, "mean")

    def _best(self, candidates: list[Candidate]) -> Candidate:
        top = max(candidates, key=lambda each: self._highest[each].requests_per_second)
        ratios = {each: self._rate_ratio(each, top) for each in candidates}
        tied = [
            c for c, r in ratios.items() if c == top or (r.value > _WIDEST_TIE and not r.differs)
        ]
        chosen, *others = sorted(tied, key=lambda each: each.complexity)
        for other in others:
            latency = self._latency_ratio(other, chosen)
            if latency.differs and latency.value < 1:
                chosen = other
        return chosen

    def _rival(self, chosen: Candidate) -> Candidate | None:
        """The best by hand if servepin is chosen, and the best with servepin if it is not."""
        ours = chosen.setting == SERVEPIN
        others = [each for each in self._highest if (each.setting == SERVEPIN) != ours]
        return self._best(others) if others else None

    def _against(self, ours: Candidate, by_hand: Candidate) -> str:
        return (
            f"Against {by_hand}, the best setting by hand, {ours} has "
            f"{self._rate_ratio(ours, by_hand)} times the rate, and "
            f"{self._latency_ratio(ours, by_hand)} times the latency for one client."
        )

    def _reason(self, result: Result) -> str:
        clients = self._measured.clients.get(result.candidate, 0)
        how = {ONE_CLIENT: "from one client", SATURATED: f"from {counted(clients, 'client')}"}
        reason = (
            f"It served {result.requests_per_second:.1f} requests/s "
            f"{how.get(str(result.load), 'that arrived at random')}, with a p99 of "
            f"{result.p99_ms or 0:.1f} ms."
        )
        rival = self._rival(result.candidate)
        if rival and result.setting == SERVEPIN:
            return f"{reason} {self._against(result.candidate, rival)}"
        return reason

    def _on_servepin(self, chosen: Candidate) -> list[Finding]:
        if (rival := self._rival(chosen)) is None:
            tried = any(each.setting == SERVEPIN for each in self._measured.candidates)
            message = f"servepin gains nothing here over {chosen}."
            no_gain = tried and chosen.setting != SERVEPIN
            return [NO_GAIN.note(message, f"Use {chosen}.")] if no_gain else []
        ours, by_hand = (chosen, rival) if chosen.setting == SERVEPIN else (rival, chosen)
        rate, latency = self._rate_ratio(ours, by_hand), self._latency_ratio(ours, by_hand)
        faster, quicker = rate.value > 1 + NEGLIGIBLE, latency.value < 1 - NEGLIGIBLE
        is_shown = (faster and rate.differs) or (quicker and latency.differs)
        if chosen == ours and is_shown:
            return []
        figures = self._against(ours, by_hand)
        if math.isinf(latency.high):
            message = f"One round cannot tell a difference from noise. {figures}"
            return [WITHIN_NOISE.note(message, _LONGER)]
        if (faster or quicker) and not is_shown and not rate.differs:
            message = f"What servepin gains here is within the noise. {figures}"
            return [WITHIN_NOISE.note(message, _LONGER)]
        what = "lowers the latency here, but also the rate" if is_shown else "gains nothing here"
        return [NO_GAIN.note(f"servepin {what}. {figures}", f"Use {by_hand}.")]

    def _on_samples(self, result: Result) -> list[Finding]:
        if self._p99_ms is None or result.requests >= _REQUESTS_FOR_P99:
            return []
        message = f"The p99 of {result.candidate} rests on {counted(result.requests, 'request')}."
        return [FEW_REQUESTS.note(message, _LONGER)]

    def _p99_unmet(self) -> tuple[Finding, ...]:
        trusted = (each for each in self._results.values() if each.candidate in self._trusted)
        lowest = min(trusted, key=lambda result: result.p99_ms or math.inf)
        message = (
            f"No setting keeps its p99 within {self._p99_ms:g} ms. The lowest is "
            f"{lowest.p99_ms or 0:.1f} ms ({lowest.candidate}, {load_name(lowest.load)})."
        )
        return (P99_UNMET.warning(message, "Raise --p99, or use more cores or a smaller model."),)
