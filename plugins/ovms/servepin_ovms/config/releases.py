"""Which OVMS release is checked against, and the releases in which its rules changed."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError, read_text

Version = tuple[int, int]

ASSUMED = "2026.5"
OLDEST_KNOWN, NEWEST_KNOWN = (2023, 3), (2026, 5)

SINGLE_KEY_ENTRY = (2024, 0)  # an item of model_config_list has no key beside "config"
BASE_PATH_OPTIONAL = (2025, 1)
PORT_REQUIRED = (2025, 1)
GRAPH_FOLDER_FLAG = (2025, 1)  # --model_path may name a graph's folder
SOURCE_MODEL_FLAG = (2025, 2)
CACHE_GROWS_BY_DEFAULT = (2025, 4)
PLUGIN_CONFIG_WITH_GRAPH = (2025, 4)  # --plugin_config no longer stops a graph's server
PREPROCESSING_FLAGS_ADDED = (2026, 0)
TASK_WITH_MODEL_PATH = (2026, 2)
READS_CONTAINER_LIMITS = (2026, 2)
OPEN_FILES_LIMIT_WORKERS = (2026, 2)
INFERS_TASK = (2026, 3)
PREFERS_GPU = (2026, 3)  # for a model without a device
SINGLE_FILE_BASE_PATH = (2026, 3)
STATEFUL_REMOVED = (2026, 3)
IDLE_UNLOADING = (2026, 4)
PREPROCESSING_KEYS_ADDED = (2026, 5)
PIPELINES_REMOVED = (2026, 5)
INPUT_COUNT_PER_MODEL = (2026, 5)  # --disable_input_count_validation becomes a model flag
CONFIG_EXCLUDES_ALL_MODEL_FLAGS = (2026, 5)
TEMPLATE_MODE_RENAMED = (2026, 5)


class Release(NamedTuple):
    """A release of OVMS. `certain` is false where it is only assumed."""

    version: Version
    certain: bool

    @classmethod
    def parse(cls, text: str | None) -> Release:
        """The release that `text` names, or the assumed one without it.

        >>> Release.parse("2025.4.1.7bc56cf8"), Release.parse(None).certain
        (Release(version=(2025, 4), certain=True), False)
        """
        found = re.match(r"v?(20[0-9]{2})\.([0-9]{1,2})(?![0-9])", (text or ASSUMED).strip())
        if not found:
            raise ServepinError(f"{text!r} is not a version of OVMS.", f"Write it as {ASSUMED}.")
        return cls((int(found[1]), int(found[2])), bool(text))

    def has(self, change: Version) -> bool:
        return self.version >= change

    def surely_has(self, change: Version) -> bool:
        return self.certain and self.has(change)

    def __str__(self) -> str:
        return f"OVMS {self.version[0]}.{self.version[1]}"


class Availability(NamedTuple):
    """The releases that accept a key or a flag: from `added`, up to but excluding `removed`."""

    added: Version | None = None
    removed: Version | None = None

    def describe_rejection(self, release: Release) -> str | None:
        """A clause that says why `release` rejects the key or flag, or None if it accepts it."""
        if self.added and not release.has(self.added):
            return f"which needs {Release(self.added, certain=True)} or later"
        if self.removed and release.has(self.removed):
            hint = "" if release.certain else " (for an older server, pass --server-version)"
            return f"which {Release(self.removed, certain=True)} removed{hint}"
        return None


def installed_version(executable: Path | None) -> str | None:
    """The version in metadata.json, which OVMS's images and packages put beside their bin/."""
    if executable is None:
        return None
    try:
        metadata = json.loads(read_text(executable.resolve().parent.parent / "metadata.json"))
        version = str(metadata["PROJECT_VERSION"])
        return version if Release.parse(version).certain else None
    except (ValueError, LookupError, TypeError, RecursionError):
        return None
