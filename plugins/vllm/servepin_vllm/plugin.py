"""The hooks behind `servepin check -- vllm serve …` and `servepin run -- vllm serve …`."""

from __future__ import annotations

from collections.abc import Mapping

from servepin.hooks import Launch, Mend, Report, declared_codes, hookimpl

from .launch.command import engine_arguments


@hookimpl
def servepin_recognize(launch: Launch) -> str | None:
    return None if engine_arguments(launch) is None else "vllm"


@hookimpl
def servepin_check(launch: Launch) -> Report:
    from .launch.check import check

    return check(launch)


@hookimpl
def servepin_mend(launch: Launch) -> Mend | None:
    from .launch.mend import mend

    return mend(launch)


@hookimpl
def servepin_explain() -> Mapping[str, str]:
    return declared_codes(__file__)
