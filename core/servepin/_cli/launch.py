"""`servepin check` and `servepin run`."""

from __future__ import annotations

import dataclasses
import os
import sys
from typing import Any, NamedTuple

import click

from .._base.findings import Finding, ServepinError
from .._base.options import parse_options
from .._launch import mending, start
from .._launch.command.container_paths import parse_container_path
from .._launch.model import Launch, Mend, Report
from .._launch.paste import FORMATS, split_env
from .._launch.plugins import recognize
from .._system.machine.reader import machine_reader
from ..console import (
    Command,
    exit_status,
    json_flag,
    print_findings,
    print_json,
    printable,
    root_flag,
)
from .flags import as_variables, option_flags

TAKES_A_COMMAND = {"allow_interspersed_args": False}


def launch_flags(command: Command) -> Command:
    """Adds the command and the flags that `read_launch` takes."""
    command = click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")(command)
    command = click.option(
        "--server-version",
        metavar="VERSION",
        help="The server's version, where it is not installed here.",
    )(command)
    command = click.option(
        "--container-path",
        metavar="[LOCAL=]PATH",
        multiple=True,
        help="The server sees the folder LOCAL as PATH. Can be repeated.",
    )(command)
    return option_flags(root_flag(command))


class Invocation(NamedTuple):
    """A launch, the ledger beside it, and the variables that the user asked to set for it."""

    launch: Launch
    neighbours: start.Neighbours
    given: dict[str, str]


def read_launch(
    command: tuple[str, ...],
    root: str | None = None,
    container_path: tuple[str, ...] = (),
    server_version: str | None = None,
    **option_values: object,
) -> Invocation:
    settings, command = split_env(command)
    if not command[0]:
        raise ServepinError("The command's first word is empty.", "Check its shell variables.")
    reader, from_flags = machine_reader(root), as_variables(option_values)
    env, machine = {**os.environ, **settings}, reader.machine()
    fields: dict[str, Any] = {
        "live": root is None,
        "container_paths": tuple(map(parse_container_path, container_path)),
        "server_version": server_version,
    }
    launch = Launch.parse(command, env, machine, cpuset=reader.cpuset(), **fields)
    whole = Launch(command, env, machine, **fields)
    if launch.launchers and not recognize(launch) and recognize(whole):
        launch = whole  # a plugin for the launcher itself
    options = parse_options(option_values, launch.env)
    launch = dataclasses.replace(launch.with_env(from_flags), options=options)
    neighbours = start.Neighbours(launch.env)
    if launch.live:
        launch = dataclasses.replace(launch, neighbours=neighbours)
    return Invocation(launch, neighbours, {**settings, **from_flags})


@click.command(context_settings=TAKES_A_COMMAND)
@json_flag
@launch_flags
def check(as_json: bool, **flags: Any) -> None:
    """Report what will crash, be ignored or be slow in a server's command. Starts nothing."""
    report = mending.check(read_launch(**flags).launch)
    if as_json:
        findings = [finding.as_json() for finding in report.findings]
        print_json({"findings": findings, "checked": report.checked, "unchecked": report.unchecked})
    else:
        _print_report(report)
    sys.exit(exit_status(report.findings))


def _print_report(report: Report) -> None:
    print_findings(report.findings)
    if not report.findings:
        click.echo("Nothing found." if report.checked else "Nothing was checked.")
    for title, phrases in (("Checked", report.checked), ("Not checked", report.unchecked)):
        if phrases:
            click.echo("\n  ".join([f"{title}:", *map(printable, phrases)]))


@click.command(context_settings=TAKES_A_COMMAND)
@click.option("--dry-run", is_flag=True, help="Print the corrected command and start nothing.")
@click.option(
    "--format", "form", type=click.Choice(list(FORMATS)), help="What --dry-run is pasted into."
)
@json_flag
@launch_flags
def run(dry_run: bool, form: str | None, as_json: bool, **flags: Any) -> None:
    """Check a command, correct what is safe to correct, say what changed, and start it."""
    if not dry_run and (flags["root"] or as_json or form or flags["container_path"]):
        raise click.UsageError("--root, --json, --format and --container-path go with --dry-run.")
    launch, neighbours, given = read_launch(**flags)
    while True:
        mend = mending.mend(launch, given)
        if dry_run or mend.refuse or mend.claim is None or neighbours.hold(launch, mend.claim):
            break
    findings = [*mend.findings, *neighbours.findings]
    if dry_run:
        _print_mend(mend, findings, None if as_json else form or "shell")
        sys.exit(int(mend.refuse) or exit_status(findings))
    if mend.refuse:
        print_findings(findings, err=True)
        sys.exit("servepin: the command was not started.")
    print_findings([*findings, *start.confine(launch, mend)], err=True)
    start.execute(mend)


def _print_mend(mend: Mend, findings: list[Finding], form: str | None) -> None:
    if form is None:
        print_json(
            {
                "command": list(mend.command),
                "env": dict(mend.env),
                "findings": [finding.as_json() for finding in findings],
                "cured": sorted(mend.mended),
                "claim": mend.claim and mend.claim.placement.as_json(),
                "refused": mend.refuse,
            }
        )
        return
    print_findings(findings, err=True)
    if not mend.refuse:
        click.echo(os.fsencode(FORMATS[form](mend)))
