"""Wrapping another library's functions. In a release that differs, they stay as they are."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ..._base.imports import when_imported
from ..._base.interruptions import is_programs_own
from ..._worker.joining import process_reporter


@contextlib.contextmanager
def relying_on(library: str, interface: str) -> Iterator[None]:
    """Skip the rest of the block, with one warning, if the interface is missing or has changed.

    An exception from one of the program's signal handlers passes through.
    """
    try:
        yield
    except Exception as error:
        if is_programs_own(error):
            raise
        process_reporter().interface_changed(library, interface, error)


def patch_on_import(library: str, module: str, patch: Callable[[Any], None]) -> None:
    """Call `patch` with one of the library's modules, now or when the program imports it."""

    def guarded(loaded: Any) -> None:
        with relying_on(library, module):
            patch(loaded)

    when_imported(module, guarded)


def run_before(library: str, owner: Any, name: str, action: Callable[..., None]) -> None:
    """Call `action` ahead of each call of the function `owner.name`, with the same arguments."""
    plain = getattr(owner, name)

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        with relying_on(library, name):
            action(*args, **kwargs)
        return plain(*args, **kwargs)

    setattr(owner, name, call)


def for_each_subclass(library: str, base: Any, action: Callable[[Any], None]) -> None:
    """Call `action` with `base` and with each class that derives from it, now or later."""
    own = vars(base).get("__init_subclass__")

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        (own.__get__(None, cls) if own else super(base, cls).__init_subclass__)(**kwargs)
        with relying_on(library, base.__name__):
            action(cls)

    classes = [base]
    for cls in classes:
        action(cls)
        classes.extend(cls.__subclasses__())
    base.__init_subclass__ = classmethod(init_subclass)
