"""ONNX Runtime, whose sessions have a fixed width and are built again for another."""

from __future__ import annotations

from typing import Any

from ...base import Runtime


class OnnxRuntime(Runtime):
    """Under `servepin run`, every InferenceSession behaves as the drop-in does."""

    module = "onnxruntime"
    title = "ONNX Runtime"
    mapped_files = ("onnxruntime_pybind11_state", "libonnxruntime")
    thread_setting = "intra_op_num_threads={threads}"
    pins_threads = "helpers"

    def mark_requests(self, module: Any) -> None:
        from .methods import install

        install(module.InferenceSession, None)  # on the class, so that a library's subclass follows
