"""The flags that can be given for all models or for one: `--device GPU`, `--device bert=GPU`."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from servepin import ServepinError, parse_options

from ..config.config_file import parse_json
from ..config.devices import device_advice, parse_target
from ..config.shapes import parse_shape, parse_size


def _device(text: str) -> str:
    if not parse_target(text):
        raise ServepinError(f"{text!r} is not an OpenVINO device.", device_advice(text))
    return text


def _hint(text: str) -> str:
    return {
        "latency": "LATENCY",
        "throughput": "THROUGHPUT",
        "cumulative": "CUMULATIVE_THROUGHPUT",
    }[text.lower()]


def _json_object(text: str) -> dict[str, Any]:
    if not isinstance(value := parse_json(text), dict):
        raise ValueError(text)
    return value


def _shape(text: str) -> object:
    shape = _json_object(text) if text.startswith("{") else text
    for each in shape.values() if isinstance(shape, dict) else [shape]:
        if each != "auto":
            parse_shape(str(each))
    return shape


def _batch_size(text: str) -> object:
    if text != "auto" and parse_size(text)[1] == 0:
        raise ValueError(text)
    return int(text) if text.isdigit() else text


def _versions(text: str) -> dict[str, Any]:
    if text == "all":
        return {"all": {}}
    if latest := re.fullmatch(r"latest(?::([1-9][0-9]{0,8}))?", text):
        return {"latest": {"num_versions": int(latest[1] or 1)}}
    numbers = sorted({int(number) for number in text.split(",")})
    if numbers[0] < 1:
        raise ValueError(text)
    return {"specific": {"versions": numbers}}


_READERS: dict[str, tuple[Callable[[str], Any], str]] = {
    "device": (_device, ""),
    "weight": (lambda text: parse_options({"weight": text}, {}).weight, ""),
    "hint": (_hint, "latency, throughput or cumulative"),
    "shape": (_shape, '(1,3,224,224), (1,1:512), auto or {"input": "(1,128)"}'),
    "batch_size": (_batch_size, "a size such as 4, a range such as 1:8, -1 or auto"),
    "versions": (_versions, "all, latest, latest:2 or a list such as 1,3"),
    "plugin_config": (_json_object, 'a JSON object such as {"INFERENCE_PRECISION_HINT": "f32"}'),
}


class Settings:
    """The parsed flags of each model. `flags` has their values as typed, and the last one wins."""

    def __init__(self, flags: Mapping[str, Sequence[str]]) -> None:
        self._values: dict[str | None, dict[str, Any]] = {}
        for flag, texts in flags.items():
            read, accepted = _READERS[flag]
            for text in texts:
                named = re.fullmatch(r"(?!\{)(.+?)=(\{.*|[^=]*)", text, re.DOTALL)
                model, value = (named[1], named[2]) if named else (None, text)
                try:
                    self._values.setdefault(model, {})[flag] = read(value.strip())
                except ServepinError:
                    raise
                except (ValueError, KeyError):
                    cause = f"--{flag.replace('_', '-')} cannot be {value[:60]!r}."
                    raise ServepinError(cause, f"Give {accepted}.") from None

    def of(self, model: str, *, general: bool = True) -> dict[str, Any]:
        """A model's own settings, over those for all models where `general`."""
        return (self._values.get(None, {}) if general else {}) | self._values.get(model, {})

    def require_known(self, models: Collection[str]) -> None:
        for model in self._values:
            if model is not None and model not in models:
                names = ", ".join(sorted(models)[:20])
                raise ServepinError(f"No model is named {model!r}.", f"Use one of: {names}.")
