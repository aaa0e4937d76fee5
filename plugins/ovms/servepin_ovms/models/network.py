"""What a model's files say about its memory: weights, inputs, states and activations."""

from __future__ import annotations

import functools
import math
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from servepin import ServepinError

from ..config.shapes import DYNAMIC, assumed_shape
from .ir import EXPORT_AGAIN, Constant, Layer, dimensions, read_layers
from .runtime import load_openvino, reason

_LFS_POINTER = b"version https://git-lfs"
_DECOMPRESSION = {"Convert", "Subtract", "Multiply", "Reshape", "Transpose"}
_READS_PACKED = {"MatMul", "Gather", "Convolution", "GroupConvolution"}


class Weight(NamedTuple):
    """A constant tensor. `users` are the types of the layers that read it, once decompressed."""

    name: str
    constant: Constant
    users: frozenset[str]
    converted: bool

    @property
    def stays_packed(self) -> bool:
        """Whether a device is likely to keep these integers as they are stored."""
        return not self.converted or self.users <= _READS_PACKED


class Input(NamedTuple):
    """An input tensor. `new_name` is the name that a mapping_config.json gives it."""

    names: tuple[str, ...]
    shape: tuple[int, ...]
    new_name: str = ""

    @property
    def served_names(self) -> tuple[str, ...]:
        """The names by which a config can set this input's shape."""
        return (self.new_name,) if self.new_name else self.names


class Network(NamedTuple):
    """A summary of one model file. `states` are the shapes of the KV cache's tensors.

    Activations are counted in elements, for the assumed input shapes: the most that are alive at
    once, and the largest single tensor.
    """

    path: Path
    weights: tuple[Weight, ...] = ()
    inputs: tuple[Input, ...] = ()
    states: tuple[tuple[int, ...], ...] = ()
    live_activations: int = 0
    largest_activation: int = 0

    def with_mapping(self, new_names: Mapping[str, str]) -> Network:
        """This network with the inputs renamed that `new_names` lists."""
        inputs = tuple(
            each._replace(new_name=next(filter(None, map(new_names.get, each.names)), ""))
            for each in self.inputs
        )
        return self._replace(inputs=inputs)

    @property
    def new_names(self) -> dict[str, str]:
        """The new name for each own name of a renamed input."""
        return {name: each.new_name for each in self.inputs if each.new_name for name in each.names}


def read_network(path: Path) -> Network:
    """Summarise a model. Raises ServepinError, naming the file, if the server cannot load it."""
    _refuse_stub(path)
    if path.suffix != ".xml":
        status = path.stat()
        return _read_converted(path, (status.st_ino, status.st_size, status.st_ctime_ns))
    network = _summarise(path, read_layers(path))
    end = max((w.constant.offset + w.constant.size for w in network.weights), default=0)
    binary = path.with_suffix(".bin")
    if not binary.is_file():
        raise ServepinError(f"{binary} is missing: it holds the weights of {path}.", EXPORT_AGAIN)
    if (size := binary.stat().st_size) < 1024 and end:
        _refuse_stub(binary)
    if size < end:
        cause = f"{binary} has {size:,} bytes, but {path.name} needs {end:,}."
        raise ServepinError(cause, EXPORT_AGAIN)
    return network


def _refuse_stub(path: Path) -> None:
    """Raise for a file that only stands where the real one should: empty, or an LFS pointer."""
    if path.exists() and not path.is_file():
        raise ServepinError(f"{path} is not a regular file.", EXPORT_AGAIN)
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror}."
        raise ServepinError(cause, "Check the file, its link and its permissions.") from None
    if not start:
        raise ServepinError(f"{path} is empty.", EXPORT_AGAIN)
    if start == _LFS_POINTER:
        raise ServepinError(
            f"{path} is a Git LFS pointer, not the model.", "Run `git lfs pull` in its repository."
        )


def read_model_argument(path: Path) -> str:
    """What OpenVINO is given for this file: a TensorFlow SavedModel is read by its folder."""
    return str(path.parent if path.name == "saved_model.pb" else path)


