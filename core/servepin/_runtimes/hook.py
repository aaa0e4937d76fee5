"""The environment that puts servepin's hook into every Python process of a command."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path

from .table import VARIABLE, installed_runtimes

SITE_FOLDER = Path(__file__).resolve().parent / "site"


def python_hook(env: Mapping[str, str]) -> dict[str, str]:
    """The variables to set, on top of `env`, so that a command's Python processes are placed.

    They may belong to another environment, in which servepin is not installed.
    """
    path = env.get("PYTHONPATH", "")
    others = [entry for entry in path.split(os.pathsep) if path and entry != str(SITE_FOLDER)]
    declared = installed_runtimes()
    packages = ["threadpoolctl", *(value.split(":")[0].split(".")[0] for value in declared)]
    folders = [SITE_FOLDER.parents[2], *filter(None, map(_folder_that_holds, packages))]
    variables = {
        "PYTHONPATH": os.pathsep.join([str(SITE_FOLDER), *others]),
        "SERVEPIN_HOME": os.pathsep.join(map(str, dict.fromkeys(folders))),
    }
    if declared:
        variables[VARIABLE] = ",".join(f"{name}={value}" for value, name in declared.items())
    return variables


def _folder_that_holds(package: str) -> Path | None:
    spec = find_spec(package)
    if spec is None or not spec.origin:
        return None
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
