"""TorchScript files. Tensors are matched to `forward` as Triton's PyTorch backend matches them."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from servepin import ServepinError, Worker
from servepin.torch_files import require_torchscript

from ...instance import Instance
from .base import Inputs, ModelFormat, Signature, import_runtime, select_torch_device


class TorchScript(ModelFormat):
    def __init__(self, file: Path, instance: Instance, worker: Worker) -> None:
        self._torch = torch = import_runtime("torch")
        require_torchscript(file)
        self._device = select_torch_device(instance)
        self._module = torch.jit.load(str(file), map_location=self._device).eval()
        names = [entry["name"] for entry in instance.config["input"]]
        self._arguments = _match(names, self._module.forward.schema.arguments[1:])
        self.input_ranks = dict.fromkeys(names)
        self.output_names = [entry["name"] for entry in instance.config["output"]]
        self._positions = _positions(self.output_names)

    @staticmethod
    def signature(file: Path) -> Signature:
        import_runtime("torch")
        require_torchscript(file)
        raise ServepinError(
            f"{file.name} is TorchScript, which states no types or shapes.",
            "List each input and output in config.pbtxt, with name, data_type and dims.",
        )

    def run(self, inputs: Inputs) -> Sequence[Any]:
        torch, arguments = self._torch, self._arguments
        with torch.inference_mode():
            tensors = {name: torch.from_numpy(array) for name, array in inputs.items()}
            if self._device != "cpu":
                tensors = {name: tensor.to(self._device) for name, tensor in tensors.items()}
            if arguments is None:
                result = self._module(tensors)
            else:
                result = self._module(**{arguments[name]: each for name, each in tensors.items()})
            return [tensor.detach().cpu().numpy() for tensor in self._outputs(result)]

    def _outputs(self, result: Any) -> list[Any]:
        named = result._asdict() if hasattr(result, "_asdict") else result
        if isinstance(named, dict):
            if all(name in named for name in self.output_names):
                return [named[name] for name in self.output_names]
            result = list(named.values())
        results = result if isinstance(result, (tuple, list)) else [result]
        if max(self._positions) >= len(results):
            raise ValueError(f"config.pbtxt lists more outputs than the model's {len(results)}")
        return [results[position] for position in self._positions]


def _positions(names: Sequence[str]) -> list[int]:
    """Each tensor's position: 2 for `NAME__2`, or by their order unless all are named so."""
    endings = [name.rpartition("__")[2] if "__" in name else "" for name in names]
    return list(map(int, endings) if all(map(str.isdecimal, endings)) else range(len(names)))


def _match(names: Sequence[str], arguments: Sequence[Any]) -> dict[str, str] | None:
    """Each input's argument of `forward`, or None where that takes one dictionary."""
    if len(arguments) == 1 and str(arguments[0].type).startswith("Dict["):
        return None
    known = [argument.name for argument in arguments]
    positions = [known.index(n) for n in names] if set(names) <= set(known) else _positions(names)
    needed = {at for at, argument in enumerate(arguments) if not argument.has_default_value()}
    if not needed <= set(positions) <= set(range(len(known))):
        raise ServepinError(
            f"config.pbtxt lists the inputs {list(names)}, but the model takes {known}.",
            "List one input for each argument, under its name or as INPUT__0, INPUT__1 and so on.",
        )
    return {name: known[position] for name, position in zip(names, positions)}
