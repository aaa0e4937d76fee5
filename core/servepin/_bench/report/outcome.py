"""All that a run has to say, ready for any of its forms."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from ..._base.findings import Finding
from ..checks import doubts
from ..choice import Chooser
from ..measurements import Candidate, Comparison, Measurements, Result
from ..servers.commands import ServerCommand


class Recommendation(NamedTuple):
    """`advice` says how to set the count for good, where `command` uses copies of files."""

    candidate: Candidate
    command: list[str]
    reason: str
    advice: str

    @property
    def shell(self) -> str:
        return shlex.join(self.command)

    def as_json(self) -> dict[str, Any]:
        texts = {"shell": self.shell, "reason": self.reason, "advice": self.advice}
        return {**self.candidate._asdict(), "command": self.command, **texts}


class Outcome(NamedTuple):
    """`started` is false for a server that was running already."""

    results: list[Result]
    comparisons: list[Comparison]
    recommendation: Recommendation | None
    findings: list[Finding]
    started: bool
    p99_ms: float | None

    def as_json(self) -> dict[str, Any]:
        return {
            "results": [result._asdict() for result in self.results],
            "comparisons": [comparison.as_json() for comparison in self.comparisons],
            "recommendation": self.recommendation and self.recommendation.as_json(),
            "findings": [finding.as_json() for finding in self.findings],
        }


def conclude(
    measured: Measurements, command: ServerCommand | None, p99_ms: float | None
) -> Outcome:
    results = measured.results()
    choice, recommendation = Chooser(measured, results, p99_ms).choose(), None
    if command and choice.candidate:
        folder = _lasting_folder()
        prepared = command.prepare(choice.candidate, folder, to_keep=True)
        with contextlib.suppress(OSError):
            folder.rmdir()  # which stays if a plugin has written to it
        recommendation = Recommendation(
            choice.candidate, prepared.to_paste(), choice.reason, prepared.advice
        )
    env = command.launch.env if command else {}
    findings = [*measured.findings, *doubts(measured, results, env), *choice.findings]
    comparisons = measured.comparisons(results)
    return Outcome(results, comparisons, recommendation, findings, command is not None, p99_ms)


def _lasting_folder() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "servepin")
    try:
        cache.mkdir(0o700, parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="bench-", dir=cache)).absolute()
    except OSError:  # a container often has no home to write to
        return Path(tempfile.mkdtemp(prefix="servepin-bench-"))
