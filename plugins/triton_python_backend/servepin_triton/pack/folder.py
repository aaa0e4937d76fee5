"""Filling a version folder, so that a stock Triton image can serve it with servepin."""

from __future__ import annotations

import shutil
from collections.abc import Mapping
from pathlib import Path

from servepin import ServepinError
from servepin.files import Writes
from servepin.packing import bundle

from .source import is_drop_in

_PACKAGE = Path(__file__).parents[1]
_LOADER_MARK = "# Written by `servepin pack triton`."
# Triton imports 1/model.py as `1.model`, so Python runs 1/__init__.py first.
_LOADER = f"""{_LOADER_MARK} It places the model in this folder; remove it to undo that.
import importlib

from servepin_triton import place_model

place_model(importlib.import_module({{module!r}}, __name__).TritonPythonModel)
"""


def write_version(
    writes: Writes, version: Path, files: Mapping[str, Path], script: str | None
) -> None:
    """Make the folder `version` anew. `script` names the user's own model.py among `files`."""
    draft = writes.folder(version)
    for name, source in files.items():
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, draft / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copyfile(source, draft / name)
    name, entry = _entry_file(draft, script, shown_as=files)
    for package in ("servepin", "servepin_triton"):  # those of an earlier pack
        shutil.rmtree(draft / package, ignore_errors=True)
    bundle(draft, "servepin_triton")
    (draft / name).write_bytes(entry)


def add_to_version(
    writes: Writes, version: Path, files: Mapping[str, Path], script: str | None
) -> None:
    """Add servepin and `files` to a version folder, and leave the model's files untouched."""
    name, entry = _entry_file(version, script, shown_as={})
    additions = writes.scratch(version.parent)
    bundle(additions, "servepin_triton")
    for source in (*sorted(additions.iterdir()), *files.values()):
        if source.is_dir():
            shutil.copytree(source, writes.folder(version / source.name), dirs_exist_ok=True)
        else:
            shutil.copyfile(source, writes.draft(version / source.name))
    writes.file(version / name, entry)  # last, since it is what makes a polling server use the rest


def _entry_file(
    folder: Path, script: str | None, shown_as: Mapping[str, Path]
) -> tuple[str, bytes]:
    """The name and content of the file through which Triton reaches servepin.

    Raises where `folder` has such a file of the user's. `shown_as` gives the original of a copy.
    """
    name = "model.py" if script is None else "__init__.py"
    present = (folder / name).read_bytes() if (folder / name).is_file() else b""
    if script is None and is_drop_in(folder / name):
        return name, present
    if present.strip() and not present.startswith(_LOADER_MARK.encode()):
        own = shown_as.get(name, folder / name)
        raise ServepinError(
            f"{own} is your own file, and servepin would have to replace it.",
            f"Pack {own} itself."
            if script is None
            else "Start the server with `servepin run`, or derive the model from PinnedModel.",
        )
    if script is None:
        return name, _drop_in().read_bytes()
    return name, _LOADER.format(module=f".{script.removesuffix('.py')}").encode()


def _drop_in() -> Path:
    """A wheel has model.py inside the package, and a checkout has it beside the package."""
    inside = _PACKAGE / "model.py"
    return inside if inside.exists() else _PACKAGE.parent / "model.py"
