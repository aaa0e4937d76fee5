"""Hugging Face transformers: a whole `generate()` is one request, and not one for each token."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from ..base import Runtime
from ..common.model_calls import gpu_of_device, model_call
from ..common.patching import for_each_subclass, patch_on_import

_TITLE = "transformers"


class Transformers(Runtime):
    module = "transformers"
    title = _TITLE

    def mark_requests(self, module: Any) -> None:
        def mark_models(generation: Any) -> None:
            for_each_subclass(_TITLE, generation.GenerationMixin, _mark_generate)

        patch_on_import(_TITLE, "transformers.generation.utils", mark_models)


def _mark_generate(cls: Any) -> None:
    """Some models, such as Whisper, have a `generate` that calls the common one many times."""
    plain = vars(cls).get("generate")
    if inspect.isfunction(plain) and cls.__module__.startswith("transformers."):
        cls.generate = _unless_compiling(plain, model_call(_TITLE, plain, _gpu_of))


def _unless_compiling(plain: Callable[..., Any], marked: Callable[..., Any]) -> Callable[..., Any]:
    compiler = getattr(sys.modules.get("torch"), "compiler", None)
    is_compiling = getattr(compiler, "is_compiling", bool)

    @functools.wraps(plain)
    def generate(*args: Any, **kwargs: Any) -> Any:
        return (plain if is_compiling() else marked)(*args, **kwargs)

    return generate


def _gpu_of(model: Any) -> str | None:
    return gpu_of_device(model.device)
