"""An AOTInductor package whose inputs are validated before its kernels see them.

The kernels read raw pointers, so a tensor of another type, shape or layout gives a wrong result
or reads out of bounds. torch's own validation (AOTI_RUNTIME_CHECK_INPUTS) holds for the whole
process and refuses a batch of one. Its generated C++ is the archive's only record of the inputs,
so the constraints are read from there.
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Iterator
from types import CodeType
from typing import Any, NamedTuple

from ...._base.findings import ServepinError

_INPUT = re.compile(r"ConstantHandle (\w+) = ConstantHandle\(input_handles\[\d+\]\);")
_FUNCTIONS = {"max": max, "min": min, "div_floor_integer": operator.floordiv, "__builtins__": {}}
_ARITHMETIC = re.compile(r"(?:[-+*(), 0-9]|s(?=[0-9])|max|min|div_floor_integer)+")
_RECOMPILE = "Compile it with torch 2.16 or later, from contiguous example inputs."


class TensorSpec(NamedTuple):
    """A tensor's `torch.dtype`, and its shape with -1 for a dynamic size."""

    dtype: Any
    shape: tuple[int, ...] | None


class _Axis(NamedTuple):
    """A size between `minimum` and `maximum`, and its stride.

    `size` and `stride` are expressions in the model's symbols, or None where none is recorded.
    """

    minimum: int
    maximum: float
    size: CodeType | None
    stride: CodeType | None


