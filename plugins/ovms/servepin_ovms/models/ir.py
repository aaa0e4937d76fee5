"""Reading the layers of an OpenVINO IR from its XML alone. The weights are never opened."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.parsers import expat

from servepin import ServepinError, read_text

from ..config.shapes import DYNAMIC, MAX_RANK

MAX_BYTES = 64 << 20
MAX_DEPTH = 64
VERSIONS = ("10", "11")
EXPORT_AGAIN = "Copy or export the model again."


class Constant(NamedTuple):
    """Where a tensor lies in the .bin. Equal values share one buffer on a GPU."""

    offset: int
    size: int
    element_type: str
    shape: tuple[int, ...]


@dataclass(eq=False)
class Layer:
    """One operation. `outputs` are its ports' shapes, and `names` the names of their tensors."""

    type: str
    name: str
    data: dict[str, str] = field(default_factory=dict)
    constant: Constant | None = None
    outputs: list[list[int]] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    sources: list[Layer] = field(default_factory=list, repr=False)
    consumers: list[Layer] = field(default_factory=list, repr=False)
    in_body: bool = False


def read_layers(path: Path) -> list[Layer]:
    """All layers in the order of the file, those in the bodies of If and Loop too."""
    reader, parser = _Reader(), expat.ParserCreate("utf-8")
    parser.buffer_text = True
    parser.StartDoctypeDeclHandler = _refuse_doctype
    parser.StartElementHandler = reader.start
    parser.EndElementHandler = reader.end
    parser.CharacterDataHandler = reader.text
    text = read_text(path, limit=MAX_BYTES)
    try:
        # OpenVINO accepts stray bytes in names, which expat would refuse.
        parser.Parse(text.lstrip().encode(errors="replace"), True)
    except expat.ExpatError as error:
        raise ServepinError(f"{path} is cut short or is not XML: {error}.", EXPORT_AGAIN) from None
    except ValueError as error:
        cause = f"{path} is not a usable IR: line {parser.CurrentLineNumber}: {error}."
        raise ServepinError(cause, EXPORT_AGAIN) from None
    if reader.version not in VERSIONS:
        stated = f"IR version {reader.version[:20]}" if reader.version else "no IR version"
        cause = f"{path} has {stated}, and OpenVINO reads only versions 10 and 11."
        raise ServepinError(cause, "Convert the original model again, with `ovc`.")
    if not reader.layers:
        raise ServepinError(f"{path} has no layers.", EXPORT_AGAIN)
    return reader.layers


def dimensions(text: str) -> tuple[int, ...]:
    """A shape as the IR spells it.

    >>> dimensions("?, 32,1..64,80"), dimensions("")
    ((-1, 32, -1, 80), ())
    """
    sizes = [size.strip() for size in text.split(",") if size.strip()]
    if len(sizes) > MAX_RANK or any(len(size) > 40 for size in sizes):
        raise ValueError(f"the shape {text[:60]!r} is too large")
    return tuple(int(size) if size.isdecimal() else DYNAMIC for size in sizes)


def _refuse_doctype(*_: object) -> None:
    raise ValueError("it has a DOCTYPE, whose entities could expand without end")


def _constant(layer: Layer) -> Constant:
    offset, size = layer.data.get("offset", "").strip(), layer.data.get("size", "").strip()
    if not all(number.isdecimal() and len(number) < 20 for number in (offset, size)):
        raise ValueError(f"the constant {layer.name!r} has no valid offset and size")
    shape = dimensions(layer.data.get("shape", ""))
    if DYNAMIC in shape or math.prod(shape) >> 63:
        raise ValueError(f"the constant {layer.name!r} has no valid shape")
    return Constant(int(offset), int(size), layer.data.get("element_type", "").lower(), shape)


class _Reader:
    """The handlers that expat calls, which collect the layers and link them."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.version = ""
        self._path: list[str] = []
        self._open: list[Layer] = []
        self._by_id: list[dict[str | None, Layer]] = [{}]  # each body numbers its layers anew

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if not self._path:
            if tag.lower() != "net":
                raise ValueError(f"it starts with <{tag}>, not <net>")
            self.version = attributes.get("version", "").strip()
        if len(self._path) == MAX_DEPTH:
            raise ValueError(f"it nests deeper than {MAX_DEPTH} levels")
        parent = self._path[-1] if self._path else ""
        self._path.append(tag)
        if tag == "layer":
            layer = Layer(attributes.get("type", ""), attributes.get("name", ""))
            layer.in_body = bool(self._open)
            self._by_id[-1][attributes.get("id")] = layer
            self.layers.append(layer)
            self._open.append(layer)
            self._by_id.append({})
        elif tag == "edge":
            source = self._by_id[-1].get(attributes.get("from-layer"))
            consumer = self._by_id[-1].get(attributes.get("to-layer"))
            if source and consumer:
                source.consumers.append(consumer)
                consumer.sources.append(source)
        elif tag == "data" and parent == "layer":
            self._open[-1].data = attributes
        elif self._path[-3:] == ["layer", "output", "port"]:
            self._open[-1].outputs.append([])
            self._open[-1].names += filter(None, attributes.get("names", "").split(","))

    def text(self, text: str) -> None:
        if self._path[-1] == "dim" and self._path[-4:-1] == ["layer", "output", "port"]:
            shape = self._open[-1].outputs[-1]
            shape += dimensions(text)
            if len(shape) > MAX_RANK:
                raise ValueError(f"a tensor has more than {MAX_RANK} dimensions")

    def end(self, _: str) -> None:
        if self._path.pop() == "layer":
            layer = self._open.pop()
            self._by_id.pop()
            if layer.type == "Parameter" and (self.version == "10" or not layer.names):
                layer.names.append(layer.name)  # only then does the layer's name name an input
            if layer.type == "Const":
                layer.constant = _constant(layer)
