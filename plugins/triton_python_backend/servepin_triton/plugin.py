"""The hooks that teach `servepin check`, `run`, `fix` and `pack` about Triton."""

from __future__ import annotations

from collections.abc import Mapping

import click

from servepin.hooks import (
    FileEdit,
    Launch,
    Mend,
    Report,
    Trial,
    TrialLaunch,
    declared_codes,
    hookimpl,
)

from .launch.checks import check
from .launch.fix import fix
from .launch.mend import mend
from .launch.worker_count import set_workers
from .pack.command import pack_triton


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return "triton" if launch.program == "tritonserver" else None


@hookimpl
def servepin_check(launch: Launch) -> Report:
    return check(launch)


@hookimpl
def servepin_mend(launch: Launch) -> Mend:
    return mend(launch)


@hookimpl
def servepin_fix(launch: Launch) -> list[FileEdit]:
    return fix(launch)


@hookimpl
def servepin_set_workers(launch: Launch, trial: Trial) -> TrialLaunch | None:
    return set_workers(launch, trial)


@hookimpl
def servepin_explain() -> Mapping[str, str]:
    return declared_codes(__file__)


@hookimpl
def servepin_pack_command() -> click.Command:
    return pack_triton