@functools.lru_cache(maxsize=64)
def _read_converted(path: Path, identity: object) -> Network:
    """Converting is slow, and `run` checks twice. `identity` changes when the file does."""
    return _summarise(path, _converted_layers(path))


def _converted_layers(path: Path) -> list[Layer]:
    """Other formats have no index, so OpenVINO reads them and writes the XML of an IR."""
    if path.suffix == ".pdmodel" and (parameters := path.with_suffix(".pdiparams")).exists():
        _refuse_stub(parameters)
    openvino = load_openvino()
    with tempfile.TemporaryDirectory() as folder:
        xml, binary = Path(folder, "model.xml"), Path(folder, "model.bin")
        binary.symlink_to("/dev/null")
        try:
            model = openvino.Core().read_model(read_model_argument(path))
            openvino.serialize(model, str(xml), str(binary))
        except Exception as error:  # each of OpenVINO's front ends has exceptions of its own
            cause = f"OpenVINO cannot read {path}: {reason(error)}"
            raise ServepinError(cause, EXPORT_AGAIN) from None
        layers = read_layers(xml)
    for index, layer in enumerate(layers):
        if layer.constant:  # offsets into /dev/null mean nothing, and no two constants share
            layer.constant = layer.constant._replace(offset=index)
    return layers


def _summarise(path: Path, layers: list[Layer]) -> Network:
    try:
        inputs = tuple(
            Input(tuple(layer.names), dimensions(layer.data.get("shape", "")))
            for layer in layers
            if layer.type == "Parameter" and not layer.in_body
        )
        states = tuple(_state_shape(layer) for layer in layers if layer.type == "ReadValue")
    except ValueError as error:
        raise ServepinError(f"{path} is not a usable IR: {error}.", EXPORT_AGAIN) from None
    weights = tuple(
        Weight(
            layer.name,
            layer.constant,
            frozenset(_users(layer)),
            any(consumer.type == "Convert" for consumer in layer.consumers),
        )
        for layer in layers
        if layer.constant
    )
    growing = tuple(shape for shape in states if DYNAMIC in shape[1:])
    return Network(path, weights, inputs, growing, *_activations(layers))


def _state_shape(layer: Layer) -> tuple[int, ...]:
    on_port = tuple(layer.outputs[0]) if layer.outputs else ()
    return dimensions(layer.data.get("variable_shape", "")) or on_port


def _users(constant: Layer) -> Iterator[str]:
    """Follow a weight's own chain of decompression to the layers that compute with it."""
    for layer in constant.consumers:
        for _ in range(8):
            if layer.type not in _DECOMPRESSION or not layer.consumers:
                break
            if len(layer.consumers) > 1:
                yield from (each.type for each in layer.consumers[1:8])
            layer = layer.consumers[0]
        yield layer.type


def _activations(layers: list[Layer]) -> tuple[int, int]:
    """Walk the layers in order, and free each tensor after its last reader."""
    sizes: dict[Layer, int] = {}
    strides: dict[Layer, int] = {}
    readers = {layer: len(layer.consumers) for layer in layers}
    alive = most = largest = 0
    for layer in layers:
        sources = [source for source in layer.sources if source in sizes]
        if layer.type != "Parameter" and not sources:
            continue  # a constant, or made of constants
        stride = layer.data.get("strides", "").partition(",")[0].strip()[:3]
        strides[layer] = max((strides[source] for source in sources), default=1)
        strides[layer] *= max(1, int(stride)) if stride.isdecimal() and strides[layer] < 999 else 1
        tensors = [math.prod(assumed_shape(shape, strides[layer])) for shape in layer.outputs]
        sizes[layer] = min(sum(tensors), 1 << 63)
        alive += sizes[layer]
        most, largest = max(most, alive), max(largest, sizes[layer])
        for source in sources:
            readers[source] -= 1
            alive -= 0 if readers[source] else sizes[source]
    return most, largest
