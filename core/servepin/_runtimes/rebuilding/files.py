"""Noticing that a model's files have changed since it was loaded."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .model import CannotRebuild


def _stamp(path: str) -> tuple[int, int, int] | None:
    """A value that changes with the file, or None if there is no such file."""
    if "\0" in path:
        return None
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ino


class FileStamps:
    """Some files as they are now. `size` is their sum. May raise OSError."""

    def __init__(self, paths: Sequence[str]) -> None:
        self.paths = paths
        self._stamps = list(map(_stamp, paths))
        self.size = sum(stamp[0] for stamp in self._stamps if stamp)

    def verify(self) -> None:
        """Raise CannotRebuild if one differs: a new file must not slip into a running model."""
        for path, stamp in zip(self.paths, self._stamps):
            if _stamp(path) != stamp:
                raise CannotRebuild(f"{path} was changed or removed after it was loaded")
