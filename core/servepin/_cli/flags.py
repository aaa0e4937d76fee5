"""The options as command-line flags. `read_options` validates their values."""

from __future__ import annotations

from collections.abc import Mapping

import click

from ..console import Command

_VALUES = {
    "weight": ("W", "A worker's share, relative to others'."),
    "cores": ("N", "At most this many cores a worker."),
    "cpus": ("LIST", "Stay within these CPUs, such as 0-3,8."),
    "node": ("LIST", "Stay within these NUMA nodes."),
    "gpu": ("ID", "Sit near this GPU: an index, a PCI address or a UUID."),
    "reserve": ("N", "Cores kept back for the server's front end."),
    "workers": ("N", "How many workers are expected."),
    "pin": ("auto|on|off", "With off, pools are sized and nothing is pinned."),
}
_SWITCHES = {
    "smt": "Use a core's other hardware threads too.",
    "lend": "Lend and borrow idle cores (the default).",
    "strict": "Fail where a setting cannot be met.",
}


def option_flags(command: Command) -> Command:
    """Adds a flag for each option, passed under its name; None where it is not given."""
    for name, text in reversed(_SWITCHES.items()):
        command = click.option(f"--{name}/--no-{name}", default=None, help=text)(command)
    for name, (metavar, text) in reversed(_VALUES.items()):
        command = click.option(f"--{name}", metavar=metavar, help=text)(command)
    return command


def as_variables(flags: Mapping[str, object]) -> dict[str, str]:
    """The flags that were given, as the SERVEPIN_ variables that workers read."""
    return {
        f"SERVEPIN_{name.upper()}": str(int(value) if isinstance(value, bool) else value)
        for name, value in flags.items()
        if value is not None
    }
