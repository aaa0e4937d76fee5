"""A flag that takes a length of time."""

from __future__ import annotations

from collections.abc import Callable

import click

from ..console import Command

_SHORTEST, _LONGEST = 0.2, 600


def seconds_flag(name: str, default: float, text: str) -> Callable[[Command], Command]:
    def checked(_context: click.Context, _flag: click.Parameter, value: float) -> float:
        if not _SHORTEST <= value <= _LONGEST:  # click's own range lets nan through
            raise click.BadParameter(f"give {_SHORTEST} to {_LONGEST} seconds.")
        return value

    return click.option(
        name, default=default, metavar="SECONDS", callback=checked, show_default=True, help=text
    )
