"""The hooks that teach `servepin check` and `servepin run` about OpenVINO Model Server.

Every servepin command imports this module, so the rest is imported only for an `ovms` command.
"""

from __future__ import annotations

from collections.abc import Mapping

from servepin.hooks import Launch, Mend, Report, declared_codes, hookimpl


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return "OpenVINO Model Server" if launch.program == "ovms" else None


@hookimpl
def servepin_check(launch: Launch) -> Report:
    from .launch.check import check

    return check(launch)


@hookimpl
def servepin_mend(launch: Launch) -> Mend | None:
    from .launch.rewrite import rewrite

    return rewrite(launch)


@hookimpl
def servepin_explain() -> Mapping[str, str]:
    return declared_codes(__file__)
