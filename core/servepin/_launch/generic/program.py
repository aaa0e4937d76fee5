"""Whether a command's program is native, or can load servepin's Python hook."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from ..command.python import interpreter_line, is_python, read_python_command
from ..model import Launch

_SHELL = r"(ba|da|a|z|k|fi)?sh"
# Programs that are known to run Python or scripts, even where they are not installed.
_RUNS_SCRIPTS = re.compile(
    rf"{_SHELL}|make|uvx?|uwsgi|pixi|(micro)?mamba|conda|poetry|pipenv"
    r"|gunicorn|uvicorn|hypercorn|granian|fastapi|flask|celery|torchrun|.*\.(py|pyz|sh)"
)
_ISOLATING_SWITCHES = "IES"


class Program(NamedTuple):
    """`isolated_by` is a flag of Python's that keeps the hook out, if the command has one."""

    name: str
    is_native: bool
    isolated_by: str = ""


def program_of(launch: Launch) -> Program:
    name = os.path.basename(launch.command[0])
    if is_python(name):
        return _interpreted(name, launch.command)
    if (interpreter := interpreter_line(launch.executable)) is not None:
        return _interpreted(name, interpreter)
    in_python_environment = any(each.switches_environment for each in launch.launchers)
    return Program(name, is_native=not (in_python_environment or _RUNS_SCRIPTS.fullmatch(name)))


def is_shell(name: str) -> bool:
    return bool(re.fullmatch(rf"{_SHELL}|.*\.sh", name))


def _interpreted(name: str, words: Sequence[str]) -> Program:
    """`words` start an interpreter, which need not be Python."""
    start = next((at for at, word in enumerate(words) if is_python(word)), len(words))
    for switch in read_python_command(words[start:]).switches:
        if switch in _ISOLATING_SWITCHES:
            return Program(name, is_native=True, isolated_by=f"-{switch}")
    return Program(name, is_native=False)
