"""How much memory one compiled model takes on a device. Proof and estimate are kept apart."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..config.properties import HINT, STREAMS, THREADS, count
from ..config.shapes import DYNAMIC, assumed_shape, served_shape, shape_syntax_errors
from ..models.network import Network, Weight
from ..models.servables import Servable

# Fitted to the peaks that benchmarks/ovms.py measures.
PROCESS_BYTES = 112 << 20  # OpenVINO's libraries, and the code that the first model pages in
STREAM_BYTES = 12 << 20  # a stream's graph, kernels and scratch space
ALIGNMENT = 1.05

CONTEXT_TOKENS = 2048
_FLOAT_BYTES = {"f64": 8, "f32": 4, "f16": 2, "bf16": 2}
_CACHE_BYTES = {**_FLOAT_BYTES, "u8": 1, "i8": 1, "u4": 0.5, "i4": 0.5}


class Size(NamedTuple):
    """A size with its uncertainty: at least `known` bytes, and probably up to `estimate`."""

    known: int = 0
    estimate: int = 0

    def pick(self, proved: bool) -> int:
        return self.known if proved else self.estimate

    def plus(self, other: Size) -> Size:
        return Size(self.known + other.known, self.estimate + other.estimate)


class Buffer(NamedTuple):
    """One allocation. `elements` are a float weight's, which quantisation would shrink.

    `cached_in` counts the equal buffers that make up a KV cache.
    """

    what: str
    size: Size
    elements: int = 0
    cached_in: int = 0


class MemoryNeed(NamedTuple):
    """One model's memory. Of `size`, a KV cache is `cache`, and float weights `float_bytes`."""

    size: Size
    buffers: tuple[Buffer, ...] = ()
    cache: Size = Size()
    float_bytes: int = 0
    float_elements: int = 0


def stored_bytes(network: Network) -> int:
    return sum(size for _, size in {weight.constant[:2] for weight in network.weights})


def host_need(servable: Servable, network: Network, threads: int) -> MemoryNeed:
    """What a model needs on the CPU.

    The file stays mapped, beside a reordered copy of each weight that is more than a lookup
    table. A CPU that computes in bf16 makes smaller copies than the f32 ones counted here.
    """
    stored = stored_bytes(network)
    copies = {w.constant[:2]: _cpu_copy(w) for w in network.weights if w.users != {"Gather"}}
    passed = servable.properties
    automatic = (count(passed.get(THREADS)) or threads) if passed.get(HINT) == "THROUGHPUT" else 1
    streams = count(passed.get(STREAMS)) or automatic
    activations = 2 * 4 * network.live_activations * _input_scale(servable, network)
    working = (stored + sum(copies.values())) * ALIGNMENT + streams * (STREAM_BYTES + activations)
    cache = _cache(servable, network, "u8", padding=8)
    floats = {w.constant[:2]: w.constant for w in network.weights if _is_float(w)}.values()
    return MemoryNeed(
        Size(stored, int(working)).plus(cache),
        cache=cache,
        float_bytes=sum(constant.size for constant in floats),
        float_elements=sum(c.size // _FLOAT_BYTES[c.element_type] for c in floats),
    )


def device_need(servable: Servable, network: Network) -> MemoryNeed:
    """What a model needs on a GPU or an NPU."""
    passed = servable.properties
    default = "f32" if passed.get("EXECUTION_MODE_HINT") == "ACCURACY" else "f16"
    width = 4 if str(passed.get("INFERENCE_PRECISION_HINT", default)).endswith("32") else 2
    weights = [
        _device_buffer(weight, width)
        for weight in {w.constant: w for w in network.weights}.values()
    ]
    scale = width * _input_scale(servable, network) * servable.target.batch
    streams = count(passed.get(STREAMS)) or (2 if "THROUGHPUT" in str(passed.get(HINT)) else 1)
    cache = _cache(servable, network, "f16", padding=0)
    known = sum(weight.size.known for weight in weights)
    # OpenVINO GenAI keeps a tenth of the weights' size free beside a fixed cache.
    estimate = sum(weight.size.estimate for weight in weights) * (1.1 if cache.known else 1)
    estimate += streams * network.live_activations * scale
    activation = Buffer("an activation", Size(0, int(network.largest_activation * scale)))
    return MemoryNeed(
        Size(known, int(estimate)).plus(cache),
        (*weights, activation, *_cache_buffer(network, cache)),
        cache,
        sum(weight.size.known for weight in weights if weight.elements),
        sum(weight.elements for weight in weights),
    )


def _is_float(weight: Weight) -> bool:
    return weight.constant.element_type in _FLOAT_BYTES


def _cpu_copy(weight: Weight) -> int:
    if _is_float(weight) or not weight.stays_packed:
        return 4 * math.prod(weight.constant.shape)
    return weight.constant.size


def _device_buffer(weight: Weight, width: int) -> Buffer:
    """A weight as a device holds it: floats at `width` bytes, and 64-bit integers in 32 bits.

    A weight that shrinks surely does so, but one that would grow only counts in the estimate.
    """
    _, size, element_type, shape = weight.constant
    what = f"the tensor {weight.name!r} ({element_type}, {' x '.join(map(str, shape)) or 'scalar'})"
    if _is_float(weight):
        elements = size // _FLOAT_BYTES[element_type]
        return Buffer(what, Size(min(size, elements * width), elements * width), elements)
    if element_type in ("i64", "u64"):
        return Buffer(what, Size(size // 2, size // 2))
    unpacked = size if weight.stays_packed else max(size, math.prod(shape) * width)
    return Buffer(what, Size(size, unpacked))


def _input_scale(servable: Servable, network: Network) -> float:
    """How much larger the served inputs are than those that the activations were counted for."""
    ratios = []
    for each in () if shape_syntax_errors(servable.config) else network.inputs:
        served = [high for _, high in served_shape(each.served_names, each.shape, servable.config)]
        counted_for = max(1, math.prod(assumed_shape(each.shape)))
        ratios.append(min(math.prod(assumed_shape(served)), 1 << 63) / counted_for)
    return max(ratios, default=1)


def _cache(servable: Servable, network: Network, default: str, padding: int) -> Size:
    """A graph's fixed cache, or else one that grows to CONTEXT_TOKENS for each request.

    `padding` is for the scale and zero point of each quantised head and token.
    """
    holder = max(servable.networks.values(), key=_cache_tensors, default=network)
    if servable.cache_gib and network is holder:
        return Size(servable.cache_gib << 30, servable.cache_gib << 30)
    precision = str(servable.properties.get("KV_CACHE_PRECISION", default)).lower()
    width = _CACHE_BYTES.get(precision, 2)
    per_token = 0.0
    for shape in network.states:
        *heads, head_size = [min(size, 1 << 20) for size in shape[1:] if size != DYNAMIC] or [1]
        per_token += math.prod(heads) * (head_size * width + (padding if width < 2 else 0))
    return Size(0, int(per_token * CONTEXT_TOKENS * (servable.config.get("nireq") or 1)))


def _cache_tensors(network: Network) -> int:
    return len(network.states)


def _cache_buffer(network: Network, cache: Size) -> Iterator[Buffer]:
    if tensors := _cache_tensors(network):
        size = Size(cache.known // tensors, cache.estimate // tensors)
        yield Buffer(f"each of the KV cache's {tensors} tensors", size, cached_in=tensors)
