"""Reasons to doubt the measurements, or to distrust a candidate."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from .._base.findings import Finding, FindingCode, counted
from .._base.options import disabled
from .._launch.generic.variables import THREAD_COUNTS
from .load.answers import differences
from .measurements import STOCK, Candidate, Measurements, Result, load_name

_CLIENT_LIMIT = 0.85  # of its time, busy
REQUESTS_FAILED = FindingCode(
    "bench-requests-failed",
    "Some requests got an error or no answer. They count toward no rate and no latency, and a "
    "setting under which any failed is not recommended.",
)
ANSWERS_DIFFER = FindingCode(
    "bench-answers-differ",
    "A setting answered one of the first five requests differently from stock, by more than "
    "rounding, and is not recommended. Fields that also change from one start of stock to the "
    "next, such as a time or a process id, are ignored.",
)
ANSWERS_VARY = FindingCode(
    "bench-answers-vary",
    "Two starts of the unchanged server gave different answers to the same request, so those "
    "parts of the answer cannot be compared between settings.",
)
CLIENT_BOUND = FindingCode(
    "bench-client-bound",
    "The load generator was busy nearly all the time, so the server may be faster than was "
    "measured, and the settings will look alike. It is one Python process, which sends a few "
    "thousand requests a second.",
)
NOTHING_PLACED = FindingCode(
    "bench-nothing-placed",
    "Under `servepin run`, no process of the server took a share of the cores, so that setting "
    "is the same as stock and is not recommended. Either `SERVEPIN_DISABLE` is set, or the "
    "server uses no runtime that servepin knows.",
)
THREADS_PRESET = FindingCode(
    "bench-threads-preset",
    "A thread count in the environment holds under every setting: stock is then not the server's "
    "default, and servepin takes the count as a cap.",
)
INTERRUPTED = FindingCode(
    "bench-interrupted",
    "The run was stopped early. The results are those of the turns that had finished.",
)


def doubts(measured: Measurements, results: list[Result], env: Mapping[str, str]) -> list[Finding]:
    """`env` is the server's environment, or empty if it was running already."""
    findings = [*_failures(measured), *_answers(measured), *_client_limit(measured, results)]
    if measured.unplaced:
        why = "SERVEPIN_DISABLE is set" if disabled(env) else "none ran a runtime that it knows"
        message = f"servepin placed no process ({why}), so it is the same as stock."
        fix = "Unset it." if disabled(env) else "Call servepin.join() in each worker."
        findings.append(NOTHING_PLACED.note(message, fix))
    if names := [name for name in THREAD_COUNTS if env.get(name)]:
        message = f"{' and '.join(names)} is set, so it also holds for stock and caps servepin."
        findings.append(THREADS_PRESET.note(message, f"Run `unset {' '.join(names)}` first."))
    if measured.interrupted:
        message = "The run was stopped early, so its figures rest on fewer turns."
        findings.append(INTERRUPTED.note(message, "For a shorter run, give --seconds."))
    return findings


def distrusted(measured: Measurements) -> set[Candidate]:
    """The candidates that must not be recommended."""
    return {*measured.with_errors(), *_differing(measured), *measured.failed, *measured.unplaced}


def _failures(measured: Measurements) -> Iterator[Finding]:
    for candidate in measured.candidates:
        turns = [turn for load in measured.loads for turn in measured.turns_of(candidate, load)]
        if failed := [turn for turn in turns if turn.errors]:
            count = counted(sum(turn.errors for turn in failed), "request")
            message = f"{count} failed under {candidate}. The first: {failed[0].first_error}"
            fix = "Look in the server's log. If requests timed out, give a longer --timeout."
            yield REQUESTS_FAILED.warning(message, fix)


def _stock_starts(measured: Measurements) -> list[list[object]]:
    return [
        start for c, starts in measured.answers.items() if c.setting == STOCK for start in starts
    ]


def _places(reference: list[object], starts: Iterable[list[object]]) -> set[str]:
    pairs = (pair for start in starts for pair in zip(reference, start))
    return {place for pair in pairs for place in differences(*pair)}


def _varying(measured: Measurements) -> set[str]:
    starts = _stock_starts(measured)
    return _places(starts[0], starts[1:]) if starts else set()


def _differing(measured: Measurements) -> dict[Candidate, set[str]]:
    """It takes two starts of stock to tell which fields vary anyway."""
    stock, varying = _stock_starts(measured), _varying(measured)
    if len(stock) < 2:
        return {}
    found = {c: _places(stock[0], starts) - varying for c, starts in measured.answers.items()}
    return {candidate: places for candidate, places in found.items() if places}


def _some(places: set[str]) -> str:
    return ", ".join(place[:60] for place in sorted(places)[:3]) + ", ..." * (len(places) > 3)


def _answers(measured: Measurements) -> Iterator[Finding]:
    for candidate, places in _differing(measured).items():
        message = f"{candidate} answers differently from stock, in: {_some(places)}."
        yield ANSWERS_DIFFER.warning(message, "Check whether that depends on the thread count.")
    if varying := _varying(measured):
        message = f"This varies between starts of stock, and is not compared: {_some(varying)}."
        yield ANSWERS_VARY.note(message, "Nothing, unless it should be the same each time.")


def _client_limit(measured: Measurements, results: list[Result]) -> Iterator[Finding]:
    def busy_share(result: Result) -> float:
        turns = measured.turns_of(result.candidate, result.load)
        idle = sum(turn.client_idle for turn in turns) / sum(turn.elapsed for turn in turns)
        return max(1 - idle, min(1.0, result.client_cpu))

    worst = max(results, key=busy_share, default=None)
    if worst and busy_share(worst) > _CLIENT_LIMIT:
        message = (
            f"The client was the limit: it was busy {busy_share(worst):.0%} of the time at "
            f"{worst.requests_per_second:.0f} requests/s ({worst.candidate}, "
            f"{load_name(worst.load)}). The server may be faster."
        )
        yield CLIENT_BOUND.warning(message, "Send heavier requests, such as larger batches.")