class CompiledModel:
    """A callable with the arguments of the original `forward`. `inputs` are its tensors."""

    def __init__(self, path: str, model_name: str, source: str, device: Any) -> None:
        import torch
        from torch._inductor.package import load_package
        from torch.utils import _pytree

        self._torch, self._pytree, self._device = torch, _pytree, device
        names = _INPUT.findall(source)
        self._axes = _parse_inputs(names, source, path)
        self._bindings = _find_bindings(self._axes, path)
        # torch records a minimum of 2 for every dynamic size, whether or not it may be 1. Only a
        # batch size is taken to allow that.
        self._batch_symbols = {
            symbol
            for symbol, (index, axis, scale, offset) in self._bindings.items()
            if self._axes[index][axis].minimum == 2 * scale + offset
            and any(axes and symbol in _list_symbols(axes[0].size) for axes in self._axes)
        }
        self.inputs = [
            TensorSpec(
                getattr(torch, re.findall(rf"{name}_expected_dtype = \w+_dtype_(\w+)", source)[0]),
                tuple(each.minimum if each.minimum == each.maximum else -1 for each in axes),
            )
            for name, axes in zip(names, self._axes)
        ]
        device_index = -1 if device.index is None or device.type == "cpu" else device.index
        self._package = load_package(path, model_name, device_index=device_index)
        call_specs = self._package.loader.get_call_spec()
        self.in_spec, self.out_spec = map(_pytree.treespec_loads, call_specs)
        _, keywords = _pytree.tree_unflatten([None] * self.in_spec.num_leaves, self.in_spec)
        self._keywords = list(keywords)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if kwargs.keys() != set(self._keywords):
            raise TypeError(f"got the keyword arguments {list(kwargs)}; expected {self._keywords}")
        kwargs = {name: kwargs[name] for name in self._keywords}
        leaves, structure = self._pytree.tree_flatten((args, kwargs))
        indices = [index for index, leaf in enumerate(leaves) if self._torch.is_tensor(leaf)]
        for index, tensor in zip(indices, self._prepare_inputs([leaves[i] for i in indices])):
            leaves[index] = tensor
        args, kwargs = self._pytree.tree_unflatten(leaves, structure)
        return self._package(*args, **kwargs)

    def eval(self) -> CompiledModel:
        """Do nothing, for code that expects a `torch.nn.Module`. The mode is fixed at export."""
        return self

    def to(self, device: Any) -> CompiledModel:
        """Do nothing, for code that expects a `torch.nn.Module`. The device is fixed at load."""
        return self

    def build_example_inputs(self) -> list[Any]:
        """Return a tensor of ones for each input, with the smallest recorded sizes."""
        return [
            self._torch.ones([each.minimum for each in axes], dtype=spec.dtype)
            for spec, axes in zip(self.inputs, self._axes)
        ]

    def _prepare_inputs(self, tensors: list[Any]) -> list[Any]:
        """Return `tensors` in the kernels' device and layout. Raises ValueError for a wrong one."""
        if len(tensors) != len(self.inputs):
            raise ValueError(f"got {len(tensors)} input tensors; expected {len(self.inputs)}")
        for index, (tensor, spec, axes) in enumerate(zip(tensors, self.inputs, self._axes)):
            if tensor.dtype != spec.dtype or tensor.ndim != len(axes):
                raise ValueError(
                    f"input {index} is {tensor.dtype} of shape {tuple(tensor.shape)}; "
                    f"expected {spec.dtype} of shape {spec.shape}"
                )
        symbols = {
            symbol: (tensors[index].shape[axis] - offset) // scale
            for symbol, (index, axis, scale, offset) in self._bindings.items()
        }
        for index, tensor in enumerate(tensors):
            self._validate_sizes(index, tensor.shape, symbols)
        return [self._convert_layout(index, each, symbols) for index, each in enumerate(tensors)]

    def _validate_sizes(self, index: int, shape: tuple[int, ...], symbols: dict[str, int]) -> None:
        for axis_index, (size, axis) in enumerate(zip(shape, self._axes[index])):
            minimum, maximum = axis.minimum, axis.maximum
            if axis.size is None:  # the kernels do not read this input
                continue
            if size != (expected_size := _evaluate(axis.size, symbols)):
                minimum = maximum = expected_size
            elif any(symbols[s] == 1 for s in self._batch_symbols & _list_symbols(axis.size)):
                minimum = 1
            if not minimum <= size <= maximum:
                limits = f"at least {minimum}" if maximum == math.inf else f"{minimum} to {maximum}"
                expected = minimum if minimum == maximum else limits
                raise ValueError(
                    f"input {index} has size {size} on axis {axis_index}; expected {expected}"
                )

    def _convert_layout(self, index: int, tensor: Any, symbols: dict[str, int]) -> Any:
        torch, axes = self._torch, self._axes[index]
        strides = [axis.stride and _evaluate(axis.stride, symbols) for axis in axes]

        def has_strides(candidate: Any) -> bool:
            pairs = zip(strides, candidate.stride(), candidate.shape)
            return all(expected in (None, actual) or size == 1 for expected, actual, size in pairs)

        tensor = tensor.to(self._device)
        if None not in strides:
            return (
                tensor
                if has_strides(tensor)
                else tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
            )
        # Before torch 2.16, only constant strides are recorded.
        layout = torch.contiguous_format
        if len(axes) in (4, 5) and strides[1] == 1 != strides[-1]:
            layout = torch.channels_last if len(axes) == 4 else torch.channels_last_3d
        if not has_strides(tensor := tensor.contiguous(memory_format=layout)):
            raise ValueError(f"input {index} was compiled for the strides {strides}. {_RECOMPILE}")
        return tensor


def _evaluate(expression: CodeType, symbols: dict[str, int]) -> int:
    return int(eval(expression, _FUNCTIONS, symbols))


def _list_symbols(expression: CodeType | None) -> set[str]:
    return set(expression.co_names) - _FUNCTIONS.keys() if expression else set()


def _compile_expression(text: str) -> CodeType:
    """Compile integer arithmetic in C++ syntax. Raises ValueError for any other `text`."""
    python_text = re.sub(r"std::|c10::|static_cast<\w+>|(?<=\d)L+", "", text).strip()
    if not _ARITHMETIC.fullmatch(python_text):
        raise ValueError(f"unsupported size expression {text!r}")
    return compile(python_text, "<size>", "eval")


def _split_expressions(text: str) -> list[str]:
    """Split `text` at each comma that is outside parentheses.

    >>> _split_expressions("s1, std::max(1L, s2), ")
    ['s1', 'std::max(1L, s2)']
    """
    parts = [""]
    for part in text.split(","):
        parts[-1] += f",{part}" if parts[-1] else part
        if parts[-1].count("(") == parts[-1].count(")"):
            parts.append("")
    return list(filter(None, map(str.strip, parts)))


