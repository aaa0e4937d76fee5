"""The released source, from git history, for showing that this one still works beside it."""

import io
import os
import subprocess
import tarfile
from pathlib import Path

COMMIT = "10d34b0"
_ROOT = Path(__file__).resolve().parents[1]


class NoHistory(Exception):
    """This is not a git checkout that has the released commit."""


def unpack_release(folder):
    """Unpack the release into `folder`, and return the PYTHONPATH that imports it from there."""
    archive = subprocess.run(
        ["git", "archive", COMMIT, "core", "plugins"], cwd=_ROOT, capture_output=True
    )
    if archive.returncode:
        raise NoHistory(f"needs commit {COMMIT} in git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return os.pathsep.join(map(str, [folder / "core", *sorted((folder / "plugins").iterdir())]))
