"""Writing a command for a shell, a Dockerfile or a pod, and reading its `env` prefix back."""

from __future__ import annotations

import itertools
import json
import os
import shlex
from collections.abc import Callable

from .model import Mend


def split_env(command: tuple[str, ...]) -> tuple[dict[str, str], tuple[str, ...]]:
    """The variables of a leading `env A=B`, and the command that it would start."""
    pairs = list(itertools.takewhile(lambda word: "=" in word[1:] and word[0] != "-", command[1:]))
    rest = command[1 + len(pairs) :]
    if os.path.basename(command[0]) != "env" or not rest or rest[0].startswith("-"):
        return {}, command
    return {name: value for name, _, value in (pair.partition("=") for pair in pairs)}, rest


def _words(mend: Mend) -> list[str]:
    settings = [f"{name}={value}" for name, value in mend.env.items()]
    return ["env", *settings, *mend.command] if settings else list(mend.command)


def _pod(mend: Mend) -> str:
    """The fields of a container. Kubernetes expands $(NAME), and reads $$ as $."""
    settings = [{"name": name, "value": value} for name, value in mend.env.items()]
    return f"command: {_yaml(mend.command)}\nenv: {_yaml(settings)}".replace("$", "$$")


def _yaml(value: object) -> str:
    """JSON is YAML, once the characters that YAML forbids or takes for line ends are escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(char if char.isprintable() else f"\\U{ord(char):08x}" for char in text)


FORMATS: dict[str, Callable[[Mend], str]] = {
    "shell": lambda mend: shlex.join(_words(mend)),
    "dockerfile": lambda mend: f"CMD {json.dumps(_words(mend))}",
    "pod": _pod,
}
