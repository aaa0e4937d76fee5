"""mapping_config.json, which gives a model's inputs the names that configs and clients use."""

from __future__ import annotations

from pathlib import Path

from servepin import Finding, FindingCode, ServepinError, read_text

from .config_file import MAX_BYTES, check_encoding, parse_json
from .validation import faults

FILE_NAME = "mapping_config.json"

MAPPING_IGNORED = FindingCode(
    "ovms-mapping-ignored",
    "The server cannot parse the `mapping_config.json` beside a model, and loads the model "
    "without it. Inputs keep their own names, so a `shape` or a request that uses the new names "
    "fails. Correct the file.",
)


def read_mapping(folder: Path) -> tuple[dict[str, str], list[Finding]]:
    """The new name of each renamed input of the model in `folder`."""
    path = folder / FILE_NAME
    if not path.is_file():
        return {}, []
    fix = 'Write it as {"inputs": {"own name": "new name"}, "outputs": {}}.'
    try:
        document = parse_json(read_text(path, limit=MAX_BYTES))
    except ServepinError:
        raise
    except ValueError as error:
        cause = f"{path} is not JSON: {error}."
    else:
        if found := faults(document, "mapping_file"):
            cause = f"In {path}, {found[0]}."
        elif encoding := check_encoding(path):
            cause, fix = encoding[0].message, encoding[0].fix
        else:
            return {own: new for own, new in document.get("inputs", {}).items() if new}, []
    return {}, [MAPPING_IGNORED.error(f"{cause} The model loads without the new names.", fix)]
