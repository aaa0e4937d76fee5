"""What a `target_device` means."""

from __future__ import annotations

import re
from typing import NamedTuple

_ONE = r"CPU|(?:GPU|NPU)(?:\.[0-9]{1,4}){0,2}"
_LISTED = re.compile(rf"(-?)({_ONE})(?:\(([0-9]{{1,6}})\))?")
_MODES = ("AUTO", "MULTI", "HETERO", "BATCH")


class Target(NamedTuple):
    """A parsed `target_device`.

    `mode` is AUTO, MULTI, HETERO or BATCH, or empty for a plain device. `excluded` holds the GPU
    of `AUTO:-GPU`, and `batch` the 4 of `BATCH:GPU(4)`.
    """

    mode: str
    devices: tuple[str, ...]
    excluded: tuple[str, ...] = ()
    batch: int = 1


def parse_target(text: str) -> Target | None:
    """The parsed device, or None for a name that OpenVINO refuses.

    >>> parse_target("MULTI:GPU.1(2),CPU"), parse_target("cpu")
    (Target(mode='MULTI', devices=('GPU.1', 'CPU'), excluded=(), batch=1), None)
    """
    if re.fullmatch(_ONE, text):
        return Target("", (text,))
    if text == "AUTO":
        return Target("AUTO", ())
    mode, _, rest = text.partition(":")
    listed = [found for part in rest.split(",") if (found := _LISTED.fullmatch(part))]
    if mode not in _MODES or len(listed) != rest.count(",") + 1:
        return None
    excluded = tuple(found[2] for found in listed if found[1])
    if excluded and mode != "AUTO":
        return None
    devices = tuple(dict.fromkeys(found[2] for found in listed if not found[1]))
    return Target(mode, devices, excluded, int(listed[0][3] or 1) if mode == "BATCH" else 1)


def kind(device: str) -> str:
    """A device without its number: `GPU` for `GPU.1`."""
    return device.partition(".")[0]


def canonical(device: str) -> str:
    """The one name for a device, since `GPU` and `GPU.0` are the same card."""
    return kind(device) if device == f"{kind(device)}.0" else device


def device_advice(text: str) -> str:
    tidy = "".join(text.split()).upper().replace("CPU.0", "CPU")
    if parse_target(tidy):
        return f"Write {tidy}: names are in capitals and take no spaces."
    return "Use CPU, GPU, GPU.1, NPU, AUTO, or a list such as HETERO:GPU,CPU."
