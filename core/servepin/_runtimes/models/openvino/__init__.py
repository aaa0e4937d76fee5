"""OpenVINO, whose compiled models have a fixed width and are compiled again for another."""

from __future__ import annotations

from typing import Any

from ...base import Runtime


class OpenVino(Runtime):
    """Under `servepin run`, a model that may use the CPU is compiled for the worker's share."""

    module = "openvino"
    title = "OpenVINO"
    mapped_files = ("libopenvino",)
    thread_setting = "INFERENCE_NUM_THREADS={threads} with ENABLE_CPU_PINNING=NO"
    pins_threads = "all"

    def mark_requests(self, module: Any) -> None:
        from .wrapping import wrap_openvino

        wrap_openvino(module)
