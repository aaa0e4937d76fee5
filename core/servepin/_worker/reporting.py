"""Telling the user of a worker's findings, each of them once."""

from __future__ import annotations

import sys
from collections.abc import Callable

from .._base.findings import Finding, FindingCode
from .._base.interruptions import is_programs_own
from .._base.log import debug
from .._system.errors import cause_of

_MAX_FINDINGS = 100  # failures whose messages all differ must not fill the log
PLACEMENT_FAILED = FindingCode(
    "placement-failed",
    "servepin met an error of its own inside a worker. The worker serves on without that part, "
    "perhaps slower. `SERVEPIN_LOG=debug` prints the traceback. Unless the message says that "
    "something was denied or ran short, this is a bug: please report it.",
)
INTERFACE_CHANGED = FindingCode(
    "interface-changed",
    "servepin uses a few private interfaces of runtimes and servers, and one of them is missing "
    "or different in the installed release. That part of the library runs as it does without "
    "servepin. Upgrade servepin, or report the library's version.",
)
_REPORT_IT = (
    "Report this, with the output of SERVEPIN_LOG=debug and `servepin snapshot FILE.tar.gz`."
)
_BY_CAUSE = {
    "gone": ("found something gone", _REPORT_IT),
    "denied": ("was denied access", "Allow that call or file in the container's security profile."),
    "short": ("ran short of resources", "Raise the process's limit of open files or memory."),
    "broken": ("failed", _REPORT_IT),
}


def log_finding(finding: Finding) -> None:
    """Log a finding with `logging`, which prints warnings on standard error by default."""
    if finding.severity != "note" or "logging" in sys.modules:
        import logging

        level = logging.INFO if finding.severity == "note" else logging.WARNING
        logging.getLogger("servepin").log(level, "servepin: %s", finding)


class Reporter:
    """Logs each finding the first time that it comes up, and keeps it in `findings`."""

    def __init__(self, log: Callable[[Finding], None]) -> None:
        self.log = log
        self.findings: list[Finding] = []

    def __call__(self, finding: Finding) -> None:
        topic = _topic(finding)
        if len(self.findings) < _MAX_FINDINGS and topic not in map(_topic, self.findings):
            self.findings.append(finding)
            try:
                self.log(finding)
            except Exception as error:  # a closed log must not fail a request
                if is_programs_own(error):
                    raise

    def failure(self, doing: str, error: BaseException) -> None:
        """Report an exception from servepin's own code."""
        debug("failed while %s", doing, error=error)
        happened, fix = _BY_CAUSE[cause_of(error) if isinstance(error, OSError) else "broken"]
        message = f"servepin {happened} while {doing}, and the worker serves on: {error!r}."
        self(PLACEMENT_FAILED.warning(message, fix))

    def interface_changed(self, library: str, what: str, error: BaseException) -> None:
        """Report that a private interface of `library` is not as expected."""
        debug("%s: %s is not as expected", library, what, error=error)
        message = (
            f"In this release of {library}, {what} is not as servepin expects ({error!r}), so that "
            "part runs as it does without servepin."
        )
        self(
            INTERFACE_CHANGED.warning(message, f"Upgrade servepin, or report {library}'s version.")
        )


def _topic(finding: Finding) -> str:
    """What makes two findings the same. Trouble with the ledger is one topic, however it shows."""
    if finding.code.startswith("option-") or finding.code == PLACEMENT_FAILED.code:
        return finding.message
    if finding.code == INTERFACE_CHANGED.code:
        return finding.message.partition(" (")[0]
    return "ledger" if finding.code.startswith("ledger-") else finding.code
