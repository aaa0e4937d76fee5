"""Changing a config.pbtxt, while its comments and all other settings stay as they are."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path

from servepin import pbtxt

from .model_config import read_config


def write_parameter(key: str, value: object) -> str:
    """One entry of `parameters`, as it can be pasted into config.pbtxt."""
    text = pbtxt.quote(str(value))
    return f"parameters {{ key: {pbtxt.quote(key)} value {{ string_value: {text} }} }}"


class ConfigEditor(pbtxt.Edits):
    """Edits to one file, which need not exist yet. `config` is the file as it was read."""

    def __init__(self, file: Path) -> None:
        text, self.config = read_config(file)
        super().__init__(text)

    def set_parameter(self, key: str, value: object) -> None:
        entries = [each for each in self.config.messages("parameters") if each.text("key") == key]
        literal = pbtxt.quote(str(value))
        if not entries:
            self.add(self.config, write_parameter(key, value))
        elif entries[-1].messages("value"):
            self.set(entries[-1].message("value"), "string_value", literal)
        else:
            self.add(entries[-1], f"value {{ string_value: {literal} }}")

    def remove_parameters(self, is_unwanted: Callable[[str], bool]) -> None:
        for entry in self.config.named("parameters"):
            if isinstance(entry.value, pbtxt.Message) and is_unwanted(entry.value.text("key")):
                self.remove(entry)

    def remove_field(self, name: str, message: pbtxt.Message | None = None) -> None:
        """Remove a field of `message`, or of the file, with the brackets if it is a list."""
        for entry in (message or self.config).named(name):
            self.remove(entry._replace(items=None))

    def replace_field(self, message: pbtxt.Message, name: str, field: str) -> None:
        """Put `field`, such as `dims: [1, 2]`, in place of all values of a repeated field."""
        entries = message.named(name)
        if not entries:
            self.add(message, field)
            return
        for entry in entries:
            if entry.field_span != entries[0].field_span:
                self.remove(entry._replace(items=None))
        self.replace(entries[0]._replace(span=entries[0].field_span), field)
