"""Writing the configs, and saying what a replaced file held that the new one does not."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from servepin import Finding, FindingCode
from servepin.files import Writes, read_text

from ..config.config_file import MAX_BYTES, Document, parse_json, render
from ..config.properties import PINNING, STREAMS, THREADS
from ..models.repository import RepositoryModel

_MAX_NAMED = 40
# The generator writes these anew each time, so replacing them drops nothing of the user's.
_PLANNED_KEYS = {"base_path", "target_device", "nireq", THREADS, STREAMS, PINNING}

ENTRIES_DROPPED = FindingCode(
    "ovms-entries-dropped",
    "`-o` replaces the whole file, and the old one had entries or settings that the new one "
    "lacks. A running server unloads the models that are gone. The old file is kept as a backup. "
    "To keep what it held, restore it and run the command again with `--update`.",
)


def write_configs(
    documents: Mapping[Path, Document],
    repository: Sequence[RepositoryModel],
    inputs: Sequence[Path],
    *,
    backup: bool,
) -> tuple[list[Path], list[Finding]]:
    """Write all the files or none. Returns the backups, and findings on what they alone hold."""
    old = {path: _read_json(path) for path in documents}
    model_files = [path for path in documents if _belongs_to_model(path, old[path], repository)]
    with Writes(inputs=[*inputs, *model_files]) as writes:
        for path, document in documents.items():
            writes.file(path, render(document), backup=backup and _has_content(path))
    findings = []
    for path, kept in writes.backups.items():
        if dropped := list(_dropped(_as_config(old[path]), documents[path])):
            named = ", ".join(dropped[:_MAX_NAMED]) + ", ..." * (len(dropped) > _MAX_NAMED)
            fix = f"To keep them, copy {kept} back and run this again with --update."
            findings.append(ENTRIES_DROPPED.warning(f"{path} no longer has {named}.", fix))
    return list(writes.backups.values()), findings


def _has_content(path: Path) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) > 0


def _belongs_to_model(path: Path, content: object, repository: Sequence[RepositoryModel]) -> bool:
    """Whether `path` is a model's file that only the server reads, such as an LLM's config.json."""
    is_other_json = bool(content) and not _as_config(content)
    if (
        not _has_content(path)
        or _as_config(content)
        or (path.suffix == ".json" and not is_other_json)
    ):
        return False
    # An export without version folders is served by its file, and the rest lies beside that.
    folders = {model.path if model.path.is_dir() else model.path.parent for model in repository}
    return any(folder.resolve() in path.resolve().parents for folder in folders)


def _read_json(path: Path) -> object:
    try:
        return parse_json(read_text(path, limit=MAX_BYTES)) if _has_content(path) else None
    except ValueError:
        return None


def _as_config(content: object) -> Document:
    """`content` if it is meant as an OVMS config, valid or not, and else an empty one."""
    return content if isinstance(content, dict) and "model_config_list" in content else {}


def _dropped(old: Document, new: Document) -> Iterator[str]:
    entries = _entries(new)
    for name, config in _entries(old).items():
        if name not in entries:
            yield f"the entry {name!r}"
        else:
            gone = _keys(config) - _keys(entries[name]) - _PLANNED_KEYS
            yield from (f"{key} of {name!r}" for key in sorted(gone))
    lists = ("model_config_list", "mediapipe_config_list")
    yield from (key for key, value in old.items() if value and key not in (*new, *lists))


def _entries(document: Document) -> dict[str, Document]:
    lists = [document.get(key) for key in ("model_config_list", "mediapipe_config_list")]
    items = [item for each in lists if isinstance(each, list) for item in each]
    configs = [item.get("config", item) for item in items if isinstance(item, dict)]
    return {str(config.get("name")): config for config in configs if isinstance(config, dict)}


def _keys(config: Document) -> set[str]:
    passed = config.get("plugin_config")
    return {*config, *(passed if isinstance(passed, dict) else ())} - {"plugin_config"}
