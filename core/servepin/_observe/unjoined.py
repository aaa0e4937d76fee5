"""Explain why a process that was started under `servepin run` is not a worker."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from .._base.options import disabled
from .._launch.command.python import read_python_command
from .runtimes import loaded_runtimes

_HOOK_MARK = "SERVEPIN_HOME"  # set together with the hook, and kept if PYTHONPATH is replaced
_PYTHON = re.compile(r"(?:lib)?(?:python|pypy)(?:(\d)\.(\d+))?[\d.]*[a-z]?(\.so.*)?$")
_OLDEST_PYTHON = (3, 9)


class Reason(NamedTuple):
    """Why a process has not joined, as a clause that starts with "it", and what would help."""

    cause: str
    fix: str


def is_hooked(environ: Mapping[str, str]) -> bool:
    """Whether `servepin run` gave this process, or an ancestor of it, the Python hook."""
    return _HOOK_MARK in environ


def python_version(executable: str, libraries: Collection[str]) -> tuple[int, ...] | None:
    """The version of the Python in a process: empty if it has no number, None if there is none."""
    paths = [executable, *(path for path in libraries if "libpython" in path)]
    found = [match for path in paths if (match := _PYTHON.match(os.path.basename(path)))]
    versions = [(int(match[1]), int(match[2])) if match[1] else () for match in found]
    return max(versions, default=None)


def reason_for(
    command: Sequence[str],
    environ: Mapping[str, str],
    libraries: Collection[str],
    python: tuple[int, ...] | None,
    *,
    computing: bool,
) -> Reason:
    """The reason for a hooked process. `computing` says whether it has just used a CPU."""
    if kept_out := _hook_kept_out(command, environ, python):
        return kept_out
    models = [each.title for each in loaded_runtimes(libraries) if each.kind == "model"]
    if not models:
        return Reason(
            "it has loaded no runtime that servepin knows",
            "If it runs a model, call servepin.join() in it before the model loads.",
        )
    loaded = f"it has loaded {' and '.join(models)}"
    if not computing:
        return Reason(f"{loaded}, but has not run a model yet", "Send it a request.")
    ledger = environ.get("SERVEPIN_DIR", "").strip()
    if os.path.isabs(ledger) and not os.path.isdir(ledger):
        return Reason(
            f"{loaded}, but its ledger {ledger} does not exist",
            "Set SERVEPIN_DIR to a folder that the server's user can create and write.",
        )
    return Reason(
        f"{loaded}, but computes outside the calls that servepin marks, or cannot use the ledger",
        "Look for servepin's warning in its log. If there is none, call servepin.join() in it.",
    )


def _hook_kept_out(
    command: Sequence[str], environ: Mapping[str, str], python: tuple[int, ...] | None
) -> Reason | None:
    if disabled(environ):
        return Reason("it has SERVEPIN_DISABLE set", "Unset SERVEPIN_DISABLE.")
    if python is None:
        return Reason(
            "it is a native program that a script or a Python process started",
            "Put `servepin run --` directly in front of that program's own command.",
        )
    if python and python < _OLDEST_PYTHON:
        return Reason(f"it runs Python {python[0]}.{python[1]}", "Use Python 3.9 or later.")
    if not any(map(_is_hook_folder, environ.get("PYTHONPATH", "").split(os.pathsep))):
        return Reason(
            "it was started with a PYTHONPATH that replaced servepin's",
            'Extend the variable where it is set, as in PYTHONPATH="$PYTHONPATH:/app".',
        )
    is_interpreter = command and _PYTHON.match(os.path.basename(command[0]))
    switches = read_python_command(command).switches if is_interpreter else ""
    if flags := " ".join(f"-{letter}" for letter in "IES" if letter in switches):
        return Reason(f"it runs Python with {flags}, which ignores the hook", f"Remove {flags}.")
    return None


def _is_hook_folder(path: str) -> bool:
    return "/servepin/" in path and path.endswith("/site")
