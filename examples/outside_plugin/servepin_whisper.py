"""Teaches servepin that whisper.cpp's server should run no more threads than it has cores."""

from __future__ import annotations

from servepin import FindingCode
from servepin.hooks import Claim, Launch, Mend, Report, hookimpl

THREADS = ("--threads", "-t")
OVER_BUDGET = FindingCode(
    "whisper-threads-over-budget",
    "`--threads` exceeds the free cores or the CPU quota, so threads wait for each other.",
)


def _threads(launch: Launch) -> int:
    """Without the flag, the server runs four threads, or one for each CPU of a smaller host."""
    given = launch.flag(*THREADS) or ""
    return int(given) if given.isdecimal() else min(4, len(launch.machine.topology.online))


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return "whisper.cpp" if launch.program == "whisper-server" else None


@hookimpl
def servepin_check(launch: Launch) -> Report:
    report = Report(checked=["--threads"], unchecked=["--processors and all other flags"])
    threads, fit = _threads(launch), launch.share("whisper").placements[0].threads
    if threads > fit:
        message = f"The server will run {threads} threads, and there is room for {fit}."
        report.findings.append(OVER_BUDGET.warning(message, f"Pass `--threads {fit}`."))
    return report


@hookimpl
def servepin_mend(launch: Launch) -> Mend:
    threads = max(1, _threads(launch))
    cores = min(threads, launch.options.cores or threads)
    share = launch.share("whisper", launch.options._replace(cores=cores))
    placement = share.placements[0]
    edited = launch.with_flag(THREADS, min(threads, placement.threads))
    return Mend.between(launch, edited, claim=Claim("whisper", placement), findings=share.findings)


@hookimpl
def servepin_explain() -> dict[str, str]:
    return {OVER_BUDGET.code: OVER_BUDGET.explanation}
