"""`servepin doctor`."""

from __future__ import annotations

import sys

import click

from .._base.findings import counted
from .._observe.doctor.load import listed
from .._observe.doctor.model import Sample
from .._observe.doctor.rules import diagnose, verdict
from .._observe.doctor.sampler import take_sample
from .._observe.doctor.trees import descendants, find_servers, process_of
from .._system.machine.reader import read_machine
from ..console import exit_status, json_flag, print_findings, print_json, printable
from .seconds import seconds_flag


@click.command()
@click.argument("pids", nargs=-1, type=click.IntRange(min=1), metavar="[PID]...")
@seconds_flag("--seconds", 1.5, "How long to watch.")
@json_flag
def doctor(pids: tuple[int, ...], seconds: float, as_json: bool) -> None:
    """Diagnose running process trees, with or without servepin in them.

    Several trees are judged together. Without a PID, it finds the servers that plugins know.
    """
    machine = read_machine()
    trees = descendants([process_of(pid) for pid in pids] or find_servers(machine))
    sample = take_sample(trees, machine, seconds) if trees else Sample(machine.topology, 0.0, ())
    findings = diagnose(sample)
    outcome = verdict(sample, findings)
    if as_json:
        print_json(
            {
                "findings": [finding.as_json() for finding in findings],
                "verdict": outcome,
                "pids": sorted(process.pid for process in sample.processes),
            }
        )
    else:
        if sample.processes:
            click.echo(printable(_heading(sample)))
        print_findings(findings)
        if outcome == "clear":
            click.secho("All clear: nothing is wrong with where its threads run.", fg="green")
    sys.exit(exit_status(findings))


def _heading(sample: Sample) -> str:
    processes = sample.processes
    roots = [process for process in processes if process.pid == process.root] or processes
    threads = counted(sum(len(process.threads) for process in processes), "thread")
    return (
        f"Watched {listed(roots)} for {sample.seconds:.1f} s: {threads} in {len(processes)} "
        f"process{'es' * (len(processes) > 1)} used {sum(p.used for p in processes):.1f} CPUs."
    )
