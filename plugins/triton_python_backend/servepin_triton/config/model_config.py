"""The parts of a model's config.pbtxt that bear on placement."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, pbtxt
from servepin.files import read_text

OPTION_PREFIX = "servepin_"
_KIND_OF_NUMBER = {1: "KIND_GPU", 2: "KIND_CPU", 3: "KIND_MODEL"}


class InstanceGroup(NamedTuple):
    """An entry of `instance_group`. `kind` is AUTO, CPU, GPU or MODEL; 0 `instances` is unset."""

    name: str
    kind: str = "AUTO"
    instances: int = 0
    host_policy: str = ""
    gpus: tuple[str, ...] = ()
    passive: bool = False

    def policy_name(self, device: str) -> str:
        """The host policy of an instance on `device`: the one named, or else its kind's."""
        default = f"gpu_{device}" if self.kind == "GPU" else self.kind.lower()
        return self.host_policy or default


def config_file(folder: Path, config_name: str = "") -> Path:
    """The file that Triton reads for a model, given the value of --model-config-name."""
    chosen = folder / "configs" / f"{config_name}.pbtxt"
    return chosen if config_name and chosen.is_file() else folder / "config.pbtxt"


def read_config(file: Path) -> tuple[str, pbtxt.Message]:
    """The file's text, with its own line ends, and its fields. A missing file is an empty one."""
    text = read_text(file, limit=pbtxt.MAX_BYTES, keep_line_ends=True) if file.is_file() else ""
    if "\n" not in text:  # a comment would run on to the end of a file whose lines end in CR
        text = text.replace("\r", "\n")
    try:
        return text, pbtxt.parse(text)
    except ServepinError as error:
        raise ServepinError(f"{file}, {error.cause}", "Correct the file.") from None


def groups_of(config: pbtxt.Message, model: str) -> list[InstanceGroup]:
    """The model's instance groups, under the names that Triton gives them."""
    groups = [
        InstanceGroup(
            entry.text("name") or f"{model}_{position}",
            _KIND_OF_NUMBER.get(entry.number("kind"), entry.text("kind"))[len("KIND_") :] or "AUTO",
            max(0, entry.number("count")),
            entry.text("host_policy"),
            tuple(entry.texts("gpus")),
            entry.text("passive") in ("true", "True", "t", "1"),
        )
        for position, entry in enumerate(config.messages("instance_group"))
    ]
    return groups or [InstanceGroup(model)]


def parameters_of(config: pbtxt.Message) -> dict[str, str]:
    entries = config.messages("parameters")
    return {entry.text("key"): entry.message("value").text("string_value") for entry in entries}


def option_name(key: str) -> str | None:
    """The servepin option that a parameter's key stands for, if it does.

    >>> option_name("Servepin_Cores"), option_name("NUM_STREAMS")
    ('cores', None)
    """
    key = key.strip().lower()
    return key.removeprefix(OPTION_PREFIX) if key.startswith(OPTION_PREFIX) else None


def options_in(parameters: Mapping[str, str]) -> dict[str, str]:
    """servepin's options among a model's parameters, without their prefix."""
    named = ((option_name(key), value) for key, value in parameters.items())
    return {name: value for name, value in named if name is not None}
