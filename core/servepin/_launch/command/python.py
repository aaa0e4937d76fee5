"""Commands that start a Python interpreter, and the packages installed for one."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

_PYTHON = re.compile(r"(python|pypy)[0-9.]*t?")
_HEAD_BYTES = 512


class PythonCommand(NamedTuple):
    """`target` is the module's name or the script's path; empty for `-c` or standard input.

    `switches` are the interpreter's own one-letter flags. The target's arguments start at `rest`.
    """

    target: str
    switches: str
    rest: int


def is_python(word: str) -> bool:
    return bool(_PYTHON.fullmatch(os.path.basename(word)))


def read_python_command(words: Sequence[str]) -> PythonCommand:
    """Read a command whose first word is an interpreter.

    >>> read_python_command(["python", "-X", "dev", "-Im", "http.server", "80"])
    PythonCommand(target='http.server', switches='I', rest=5)
    """
    switches, at = "", 1
    while at < len(words) and words[at].startswith("-") and words[at] != "-":
        word, at = words[at], at + 1
        if word == "--":
            break
        if word.startswith("--"):
            at += word == "--check-hash-based-pycs"
            continue
        letters, option, value = (*re.split("([cmWX])", word[1:], maxsplit=1), "", "")[:3]
        switches += letters
        if option and not value:
            value, at = "".join(words[at : at + 1]), at + 1
        if option in ("c", "m"):
            return PythonCommand(value if option == "m" else "", switches, min(at, len(words)))
    script = "".join(words[at : at + 1])
    return PythonCommand("" if script == "-" else script, switches, min(at + 1, len(words)))


def find_executable(word: str, env: Mapping[str, str], cwd: Path) -> Path | None:
    """The file that execvp would start."""
    try:
        name = str(cwd / word) if "/" in word else word
        found = shutil.which(name, path=env.get("PATH", os.defpath))
    except (OSError, ValueError):
        return None
    return Path(found) if found else None


def interpreter_line(executable: Path | None) -> list[str] | None:
    """The words after a script's `#!`, or None if the file is no script."""
    try:
        with open(executable or "", "rb") as file:
            head = file.read(_HEAD_BYTES)
    except OSError:
        return None
    return os.fsdecode(head[2:].split(b"\n")[0]).split() if head.startswith(b"#!") else None


def installed_version(
    distribution: str, executable: Path | None, env: Mapping[str, str], cwd: Path
) -> str | None:
    """The distribution's version where `executable`, a Python or a Python script, would find it.

    Where the program is not installed, only PYTHONPATH can tell.
    """
    python = executable
    if executable and not is_python(executable.name):
        named = next(filter(is_python, interpreter_line(executable) or ()), None)
        # pip starts a script through sh where the interpreter's path is long or has spaces.
        python = find_executable(named or str(executable.with_name("python")), env, cwd)
    folders = [cwd / entry for entry in env.get("PYTHONPATH", "").split(os.pathsep) if entry]
    search = [str(folder) for folder in (*folders, *(_site_folders(python, env) if python else ()))]
    found = metadata.distributions(name=distribution, path=search)
    return next((each.version for each in found if each.read_text("METADATA")), None)


def _site_folders(python: Path, env: Mapping[str, str]) -> list[Path]:
    """The folders of installed packages, found without starting the interpreter."""
    prefix, real = python.parent.parent, python.resolve()
    prefixes, version = [prefix], "python3*"
    if not (prefix / "pyvenv.cfg").exists():
        base = real.parent.parent
        prefixes = [Path(env.get("HOME", "/"), ".local"), base / "local", base]
        version = real.name if "." in real.name else version
    patterns = (f"lib*/{version}/*-packages", "lib/python3/dist-packages")
    return [folder for each in prefixes for pattern in patterns for folder in each.glob(pattern)]
