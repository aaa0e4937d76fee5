"""The hooks that teach `servepin check` and `servepin run` about llama.cpp's server."""

from __future__ import annotations

from collections.abc import Mapping

from servepin.hooks import Launch, Mend, Report, declared_codes, hookimpl

from .launch.check import check
from .launch.mend import mend


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return "llama.cpp" if launch.program == "llama-server" else None


@hookimpl
def servepin_check(launch: Launch) -> Report:
    return check(launch)


@hookimpl
def servepin_mend(launch: Launch) -> Mend | None:
    return mend(launch)


@hookimpl
def servepin_explain() -> Mapping[str, str]:
    return declared_codes(__file__)
