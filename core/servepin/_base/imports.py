"""Running code around the import of a module, so that a library is touched only once it is used."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

Action = Callable[[ModuleType], None]


def when_imported(name: str, action: Action, *, before: Action | None = None) -> None:
    """Call `action` with the module: now if it is loaded, or else on the thread that loads it.

    In that case `before` is called with it too, while it is still empty. A module that is in the
    middle of its import counts as loaded only if servepin was not watching it already.
    """
    if sys.modules.get(name) is not None and name not in _finder.loading:
        action(sys.modules[name])
        return
    _finder.waiting.setdefault(name, []).append((before, action))
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


class _Finder:
    """An import finder that lets the others find a module, and then wraps its loader."""

    def __init__(self) -> None:
        self.waiting: dict[str, list[tuple[Action | None, Action]]] = {}
        self.loading: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module") and not isinstance(spec.loader, _Loader):
                    spec.loader = _Loader(spec)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    """Stands in for a module's loader until the module is executed."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._real: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        name = self._spec.name
        self._spec.loader = module.__loader__ = self._real
        _finder.loading.add(name)
        try:
            for before, _ in _finder.waiting.get(name, ()):
                if before is not None:
                    before(module)
            self._real.exec_module(module)
        finally:
            _finder.loading.discard(name)
        for _, action in _finder.waiting.pop(name, ()):
            action(sys.modules.get(name) or module)  # a package may have replaced itself


_finder = _Finder()
