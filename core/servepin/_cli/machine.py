"""`servepin topology`, `plan` and `snapshot`: the commands about the machine."""

from __future__ import annotations

import os
import sys

import click
from rich.table import Table

from .._base.findings import counted
from .._base.options import parse_options, thread_cap
from .._planner.model import Request
from .._planner.plan import plan as make_plan
from .._system.machine.gpus import gpu_node
from .._system.machine.model import Machine
from .._system.machine.reader import read_machine
from .._system.machine.recording import save_snapshot
from ..console import exit_status, json_flag, print_findings, print_json, printable, root_flag
from . import picture
from .flags import option_flags


def _show(machine: Machine, marks: picture.Marks) -> None:
    console = picture.screen()
    drawing = picture.draw(machine, console.width, marks)
    console.print(picture.summary(machine), drawing, picture.legend(machine, marks), sep="\n\n")


@click.command()
@root_flag
@json_flag
def topology(root: str | None, as_json: bool) -> None:
    """Draw the machine and the part of it that this process may use."""
    machine = read_machine(root)
    if as_json:
        print_json(machine.as_json())
    else:
        _show(machine, {})


@click.command()
@option_flags
@root_flag
@json_flag
def plan(root: str | None, as_json: bool, **flags: object) -> None:
    """Show where --workers equal workers would go (one, if not given). Changes nothing."""
    options, machine = parse_options(flags, os.environ), read_machine(root)
    node = gpu_node(machine.gpus, options.gpu, os.environ) if options.gpu else None
    cap = thread_cap(os.environ) if root is None else None  # it was set for this machine
    request = Request("worker", machine.limits, options, cap, node)
    made = make_plan(machine.topology, [request] * (options.workers or 1))
    if as_json:
        print_json(
            {
                "placements": [placement.as_json() for placement in made.placements],
                "findings": [finding.as_json() for finding in made.findings],
            }
        )
    else:
        _show(machine, picture.owner_marks(made.placements))
        table = Table("worker", "threads", "memory nodes", "pinned", box=None, pad_edge=False)
        table.add_column("CPUs", overflow="fold")
        for index, each in enumerate(made.placements):
            cells = (each.threads, each.nodes, "yes" if each.pinned else "no")
            table.add_row(picture.symbol(index), *map(str, cells), picture.wrappable(each.cpus))
        picture.screen().print("", table)
        print_findings(made.findings)
    unmet = options.strict and any(finding.severity != "note" for finding in made.findings)
    sys.exit(int(unmet) or exit_status(made.findings))


@click.command()
@click.argument("file", metavar="FILE.tar.gz")
@json_flag
def snapshot(file: str, as_json: bool) -> None:
    """Save what --root needs, to plan for this machine from another."""
    files = save_snapshot(file)
    if as_json:
        print_json({"path": file, "files": files})
    else:
        click.echo(f"Saved {counted(files, 'file')} in {printable(file)}. Read it with --root.")
