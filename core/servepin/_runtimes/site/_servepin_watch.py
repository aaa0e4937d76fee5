"""The hook of `servepin run`: waits for a runtime's import, and only then imports servepin.

It runs in every Python process of the command, so it loads nothing that Python has not loaded.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec

FIRST_PID = os.getpid()

_HOME = [folder for folder in os.environ.get("SERVEPIN_HOME", "").split(os.pathsep) if folder]
_DECLARED = [item.split("=") for item in os.environ.get("SERVEPIN_RUNTIMES", "").split(",") if item]


def _built_in_names() -> "set[str]":
    """The import names of the built-in runtimes, which are the names of their files."""
    runtimes = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    return {
        file.removesuffix(".py")
        for folder in ("models", "side_pools", "servers")
        for file in os.listdir(os.path.join(runtimes, folder))
        if not file.startswith(("_", "."))
    }


def _find_at_home(name: str) -> "ModuleSpec | None":
    from importlib.machinery import PathFinder

    return PathFinder.find_spec(name, _HOME)


class _FirstFinder:
    """Notices the import of a runtime, and supplies the copy of servepin that started the command.

    An archive may bundle another release, and a process must have only one.
    """

    def __init__(self) -> None:
        self._awaited = _built_in_names() | {item[0] for item in _DECLARED}
        self._ours = {"servepin", *(item[-1].split(":")[0].split(".")[0] for item in _DECLARED)}

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        if name in self._ours:
            return _find_at_home(name)
        if name not in self._awaited:
            return None
        self._awaited.discard(name)
        try:
            from servepin._runtimes.table import watch_runtimes
        except Exception as error:
            print(f"servepin: {name} is left as it is: {error!r}", file=sys.stderr)
            return None
        watch_runtimes(name)
        # That has put a finder of servepin's ahead of this one, so go through them all again.
        finders = (finder for finder in list(sys.meta_path) if hasattr(finder, "find_spec"))
        specs = (finder.find_spec(name, path, target) for finder in finders)  # type: ignore[arg-type]
        return next((spec for spec in specs if spec is not None), None)


class _LastFinder:
    """Supplies threadpoolctl to an environment that lacks it."""

    def find_spec(self, name: str, path: object, target: object = None) -> "ModuleSpec | None":
        return _find_at_home(name) if name == "threadpoolctl" else None


sys.meta_path[:] = [_FirstFinder(), *sys.meta_path, _LastFinder()]
