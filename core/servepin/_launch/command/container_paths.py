"""`--container-path`: where to find, on this machine, the files that a server will see."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..._base.findings import ServepinError


class ContainerPath(NamedTuple):
    """The server sees the folder `local` as `inside`. None leaves the folder to the plugin."""

    inside: PurePosixPath
    local: Path | None = None


def parse_container_path(text: str) -> ContainerPath:
    """Read `PATH`, `LOCAL=PATH` or, as for `docker run -v`, `LOCAL:PATH`."""
    local, _, inside = text.rpartition("=" if "=/" in text else ":")
    if not inside.startswith("/") or ".." in inside.split("/"):
        raise ServepinError(
            f"--container-path {text} does not end in a plain absolute path.",
            "Give the folder here and its mount point, such as ./models=/models.",
        )
    local = os.path.expanduser(local)
    if local and not os.path.exists(local):
        cause = f"--container-path names {local}, which does not exist."
        raise ServepinError(cause, "Write the folder on this machine first: LOCAL=PATH.")
    return ContainerPath(PurePosixPath(inside), Path(os.path.abspath(local)) if local else None)


def to_local(path: Path, mounts: Sequence[ContainerPath], default_folder: Path) -> Path:
    """The deepest mount that holds `path` decides. A path outside them all stays as it is."""
    for inside, local in sorted(mounts, key=lambda mount: -len(mount.inside.parts)):
        if path.is_relative_to(inside):
            return (local or default_folder) / path.relative_to(inside)
    return path
