"""OpenVINO models that follow a worker's plan. They lend, and cannot borrow."""

from .._runtimes.models.openvino.opening import compile_model

__all__ = ["compile_model"]
