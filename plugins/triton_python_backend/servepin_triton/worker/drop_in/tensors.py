"""Matching the tensors that Triton's configuration declares to those that a model file has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from servepin import ServepinError

from .formats import Inputs, ModelFormat, Run, Signature, Tensor

Config = dict[str, Any]


def complete(config: Config, read: Callable[[], Signature]) -> None:
    """Fill in what `config` leaves out. Where it lists outputs, only those are served."""
    stated = [*config["input"], *config["output"]]
    if config["input"] and config["output"] and all(map(_is_complete, stated)):
        return
    signature = read()
    listed = {entry["name"] for entry in config["input"]}
    if listed <= signature.inputs.keys():  # otherwise the list uses other names for the inputs
        config["input"] += [{"name": name} for name in signature.inputs if name not in listed]
    config["output"] = config["output"] or [{"name": name} for name in signature.outputs]
    for side, tensors in zip(("input", "output"), signature):
        for entry in config[side]:
            if not _is_complete(entry):
                _require(side, [entry["name"]], list(tensors))
                _fill(entry, tensors[entry["name"]], config["max_batch_size"])


def _is_complete(entry: Config) -> bool:
    return entry.get("data_type", "TYPE_INVALID") != "TYPE_INVALID" and bool(entry.get("dims"))


def _fill(entry: Config, tensor: Tensor, max_batch_size: int) -> None:
    if tensor.data_type is None or tensor.shape is None:
        raise ServepinError(
            f"The model file gives {entry['name']!r} no type and rank that Triton can carry.",
            "State its data_type and dims in config.pbtxt, or list the outputs without it.",
        )
    if entry.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
        entry["data_type"] = tensor.data_type
    if entry.get("dims"):
        return
    if max_batch_size and tensor.shape[:1] not in ((-1,), (1,) if max_batch_size == 1 else None):
        raise ServepinError(
            f"max_batch_size is {max_batch_size}, but {entry['name']!r} has the shape "
            f"{list(tensor.shape)}, whose first axis is not dynamic.",
            "Set max_batch_size: 0, or export the model with a dynamic batch dimension.",
        )
    entry["dims"] = list(tensor.shape[bool(max_batch_size) :]) or [1]  # Triton has no scalars


def _require(side: str, wanted: Sequence[str], known: Sequence[str]) -> None:
    for name in wanted:
        if name not in known:
            raise ServepinError(
                f"config.pbtxt names the {side} {name!r}, which the model file does not have.",
                f"Use one of: {', '.join(known)}.",
            )


def adapt(config: Config, model: ModelFormat) -> Run:
    """The model's own `run`, converted only where a tensor is text or stands for a scalar."""
    inputs, outputs = config["input"], config["output"]
    if not outputs:
        raise ServepinError(
            "config.pbtxt lists no output.",
            "List the inputs and outputs, or start Triton without --disable-auto-complete-config.",
        )
    _require("input", [entry["name"] for entry in inputs], list(model.input_ranks))
    _require("output", [entry["name"] for entry in outputs], model.output_names)
    rank = int(config["max_batch_size"] > 0)  # that of a tensor with one number for each row
    texts = {entry["name"] for entry in inputs if entry["data_type"] == "TYPE_STRING"}
    scalars = {e["name"] for e in inputs if _is_one(e) and model.input_ranks[e["name"]] == rank}
    padded = [_is_one(entry) for entry in outputs]
    if not (texts or scalars or any(padded) or "TYPE_STRING" in (e["data_type"] for e in outputs)):
        return model.run

    def run(given: Inputs) -> list[Any]:
        given = {name: _decoded(each) if name in texts else each for name, each in given.items()}
        given = {name: each[..., 0] if name in scalars else each for name, each in given.items()}
        results = (a.astype(object) if a.dtype.kind == "U" else a for a in model.run(given))
        return [a[..., None] if pad and a.ndim == rank else a for a, pad in zip(results, padded)]

    return run


def _is_one(entry: Config) -> bool:
    return list(entry["dims"]) == [1] and "reshape" not in entry


def _decoded(texts: Any) -> Any:
    decoded = texts.copy()
    decoded.flat = [text.decode() for text in texts.flat]
    return decoded
