"""The `vllm.general_plugins` entry point, which vLLM calls in each of its processes."""

from .worker.surplus_warning import register

__all__ = ["register"]
