"""OpenVINO IR files."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servepin import ServepinError, Worker

from ...instance import Instance
from .base import Inputs, ModelFormat, Signature, Tensor, import_runtime

_TYPES = {"f16": "FP16", "f32": "FP32", "f64": "FP64", "boolean": "BOOL", "string": "STRING"}
_TYPES |= {f"{s}{n}": f"{u}INT{n}" for s, u in (("i", ""), ("u", "U")) for n in (8, 16, 32, 64)}


class OpenVino(ModelFormat):
    def __init__(self, file: Path, instance: Instance, worker: Worker) -> None:
        if instance.gpu is not None:
            raise ServepinError(
                f"{instance.name} is a KIND_GPU instance, and OpenVINO cannot use a CUDA device.",
                "Set instance_group [{ kind: KIND_CPU }] in config.pbtxt.",
            )
        _openvino()
        from servepin.pools.openvino import compile_model

        self._compile = functools.partial(compile_model, worker, str(file))
        self._model, self._needs_compiling = self._compile(), False
        inputs = self._model.inputs
        self._inputs, outputs = _indices(inputs, "input"), _indices(self._model.outputs, "output")
        shapes = {name: _tensor(inputs[index]).shape for name, index in self._inputs.items()}
        self.input_ranks = {n: None if shape is None else len(shape) for n, shape in shapes.items()}
        self.output_names = list(outputs)
        self._wanted = [outputs.get(output["name"]) for output in instance.config["output"]]
        self._input_count = len(inputs)

    @staticmethod
    def signature(file: Path) -> Signature:
        model = _openvino().Core().read_model(str(file))
        sides = (("input", model.inputs), ("output", model.outputs))
        return Signature(
            *(
                {_names(port, side, index)[0]: _tensor(port) for index, port in enumerate(ports)}
                for side, ports in sides
            )
        )

    @staticmethod
    def companions(file: Path) -> dict[str, Path]:
        weights = file.with_suffix(".bin")
        needed = weights.exists() or b'type="Const"' in file.read_bytes()
        return {"model.bin": weights} if needed else {}

    def run(self, inputs: Inputs) -> Sequence[Any]:
        if len(inputs) < self._input_count:  # OpenVINO would reuse the last request's tensor
            raise ValueError(f"the model takes {self._input_count} inputs, not {len(inputs)}")
        if self._needs_compiling:
            self._needs_compiling = False  # if the file has gone, only the old build is left
            self._model = self._compile()
        try:
            results = self._model({self._inputs[name]: array for name, array in inputs.items()})
        except RuntimeError:
            # The CPU plugin (2026.5) keeps the shapes of a failed run in its graph, and then
            # fails good requests too. A new infer request does not clear them.
            self._needs_compiling = True
            raise
        outputs = results.to_tuple()
        return [outputs[index] for index in self._wanted]


def _openvino() -> Any:
    """Import OpenVINO without its model converter, which is slow to load and sends telemetry."""
    sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]
    return import_runtime("openvino")


def _names(port: Any, side: str, index: int) -> list[str]:
    """All the names of a port, which may have several or none of its own."""
    return [port.any_name, *sorted(port.names)] if port.names else [f"{side}_{index}"]


def _indices(ports: Sequence[Any], side: str) -> dict[str, int]:
    return {name: index for index, port in enumerate(ports) for name in _names(port, side, index)}


def _tensor(port: Any) -> Tensor:
    known, shape = _TYPES.get(port.element_type.to_string()), port.partial_shape
    sizes = (size.get_length() if size.is_static else -1 for size in shape)
    return Tensor(known and f"TYPE_{known}", tuple(sizes) if shape.rank.is_static else None)
