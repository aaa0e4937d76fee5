"""The GPUs that TorchServe counts, and whether its workers can compute on them."""

from __future__ import annotations

import re
import shutil
from pathlib import Path
from typing import NamedTuple

from servepin import FindingCode
from servepin.hooks import Launch, Report

from .settings import Settings

VISIBLE_DEVICES = FindingCode(
    "torchserve-visible-devices",
    "TorchServe takes `CUDA_VISIBLE_DEVICES` for a list of whole numbers, and counts them without "
    "looking for the GPUs. It exits on a UUID or a space, and counts `-1` as one GPU, which makes "
    "one worker the default for each model.",
)


class Gpus(NamedTuple):
    """`counted` sets the default worker count. Models compute on a GPU only if one is `usable`."""

    counted: int
    usable: bool


def read_gpus(launch: Launch, settings: Settings, report: Report) -> Gpus:
    counted = present = _present(launch)
    listed = launch.env.get("CUDA_VISIBLE_DEVICES")
    if listed:
        numbers = listed.rstrip(",").split(",")
        counted = len(numbers)
        if not all(re.fullmatch(r"[+-]?\d{1,9}", number) for number in numbers):
            message = f"TorchServe would exit on CUDA_VISIBLE_DEVICES={listed[:80]!r}."
            fix = "List GPUs by number, as in CUDA_VISIBLE_DEVICES=0,1, or unset the variable."
            report.findings.append(VISIBLE_DEVICES.error(message, fix))
    if (limit := settings.number("number_of_gpu")) is not None:
        # The frontend applies its variables after it has compared the setting with what it found.
        unchecked = settings.reads_variables and "TS_NUMBER_OF_GPU" in launch.env
        counted = max(0, limit if unchecked else min(counted, limit))
    hidden = listed is not None and (not listed or listed.startswith("-"))
    return Gpus(counted, bool(counted and present) and not hidden)


def _present(launch: Launch) -> int:
    """How many GPUs nvidia-smi would list. sysfs shows all of the host's, in a container too."""
    on_host = len(launch.machine.gpus)
    if launch.live:
        has_tool = shutil.which("nvidia-smi", path=launch.env.get("PATH"))
        return len(list(Path("/dev").glob("nvidia[0-9]*"))) if has_tool else 0
    given = launch.env.get("NVIDIA_VISIBLE_DEVICES", "all").strip()
    if given in ("", "none", "void"):
        return 0
    return on_host if given == "all" else min(on_host, len(given.split(",")))
