"""`servepin fix`: edit a server's own files, for what no flag or variable can say."""

from __future__ import annotations

import difflib
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import click

from .._base.findings import ServepinError, counted
from .._base.text import read_text
from .._base.writing import Writes
from .._launch import mending
from .._launch.model import FileEdit
from .._launch.plugins import server_for
from ..console import exit_status, json_flag, print_findings, print_json, printable
from .launch import TAKES_A_COMMAND, launch_flags, read_launch

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}


class _Change(NamedTuple):
    """An edit, and the text that its file held when the edit was offered."""

    edit: FileEdit
    old: str

    def diff(self) -> list[str]:
        name = os.fspath(self.edit.path)
        old, new = self.old.splitlines(), self.edit.text.splitlines()
        return list(difflib.unified_diff(old, new, name, name, lineterm=""))


@click.command(context_settings=TAKES_A_COMMAND)
@click.option("--dry-run", is_flag=True, help="Show the diff and write nothing.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask at a terminal before writing.")
@json_flag
@launch_flags
def fix(dry_run: bool, yes: bool, as_json: bool, **flags: Any) -> None:
    """Show a diff of the server's config files, and edit them in place. Keeps a backup of each."""
    launch = read_launch(**flags).launch
    server = server_for(launch)
    offered = [_Change(e, _current_text(e.path)) for e in server.ask("servepin_fix", launch) or ()]
    changes = [change for change in offered if change.edit.text != change.old]
    if not as_json:
        for change in changes:
            _print_diff(change)
    if changes and not (dry_run or yes or as_json) and sys.stdin.isatty():
        click.confirm(f"Edit {counted(len(changes), 'file')}?", abort=True, err=True)
    backups = {} if dry_run else _write(changes)
    findings = mending.check(launch).findings
    if as_json:
        edits = [_as_json(change, backups.get(Path(change.edit.path))) for change in changes]
        report = [finding.as_json() for finding in findings]
        print_json({"edits": edits, "written": bool(changes) and not dry_run, "findings": report})
    elif not changes:
        click.echo(printable(f"There is no edit to offer for {server.name}'s files."), err=True)
    elif dry_run:
        click.echo("Nothing was written. Leave out --dry-run to edit the files.", err=True)
    else:
        for path in (Path(change.edit.path) for change in changes):
            kept = f" The old file is {backups[path]}." if path in backups else ""
            click.echo(printable(f"Wrote {path}.{kept}"), err=True)
    if not (as_json or (dry_run and changes)):
        print_findings(findings, err=True)
    sys.exit(exit_status(findings))


def _current_text(path: Path) -> str:
    return read_text(path, keep_line_ends=True) if os.path.exists(path) else ""


def _print_diff(change: _Change) -> None:
    if change.edit.reason:
        click.echo(f"# {printable(change.edit.reason)}")
    for line in change.diff():
        shown = "\t".join(map(printable, line.split("\t")))
        click.secho(shown, fg=_COLOURS.get(line[:1]))


def _write(changes: list[_Change]) -> dict[Path, Path]:
    with Writes() as writes:
        for edit, old in changes:
            if _current_text(edit.path) != old:
                cause = f"{edit.path} has changed since it was read, so nothing was written."
                raise ServepinError(cause, "Run the command again.")
            writes.file(edit.path, edit.text, backup=True)
    return writes.backups


def _as_json(change: _Change, backup: Path | None) -> dict[str, str | None]:
    return {
        "path": os.fspath(change.edit.path),
        "reason": change.edit.reason,
        "diff": "\n".join(change.diff()),
        "backup": str(backup) if backup else None,
    }
