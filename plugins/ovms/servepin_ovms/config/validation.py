"""Validating JSON against schema.json, with each fault in plain words."""

from __future__ import annotations

import functools
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

MAX_FAULTS = 20
Definition = Literal["config_file", "mapping_file", "nested_plugin_config"]
_TYPES = {
    "array": "a list",
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "object": "an object",
    "string": "a string",
}


def faults(document: object, definition: Definition = "config_file") -> list[str]:
    """Why the server would refuse `document`, each reason with its place.

    >>> faults({"model_config_list": [{"config": {"name": "m", "nireq": "4"}}]})
    ['model_config_list[0].config.nireq is "4", but must be a whole number']
    """
    errors = itertools.islice(_validator(definition).iter_errors(document), MAX_FAULTS)
    described = (fault for error in errors for fault in _describe(error))
    return list(dict.fromkeys(itertools.islice(described, MAX_FAULTS)))


@functools.cache
def _validator(definition: Definition) -> Any:
    import jsonschema  # here, since every command loads this plugin and few need it

    schema = json.loads(Path(__file__).with_name("schema.json").read_bytes())
    return jsonschema.Draft4Validator({**schema["definitions"][definition], **schema})


def _describe(error: Any) -> Iterator[str]:
    """jsonschema's own messages quote whole objects, and do not say where they are."""
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)
    place = "".join(steps).lstrip(".") or "the top level"
    if error.validator == "required":
        missing = [key for key in error.validator_value if key not in error.instance]
        yield from (f"{place} lacks {key!r}" for key in missing)
    elif error.validator == "additionalProperties":
        unknown = [key for key in error.instance if key not in error.schema["properties"]]
        yield from (f"{place} has the unknown key {key!r}" for key in unknown)
    else:
        yield f"{place} is {json.dumps(error.instance)[:40]}, but must be {_wanted(error)}"


def _wanted(error: Any) -> str:
    keyword, rule = error.validator, error.validator_value
    if keyword == "type":
        return " or ".join(_TYPES[name] for name in ([rule] if isinstance(rule, str) else rule))
    if keyword == "enum":
        return " or ".join(map(json.dumps, rule))
    if keyword in ("minimum", "maximum"):
        return f"at {'least' if keyword == 'minimum' else 'most'} {rule}"
    if keyword in ("minProperties", "maxProperties"):
        return "an object with one key"
    return str(error.schema["description"])
