"""Decide whether a launch is for vLLM's CPU backend, by the questions that vLLM itself asks."""

from __future__ import annotations

import os
from typing import NamedTuple

from servepin.hooks import Launch

from ..config.release import Release

_AMD_GPU_DRIVER = "/dev/kfd"  # the machine's reader finds only NVIDIA's cards


class Device(NamedTuple):
    """Whether the CPU backend would run, and why we think so. `guessed` marks weak evidence."""

    is_cpu: bool
    reason: str
    guessed: bool = False


def device_of(launch: Launch, installed: str | None, release: Release) -> Device:
    """`installed` is the version of the command's vLLM, whose suffix names the build."""
    target = launch.env.get("VLLM_TARGET_DEVICE", "").lower()
    if installed and "cpu" in installed:
        return Device(True, f"vLLM {installed} is a CPU build")
    if target == "cpu" and (release.obeys_target_device or not installed):
        return Device(True, "VLLM_TARGET_DEVICE is cpu")
    if installed:
        return Device(False, f"vLLM {installed} is not a CPU build")
    if target:
        return Device(False, f"VLLM_TARGET_DEVICE is {target[:20]}")
    if not _has_visible_gpu(launch):
        return Device(True, "no GPU is visible")
    for_cpu = any(name.startswith("VLLM_CPU_") for name in launch.env)
    if for_cpu and "CUDA_VISIBLE_DEVICES" not in launch.env:
        return Device(True, "a VLLM_CPU_ variable is set", guessed=True)
    return Device(False, "a GPU is visible, and VLLM_TARGET_DEVICE is not cpu")


def _has_visible_gpu(launch: Launch) -> bool:
    hidden = launch.env.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    hidden |= launch.env.get("NVIDIA_VISIBLE_DEVICES") in ("void", "none")
    nvidia = bool(launch.machine.gpus) and not hidden
    return nvidia or (launch.live and os.path.exists(_AMD_GPU_DRIVER))
