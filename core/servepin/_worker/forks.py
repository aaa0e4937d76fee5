"""Everything that servepin does around a fork. No other module calls `os.register_at_fork`."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._base.log import debug

Handler = Callable[[], object]

_before: list[Handler] = []
_in_parent: list[Handler] = []
_in_child: list[Handler] = []


def on_fork(
    *,
    before: Handler | None = None,
    in_parent: Handler | None = None,
    in_child: Handler | None = None,
) -> None:
    """Add handlers, as `os.register_at_fork` does. One that fails does not stop the others.

    Those for `before` run newest first, and the others oldest first. So in a child, the worker
    has forgotten its parent before any runtime's handler runs.
    """
    if not (_before or _in_parent or _in_child) and hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lambda: _run(_before[::-1]),
            after_in_parent=lambda: _run(_in_parent),
            after_in_child=lambda: _run(_in_child),
        )
    for handlers, handler in ((_before, before), (_in_parent, in_parent), (_in_child, in_child)):
        if handler is not None:
            handlers.append(handler)


def _run(handlers: list[Handler]) -> None:
    for handler in list(handlers):
        try:
            handler()
        except Exception as error:  # Python would print it, and skip the remaining handlers
            debug("a fork handler failed", error=error)
