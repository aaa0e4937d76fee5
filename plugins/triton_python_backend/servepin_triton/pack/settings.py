"""The flags of `servepin pack triton` that go into config.pbtxt, and nothing else of that file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, parse_options, pbtxt

from ..config.backends import stated_backend
from ..config.editing import ConfigEditor
from ..config.model_config import OPTION_PREFIX

TENSOR_SYNTAX = "NAME:TYPE:DIMS"
_TENSOR = re.compile(
    r"(.+):(?:TYPE_)?(BOOL|U?INT(?:8|16|32|64)|FP(?:16|32|64)|STRING)"
    r":((?:-1|[1-9][0-9]{0,9})(?:,(?:-1|[1-9][0-9]{0,9}))*)",
    re.IGNORECASE,
)


class Settings(NamedTuple):
    """The flags as they were given. None and an empty sequence mean that one was not."""

    instances: int | None
    kind: str | None
    host_policy: str | None
    max_batch_size: int | None
    inputs: Sequence[str]
    outputs: Sequence[str]
    options: Sequence[str]


def config_text(file: Path, settings: Settings, name: str) -> str:
    """The text of `file`, which may be absent, for the Python model `name` with these settings."""
    editor = ConfigEditor(file)
    if editor.config.text("name") not in ("", name):
        editor.set(editor.config, "name", pbtxt.quote(name))
    _use_python_backend(editor)
    group = _group_fields(settings)
    if not file.exists():
        group = {"count": "1", "kind": "KIND_CPU", **group}
    if group:
        _set_group(editor, group, file)
    if settings.max_batch_size:
        editor.set(editor.config, "max_batch_size", str(settings.max_batch_size))
        if not any(map(editor.config.named, ("dynamic_batching", "sequence_batching"))):
            editor.add(editor.config, "dynamic_batching {}")
    for side, specs in (("input", settings.inputs), ("output", settings.outputs)):
        for spec in specs:
            _set_tensor(editor, side, spec)
    options = dict(option.partition("=")[::2] for option in settings.options)
    parse_options(options, {})
    for option, value in options.items():
        editor.set_parameter(OPTION_PREFIX + option.strip().lower(), value)
    return editor.result()


def _use_python_backend(editor: ConfigEditor) -> None:
    if stated_backend(editor.config) == "python":
        return
    editor.set(editor.config, "backend", pbtxt.quote("python"))
    editor.remove_field("platform")
    editor.remove_field("runtime")
    if not editor.config.text("default_model_filename").endswith(".py"):
        editor.remove_field("default_model_filename")


def _group_fields(settings: Settings) -> dict[str, str]:
    fields = {
        "count": settings.instances and str(settings.instances),
        "kind": settings.kind and f"KIND_{settings.kind.upper()}",
        "host_policy": settings.host_policy and pbtxt.quote(settings.host_policy),
    }
    return {name: literal for name, literal in fields.items() if literal}


def _set_group(editor: ConfigEditor, fields: dict[str, str], file: Path) -> None:
    groups = editor.config.messages("instance_group")
    if len(groups) > 1:
        raise ServepinError(
            f"{file} has {len(groups)} instance groups, and the flags do not say which is meant.",
            "Edit the file, and leave out --instances, --kind and --host-policy.",
        )
    if not groups:
        inside = " ".join(f"{name}: {literal}" for name, literal in fields.items())
        editor.add(editor.config, f"instance_group [{{ {inside} }}]")
        return
    for name, literal in fields.items():
        editor.set(groups[0], name, literal)
    if fields.get("kind") == "KIND_CPU":  # Triton refuses a CPU group that lists GPUs
        editor.remove_field("gpus", groups[0])


def _set_tensor(editor: ConfigEditor, side: str, spec: str) -> None:
    if not (found := _TENSOR.fullmatch(spec)):
        raise ServepinError(
            f"--{side}-tensor cannot be {spec[:80]!r}.",
            f"Write {TENSOR_SYNTAX}, as in x:FP32:3,224,224. -1 is any size, and with "
            "--max-batch-size the batch dimension is left out.",
        )
    name, data_type, dims = found[1], f"TYPE_{found[2].upper()}", f"dims: [{found[3]}]"
    stated = [tensor for tensor in editor.config.messages(side) if tensor.text("name") == name]
    if stated:
        editor.set(stated[-1], "data_type", data_type)
        editor.replace_field(stated[-1], "dims", dims)
    else:
        fields = f"name: {pbtxt.quote(name)} data_type: {data_type} {dims}"
        editor.add(editor.config, f"{side} {{ {fields} }}")
