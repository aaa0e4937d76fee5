"""The one table of runtimes, and when each one's methods are called.

The table is the file names in `models/`, `side_pools/` and `servers/`, plus the runtimes of other
packages. `servepin run` hands those on in a variable, since the command's own environment may
not have the packages installed, and reading entry points would slow every worker's start.
"""

from __future__ import annotations

import functools
import importlib
import os
import sys
from collections.abc import Callable
from typing import Any

from .._base.imports import when_imported
from .._base.log import debug
from .._base.options import disabled
from .._worker.base import Worker
from .._worker.joining import current_worker
from .base import Runtime

ENTRY_POINT_GROUP = "servepin.runtimes"
VARIABLE = "SERVEPIN_RUNTIMES"
_FOLDERS = ("models", "side_pools", "servers")


class _Row:
    """One runtime in this process. `load` imports its class, and not the library."""

    def __init__(self, module_name: str, load: Callable[[], type[Runtime]]) -> None:
        self.module_name, self.load = module_name, load
        self._module: Any = None
        self._is_watched = self._is_sized = self._is_model = False

    @functools.cached_property
    def _runtime(self) -> Runtime:
        runtime = self.load()()
        self._is_model = runtime.kind == "model"
        return runtime

    def watch(self) -> None:
        """Wait for the library's import, or act on it now if it has been imported."""
        if not self._is_watched:
            self._is_watched = True
            when_imported(self.module_name, self._imported, before=self._importing)
        self._size()

    def is_imported_model(self) -> bool:
        return self._module is not None and self._is_model

    def _importing(self, _: object) -> None:
        self._attempt("preparing for", lambda: self._runtime.before_import())

    def _imported(self, module: Any) -> None:
        self._module = module
        self._size()
        if "_servepin_watch" in sys.modules:  # only the hook of `servepin run` imports it
            self._attempt("wrapping", lambda: self._runtime.mark_requests(module))

    def _size(self) -> None:
        worker = current_worker()
        if worker is not None and self._module is not None and not self._is_sized:
            self._is_sized = True
            self._attempt("sizing", lambda: self._runtime.size(self._module, worker))

    def _attempt(self, doing: str, action: Callable[[], None]) -> None:
        debug("%s %s", doing, self.module_name)
        try:
            action()
        except Exception as error:
            (current_worker() or Worker("")).failed(f"{doing} {self.module_name}", error)


def _built_in_class(folder: str, name: str) -> type[Runtime]:
    module = importlib.import_module(f"{__package__}.{folder}.{name}")
    classes = (value for value in vars(module).values() if isinstance(value, type))
    return next(c for c in classes if issubclass(c, Runtime) and getattr(c, "module", "") == name)


def _named_class(reference: str) -> type[Runtime]:
    module, _, name = reference.partition(":")
    found: type[Runtime] = functools.reduce(
        getattr, name.split("."), importlib.import_module(module)
    )  # type: ignore[assignment]
    return found


@functools.cache
def _rows() -> dict[str, _Row]:
    """By where the class is. `site/_servepin_watch.py` reads the same names without this module."""
    rows = {}
    for folder in _FOLDERS:
        for file in sorted(os.listdir(os.path.join(os.path.dirname(__file__), folder))):
            if not file.startswith(("_", ".")):
                name = file.removesuffix(".py")
                rows[name] = _Row(name, functools.partial(_built_in_class, folder, name))
    for item in filter(None, os.environ.get(VARIABLE, "").split(",")):
        name, _, reference = item.partition("=")
        rows[reference] = _Row(name, functools.partial(_named_class, reference))
    return rows


def watch_runtimes(module_name: str | None = None) -> None:
    """Size, and under `servepin run` wrap, the runtimes of that import name, or all of them."""
    if not disabled(os.environ):
        for row in list(_rows().values()):
            if module_name in (None, row.module_name):
                row.watch()


def has_model_runtime() -> bool:
    """Whether the program has imported a runtime that marks its own requests."""
    return any(row.is_imported_model() for row in _rows().values())


def register(runtime: type[Runtime]) -> type[Runtime]:
    """Add a runtime to this process's table. It can be used as a class decorator."""
    reference = f"{runtime.__module__}:{runtime.__qualname__}"
    _rows().setdefault(reference, _Row(runtime.module, lambda: runtime))
    watch_runtimes(runtime.module)
    return runtime


def installed_runtimes() -> dict[str, str]:
    """The import name that each runtime of an installed package waits for, by its entry point."""
    from importlib import metadata

    points = (point for dist in metadata.distributions() for point in dist.entry_points)
    return {p.value.replace(" ", ""): p.name for p in points if p.group == ENTRY_POINT_GROUP}


def known_runtimes() -> list[type[Runtime]]:
    """Every runtime: built in, installed or registered. No library is imported for this."""
    loaders = {key: row.load for key, row in _rows().items()}
    for reference in installed_runtimes():
        loaders.setdefault(reference, functools.partial(_named_class, reference))
    known = []
    for key, load in loaders.items():
        try:
            known.append(load())
        except Exception as error:
            debug("the runtime %s cannot be loaded", key, error=error)
    return known
