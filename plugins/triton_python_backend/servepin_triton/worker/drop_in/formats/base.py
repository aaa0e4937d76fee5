"""What the drop-in needs from each format of model file."""

from __future__ import annotations

import abc
import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from servepin import ServepinError, Worker

from ...instance import Instance

Inputs = Mapping[str, Any]
Run = Callable[[Inputs], Sequence[Any]]


class Tensor(NamedTuple):
    """A type, by Triton's name, and a shape with -1 for any size. None is unknown to Triton."""

    data_type: str | None
    shape: tuple[int, ...] | None


class Signature(NamedTuple):
    inputs: Mapping[str, Tensor]
    outputs: Mapping[str, Tensor]


class ModelFormat(abc.ABC):
    """A format of model file. An object of it is a loaded model.

    `input_ranks` and `output_names` cover every name that the model answers to.
    """

    input_ranks: Mapping[str, int | None]
    output_names: Sequence[str]

    @abc.abstractmethod
    def __init__(self, file: Path, instance: Instance, worker: Worker) -> None: ...

    @staticmethod
    @abc.abstractmethod
    def signature(file: Path) -> Signature:
        """The file's tensors, read without a thread pool, since the caller has no share."""

    @staticmethod
    def companions(file: Path) -> dict[str, Path]:
        """The other files of the model, by the names that they need once it is `model.*`."""
        return {}

    @abc.abstractmethod
    def run(self, inputs: Inputs) -> Sequence[Any]:
        """Run the model, and return arrays in the order of the configuration's outputs."""


def import_runtime(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        version = ".".join(map(str, sys.version_info[:2]))
        raise ServepinError(
            f"This model needs {name}, which Triton's Python cannot import: {error}.",
            f"Where Triton runs: python{version} -m pip install {name}",
        ) from None


def select_torch_device(instance: Instance) -> str:
    """Return the torch device of `instance`, and make a GPU the current one."""
    if instance.gpu is None:
        return "cpu"
    torch, device = import_runtime("torch"), f"cuda:{instance.gpu}"
    if not torch.cuda.is_available():
        raise ServepinError(
            f"{instance.name} is a KIND_GPU instance, but torch cannot use CUDA.",
            "Install a CUDA build of torch, or set kind: KIND_CPU.",
        )
    torch.cuda.set_device(device)  # for the tensors that the model makes itself
    return device
