"""Copying servepin into a model's archive or folder, for a server that has none installed."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.metadata
import importlib.util
import shutil
import sys
from pathlib import Path

__all__ = ["bundle", "run_next_sitecustomize"]

# What only the `servepin` command uses. It needs click, rich or pluggy, which a server lacks.
_CORE_COMMAND_CODE = {
    "__main__.py", "_bench", "_cli", "_launch", "_observe", "console.py", "hooks.py",
}  # fmt: skip
_PLUGIN_COMMAND_CODE = {"launch", "pack", "plugin.py"}


def bundle(folder: Path, *packages: str) -> None:
    """Put servepin, threadpoolctl and `packages` in `folder`, to be imported from there.

    Code for the command line is left out. In a package whose name starts with `servepin_`, that
    is `plugin.py` and the folders `launch` and `pack`.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("servepin", "threadpoolctl", *packages):
        source = Path(str(importlib.import_module(name).__file__))
        if source.name == "__init__.py":
            _copy_package(source.parent, folder / name)
        else:
            shutil.copyfile(source, folder / source.name)
    for file in importlib.metadata.files("threadpoolctl") or ():
        if file.name == "LICENSE":
            (folder / "threadpoolctl.LICENSE").write_bytes(file.read_binary())


def _copy_package(source: Path, copy: Path) -> None:
    left_out = _CORE_COMMAND_CODE if copy.name == "servepin" else set()
    if copy.name.startswith("servepin_"):
        left_out = _PLUGIN_COMMAND_CODE

    def unwanted(folder: str, names: list[str]) -> set[str]:
        return {"__pycache__", "py.typed", *(left_out if Path(folder) == source else ())}

    shutil.copytree(source, copy, ignore=unwanted, dirs_exist_ok=True)


def run_next_sitecustomize(ours: str) -> None:
    """Python runs only the first sitecustomize on its path: run the one that file `ours` hides."""
    folder = Path(ours).resolve().parent
    others = [entry for entry in sys.path if Path(entry).resolve() != folder]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        sys.modules["sitecustomize"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
