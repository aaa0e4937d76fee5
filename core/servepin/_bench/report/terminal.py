"""Progress on standard error, and the outcome on standard output."""

from __future__ import annotations

import math
import os
import shutil
import sys
import time

import click

from ...console import print_findings, printable
from .outcome import Outcome
from .tables import Table, tables

_SECONDS_BETWEEN_LINES = 5.0


class Progress:
    """One line that is redrawn on a terminal, and a line now and then elsewhere.

    It draws only between turns, since a thread of its own would disturb the measurements.
    """

    def __init__(self) -> None:
        self._redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._last_line = -math.inf

    def show(self, step: str, seconds_left: float | None) -> None:
        line = step
        if seconds_left is not None:
            minutes, seconds = divmod(math.ceil(seconds_left), 60)
            line = f"{minutes}:{seconds:02} left, {step}"
        if self._redraws:
            click.echo(
                f"\r\x1b[K{line[: shutil.get_terminal_size().columns - 1]}", err=True, nl=False
            )
        elif time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES:
            click.echo(line, err=True)
            self._last_line = -math.inf if seconds_left is None else time.monotonic()

    def clear(self) -> None:
        if self._redraws:
            click.echo("\r\x1b[K", err=True, nl=False)


def print_outcome(outcome: Outcome) -> None:
    for table in tables(outcome):
        _print_table(table)
    print_findings(outcome.findings)
    if recommendation := outcome.recommendation:
        click.secho("\n" * bool(outcome.findings) + f"Use {recommendation.candidate}:", bold=True)
        click.echo(f"\n  {printable(recommendation.shell)}\n")
        click.echo(recommendation.reason)
        if recommendation.advice:
            click.echo(printable(recommendation.advice))


def _print_table(table: Table) -> None:
    rows = [row.cells for group in table.groups.values() for row in group]
    widths = [max(map(len, column)) for column in zip(table.header, *rows)]

    def line(cells: list[str]) -> str:
        padded = (
            cell.ljust(width) if column < table.labels else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(cells, widths))
        )
        return f"  {'  '.join(padded)}".rstrip()

    click.secho(table.title, bold=True)
    click.secho(line(table.header), dim=True)
    for load, group in table.groups.items():
        click.echo(load)
        for row in group:
            click.secho(line(row.cells), fg="green" if row.is_recommended else None)
    click.echo(f"{table.note}\n")
