"""servepin for TorchServe: subclass `PinnedHandler` in place of `BaseHandler`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .worker.handler import PinnedHandler

__all__ = ["PinnedHandler"]


def __getattr__(name: str) -> object:
    # The handler imports torch, which `check` does not need and `preload` must run ahead of.
    if name != "PinnedHandler":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .worker.handler import PinnedHandler

    return PinnedHandler
