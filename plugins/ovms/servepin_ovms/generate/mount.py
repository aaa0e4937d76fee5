"""Translating paths between this machine and the container in which the server runs."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ..config.paths import Paths


class Mount(NamedTuple):
    """The repository is `here`, and the server sees it `there`, or else at the same path."""

    here: Path
    there: PurePosixPath | None = None

    def served(self, path: Path) -> str:
        """The path by which the server reaches `path`."""
        if self.there and path.is_relative_to(self.here):
            return str(self.there / path.relative_to(self.here))
        return str(path)

    def local(self, path: str) -> Path:
        """The place here of an absolute path of the server's."""
        if self.there and PurePosixPath(path).is_relative_to(self.there):
            return self.here / PurePosixPath(path).relative_to(self.there)
        return Path(path)

    def paths(self, config_folder: Path) -> Paths:
        return Paths(config_folder, find_absolute=self.local)
