"""`FileModel`: the drop-in, which serves the model file that lies beside model.py."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ..instance import Instance
from ..pinned import PinnedModel
from ..triton_module import utils_module
from .batching import run_together
from .formats import find_model_file, format_of
from .tensors import adapt, complete


class FileModel(PinnedModel):
    """Serves a torch.export, ONNX, OpenVINO IR or TorchScript file through its runtime's API."""

    @staticmethod
    def auto_complete_config(config: Any) -> Any:
        file = find_model_file(Path(utils_module().get_model_dir()))
        complete(config.as_dict(), lambda: format_of(file).signature(file))
        return config

    def initialize(self, args: Mapping[str, str]) -> None:
        self._triton, instance = utils_module(), Instance(args)
        file = find_model_file(Path(self._triton.get_model_dir()))
        self._run = adapt(instance.config, format_of(file)(file, instance, self.worker))
        self._outputs = [output["name"] for output in instance.config["output"]]

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        inputs = [{each.name(): each.as_numpy() for each in r.inputs()} for r in requests]
        return [self._respond(result) for result in run_together(self._run, inputs)]

    def _respond(self, result: Sequence[Any] | Exception) -> Any:
        triton = self._triton
        if not isinstance(result, Exception):
            return triton.InferenceResponse(list(map(triton.Tensor, self._outputs, result)))
        error = triton.TritonError
        code = error.INTERNAL if isinstance(result, MemoryError) else error.INVALID_ARG
        # torch appends a C++ stack trace, with paths that are of no use to a client.
        message = str(result).partition("\nException raised from ")[0]
        return triton.InferenceResponse(error=error(f"{type(result).__name__}: {message}", code))
