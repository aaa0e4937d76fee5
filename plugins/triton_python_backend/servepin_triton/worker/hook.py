"""Placing a model.py that knows nothing of servepin, under `servepin run` or once packed."""

from __future__ import annotations

import re
import sys
from typing import Any

from servepin.runtimes import Runtime

from .lifecycle import ModelLifecycle
from .pinned import PinnedModel

# Triton imports models/m/1/model.py as `1.model`.
_MODEL_MODULE = re.compile(r"[0-9]+\.[^.]+")
_placed_classes: list[type] = []


class PythonBackend(Runtime):
    """Triton's Python backend, whose process imports this module straight after model.py."""

    module = "c_python_backend_utils"
    title = "Triton"
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        for name, imported in list(sys.modules.items()):
            if _MODEL_MODULE.fullmatch(name) and not _is_pytriton_proxy(imported):
                place_model(getattr(imported, "TritonPythonModel", None))


def _is_pytriton_proxy(module: object) -> bool:
    """PyTriton's model.py only passes requests on to the user's program, which needs the cores."""
    return hasattr(module, "TritonRequestsServer")


def place_model(model_class: Any) -> None:
    """Have the next object of this class, which is Triton's, placed as a `PinnedModel` is.

    The class is changed and not replaced by a subclass, because a model may refer to it by name,
    as in `super(TritonPythonModel, self)`.
    """
    if not isinstance(model_class, type) or issubclass(model_class, PinnedModel):
        return
    create: Any = model_class.__new__

    def create_placed(cls: type, *arguments: Any, **keywords: Any) -> Any:
        plain = create is object.__new__  # which takes no arguments once it is overridden
        model = create(cls) if plain else create(cls, *arguments, **keywords)
        if not _placed_classes:  # any later object is the model's own helper
            _placed_classes.append(cls)
            ModelLifecycle(model)
        return model

    type.__setattr__(model_class, "__new__", staticmethod(create_placed))
