"""The child process of `--verify`. It repeats the server's steps, and keeps every model loaded.

Jobs come as a JSON list on standard input. Each gives one line of JSON on standard output.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path
from typing import Any

from ..config.shapes import assumed_shape, served_shape
from ..models.runtime import load_openvino, reason


def resident(field: str) -> int:
    """`VmRSS` or `VmHWM` of this process, in bytes."""
    found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(found[1]) << 10 if found else 0


def compile_job(core: Any, job: dict[str, Any]) -> tuple[Any, list[Any]]:
    """The compiled model and its `nireq` requests. A job has a `file` and its entry's `config`."""
    config = job["config"]
    model = _reshaped(_with_layout(core.read_model(job["file"]), config.get("layout")), config)
    properties = dict(config.get("plugin_config", {}))
    if not {"NUM_STREAMS", "PERFORMANCE_HINT"} & set(properties):
        properties["PERFORMANCE_HINT"] = "LATENCY"
    compiled = core.compile_model(model, config["target_device"], properties)
    count = config.get("nireq") or compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS")
    return compiled, [compiled.create_infer_request() for _ in range(count)]


def sample_inputs(compiled: Any) -> list[Any]:
    """Ones in the largest shape that each input allows, and zeros for indices into the batch."""
    tensors = []
    for port in compiled.inputs:
        shape = assumed_shape([size.max_length for size in port.partial_shape])
        tensor = load_openvino().Tensor(port.element_type, shape)
        if port.element_type.to_string() != "string":
            tensor.data[...] = 0 if "beam_idx" in port.names else 1
        tensors.append(tensor)
    return tensors


def _with_layout(model: Any, layout: str | dict[str, str] | None) -> Any:
    if not layout:
        return model
    openvino = load_openvino()
    steps = openvino.preprocess.PrePostProcessor(model)
    for index, port in enumerate(model.inputs):
        named = dict.fromkeys(port.names, layout) if isinstance(layout, str) else layout
        for text in [named[name] for name in port.names if name in named][:1]:
            outer, _, inner = text.upper().partition(":")
            steps.input(index).tensor().set_layout(openvino.Layout(outer))
            steps.input(index).model().set_layout(openvino.Layout(inner or outer))
    return steps.build()


def _reshaped(model: Any, config: dict[str, Any]) -> Any:
    if config.get("shape") or config.get("batch_size"):
        shapes = {}
        for index, port in enumerate(model.inputs):
            stored = [size.max_length if size.is_static else -1 for size in port.partial_shape]
            shapes[index] = load_openvino().PartialShape(
                served_shape([*port.names], stored, config)
            )
        model.reshape(shapes)
    return model


def _run(compiled: Any, requests: list[Any]) -> None:
    inputs = sample_inputs(compiled)
    for request in requests:
        request.start_async(inputs)
    for request in requests:
        request.wait()


def _count(compiled: Any, name: str) -> int | None:
    try:
        return int(str(compiled.get_property(name)))
    except (RuntimeError, ValueError):
        return None


def main() -> None:
    core, loaded = load_openvino().Core(), []
    for job in json.load(sys.stdin):
        before = resident("VmRSS")
        report: dict[str, Any] = {"stage": "compile"}
        try:
            compiled, requests = compile_job(core, job)
            loaded.append(requests)
            report.update(
                stage="run",
                threads=_count(compiled, "INFERENCE_NUM_THREADS"),
                streams=_count(compiled, "NUM_STREAMS"),
                nireq=len(requests),
            )
            _run(compiled, requests)
            report["stage"] = "done"
        except Exception as error:  # whatever OpenVINO raises is the result
            report["error"] = reason(error)
        report.update(memory=resident("VmRSS") - before, peak_memory=resident("VmHWM"))
        print(json.dumps(report), flush=True)


if __name__ == "__main__":
    main()
