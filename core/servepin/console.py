"""Shared parts of every command, plugins' included: flags, output, JSON and exit status."""

from __future__ import annotations

import io
import json
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn, TypeVar

import click

from ._base.findings import Finding, ServepinError, missing_extra
from ._base.formats.sizes import format_bytes

__all__ = [
    "exit_status",
    "format_bytes",
    "json_flag",
    "missing_extra",
    "print_findings",
    "print_json",
    "printable",
    "root_flag",
    "run_command",
]

Command = TypeVar("Command", bound=Callable[..., Any])
_COLOURS = {"error": "red", "warning": "yellow", "note": "cyan"}


def json_flag(command: Command) -> Command:
    """Adds `--json`, passed as `as_json`."""
    return click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")(command)


def root_flag(command: Command) -> Command:
    """Adds `--root`, passed as `root`, ready for `read_machine`."""
    text = "Read the machine from a snapshot: a folder or a .tar.gz."
    return click.option("--root", metavar="PATH", help=text)(command)


def print_json(report: Mapping[str, Any]) -> None:
    click.echo(json.dumps(report))


def printable(text: str) -> str:
    """Users' text with control characters spelt out, so that it cannot steer a terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def print_findings(findings: Iterable[Finding], *, err: bool = False) -> None:
    """Print findings, the most severe first. Lines are never wrapped, so a fix can be pasted."""
    for finding in sorted(findings, key=lambda finding: list(_COLOURS).index(finding.severity)):
        label = click.style(finding.severity, fg=_COLOURS[finding.severity], bold=True)
        click.echo(f"{label} [{finding.code}] {printable(finding.message)}", err=err)
        click.echo(f"  fix: {printable(finding.fix)}", err=err)


def exit_status(findings: Iterable[Finding]) -> int:
    """1 if any finding is an error, else 0."""
    return int(any(finding.severity == "error" for finding in findings))


def run_command(command: click.Command, name: str) -> NoReturn:
    """Run a program's top command. A ServepinError ends it with status 2 and no traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A byte that was not UTF-8 in a user's file or path is printed as it came in.
        sys.stdout.reconfigure(errors="surrogateescape")
    try:
        command.main(prog_name=name)
    except ServepinError as error:
        click.echo(f"{name}: error: {printable(error.cause)}", err=True)
        if error.fix:
            click.echo(f"  fix: {printable(error.fix)}", err=True)
        sys.exit(2)
