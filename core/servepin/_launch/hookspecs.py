"""The hooks that a plugin can implement. `servepin.hooks` gives them their public names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import pluggy

from .._base.findings import Finding
from .model import FileEdit, Launch, Mend, Report, Trial, TrialLaunch

if TYPE_CHECKING:
    import click

hookspec = pluggy.HookspecMarker("servepin")
hookimpl = pluggy.HookimplMarker("servepin")


@hookspec
def servepin_recognize(launch: Launch) -> str | None:
    """The server's name if this command is yours. Judge by the arguments, and read no file."""


@hookspec
def servepin_check(launch: Launch) -> Report | Sequence[Finding] | None:
    """What will crash, be ignored or be slow. Start nothing and write nothing."""


@hookspec
def servepin_mend(launch: Launch) -> Mend | None:
    """How to start the command better, or None to leave it. Change no file of the user's."""


@hookspec
def servepin_fix(launch: Launch) -> Sequence[FileEdit] | None:
    """The edits to the server's files that `servepin fix` should offer. Write nothing."""


@hookspec
def servepin_set_workers(launch: Launch, trial: Trial) -> TrialLaunch | None:
    """The launch with another worker count, for `servepin bench`, or None if it cannot be set.

    Write only inside `trial.folder`.
    """


@hookspec
def servepin_explain() -> Mapping[str, str] | None:
    """A paragraph of Markdown for each finding code that the plugin gives."""


@hookspec
def servepin_pack_command() -> click.Command | None:
    """A subcommand for `servepin pack`."""
