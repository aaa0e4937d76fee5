"""The YAML file of `--config`, turned into the arguments that vLLM makes of it."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from pathlib import Path

from servepin import Finding, FindingCode
from servepin.files import load_yaml, read_text

Locate = Callable[[str], Path]  # where a path from the command is on this machine

CONFIG_REFUSED = FindingCode(
    "vllm-config-refused",
    "servepin could read this file, but vLLM would not. A `--config` file must be a YAML mapping "
    "in UTF-8, named `.yaml` or `.yml`. A model's `config.json` must be UTF-8 without a byte "
    "order mark.",
)
MAX_BYTES = 256 << 10
_EXAMPLE = "Write one long flag a line, such as `tensor-parallel-size: 2`."


def read_config(path: Path) -> tuple[list[str], list[Finding]]:
    """The file's arguments, and the reasons for which vLLM would refuse it."""
    settings = load_yaml(read_text(path, limit=MAX_BYTES), str(path), fix=_EXAMPLE, extra="vllm")
    refusals = []
    if not path.name.endswith((".yaml", ".yml")):
        rename = shlex.join(["mv", str(path), str(path.with_suffix(".yaml"))])
        refusals.append(("its name does not end in .yaml or .yml", f"Run `{rename}`."))
    if not _is_utf8(path):
        refusals.append(("it is not UTF-8", "Save it again as UTF-8."))
    if not isinstance(settings, dict) or not all(isinstance(key, str) for key in settings):
        refusals.append(("it holds no mapping of flag names to values", _EXAMPLE))
        settings = {}
    arguments = [word for key, value in settings.items() for word in _arguments(key, value)]
    return arguments, [
        CONFIG_REFUSED.error(f"vLLM would refuse {path}: {why}.", fix) for why, fix in refusals
    ]


def _arguments(key: str, value: object) -> list[str]:
    if value is False or value == []:
        return []
    items = [] if value is True else value if isinstance(value, list) else [value]
    return [f"--{key}", *map(str, items)]


def _is_utf8(path: Path) -> bool:
    """Whether vLLM, which opens the file as UTF-8, could read it."""
    try:
        return not path.is_file() or "\0" not in path.read_text(encoding="utf-8")
    except UnicodeDecodeError:
        return False
