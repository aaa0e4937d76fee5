"""Reading config.json as the server reads it, and rendering one."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from servepin import Finding, FindingCode, ServepinError
from servepin.files import encode_text, read_text

from . import releases
from .releases import Availability, Release
from .validation import faults

MAX_BYTES = 16 << 20
MAX_DEPTH = 64
Document = dict[str, Any]
_STATEFUL_KEYS = (
    "stateful", "idle_sequence_cleanup", "low_latency_transformation", "max_sequence_number",
)  # fmt: skip
PREPROCESSING_KEYS = ("layout", "mean", "scale", "color_format", "precision")
# The keys of schema.json that only some releases accept.
_KEY_AVAILABILITY = {
    **dict.fromkeys(_STATEFUL_KEYS, Availability(removed=releases.STATEFUL_REMOVED)),
    **dict.fromkeys(PREPROCESSING_KEYS[1:], Availability(releases.PREPROCESSING_KEYS_ADDED)),
    "disable_input_count_validation": Availability(releases.INPUT_COUNT_PER_MODEL),
    "group_name": Availability(releases.IDLE_UNLOADING),
    "idle_unload_timeout_seconds": Availability(releases.IDLE_UNLOADING),
    "pipeline_config_list": Availability(removed=releases.PIPELINES_REMOVED),
    "custom_node_library_config_list": Availability(removed=releases.PIPELINES_REMOVED),
}

CONFIG_INVALID = FindingCode(
    "ovms-config-invalid",
    "The config is not JSON, or has a key or a type that the server's schema forbids. The "
    "server then stops at start-up, or ignores the change while it runs. Correct the place that "
    "the message names.",
)
CONFIG_ENCODING = FindingCode(
    "ovms-config-encoding",
    "A config or a graph is in UTF-16 or starts with a byte order mark, as Windows editors and "
    "PowerShell write it. The server's parsers refuse that. Save the file as plain UTF-8.",
)


def parse_json(text: str) -> Any:
    """Parse JSON as the server's RapidJSON does. Raises ValueError.

    The first of two equal keys wins, and NaN is not a number.
    """

    def first_wins(pairs: list[tuple[str, Any]]) -> Document:
        result: Document = {}
        for key, value in pairs:
            result.setdefault(key, value)
        return result

    def finite(number: str) -> float:
        if not math.isfinite(float(number)):
            raise ValueError(f"{number} is not a number")
        return float(number)

    try:
        value = json.loads(
            text, object_pairs_hook=first_wins, parse_constant=finite, parse_float=finite
        )
    except RecursionError:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels") from None
    _limit_depth(value)
    render(value)  # fails on half of a surrogate pair, which RapidJSON refuses too
    return value


def _limit_depth(value: object) -> None:
    level = [value]
    for _ in range(MAX_DEPTH):
        inner = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, (dict, list))
        )
        level = [item for items in inner for item in items]
    if level:
        raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")


def read_config(path: Path, release: Release) -> tuple[Document | None, list[Finding]]:
    """The document, or None and the reasons where the server would refuse its content."""
    try:
        document = parse_json(read_text(path, limit=MAX_BYTES))
    except ServepinError:
        raise
    except ValueError as error:
        fix = "Correct that place. JSON has no comments and no trailing commas."
        return None, [CONFIG_INVALID.error(f"{path} is not JSON: {error}.", fix)]
    findings = check_structure(document, str(path), release)
    return None if findings else document, findings


def check_structure(document: Any, source: str, release: Release) -> list[Finding]:
    """The faults for which `release` refuses a whole config. `source` names it in messages."""
    fix = "Correct or remove it: the server refuses the whole file."
    if not release.has(releases.SINGLE_KEY_ENTRY):
        document = _drop_ignored_keys(document)
    found = faults(document) or list(_faults_in_release(document, release))
    return [CONFIG_INVALID.error(f"In {source}, {fault}.", fix) for fault in found]


def list_entries(document: Document) -> list[Document]:
    """The settings of each model and each graph in a valid `document`."""
    models = [entry["config"] for entry in document["model_config_list"]]
    return [*models, *document.get("mediapipe_config_list", ())]


def _drop_ignored_keys(document: Any) -> Any:
    """A copy of `document` without the keys beside "config", which OVMS 2023.3 ignores."""
    if not isinstance(document, dict):
        return document
    return document | {
        key: [
            {"config": item["config"]} if isinstance(item, dict) and "config" in item else item
            for item in document[key]
        ]
        for key in ("model_config_list", "custom_loader_config_list")
        if isinstance(document.get(key), list)
    }


def _faults_in_release(document: Document, release: Release) -> Iterator[str]:
    for entry in document["model_config_list"]:
        config = entry["config"]
        if "base_path" not in config and not release.has(releases.BASE_PATH_OPTIONAL):
            yield f"{config['name']!r} lacks 'base_path', which {release} requires"
    entries = [(repr(config["name"]), config) for config in list_entries(document)]
    for owner, keys in [("the top level", document), *entries]:
        for key in filter(_KEY_AVAILABILITY.__contains__, keys):
            if rejection := _KEY_AVAILABILITY[key].describe_rejection(release):
                yield f"{owner} has the key {key!r}, {rejection}"


def check_encoding(path: Path) -> list[Finding]:
    """We read files with a byte order mark and in UTF-16, but the server does not."""
    if not path.is_file():
        return []
    with path.open("rb") as file:
        encoding = json.detect_encoding(file.read(4))
    if encoding == "utf-8":
        return []
    cause = (
        "starts with a byte order mark" if encoding == "utf-8-sig" else f"is in {encoding.upper()}"
    )
    message = f"{path} {cause}, which the server's parser refuses."
    return [CONFIG_ENCODING.error(message, "Save it as UTF-8 without a byte order mark.")]


def render(document: object) -> bytes:
    """Equal documents give equal bytes, since the server reloads when the bytes change."""
    return encode_text(json.dumps(document, indent=2, ensure_ascii=False) + "\n")
