"""A TorchServe command: its flags, its interpreter and the release that it would start."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from itertools import takewhile
from pathlib import Path

from servepin import find_flags
from servepin.hooks import Launch

ASSUMED_VERSION = "0.12.0"
_FRONTEND_CLASS = "org.pytorch.serve.ModelServer"
# The script's flags, as far as argparse lets each be cut short, and then the Java frontend's.
CONFIG = ("--t[s-config]", "-f", "--ts-config-file")
MODEL_STORE = ("--model-[store]", "-s")
MODELS = ("--models", "-m")
NO_SNAPSHOTS = ("--no[-config-snapshots]", "--nc[s]", "-ncs")
_STARTS_NOTHING = ("--sto[p]", "--v[ersion]", "-v", "--h[elp]", "-h")
_OTHERS = (
    "--sta[rt]",
    "--c[pp-log-config]",
    "--di[sable-token-auth]",
    "--dt",
    "--e[nable-model-api]",
    "--f[oreground]",
    "--l[og-config]",
    "--pl[ugins-path]",
    "--pp[ath]",
    "--python",
    "--w[orkflow-store]",
)
_USER_CHANGERS = ("gosu", "su-exec", "setpriv")


def is_torchserve(launch: Launch) -> bool:
    return launch.program in ("torchserve", "ts.model_server") or starts_java_directly(launch)


def starts_java_directly(launch: Launch) -> bool:
    return _FRONTEND_CLASS in launch.arguments


def _arguments(launch: Launch) -> tuple[str, ...]:
    """The server's own arguments, without the JVM's."""
    words = tuple(launch.arguments)
    return words[words.index(_FRONTEND_CLASS) + 1 :] if _FRONTEND_CLASS in words else words


def flag(launch: Launch, names: tuple[str, ...]) -> str | None:
    found = find_flags(_arguments(launch), *names)
    return found[-1].value if found else None


def has_flag(launch: Launch, names: tuple[str, ...]) -> bool:
    return bool(find_flags(_arguments(launch), *names))


def starts_server(launch: Launch) -> bool:
    return not has_flag(launch, _STARTS_NOTHING)


def unknown_flags(launch: Launch) -> list[str]:
    words = _arguments(launch)
    known = (*CONFIG, *MODEL_STORE, *MODELS, *NO_SNAPSHOTS, *_OTHERS)
    places = {found.start for found in find_flags(words, *known)}
    return [word for place, word in enumerate(words) if word[:1] == "-" and place not in places]


def settings_in_flags(launch: Launch) -> dict[str, str]:
    """The keys of config.properties that the command's flags set."""
    words, settings = _arguments(launch), {}
    if store := flag(launch, MODEL_STORE):
        settings["model_store"] = store
    for found in find_flags(words, *MODELS):
        more = takewhile(lambda word: not word.startswith("-"), words[found.stop :])
        settings["load_models"] = ",".join([found.value or "", *more])
    return settings


def changes_user(launch: Launch) -> bool:
    """Whether the server would run as another user, who could not read a private file of ours."""
    return any(launcher.name in _USER_CHANGERS for launcher in launch.launchers)


def reads_utf8(launch: Launch) -> bool:
    """Whether Python opens files as UTF-8, as it does unless the locale names another encoding."""
    locale = next(filter(None, map(launch.env.get, ("LC_ALL", "LC_CTYPE", "LANG"))), "")
    return not re.search(r"\.(?!utf-?8)", locale, re.IGNORECASE)


def interpreter(launch: Launch) -> Path:
    """The Python that the server, and so its workers, would run."""
    program = launch.executable
    if program and program.name.startswith("python"):
        return Path(os.path.abspath(program))
    with contextlib.suppress(OSError), open(program or "", "rb") as script:
        shebang = Path(os.fsdecode(script.readline(4096)).strip().removeprefix("#!"))
        if shebang.is_absolute() and shebang.name.startswith("python"):
            return shebang
    return Path(sys.executable)
