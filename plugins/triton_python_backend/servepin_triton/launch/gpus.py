"""How many GPUs a server would see, which decides the kind of a group that states none."""

from __future__ import annotations

import itertools
from pathlib import Path

from servepin.hooks import Launch

_DEVICES = Path("/dev")
# WSL and Jetson boards give CUDA a GPU that is no NVIDIA device on the PCI bus.
_OTHER_GPU_DEVICES = ("dxg", "nvgpu", "nvhost-gpu")


def usable_gpus(launch: Launch) -> int:
    """On this machine the device files tell, since sysfs shows a container all the host's GPUs."""
    if launch.live:
        present = len(list(_DEVICES.glob("nvidia[0-9]*")))
        present = present or int(any((_DEVICES / name).exists() for name in _OTHER_GPU_DEVICES))
    else:
        withheld = launch.env.get("NVIDIA_VISIBLE_DEVICES") in ("", "none", "void")
        present = 0 if withheld else len(launch.machine.gpus)
    if "CUDA_VISIBLE_DEVICES" not in launch.env:
        return present
    # CUDA reads the list up to its first invalid entry.
    entries = (entry.strip() for entry in launch.env["CUDA_VISIBLE_DEVICES"].split(","))
    valid = itertools.takewhile(lambda e: e.isdecimal() or e.startswith(("GPU-", "MIG-")), entries)
    return min(present, len(list(valid)))
