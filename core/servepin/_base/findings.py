"""Findings, their codes, and the error for input that servepin cannot use."""

from __future__ import annotations

import os
import sys
from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "note"]


class Finding(NamedTuple):
    """One fact worth a user's attention.

    `code` is stable and explained by `servepin explain`. `message` gives the cause with this
    machine's numbers, and `fix` what to type.
    """

    code: str
    severity: Severity
    message: str
    fix: str

    def as_json(self) -> dict[str, str]:
        return self._asdict()

    def __str__(self) -> str:
        return f"[{self.code}] {self.message} Fix: {self.fix}"


class FindingCode(NamedTuple):
    """A finding's stable code and its explanation, declared once beside the check that gives it.

    Give both as literal strings: `servepin explain` reads them from the source, so that it need
    not import a runtime or a server to explain a finding about it.

    >>> FindingCode("too-hot", "The CPUs are throttled.").warning("It is 95 C.", "Cool it.").code
    'too-hot'
    """

    code: str
    explanation: str

    def finding(self, severity: Severity, message: str, fix: str) -> Finding:
        return Finding(self.code, severity, message, fix)

    def error(self, message: str, fix: str) -> Finding:
        return self.finding("error", message, fix)

    def warning(self, message: str, fix: str) -> Finding:
        return self.finding("warning", message, fix)

    def note(self, message: str, fix: str) -> Finding:
        return self.finding("note", message, fix)


class ServepinError(ValueError):
    """Input that cannot be used. Commands print it without a traceback and exit with 2."""

    def __init__(self, cause: str, fix: str = "") -> None:
        super().__init__(cause, fix)
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.cause} Fix: {self.fix}" if self.fix else self.cause


def missing_extra(extra: str, error: ImportError) -> ServepinError:
    """The error to raise when an import that belongs to one of servepin's extras fails."""
    return ServepinError(
        f"This needs {error.name}, which is not installed.",
        f"In a servepin checkout, run: {format_install_command(f'.[{extra}]')}",
    )


def format_install_command(requirement: str) -> str:
    """Return the shell command that adds `requirement` to the running Python's environment."""
    import importlib.util
    import shlex
    import shutil

    python = shlex.quote(sys.executable)
    if os.path.exists(os.path.join(sys.prefix, "pipx_metadata.json")):
        installer = f"pipx runpip {shlex.quote(os.path.basename(sys.prefix))} install"
    elif importlib.util.find_spec("pip") is not None:
        installer = f"{python} -m pip install"
    elif shutil.which("uv") or not shutil.which("pip"):
        # Not `uv tool install`, which would remove the extras that the command leaves out.
        return f'uv pip install "{requirement}" --python {python}'
    else:
        installer = f"pip --python {python} install"
    return f'{installer} "{requirement}"'


def counted(number: float, noun: str) -> str:
    """A number with its noun in the right form: `1 core`, `2 cores`."""
    return f"{number:g} {noun}{'' if number == 1 else 's'}"
