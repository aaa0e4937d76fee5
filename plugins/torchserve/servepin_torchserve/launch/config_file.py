"""Which config file TorchServe reads: the named one, its newest snapshot, or the default."""

from __future__ import annotations

import os
import re
from pathlib import Path

from servepin import FindingCode, ServepinError
from servepin.hooks import Launch, Report

from . import command

SNAPSHOT_RESTORED = FindingCode(
    "torchserve-snapshot-restored",
    "TorchServe saves its settings and models in logs/config. Started without `--ts-config` or "
    "`--ncs`, it restores the newest of those files, and ignores both `--models` and "
    "./config.properties.",
)
SNAPSHOT_FOLDER = FindingCode(
    "torchserve-snapshot-folder",
    "TorchServe orders the files in logs/config by the time in their names. When it has several "
    "to compare and one has no such name, it exits with a NullPointerException.",
)


def find_config_file(launch: Launch, report: Report) -> tuple[Path | None, bool]:
    """The file, if there is one, and whether the command or TS_CONFIG_FILE names it."""
    named = launch.env.get("TS_CONFIG_FILE", command.flag(launch, command.CONFIG))
    if named is not None:
        path = launch.local_path(named)
        if os.path.isfile(path):
            return path, True
        if not named or command.starts_java_directly(launch):
            return None, False
        raise ServepinError(
            f"TorchServe's config {path} is not a file.",
            "Check the path. For a path in a container, give --container-path.",
        )
    default = launch.local_path("config.properties")
    has_default = os.path.isfile(default)
    snapshot = (
        None if command.has_flag(launch, command.NO_SNAPSHOTS) else _newest_snapshot(launch, report)
    )
    if snapshot is None:
        return (default if has_default else None), False
    ignored = ["--models"] * command.has_flag(launch, command.MODELS) + [default.name] * has_default
    if ignored:
        message = f"TorchServe would restore {snapshot}, and ignore {' and '.join(ignored)}."
        report.findings.append(SNAPSHOT_RESTORED.warning(message, "Add --ncs to start afresh."))
    return snapshot, False


def _newest_snapshot(launch: Launch, report: Report) -> Path | None:
    folder = launch.local_path(launch.env.get("LOG_LOCATION", "logs")) / "config"
    try:
        files = sorted(path for path in folder.iterdir() if not os.path.isdir(path))
    except OSError:
        return None
    strangers = [path for path in files if not re.match("[0-9]{15}", path.name)]
    if strangers and len(files) > 1:
        message = f"TorchServe would exit, since {strangers[0]} is not named like a snapshot."
        report.findings.append(SNAPSHOT_FOLDER.error(message, "Move it away, or add --ncs."))
        files = [path for path in files if path not in strangers]
    # TorchServe too goes on without a snapshot when it cannot open the newest.
    return files[-1] if files and os.path.isfile(files[-1]) else None
