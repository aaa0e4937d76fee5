"""`PinnedModel`: placement for a model.py of one's own, however the server was started."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from servepin import Worker

from .lifecycle import ModelLifecycle


class PinnedModel:
    """Subclass it as `TritonPythonModel`, and write its methods as for any Python model.

    The instance is placed before `initialize` runs, each `execute` is one request of
    `self.worker`, and the cores are given back after `finalize`. No `super()` call is needed.
    """

    worker: Worker

    def __new__(cls, *_: object, **__: object) -> Any:
        model = super().__new__(cls)
        ModelLifecycle(model, on_join=lambda worker: setattr(model, "worker", worker))
        return model

    def initialize(self, args: Mapping[str, str]) -> None:
        if inherited := getattr(super(), "initialize", None):
            inherited(args)

    def finalize(self) -> None:
        if inherited := getattr(super(), "finalize", None):
            inherited()
