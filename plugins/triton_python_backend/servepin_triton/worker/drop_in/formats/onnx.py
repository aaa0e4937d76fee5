"""ONNX files, through ONNX Runtime."""

from __future__ import annotations

import mmap
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from servepin import ServepinError, Worker

from ...instance import Instance
from .base import Inputs, ModelFormat, Signature, Tensor, import_runtime

_CUDA = "CUDAExecutionProvider"
_TYPES = {"float16": "FP16", "float": "FP32", "double": "FP64", "bool": "BOOL", "string": "STRING"}
_TYPES |= {f"{u}int{bits}": f"{u.upper()}INT{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
# An external tensor's {key: "location", value: ...} on the wire, up to the value's length.
_LOCATION = re.compile(rb"\x0a\x08location\x12([\x80-\xff]?)([\x00-\x7f])")


class Onnx(ModelFormat):
    def __init__(self, file: Path, instance: Instance, worker: Worker) -> None:
        import_runtime("onnxruntime")
        from servepin.pools.onnxruntime import open_session

        on_gpu = [] if instance.gpu is None else [(_CUDA, {"device_id": instance.gpu})]
        self._session = open_session(worker, str(file), providers=[*on_gpu, "CPUExecutionProvider"])
        if on_gpu and _CUDA not in self._session.get_providers():  # it falls back in silence
            raise ServepinError(
                f"{instance.name} is a KIND_GPU instance, but ONNX Runtime cannot use CUDA.",
                "Install onnxruntime-gpu with its CUDA libraries, or set kind: KIND_CPU.",
            )
        inputs = [*self._session.get_inputs(), *self._session.get_overridable_initializers()]
        self.input_ranks = {each.name: len(each.shape) for each in inputs}
        self.output_names = [each.name for each in self._session.get_outputs()]
        self._wanted = [output["name"] for output in instance.config["output"]]

    @staticmethod
    def signature(file: Path) -> Signature:
        onnxruntime = import_runtime("onnxruntime")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(str(file), options, ["CPUExecutionProvider"])
        return Signature(_tensors(session.get_inputs()), _tensors(session.get_outputs()))

    @staticmethod
    def companions(file: Path) -> dict[str, Path]:
        names = set()
        with file.open("rb") as raw, mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for low, high, start in [(m[1], m[2], m.end()) for m in _LOCATION.finditer(data)]:
                length = low[0] - 128 + 128 * high[0] if low else high[0]
                names.add(os.fsdecode(data[start : start + length]))
        return {name: file.parent / name for name in sorted(names)}

    def run(self, inputs: Inputs) -> Sequence[Any]:
        outputs: Sequence[Any] = self._session.run(self._wanted, inputs)
        return outputs


def _tensors(arguments: Iterable[Any]) -> dict[str, Tensor]:
    tensors = {}
    for each in arguments:
        known = _TYPES.get(each.type.removeprefix("tensor(").removesuffix(")"))
        shape = tuple(size if isinstance(size, int) else -1 for size in each.shape)
        tensors[each.name] = Tensor(known and f"TYPE_{known}", shape)
    return tensors