def _parse_axes(name: str, source: str) -> Iterator[_Axis]:
    """Yield what `source` records of each axis of the input `name`."""
    size = rf"\b{name}_size\[(\d+)\]"
    bounds = {(int(i), op): int(n) for i, op, n in re.findall(rf"if \({size} ([<>]) (\d+)", source)}
    constants = {int(i): int(n) for n, i in re.findall(rf"if \((\d+) != {size}", source)}
    sizes = {int(i): s for s, i in re.findall(rf"int64_t (s\d+) = {size};", source)}
    sizes |= {axis: str(constant) for axis, constant in constants.items()}
    strides = {int(i): n for n, i in re.findall(rf"if \((\d+) != {name}_stride\[(\d+)\]", source)}
    rank = 1 + max(map(int, re.findall(rf"\b{name}_(?:size|stride)\[(\d+)\]", source)), default=-1)
    # Since torch 2.16 the source has the symbolic sizes and strides of each input that is read.
    if match := re.search(rf"assert_size_stride\({name}, {{([^}}]*)}}, {{([^}}]*)}}", source):
        sizes, strides = (dict(enumerate(_split_expressions(text))) for text in match.groups())
        rank = len(sizes)
    for axis in range(rank):
        yield _Axis(
            constants.get(axis, bounds.get((axis, "<"), 2)),
            constants.get(axis, bounds.get((axis, ">"), math.inf)),
            _compile_expression(sizes[axis]) if axis in sizes else None,
            _compile_expression(strides[axis]) if axis in strides else None,
        )


def _parse_inputs(names: list[str], source: str, path: str) -> list[list[_Axis]]:
    """Return the axes of each input, with a size for every input that the kernels read."""
    if len(names) != len(re.findall(r"inputs_info_\[\d+\]\.name", source)):
        cause = f"{path} does not record the type and shape of each input."
        raise ServepinError(cause, "Compile a model whose dynamic inputs are all tensors.")
    inputs = [list(_parse_axes(name, source)) for name in names]
    known_axes = [axis for axes in inputs for axis in axes if axis.size]
    kernel_calls = source.partition("inputs.clear();")[2] or source
    for name, axes in zip(names, inputs):
        if not re.search(rf"\b{name}\b(?!\.reset)", kernel_calls):
            continue
        for axis_index, axis in enumerate(axes):
            if axis.stride == _compile_expression("0") and axis.maximum > 1:
                cause = f"{path} was compiled for an expanded input, with a stride of 0."
                raise ServepinError(cause, "Export it with contiguous example inputs.")
            # A size that defines no symbol repeats one that has the same range.
            sizes = {axis.size} if axis.size else {a.size for a in known_axes if a[:2] == axis[:2]}
            if len(sizes) != 1:
                raise ServepinError(
                    f"{path} does not record how the dynamic sizes of its inputs are related.",
                    "Compile it with torch 2.16 or later.",
                )
            axes[axis_index] = axis._replace(size=sizes.pop())
    return inputs


def _find_bindings(inputs: list[list[_Axis]], path: str) -> dict[str, tuple[int, int, int, int]]:
    """Return for each symbol an input index and an axis whose size is `scale * symbol + offset`."""
    bindings: dict[str, tuple[int, int, int, int]] = {}
    used_symbols: set[str] = set()
    for index, axes in enumerate(inputs):
        for axis_index, axis in enumerate(axes):
            symbols = _list_symbols(axis.size)
            used_symbols |= symbols | _list_symbols(axis.stride)
            if axis.size and len(symbols) == 1:
                symbol = symbols.pop()
                offset, one, two = (_evaluate(axis.size, {symbol: value}) for value in range(3))
                if one - offset == two - one > 0:
                    bindings.setdefault(symbol, (index, axis_index, one - offset, offset))
    if used_symbols - bindings.keys():
        cause = f"{path} has a dynamic size or stride that no input's size determines."
        raise ServepinError(cause, _RECOMPILE)
    return bindings
