"""`servepin status`."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

import click
from rich.live import Live

from .._ledger.folder import Folder
from .._observe.proc.processes import LIVE
from .._observe.status.activity import all_findings, with_activity
from .._observe.status.hooked import HookedProcesses
from .._observe.status.model import Status
from .._observe.status.prometheus import metrics
from .._observe.status.reader import read_status
from .._system.machine.reader import MachineReader
from ..console import json_flag, print_findings, print_json
from . import picture
from .seconds import seconds_flag
from .status_view import render

_FIRST_INTERVAL_SECONDS = 0.3


@click.command()
@click.option("--watch", is_flag=True, help="Keep the picture live until Ctrl-C.")
@seconds_flag("--interval", 1.0, "Time between pictures, with --watch.")
@click.option("--prometheus", is_flag=True, help="Print metrics in Prometheus's text format.")
@json_flag
def status(watch: bool, interval: float, prometheus: bool, as_json: bool) -> None:
    """Live workers: the plan beside what the kernel shows."""
    if watch + prometheus + as_json > 1:
        raise click.UsageError("Choose one of --watch, --prometheus and --json.")
    readings = _readings(interval)
    if watch:
        with contextlib.suppress(KeyboardInterrupt):
            _watch(readings)
        return
    before, now = next(readings)
    if prometheus:
        click.echo(metrics(now), nl=False)
    elif as_json:
        print_json(
            {
                "workers": [worker.as_json() for worker in now.workers],
                "unjoined": [process.as_json() for process in now.unjoined],
                "findings": [finding.as_json() for finding in all_findings(now)],
            }
        )
    else:
        console = picture.screen()
        console.print(render(before, now, console.width))
        print_findings(all_findings(now))


def _readings(interval: float) -> Iterator[tuple[Status, Status]]:
    """Each reading with the one before it. The first two are close, so that nobody waits."""
    folder, reader = Folder(os.environ), MachineReader(LIVE)
    hooked = HookedProcesses(folder)

    def read() -> Status:
        status = read_status(folder, reader.machine())
        workers = {worker.pid for worker in status.workers if worker.actual}
        return status._replace(unjoined=hooked.unjoined(workers, status.machine))

    before, pause = read(), _FIRST_INTERVAL_SECONDS
    while True:
        time.sleep(pause)
        now = read()
        yield before, with_activity(before, now)
        before, pause = now, interval


def _watch(readings: Iterator[tuple[Status, Status]]) -> None:
    """Redraw a terminal. Into a file or a pipe, whole pictures follow one another."""
    console = picture.screen()
    with Live(console=console, screen=True, auto_refresh=False) as live:
        for before, now in readings:
            if console.is_terminal and not console.is_dumb_terminal:
                live.update(render(before, now, *console.size), refresh=True)
            else:
                console.print(render(before, now, console.width), "")
