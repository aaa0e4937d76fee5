"""The hooks through which `servepin check`, `run`, `explain` and `pack` know TorchServe."""

from __future__ import annotations

from collections.abc import Mapping

import click

from servepin.hooks import Launch, Mend, Report, Trial, TrialLaunch, declared_codes, hookimpl

from .launch.checks import check
from .launch.command import is_torchserve
from .launch.mend import mend
from .launch.worker_count import set_workers
from .pack.command import command as pack_command


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return "TorchServe" if is_torchserve(launch) else None


@hookimpl
def servepin_check(launch: Launch) -> Report:
    return check(launch)


@hookimpl
def servepin_mend(launch: Launch) -> Mend | None:
    return mend(launch)


@hookimpl
def servepin_set_workers(launch: Launch, trial: Trial) -> TrialLaunch | None:
    return set_workers(launch, trial)


@hookimpl
def servepin_explain() -> Mapping[str, str]:
    return declared_codes(__file__)


@hookimpl
def servepin_pack_command() -> click.Command:
    return pack_command
