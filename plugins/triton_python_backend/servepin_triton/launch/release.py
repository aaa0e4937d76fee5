"""The release of Triton that a command starts."""

from __future__ import annotations

import contextlib
import re

from servepin import ServepinError
from servepin.files import read_text
from servepin.hooks import Launch, Report

# The checks follow Triton's source from 2.51 (image 24.10) to 2.76 (image 26.12).
_OLDEST_KNOWN, _NEWEST_KNOWN = (2, 51), (2, 76)
_ASSUMED = "2.51.0"


def server_release(launch: Launch, report: Report) -> tuple[int, ...]:
    """The major and minor version to go by. The report is told whether it was read or assumed."""
    version = report.server_version(launch, "Triton", found=_installed(launch), assumed=_ASSUMED)
    release = tuple(int(number) for number in re.findall(r"[0-9]{1,6}", version)[:2])
    if not _OLDEST_KNOWN <= release <= _NEWEST_KNOWN:
        report.unchecked.append(f"what differs in Triton {version}: the checks know 2.51 to 2.76")
    return release


def _installed(launch: Launch) -> str | None:
    """A build leaves a TRITON_VERSION file above its bin/, and an image also sets a variable."""
    if launch.executable is not None:
        with contextlib.suppress(ServepinError):
            file = launch.executable.resolve().parent.parent / "TRITON_VERSION"
            return read_text(file, limit=100).strip() or None
    return launch.env.get("TRITON_SERVER_VERSION") or None
