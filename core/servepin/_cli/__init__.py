"""The `servepin` command."""

from __future__ import annotations

import click

from .. import __version__
from ..console import run_command
from .bench import bench
from .doctor import doctor
from .explain import explain
from .fix import fix
from .launch import check, run
from .machine import plan, snapshot, topology
from .pack import pack
from .status import status


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="servepin")
def servepin() -> None:
    """Put model-serving workers on the right CPUs and memory."""


for _command in (topology, plan, snapshot, check, run, fix, pack, status, doctor, bench, explain):
    servepin.add_command(_command)


def main() -> None:
    run_command(servepin, "servepin")
