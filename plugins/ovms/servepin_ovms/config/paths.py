"""Finding on this machine the paths that a config names."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

REMOTE_PREFIXES = ("s3://", "gs://", "az://", "azfs://")


class Paths(NamedTuple):
    """The context of the paths in one file.

    `base` is the file's folder on this machine, and `typed_base` that folder as the server was
    given it. `find_absolute` translates a path in the server's container to one here.
    """

    base: Path
    typed_base: str = ""
    find_absolute: Callable[[str], Path] = Path

    def local(self, path: str) -> Path:
        return self.find_absolute(path) if path.startswith("/") else self.base / path

    def joined(self, path: str) -> str:
        """`path` as the server joins it, which leaves each `..` in place."""
        return (
            path if path.startswith(REMOTE_PREFIXES) else str(PurePosixPath(self.typed_base, path))
        )

    def inside(self, folder: str) -> Paths:
        """The context of a file in `folder`."""
        return self._replace(base=self.local(folder), typed_base=self.joined(folder))
