"""One use of `servepin bench`, from its checked flags to its exit status."""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

import click

from .._base.findings import ServepinError
from ..console import exit_status, print_json, printable
from ..files import Writes, write_file
from .load.workload import PORT, Workload
from .planning import Options
from .report.outcome import conclude
from .report.terminal import Progress, print_outcome
from .rounds import Run
from .servers.commands import ServerCommand
from .servers.startup import ServerFailed

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class _Writable(Exception):
    """Leaves a `Writes` block without writing."""


def bench(
    workload: Workload, words: Sequence[str], options: Options, html: Path | None, as_json: bool
) -> int:
    if not words and (options.workers or workload.has_port_placeholder):
        raise ServepinError(
            f"--workers and {PORT} need a command to start.", "Give the server's command after --."
        )
    command = ServerCommand(words, workload) if words else None
    if html:
        from .report.page import render  # now, so that a missing library is not met after the run

        with contextlib.suppress(_Writable), Writes(inputs=workload.files) as writes:
            writes.draft(html)
            raise _Writable
    progress = Progress()
    stop_signals: list[int] = []

    def show_progress(step: str, seconds_left: float | None) -> None:
        if stop_signals:  # a finalizer has discarded the handler's KeyboardInterrupt
            raise KeyboardInterrupt
        progress.show(step, seconds_left)

    run = Run(workload, command, options, show_progress)
    stopped_by = _measure(run, progress, stop_signals)
    outcome = conclude(run.measured, command, options.p99_ms)
    if as_json:
        print_json(outcome.as_json())
    else:
        print_outcome(outcome)
    if html and outcome.results:
        cores = command.launch.machine.budget if command else 0
        write_file(html, render(outcome, str(workload), words, cores), inputs=workload.files)
        click.echo(f"Wrote {printable(str(html))}.", err=True)
    return 128 + stopped_by if stopped_by else exit_status(outcome.findings)


def _measure(run: Run, progress: Progress, stop_signals: list[int]) -> int:
    """Return the signal that stopped `run`, or 0. Each signal is appended to `stop_signals`."""

    def interrupt(number: int, _frame: FrameType | None) -> None:
        stop_signals.append(number)
        if len(stop_signals) == 1:  # a second one must not cut short the stopping of the servers
            raise KeyboardInterrupt

    # Under nohup, SIGHUP stays ignored.
    caught = [
        n for n in _STOP_SIGNALS if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN
    ]
    previous = {number: signal.signal(number, interrupt) for number in caught}
    try:
        run.measure()
    except KeyboardInterrupt:
        run.measured.interrupted = True
    except RuntimeError:  # from asyncio, if the KeyboardInterrupt came as a loop started or stopped
        if not stop_signals:
            raise
        run.measured.interrupted = True
    except ServerFailed as error:
        progress.clear()
        if error.log:
            lines = (f"  {printable(line)}" for line in error.log)
            click.echo("\n".join(["The end of the server's log:", *lines]), err=True)
        raise
    finally:
        progress.clear()
        for number, handler in previous.items():
            signal.signal(number, handler)
    return stop_signals[0] if stop_signals else 0
