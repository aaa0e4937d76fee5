"""`.pt2` archives, from `torch.export.save` or AOTInductor."""

from __future__ import annotations

import collections
import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from servepin import ServepinError, Worker
from servepin.torch_files import Pt2Model, TensorSpec, load_pt2, read_pt2_contents

from ...instance import Instance
from .base import Inputs, ModelFormat, Signature, Tensor, import_runtime, select_torch_device

# numpy has no bfloat16, so such a tensor is sent as FP32.
_TYPES = {"float16": "FP16", "bfloat16": "FP32", "float32": "FP32", "float64": "FP64"}
_TYPES |= {f"{u}int{bits}": f"{u.upper()}INT{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
_TYPES |= {"bool": "BOOL"}


class Pt2(ModelFormat):
    def __init__(self, file: Path, instance: Instance, worker: Worker) -> None:
        self._torch, self._device = import_runtime("torch"), select_torch_device(instance)
        self._model = model = load_pt2(file, self._device)
        input_names = _list_input_names(model)
        self._inputs = _match_entries("input", instance.config["input"], input_names)
        self._outputs = _match_entries(
            "output", instance.config["output"], _list_output_names(model)
        )
        if sorted(self._inputs.values()) != list(input_names):
            raise ServepinError(
                f"config.pbtxt lists the inputs {list(self._inputs)}, but {file.name} takes "
                f"{[names[0] for names in input_names.values()]}.",
                "List each of them once, or list no input.",
            )
        _validate_types(instance.config["input"], self._inputs, model.inputs)
        if model.outputs is not None:
            _validate_types(instance.config["output"], self._outputs, model.outputs)
        self.input_ranks = {n: len(model.inputs[i].shape or ()) for n, i in self._inputs.items()}
        self.output_names = list(self._outputs)

    @staticmethod
    def signature(file: Path) -> Signature:
        torch = import_runtime("torch")
        torch.set_num_threads(1)
        is_for_gpu = read_pt2_contents(file).device_type == "cuda"
        model = load_pt2(file, "cuda" if is_for_gpu else "cpu")
        outputs = _probe_outputs(model, file) if model.outputs is None else model.outputs
        return Signature(
            *(
                {
                    names[0]: _describe_tensor(leaves[index])
                    for index, names in names_by_index.items()
                    if isinstance(leaves[index], TensorSpec)
                }
                for leaves, names_by_index in (
                    (model.inputs, _list_input_names(model)),
                    (outputs, _list_output_names(model)),
                )
            )
        )

    @staticmethod
    def companions(file: Path) -> dict[str, Path]:
        read_pt2_contents(file)  # raises for a file that is no such archive
        return {}

    def run(self, inputs: Inputs) -> Sequence[Any]:
        torch, leaves = self._torch, list(self._model.inputs)
        with torch.inference_mode():
            for name, index in self._inputs.items():
                spec, tensor = leaves[index], torch.as_tensor(inputs[name])
                is_number = spec.shape is None
                leaves[index] = tensor.item() if is_number else tensor.to(self._device, spec.dtype)
            results = _call_with_leaves(self._model, leaves)
            tensors = [torch.as_tensor(results[index]) for index in self._outputs.values()]
            return [
                (t.float() if t.dtype == torch.bfloat16 else t).numpy(force=True) for t in tensors
            ]


def _call_with_leaves(model: Pt2Model, leaves: list[Any]) -> list[Any]:
    """Call `model` with the flattened arguments `leaves`, and return its flattened result."""
    from torch.utils import _pytree

    # A compiled model ignores its constant arguments, and needs only the order of the tensors.
    constants = [None] * (model.in_spec.num_leaves - len(leaves))
    args, kwargs = _pytree.tree_unflatten([*leaves, *constants], model.in_spec)
    return list(_pytree.tree_leaves(model.module(*args, **kwargs)))


def _probe_outputs(model: Pt2Model, file: Path) -> list[Any]:
    """Run a compiled model once, which shows the type and rank of each output but not its sizes."""
    try:
        results = _call_with_leaves(model, model.module.build_example_inputs())
    except (RuntimeError, ValueError) as error:
        raise ServepinError(
            f"{file.name} does not record its outputs, and fails on inputs of ones: {error}",
            "List each input and output in config.pbtxt, with name, data_type and dims.",
        ) from error
    return [None if r is None else TensorSpec(r.dtype, (-1,) * r.ndim) for r in results]


def _list_key_paths(spec: Any) -> list[list[Any]]:
    """Return the indices and keys that lead to each leaf of the pytree `spec`."""
    from torch.utils import _pytree

    tree = _pytree.tree_unflatten(range(spec.num_leaves), spec)
    paths = (path for path, _ in _pytree.tree_flatten_with_path(tree)[0])
    return [[dataclasses.astuple(entry)[0] for entry in path] for path in paths]


def _format_path(root: str, path: Sequence[Any]) -> str:
    """Return a tensor's name in Triton's own `torch_aoti` platform, such as `RESULT[logits]`."""
    return root + "".join(f"[{key}]" for key in path)


def _list_input_names(model: Pt2Model) -> dict[int, list[str]]:
    """Return the names of each tensor by its index in `model.inputs`, the default name first."""
    paths = _list_key_paths(model.in_spec)
    indices = [index for index, leaf in enumerate(model.inputs) if isinstance(leaf, TensorSpec)]
    names_by_index = {}
    for position, index in enumerate(indices):
        names = [f"INPUT__{position}"]
        if len(paths) == len(model.inputs):
            is_keyword, argument, *keys = paths[index]
            names.append(_format_path("KWARGS" if is_keyword else "ARGS", [argument, *keys]))
            if is_keyword or argument < len(model.argument_names):
                name = argument if is_keyword else model.argument_names[argument]
                names.insert(0, "_".join(map(str, [name, *keys])))
        names_by_index[index] = names
    return _drop_ambiguous_names(names_by_index)


def _list_output_names(model: Pt2Model) -> dict[int, list[str]]:
    """Return the names of each output by its index in the result, the default name first."""
    names_by_index = {}
    for index, path in enumerate(_list_key_paths(model.out_spec)):
        if model.outputs is None or isinstance(model.outputs[index], TensorSpec):
            has_key = any(isinstance(key, str) for key in path)
            by_key = ["_".join(map(str, path))] if has_key else []
            names_by_index[index] = [*by_key, f"OUTPUT__{index}", _format_path("RESULT", path)]
    return _drop_ambiguous_names(names_by_index)


def _drop_ambiguous_names(names_by_index: dict[int, list[str]]) -> dict[int, list[str]]:
    counts = collections.Counter(name for names in names_by_index.values() for name in set(names))
    return {i: [name for name in names if counts[name] == 1] for i, names in names_by_index.items()}


def _match_entries(
    field_name: str, entries: Sequence[Mapping[str, Any]], names_by_index: Mapping[int, list[str]]
) -> dict[str, int]:
    """Return the leaf index for the name of each of config.pbtxt's `entries`."""
    known = {name: index for index, names in names_by_index.items() for name in names}
    indices = {}
    for name in (entry["name"] for entry in entries):
        by_position = re.sub(r".*__(?=[0-9]+$)", f"{field_name.upper()}__", name)
        if name in known or by_position in known:
            indices[name] = known[name if name in known else by_position]
        elif len(names_by_index) == len(entries) == 1:
            indices[name] = min(names_by_index)
        else:
            raise ServepinError(
                f"config.pbtxt names the {field_name} {name!r}, which the model file lacks.",
                f"Use one of: {', '.join(names[0] for names in names_by_index.values())}.",
            )
    return indices


def _validate_types(
    entries: Sequence[Mapping[str, Any]], indices: Mapping[str, int], leaves: Sequence[Any]
) -> None:
    for entry in entries:
        expected = _describe_tensor(leaves[indices[entry["name"]]]).data_type
        if entry["data_type"] != expected:
            raise ServepinError(
                f"config.pbtxt gives {entry['name']!r} the data_type {entry['data_type']}, but "
                f"the model file has {expected or 'a type that Triton cannot carry'}.",
                "Correct its data_type, or export the model with that type.",
            )


def _describe_tensor(spec: TensorSpec) -> Tensor:
    data_type = _TYPES.get(str(spec.dtype).removeprefix("torch."))
    return Tensor(data_type and f"TYPE_{data_type}", spec.shape or ())
